"""The ONNX file: the whole graph, its metadata, and what cannot be one.

`docs/guides/ship.md` lists the inputs, outputs and metadata. The graph uses opset 18, and
`LabelEncoder` from `ai.onnx.ml`. Further facts for its callers:

- Each of the metadata `fields` has a `name`, a `kind` and its `input`. A number is float64, and NaN
  where it is missing. Any input but `text` may be left out.
- A tree's `path` has places in the metadata `nodes`, texts × levels. A shorter path ends with -1,
  at probability 0.
- With `thresholds`, `predict` gives the labels that reach them. Under the `task` "multi_label" it
  also gives the best one. Under "optional_label" it gives only the best of them.
- A stored precision gives one `threshold` instead, under which `known` is false.
- Regressions, fastText's models and those of release 0.1.0 have no output `known`.
- A text that is not in NFKC form gives no error, but its unusual characters get other ids.
- Memory grows in step with a text, to hundreds of times its size.
- A batch's texts are scored one after another, so only several calling threads use several cores.
- On onnxruntime 1.16, a compressed model's probabilities can differ by up to 0.002.
"""

import json
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.export.onnx.fields import Inputs, described
from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.export.onnx.head import paths, probabilities
from fasttext_app.export.onnx.pooling import pooled
from fasttext_app.features.encoder import Encoder
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.predictor import Predictor
from fasttext_app.storage.files import replacing


def write(model: Classifier, path: Path) -> None:
    content = _graph_of(model).to_bytes()
    with replacing(path, readers=model.readers) as draft:
        draft.write_bytes(content)


def _graph_of(model: Classifier) -> Graph:
    """The graph from texts to their outputs.

    A loop makes each text's vector, so that no text pays for another's length.
    """
    if fault := _fault(model):
        raise UserError(f"The model cannot be an ONNX file: {fault}")
    graph = Graph()
    encoder = _with_cleaners(model.encoder)
    tables, head = (model.tables, model.head) if model.product_codes else model.layers()
    inputs = Inputs(graph, encoder)

    has_known = bool(model.familiarity or model.rejection)

    def vector(number: Value) -> Value:
        """With a `known` output, two more cells have whether it knows the text, and what share."""
        sums, *evidence = pooled(graph, model, tables, inputs.ids(number))
        hidden = graph.concat(*sums, axis=1) if head.weight.size else reduce(Value.__add__, sums)
        if not has_known:
            return hidden
        one = graph.constant(np.ones(1, np.float32))
        cells = ((each or one).cast(np.float32).reshape(1, 1) for each in evidence)
        return graph.concat(hidden, *cells, axis=1)

    width = head.weight.shape[1] or len(head.bias)
    rows = graph.for_each(inputs.texts.op("Shape")[0], vector)
    if has_known:
        sizes = [width, 1, 1]
        hidden, known, shares = graph.ops("Split", 3, rows.reshape(-1, sum(sizes)), sizes, axis=1)
    else:
        hidden = rows.reshape(-1, width)
    result = probabilities(head, hidden)
    shape = model.task.tensor_shape(len(model.labels))
    graph.output(model.task.tensor_name, result.reshape(-1, *shape), np.float32, ["texts", *shape])
    along = None
    if model.nodes:
        path, along = paths(model.nodes, result)
    if has_known:
        answered = known > 0.0
        if model.rejection:
            answered = answered.op("And", _accepted(model, result, shares, along))
        graph.output("known", answered.reshape(-1), np.bool_, ["texts"])
    if model.nodes and along:
        graph.output("path", path, np.int64, ["texts", model.nodes.depth])
        graph.output("path_probabilities", along, np.float32, ["texts", model.nodes.depth])
    for key, value in _metadata(model).items():
        graph.model.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    return graph


def _accepted(
    model: Classifier, of_labels: Value, known_shares: Value, along: Value | None
) -> Value:
    """Texts × 1: whether the stored rule gives a label. `along` is a tree's, by level."""
    rule = model.rejection
    assert rule
    best = of_labels.op("ReduceMax", [1])
    sureness = best * known_shares.op("Pow", float(rule.power))
    default = Predictor(model).rule
    rejected = sureness < float(max(rule.least_sureness, default.least_sureness))
    if rule.precision:
        highest = along.op("Slice", [0], [1], [1]) if along else best
        rejected = rejected.op("Or", highest < default.threshold)
    return rejected.op("Not")


def _metadata(model: Classifier) -> dict[str, Any]:
    metadata = {
        "labels": model.task.labels(model.labels),
        "task": model.task.name,
        "normalize": model.encoder.settings.normalize,
    }
    if model.nodes:
        metadata["nodes"] = model.nodes.names
    if model.encoder.fields:
        metadata["fields"] = described(model.encoder)
    if model.rejection and model.rejection.precision:
        metadata["threshold"] = Predictor(model).threshold
    elif model.thresholds is not None:
        metadata["thresholds"] = [float(str(threshold)) for threshold in model.thresholds]
    return metadata


def _with_cleaners(encoder: Encoder) -> Encoder:
    if "lowercase" not in encoder.cleaners:
        return encoder
    return replace(encoder, settings=replace(encoder.settings, lowercase=True))


def _fault(model: Classifier) -> str | None:
    """Why no graph can compute what the model does, and the remedy."""
    settings = model.encoder.settings
    cleaners = model.encoder.cleaners
    if not model.labels:
        return "it is unsupervised, so it has no labels. Write its word vectors as .vec."
    if settings.tokenizer == "sentencepiece":
        return (
            "it splits texts with SentencePiece, which no standard operator does. "
            "Train it with the default tokenizer."
        )
    if "links" in cleaners:
        return (
            "no standard operator can remove links. Load it without clean='links', and remove "
            "them before you call the graph."
        )
    if others := [name for name in cleaners if name != "lowercase"]:
        return (
            f"no standard operator can clean texts as {others[0]} does. Load it without clean, "
            "and clean them before you call the graph."
        )
    if cleaners and settings.normalize:
        return (
            "clean='lowercase' comes before its NFKC step, which is outside the graph. "
            "Load it without clean."
        )
    return None
