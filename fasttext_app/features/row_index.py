"""Finding the table row of an id, and its idf."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native import integers, simd
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.memory import zeros

_ALL_LANES = 2**WIDTH - 1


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
    marks: In[np.uint32]  # See `marks_of`. Empty unless ids with no row can be skipped.
    ids_are_rows: bool  # As in most of fastText's models. Nothing need be searched.
    uses_idf: bool
    rare_idf: float


def bitmap_entries(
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


def compact_entries(
    rising_ids: NDArray[np.int32], idf: NDArray[np.float32], id_count: int, shift: int
) -> NDArray[np.int32]:
    """For each run of `2**shift` ids, where its first is listed. Then the ids, then any idf.

    There are at least `WIDTH` runs, so that a vector which ends at any id lies inside the entries.
    """
    starts = np.searchsorted(rising_ids, np.arange(max((id_count >> shift) + 2, WIDTH)) << shift)
    return np.concatenate([starts + len(starts), rising_ids, idf.view(np.int32)], dtype=np.int32)


def marks_of(row_ids: NDArray[np.int32], id_count: int) -> NDArray[np.uint32]:
    """A Bloom filter of the ids that have a row. Its one hash is the id's low bits."""
    bits = np.zeros(max(32, 1 << min(id_count, 32 * len(row_ids)).bit_length()), np.bool_)
    bits[row_ids % len(bits)] = True
    return np.packbits(bits, bitorder="little").view(np.uint32)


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
    """A mask of the lanes whose id may have a row."""
    return integers.gather(marks, ids >> 5 & len(marks) - 1) >> (ids & 31) & 1 != 0


@inline
def keep_marked(ids: In[np.int32], marks: In[np.uint32], kept: Out[np.int32]) -> int:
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
    """The same as `_rank`, by a binary search of compact entries."""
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


@inline
def write_places(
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


@kernel
def find_rows(ids: In[np.int32], id_count: int, index: RowIndex, rows: Out[np.int32]) -> None:
    for i, identity in enumerate(ids):
        rows[i] = find_row(index, identity)[0] if 0 <= identity < id_count else -1


@kernel
def list_rows(
    ids: In[np.int32],
    id_offsets: In[np.int64],
    index: RowIndex,
    rows: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """List each bag's rows, leaving out the ids that have none.

    Bags may be short, so the marks of all their ids are tested together. Meanwhile `rows` holds the
    places of the marked ids.
    """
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
