"""`EncodedBatch`, the form in which examples pass from step to step, and its statistics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.counted_ids import KINDS
from fasttext_app.frozen import frozen
from fasttext_app.ragged import Ragged, concatenate, row_range, select, weights_of
from fasttext_app.tasks.statistics import LabelStats, TargetStats
from fasttext_app.tasks.targets import Labels, Targets


@frozen
class EncodedBatch:
    ids: Ragged  # `stride` runs a text. Any weights are counts: see `features/counted_ids.py`.
    targets: Targets
    sample_weight: NDArray[np.float32] | None = None

    @classmethod
    def concatenate(cls, batches: Sequence["EncodedBatch"]) -> "EncodedBatch":
        weighted = any(batch.sample_weight is not None for batch in batches)
        return cls(
            concatenate([batch.ids for batch in batches]),
            batches[0].targets.concatenate([batch.targets for batch in batches]),
            np.concatenate([batch.weights() for batch in batches]) if weighted else None,
        )

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def labels(self) -> Labels:
        """The targets, for code that only classifiers reach."""
        return cast(Labels, self.targets)

    @property
    def stride(self) -> int:
        return len(self.ids) // len(self) if len(self) else KINDS

    def weights(self) -> NDArray[np.float32]:
        return np.ones(len(self), np.float32) if self.sample_weight is None else self.sample_weight

    def size(self) -> int:
        """Its ids and the probabilities other than 1, which take about as much memory each."""
        return len(self.ids.values) + int(np.count_nonzero(weights_of(self.targets.dense()) != 1))

    def slice(self, start: int, stop: int) -> "EncodedBatch":
        """A view of the rows from `start` to `stop`. The bounds may lie outside the batch."""
        if start <= 0 and stop >= len(self):
            return self
        start = max(start, 0)
        weights = None if self.sample_weight is None else self.sample_weight[start:stop]
        ids = row_range(self.ids, self.stride * start, self.stride * stop)
        return EncodedBatch(ids, self.targets.slice(start, stop), weights)

    def select(self, chosen: NDArray[np.bool_]) -> "EncodedBatch":
        if chosen.all():
            return self
        weights = None if self.sample_weight is None else self.sample_weight[chosen]
        ids = select(self.ids, chosen.repeat(self.stride))
        return EncodedBatch(ids, self.targets.select(chosen), weights)

    def renumbered(self, numbers: np.ndarray) -> "EncodedBatch":
        """The batch, with `numbers[label]` in place of each label."""
        return replace(self, targets=self.targets.renumbered(numbers))

    def fingerprints(self) -> NDArray[np.uint32]:
        """For each text, (1 + the sum of its ids) × (1 + the sum of its labels), modulo 2**32.

        A weight changes it too, and so does a probability other than 1. Prepared folders and
        checkpoints store sums of these.
        """
        ids = self.ids.values.view(np.uint32)
        if self.ids.weights is not None:
            ids = ids * self.ids.weights.astype(np.uint32)
        marks = _sums(ids, self.ids.offsets[:: self.stride])
        targets = self.targets.dense()
        labels = targets.values.view(np.uint32)
        if targets.weights is not None:
            below_one = np.float32(1).view(np.uint32) - targets.weights.view(np.uint32)
            labels = labels + (2 * labels + 1) * (below_one % np.uint32(1_000_003))
        marks *= _sums(labels, targets.offsets)
        if self.sample_weight is not None:
            marks *= self.sample_weight.view(np.uint32) % np.uint32(1_000_003) + np.uint32(1)
        return marks

    def fingerprint(self) -> int:
        return int(self.fingerprints().sum())


def _sums(values: np.ndarray, offsets: np.ndarray) -> NDArray[np.uint32]:
    totals = np.ones(len(offsets) - 1, np.uint32)
    filled = np.diff(offsets) > 0
    totals[filled] += np.add.reduceat(values.view(np.uint32), offsets[:-1][filled], dtype="u4")
    return totals


@frozen
class DatasetStats:
    """What training must know of a data set before it reads the examples."""

    examples: int
    ids: int  # As `EncodedBatch.size` counts them.
    weight: float  # Of all the examples.
    targets: TargetStats
    weighted: bool = False  # Whether the examples have weights of their own.

    @classmethod
    def of(cls, batch: EncodedBatch) -> "DatasetStats":
        weights = batch.weights()
        return cls(
            len(batch),
            batch.size(),
            float(weights.sum(dtype=np.float64)),
            batch.targets.stats(weights),
            batch.sample_weight is not None,
        )

    @classmethod
    def empty(cls) -> "DatasetStats":
        """The statistics of no examples. They can be added to those of any type of target."""
        return cls(0, 0, 0.0, LabelStats(0, np.zeros(0), np.zeros(0)))

    @classmethod
    def of_all(cls, batches: Iterable[EncodedBatch], label_count: int) -> "DatasetStats":
        return reduce(cls.plus, map(cls.of, batches), cls.empty()).padded(label_count)

    @property
    def label_counts(self) -> NDArray[np.int64]:
        """For each of the model's outputs, the examples that it learns from."""
        return self.targets.output_counts

    @property
    def soft(self) -> bool:
        return self.targets.soft

    def plus(self, other: "DatasetStats", sign: int = 1) -> "DatasetStats":
        if not other.examples:
            return self
        if not self.examples:
            return other
        return DatasetStats(
            self.examples + sign * other.examples,
            self.ids + sign * other.ids,
            self.weight + sign * other.weight,
            self.targets.plus(other.targets, sign),
            self.weighted or other.weighted,
        )

    def padded(self, label_count: int) -> "DatasetStats":
        """The statistics, with a count of 0 for each further label."""
        return replace(self, targets=self.targets.padded(label_count))

    def renumbered(self, numbers: np.ndarray, label_count: int) -> "DatasetStats":
        return replace(self, targets=self.targets.renumbered(numbers, label_count))

    def memory(self) -> int:
        return training_bytes(self.examples, self.ids)


def training_bytes(examples: int, ids: int) -> int:
    """An estimate of the peak memory for holding these examples in training."""
    return 100 * examples + 12 * ids
