"""Labelled data in either form that commands take, raw text or a prepared folder, and its ids."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fasttext_app.config import Config
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.build import DatasetBuilder
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder, is_prepared, read_manifest
from fasttext_app.errors import UserError, option
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.labels import LabelIndex
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.io.batch import Batch
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.options import ReadOptions
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.spool import Spool

UNLIMITED = 2**62  # A budget that keeps any data set in memory.
_REPLAY_BYTES = 2**25  # Text that is kept to be read again goes to disk beyond this.


DataSource = PreparedFolder | Iterable[Batch]


class Replay:
    """Batches of text that can be read any number of times."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._first: list[Batch] = []
        self._rest: Spool[Batch] | None = None
        size = 0
        for batch in batches:
            size += sum(cells.nbytes for cells in (batch.texts, *batch.fields.values()))
            if size <= _REPLAY_BYTES:
                self._first.append(batch)
                continue
            self._rest = self._rest or Spool()
            # A slice of an Arrow array would be stored with all that it was cut from.
            texts = pa.concat_arrays([batch.texts])
            labels = pa.concat_arrays([batch.labels])
            fields = {field: pa.concat_arrays([cells]) for field, cells in batch.fields.items()}
            self._rest.append(replace(batch, texts=texts, labels=labels, fields=fields))

    def __iter__(self) -> Iterator[Batch]:
        yield from self._first
        if self._rest:
            yield from map(self._rest.__getitem__, range(len(self._rest)))


def replayable(data: DataSource) -> DataSource:
    """A source that can be read again. Only an iterator cannot."""
    return Replay(data) if isinstance(data, Iterator) else data


def texts_kept(data: DataSource) -> Iterable[Batch] | None:
    return None if isinstance(data, Iterator | PreparedFolder) else data


def open_source(paths: Sequence[PathLike], reading: ReadOptions) -> DataSource:
    folders = [folder for folder in map(Path, paths) if is_prepared(folder)]
    if folders and len(paths) > 1:
        raise UserError(f"{folders[0]} is a prepared folder, so it must be the only input.")
    if not folders:
        return read_examples(paths, reading)
    if reading.weight_column is not None:
        raise UserError(f"{folders[0]} holds no example weights. Train on the raw data.")
    folder = read_manifest(folders[0])
    if reading.parent_column and not folder.tree:
        raise UserError(
            f"{folders[0]} holds no parents. Prepare it again, with {option('parent_column')}."
        )
    for origin in folder.label_origins:
        reading.note_labels(*origin)
    return folder.for_task(reading.task)


def read_dataset(
    data: DataSource,
    config: Config,
    budget: int = UNLIMITED,
    earlier: Encoder | None = None,
    public: pa.LargeStringArray | None = None,
    earlier_labels: Sequence[str] = (),
) -> tuple[EncodedDataset, str]:
    """The data's own features and ids, in memory if they fit in `budget`, and what to call it.

    `earlier` and `earlier_labels` are those of a model that this is more data for. `public` words
    are never hidden.
    """
    if not isinstance(data, PreparedFolder):
        builder = DatasetBuilder(config, budget).fit(data, earlier, public, earlier_labels)
        return replace(builder.build(), texts=texts_kept(data)), builder.origin
    if not earlier:
        check_features(config, data.encoder, data.path)
    dataset = data.for_training(config, earlier).open(thread_count(config.runtime.threads))
    return dataset if dataset.stats.memory() > budget else dataset.loaded(), str(data.path)


def training_dataset(
    data: DataSource,
    config: Config,
    budget: int = UNLIMITED,
    public: pa.LargeStringArray | None = None,
) -> EncodedDataset:
    dataset, origin = read_dataset(data, config, budget, public=public)
    dataset.stats.targets.check_trainable(origin, dataset.label_names)
    return dataset


def encode_like(
    data: DataSource, encoder: Encoder, label_names: list[str], threads: int
) -> EncodedDataset:
    """Validation data, in memory, with a model's features. New labels follow `label_names`."""
    index = LabelIndex(label_names)
    if isinstance(data, PreparedFolder):
        data = data.like(encoder)
        numbers = index.number(data.label_names)
        batches = (batch.renumbered(numbers) for batch in data.open(threads).batches())
    else:
        pairs = ordered_map(lambda batch: (encoder.encode_batch(batch), batch), data, threads)
        batches = (EncodedBatch(ids, index.targets_of(batch)) for ids, batch in pairs)
    dataset = EncodedDataset.from_batches(encoder, index.names, batches, threads)
    return replace(dataset, texts=texts_kept(data))


def check_features(config: Config, fixed: Encoder, origin: PathLike) -> None:
    """Refuse feature settings that differ from those that made `origin`."""
    config.check_fixed(fixed.settings, origin)
    if (
        config.tokenizer_model
        and SentencePieceTokenizer.read(config.tokenizer_model) != fixed.pieces
    ):
        raise UserError(
            f"{origin} was made with another tokenizer. Leave out {option('tokenizer_model')}."
        )
