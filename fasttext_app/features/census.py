"""What training must know of a data set before it reads the examples."""

from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.encoder import COLUMNS
from fasttext_app.ragged import Ragged, weights_of

# Some texts' ids and their label numbers. An example's weight, if any, is on each of its labels.
Part = tuple[Ragged, Ragged]


@dataclass(frozen=True)
class Census:
    examples: int
    multi_label: int  # The examples with several labels.
    ids: int
    weight: float  # Of all the examples.
    label_counts: NDArray[np.int64]
    label_weights: np.ndarray

    @classmethod
    def of(cls, labels: Ragged, ids: int, label_count: int) -> "Census":
        return cls(
            len(labels),
            int((labels.lengths() > 1).sum()),
            ids,
            float(example_weights(labels).sum(dtype=np.float64)),
            np.bincount(labels.values, minlength=label_count),
            np.bincount(labels.values, weights_of(labels), label_count),
        )

    @classmethod
    def empty(cls, label_count: int) -> "Census":
        return cls(0, 0, 0, 0.0, np.zeros(label_count, np.int64), np.zeros(label_count))

    def __add__(self, other: "Census") -> "Census":
        return Census(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Census") -> "Census":
        return Census(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def renumbered(self, numbers: np.ndarray, label_count: int) -> "Census":
        counts = np.bincount(numbers, self.label_counts, label_count).astype(np.int64)
        weights = np.bincount(numbers, self.label_weights, label_count)
        return replace(self, label_counts=counts, label_weights=weights)

    def memory(self) -> int:
        return training_bytes(self.examples, self.ids)


def training_bytes(examples: int, ids: int) -> int:
    """About the most that holding these for training takes."""
    return 100 * examples + 12 * ids


def example_weights(labels: Ragged) -> NDArray[np.float32]:
    return weights_of(labels)[labels.offsets[:-1]]


def fingerprints(ids: Ragged, labels: Ragged) -> NDArray[np.uint32]:
    """For each text, (1 + the sum of its ids) × (1 + the sum of its labels), modulo 2**32.

    A weight changes it too.
    """

    def sums(values: np.ndarray, offsets: np.ndarray) -> NDArray[np.uint32]:
        totals, filled = np.ones(len(offsets) - 1, np.uint32), np.diff(offsets) > 0
        totals[filled] += np.add.reduceat(values.view(np.uint32), offsets[:-1][filled], dtype="u4")
        return totals

    marks = sums(ids.values, ids.offsets[::COLUMNS]) * sums(labels.values, labels.offsets)
    if labels.weights is not None:
        marks *= example_weights(labels).view(np.uint32) % np.uint32(1_000_003) + np.uint32(1)
    return marks
