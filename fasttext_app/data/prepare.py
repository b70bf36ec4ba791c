"""Raw text to a prepared folder, in bounded memory.

It needs room beside the folder for the shards and a copy of the text.
"""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fasttext_app.config import Config
from fasttext_app.data import tfrecord
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.build import TEXT_SHARE, DatasetBuilder
from fasttext_app.data.dataset import DatasetWriter, EncodedDataset
from fasttext_app.data.prepared import (
    SIDE_FILES,
    PreparedFolder,
    ShardInfo,
    is_prepared,
    write_manifest,
)
from fasttext_app.data.shuffle import RUN_BYTES
from fasttext_app.data.sources import DataSource
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import Encoder
from fasttext_app.io.options import ReadOptions
from fasttext_app.native.memory import room_for_data
from fasttext_app.ragged import Ragged, row_range
from fasttext_app.storage.files import check_writable, replacing
from fasttext_app.storage.permissions import EVERYONE, Readers

log = logging.getLogger(__name__)

SHARD_BYTES = 2**26
MAX_SHARDS = 10_000


def prepare_folder(
    data: DataSource,
    folder: Path,
    encoder: Encoder | None,
    label_names: list[str] | None,
    shards: int | None,
    config: Config,
    reading: ReadOptions,
    readers: Readers = EVERYONE,
) -> None:
    """Encode examples, and write them as a prepared folder.

    With `label_names`, they and `encoder` are reused. Otherwise `encoder` fixes the settings.
    """
    if isinstance(data, PreparedFolder):
        raise UserError(f"{data.path} is prepared already. Give the raw text.")
    _check_destination(folder, shards)
    budget = min(room_for_data(config.runtime.memory), TEXT_SHARE * RUN_BYTES)
    with replacing(folder, readers=readers) as draft:
        draft.mkdir()
        builder = DatasetBuilder(config, budget, draft)
        if encoder and label_names is not None:
            builder.reuse(data, encoder, label_names)
        else:
            builder.fit(data, encoder)
        dataset, count = _write(draft, builder, shards, reading, encoder)
        if label_names is None:
            dataset.stats.targets.check_trainable(builder.origin, dataset.label_names)
    log.info(
        f"Wrote {builder.examples:,} examples with {dataset.stats.targets.describe()} to "
        f"{folder}, in {count:,} {'shards' if count > 1 else 'shard'}."
    )


def _check_destination(folder: Path, shards: int | None) -> None:
    """Only an empty folder, or one that holds nothing but `prepare`'s files, may be replaced."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise UserError(f"shards must be from 1 to {MAX_SHARDS:,}, not {shards}.")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder for the shards.")
    if folder.exists():
        for path in folder.iterdir():
            ours = path.name in SIDE_FILES or path.match("part-*-of-*.tfrecord")
            if not is_prepared(folder) or not ours:
                raise UserError(
                    f"{folder} holds other files, such as {path.name}. Name a new folder."
                )
    check_writable(folder / SIDE_FILES[0])


def _write(
    folder: Path,
    builder: DatasetBuilder,
    count: int | None,
    reading: ReadOptions,
    earlier: Encoder | None,
) -> tuple[EncodedDataset, int]:
    """Write `count` shards, or as many as suit the size, then the manifest. Say how many."""
    writer = DatasetWriter(builder.encoder)
    examples = builder.examples
    targets = reading.task.targets
    schema = tfrecord.Schema.for_encoder(builder.encoder, len(builder.label_names), targets)

    def serialized(batch: EncodedBatch) -> tuple[Ragged, np.ndarray]:
        writer.count(batch, 0)
        records = tfrecord.encode(batch.ids, batch.targets.dense(), schema)
        return records, batch.fingerprints()

    batches = builder.encode(serialized, shuffle=True)
    shards = {}
    records, marks = next(batches)
    size = len(records.values) / len(records) * examples  # The first batch is a fair sample.
    count = count or min(math.ceil(size / SHARD_BYTES), MAX_SHARDS)
    for number in range(count):
        name = f"part-{number:05}-of-{count:05}.tfrecord"
        remaining = wanted = examples // count + (number < examples % count)
        fingerprint = 0
        with (folder / name).open("wb") as file:
            while remaining:
                if not len(marks):
                    records, marks = next(batches)
                taken = min(remaining, len(marks))
                file.write(records.values[: records.offsets[taken]].data)
                fingerprint = fingerprint + int(marks[:taken].sum())
                remaining = remaining - taken
                records = row_range(records, taken, len(records))
                marks = marks[taken:]
        shards[name] = ShardInfo(wanted, fingerprint % 2**32)
    dataset = writer.dataset([], builder.label_names)
    dataset = replace(dataset, text_columns=builder.text_columns)
    write_manifest(folder, dataset, shards, reading.task, reading.label_origins or (), earlier)
    return dataset, count
