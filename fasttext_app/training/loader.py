"""Data loaders: examples in training order, from memory or through a shuffle buffer.

Streamed data waits in `TMPDIR` as ids. So do the weighted ids, at up to 8 bytes each, so that later
epochs only read them. If they would take nearly half of the free space, or the disk fills, each
epoch weights them again.

A loader lets go of each batch of ids once it is weighted. Unless the caller keeps the data set, the
ids and their weights are never both whole in memory.
"""

import itertools
import operator
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.data.batch import DatasetStats, EncodedBatch, training_bytes
from fasttext_app.data.dataset import EncodedDataset, Segment, read_segments, slice_segments
from fasttext_app.engines.interface import Examples
from fasttext_app.errors import UserError
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.native.memory import release_memory
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, RaggedBuilder, concatenate, row_range, row_sums, weights_of
from fasttext_app.storage.spool import Spool
from fasttext_app.tasks.losses import loss_named
from fasttext_app.training.defaults import class_weights
from fasttext_app.training.distributed import ProcessGroup
from fasttext_app.training.example_weights import visits_for
from fasttext_app.training.relevance import RowScales
from fasttext_app.training.word_vectors import VectorFeatures

BUFFER_BYTES = 2**26  # The examples are shuffled already, so a larger buffer would gain nothing.
_BUFFERS = 5  # One trains, and the next is made from its pieces, while others wait to be freed.
# The longest step, as a multiple of the error. Beyond 2, each step would enlarge the error.
_LONGEST_STEP = 1.5
_DISK_SHARE = 0.5  # The share of the free space in TMPDIR that weighted examples may take.

Item = TypeVar("Item")


class ShuffleBuffer(NamedTuple):
    examples: Examples
    order: NDArray[np.int64]


class DataLoader(Protocol):
    def __len__(self) -> int:
        """The visits to examples in an epoch."""
        ...

    def buffers(self, epoch: int, seen: int, seed: Sequence[int]) -> Iterator[ShuffleBuffer]:
        """The rest of an epoch, after so many of its examples."""
        ...


class Collator:
    """Turns a batch into an engine's examples. Its weights must be in copies."""

    def __init__(
        self,
        tfidf: TfidfTransform,
        stats: DatasetStats,
        settings: Training,
        scales: RowScales | None = None,
        vectors: VectorFeatures | None = None,
        revisits: bool = True,
    ) -> None:
        """With `revisits`, a heavy example's weight is shared between several visits."""
        self._tfidf = tfidf
        self.stride = tfidf.stride
        self.scales = scales
        self._vectors = vectors
        self.revisits = revisits and stats.weighted
        self.added_rows = vectors.width if vectors else 0  # To each example's bag.
        self._shares = class_weights(settings, stats)
        self._target_stats = stats.targets
        self._caps_steps = not loss_named(settings.loss).is_bounded
        self._lr = settings.lr or 1.0

    def __call__(self, batch: EncodedBatch) -> Examples:
        weights = batch.weights() * batch.targets.mean_class_weight(self._shares)
        visits = None
        if self.revisits:
            visits = visits_for(batch.weights())
            weights = weights / visits
        bags = self.transform(batch.ids)
        targets = batch.targets.standardized(self._target_stats).dense()
        return self._capped(Examples(bags, targets, weights.astype(np.float32), visits))

    def rescaled(self, examples: Examples) -> Examples:
        """For examples whose bags were scaled afterwards. Revisits would add up any overshoot."""
        return self._capped(examples) if self.revisits else examples

    def transform(self, ids: Ragged) -> tuple[Ragged, ...]:
        """The bags that suit an engine's tables."""
        first, *others = self._tfidf.transform(ids)
        bags = self._vectors.append_to(first) if self._vectors else first, *others
        return self.scales.scale(bags) if self.scales else bags

    def _capped(self, examples: Examples) -> Examples:
        """Cap the examples' weights.

        If the gradient has no bound, a heavy or long example must not overshoot.
        """
        if not self._caps_steps:
            return examples
        squares = (Ragged(b.values, b.offsets, weights_of(b) ** 2) for b in examples.bags)
        steps = self._lr * np.sum([*map(row_sums, squares)], axis=0)
        weights = np.minimum(examples.weights, _LONGEST_STEP / steps.clip(1e-9), dtype=np.float32)
        return replace(examples, weights=weights)


class InMemoryLoader:
    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __len__(self) -> int:
        return _visit_count(self.examples)

    def buffers(self, epoch: int, seen: int, seed: Sequence[int]) -> Iterator[ShuffleBuffer]:
        order = _shuffled(self.examples, [*seed, epoch])
        yield ShuffleBuffer(self.examples, order[seen:])


class StreamingLoader:
    """Each epoch takes the segments in a new order, and shuffles every `buffer_size` examples.

    With a `spool`, a segment is weighed only once, and later epochs read its examples from there.
    """

    def __init__(
        self,
        segments: list[Segment],
        collate: Collator,
        buffer_size: int,
        threads: int,
        spool: Spool[Examples] | None = None,
    ) -> None:
        self._segments = segments
        self._collate = collate
        self._threads = threads
        self.buffer_size = buffer_size
        self._spool = spool
        self._revisits = collate.revisits
        self._visits = sum(segment.size for segment in segments)
        if self._revisits:
            self._visits = sum(int(visits_for(b.weights()).sum()) for b in read_segments(segments))
        self._kept: dict[tuple[int, int], tuple[int, int]] = {}  # See `_pieces`.

    def __len__(self) -> int:
        return self._visits

    def buffers(self, epoch: int, seen: int, seed: Sequence[int]) -> Iterator[ShuffleBuffer]:
        # Buffers with repeated visits differ in length, so the earlier ones must be made to count.
        first, skipped = (0, seen) if self._revisits else divmod(seen, self.buffer_size)
        order = np.random.default_rng([*seed, epoch]).permutation(len(self._segments))
        makers = self._pieces(order.tolist(), first * self.buffer_size)
        pieces = ordered_map(operator.call, makers, self._threads)
        for number, examples in enumerate(_regrouped(pieces, self.buffer_size), first):
            order = _shuffled(examples, [*seed, epoch, number + 1])
            if skipped < len(order):
                yield ShuffleBuffer(examples, order[skipped:])
            skipped = max(0, skipped - len(order))

    def _pieces(self, order: list[int], skipped: int) -> Iterator[Callable[[], Examples]]:
        """Functions that give the examples after the first `skipped`, on any thread.

        `_kept` leads from a segment and a place in it to a piece in the spool, and to its length.
        """
        for number in order:
            segment = self._segments[number]
            at = segment.start + skipped
            skipped = max(0, skipped - segment.size)
            while (spool := self._spool) and (kept := self._kept.get((number, at))):
                yield partial(spool.__getitem__, kept[0])
                at += kept[1]
            for batch in read_segments([segment._replace(start=at)] if at < segment.stop else []):
                yield partial(self._weighed, batch, (number, at))
                at += len(batch)

    def _weighed(self, batch: EncodedBatch, place: tuple[int, int]) -> Examples:
        examples = self._collate(batch)
        if (spool := self._spool) is not None and place not in self._kept:
            try:
                self._kept[place] = spool.append(examples), len(examples)
            except UserError:  # The disk is full, and the model will need the room.
                self._spool = None
        return examples


def make_loader(
    dataset: EncodedDataset,
    unread: list[Segment],
    collate: Collator,
    group: ProcessGroup,
    budget: int,
    threads: int,
    repeats: bool,
) -> DataLoader:
    """Weight this rank's share of the examples.

    `dataset` gives only the statistics. The examples come from `unread`, which is emptied so that
    each segment can be freed once it is weighted.
    """
    added = collate.added_rows * len(dataset)
    size = training_bytes(len(dataset), dataset.stats.ids + added)
    capacity = dataset.stats.ids
    streams = dataset.on_disk and size > budget * group.size
    unfitted = collate.scales if collate.scales and collate.scales.wanted else None
    if unfitted and (streams or group.size > 1):  # The examples are never all here at once.
        _fit_scales(unfitted, unread, collate, threads)
        unfitted = None
    segments = slice_segments(unread, *group.share_of(len(dataset)))
    unread.clear()
    if streams:
        most = max(1, min(budget // _BUFFERS, BUFFER_BYTES) * len(dataset) // size)
        whole_batches = 1 << (most.bit_length() - 1)
        spool = _spool_for(size) if repeats else None
        return StreamingLoader(segments, collate, whole_batches, threads, spool)
    batches = read_segments(_drained(segments))
    if dataset.on_disk:  # A rank has only its share of the ids, and a file's count may be wrong.
        loaded = list(batches)
        batches = _drained(loaded)
        capacity = sum(len(batch.ids.values) for batch in loaded)

    def weighed(batch: EncodedBatch) -> tuple[Examples, Ragged | None]:
        return collate(batch), unfitted.targets(batch) if unfitted else None

    def pieces() -> Iterator[Examples]:
        for piece, targets in ordered_map(weighed, batches, threads):
            yield piece
            if unfitted and targets is not None:
                unfitted.count(piece.bags, targets)

    examples = _joined(pieces(), capacity + added, threads)
    release_memory(capacity)
    if unfitted:
        unfitted.fit(threads)
        unfitted.scale(examples.bags, threads)
        examples = collate.rescaled(examples)
    return InMemoryLoader(examples)


def _fit_scales(
    scales: RowScales, segments: list[Segment], collate: Collator, threads: int
) -> None:
    def weighed(batch: EncodedBatch) -> tuple[tuple[Ragged, ...], Ragged]:
        return collate.transform(batch.ids), scales.targets(batch)

    for bags, targets in ordered_map(weighed, read_segments(segments), threads):
        scales.count(bags, targets)
    scales.fit(threads)


def buffers_between(
    loader: DataLoader, done: int, total: float, seed: Sequence[int]
) -> Iterator[ShuffleBuffer]:
    for epoch in itertools.count(done // len(loader) + 1):
        for buffer in loader.buffers(epoch, done % len(loader), seed):
            yield buffer
            if (done := done + len(buffer.order)) >= total:
                return


def _visit_count(examples: Examples) -> int:
    return len(examples) if examples.visits is None else int(examples.visits.sum())


def _shuffled(examples: Examples, seed: list[int]) -> NDArray[np.int64]:
    """The examples' numbers, each as often as it is visited."""
    random = np.random.default_rng(seed)
    if examples.visits is None:
        return random.permutation(len(examples))
    return random.permutation(np.arange(len(examples)).repeat(examples.visits))


def _spool_for(size: int) -> Spool[Examples] | None:
    """A spool for weighted examples, but only if it leaves most of the disk free."""
    with suppress(OSError, UserError):
        if size <= _DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free:
            return Spool()
    return None


def _drained(items: list[Item]) -> Iterator[Item]:
    items.reverse()
    while items:
        yield items.pop()


def _regrouped(pieces: Iterable[Examples], size: int) -> Iterator[Examples]:
    group: list[Examples] = []

    def emptied() -> Examples:
        capacity = sum(len(bags.values) for piece in group for bags in piece.bags)
        return _joined(_drained(group), capacity)

    missing = size
    for piece in pieces:
        while len(piece) >= missing:
            group.append(_range(piece, 0, missing))
            piece = _range(piece, missing, len(piece))
            missing = size
            yield emptied()
        group.append(piece)
        missing -= len(piece)
    if missing < size:
        yield emptied()


def _range(examples: Examples, start: int, stop: int) -> Examples:
    bags = tuple(row_range(rows, start, stop) for rows in examples.bags)
    labels = row_range(examples.labels, start, stop)
    visits = None if examples.visits is None else examples.visits[start:stop]
    return Examples(bags, labels, examples.weights[start:stop], visits)


def _joined(pieces: Iterable[Examples], capacity: int, threads: int = 1) -> Examples:
    """Copies each piece as it comes. No table has over `capacity` values."""
    builders: list[RaggedBuilder] = []
    labels = []
    weights = []
    visits = []

    def copies() -> Iterator[Callable[[], None]]:
        for piece in pieces:
            builders.extend(RaggedBuilder(capacity) for _ in piece.bags[len(builders) :])
            labels.append(piece.labels)
            weights.append(piece.weights)
            if piece.visits is not None:
                visits.append(piece.visits)
            yield from map(RaggedBuilder.reserve, builders, piece.bags)

    list(ordered_map(operator.call, copies(), threads))  # Fresh pages cost as much as TF-IDF.
    bags = tuple(builder.build() for builder in builders)
    all_visits = np.concatenate(visits) if visits else None
    return Examples(bags, concatenate(labels), np.concatenate(weights), all_visits)
