"""Rows of unequal length, held flat: the type that carries ids through the whole package."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fasttext_app.errors import UserError
from fasttext_app.native.arrow import offsets_of


class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, with optional `weights` beside the values.

    The values are ids, the vectors that `lookup` returns, or another `Ragged`, which nests them:
    text → token → ids. Weights belong to the innermost one.
    """

    __slots__ = ("offsets", "values", "weights")

    def __init__(self, values: Any, offsets: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.values: Any = _ids(values) if isinstance(values, list | tuple) else values
        self.offsets: NDArray[np.int64] = np.ascontiguousarray(_ids(offsets), np.int64)
        self.weights = None if weights is None else np.ascontiguousarray(weights, np.float32)
        count = len(self.values)
        bounds = self.offsets
        ends_fit = bounds.ndim == 1 and len(bounds) and bounds[0] == 0 and bounds[-1] == count
        if not ends_fit or (bounds[1:] < bounds[:-1]).any():
            raise UserError(f"The offsets must rise from 0 to {count}, the number of values.")
        if self.weights is not None and (self.nested or self.weights.shape != (count,)):
            raise UserError(
                f"The weights do not match the ids: their shape is {self.weights.shape}, for "
                f"{count} {'nested rows' if self.nested else 'ids'}. Give one weight for each id."
            )

    @classmethod
    def from_lists(cls, rows: Sequence[Any], weights: Sequence[Any] | None = None) -> Ragged:
        """Build from lists of ids, nested to any depth, and weights in the same shape."""
        lengths = _lengths(rows)
        if -1 in lengths:
            raise UserError("Each row must be a list of ids, such as [[2, 5], [3]].")
        if weights is not None and _lengths(weights) != lengths:
            raise UserError("The weights do not match the ids. Give one weight for each id.")
        items = list(chain.from_iterable(rows))
        item_weights = None if weights is None else list(chain.from_iterable(weights))
        if items and isinstance(items[0], list | tuple | np.ndarray):
            return cls(cls.from_lists(items, item_weights), offsets_of(lengths))
        return cls(items, offsets_of(lengths), item_weights)

    @classmethod
    def stack(cls, parts: Sequence[Ragged]) -> Ragged:
        """Add a leading dimension: row `i` of the result is `parts[i]`."""
        return cls(concatenate(parts), offsets_of([len(part) for part in parts]))

    @property
    def nested(self) -> bool:
        return isinstance(self.values, Ragged)

    @property
    def dense_shape(self) -> tuple[int, ...]:
        """The shape of the smallest dense array that holds every row."""
        inner = self.values.dense_shape if self.nested else self.values.shape
        return (len(self), int(self.lengths().max(initial=0)), *inner[1:])

    def lengths(self, per: int = 1) -> NDArray[np.int64]:
        """Each row's length, in groups of `per` values, rounded up."""
        if per < 1:
            raise UserError(f"per must be 1 or more, not {per}.")
        lengths = np.diff(self.offsets)
        return lengths if per == 1 else -(-lengths // per)

    def to_lists(self) -> list[Any]:
        items = self.values.to_lists() if self.nested else self.values.tolist()
        return [items[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"Ragged(dense_shape={self.dense_shape})"


def _lengths(rows: Sequence[Any]) -> list[int]:
    return [len(row) if isinstance(row, Sized) else -1 for row in rows]


def _ids(items: ArrayLike) -> np.ndarray:
    ids = np.asarray(items)
    if ids.size and ids.dtype.kind not in "iu":
        raise UserError(f"Ids and offsets must be integers, not {ids.dtype}.")
    return ids if ids.size else ids.astype(np.int64)


def concatenate(parts: Sequence[Ragged]) -> Ragged:
    """The rows of all the parts, in order. Beside weighted parts, the others weigh 1 an id."""
    if not parts:
        return Ragged([], [0])
    offsets = offsets_of(np.concatenate([part.lengths() for part in parts]))
    filled = [part for part in parts if len(part.values)] or parts[:1]
    if len({part.nested for part in filled}) > 1:
        raise UserError("Ragged arrays that are nested to different depths cannot be joined.")
    if filled[0].nested:
        return Ragged(concatenate([part.values for part in filled]), offsets)
    weighted = any(part.weights is not None for part in filled)
    weights = np.concatenate([weights_of(part) for part in filled]) if weighted else None
    return Ragged(np.concatenate([part.values for part in filled]), offsets, weights)


class RaggedBuilder:
    """Joins weighted bags of int32 ids one at a time. Unused capacity takes no memory."""

    def __init__(self, capacity: int) -> None:
        self._values = np.empty(capacity, np.int32)
        self._weights = np.empty(capacity, np.float32)
        self._lengths: list[NDArray[np.int64]] = []
        self._used = 0

    def reserve(self, bags: Ragged) -> Callable[[], None]:
        """Give them the next place. The result copies them there, on any thread."""
        span = slice(self._used, self._used + len(bags.values))
        self._used = span.stop
        self._lengths.append(bags.lengths())

        def fill() -> None:
            self._values[span] = bags.values
            self._weights[span] = bags.weights

        return fill

    def build(self) -> Ragged:
        offsets = offsets_of(np.concatenate(self._lengths))
        return Ragged(self._values[: self._used], offsets, self._weights[: self._used])


def take(bags: Ragged, rows: NDArray[np.integer]) -> Ragged:
    """The chosen rows of flat bags."""
    starts = bags.offsets[rows]
    lengths = bags.offsets[rows + 1] - starts
    offsets = offsets_of(lengths)
    places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    weights = None if bags.weights is None else bags.weights[places]
    return Ragged(bags.values[places], offsets, weights)


def select(bags: Ragged, rows: NDArray[np.bool_]) -> Ragged:
    """The marked rows of flat bags."""
    kept = rows.repeat(lengths := bags.lengths())
    weights = None if bags.weights is None else bags.weights[kept]
    return Ragged(bags.values[kept], offsets_of(lengths[rows]), weights)


def row_range(bags: Ragged, start: int, stop: int) -> Ragged:
    """A run of rows of flat bags, sharing their memory."""
    offsets = bags.offsets[start : stop + 1]
    span = slice(offsets[0], offsets[-1])
    weights = None if bags.weights is None else bags.weights[span]
    return Ragged(bags.values[span], offsets - offsets[0], weights)


def compress(bags: Ragged, kept: NDArray[np.bool_]) -> Ragged:
    """Flat bags with only the values that `kept` marks. Every row stays."""
    places = np.flatnonzero(kept)
    weights = None if bags.weights is None else bags.weights[places]
    return Ragged(bags.values[places], np.searchsorted(places, bags.offsets), weights)


def emptied(bags: Ragged, rows: NDArray[np.bool_]) -> Ragged:
    """Flat bags with no values in the marked rows."""
    return compress(bags, np.repeat(~rows, bags.lengths())) if rows.any() else bags


def weights_of(bags: Ragged) -> NDArray[np.float32]:
    return np.ones(len(bags.values), np.float32) if bags.weights is None else bags.weights


def row_sums(bags: Ragged) -> NDArray[np.float64]:
    """The sum of each row's weights."""
    if bags.weights is None:
        return bags.lengths().astype(np.float64)
    return np.bincount(row_numbers(bags), bags.weights, len(bags)).astype(np.float64)


def row_numbers(bags: Ragged) -> NDArray[np.int64]:
    """For each value, the row that it is in."""
    return np.repeat(np.arange(len(bags)), bags.lengths())
