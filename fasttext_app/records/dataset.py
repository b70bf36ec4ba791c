"""Labelled data in either form that commands take: raw text, or one prepared folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.intake import Intake
from fasttext_app.features.pieces import Pieces
from fasttext_app.features.stream import Stream, read_spans
from fasttext_app.files import PathLike
from fasttext_app.native.threads import thread_count
from fasttext_app.ragged import concatenate
from fasttext_app.records.folder import open_stream
from fasttext_app.records.manifest import Manifest, is_prepared, read_manifest
from fasttext_app.sources.batch import Batch
from fasttext_app.sources.inputs import read_examples
from fasttext_app.sources.reading import Reading
from fasttext_app.spool import Spool

_REPLAY_BYTES = 2**25  # Text that is kept to be read again goes to disk beyond this.


class Prepared(NamedTuple):
    folder: Path
    manifest: Manifest


Dataset = Prepared | Iterator[Batch]


class Replay:
    """A data set that can be read again, if it is `kept` or is a folder."""

    def __init__(self, data: Dataset, kept: bool = True) -> None:
        self.kept, self._data = kept, data
        self._first: list[Batch] = []
        self._rest: Spool[Batch] | None = None
        size = 0
        for batch in data if kept and not isinstance(data, Prepared) else ():
            if (size := size + batch.texts.nbytes) <= _REPLAY_BYTES:
                self._first.append(batch)
                continue
            self._rest = self._rest or Spool()
            # A slice of an Arrow array would be stored with all that it was cut from.
            texts, labels = pa.concat_arrays([batch.texts]), pa.concat_arrays([batch.labels])
            self._rest.append(replace(batch, texts=texts, labels=labels))

    def again(self) -> Dataset:
        return self._batches() if self.kept and not isinstance(self._data, Prepared) else self._data

    def only(self, rows: NDArray[np.bool_]) -> Iterator[Batch]:
        """Some rows of raw text."""
        for batch in self._batches():
            own, rows = rows[: len(batch)], rows[len(batch) :]
            if own.any():
                yield batch.select(own)

    def _batches(self) -> Iterator[Batch]:
        yield from self._first
        if self._rest:
            yield from map(self._rest.__getitem__, range(len(self._rest)))


def open_dataset(paths: Sequence[Path], reading: Reading) -> Dataset:
    folders = [path for path in paths if is_prepared(path)]
    if folders and len(paths) > 1:
        raise UserError(f"{folders[0]} is a prepared folder, so it must be the only input.")
    if not folders:
        return read_examples(paths, reading)
    if reading.weight_column is not None:
        raise UserError(f"{folders[0]} holds no example weights. Train on the raw data.")
    return Prepared(folders[0], read_manifest(folders[0]))


def check_features(config: Config, fixed: Encoder, origin: PathLike) -> None:
    """Refuse feature settings that differ from those that made `origin`."""
    config.check_fixed(fixed.settings, origin)
    if config.tokenizer_model and Pieces.read(config.tokenizer_model) != fixed.pieces:
        raise UserError(f"{origin} was made with another tokenizer. Leave out --tokenizer-model.")


def with_features_of(model: Encoder, config: Config) -> Config:
    """For more text for a model. Every word is kept, since a rare one may be one of the model's."""
    return replace(config, features=replace(model.settings, min_word_count=1))


def check_trainable(label_counts: np.ndarray, names: list[str], origin: str) -> None:
    if np.count_nonzero(label_counts) < 2:
        raise UserError(
            f"Every example in {origin} has the one label {names[label_counts.argmax()]!r}. "
            "A classifier needs at least two labels: add examples of another."
        )


def learn(
    intake: Intake, batches: Iterator[Batch], config: Config, pieces: Pieces | None = None
) -> Intake:
    pieces = Pieces.read(config.tokenizer_model) if config.tokenizer_model else pieces
    return intake.learn(batches, config.features, pieces)


def read_ids(
    data: Dataset, config: Config, room: int, pieces: Pieces | None = None
) -> tuple[Corpus | Stream, str]:
    """The ids, in memory if they fit in `room`, and what to call the data."""
    threads = thread_count(config.runtime.threads)
    if not isinstance(data, Prepared):
        intake = learn(Intake(threads, room, config.training.seed), data, config, pieces)
        return Corpus.of(intake) if intake.fits() else Stream.of(intake), intake.origin
    check_features(config, data.manifest.encoder, data.folder)
    stream = open_stream(data.folder, data.manifest, threads)
    if stream.census.memory() > room:
        return stream, str(data.folder)
    ids, labels = zip(*read_spans(stream.spans), strict=True)
    facts = concatenate(labels), stream.label_names, stream.frequencies
    return Corpus(stream.encoder, list(ids), *facts), str(data.folder)


def training_ids(data: Dataset, config: Config, room: int) -> Corpus | Stream:
    ids, origin = read_ids(data, config, room)
    check_trainable(ids.census.label_counts, ids.label_names, origin)
    return ids


def training_corpus(data: Dataset, config: Config) -> Corpus:
    """In memory, whatever its size."""
    corpus = training_ids(data, config, 2**62)
    assert isinstance(corpus, Corpus)
    return corpus
