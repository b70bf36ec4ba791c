"""Writing a corpus as shuffled shards, and reading it back."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.encoder import COLUMNS
from fasttext_app.features.labels import distinct
from fasttext_app.files import check_writable, replacing
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, concatenate, row_range
from fasttext_app.records import codec
from fasttext_app.records.manifest import (
    FREQUENCIES,
    LABELS,
    MANIFEST,
    TOKENIZER,
    VOCABULARY,
    Manifest,
    is_prepared,
    reading,
    write_manifest,
)

SHARD_BYTES = 2**26
MAX_SHARDS = 10_000
_PART_BYTES = 2**21  # What one thread decodes at a time.


def check_destination(folder: Path, shards: int | None) -> None:
    """Only an empty folder, or one that holds nothing but `prepare`'s files, may be replaced."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise UserError(f"shards must be from 1 to {MAX_SHARDS:,}, not {shards}.")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder for the shards.")
    for path in folder.iterdir() if folder.exists() else ():
        ours = path.name in (MANIFEST, VOCABULARY, LABELS, FREQUENCIES, TOKENIZER)
        if not is_prepared(folder) or not (ours or path.match("part-*-of-*.tfrecord")):
            raise UserError(f"{folder} holds other files, such as {path.name}. Name a new folder.")
    check_writable(folder / MANIFEST)


def write_folder(folder: Path, corpus: Corpus, shards: int | None, seed: int, threads: int) -> int:
    """Return the number of shards."""
    starts = offsets_of([len(ids) // COLUMNS for ids in corpus.parts])

    def encode(part: int) -> Ragged:
        labels = row_range(corpus.labels, starts[part], starts[part + 1])
        return codec.encode(corpus.parts[part], labels, corpus.encoder.first_bucket)

    records = concatenate(list(ordered_map(encode, range(len(corpus.parts)), threads)))
    count = shards or math.ceil(len(records.values) / SHARD_BYTES)
    orders = np.array_split(np.random.default_rng(seed).permutation(len(records)), count)
    sizes = {f"part-{n:05}-of-{count:05}.tfrecord": len(order) for n, order in enumerate(orders)}
    with replacing(folder) as draft:
        draft.mkdir()
        contents = ordered_map(lambda order: codec.gather(records, order), orders, threads)
        for name, content in zip(sizes, contents, strict=True):
            (draft / name).write_bytes(content.data)
        write_manifest(draft, corpus, sizes)
    return count


def read_records(folder: Path, manifest: Manifest, threads: int) -> Iterator[tuple[Ragged, Ragged]]:
    """Batches of ids and labels, with every checksum and id checked."""
    encoder = manifest.encoder
    limits = encoder.first_bucket, encoder.settings.buckets, len(manifest.label_names)
    for name in manifest.shards:
        with reading(folder / name):
            (folder / name).stat()

    def pieces() -> Iterator[tuple[Path, np.ndarray, np.ndarray, slice]]:
        for name, expected in manifest.shards.items():
            with reading(folder / name):
                data = np.fromfile(folder / name, np.uint8)
                bounds = codec.find_records(data)
                if len(bounds) - 1 != expected:
                    raise ValueError(f"it has {len(bounds) - 1:,} records, not {expected:,}")
            step = max(1, expected * _PART_BYTES // max(1, len(data)))
            for start in range(0, expected, step):
                yield folder / name, data, bounds, slice(start, start + step)

    def decode(piece: tuple[Path, np.ndarray, np.ndarray, slice]) -> tuple[Ragged, Ragged]:
        with reading(piece[0]):
            ids, labels = codec.decode(*piece[1:], limits)
            if not labels.lengths().all():
                raise ValueError("a record has no label")
        return ids, distinct(labels)

    return ordered_map(decode, pieces(), threads)


def read_corpus(folder: Path, manifest: Manifest, threads: int) -> Corpus:
    ids, labels = zip(*read_records(folder, manifest, threads), strict=True)
    return Corpus(
        manifest.encoder, list(ids), concatenate(labels), manifest.label_names, manifest.frequencies
    )
