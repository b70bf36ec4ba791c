"""The two types of target, `Labels` and `Values`, and their statistics.

A model's answers have the same two types.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app import ragged
from fasttext_app.frozen import frozen
from fasttext_app.native import arrow
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, row_numbers, row_sums, weights_of
from fasttext_app.tasks.statistics import LabelStats, TargetStats, ValueStats


class Targets(ABC):
    """A target for each row of a batch."""

    noun: ClassVar[str]  # In messages.
    stats_type: ClassVar[type[TargetStats]]
    can_be_empty: ClassVar[bool]  # Whether "none" can be a row's true answer.
    can_be_several: ClassVar[bool]
    output_names: ClassVar[tuple[str, ...]] = ()  # Those of a model's outputs that no data names.

    @classmethod
    @abstractmethod
    def concatenate(cls, parts: Sequence[Any]) -> Self: ...

    @classmethod
    @abstractmethod
    def from_dense(cls, rows: Ragged) -> Self:
        """The inverse of `dense`. Raises `ValueError` for rows that it cannot have given."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: NDArray[np.integer]) -> Self: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> Self:
        """It shares this one's memory."""

    def select(self, chosen: NDArray[np.bool_]) -> Self:
        return self.take(np.flatnonzero(chosen))

    @abstractmethod
    def renumbered(self, numbers: np.ndarray) -> Self:
        """With `numbers[label]` in place of each label."""

    @abstractmethod
    def batch_fields(self, names: pa.Array) -> dict[str, Any]:
        """The fields of a `Batch` that has these targets. `names` are those of the labels."""

    @abstractmethod
    def stats(self, weights: NDArray[np.float32]) -> TargetStats:
        """`weights` says how much each row counts."""

    @abstractmethod
    def dense(self) -> Ragged:
        """The form that kernels, records and fingerprints take, which is made nowhere else.

        Each row lists some of the model's outputs, weighted by what each should be. No row is
        empty. An output that is not listed should be 0.
        """

    def standardized(self, stats: Any) -> Self:
        """On the scale that engines train on. `stats` is of the whole data set."""
        return self

    @abstractmethod
    def strata(self) -> Ragged:
        """Each row's groups, one or more, which a split should share out evenly."""

    @abstractmethod
    def as_classes(self, stats: Any) -> Ragged:
        """Each row's weighted classes, of `stats.class_count`, to count an id's relevance by."""

    @abstractmethod
    def mean_class_weight(self, class_weights: np.ndarray) -> np.ndarray:
        """For each row, from each label's."""


class Labels(Ragged, Targets):
    """Each row's label numbers. Any weights are their probabilities. A row may be empty."""

    noun = "labels"
    stats_type = LabelStats
    can_be_empty = True
    can_be_several = True

    def __init__(self, rows: Ragged, filler: int = 0) -> None:
        """`filler` is the label that `dense` lists, at probability 0, for an empty row.

        Any label would train the same model, but stored fingerprints depend on it.
        """
        self.values = rows.values
        self.offsets = rows.offsets
        self.weights = rows.weights
        self.filler = filler

    @classmethod
    def concatenate(cls, parts: Sequence["Labels"]) -> Self:
        fillers = (part.filler for part in parts if not part.lengths().all())
        return cls(ragged.concatenate(parts), next(fillers, 0))

    @classmethod
    def from_dense(cls, rows: Ragged) -> Self:
        if not rows.lengths().all():
            raise ValueError("a record has no label")
        if rows.weights is None:
            return cls(rows)
        is_filler = (rows.weights == 0) & (rows.lengths() == 1)[row_numbers(rows)]
        if not is_filler.any():
            return cls(rows)
        filler = int(rows.values[is_filler.argmax()])
        return cls(ragged.compress(rows, ~(is_filler & (rows.values == filler))), filler)

    def take(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(ragged.take(self, rows), self.filler)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(ragged.row_range(self, start, stop), self.filler)

    def renumbered(self, numbers: np.ndarray) -> Self:
        rows = distinct(Ragged(numbers[self.values], self.offsets, self.weights))
        return type(self)(rows, int(numbers[self.filler]) if len(numbers) else 0)

    def batch_fields(self, names: pa.Array) -> dict[str, Any]:
        labels = arrow.lists(names.take(arrow.from_numpy(self.values)), self.offsets)
        return {"labels": labels, "probabilities": self.weights}

    def stats(self, weights: NDArray[np.float32]) -> LabelStats:
        probabilities = weights_of(self)
        weighted = weights[row_numbers(self)].astype(np.float64) * probabilities
        return LabelStats(
            examples=len(self),
            totals=np.bincount(self.values, probabilities).astype(np.float64),
            weights=np.bincount(self.values, weighted).astype(np.float64),
            multi_label=multi_label_rows(self),
            label_free=int((row_sums(self) == 0).sum()),
            soft=self.weights is not None and bool((self.weights % 1).any()),
        )

    def dense(self) -> Ragged:
        lengths = self.lengths()
        if lengths.all():
            return Ragged(self.values, self.offsets, self.weights)
        places = self.offsets[:-1][lengths == 0]
        labels = np.insert(self.values, places, self.filler).astype(np.int32, copy=False)
        return Ragged(labels, offsets_of(lengths.clip(1)), np.insert(weights_of(self), places, 0))

    def strata(self) -> Ragged:
        return true_labels(self.dense(), at_least_one=True)

    def as_classes(self, stats: LabelStats) -> Ragged:
        """Having no label counts as one more class."""
        if not stats.label_free:
            return self
        rows = self.dense()
        is_none = (row_sums(rows) == 0)[row_numbers(rows)]
        classes = np.where(is_none, np.int32(len(stats.totals)), rows.values)
        share = 1 / rows.lengths()[row_numbers(rows)]
        return Ragged(classes, rows.offsets, np.where(is_none, share, weights_of(rows)))

    def mean_class_weight(self, class_weights: np.ndarray) -> np.ndarray:
        """It is 1 for a row with no label."""
        weighted = class_weights[self.values] * weights_of(self)
        totals = np.bincount(row_numbers(self), weighted, len(self))
        sums = row_sums(self)
        return np.divide(totals, sums, out=np.ones(len(self)), where=sums > 0)


@frozen
class Values(Targets):
    """A number for each row. Among answers, NaN stands for a text that got none."""

    numbers: NDArray[np.floating]

    noun = "values"
    stats_type = ValueStats
    can_be_empty = False
    can_be_several = False
    output_names = ("value",)

    @classmethod
    def concatenate(cls, parts: Sequence["Values"]) -> Self:
        return cls(np.concatenate([part.numbers for part in parts]))

    @classmethod
    def from_dense(cls, rows: Ragged) -> Self:
        if (rows.lengths() != 1).any():
            raise ValueError("a record has several values, or none")
        return cls(weights_of(rows))

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: NDArray[np.integer]) -> Self:
        return replace(self, numbers=self.numbers[rows])

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, numbers=self.numbers[start:stop])

    def renumbered(self, numbers: np.ndarray) -> Self:
        return self

    def batch_fields(self, names: pa.Array) -> dict[str, Any]:
        return {"parsed": self}

    def stats(self, weights: NDArray[np.float32]) -> ValueStats:
        weighted = weights.astype(np.float64) * self.numbers
        return ValueStats(
            examples=len(self),
            weight=float(weights.sum(dtype=np.float64)),
            total=float(weighted.sum()),
            squares=float((weighted * self.numbers).sum()),
        )

    def dense(self) -> Ragged:
        return Ragged(np.zeros(len(self), np.int32), np.arange(len(self) + 1), self.numbers)

    def standardized(self, stats: ValueStats) -> Self:
        """One learning rate then suits any scale."""
        scale, shift = stats.scale_and_shift()
        return replace(self, numbers=(self.numbers.astype(np.float64) - shift) / scale)

    def strata(self) -> Ragged:
        return Ragged(np.zeros(len(self), np.int32), np.arange(len(self) + 1))

    def as_classes(self, stats: ValueStats) -> Ragged:
        """A value is split between two classes, high and low."""
        scale, shift = stats.scale_and_shift()
        high = (1 + np.tanh((self.numbers - shift) / scale)) / 2
        classes = np.tile(np.array([0, 1], np.int32), len(self))
        shares = np.column_stack([high, 1 - high]).ravel()
        return Ragged(classes, 2 * np.arange(len(self) + 1), shares)

    def mean_class_weight(self, class_weights: np.ndarray) -> np.ndarray:
        return np.ones(len(self), np.float32)


def distinct(labels: Ragged) -> Ragged:
    """Each row in rising order and without repeats. A repeat's probability is added, up to 1."""
    if labels.lengths().max(initial=0) <= 1:
        return labels
    pairs = row_numbers(labels) << 32 | labels.values
    weights = labels.weights
    if weights is None:
        pairs.sort()
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    else:
        pairs, places = np.unique(pairs, return_inverse=True)
        weights = np.bincount(places, weights).clip(max=1)
    offsets = offsets_of(np.bincount(pairs >> 32, minlength=len(labels)))
    return Ragged(pairs.astype(np.int32), offsets, weights)


def true_labels(targets: Ragged, at_least_one: bool = False) -> Ragged:
    """Soft targets as hard ones: each row's likeliest label, and any other over 0.5.

    A row whose probabilities sum to under 0.5 has none, unless `at_least_one`.
    """
    if targets.weights is None:
        return targets
    true = targets.weights > 0.5
    rows = row_numbers(targets)
    true[np.lexsort((-targets.weights, rows))[targets.offsets[:-1][targets.lengths() > 0]]] = True
    true &= at_least_one | (row_sums(targets) >= 0.5)[rows]
    return ragged.compress(Ragged(targets.values, targets.offsets), true)


def multi_label_rows(targets: Ragged) -> int:
    """How many rows have several labels, or probabilities whose sum is far from 1."""
    sums = row_sums(targets)
    return int(((sums > 1.1) | ((sums > 0) & (sums < 0.5))).sum())
