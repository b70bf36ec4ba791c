"""Where a model's arithmetic runs. `engines/cuda/backend.py` has the GPU's."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.model.head import Floats, Head
from fasttext_app.model.lookup import sum_rows
from fasttext_app.model.tables import largest_cell
from fasttext_app.ragged import Ragged, concatenate, row_range

FLOATS_AT_ONCE = 2**19  # Bounds the memory for hidden vectors and probabilities.
_LARGEST_SCORE = 1e37  # Sums and differences of such scores still fit in 32 bits.
Tables = tuple[np.ndarray, ...]


class NotFinite(UserError):
    """A model's weights give a text a score or a vector that is not finite."""


class Weighting(Protocol):
    stride: int

    def transform(self, ids: Ragged) -> tuple[Ragged, ...]:
        """For each table, a bag of its rows for each text."""
        ...


class Backend(Protocol):
    """Its methods are `Head`'s, for ids in place of hidden vectors. Threads may share it."""

    def scores(self, ids: Ragged) -> Floats: ...

    def probabilities(self, ids: Ragged) -> Floats: ...

    def top_k(
        self, ids: Ragged, k: int, threshold: float, among: np.ndarray | None, keeps_best: bool
    ) -> Ragged: ...


BackendFactory = Callable[[TfidfTransform, Tables, Head], Backend]


class CpuBackend:
    def __init__(self, tfidf: Weighting, tables: Tables, head: Head) -> None:
        self._tfidf = tfidf
        self._tables = tables
        self._head = head
        self._limit = hidden_limit(head)

    def scores(self, ids: Ragged) -> Floats:
        return _joined([self._head.scores(hidden) for hidden in self._hidden(ids)])

    def probabilities(self, ids: Ragged) -> Floats:
        return _joined([self._head.probabilities(hidden) for hidden in self._hidden(ids)])

    def top_k(
        self, ids: Ragged, k: int, threshold: float, among: np.ndarray | None, keeps_best: bool
    ) -> Ragged:
        head = self._head
        scored = 0
        if head.shortlist and head.shortlist.holds_best(k, among):
            scored = head.shortlist.usual_length
        rule = k, threshold, among, keeps_best
        parts = [head.top_k(hidden, *rule) for hidden in self._hidden(ids, scored)]
        return parts[0] if len(parts) == 1 else concatenate(parts)

    def _hidden(self, ids: Ragged, scored: int = 0) -> Iterator[Floats]:
        for part in slices(ids, self._tfidf.stride, texts_at_once(self._head, scored)):
            sums = pooled(self._tfidf, self._tables, part, self._limit)
            yield _joined(sums, axis=1) if self._head.weight.size else sum(sums[1:], sums[0])


def hidden_limit(head: Head) -> float:
    """If no cell of a text's vector reaches this, its scores are finite."""
    gain = 1 + largest_cell(head.weight) * head.weight.shape[1]
    return (_LARGEST_SCORE - largest_cell(head.bias)) / gain


def pooled(
    tfidf: Weighting, tables: Tables, ids: Ragged, limit: float = _LARGEST_SCORE
) -> list[Floats]:
    """For each table, every text's weighted sum of its rows. No cell may reach `limit`."""
    sums = [sum_rows(table, bags) for table, bags in zip(tables, tfidf.transform(ids), strict=True)]
    for each in sums:
        check_finite(each, limit)
    return sums


def check_finite(vectors: Floats, limit: float) -> None:
    if not largest_cell(vectors) < limit:
        raise NotFinite("The model gives a score that is not finite.")


def texts_at_once(head: Head, scored: int = 0) -> int:
    """`scored` is how many scores a text gets, if not one for every label."""
    # Each part reads the whole output, so a large output takes larger parts.
    floats = max(FLOATS_AT_ONCE, head.weight.size // 4)
    return max(1, floats // (scored or max(head.weight.shape)))


def slices(ids: Ragged, stride: int, texts: int) -> Iterator[Ragged]:
    """The ids of so many texts at a time. There is always at least one slice."""
    step = stride * max(1, texts)
    for start in range(0, max(1, len(ids)), step):
        yield ids if len(ids) <= step else row_range(ids, start, start + step)


def _joined(parts: list[Floats], axis: int = 0) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
