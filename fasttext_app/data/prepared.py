"""Reading a prepared folder, with every checksum and id checked, and writing its manifest.

Files:
    part-00000-of-00002.tfrecord, ...: Shuffled `tf.Example` records, which any TFRecord library
        reads or writes. They have the int64 lists `word_ids`, `ngram_ids` and `char_ids` (bucket
        numbers) and `label`. Ids are unweighted, and repeat as in the text. The first field after
        the main one adds `word_ids.1`, `ngram_ids.1` and `char_ids.1`, which count from the start
        of its block, and so on. With soft targets, the float list `label_probability` has a
        number for each label. A regression has the float list `value` in its place.
    vocabulary.txt: A word a line, from id 0.
    labels.txt: A label a line, from 0, with backslashes and line breaks escaped.
    tokenizer.model: The SentencePiece model, under that tokenizer.
    frequencies.safetensors: `ids` and `counts` give the number of texts that have each id.
        `label_counts` has the float64 sum of each label's probabilities. `totals` counts the
        multi-label texts, the ids, and the probabilities other than 1. `targets` has whether any
        target is soft, the texts with no label, and a regression's sum of squares.
    manifest.json: The version, the feature settings, `text_columns`, any `fields` or `tree` as in
        a model, `label_origins`, `numeric` (true for a regression), `prepared_for` (the CRC32C of
        the vocabulary of its `--init` or `--like`), each shard's number of records and
        fingerprint, and the CRC32C of the other files. Its `checksum` is the CRC32C of the rest
        of it as sorted JSON. It is written last, so a folder that has one is whole.

A shard's fingerprint catches a shard from another folder. It is the sum over the records of
(1 + the sum of the ids) × (1 + the sum of the labels), modulo 2³², so it does not depend on how
they were encoded. Label `n` with probability `p` counts as n + (2n + 1) × (d mod 1,000,003), where
`d` is the bits of the float32 1 less those of `p`, as integers.

`_migrated` brings earlier versions up to date. If one lacks `label_counts` and `totals`, its shards
are read to find them. If it lacks a `checksum`, a changed setting in its manifest goes unnoticed.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fasttext_app.config import Config, Features
from fasttext_app.data import tfrecord
from fasttext_app.data.batch import DatasetStats, EncodedBatch
from fasttext_app.data.dataset import EncodedDataset, Segment, read_segments
from fasttext_app.errors import PARSING_ERRORS, MissingPackage, UserError, option
from fasttext_app.features.counted_ids import counted
from fasttext_app.features.encoder import WORDS, Encoder
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.features.tfidf import MAX_FREQUENCY, FrequencyCounter
from fasttext_app.features.tokens import as_tokens
from fasttext_app.features.vocabulary import (
    TokenCounter,
    Vocabulary,
    add_witnesses,
    no_witnesses,
    text_hashes,
)
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import stored_fields
from fasttext_app.io.options import LabelOrigin
from fasttext_app.io.tfrecord import Records, read_framed
from fasttext_app.native import arrow
from fasttext_app.native.crc import crc32c
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged, compress, take
from fasttext_app.tasks.choice import default_task
from fasttext_app.tasks.targets import Labels, Targets, Values, distinct
from fasttext_app.tasks.task import Task
from fasttext_app.tasks.tree import TREE

FORMAT = "fasttext-app records"
VERSION = 4
MANIFEST = "manifest.json"
VOCABULARY = "vocabulary.txt"
LABELS = "labels.txt"
FREQUENCIES = "frequencies.safetensors"
TOKENIZER = "tokenizer.model"
SIDE_FILES = MANIFEST, VOCABULARY, LABELS, FREQUENCIES, TOKENIZER

_KEYS_BEFORE_THE_CHECKSUM = {
    "format",
    "version",
    "examples",
    "features",
    "shards",
    "checksums",
    "text_columns",
}
_MAX_MISTAKEN_SHARE = 0.1  # The share of new rare words that may collide with a known word.
_TYPES_OF_TARGET: tuple[type[Targets], ...] = Labels, Values  # By the manifest's flag.
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}


@frozen
class ShardInfo:
    records: int
    fingerprint: int  # Of the ids and labels, not the bytes: any library may encode them.

    def is_possible(self) -> bool:
        return all(type(number) is int and 0 <= number < 2**48 for number in astuple(self))


@frozen
class PreparedFolder:
    path: Path
    encoder: Encoder  # Of the ids in the shards.
    label_names: list[str]
    frequencies: np.ndarray
    shards: dict[str, ShardInfo]  # By file name.
    stats: DatasetStats | None  # Without them, the shards must be read to find them.
    text_columns: tuple[str, ...]
    targets: type[Targets] = Labels  # Of its records.
    label_targets: Targets | None = None  # What each label stands for, if a task parsed them.
    prepared_for: int | None = None  # The checksum of the words of its `--init` model.
    read_as: Encoder | None = None  # One with other words, whose ids `open` gives instead.
    tree: Task | None = None  # If its labels are paths.
    label_origins: Sequence[LabelOrigin] = ()

    @property
    def task(self) -> Task:
        """The one that it was prepared for."""
        return self.tree or default_task(self.targets)

    def for_task(self, task: Task) -> "PreparedFolder":
        """A task that parses its targets can also learn from labels that spell them."""
        if self.targets is task.targets:
            return self
        parse = task.parser()
        if parse is None:
            raise UserError(
                f"{self.path} was prepared with {option(loss='regression')}, so it holds values "
                "and not labels. Use it with a regression, or prepare the text again without that "
                "loss."
            )
        names = arrow.strings(self.label_names)
        rows = np.arange(len(names) + 1)
        cells = Batch(names, arrow.lists(names, rows), str(self.path / LABELS), rows[1:])
        return replace(self, label_targets=parse(cells), stats=None)

    def like(self, encoder: Encoder) -> "PreparedFolder":
        """The folder with a model's ids. The model may hash words that the folder spells."""
        if encoder.cleaners:
            raise UserError(
                f"{self.path} holds ids, which {option('clean')} cannot change. Give the raw text."
            )
        if encoder.matches(self.encoder):
            return replace(self, read_as=None)
        found = self.encoder.vocabulary.index.find(encoder.vocabulary.keys)
        if not encoder.hashes_like(self.encoder) or (found < 0).any():
            raise UserError(
                f"{self.path} was prepared with other features than the model's. Give the raw "
                f"text, or prepare it with {option('like')} and the model or its training folder."
            )
        return replace(self, read_as=encoder)

    def for_training(self, config: Config, earlier: Encoder | None = None) -> "PreparedFolder":
        """The folder with the words that a model trained on it should spell.

        `earlier` is the encoder of a model that this is more data for. Its words stay spelled.
        """
        hides = self.encoder.settings.hide_rare_words
        if hides is None:
            return self._hiding_rare_words(config, earlier)
        if hides and earlier and self.prepared_for != _checksum_of_words(earlier):
            return self._spelling(earlier.vocabulary)
        return self

    def _spelling(self, known: Vocabulary) -> "PreparedFolder":
        """With the `known` words that the folder hashed. A word is recognised by its bucket."""
        own = self.encoder.vocabulary
        buckets = self.encoder.settings.oov_buckets
        ids = self.encoder.word_ids(known.keys)
        lacking = np.flatnonzero(own.index.find(known.keys) < 0)
        if len(lacking) > _MAX_MISTAKEN_SHARE * buckets:
            raise UserError(
                f"{self.path} hides rare words that the {option('init')} model knows. Give the "
                f"raw text, or prepare it with that {option('init')}."
            )
        lacking = lacking[self.frequencies[ids[lacking]] > 0]
        firsts = np.unique(ids[lacking], return_index=True)[1]  # A bucket's commonest word.
        added = known.words.take(arrow.from_numpy(np.sort(lacking[firsts])))
        vocabulary = Vocabulary(pa.concat_arrays([own.words, added]))
        return replace(self, read_as=replace(self.encoder, vocabulary=vocabulary))

    def _hiding_rare_words(self, config: Config, earlier: Encoder | None) -> "PreparedFolder":
        """Hash the rare words of a folder from an earlier release, which spells every word."""
        settings = replace(self.encoder.settings, hide_rare_words=config.features.hide_rare_words)
        settings = replace(settings, hide_rare_words=settings.hides_rare_words)
        if not settings.hide_rare_words:
            return replace(self, encoder=replace(self.encoder, settings=settings))
        vocabulary = self.encoder.vocabulary
        witnesses = no_witnesses(self.encoder.first_bucket)
        for batch in self.open(thread_count(config.runtime.threads)).batches():
            words = take(batch.ids, np.arange(WORDS, len(batch.ids), batch.stride))
            hashes = text_hashes(words.values.astype(np.int64) + 1, words.offsets)
            add_witnesses(words.values, words.offsets, hashes, witnesses.ravel())
        counter = TokenCounter(len(vocabulary))
        own = slice(len(vocabulary))
        counter.add(
            as_tokens(vocabulary.words), self.frequencies[own].astype(np.int64), witnesses[own]
        )
        known = [earlier.vocabulary] if earlier else []
        spelled = counter.vocabulary(replace(settings, min_word_count=1), known)
        return replace(self, read_as=replace(self.encoder, settings=settings, vocabulary=spelled))

    def open(self, threads: int) -> EncodedDataset:
        segments = []
        for name, shard in self.shards.items():
            with _reading(self.path / name):
                (self.path / name).stat()
            segments.append(Segment(partial(self._read_shard, name, threads), 0, shard.records))
        names = self.label_names
        if self.label_targets is not None:
            names = list(self.label_targets.output_names)
        encoder = self.read_as or self.encoder
        stats = self.stats
        frequencies = self.frequencies
        if stats is None or self.read_as:
            stats = DatasetStats.empty()
            counter = FrequencyCounter(encoder.id_count, encoder.stride)
            for batch in read_segments(segments):
                stats = stats.plus(DatasetStats.of(batch)).padded(len(names))
                counter.add(batch.ids)
            frequencies = counter.total()
        fingerprint = sum(shard.fingerprint for shard in self.shards.values()) % 2**32
        return EncodedDataset(
            encoder,
            names,
            tuple(segments),
            True,
            frequencies,
            stats,
            fingerprint,
            self.text_columns,
        )

    def _read_shard(self, name: str, threads: int, start: int, stop: int) -> Iterator[EncodedBatch]:
        """Yield a shard's examples.

        A shard that is read whole is also compared with its fingerprint.
        """
        path = self.path / name
        shard = self.shards[name]
        schema = tfrecord.Schema.for_encoder(self.encoder, len(self.label_names), self.targets)

        def blocks() -> Iterator[Records]:
            count = 0
            with path.open("rb") as stream:
                for records in read_framed(stream):
                    count += len(records.bounds) - 1
                    if count > start and records.earlier < stop:
                        yield records
                    if count >= stop and stop < shard.records:
                        return
            if count != shard.records:
                raise ValueError(f"it has {count:,} records, not {shard.records:,}")

        def decode(records: Records) -> tuple[EncodedBatch, int]:
            ids, labels = tfrecord.decode(records, schema)
            fingerprint = EncodedBatch(ids, self.targets.from_dense(labels)).fingerprint()
            batch = EncodedBatch(self._ids(ids), self._targets(labels))
            return batch.slice(start - records.earlier, stop - records.earlier), fingerprint

        total = 0
        with _reading(path):
            for batch, fingerprint in ordered_map(decode, blocks(), threads):
                total += fingerprint
                yield batch
            if (start, stop) == (0, shard.records) and total % 2**32 != shard.fingerprint:
                raise ValueError("its records are not the ones that this folder was prepared with")

    def _ids(self, stored: Ragged) -> Ragged:
        if self.read_as is None:
            return counted(stored, self.encoder.stride, self.encoder.id_count)
        ids = Ragged(self._new_ids[stored.values], stored.offsets)
        return counted(compress(ids, ids.values >= 0), self.read_as.stride, self.read_as.id_count)

    @cached_property
    def _new_ids(self) -> NDArray[np.int32]:
        """For each stored id, that of `read_as`, or -1."""
        assert self.read_as
        buckets = np.arange(len(self.read_as.vocabulary), self.read_as.id_count, dtype=np.int32)
        ids = np.append(self.read_as.word_ids(self.encoder.vocabulary.keys), buckets)
        stored = self.encoder.word_ids(self.read_as.vocabulary.keys)
        ids[stored] = np.arange(len(stored))  # A word that the folder hashed takes its bucket over.
        return ids

    def _targets(self, stored: Ragged) -> Targets:
        if self.label_targets is None:
            return self.targets.from_dense(distinct(stored))
        if len(stored.values) != len(stored) or stored.weights is not None:
            raise ValueError("a record has several labels or none, which give no one value")
        return self.label_targets.take(stored.values)


def is_prepared(path: Path) -> bool:
    """Whether `prepare` made this folder, even if one of its files has since been lost."""
    has_lists = (path / MANIFEST).is_file() and (path / VOCABULARY).is_file()
    return has_lists or (path / FREQUENCIES).is_file()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn any fault in a prepared folder's file into an error that names it."""
    remedy = "Run `fasttext-app prepare` again."
    try:
        yield
    except MissingPackage:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}. {remedy}") from error
    except (*PARSING_ERRORS, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is damaged: {str(error).rstrip('.')}. {remedy}") from error


def write_manifest(
    folder: Path,
    dataset: EncodedDataset,
    shards: dict[str, ShardInfo],
    task: Task,
    label_origins: Sequence[LabelOrigin],
    earlier: Encoder | None,
) -> None:
    """Write the files that describe a folder's shards.

    `earlier` is the encoder of a model whose words the folder spells, however rare.
    """
    stats = dataset.stats
    ids = np.flatnonzero(dataset.frequencies)
    frequencies: dict[str, np.ndarray] = {
        "ids": ids.astype(np.int32),
        "counts": dataset.frequencies[ids].astype(np.int64),
        "totals": np.array([stats.targets.multi_label, stats.ids], np.int64),
        **stats.targets.stored(),
    }
    escapes = str.maketrans(_ESCAPES)
    files = {
        VOCABULARY: dataset.encoder.vocabulary.to_lines().tobytes(),
        LABELS: "".join(f"{name.translate(escapes)}\n" for name in dataset.label_names).encode(),
        FREQUENCIES: safetensors.numpy.save(frequencies),
    }
    if dataset.encoder.pieces:
        files[TOKENIZER] = dataset.encoder.pieces.model
    for name, content in files.items():
        (folder / name).write_bytes(content)
    description: dict[str, object] = {
        "format": FORMAT,
        "version": VERSION,
        "examples": stats.examples,
        "features": asdict(dataset.encoder.settings),
        "numeric": bool(_TYPES_OF_TARGET.index(task.targets)),
        **task.stored(),
        "prepared_for": _checksum_of_words(earlier) if earlier else None,
        "text_columns": dataset.text_columns,
        "label_origins": [origin._asdict() for origin in label_origins],
        "shards": {name: asdict(shard) for name, shard in shards.items()},
        "checksums": {name: _checksum(content) for name, content in files.items()},
    }
    if dataset.encoder.fields:
        description["fields"] = [asdict(field) for field in dataset.encoder.fields]
    description["checksum"] = _checksum_of_manifest(description)
    (folder / MANIFEST).write_text(json.dumps(description, indent=2, sort_keys=True) + "\n")


def read_manifest(folder: Path) -> PreparedFolder:
    with _reading(folder / MANIFEST):
        description = json.loads((folder / MANIFEST).read_bytes())
        if description["format"] != FORMAT:
            raise ValueError("it is another program's manifest")
        newer = description["version"] > VERSION
    if newer:
        raise UserError(f"{folder} was prepared by a newer fasttext-app. Upgrade to read it.")
    with _reading(folder / MANIFEST):
        _verify(description)
        description = _migrated(description)
        settings = Features(**description["features"])
        shards = {name: ShardInfo(**shard) for name, shard in dict(description["shards"]).items()}
        checksums = dict(description["checksums"])
        examples = sum(shard.records for shard in shards.values())
        possible = all(shard.is_possible() for shard in shards.values())
        named = all(Path(name).name == name for name in shards)
        if not (possible and named and 0 < examples == description["examples"]):
            raise ValueError("its list of shards is wrong")
        fields = stored_fields(description.get("fields", []))
        columns = tuple(map(str, description["text_columns"]))
        origins = list(map(_label_origin, description.get("label_origins", [])))
        targets = _TYPES_OF_TARGET[bool(description["numeric"])]
        prepared_for = description["prepared_for"]
        tree = TREE.restored(description) if "tree" in description else None

    def content(name: str) -> bytes:
        data = (folder / name).read_bytes()
        if _checksum(data) != checksums.get(name):
            raise ValueError("it has changed since it was prepared")
        return data

    with _reading(folder / VOCABULARY):
        vocabulary = Vocabulary.from_lines(np.frombuffer(content(VOCABULARY), np.uint8))
    with _reading(folder / TOKENIZER):
        has_pieces = settings.tokenizer == "sentencepiece"
        pieces = SentencePieceTokenizer(content(TOKENIZER)) if has_pieces else None
    encoder = Encoder(settings, vocabulary, pieces, fields=fields)
    with _reading(folder / LABELS):
        plain = {escaped: character for character, escaped in _ESCAPES.items()}
        lines = content(LABELS).decode().split("\n")[:-1]
        names = [re.sub(r"\\.", lambda escape: plain[escape[0]], line) for line in lines]
        if targets.output_names and names != list(targets.output_names):
            raise ValueError("a regression has no labels")
    with _reading(folder / FREQUENCIES):
        stored = description["implied_arrays"] | safetensors.numpy.load(content(FREQUENCIES))
        if stored["ids"].min(initial=0) < 0 or not _within(stored["counts"], examples):
            raise ValueError("its counts do not match the shards")
        frequencies = np.zeros(encoder.id_count, np.int32)
        frequencies[stored["ids"]] = stored["counts"].clip(max=MAX_FREQUENCY)
        stats = _stats(stored, examples, len(names), targets) if "label_counts" in stored else None
    return PreparedFolder(
        folder,
        encoder,
        names,
        frequencies,
        shards,
        stats,
        columns,
        targets,
        prepared_for=prepared_for,
        tree=tree,
        label_origins=origins,
    )


def _label_origin(stored: dict[str, Any]) -> LabelOrigin:
    columns = tuple(map(str, stored["columns"]))
    return LabelOrigin(columns, bool(stored["are_strings"]), bool(stored["by_model"]))


def _stats(
    stored: dict[str, np.ndarray], examples: int, labels: int, targets: type[Targets]
) -> DatasetStats:
    _, ids = stored["totals"].tolist()
    return DatasetStats(
        examples, ids, examples, targets.stats_type.from_stored(stored, examples, labels)
    )


def _migrated(description: dict[str, Any]) -> dict[str, Any]:
    """The manifest of any version, as the newest would have it.

    Before version 4, `hide_rare_words` stays open, for `for_training` to decide. The frequencies
    may lack `targets`, and `implied_arrays` stands in.
    """
    if description["version"] == VERSION:
        return description | {"implied_arrays": {}}
    features = asdict(Features.from_stored({"hide_rare_words": None, **description["features"]}))
    is_soft = description["version"] == 3
    return {
        "numeric": False,
        "prepared_for": None,
        "text_columns": [],
        **description,
        "features": features,
        "implied_arrays": {"targets": np.array([is_soft, 0, 0], np.float64)},
    }


def _within(counts: np.ndarray, most: int) -> bool:
    return bool(((counts >= 0) & (counts <= most)).all())


def _verify(description: dict[str, Any]) -> None:
    """Check the folder's checksum.

    A folder from the first release has none. A renamed checksum must not pass for none.
    """
    may_lack_it = description.keys() <= _KEYS_BEFORE_THE_CHECKSUM and description["version"] < 4
    if not may_lack_it and description.pop("checksum", None) != _checksum_of_manifest(description):
        raise ValueError("it has changed since it was prepared")


def _checksum_of_manifest(description: dict[str, Any]) -> int:
    return _checksum(json.dumps(description, sort_keys=True).encode())


def _checksum_of_words(encoder: Encoder) -> int:
    return crc32c(encoder.vocabulary.to_lines(), 0)


def _checksum(content: bytes) -> int:
    return crc32c(np.frombuffer(content, np.uint8), 0)
