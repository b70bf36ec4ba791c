"""`Model`, and loading one."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from fasttext_app.api.arguments import (
    Data,
    examples_for,
    input_paths,
    is_path,
    listed,
    name_of_model,
    optional_path,
    path_of,
    reading_of,
    source_of,
    validation_of,
)
from fasttext_app.api.keywords import ExampleKeywords, TextKeywords
from fasttext_app.errors import ArgumentTypeError, UserError, checked
from fasttext_app.io.batch import Batch
from fasttext_app.io.memory import read_memory
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.loading import load_classifier
from fasttext_app.model.predictor import Predictor
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.storage.files import InMemory, PathLike
from fasttext_app.storage.outputs import REPORT, check_outputs, readers_of
from fasttext_app.tasks.regression import ValuePrediction
from fasttext_app.tasks.task import Prediction

if TYPE_CHECKING:  # What prediction does not need is imported late, to start sooner.
    from fasttext_app.evaluation.explain import Explanation
    from fasttext_app.evaluation.metrics import Evaluation

Labels = str | float | Sequence[str | float] | None


_ValuePrediction = ValuePrediction  # Its name in the pickles of 0.1.0.


class Model:
    """A trained model, from `train` or `load`. Threads may share it, and it pickles whole.

    Methods that take `texts` take one string, a list of them, or a table. `threads` is by default
    all the cores. `reading` holds options such as `text_column`: see `docs/data.md`.
    """

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def labels(self) -> list[str]:
        """The labels, commonest first. A regression has none."""
        return self._classifier.task.labels(self._classifier.labels)

    @overload
    def predict(  # type: ignore[overload-overlap]  # A string is also an iterable.
        self,
        texts: str,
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
        texts: Iterable[str],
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
        texts: Iterable[str],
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
            texts: A string gives one `Prediction`, and the rest a list. A blank text gets no label.
            k: The most labels to give a text, or -1 for all.
            threshold: The least probability. A multi-label model gives all labels that reach it.
            precision: Answer only where held-out examples reached this precision.
            label: Choose only among these labels.

        Example:
            >>> model.predict("I was charged twice").label
            'billing'
        """
        classifier = self._classifier
        among = (
            () if label is None else [str(n) for n in listed("label", label, str | Real, "labels")]
        )
        predictor = Predictor(classifier, k, threshold, precision, among)
        if isinstance(texts, str) and not reading:
            return predictor.predict_one(texts)
        predictions = []
        for answers in self._map(predictor.predict, texts, threads, reading):
            predictions += classifier.task.predictions(answers, classifier.labels)
        return predictions[0] if isinstance(texts, str) else predictions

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

        def of_batch(batch: Batch) -> NDArray[np.float32]:
            return model.probabilities(model.encoder.encode(batch.texts))

        result = np.concatenate(list(self._map(of_batch, texts, threads, reading)))
        return result[0] if isinstance(texts, str) else result

    def evaluate(
        self,
        data: Data,
        labels: Iterable[Any] | None = None,
        *,
        k: int | None = None,
        threshold: float | None = None,
        report: PathLike | None = None,
        against: "Model | PathLike | None" = None,
        threads: int | None = None,
        **reading: Unpack[ExampleKeywords],
    ) -> "Evaluation":
        """Measure the model on labelled data.

        Args:
            data: Paths, a prepared folder, a table, or texts.
            labels: With texts, each one's label or list of labels.
            k: The most labels to give a text, or -1 for all.
            threshold: The least probability, as in `predict`.
            report: Also write an HTML page here, with plots and the surest mistakes.
            against: An older model, or its path or URL, to compare with.

        Example:
            >>> model.evaluate("test.csv", report="report.html").confusions[0]
        """
        from fasttext_app.evaluation.evaluate import evaluate

        model, page = self._classifier, optional_path("report", report)
        check_outputs([page], input_paths(data, labels, reading, against))
        REPORT.check(page)
        if against is not None and not isinstance(against, Model):
            against = load(name_of_model("against", against), clean=model.encoder.cleaners)
        source = source_of(data, labels, examples_for(model, reading))
        old = against._classifier if against else None
        analysis = evaluate(model, source, thread_count(threads), k, threshold, old, bool(page))
        analysis.log_notices()
        if page:
            from fasttext_app.evaluation.report.page import write_report

            write_report(page, model, analysis, readers_of(input_paths(data, labels, reading)))
        return analysis.evaluation

    def explain(self, text: str, label: str | None = None) -> "Explanation":
        """Each word's contribution to the score of `label`, or of the likeliest label.

        Example:
            >>> [(token.text, token.contribution) for token in model.explain("refund me").tokens]
        """
        from fasttext_app.evaluation.explain import explain

        checked("label", label, str | Real | None, "a label")
        checked("text", text, Sequence | Real | np.ndarray, "a string or its tokens")
        return explain(self._classifier, text, label)

    def embed(
        self, texts: Any, *, threads: int | None = None, **reading: Unpack[TextKeywords]
    ) -> NDArray[np.float32]:
        """An array of texts × the model's width, or for one string its row.

        Example:
            >>> first, second = model.embed(["refund please", "I want my money back"])
        """
        from fasttext_app.model.vectors import text_vectors

        def of_batch(batch: Batch) -> NDArray[np.float32]:
            return text_vectors(self._classifier, batch.texts)

        result = np.concatenate(list(self._map(of_batch, texts, threads, reading)))
        return result[0] if isinstance(texts, str) else result

    def compress(
        self,
        size: int | str | None = None,
        valid: Data | None = None,
        max_loss: float = 5.0,
        **reading: Unpack[ExampleKeywords],
    ) -> "Model":
        """A smaller model.

        Args:
            size: The most that its file may take: bytes, or such as `"1MB"`.
            valid: Labelled data, or a pair of texts and labels, to calibrate it on.
            max_loss: The most points of accuracy, out of 100, that it may lose. Without `valid`
                that is estimated.

        Example:
            >>> model.compress("1MB", valid="valid.csv").save("small.safetensors")
        """
        from fasttext_app.export.compression.compress import compress

        model = self._classifier
        source = None if valid is None else validation_of(valid, examples_for(model, reading))
        small = compress(model, size, source, thread_count(None), max_loss).model
        readers = small.readers & readers_of(input_paths(valid, None, reading))
        return Model(replace(small, readers=readers))

    def export(self, path: PathLike) -> None:
        """Write `.safetensors`, `.onnx`, fastText's `.bin` or `.vec`, by the extension."""
        from fasttext_app.export.formats import export_model

        export_model(self._classifier, path_of("path", path), None)

    def info(self) -> dict[str, Any]:
        """The model's labels, settings and sizes, as plain values."""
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
            "calibrated": bool(model.calibration and model.calibration.cuts),
            "text_columns": list(model.text_columns),
            "settings": {name: value for each in groups for name, value in asdict(each).items()},
        }

    def save(self, path: PathLike) -> None:
        """Write one safetensors file. What was at `path` is replaced only when it is complete."""
        file.save(self._classifier, path_of("path", path))

    def _map(
        self,
        function: Callable[[Batch], Any],
        texts: Any,
        threads: int | None,
        keywords: Mapping[str, Any],
    ) -> Iterator[Any]:
        reading = reading_of(keywords, self._classifier.text_columns)
        batches = list(read_memory([texts] if isinstance(texts, str) else texts, None, reading))
        return ordered_map(function, batches, min(thread_count(threads), len(batches)))

    def __getstate__(self) -> tuple[Any, ...]:
        return *file.pack(self._classifier), *self._classifier.encoder.cleaners

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        description, arrays, *cleaners = state
        self._classifier = file.unpack(description, arrays).cleaning(cleaners)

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
        clean: "lowercase", "links" or both, for a model that does no cleaning of its own.

    Example:
        >>> model = load("lid.176.ftz", clean=["lowercase", "links"])
    """
    cleaners = listed("clean", clean, str, "names")
    classifier = load_classifier(_model_source(path), verify, cleaners)
    if device is not None:
        from fasttext_app.engines.scoring import on_device

        classifier = on_device(classifier, device)
    return Model(classifier)


def _model_source(given: Any) -> PathLike | InMemory:
    if isinstance(given, bytes | bytearray | memoryview):
        return InMemory("The content given", bytes(given))
    if is_path(given) or not hasattr(given, "read"):
        return checked("path", given, str | os.PathLike, "a path, a URL, bytes or an open file")
    if isinstance(given, io.TextIOBase):
        raise ArgumentTypeError('path is a file that is open for text. Open it with "rb".')
    name = given.name if isinstance(getattr(given, "name", None), str) else "The file given"
    try:
        content = bytes(given.read())
    except (OSError, ValueError) as error:
        raise UserError(f'{name} cannot be read ({error}). Open it with "rb".') from error
    if not content:
        raise UserError(f"{name} is empty, or is at its end. Call seek(0) on it first.")
    return InMemory(name, content)
