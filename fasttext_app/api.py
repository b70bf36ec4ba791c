"""The Python interface. The commands use it too, so both do the same."""

import math
import numbers
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.errors import UserError, require
from fasttext_app.files import PathLike
from fasttext_app.loading import load_classifier
from fasttext_app.model import file
from fasttext_app.model.choosing import Choice
from fasttext_app.model.classifier import Classifier, check_ranking
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged
from fasttext_app.sources.batch import Batch, labelled
from fasttext_app.sources.frames import is_frame
from fasttext_app.sources.memory import read_labelled_frame, read_memory
from fasttext_app.sources.reading import Reading

if TYPE_CHECKING:  # What only training and evaluation need is imported late, to start sooner.
    from fasttext_app.evaluation.explain import Explanation
    from fasttext_app.evaluation.metrics import Evaluation
    from fasttext_app.records.dataset import Dataset
    from fasttext_app.training.loop import Observer

Data = Any  # A path, a list of paths, a table, or texts.


@dataclass(frozen=True)
class Prediction:
    """One text's labels and their probabilities, likeliest first."""

    labels: list[str]
    probabilities: list[float]


class Model:
    """A trained classifier, from `train` or `load`. Threads may share it, and it pickles whole."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def labels(self) -> list[str]:
        return list(self._classifier.labels)

    @overload
    def predict(
        self,
        texts: str,
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        threads: int | None = None,
        **reading: Any,
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        texts: Iterable[str],
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        threads: int | None = None,
        **reading: Any,
    ) -> list[Prediction]: ...

    def predict(
        self,
        texts: Iterable[str],
        k: int | None = None,
        threshold: float | None = None,
        *,
        precision: float | None = None,
        threads: int | None = None,
        **reading: Any,
    ) -> Prediction | list[Prediction]:
        """Up to `k` labels a text (-1 for all), none under `threshold`. A blank text gets none.

        By default it gives the best label, and any others that pass the model's fitted thresholds.
        With `precision` it answers only where validation reached that.
        """
        classifier, predictions = self._classifier, []
        choice = Choice.of(classifier, k, threshold, precision)
        if isinstance(texts, str) and choice.fitted is None and not reading:
            best, values = classifier.predict_one(texts, choice.k, choice.threshold)
            return Prediction([classifier.labels[number] for number in best], values)

        def rank(batch: Batch) -> Ragged:
            return choice.trim(classifier.predict(batch, choice.k, choice.threshold))

        for ranked in _map(rank, texts, threads, reading):
            names = [classifier.labels[number] for number in ranked.values.tolist()]
            values, bounds = ranked.weights.tolist(), ranked.offsets.tolist()
            spans = map(slice, bounds, bounds[1:])
            predictions += [Prediction(names[span], values[span]) for span in spans]
        return predictions[0] if isinstance(texts, str) else predictions

    def probabilities(
        self, texts: Iterable[str], *, threads: int | None = None, **reading: Any
    ) -> NDArray[np.float32]:
        """An array of texts × `labels`, or for one string its row."""
        classifier = self._classifier
        encode = classifier.encoder.encode
        parts = _map(
            lambda batch: classifier.probabilities(encode(batch.texts)), texts, threads, reading
        )
        result = np.concatenate(list(parts))
        return result[0] if isinstance(texts, str) else result

    def evaluate(
        self,
        data: Data,
        labels: Iterable[Any] | None = None,
        *,
        k: int = 1,
        threshold: float = 0.0,
        threads: int | None = None,
        **reading: Any,
    ) -> "Evaluation":
        """Score the model on files, a prepared folder, a table, or texts and their labels."""
        from fasttext_app.evaluation.evaluate import evaluate

        check_ranking(k, threshold)
        dataset = _dataset(data, labels, _reading(reading))
        return evaluate(self._classifier, dataset, k, threshold, thread_count(threads))

    def explain(self, text: str, label: str | None = None) -> "Explanation":
        """Each word's contribution to the score of `label`, or of the likeliest label."""
        from fasttext_app.evaluation.explain import explain

        return explain(self._classifier, text, label)

    def embed(
        self, texts: Any, *, threads: int | None = None, **reading: Any
    ) -> NDArray[np.float32]:
        """An array of texts × the model's width, or for one string its row."""
        from fasttext_app.model.vectors import text_vectors

        parts = _map(
            lambda batch: text_vectors(self._classifier, batch.texts), texts, threads, reading
        )
        result = np.concatenate(list(parts))
        return result[0] if isinstance(texts, str) else result

    def compress(self, size: int | str | None = None, valid: Data | None = None) -> "Model":
        """A smaller model, whose file takes at most `size`: bytes, or such as `"1MB"`.

        `valid`, which is labelled data or a pair of texts and labels, calibrates it.
        """
        from fasttext_app.compression.compress import compress

        is_pair = isinstance(valid, tuple) and len(valid) == 2 and not _is_path(valid[0])
        data, labels = valid if valid is not None and is_pair else (valid, None)
        dataset = None if data is None else _dataset(data, labels, Reading())
        return Model(compress(self._classifier, size, dataset, thread_count(None)).model)

    def export(self, path: PathLike) -> None:
        """Write `.safetensors`, fastText's `.bin`, or word vectors as `.vec`, by the extension."""
        from fasttext_app.compat.export import export_model

        export_model(self._classifier, Path(path), None)

    def info(self) -> dict[str, Any]:
        """The model's labels, settings and sizes, as plain values."""
        model = self._classifier
        settings = (model.encoder.settings, model.weigher.settings, model.training)
        return {
            "labels": self.labels,
            "words": len(model.encoder.vocabulary),
            "tables": [list(table.shape) for table in model.tables],
            "folded": bool(model.folded),
            "calibrated": model.calibration is not None,
            "settings": {name: value for each in settings for name, value in asdict(each).items()},
        }

    def save(self, path: PathLike) -> None:
        """Write one safetensors file. What was at `path` is replaced only when it is complete."""
        file.save(self._classifier, Path(path))

    def __getstate__(self) -> tuple[file.Description, file.Arrays]:
        return file.pack(self._classifier)

    def __setstate__(self, state: tuple[file.Description, file.Arrays]) -> None:
        self._classifier = file.unpack(*state)

    def __repr__(self) -> str:
        training = self._classifier.training
        return (
            f"<Model: {len(self._classifier.labels)} labels, dim {training.dim}, {training.loss}>"
        )


def load(path: PathLike, *, verify: bool = False, device: str | None = None) -> Model:
    """Map a model file into memory. `verify` also compares all of it with its checksum."""
    return Model(load_classifier(Path(path), verify, device))


def train(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    valid: Data | float | None = None,
    refit: bool = False,
    report: PathLike | None = None,
    config: PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Any,
) -> Model:
    """Train on files, a prepared folder, a table, or texts and their labels.

    `settings` beat the TOML file `config`, which beats the defaults. `valid`, which is other data
    or a share to hold out, picks the best epoch and calibrates the model. `progress` is called
    several times a second.
    """
    from fasttext_app.records.dataset import training_corpus
    from fasttext_app.training.run import train_classifier

    dataset, validation, chosen = _job(data, labels, valid, config, settings)
    if validation is not None:
        from fasttext_app.training.validated import train_validated

        page = None if report is None else Path(report)
        return Model(train_validated(dataset, validation, chosen, progress, page, refit))
    if refit or report:
        raise UserError("--report and --refit need --valid: a file, or a share such as 0.1.")
    corpus = training_corpus(dataset, chosen, thread_count(chosen.runtime.threads))
    return Model(train_classifier(corpus, chosen, progress))


def tune(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    seconds: float = 60,
    valid: Data | float | None = None,
    config: PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Any,
) -> tuple[Model, str]:
    """Search for settings, then train with the best on all the data, within `seconds`.

    Given settings stay fixed. Returns the model, and the winning settings as TOML.
    """
    started = time.monotonic()
    from fasttext_app.tuning.tune import tune_classifier

    require("optuna", "Tuning", extra="tune")
    if not 0 < seconds < math.inf:
        raise UserError(f"seconds must be above 0, not {seconds!r}.")
    job = _job(data, labels, valid, config, settings)
    model, winner = tune_classifier(*job, started + seconds, progress)
    return Model(model), winner.to_toml()


def prepare(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    out: PathLike,
    like: PathLike | None = None,
    shards: int | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> None:
    """Write labelled text as shuffled TFRecord shards of ids, in the folder `out`.

    `like` names a prepared folder or a model whose features to reuse, as a test split must.
    """
    from fasttext_app.records.dataset import check_features
    from fasttext_app.records.manifest import is_prepared, read_manifest
    from fasttext_app.records.prepare import prepare_folder

    reading = Reading.take_from(settings)
    if reading.weight_column is not None:
        raise UserError("A prepared folder holds no example weights. Train on the raw data.")
    chosen, existing = Config.load(config, **settings), None
    if like is not None and Path(like).resolve() == Path(out).resolve():
        raise UserError(f"{out} is also the folder to be like, and would be lost. Name another.")
    if like is not None and is_prepared(Path(like)):
        manifest = read_manifest(Path(like))
        existing = manifest.encoder, manifest.label_names
    elif like is not None:
        model = load_classifier(Path(like))
        existing = model.encoder, model.labels
    if like is not None and existing:
        check_features(chosen, existing[0], like)
    prepare_folder(_dataset(data, labels, reading), Path(out), existing, shards, chosen)


def _job(
    data: Any, labels: Any, valid: Any, config: PathLike | None, settings: dict[str, Any]
) -> "tuple[Dataset, Dataset | float | None, Config]":
    """Open and check all that a training run is given, before any work."""
    from fasttext_app.engines.choice import check_runtime

    reading = Reading.take_from(settings)
    chosen, dataset = Config.load(config, **settings), _dataset(data, labels, reading)
    if isinstance(valid, numbers.Real):
        if not 0 < (valid := float(valid)) < 1:
            raise UserError(f"valid must be a path or a share between 0 and 1, not {valid:g}.")
    elif valid is not None:
        is_pair = isinstance(valid, tuple) and len(valid) == 2 and not _is_path(valid[0])
        texts, own_labels = valid if is_pair else (valid, None)
        valid = _dataset(texts, own_labels, replace(reading, labels_file=None, weight_column=None))
    check_runtime(chosen.runtime, chosen.training)
    return dataset, valid, chosen


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _dataset(data: Any, labels: Iterable[Any] | None, reading: Reading) -> "Dataset":
    from fasttext_app.records.dataset import open_dataset

    if isinstance(data, dict):
        raise UserError("Give a table or one split of a data set, not a dictionary.")
    if labels is None and is_frame(data):
        return labelled(read_labelled_frame(data, reading))
    if labels is None:
        paths = [data] if _is_path(data) else list(data)
        prose = len(paths) > 1 and any(isinstance(p, str) and " " in p for p in paths)
        if not all(map(_is_path, paths)) or (prose and not any(map(os.path.exists, paths))):
            raise UserError("Give paths, a table, or a list of texts and a list of labels.")
        return open_dataset([Path(path) for path in paths], reading)
    if _is_path(data) or _is_path(labels):
        raise UserError("Give paths alone, or a list of texts and a list of labels.")
    return labelled(read_memory(data, labels, reading))


def _reading(keywords: dict[str, Any]) -> Reading:
    """For a call whose only further keywords are the reading options."""
    reading = Reading.take_from(keywords)
    if keywords:
        raise UserError(f"{next(iter(keywords))!r} is not an option here. See docs/python.md.")
    return reading


def _map(function: Any, texts: Any, threads: int | None, options: dict[str, Any]) -> Iterator[Any]:
    batches = list(
        read_memory([texts] if isinstance(texts, str) else texts, None, _reading(options))
    )
    return ordered_map(function, batches, min(thread_count(threads), len(batches)))
