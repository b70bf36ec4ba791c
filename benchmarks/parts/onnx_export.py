"""Exported ONNX files: their agreement with the models, their speed and their size."""

import csv
import json
import time
import unicodedata
from statistics import median

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import fasttext_app
from benchmarks.harness import OURS, run
from benchmarks.parts.compression import KILOBYTES, compressed
from benchmarks.render.markdown import table
from benchmarks.sets.texts import examples

MINILM = "Xenova/all-MiniLM-L6-v2"  # Its ONNX export.
HEADER = ["model", "test texts", "largest difference", "model, MB", "ONNX, MB"]
BATCH = 256
TIMED_TEXTS = 200


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


class Exported:
    def __init__(self, bench, model):
        self.model, self.path = model, bench.scratch / f"{model.stem}.onnx"
        run(*OURS, "export", model, "--out", self.path)
        self.session = session_of(self.path)
        self.normalize = json.loads(self.session.get_modelmeta().custom_metadata_map["normalize"])

    def __call__(self, texts):
        if self.normalize:
            texts = [unicodedata.normalize("NFKC", text) for text in texts]
        padded = np.array([text.encode() for text in texts])
        return self.session.run(None, {"text": padded.view(np.uint8).reshape(len(texts), -1)})[0]

    def difference(self, texts):
        """The largest, over all texts and labels."""
        model, gaps = fasttext_app.load(self.model), []
        for start in range(0, len(texts), BATCH):
            some = texts[start : start + BATCH]
            wanted = (
                model.probabilities(some)
                if model.labels
                else [p.value for p in model.predict(some)]
            )
            gaps.append(abs(self(some) - wanted).max())
        return float(np.max(gaps))


def _trained(bench, name, *arguments):
    model = bench.scratch / f"{name}.safetensors"
    run(*OURS, "train", *arguments, "--out", model)
    return model


def _models(bench):
    """Each one's name, its file, its test texts, and whether it is compressed."""
    for name in sorted(path.parent.name for path in bench.data.glob("*/test.txt.xz")):
        train, texts = bench.split(name, "train"), examples(bench.split(name, "test"))[1]
        yield name, (model := _trained(bench, "default", train)), texts, False
        if name in KILOBYTES:
            yield f"{name}, compressed", compressed(model, KILOBYTES[name]), texts, True
        if name == "sib200_langid":
            yield "lid.176.ftz", bench.data / "models/lid.176.ftz", texts, True
    with (bench.data / "emobank/test.csv").open(encoding="utf-8", newline="") as stream:
        texts = [row["text"] for row in csv.DictReader(stream)]
    flags = "--label-column", "valence", "--loss", "regression"
    yield (
        "emobank, a regression",
        _trained(bench, "values", bench.data / "emobank/train.csv", *flags),
        texts,
        False,
    )


def onnx_agreement(bench):
    """ONNX files against their models, on every test set"""
    rows, differences, ratios = [], {}, {}
    for name, model, texts, is_compressed in _models(bench):
        exported = Exported(bench, model)
        differences[name] = exported.difference(texts)
        sizes = [path.stat().st_size / 1e6 for path in (model, exported.path)]
        if is_compressed:
            ratios[name] = sizes[1] / sizes[0]
        rows.append(
            [name, f"{len(texts):,}", f"{differences[name]:.6f}", *(f"{mb:.2f}" for mb in sizes)]
        )
    print(table(HEADER, rows))
    worst = list(differences)[np.argmax(list(differences.values()))]  # A NaN is the largest.
    bench.check("largest difference, thousandths", 1000 * differences[worst], at_most=1, note=worst)
    for name, ratio in ratios.items():
        bench.check(f"{name}: ONNX over model, size", ratio, at_most=3)


def _median_seconds(call, inputs):
    seconds = []
    for each in inputs:
        start = time.perf_counter()
        call(each)
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def _minilm_seconds(texts):
    """Its tokenizer and pooling are not timed."""
    session = session_of(hf_hub_download(MINILM, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    feeds = [
        {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        for ids in (np.array([tokenizer.encode(text).ids]) for text in texts)
    ]
    return _median_seconds(lambda feed: session.run(None, feed), feeds)


def onnx_speed(bench):
    """One short text in onnxruntime, on one thread, beside all-MiniLM-L6-v2"""
    texts = examples(bench.split("banking77", "test"))[1]
    texts = texts[:: len(texts) // TIMED_TEXTS]
    model = _trained(bench, "default", bench.split("banking77", "train"))
    models = {
        "banking77": model,
        "compressed": compressed(model, KILOBYTES["banking77"]),
        "lid.176.ftz": bench.data / "models/lid.176.ftz",
    }
    theirs = _minilm_seconds(texts)
    for name, path in models.items():
        ours = _median_seconds(Exported(bench, path), [[text] for text in texts])
        note = f"{1000 * ours:.2f} ms against {1000 * theirs:.2f} ms"
        bench.target(f"{name}: time over MiniLM's", ours / theirs, note)
