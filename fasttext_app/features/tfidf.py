"""TF-IDF: document frequencies, and the transform from ids to weighted table rows."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import COMBINERS, Bags
from fasttext_app.features.bags import Bag, Plan, bags_of
from fasttext_app.features.counted_ids import MAX_LISTED_IDS, by_form, counted, merged
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.repeats import Tally, count_repeats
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
_ALL_LANES = 2**WIDTH - 1
_SUMMED_AT_ONCE = 1024  # A longer sum of weights would lose accuracy in 32 bits.
_PREFETCH_DISTANCE = 192  # How many ids ahead to prefetch.


class RowIndex(NamedTuple):
    """How a kernel finds an id's row and its idf.

    `entries` takes 2 bits for every id that there could be, so it stays in the cache. Compact
    entries, which have a `shift`, take 6 bytes for each row instead, and are slower to search.
    Either kind ends with any idf.
    """

    entries: In[np.int32]
    shift: int
    first_idf: int  # Its place in the entries.
    order: In[np.int32]  # If the rows are not in the order of their ids, the row of each id.
    marks: In[np.uint32]  # Where ids with no row do not count, a bit that is clear for most.
    ids_are_rows: bool  # As in most of fastText's models. Nothing need be searched.
    uses_idf: bool
    rare_idf: float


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
            entries = _compact(rising_ids, idf, id_count, shift)
        else:
            shift = 0
            entries = _bitmap(rising_ids, idf, id_count)
        first_idf = len(entries) - len(idf)
        if not len(order):  # Share the entries' memory.
            self.idf = entries[first_idf:].view(np.float32)
            self.row_ids = entries[entries[0] : first_idf] if compact else row_ids
        marks = _marks(row_ids, id_count) if not self.rare_idf else np.empty(0, np.uint32)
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
        _find_rows(ids.reshape(-1), self.index, rows.reshape(-1))
        return rows

    def listed_rows(self, ids: Ragged) -> Ragged:
        """The row of each listed id that has one, unweighted and with its repeats."""
        if self.index.ids_are_rows:
            return ids
        rows = np.empty(len(ids.values) + WIDTH, np.int32)
        offsets = np.zeros_like(ids.offsets)
        _list_rows(ids.values, ids.offsets, self.index, rows, offsets)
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


def _bitmap(
    rising_ids: NDArray[np.int32], idf: NDArray[np.float32], id_count: int
) -> NDArray[np.int32]:
    """Two cells for each run of 32 ids, then any idf.

    The first cell has a bit for each id with a row. The second counts the rows of earlier runs.
    """
    cells = 2 * (id_count // 32 + 1)
    entries = zeros(cells + len(idf), np.int32)
    _fill_bitmap(rising_ids, entries)
    entries[cells:] = idf.view(np.int32)
    return entries


def _compact(
    rising_ids: NDArray[np.int32], idf: NDArray[np.float32], id_count: int, shift: int
) -> NDArray[np.int32]:
    """For each run of `2**shift` ids, where its first is listed. Then the ids, then any idf.

    There are at least `WIDTH` runs, so that a vector which ends at any id lies inside the entries.
    """
    starts = np.searchsorted(rising_ids, np.arange(max((id_count >> shift) + 2, WIDTH)) << shift)
    return np.concatenate([starts + len(starts), rising_ids, idf.view(np.int32)], dtype=np.int32)


def _marks(row_ids: NDArray[np.int32], id_count: int) -> NDArray[np.uint32]:
    """A Bloom filter whose one hash is the id's low bits."""
    bits = np.zeros(max(32, 1 << min(id_count, 32 * len(row_ids)).bit_length()), np.bool_)
    bits[row_ids % len(bits)] = True
    return np.packbits(bits, bitorder="little").view(np.uint32)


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


@kernel
def _fill_bitmap(rising_ids: In[np.int32], entries: Out[np.int32]) -> None:
    run = -1
    bits = earlier = 0
    for place, identity in enumerate(rising_ids):
        is_new = identity >> 5 != run
        run = identity >> 5
        bits = simd.choose(is_new, 0, bits) | 1 << (identity & 31)
        earlier = simd.choose(is_new, place, earlier)
        entries[np.uint64(2 * run)] = bits
        entries[np.uint64(2 * run + 1)] = earlier


@inline
def _are_marked(ids: Any, marks: In[np.uint32]) -> int:
    """A mask, for a vector of ids."""
    return integers.gather(marks, ids >> 5 & len(marks) - 1) >> (ids & 31) & 1 != 0


@inline
def _keep_marked(ids: In[np.int32], marks: In[np.uint32], kept: Out[np.int32]) -> int:
    """Copy the marked ids, or all if there are no marks. Return how many were copied."""
    if not len(marks):
        for i in range(len(ids)):
            kept[i] = ids[i]
        return len(ids)
    count = 0
    whole = len(ids) - len(ids) % WIDTH
    for at in range(0, whole, WIDTH):
        some = integers.load(ids, at)
        count = integers.append(kept, count, some, _are_marked(some, marks))
    for identity in ids[whole:]:
        kept[np.uint64(count)] = identity
        count += marks[np.uint64(identity >> 5 & len(marks) - 1)] >> (identity & 31) & 1
    return count


@inline
def find_row(index: RowIndex, identity: int) -> tuple[int, int]:
    """The id's row and the place of any idf in the entries, or else -1 and a valid place."""
    place = _search(index, identity) if index.shift else _rank(index.entries, identity)
    row = place
    if len(index.order) and place >= 0:
        row = index.order[np.uint64(place)]
    return row, index.first_idf + place


@inline
def _rank(entries: In[np.int32], identity: int) -> int:
    """The id's place among those that have a row, or -1, by a bitmap."""
    cells = np.int64(simd.read_uint64(entries, identity >> 5 << 1))
    bit = 1 << (identity & 31)
    return simd.choose(cells & bit != 0, (cells >> 32) + integers.count(cells & bit - 1), -1)


@inline
def _search(index: RowIndex, identity: int) -> int:
    """`_rank`, by compact entries."""
    entries = index.entries
    run = identity >> index.shift
    low, high = entries[run], entries[run + 1]
    while high - low > WIDTH:
        middle = (low + high) >> 1
        is_later = entries[np.uint64(middle)] <= identity
        low, high = simd.choose(is_later, middle, low), simd.choose(is_later, high, middle)
    # A bit for each of the ids from `low` on, compared in the vector that ends at `high`.
    matches = ~(integers.load(entries, high - WIDTH) != identity) & _ALL_LANES
    matches >>= WIDTH - (high - low)
    return low + simd.trailing_zeros(matches) - entries[0] if matches else -1


@kernel
def _find_rows(ids: In[np.int32], index: RowIndex, rows: Out[np.int32]) -> None:
    for i, identity in enumerate(ids):
        rows[i] = find_row(index, identity)[0]


@kernel
def _list_rows(
    ids: In[np.int32],
    id_offsets: In[np.int64],
    index: RowIndex,
    rows: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """Bags may be short, so all their ids are sifted together. `rows` first holds the places."""
    sifted = len(ids) - len(ids) % WIDTH if len(index.marks) else 0
    count = 0
    for at in range(0, sifted, WIDTH):
        marked = _are_marked(integers.load(ids, at), index.marks)
        count = integers.append(rows, count, integers.lane_numbers() + at, marked)
    for at in range(sifted, len(ids)):
        rows[np.uint64(count)] = at
        count += 1
    used = done = 0
    for bag in range(1, len(offsets)):
        while done < count and rows[np.uint64(done)] < id_offsets[bag]:
            row = find_row(index, ids[np.uint64(rows[np.uint64(done)])])[0]
            rows[np.uint64(used)] = row
            used += row >= 0
            done += 1
        offsets[bag] = used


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
    _write_places(index, distinct, own_rows, own_weights.view(np.int32))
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
def _write_places(
    index: RowIndex, ids: In[np.int32], places: Out[np.int32], bits: Out[np.int32]
) -> None:
    """Each id's place among those that have a row, or -1. `bits` is scratch.

    A loop that only fetches can wait for many cache lines at once, so `_rank` is split in two.
    """
    if index.shift:
        for i, identity in enumerate(ids):
            places[i] = _search(index, identity)
        return
    for i in range(len(ids)):
        cells = np.int64(simd.read_uint64(index.entries, ids[i] >> 5 << 1))
        bits[i] = cells
        places[i] = cells >> 32
    for i in range(len(ids)):
        up_to_own = np.uint32(np.uint32(bits[i]) << np.uint32(~ids[i] & 31))
        place = np.int32(places[i] + np.int32(integers.count(up_to_own)) - 1)
        places[i] = place if np.int32(up_to_own) < 0 else np.int32(-1)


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
            size = _keep_marked(ids[start:stop], index.marks, distinct)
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
