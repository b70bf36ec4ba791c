"""TF-IDF: document frequencies, and the transform from ids to weighted table rows."""

import math
import threading

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import COMBINERS, Bags
from fasttext_app.features.bags import Bag, Plan, bags_of
from fasttext_app.features.counted_ids import MAX_LISTED_IDS, by_form, counted, merged
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.repeats import Tally, count_repeats
from fasttext_app.features.row_index import (
    RowIndex,
    bitmap_entries,
    compact_entries,
    find_rows,
    keep_marked,
    list_rows,
    marks_of,
    write_places,
)
from fasttext_app.native import integers, simd
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.memory import zeros
from fasttext_app.ragged import Ragged, concatenate

MAX_FREQUENCY = 2**30  # Every id has a frequency, so they are kept in 32 bits.
_MEAN = COMBINERS.index("mean")
_SQRTN = COMBINERS.index("sqrtn")
_LOG_COUNTS = 1 + np.log(np.arange(256, dtype=np.float32).clip(1))
_MAX_COUNTING_THREADS = 4  # Each needs its own counter for every id.
_TEXT_BITS = 16  # Small counters stay in the cache. They are emptied before they would overflow.
_MOST_TEXTS = 2**_TEXT_BITS - 1
_SUMMED_AT_ONCE = 1024  # A longer sum of weights would lose accuracy in 32 bits.
_PREFETCH_DISTANCE = 192  # How many ids ahead to prefetch.


class TfidfTransform:
    """Turns a text's ids into distinct table rows, with the combiner folded into their weights.

    Row `i` of the tables belongs to `row_ids[i]`, and has the inverse frequency `idf[i]`.
    With two tables, the words' ids come first, and are the rows of the first table.
    An id with no row adds nothing to a sum, but counts in the combiner's divisor with `rare_idf`,
    under either weighting. At 0 it is as if the id had not occurred.
    """

    def __init__(
        self,
        settings: Bags,
        row_ids: NDArray[np.int32],
        idf: NDArray[np.float32],
        rare_idf: float,
        encoder: Encoder,
        compact: bool = False,
    ) -> None:
        self.settings = settings
        self.row_ids = row_ids
        self.idf = idf
        self.rare_idf = rare_idf
        self.id_count = encoder.id_count
        self.stride = encoder.stride
        split = [int((row_ids < encoder.first_bucket).sum())] if settings.ngram_dim else []
        self.row_bounds = [0, *split, len(row_ids)]
        self.bags = bags_of(settings, encoder)
        self.plans = [
            Plan.of(self.bags_of(table), self.stride, first_row)
            for table, first_row in enumerate(self.row_bounds[:-1])
        ]
        self.index = self._new_index(compact)

    def _new_index(self, compact: bool) -> RowIndex:
        row_ids = rising_ids = self.row_ids
        idf = self.idf
        id_count = self.id_count
        order = np.empty(0, np.int32)
        if (row_ids[1:] < row_ids[:-1]).any():  # As fastText leaves them when it prunes.
            order = np.argsort(row_ids).astype(np.int32)
            rising_ids = row_ids[order]
            idf = idf[order] if len(idf) else idf
        if compact:
            shift = max(1, (id_count // (len(row_ids) + 1)).bit_length() + 1)
            entries = compact_entries(rising_ids, idf, id_count, shift)
        else:
            shift = 0
            entries = bitmap_entries(rising_ids, idf, id_count)
        first_idf = len(entries) - len(idf)
        if not len(order):  # Share the entries' memory.
            self.idf = entries[first_idf:].view(np.float32)
            self.row_ids = entries[entries[0] : first_idf] if compact else row_ids
        marks = marks_of(row_ids, id_count) if not self.rare_idf else np.empty(0, np.uint32)
        uses_idf = self.settings.weighting == "tfidf"
        has_every_id = len(row_ids) == id_count and not uses_idf
        has_one_table = not self.settings.ngram_dim
        ids_are_rows = has_every_id and has_one_table and bool((np.diff(row_ids) > 0).all())
        return RowIndex(
            entries, shift, first_idf, order, marks, ids_are_rows, uses_idf, self.rare_idf
        )

    def bags_of(self, table: int) -> list[Bag]:
        return [bag for bag in self.bags if bag.table == table]

    def rows_of(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """Each id's row, or -1."""
        ids = np.ascontiguousarray(ids, np.int32)
        rows = np.empty_like(ids)
        find_rows(ids.reshape(-1), self.id_count, self.index, rows.reshape(-1))
        return rows

    def listed_rows(self, ids: Ragged) -> Ragged:
        """The row of each listed id that has one, unweighted and with its repeats."""
        if self.index.ids_are_rows:
            return ids
        rows = np.empty(len(ids.values) + WIDTH, np.int32)
        offsets = np.zeros_like(ids.offsets)
        list_rows(ids.values, ids.offsets, self.index, rows, offsets)
        return Ragged(rows[: offsets[-1]], offsets)

    def transform(self, ids: Ragged) -> tuple[Ragged, ...]:
        """For each table, each example's weighted rows: those of all its bags."""
        longest = int(np.diff(ids.offsets[:: self.stride]).max(initial=1))
        if ids.weights is None and longest > MAX_LISTED_IDS:
            ids = counted(ids, self.stride, self.id_count, MAX_LISTED_IDS)
        if ids.weights is not None:
            parts = [
                self._transform_counted(part)
                if is_counted
                else self.transform(Ragged(part.values, part.offsets))
                for part, is_counted in by_form(ids, self.stride)
            ]
            return tuple(map(concatenate, zip(*parts, strict=True)))
        tally = Tally.for_bags_of(longest)
        tables = []
        for plan in self.plans:
            rows = np.empty(len(ids.values), np.int32)
            weights = np.empty(len(ids.values), np.float32)
            offsets = np.zeros(len(ids) // self.stride + 1, np.int64)
            write_weights(ids.values, ids.offsets, plan, self.index, tally, rows, weights, offsets)
            for array in (rows, weights):
                array.resize(offsets[-1], refcheck=False)
            tables.append(Ragged(rows, offsets, weights))
        return tuple(tables)

    def _transform_counted(self, text: Ragged) -> tuple[Ragged, ...]:
        """`transform` for one counted text."""
        tables = []
        for table, plan in enumerate(self.plans):
            rows = np.empty(len(text.values), np.int32)
            weights = np.empty(len(text.values), np.float32)
            used = 0
            for number, bag in enumerate(self.bags_of(table)):
                distinct, counts = merged(text, bag.runs, self.id_count)
                used += _write_counted_bag(
                    distinct, counts, plan, number, self.index, rows[used:], weights[used:]
                )
            tables.append(Ragged(rows[:used], [0, used], weights[:used]))
        return tuple(tables)


class FrequencyCounter:
    """Counts, for each id, the texts that have it. Threads may add at once."""

    def __init__(self, id_count: int, stride: int) -> None:
        self._stride = stride
        self._idle: list[tuple[NDArray[np.uint32], int]] = []  # Counters, and the texts in each.
        self._id_count = id_count
        self._total: NDArray[np.int32] | None = None
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_MAX_COUNTING_THREADS)

    def add(self, ids: Ragged) -> None:
        stride = self._stride
        with self._turns:
            try:
                counters, texts = self._idle.pop()
            except IndexError:
                counters = zeros(self._id_count, np.uint32)
                texts = 0
            for start in range(0, len(ids), stride * _MOST_TEXTS):
                offsets = ids.offsets[start : start + stride * _MOST_TEXTS + 1]
                if texts + len(offsets) // stride > _MOST_TEXTS:
                    with self._lock:
                        self._add_to_total(counters)
                    counters = zeros(self._id_count, np.uint32)
                    texts = 0
                _count_documents(ids.values, offsets, stride, texts, counters)
                texts += len(offsets) // stride
            self._idle.append((counters, texts))

    def total(self) -> np.ndarray:
        """Each id's frequency. It frees the counters, so call it once, at the end."""
        while self._idle:
            self._add_to_total(self._idle.pop()[0])
        return np.zeros(self._id_count, np.int32) if self._total is None else self._total

    def _add_to_total(self, counters: NDArray[np.uint32]) -> None:
        """The counters cannot be used again: the first become the total."""
        counters &= _MOST_TEXTS
        if self._total is None:
            self._total = counters.view(np.int32)
        else:
            self._total += counters.view(np.int32)
            np.minimum(self._total, MAX_FREQUENCY, out=self._total)


def inverse_frequency(frequencies: np.ndarray, texts: int) -> NDArray[np.float32]:
    idf = np.asarray(np.add(frequencies, 1, dtype=np.float32))  # One array, changed in place.
    np.log(np.divide(np.float32(1 + texts), idf, out=idf), out=idf)
    idf += 1
    return idf


@kernel
def _count_documents(
    ids: In[np.int32],
    offsets: In[np.int64],
    stride: int,
    earlier_texts: int,
    counters: Out[np.uint32],
) -> None:
    """Count the texts that have each id.

    An id's counter has two halves: the latest text that had it, from 1, and how many did.
    """
    for text in range(len(offsets) // stride):
        number = earlier_texts + text + 1
        start = offsets[stride * text]
        stop = offsets[stride * text + stride]
        if stop - start < WIDTH:
            for identity in ids[start:stop]:
                cell = np.int64(counters[identity])
                count = (cell & _MOST_TEXTS) + (cell >> _TEXT_BITS != number)
                counters[identity] = number << _TEXT_BITS | count
            continue
        for at in range(start, stop, WIDTH):
            later = min(at + _PREFETCH_DISTANCE, len(ids) - WIDTH)
            for lane in range(WIDTH):
                simd.prefetch_far(counters, ids[np.uint64(later + lane)])
            some = integers.load(ids, min(at, stop - WIDTH))  # An id seen twice counts once.
            cells = integers.gather(counters, some)
            counted = (cells & _MOST_TEXTS) + (number << _TEXT_BITS | 1)
            is_new = cells >> _TEXT_BITS != number
            integers.scatter(counters, some, integers.select(is_new, counted, cells))


@inline
def _weigh(
    distinct: Out[np.int32],
    counts: Out[np.int32],
    index: RowIndex,
    first_row: int,
    rows: Out[np.int32],
    weights: Out[np.float32],
    used: int,
) -> tuple[int, np.float32, np.float32]:
    """Append the ids' rows, with `weight = (1 + log count) × idf`, or the count alone.

    Return the new `used`, and the sums of all the ids' weights and of their squares.
    `distinct` and `counts` are overwritten.
    """
    total = squares = np.float32(0)
    size = len(distinct)
    own_rows = rows[used : used + size]
    own_weights = weights[used : used + size]
    write_places(index, distinct, own_rows, own_weights.view(np.int32))
    idf = distinct.view(np.float32)
    if index.uses_idf:
        before_idf = index.entries[index.first_idf - 1 :]
        for i in range(size):
            distinct[i] = before_idf[np.uint32(own_rows[i] + 1)]
        _write_log_counts(counts[:size], own_weights)
    else:
        for i in range(size):
            idf[i] = 1
            own_weights[i] = counts[i]
    if len(index.order):
        for i, place in enumerate(own_rows):
            own_rows[i] = index.order[np.uint64(place)] if place >= 0 else -1
    signs = np.int32(0)
    for i in range(size):
        row = own_rows[i]
        weight = own_weights[i] * (idf[i] if row >= 0 else index.rare_idf)
        own_rows[i] = row - first_row
        own_weights[i] = weight
        total += weight
        squares += weight * weight
        signs = np.int32(signs | row)
    if signs >= 0:
        return used + len(distinct), total, squares
    return _drop_missing(rows, weights, used, used + len(distinct)), total, squares


@inline
def _write_log_counts(counts: In[np.int32], weights: Out[np.float32]) -> None:
    """`1 + log count`"""
    high_bits = np.int32(0)
    for i in range(len(counts)):
        high_bits = np.int32(high_bits | counts[i])
        weights[i] = _LOG_COUNTS[np.uint8(counts[i])]
    if high_bits > 255:
        for i, count in enumerate(counts):
            if count > 255:
                weights[i] = 1 + math.log(count)


@inline
def _drop_missing(rows: Out[np.int32], weights: Out[np.float32], start: int, stop: int) -> int:
    """Remove the negative rows from `start` to `stop`, with their weights. Return the new stop."""
    used = start
    rest = stop - (stop - start) % WIDTH
    for at in range(start, rest, WIDTH):
        some = integers.load(rows, at)
        are_rows = some >> 31 == 0
        integers.append(weights, used, integers.load(weights, at), are_rows)
        used = integers.append(rows, used, some, are_rows)
    for at in range(np.uint64(rest), np.uint64(stop)):
        row = rows[at]
        rows[np.uint64(used)] = row
        weights[np.uint64(used)] = weights[at]
        used += row >= 0  # A branch here would often be mispredicted.
    return used


@inline
def _combine(weights: Out[np.float32], plan: Plan, bag: int, total: float, length: float) -> None:
    """Divide a bag's weights by its combiner's divisor, and multiply them by its own weight."""
    combiner = plan.combiners[bag]
    divisor = total if combiner == _MEAN else length if combiner == _SQRTN else 1
    scale = np.float32(plan.weights[bag] / divisor if divisor else 0)
    for i in range(len(weights)):
        weights[i] *= scale


@kernel
def _write_counted_bag(
    distinct: Out[np.int32],
    counts: Out[np.int32],
    plan: Plan,
    bag: int,
    index: RowIndex,
    rows: Out[np.int32],
    weights: Out[np.float32],
) -> int:
    """Write a counted bag's rows and weights, and return the number of rows."""
    used = 0
    total = squares = 0.0
    for at in range(0, len(distinct), _SUMMED_AT_ONCE):
        some = distinct[at : at + _SUMMED_AT_ONCE]
        used, added, added_squares = _weigh(
            some, counts[at:], index, plan.first_row, rows, weights, used
        )
        total += np.float64(added)
        squares += np.float64(added_squares)
    _combine(weights[:used], plan, bag, total, math.sqrt(squares))
    return used


@kernel
def write_weights(
    ids: In[np.int32],
    id_offsets: In[np.int64],
    plan: Plan,
    index: RowIndex,
    tally: Tally,
    rows: Out[np.int32],
    weights: Out[np.float32],
    offsets: Out[np.int64],
) -> None:
    distinct = tally.distinct
    counts = tally.counts
    used = 0
    for text in range(len(offsets) - 1):
        for bag in range(len(plan.starts)):
            start = id_offsets[plan.stride * text + plan.starts[bag]]
            stop = id_offsets[plan.stride * text + plan.stops[bag]]
            first = used
            total = squares = np.float32(0)
            size = keep_marked(ids[start:stop], index.marks, distinct)
            found = count_repeats(tally, size)
            if index.ids_are_rows:
                for i in range(found):
                    weight = np.float32(counts[i])
                    cell = np.uint64(used + i)
                    rows[cell] = distinct[i]
                    weights[cell] = weight
                    total = total + weight
                    squares = squares + weight * weight
                used += found
            else:
                used, total, squares = _weigh(
                    distinct[:found], counts, index, plan.first_row, rows, weights, used
                )
            _combine(weights[first:used], plan, bag, np.float64(total), math.sqrt(squares))
        offsets[text + 1] = used
