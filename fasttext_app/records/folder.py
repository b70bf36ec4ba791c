"""Writing a corpus as shuffled shards, and reading it back."""

import math
from collections import Counter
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
    Shard,
    is_prepared,
    reading,
    write_manifest,
)
from fasttext_app.sources.framing import Records, read_framed

SHARD_BYTES = 2**26
MAX_SHARDS = 10_000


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

    def encode(part: int) -> tuple[Ragged, np.ndarray]:
        ids, labels = corpus.parts[part], row_range(corpus.labels, starts[part], starts[part + 1])
        return codec.encode(ids, labels, corpus.encoder.first_bucket), _fingerprints(ids, labels)

    encoded, marks = zip(*ordered_map(encode, range(len(corpus.parts)), threads), strict=True)
    records, fingerprints = concatenate(encoded), np.concatenate(marks)
    del encoded
    count = shards or math.ceil(len(records.values) / SHARD_BYTES)
    orders = np.array_split(np.random.default_rng(seed).permutation(len(records)), count)
    listed = {
        f"part-{n:05}-of-{count:05}.tfrecord": Shard(
            len(order), int(fingerprints[order].sum()) % 2**32
        )
        for n, order in enumerate(orders)
    }
    with replacing(folder) as draft:
        draft.mkdir()
        contents = ordered_map(lambda order: codec.gather(records, order), orders, threads)
        for name, content in zip(listed, contents, strict=True):
            (draft / name).write_bytes(content.data)
        write_manifest(draft, corpus, listed)
    return count


def read_records(folder: Path, manifest: Manifest, threads: int) -> Iterator[tuple[Ragged, Ragged]]:
    """Batches of ids and labels, with every checksum and id checked."""
    encoder = manifest.encoder
    limits = encoder.first_bucket, encoder.settings.buckets, len(manifest.label_names)
    for name in manifest.shards:
        with reading(folder / name):
            (folder / name).stat()

    def pieces() -> Iterator[tuple[str, Records]]:
        for name, shard in manifest.shards.items():
            with reading(folder / name), (folder / name).open("rb") as stream:
                count = 0
                for records in read_framed(stream):
                    count += len(records.bounds) - 1
                    yield name, records
                if count != shard.records:
                    raise ValueError(f"it has {count:,} records, not {shard.records:,}")

    def decode(piece: tuple[str, Records]) -> tuple[str, Ragged, Ragged, int]:
        with reading(folder / piece[0]):
            ids, labels = codec.decode(piece[1], limits)
            if not labels.lengths().all():
                raise ValueError("a record has no label")
        return piece[0], ids, distinct(labels), int(_fingerprints(ids, labels).sum())

    totals: Counter[str] = Counter()
    for name, ids, labels, fingerprint in ordered_map(decode, pieces(), threads):
        totals[name] += fingerprint
        yield ids, labels
    for name, shard in manifest.shards.items():
        with reading(folder / name):
            if totals[name] % 2**32 != shard.fingerprint:
                raise ValueError("its records are not the ones that this folder was prepared with")


def _fingerprints(ids: Ragged, labels: Ragged) -> np.ndarray:
    """For each text, (1 + the sum of its ids) × (1 + the sum of its labels), modulo 2**32."""

    def sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        running = np.zeros(len(values) + 1, np.uint32)
        np.cumsum(values.view(np.uint32), out=running[1:])
        return 1 + np.diff(running[offsets])

    return sums(ids.values, ids.offsets[::COLUMNS]) * sums(labels.values, labels.offsets)


def read_corpus(folder: Path, manifest: Manifest, threads: int) -> Corpus:
    ids, labels = zip(*read_records(folder, manifest, threads), strict=True)
    return Corpus(
        manifest.encoder, list(ids), concatenate(labels), manifest.label_names, manifest.frequencies
    )
