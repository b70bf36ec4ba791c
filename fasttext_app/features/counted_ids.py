"""The form of a batch's ids: one `Ragged` with `COLUMNS` rows a text.

An ordinary text's ids are listed: they repeat as in the text. A very long text's are counted: each
stands once in its column, with its count as its weight. Beside those, listed ids weigh 1.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.ragged import Ragged, concatenate, row_range, weights_of

WORDS, NGRAMS, CHARS, COLUMNS = range(4)
MOST_LISTED = 2**22  # A text that may have more ids has them counted.


class IdCounter:
    """Counts one text's ids."""

    def __init__(self, id_count: int) -> None:
        self._counts = [np.zeros(id_count, np.int32) for _ in range(COLUMNS)]

    def add(self, ids: Ragged, sign: int = 1, columns: range = range(COLUMNS)) -> None:
        for column in columns:
            _add(
                ids.values[ids.offsets[column] : ids.offsets[column + 1]],
                sign,
                self._counts[column],
            )

    def total(self) -> Ragged:
        ids = [np.flatnonzero(counts).astype(np.int32) for counts in self._counts]
        counts = np.concatenate(list(map(np.take, self._counts, ids)), dtype=np.float32)
        return Ragged(np.concatenate(ids), offsets_of([len(column) for column in ids]), counts)


def counted(ids: Ragged, id_count: int, longer_than: int = MOST_LISTED) -> Ragged:
    """Listed ids, with those of each text that has more than `longer_than` counted."""
    if not (long := np.diff(ids.offsets[::COLUMNS]) > longer_than).any():
        return ids
    parts = []
    for part, is_long in _runs(ids, long):
        if is_long:
            counter = IdCounter(id_count)
            counter.add(part)
            part = counter.total()
        parts.append(part)
    return concatenate(parts)


def listed(ids: Ragged) -> Ragged:
    """With each id repeated as often as it was counted."""
    if ids.weights is None:
        return ids
    counts = ids.weights.astype(np.int64)
    return Ragged(ids.values.repeat(counts), offsets_of(counts)[ids.offsets])


def counted_texts(ids: Ragged) -> list[Ragged]:
    return [run for run, is_counted in runs_by_form(ids) if is_counted]


def runs_by_form(ids: Ragged) -> Iterator[tuple[Ragged, bool]]:
    """Each counted text alone, marked true, and the listed texts between them together."""
    if ids.weights is None:
        return iter([(ids, False)])
    return _runs(ids, _has_counts(ids))


def _has_counts(ids: Ragged) -> NDArray[np.bool_]:
    """For each text, whether it has too many ids to be listed, or any that weighs more than 1."""
    bounds = ids.offsets[::COLUMNS]
    found = np.diff(bounds) > 0
    found[found] = np.maximum.reduceat(weights_of(ids), bounds[:-1][found]) > 1
    return found | (np.diff(bounds) > MOST_LISTED)


def _runs(ids: Ragged, marked: NDArray[np.bool_]) -> Iterator[tuple[Ragged, bool]]:
    """The ids of each marked text alone, and those of the others between them together."""
    for start, stop in spans(marked):
        yield row_range(ids, COLUMNS * start, COLUMNS * stop), bool(marked[start])


def spans(marked: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    places = np.flatnonzero(marked)
    return pairwise(np.unique(np.concatenate([[0, len(marked)], places, places + 1])).tolist())


def merged(
    text: Ragged, columns: range, id_count: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The distinct ids in these columns of one counted text, and their counts."""
    counts = np.zeros(id_count, np.int32)
    for column in columns:
        part = row_range(text, column, column + 1)
        counts[part.values] += weights_of(part).astype(np.int32)
    distinct = np.flatnonzero(counts).astype(np.int32)
    return distinct, counts[distinct]


@kernel
def _add(ids: In[np.int32], sign: int, counts: Out[np.int32]) -> None:
    for identity in ids:
        counts[identity] += sign
