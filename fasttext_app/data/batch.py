"""`EncodedBatch`, the form in which examples pass from step to step, and its statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.encoder import COLUMNS
from fasttext_app.features.labels import distinct
from fasttext_app.ragged import Ragged, concatenate, row_numbers, row_range, select, weights_of
from fasttext_app.tasks import Task, label_free_rows, multi_label_rows, task_of_data


@dataclass(frozen=True)
class EncodedBatch:
    ids: Ragged  # `COLUMNS` rows a text. Any weights are counts: see `features/counted_ids.py`.
    targets: Ragged  # Each text's label numbers. Any weights are their probabilities.
    sample_weight: NDArray[np.float32] | None = None

    @classmethod
    def concatenate(cls, batches: Sequence["EncodedBatch"]) -> "EncodedBatch":
        weighted = any(batch.sample_weight is not None for batch in batches)
        return cls(
            concatenate([batch.ids for batch in batches]),
            concatenate([batch.targets for batch in batches]),
            np.concatenate([batch.weights() for batch in batches]) if weighted else None,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def weights(self) -> NDArray[np.float32]:
        return np.ones(len(self), np.float32) if self.sample_weight is None else self.sample_weight

    def size(self) -> int:
        """Its ids and the probabilities other than 1, which take about as much memory each."""
        return len(self.ids.values) + int(np.count_nonzero(weights_of(self.targets) != 1))

    def slice(self, start: int, stop: int) -> "EncodedBatch":
        """It shares this batch's memory. The bounds may lie outside the batch."""
        if start <= 0 and stop >= len(self):
            return self
        start = max(start, 0)
        weights = None if self.sample_weight is None else self.sample_weight[start:stop]
        ids = row_range(self.ids, COLUMNS * start, COLUMNS * stop)
        return EncodedBatch(ids, row_range(self.targets, start, stop), weights)

    def select(self, chosen: NDArray[np.bool_]) -> "EncodedBatch":
        if chosen.all():
            return self
        weights = None if self.sample_weight is None else self.sample_weight[chosen]
        ids = select(self.ids, chosen.repeat(COLUMNS))
        return EncodedBatch(ids, select(self.targets, chosen), weights)

    def renumbered(self, numbers: np.ndarray) -> "EncodedBatch":
        """With `numbers[label]` in place of each label."""
        targets = Ragged(numbers[self.targets.values], self.targets.offsets, self.targets.weights)
        return replace(self, targets=distinct(targets))

    def fingerprints(self) -> NDArray[np.uint32]:
        """For each text, (1 + the sum of its ids) × (1 + the sum of its labels), modulo 2**32.

        A weight changes it too, and so does a probability other than 1. Prepared folders and
        checkpoints store sums of these.
        """
        ids = self.ids.values.view(np.uint32)
        if self.ids.weights is not None:
            ids = ids * self.ids.weights.astype(np.uint32)
        marks = _sums(ids, self.ids.offsets[::COLUMNS])
        labels = self.targets.values.view(np.uint32)
        if self.targets.weights is not None:
            below_one = np.float32(1).view(np.uint32) - self.targets.weights.view(np.uint32)
            labels = labels + (2 * labels + 1) * (below_one % np.uint32(1_000_003))
        marks *= _sums(labels, self.targets.offsets)
        if self.sample_weight is not None:
            marks *= self.sample_weight.view(np.uint32) % np.uint32(1_000_003) + np.uint32(1)
        return marks

    def fingerprint(self) -> int:
        return int(self.fingerprints().sum())


def _sums(values: np.ndarray, offsets: np.ndarray) -> NDArray[np.uint32]:
    totals, filled = np.ones(len(offsets) - 1, np.uint32), np.diff(offsets) > 0
    totals[filled] += np.add.reduceat(values.view(np.uint32), offsets[:-1][filled], dtype="u4")
    return totals


@dataclass(frozen=True)
class DatasetStats:
    """What training must know of a data set before it reads the examples."""

    examples: int
    multi_label: int  # The examples with several labels.
    ids: int  # As `EncodedBatch.size` counts them.
    weight: float  # Of all the examples.
    label_totals: np.ndarray  # The sum of each label's probabilities.
    label_weights: np.ndarray  # The same, with each example's weight multiplied in.
    soft: bool = False  # Whether any probability lies between 0 and 1.
    label_free: int = 0  # The examples that have no label.
    squares: float = 0.0  # The weighted sum of the squared probabilities, or a regression's values.
    weighted: bool = False  # Whether the examples have weights of their own.

    @classmethod
    def of(cls, batch: EncodedBatch) -> "DatasetStats":
        targets, weights = batch.targets, batch.weights()
        weighted = weights[row_numbers(targets)].astype(np.float64) * weights_of(targets)
        return cls(
            len(batch),
            multi_label_rows(targets),
            batch.size(),
            float(weights.sum(dtype=np.float64)),
            np.bincount(targets.values, weights_of(targets)),
            np.bincount(targets.values, weighted),
            targets.weights is not None and bool((targets.weights % 1).any()),
            label_free_rows(targets),
            float((weighted * weights_of(targets)).sum()),
            batch.sample_weight is not None,
        )

    @classmethod
    def empty(cls, label_count: int = 0) -> "DatasetStats":
        return cls(0, 0, 0, 0.0, np.zeros(label_count), np.zeros(label_count))

    @property
    def label_counts(self) -> NDArray[np.int64]:
        """The totals, rounded. A label that has any probability counts at least once."""
        totals = self.label_totals.clip(max=self.examples)
        return np.maximum(totals.round(), totals > 1e-6).astype(np.int64)

    @property
    def mean_and_deviation(self) -> tuple[float, float]:
        """Of a regression's values. They are rounded, so the order of the sums does not show."""
        mean, squares = (
            each / (self.weight or 1) for each in (self.label_weights[0], self.squares)
        )
        variance = squares - mean**2 if squares - mean**2 > 1e-13 * squares else 0.0
        return float(np.float32(mean)), float(f"{variance**0.5:.3g}")

    @property
    def task(self) -> Task:
        return task_of_data(
            self.examples, self.multi_label, self.label_free, len(self.label_totals)
        )

    def plus(self, other: "DatasetStats", sign: int = 1) -> "DatasetStats":
        """A label that only one of the two has met counts as 0 in the other."""
        return DatasetStats(
            self.examples + sign * other.examples,
            self.multi_label + sign * other.multi_label,
            self.ids + sign * other.ids,
            self.weight + sign * other.weight,
            padded_sum(self.label_totals, sign * other.label_totals),
            padded_sum(self.label_weights, sign * other.label_weights),
            self.soft or other.soft,
            self.label_free + sign * other.label_free,
            self.squares + sign * other.squares,
            self.weighted or other.weighted,
        )

    def renumbered(self, numbers: np.ndarray, label_count: int) -> "DatasetStats":
        totals = np.bincount(numbers, self.label_totals, label_count)
        weights = np.bincount(numbers, self.label_weights, label_count)
        return replace(self, label_totals=totals, label_weights=weights)

    def memory(self) -> int:
        return training_bytes(self.examples, self.ids)


def padded_sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    total = np.zeros(max(len(first), len(second)), first.dtype)
    total[: len(first)] = first
    total[: len(second)] += second
    return total


def training_bytes(examples: int, ids: int) -> int:
    """About the most memory that holding these for training takes."""
    return 100 * examples + 12 * ids
