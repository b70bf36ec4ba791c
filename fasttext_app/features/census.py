"""What training must know of a data set before it reads the examples."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.parts import Part, example_weights
from fasttext_app.ragged import concatenate, weights_of


@dataclass(frozen=True)
class Census:
    examples: int
    multi_label: int  # The examples with several labels.
    ids: int
    weight: float  # Of all the examples.
    label_counts: NDArray[np.int64]
    label_weights: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[Part], label_count: int) -> "Census":
        labels = concatenate([own for _, own in parts])
        return cls(
            len(labels),
            int((labels.lengths() > 1).sum()),
            sum(len(ids.values) for ids, _ in parts),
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
