"""`Model`, and loading one."""

import io
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack, cast, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.api.arguments import is_path, model_source, optional_path, path_of
from fasttext_app.api.inputs import (
    Data,
    as_row,
    examples_for,
    examples_or_texts,
    input_paths,
    reading_of,
    source_of,
    texts_in,
    validation_of,
)
from fasttext_app.api.keywords import ExampleKeywords, TextKeywords
from fasttext_app.errors import ArgumentTypeError, UserError, checked, listed, option, wrong_type
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.memory import is_one_example, read_memory
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.loading import SourceFile, load_with_source
from fasttext_app.model.predictor import Predictor
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.storage.compression import writing
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import MODEL, REPORT, check_outputs, readers_of
from fasttext_app.tasks.regression import ValuePrediction
from fasttext_app.tasks.task import Prediction

if TYPE_CHECKING:  # What prediction does not need is imported late, to start sooner.
    from fasttext_app.evaluation.explain import Explanation
    from fasttext_app.evaluation.metrics import Evaluation

log = logging.getLogger(__name__)

Row = Mapping[str, str | float | None]  # One example's fields, by their columns' names.
Labels = str | float | Sequence[str | float] | None


_ValuePrediction = ValuePrediction  # Its name in the pickles of 0.1.0.


@frozen
class Compression:
    """What `compress` saved, and what that cost."""

    bytes_before: int
    bytes_after: int
    loss: float  # Points of accuracy, out of 100: measured on `valid`, or else estimated.
    before: "Evaluation | None"  # On `valid`.
    after: "Evaluation | None"


class Model:
    """A trained model, from `train` or `load`. Threads may share it, and it pickles whole.

    Methods that take `texts` take one string, one row as a dictionary, a list of either kind, or
    a table. A plain string fills every text field. `threads` is by default all the cores.
    `reading` holds options such as `text_column`: see `docs/data.md`.

    Attributes:
        compression: The `Compression`, on a model that `compress` returned. Otherwise `None`.
    """

    compression: Compression | None = None
    _source: SourceFile | None = None

    def __init__(self, classifier: Classifier, source: SourceFile | None = None) -> None:
        self._classifier = classifier
        self._source = source

    @property
    def labels(self) -> list[str]:
        """The labels, commonest first. A regression has none."""
        return self._classifier.task.labels(self._classifier.labels)

    @overload
    def predict(  # type: ignore[overload-overlap]  # A string is also an iterable.
        self,
        texts: str | Row,
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        label: Labels = None,
        threads: int | None = None,
        **reading: Unpack[TextKeywords],
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        texts: Iterable[str | Row],
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        label: Labels = None,
        threads: int | None = None,
        **reading: Unpack[TextKeywords],
    ) -> list[Prediction]: ...

    def predict(
        self,
        texts: Iterable[str | Row],
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        label: Labels = None,
        threads: int | None = None,
        **reading: Unpack[TextKeywords],
    ) -> Prediction | list[Prediction]:
        """Label texts. By default each gets its best label, and any that pass fitted thresholds.

        A model that learned from texts with no label gives only those that pass. A text in which
        the model knows nothing gets no label, unless `k` alone is given. A regression gives a
        `value`.

        Args:
            texts: A string or a row gives one `Prediction`, and the rest a list. A blank text gets
                no label.
            k: The most labels to give a text, or -1 for all.
            threshold: The least probability. A multi-label model gives all labels that reach it.
            precision: Answer only where held-out examples reached this precision.
            label: Choose only among these labels.

        Example:
            >>> model.predict("I was charged twice").label
            'billing'
        """
        classifier = self._classifier
        predictor = self._predictor(k, threshold, precision, label)
        if isinstance(texts, str) and not reading:
            return predictor.predict_one(texts)
        texts = as_row(texts, classifier)
        predictions = []
        for answers in self._map(predictor.predict, texts, threads, reading):
            predictions += classifier.task.predictions(answers, classifier.labels)
        return predictions[0] if is_one_example(texts) else predictions

    def predict_table(
        self,
        data: Any,
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        label: Labels = None,
        threads: int | None = None,
        **reading: Unpack[TextKeywords],
    ) -> Any:
        """`predict`, as plain columns with a row for each row of `data`.

        They are `label` and `probability`, or a regression's `value`, and null where a text gets no
        answer. If a text may get several, they are the lists `labels` and `probabilities`. Labels
        that are all integers or all booleans come back as such, unless training was given strings.
        A tree adds the lists `path` and `path_probabilities`.

        Args:
            data: A table or a column. The result is of its kind: pandas with the same index,
                Polars, or a Hugging Face dataset. Anything else gives an Arrow table.

        Example:
            >>> predicted = model.predict_table(frame)
            >>> (predicted.label == frame.label).mean()
        """
        from fasttext_app.api.frames import PredictedColumns, in_kind_of

        if is_path(data):
            raise wrong_type("data", "a table or a list of texts", data)
        columns = PredictedColumns(self._predictor(k, threshold, precision, label))
        return in_kind_of(data, pa.concat_tables(self._map(columns.of, data, threads, reading)))

    def predict_file(
        self,
        inputs: Data = None,
        *,
        out: PathLike | BinaryIO,
        text: str | Sequence[str] | None = None,
        format: str | None = None,
        keep: str | int | Sequence[str | int] | None = None,
        k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        label: Labels = None,
        threads: int | None = None,
        **reading: Unpack[TextKeywords],
    ) -> None:
        """Write a row of predictions for each row of input, of any size, in bounded memory.

        Args:
            inputs: Files, folders, globs or URLs, `"-"` for standard input, or a table.
            out: A path, which appears only when it is complete, or a file that is open for bytes.
            text: Texts to label, in place of `inputs`.
            format: "tsv", "csv", "jsonl" or "parquet". By default the extension of `out`, or "tsv".
            keep: Columns to copy to the output. The other arguments are those of `predict`.

        Example:
            >>> model.predict_file("new.csv.gz", out="labels.parquet", keep="id", precision=0.95)
        """
        from fasttext_app.io.outputs import output_format

        if text is None and inputs is None:
            raise UserError(f"Say what to label: inputs, or {option('text')}.")
        if text is not None and (inputs is not None or keep):
            raise UserError(
                f"{option('text')} takes the place of input files and their columns. Give one."
            )
        if isinstance(out, io.TextIOBase):
            raise ArgumentTypeError('out is a file that is open for text. Open it with "wb".')
        classifier = self._classifier
        how = reading_of({**reading, "keep": keep}, classifier)
        paths = input_paths(inputs, None, reading)
        path = None if hasattr(out, "write") else path_of("out", out)
        self._check_output(path, paths)
        form = output_format(format, path)
        if path:
            from fasttext_app.io.prediction_files import predictions_kind

            predictions_kind(classifier.labels, how.keep).check(path)
        predictor = self._predictor(k, threshold, precision, label)
        if text is None:
            batches = texts_in(inputs, how, "inputs")
        else:
            batches = read_memory([text] if isinstance(text, str) else text, argument="text")
        opened: Any = writing(path, readers_of(paths)) if path else nullcontext(out)
        with opened as stream:
            predictor.write(batches, stream, form, threads)

    def probabilities(
        self, texts: Iterable[str], *, threads: int | None = None, **reading: Unpack[TextKeywords]
    ) -> NDArray[np.float32]:
        """An array of texts × `labels`, or for one string its row.

        Example:
            >>> model.probabilities(["refund please", "cannot log in"]).argmax(axis=1)
        """
        model = self._classifier
        model.task.require_labels(
            "A regression has no probabilities. Use predict, and read `value`."
        )

        texts = as_row(texts, model)

        def of_batch(batch: Batch) -> NDArray[np.float32]:
            return model.probabilities(model.encoder.encode_batch(batch))

        result = np.concatenate(list(self._map(of_batch, texts, threads, reading)))
        return result[0] if is_one_example(texts) else result

    def evaluate(
        self,
        data: Data,
        labels: Iterable[Any] | None = None,
        *,
        k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        by: str | int | None = None,
        report: PathLike | None = None,
        against: "Model | PathLike | None" = None,
        threads: int | None = None,
        **reading: Unpack[ExampleKeywords],
    ) -> "Evaluation":
        """Measure the model on labelled data. For texts with no labels, say if they have drifted.

        Args:
            data: Paths, a prepared folder, a table, or texts.
            labels: With texts, each one's label or list of labels.
            k: The most labels to give a text, or -1 for all.
            threshold: The least probability, as in `predict`.
            precision: As in `predict`. The result's `answers` says what that gives.
            by: A column. The result's `groups` has the scores for each of its values.
            report: Also write an HTML page here, with plots and the surest mistakes.
            against: An older model, or its path or URL, to compare with.

        Example:
            >>> model.evaluate("test.csv", report="report.html").confusions[0]
        """
        from fasttext_app.evaluation.drift import held_out_profile, measure_drift
        from fasttext_app.evaluation.evaluate import evaluate
        from fasttext_app.evaluation.groups import GroupEvaluator

        model = self._classifier
        page = optional_path("report", report)
        other = model_of("against", against, clean=model.encoder.cleaners)
        self._check_output(page, input_paths(data, labels, reading))
        if other:
            other._check_output(page)
        REPORT.check(page)
        how = examples_for(model, reading)
        if by is not None:
            checked("by", by, str | Integral, "a name or a position")
            how = replace(how, keep=[by], keep_keyword="by")
        if other and not (how.text_column or how.category_column or how.number_column):
            how = replace(how, keep_if_present=[it.name for it in other._classifier.columns])
        wants_scores = any(
            each is not None for each in (labels, k, threshold, precision, by, page, other)
        )
        source: Any
        if wants_scores or not held_out_profile(model):
            source = source_of(data, labels, how)
        else:
            source, has_labels = examples_or_texts(data, how)
            if not has_labels:
                log.info(
                    "No labels were found, so this measures drift. If a column has them, name it "
                    f"with {option('label_column')}."
                )
                return cast("Evaluation", measure_drift(model, source, thread_count(threads)))
        groups = GroupEvaluator(model, k, threshold, precision)
        if by is not None:
            if labels is not None or not isinstance(source, Iterator):
                raise UserError(f"{option('by')} names a column. Give a table, or a file of one.")
            source = groups.watching(source)
        old = other._classifier if other else None
        analysis = evaluate(
            model, source, thread_count(threads), k, threshold, old, bool(page), precision
        )
        analysis.log_notices()
        if page:
            from fasttext_app.evaluation.report.page import write_report

            readers = readers_of(input_paths(data, labels, reading))
            write_report(page, model, analysis, readers, old)
        scores = cast("Evaluation", analysis.evaluation)
        return replace(scores, groups=groups.evaluations() or None)

    def explain(self, text: str | Row, label: str | None = None) -> "Explanation":
        """Each word's contribution to the score of `label`, or of the likeliest label.

        If the model has fields, each token names its own, and `fields` has each one's total.

        Example:
            >>> [(token.text, token.contribution) for token in model.explain("refund me").tokens]
        """
        from fasttext_app.evaluation.explain import explain

        text = as_row(text, self._classifier)
        checked("label", label, str | Real | None, "a label")
        checked(
            "text", text, Sequence | Mapping | Real | np.ndarray, "a string, its tokens or a row"
        )
        return explain(self._classifier, text, label)

    def strongest_words(self, label: str | None = None, top: int = 20) -> list[tuple[str, float]]:
        """The `top` words that speak most for a label, each with its contribution.

        A regression takes no label, and gives the words that most raise its value.

        Example:
            >>> dict(model.strongest_words("billing", top=5))
        """
        from fasttext_app.evaluation.explain import strongest_words

        model = self._classifier
        if label is None and len(model.labels) == 1:
            label = model.labels[0]
        checked("label", label, str | Real, "a label")
        return strongest_words(model, str(label), checked("top", top, Integral, "a whole number"))

    def embed(
        self, texts: Any, *, threads: int | None = None, **reading: Unpack[TextKeywords]
    ) -> NDArray[np.float32]:
        """An array of texts × the model's width, or for one string its row.

        Example:
            >>> first, second = model.embed(["refund please", "I want my money back"])
        """
        from fasttext_app.model.vectors import text_vectors

        texts = as_row(texts, self._classifier)

        def of_batch(batch: Batch) -> NDArray[np.float32]:
            return text_vectors(self._classifier, batch.texts, batch.fields)

        result = np.concatenate(list(self._map(of_batch, texts, threads, reading)))
        return result[0] if is_one_example(texts) else result

    def embed_file(
        self,
        inputs: Data,
        *,
        out: PathLike,
        threads: int | None = None,
        **reading: Unpack[TextKeywords],
    ) -> None:
        """Write a vector for each row of input, of any size, in bounded memory.

        Args:
            inputs: As for `predict_file`.
            out: The `.npy` or `.parquet` file to write.

        Example:
            >>> model.embed_file("texts/", out="vectors.npy")
        """
        from fasttext_app.io.vector_file import write_vectors
        from fasttext_app.model.vectors import batch_vectors

        model = self._classifier
        path = path_of("out", out)
        paths = input_paths(inputs, None, reading)
        self._check_output(path, paths)
        batches = texts_in(inputs, reading_of(reading, model), "inputs")
        write_vectors(batch_vectors(model, batches, threads), model.width, path, readers_of(paths))

    def compress(
        self,
        size: int | str | None = None,
        valid: Data | None = None,
        max_loss: float = 5.0,
        *,
        out: PathLike | None = None,
        threads: int | None = None,
        **reading: Unpack[ExampleKeywords],
    ) -> "Model":
        """A smaller model. Its `compression` compares it with this one.

        Args:
            size: The most that its file may take: bytes, or such as `"1MB"`.
            valid: Labelled data, or a pair of texts and labels, to calibrate it on.
            max_loss: The most points of accuracy, out of 100, that it may lose. Without `valid`
                that is estimated.
            out: Also save it here.

        Example:
            >>> model.compress("1MB", valid="valid.csv", out="small.safetensors").compression.loss
        """
        from fasttext_app.export.compression.compress import compress

        model = self._classifier
        path = optional_path("out", out)
        paths = input_paths(valid, None, reading)
        self._check_output(path, paths)
        MODEL.check(path)
        source = None if valid is None else validation_of(valid, examples_for(model, reading))
        result = compress(model, size, source, thread_count(threads), max_loss)
        small = Model(replace(result.model, readers=result.model.readers & readers_of(paths)))
        sizes = self._size(), small._size()
        before = cast("Evaluation | None", result.before)
        after = cast("Evaluation | None", result.after)
        small.compression = Compression(*sizes, result.loss, before, after)
        if path:
            small.save(path)
            estimate = f" It loses an estimated {result.loss:.1f} points of accuracy."
            log.info(f"Wrote {path}.{estimate if source is None else ''}")
        return small

    def export(self, path: PathLike, *, threads: int | None = None) -> None:
        """Write `.safetensors`, `.onnx`, fastText's `.bin` or `.vec`, by the extension."""
        from fasttext_app.export.formats import export_model

        target = path_of("path", path)
        self._check_output(target)
        export_model(self._classifier, target, threads)

    def info(self) -> dict[str, Any]:
        """The model's labels, settings and sizes, as plain values.

        `card` has its held-out score, its number of examples, a fingerprint of them, its label
        columns, its teacher and the version that trained it. It is `None` for a model of
        fastText's, or of 0.1.0.
        """
        model = self._classifier
        groups = (model.encoder.settings, model.tfidf.settings, model.training)
        widths = model.tfidf.settings.widths(model.training.dim or 0)
        return {
            "labels": self.labels,
            "words": len(model.encoder.vocabulary),
            "tables": [
                [len(rows), width] for rows, width in zip(model.tables, widths, strict=True)
            ],
            "folded": bool(model.folded),
            "task": model.task.name,
            "gives": "labels" if self.labels else model.task.gives,
            "calibrated": bool(model.calibration and model.calibration.cuts),
            "rejection": model.rejection and asdict(model.rejection),
            "card": model.card and model.card.described(model.labels),
            "file": self._source and self._source.description(),
            "text_columns": list(model.text_columns),
            "fields": [
                {"name": field.name, "kind": field.kind, "optional": field.may_be_absent}
                for field in model.encoder.fields
            ],
            "settings": {name: value for each in groups for name, value in asdict(each).items()},
        }

    def save(self, path: PathLike) -> None:
        """Write one safetensors file. What was at `path` is replaced only when it is complete."""
        file.save(self._classifier, path_of("path", path))

    def _predictor(
        self, k: int | None, threshold: float | None, precision: float | None, label: Labels
    ) -> Predictor:
        if label is None:
            return Predictor(self._classifier, k, threshold, precision)
        among = [str(name) for name in listed("label", label, str | Real, "labels")]
        return Predictor(self._classifier, k, threshold, precision, among)

    def _check_output(self, out: Path | None, inputs: Sequence[str] = ()) -> None:
        """Refuse an output that would replace an input, or the file that this model came from."""
        check_outputs([out], [self._source and self._source.path, *inputs])

    def _size(self) -> int:
        return self._source.size if self._source else file.size_of(self._classifier)

    def _map(
        self,
        function: Callable[[Batch], Any],
        texts: Any,
        threads: int | None,
        keywords: Mapping[str, Any],
    ) -> Iterator[Any]:
        reading = reading_of(keywords, self._classifier)
        batches = list(read_memory([texts] if is_one_example(texts) else texts, None, reading))
        batches = list(filter(len, batches)) or batches  # One batch needs no threads.
        return ordered_map(function, batches, min(thread_count(threads), len(batches)))

    def __getstate__(self) -> tuple[Any, ...]:
        return *file.pack(self._classifier), *self._classifier.encoder.cleaners

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        description, arrays, *cleaners = state
        self._classifier = file.unpack(description, arrays).cleaning(cleaners)

    def _repr_html_(self) -> str:
        from fasttext_app.evaluation.tables import model_table
        from fasttext_app.evaluation.text_table import for_notebook

        return for_notebook([model_table(self.info())])

    def __repr__(self) -> str:
        training = self._classifier.training
        labels = f"{len(self.labels)} labels, " if self.labels else ""
        return f"<Model: {labels}dim {training.dim}, {training.loss}>"


def load(
    path: PathLike | bytes | BinaryIO,
    *,
    verify: bool = True,
    device: str | None = None,
    clean: str | Sequence[str] | None = None,
) -> Model:
    """Open a model: ours, or fastText's `.bin` or `.ftz`. A file on disk is mapped into memory.

    Args:
        path: A path, `hf://owner/repo/file`, a URL that fsspec reads, the bytes, or an open file.
        verify: Compare it with its checksum or, if it is fastText's, check all its weights.
        device: "cuda" scores on a GPU.
        clean: Any values of `--clean`, such as "lowercase", for a model that does no cleaning.

    Example:
        >>> model = load("lid.176.ftz", clean=["lowercase", "links"])
    """
    cleaners = listed("clean", clean, str, "names")
    classifier, source = load_with_source(model_source(path), verify)
    classifier = classifier.cleaning(cleaners)
    if device is not None:
        from fasttext_app.engines.scoring import on_device

        classifier = on_device(classifier, device)
    return Model(classifier, source)


def model_of(argument: str, value: Any, **options: Any) -> Model | None:
    """An optional argument that is a model, or a path or a URL to `load` with `options`."""
    if value is None or value is False:
        return None
    if isinstance(value, Model):
        return value
    return load(checked(argument, value, str | os.PathLike, "a model, a path or a URL"), **options)
