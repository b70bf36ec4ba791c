"""Labelled data in either form that commands take: raw text, or one prepared folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus, build_corpus, check_trainable
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.pieces import Pieces
from fasttext_app.files import PathLike
from fasttext_app.records.folder import read_corpus
from fasttext_app.records.manifest import Manifest, is_prepared, read_manifest
from fasttext_app.sources.batch import Batch
from fasttext_app.sources.inputs import read_examples
from fasttext_app.sources.reading import Reading


class Prepared(NamedTuple):
    folder: Path
    manifest: Manifest


Dataset = Prepared | Iterator[Batch]


class Replay:
    """A data set that can be read again, if it is `kept` in memory or is a folder."""

    def __init__(self, data: Dataset, kept: bool = True) -> None:
        self.kept, self._data = kept, data
        self._batches = list(data) if kept and not isinstance(data, Prepared) else None

    def again(self) -> Dataset:
        return self._data if self._batches is None else iter(self._batches)

    def only(self, rows: NDArray[np.bool_]) -> Iterator[Batch]:
        """Some rows of raw text."""
        assert self._batches is not None
        for batch in self._batches:
            own, rows = rows[: len(batch)], rows[len(batch) :]
            if own.any():
                yield batch.select(own)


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
    config.check_features(fixed.settings, origin)
    if config.tokenizer_model and Pieces.read(config.tokenizer_model) != fixed.pieces:
        raise UserError(f"{origin} was made with another tokenizer. Leave out --tokenizer-model.")


def training_corpus(data: Dataset, config: Config, threads: int) -> Corpus:
    if not isinstance(data, Prepared):
        pieces = Pieces.read(config.tokenizer_model) if config.tokenizer_model else None
        return build_corpus(data, config.features, threads, pieces)
    check_features(config, data.manifest.encoder, data.folder)
    corpus = read_corpus(data.folder, data.manifest, threads)
    check_trainable(corpus.labels, corpus.label_names, str(data.folder))
    return corpus
