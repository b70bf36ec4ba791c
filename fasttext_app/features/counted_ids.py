"""The form of a batch's ids: one `Ragged`, with a run of ids for each kind of id in each field.

A field has `KINDS` runs: words, word n-grams and character n-grams. An example's runs are adjacent,
and their number is the `stride`.

An ordinary text's ids are listed: they repeat as in the text. A very long text's are counted: each
stands once in its run, with its count as its weight. Beside those, listed ids weigh 1.

Counting saves memory, since listed ids take many times the text's bytes. Only TF-IDF, the hashes of
a text and the writer of records need to know of it.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native import arrow
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.ragged import Ragged, concatenate, row_range, weights_of

WORDS, NGRAMS, CHARS, KINDS = range(4)
MAX_LISTED_IDS = 2**22  # A text that may have more ids has them counted, not listed.


class IdCounter:
    """Counts the ids of one field of one text."""

    def __init__(self, id_count: int) -> None:
        self._counts = [np.zeros(id_count, np.int32) for _ in range(KINDS)]

    def add(self, ids: Ragged, sign: int = 1, kinds: range = range(KINDS)) -> None:
        for kind in kinds:
            _add(ids.values[ids.offsets[kind] : ids.offsets[kind + 1]], sign, self._counts[kind])

    def total(self) -> Ragged:
        ids = [np.flatnonzero(counts).astype(np.int32) for counts in self._counts]
        counts = np.concatenate(list(map(np.take, self._counts, ids)), dtype=np.float32)
        return Ragged(np.concatenate(ids), offsets_of([len(run) for run in ids]), counts)


def counted(ids: Ragged, stride: int, id_count: int, longer_than: int = MAX_LISTED_IDS) -> Ragged:
    """Listed ids, with those of each text that has more than `longer_than` counted."""
    if not (long := np.diff(ids.offsets[::stride]) > longer_than).any():
        return ids
    parts = []
    for part, is_long in _stretches(ids, stride, long):
        if not is_long:
            parts.append(part)
            continue
        for first in range(0, stride, KINDS):
            counter = IdCounter(id_count)
            counter.add(row_range(part, first, first + KINDS))
            parts.append(counter.total())
    return concatenate(parts)


def interleaved(fields: Sequence[Ragged]) -> Ragged:
    """From each field's ids of all the examples, to each example's ids of all the fields."""
    count = len(fields[0]) // KINDS
    whole = concatenate(fields)
    order = arrow.from_numpy(np.arange(len(fields) * count).reshape(len(fields), count).T.ravel())

    def reordered(values: np.ndarray) -> np.ndarray:
        lists = arrow.lists(arrow.from_numpy(values), whole.offsets[::KINDS])
        return arrow.to_numpy(lists.take(order).flatten())

    lengths = np.hstack([ids.lengths().reshape(count, KINDS) for ids in fields])
    weights = None if whole.weights is None else reordered(whole.weights)
    return Ragged(reordered(whole.values), offsets_of(lengths.ravel()), weights)


def padded(ids: Ragged, stride: int) -> Ragged:
    """The first field's ids, for examples whose other fields have none."""
    if stride == KINDS:
        return ids
    lengths = np.pad(ids.lengths().reshape(-1, KINDS), ((0, 0), (0, stride - KINDS)))
    return Ragged(ids.values, offsets_of(lengths.ravel()), ids.weights)


def listed(ids: Ragged) -> Ragged:
    """The ids, with each repeated as often as it was counted."""
    if ids.weights is None:
        return ids
    counts = ids.weights.astype(np.int64)
    return Ragged(ids.values.repeat(counts), offsets_of(counts)[ids.offsets])


def counted_texts(ids: Ragged, stride: int) -> list[Ragged]:
    return [part for part, is_counted in by_form(ids, stride) if is_counted]


def by_form(ids: Ragged, stride: int) -> Iterator[tuple[Ragged, bool]]:
    """Split a batch into single counted texts, marked true, and runs of listed texts."""
    if ids.weights is None:
        return iter([(ids, False)])
    return _stretches(ids, stride, _has_counts(ids, stride))


def _has_counts(ids: Ragged, stride: int) -> NDArray[np.bool_]:
    """For each text, whether it has too many ids to be listed, or any that weighs more than 1."""
    bounds = ids.offsets[::stride]
    found = np.diff(bounds) > 0
    found[found] = np.maximum.reduceat(weights_of(ids), bounds[:-1][found]) > 1
    return found | (np.diff(bounds) > MAX_LISTED_IDS)


def _stretches(
    ids: Ragged, stride: int, marked: NDArray[np.bool_]
) -> Iterator[tuple[Ragged, bool]]:
    """The ids of each marked text alone, and those of the others between them together."""
    for start, stop in spans(marked):
        yield row_range(ids, stride * start, stride * stop), bool(marked[start])


def spans(marked: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    is_edge = np.ones(len(marked) + 1, np.bool_)
    is_edge[1:-1] = marked[:-1] | marked[1:]
    return pairwise(np.flatnonzero(is_edge).tolist())


def merged(text: Ragged, runs: range, id_count: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The distinct ids in these runs of one counted text, and their counts."""
    counts = np.zeros(id_count, np.int32)
    for run in runs:
        part = row_range(text, run, run + 1)
        np.add.at(counts, part.values, weights_of(part).astype(np.int32))
    distinct = np.flatnonzero(counts).astype(np.int32)
    return distinct, counts[distinct]


@kernel
def _add(ids: In[np.int32], sign: int, counts: Out[np.int32]) -> None:
    for identity in ids:
        counts[identity] += sign
