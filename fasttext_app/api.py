"""The Python interface. The commands use it too, so both do the same."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.errors import UserError
from fasttext_app.files import PathLike
from fasttext_app.loading import load_classifier
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier, check_ranking
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.sources.batch import labelled
from fasttext_app.sources.frames import is_frame
from fasttext_app.sources.memory import read_labelled_frame, read_memory
from fasttext_app.sources.reading import Reading

if TYPE_CHECKING:  # What only training and evaluation need is imported late, to start sooner.
    from fasttext_app.evaluation.metrics import Evaluation
    from fasttext_app.records.dataset import Dataset
    from fasttext_app.training.loop import Observer

Paths = PathLike | Sequence[PathLike]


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
        k: int = 1,
        threshold: float = 0.0,
        *,
        threads: int | None = None,
        **reading: Any,
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        texts: Iterable[str],
        k: int = 1,
        threshold: float = 0.0,
        *,
        threads: int | None = None,
        **reading: Any,
    ) -> list[Prediction]: ...

    def predict(
        self,
        texts: Iterable[str],
        k: int = 1,
        threshold: float = 0.0,
        *,
        threads: int | None = None,
        **reading: Any,
    ) -> Prediction | list[Prediction]:
        """Up to `k` labels a text (-1 for all), none under `threshold`. A blank text gets none."""
        check_ranking(k, threshold)
        classifier, predictions = self._classifier, []
        for ranked in _map(
            lambda batch: classifier.predict(batch, k, threshold), texts, threads, reading
        ):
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
        data: Paths | Iterable[str],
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
    data: Paths | Iterable[str],
    labels: Iterable[Any] | None = None,
    *,
    valid: Paths | tuple[Iterable[str], Iterable[Any]] | None = None,
    config: PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Any,
) -> Model:
    """Train on files, a prepared folder, a table, or texts and their labels.

    `settings` beat the TOML file `config`, which beats the defaults. `valid` is scored after each
    epoch, and `progress` is called several times a second.
    """
    from fasttext_app.engines.choice import check_runtime
    from fasttext_app.records.dataset import training_corpus
    from fasttext_app.training.run import train_classifier

    reading = Reading.take_from(settings)
    chosen = Config.load(config, **settings)
    dataset = _dataset(data, labels, reading)
    is_pair = isinstance(valid, tuple) and len(valid) == 2 and not _is_path(valid[0])
    pair: Any = valid if is_pair else (valid, None)
    own_labels = replace(reading, labels_file=None)
    validation = None if valid is None else _dataset(pair[0], pair[1], own_labels)
    check_runtime(chosen.runtime, chosen.training)
    corpus = training_corpus(dataset, chosen, thread_count(chosen.runtime.threads))
    return Model(train_classifier(corpus, validation, chosen, progress))


def prepare(
    data: Paths | Iterable[str],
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
