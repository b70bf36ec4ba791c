"""A labelled data set as ids, in memory or on disk."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import DatasetStats, EncodedBatch
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.labels import LabelIndex
from fasttext_app.features.tfidf import FrequencyCounter
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.native.arena import Arena
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged
from fasttext_app.storage.spool import Spool

Reader = Callable[[int, int], Iterator[EncodedBatch]]  # Gives examples from a start to a stop.
RowFilter = Callable[[EncodedBatch, int], NDArray[np.bool_]]  # Takes the batch's first row number.


class Segment(NamedTuple):
    """A run of examples that is read when it is needed: a batch, or a shard, or part of one."""

    read: Reader
    start: int
    stop: int

    @classmethod
    def of(cls, load: Callable[[], EncodedBatch], examples: int) -> "Segment":
        return cls(lambda start, stop: iter([load().slice(start, stop)]), 0, examples)

    @classmethod
    def in_memory(cls, batch: EncodedBatch) -> "Segment":
        return cls.of(lambda: batch, len(batch))

    @property
    def size(self) -> int:
        return self.stop - self.start

    def without(self, dropped: NDArray[np.int64]) -> "Segment":
        """The segment without the examples at these rising positions, counted from its start."""
        kept_before = dropped - np.arange(len(dropped))

        def read(start: int, stop: int) -> Iterator[EncodedBatch]:
            at = start + int(np.searchsorted(kept_before, start))
            end = stop + int(np.searchsorted(kept_before, stop, "right"))
            for batch in self.read(self.start + at, self.start + end):
                yield batch.select(~np.isin(at + np.arange(len(batch)), dropped))
                at += len(batch)

        return Segment(read, 0, self.size - len(dropped))


@frozen
class EncodedDataset:
    """Examples as ids, with their encoder and statistics. It never changes.

    One that is on disk is shuffled, so any run of its examples is a fair sample.
    """

    encoder: Encoder
    label_names: list[str]
    segments: tuple[Segment, ...]
    on_disk: bool
    frequencies: NDArray[np.int64]  # For each id, the number of texts that have it.
    stats: DatasetStats
    fingerprint: int  # Of the examples as they were read, whatever their order.
    text_columns: tuple[str, ...] = ()
    # The raw examples, if they were kept. In memory, the ids are in the same order.
    texts: Iterable[Batch] | None = None

    @classmethod
    def from_batches(
        cls, encoder: Encoder, label_names: list[str], batches: Iterable[EncodedBatch], threads: int
    ) -> "EncodedDataset":
        """Make a data set from encoded batches.

        It is held in memory. `label_names` may grow while the batches are made.
        """
        writer = DatasetWriter(encoder)
        return writer.dataset(ordered_map(writer.add, batches, threads), label_names)

    def __len__(self) -> int:
        return self.stats.examples

    def batches(self) -> Iterator[EncodedBatch]:
        return read_segments(self.segments)

    def loaded(self) -> "EncodedDataset":
        batches = list(self.batches())
        stats = replace(self.stats, ids=sum(batch.size() for batch in batches))
        return replace(
            self, segments=tuple(map(Segment.in_memory, batches)), on_disk=False, stats=stats
        )

    def map(self, change: Callable[[EncodedBatch], EncodedBatch]) -> "EncodedDataset":
        """A data set with `change` applied to each batch.

        The caller replaces whichever statistics this changes.
        """

        def changed(read: Reader) -> Reader:
            return lambda start, stop: map(change, read(start, stop))

        segments = tuple(each._replace(read=changed(each.read)) for each in self.segments)
        lazy = replace(self, segments=segments)
        return lazy if self.on_disk else lazy.loaded()

    def sample(self, count: int) -> EncodedBatch:
        """A sample of about `count` examples, or all if there are fewer."""
        return EncodedBatch.concatenate([*self.sample_batches(count)])

    def sample_batches(self, count: int) -> Iterator[EncodedBatch]:
        """`sample`, a batch at a time. Every call gives the same examples."""
        if self.on_disk:
            return read_segments(slice_segments(self.segments, 0, count))
        random = np.random.default_rng(0)
        share = count / len(self)
        return (batch.select(random.random(len(batch)) < share) for batch in self.batches())

    def subset(self, count: int, threads: int) -> "EncodedDataset":
        """`sample`, as a data set of its own."""
        writer = DatasetWriter(self.encoder, self.on_disk)
        batches = filter(len, self.sample_batches(count))
        return writer.dataset(ordered_map(writer.add, batches, threads), self.label_names)

    def split(self, is_held: RowFilter, threads: int) -> tuple["EncodedDataset", "EncodedDataset"]:
        """The data set without the marked examples, and those examples."""
        writer = DatasetWriter(self.encoder, self.on_disk)
        rest = []

        def held_batches() -> Iterator[EncodedBatch]:
            row = 0
            for segment in self.segments:
                marks = [np.empty(0, np.bool_)]
                for batch in read_segments([segment]):
                    marks.append(is_held(batch, row))
                    row += len(batch)
                    if marks[-1].any():
                        yield batch.select(marks[-1])
                dropped = np.flatnonzero(np.concatenate(marks))
                if len(dropped) < segment.size:
                    rest.append(segment.without(dropped) if len(dropped) else segment)

        held = writer.dataset(ordered_map(writer.add, held_batches(), threads), self.label_names)
        others = replace(
            self,
            segments=tuple(rest),
            frequencies=self.frequencies - held.frequencies,
            stats=self.stats.plus(held.stats, -1),
        )
        if self.texts is None:
            return others, held
        marks = self._text_marks(self.texts, is_held)
        return (
            replace(others, texts=_Selection(self.texts, ~marks)),
            replace(held, texts=_Selection(self.texts, marks)),
        )

    def _text_marks(self, texts: Iterable[Batch], is_held: RowFilter) -> NDArray[np.bool_]:
        """Which of the raw texts are held out.

        On disk the ids are shuffled, so the texts must be encoded again.
        """
        batches = self.batches()
        if self.on_disk:
            labels = LabelIndex(self.label_names)
            batches = (
                EncodedBatch(self.encoder.encode_batch(batch), labels.targets_of(batch))
                for batch in texts
            )
        marks = []
        row = 0
        for batch in batches:
            marks.append(is_held(batch, row))
            row += len(batch)
        return np.concatenate(marks)

    def extended(self, other: "EncodedDataset") -> "EncodedDataset":
        """Append `other`'s examples. Its label names must start with this data set's."""
        return replace(
            self,
            label_names=other.label_names,
            segments=(*self.segments, *other.segments),
            frequencies=self.frequencies + other.frequencies,
            stats=self.stats.plus(other.stats),
            texts=None,
        )


@frozen
class _Selection:
    """The marked rows of batches that can be read again."""

    batches: Iterable[Batch]
    marks: NDArray[np.bool_]

    def __iter__(self) -> Iterator[Batch]:
        start = 0
        for batch in self.batches:
            chosen = self.marks[start : start + len(batch)]
            start += len(batch)
            if chosen.any():
                yield batch.select(chosen)


class DatasetWriter:
    """Counts and keeps the batches of a new data set. Threads may add at once."""

    def __init__(self, encoder: Encoder, on_disk: bool = False) -> None:
        self._encoder = encoder
        self._lock = threading.Lock()
        self._spool: Spool[EncodedBatch] | None = Spool() if on_disk else None
        self._frequencies = FrequencyCounter(encoder.id_count, encoder.stride)
        self._stats = DatasetStats.empty()
        self._fingerprint = 0
        self._arena = Arena()

    def count(self, batch: EncodedBatch, fingerprint: int) -> None:
        """Add to the statistics a batch that is stored elsewhere."""
        self._frequencies.add(batch.ids)
        stats = DatasetStats.of(batch)
        with self._lock:
            self._stats = self._stats.plus(stats)
            self._fingerprint = (self._fingerprint + fingerprint) % 2**32

    def add(self, batch: EncodedBatch) -> Segment:
        self.count(batch, batch.fingerprint())
        if self._spool is None:
            ids = Ragged(self._arena.keep(batch.ids.values), batch.ids.offsets, batch.ids.weights)
            return Segment.in_memory(replace(batch, ids=ids))
        return Segment.of(partial(self._spool.__getitem__, self._spool.append(batch)), len(batch))

    def dataset(self, segments: Iterable[Segment], label_names: list[str]) -> EncodedDataset:
        segments = tuple(segments)
        on_disk = self._spool is not None
        stats = self._stats.padded(len(label_names))
        counts = self._frequencies.total(), stats, self._fingerprint
        return EncodedDataset(self._encoder, label_names, segments, on_disk, *counts)


def slice_segments(segments: Iterable[Segment], start: int, stop: int) -> list[Segment]:
    """The segments that hold the examples from `start` to `stop`, counting through them all."""
    chosen = []
    for read, first, last in segments:
        part = Segment(read, first + max(start, 0), min(first + stop, last))
        if part.size > 0:
            chosen.append(part)
        start, stop = start - (last - first), stop - (last - first)
    return chosen


def read_segments(segments: Iterable[Segment]) -> Iterator[EncodedBatch]:
    for read, start, stop in segments:
        yield from filter(len, read(start, stop))
