"""Ids to weighted table rows: each distinct id once, with the combiner folded into its weight."""

import math

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import COMBINERS, Bags
from fasttext_app.features.encoder import CHARS, COLUMNS, NGRAMS, WORDS
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged

_MEAN, _SQRTN = COMBINERS.index("mean"), COMBINERS.index("sqrtn")
_LOG_COUNTS = 1 + np.log(np.arange(256, dtype=np.float32).clip(1))


class Weigher:
    """Row `i` of the tables belongs to `row_ids[i]`, and has the inverse frequency `idf[i]`.

    With two tables, the ids below `first_bucket` come first, and are the rows of the first table.
    An id with no row adds nothing to a sum, but counts in the combiner's divisor with `rare_idf`,
    under either weighting. At 0 it is as if the id had not occurred.

    `entries` finds an id's row, and takes 8 bytes for every id that there could be. A `compact`
    one, for rising `row_ids`, takes about 10 for each row instead, and is slower to search.
    """

    def __init__(
        self,
        settings: Bags,
        row_ids: NDArray[np.int32],
        idf: NDArray[np.float32],
        rare_idf: float,
        first_bucket: int,
        id_count: int,
        compact: bool = False,
    ) -> None:
        self.settings, self.row_ids, self.idf, self.rare_idf = settings, row_ids, idf, rare_idf
        self.id_count = id_count
        self.shift = max(1, (id_count // (len(row_ids) + 1)).bit_length() + 1) if compact else 0
        if compact:
            # For each run of `2**shift` ids, where its first is listed. Then the ids, then the idf.
            starts = np.searchsorted(row_ids, np.arange((id_count >> self.shift) + 2) << self.shift)
            bits = idf.view(np.int32) if len(idf) else np.zeros_like(row_ids)
            self.entries = np.concatenate([starts + len(starts), row_ids, bits], dtype=np.int32)
            self.row_ids, bits = np.split(self.entries[len(starts) :], 2)
            self.idf = bits[: len(idf)].view(np.float32)
        else:
            # Each id's row, from 1, beside the bits of its idf: one trip to memory fetches both.
            self.entries = np.zeros(2 * id_count, np.int32)
            _fill_entries(row_ids, idf.view(np.int32), self.entries)
        split = [int((row_ids < first_bucket).sum())] if settings.ngram_dim else []
        self.row_bounds = [0, *split, len(row_ids)]
        self.plans = [np.array(plan, np.int64).reshape(-1) for plan in _plans(settings)]

    def rows_of(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """Each id's row, or -1."""
        if not self.shift:
            return self.entries[::2][ids] - 1
        rows, ends = (np.searchsorted(self.row_ids, ids, side) for side in ("left", "right"))
        return np.where(rows < ends, rows, -1).astype(np.int32)

    def weigh(self, ids: Ragged) -> tuple[Ragged, ...]:
        """For each table, a bag of its rows for each text."""
        longest = int(np.diff(ids.offsets[::COLUMNS]).max(initial=1))
        slots = np.empty(8 << longest.bit_length(), np.int32)
        distinct, counts = np.empty((2, longest), np.int32)
        bags = []
        for plan, first_row in zip(self.plans, self.row_bounds, strict=False):
            rows = np.empty(len(ids.values), np.int32)
            weights = np.empty(len(ids.values), np.float32)
            offsets = np.zeros(len(ids) // COLUMNS + 1, np.int64)
            write_weights(
                ids.values,
                ids.offsets,
                plan,
                self.entries,
                self.shift,
                first_row,
                self.settings.weighting == "tfidf",
                self.rare_idf,
                slots,
                distinct,
                counts,
                rows,
                weights,
                offsets,
            )
            for array in (rows, weights):
                array.resize(offsets[-1], refcheck=False)
            bags.append(Ragged(rows, offsets, weights))
        return tuple(bags)


def _plans(settings: Bags) -> list[list[tuple[int, int, int]]]:
    """For each table, the bags that are combined apart: first column, end column, combiner."""

    def bags(first: int, combiner: str) -> list[tuple[int, int, int]]:
        code = COMBINERS.index(combiner)
        if settings.separate_chars:
            return [(first, CHARS, code), (CHARS, COLUMNS, code)]
        return [(first, COLUMNS, code)]

    if settings.ngram_dim:
        words = (WORDS, NGRAMS, COMBINERS.index(settings.combiner))
        return [[words], bags(NGRAMS, settings.ngram_combiner)]
    return [bags(WORDS, settings.combiner)]


@kernel
def _fill_entries(row_ids: In[np.int32], idf: In[np.int32], entries: Out[np.int32]) -> None:
    for row in range(len(row_ids)):
        entries[2 * row_ids[row]] = row + 1
        entries[2 * row_ids[row] + 1] = idf[row] if len(idf) else 0


@inline
def _count_repeats(
    ids: In[np.int32],
    entries: In[np.int32],
    slots: Out[np.int32],
    distinct: Out[np.int32],
    counts: Out[np.int32],
) -> int:
    """List the distinct ids and their counts, start fetching their entries, and say how many."""
    size = 16
    while size < 8 * len(ids) and size < len(slots):
        size *= 2
    for slot in range(size):
        slots[slot] = -1
    found = np.uint64(0)
    for identity in ids:
        simd.prefetch(entries, 2 * identity)
        slot = identity * 2654435761 >> 16
        distinct[found], counts[found] = identity, 0
        while True:  # Whether an id is new cannot be foreseen, so only a collision branches.
            cell = np.uint64(slot & (size - 1))
            place = np.uint64(simd.choose(slots[cell] < 0, np.int64(found), slots[cell]))
            if distinct[place] == identity:
                break
            slot += 1
        slots[cell] = place
        counts[place] += 1
        found += np.uint64(place == found)
    return int(np.int64(found))


@inline
def _search(entries: In[np.int32], shift: int, identity: int) -> tuple[int, int]:
    """In compact entries: the id's row and the place of its idf, or -1 and any valid place."""
    first, run = entries[0], identity >> shift
    low, high = entries[run], entries[run + 1]
    while low < high:
        middle = (low + high) >> 1
        if entries[middle] == identity:
            return middle - first, middle + (len(entries) - first) // 2
        low, high = (middle + 1, high) if entries[middle] < identity else (low, middle)
    return -1, 0


@kernel
def write_weights(
    ids: In[np.int32],
    id_offsets: In[np.int64],
    plan: In[np.int64],
    entries: In[np.int32],
    shift: int,
    first_row: int,
    tfidf: bool,
    rare_idf: float,
    slots: Out[np.int32],
    distinct: Out[np.int32],
    counts: Out[np.int32],
    rows: Out[np.int32],
    weights: Out[np.float32],
    offsets: Out[np.int64],
) -> None:
    used = 0
    for text in range(len(offsets) - 1):
        for bag in range(0, len(plan), 3):
            start = id_offsets[COLUMNS * text + plan[bag]]
            stop = id_offsets[COLUMNS * text + plan[bag + 1]]
            first, total, squares = used, np.float32(0), np.float32(0)
            for i in range(_count_repeats(ids[start:stop], entries, slots, distinct, counts)):
                if shift:
                    row, idf_at = _search(entries, shift, distinct[i])
                else:
                    row, idf_at = entries[2 * distinct[i]] - 1, 2 * distinct[i] + 1
                count = counts[i]
                weight, idf = np.float32(count), np.float32(1)
                if tfidf:
                    weight = _LOG_COUNTS[count] if count < 256 else np.float32(1 + math.log(count))
                    idf = simd.read_float(entries, idf_at)
                weight *= idf if row >= 0 else rare_idf
                total += weight
                squares += weight * weight
                rows[used], weights[used] = row - first_row, weight
                used += row >= 0  # A branch here would often be mispredicted.

            length = math.sqrt(squares)
            divisor = total if plan[bag + 2] == _MEAN else length if plan[bag + 2] == _SQRTN else 1
            scale = np.float32(1 / divisor if divisor else 0)
            for i in range(first, used):
                weights[i] *= scale
        offsets[text + 1] = used
