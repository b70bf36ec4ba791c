"""What training must know of a data set's targets before it reads the examples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.frozen import frozen


class TargetStats(ABC):
    """Sums over the examples, so that those of two batches can be added."""

    examples: int
    multi_label: int = 0  # The examples with several labels.
    label_free: int = 0  # The examples with no label.
    soft: bool = False  # Whether any label's probability lies between 0 and 1.

    @classmethod
    @abstractmethod
    def from_stored(
        cls, arrays: Mapping[str, np.ndarray], examples: int, output_count: int
    ) -> Self:
        """From a prepared folder, whose examples all weigh 1. Raises `ValueError`."""

    @abstractmethod
    def stored(self) -> dict[str, np.ndarray]:
        """A prepared folder's `label_counts` and `targets`."""

    @abstractmethod
    def plus(self, other: Any, sign: int = 1) -> Self: ...

    def renumbered(self, numbers: np.ndarray, label_count: int) -> Self:
        """With `numbers[label]` in place of each label."""
        return self

    def padded(self, label_count: int) -> Self:
        """With the labels that no example has."""
        return self

    @property
    @abstractmethod
    def output_counts(self) -> NDArray[np.int64]:
        """For each of the model's outputs, the examples that it learns from."""

    @property
    @abstractmethod
    def output_weights(self) -> np.ndarray:
        """The same, with each example's weight multiplied in."""

    @property
    @abstractmethod
    def class_count(self) -> int:
        """Of `Targets.as_classes`."""

    def baseline(self) -> float | None:
        """The score of giving every text the same answer, if the task has only one metric."""
        return None

    def scale_and_shift(self) -> tuple[float, float]:
        """From standardised targets to these."""
        return 1.0, 0.0

    @abstractmethod
    def check_trainable(self, origin: str, names: list[str], known: int = 0) -> None:
        """Refuse data with nothing to learn. The first `known` names are a model's."""

    @abstractmethod
    def describe(self) -> str:
        """For a log, after "1,000 examples, "."""


@frozen
class LabelStats(TargetStats):
    examples: int
    totals: np.ndarray  # The sum of each label's probabilities.
    weights: np.ndarray  # The same, with each example's weight multiplied in.
    multi_label: int = 0
    label_free: int = 0
    soft: bool = False

    @classmethod
    def from_stored(
        cls, arrays: Mapping[str, np.ndarray], examples: int, output_count: int
    ) -> Self:
        totals = arrays["label_counts"].astype(np.float64)
        if totals.shape != (output_count,) or not ((totals >= 0) & (totals <= examples)).all():
            raise ValueError("its counts do not match the labels")
        multi_label, _ = arrays["totals"].tolist()
        soft, label_free, _ = arrays["targets"].tolist()
        return cls(examples, totals, totals, multi_label, int(label_free), bool(soft))

    def stored(self) -> dict[str, np.ndarray]:
        return {
            "label_counts": self.totals.astype(np.float64),
            "targets": np.array([self.soft, self.label_free, 0], np.float64),
        }

    def plus(self, other: "LabelStats", sign: int = 1) -> Self:
        """A label that only one of the two has met counts as 0 in the other."""
        return type(self)(
            self.examples + sign * other.examples,
            padded_sum(self.totals, sign * other.totals),
            padded_sum(self.weights, sign * other.weights),
            self.multi_label + sign * other.multi_label,
            self.label_free + sign * other.label_free,
            self.soft or other.soft,
        )

    def renumbered(self, numbers: np.ndarray, label_count: int) -> Self:
        totals = np.bincount(numbers, self.totals, label_count)
        weights = np.bincount(numbers, self.weights, label_count)
        return replace(self, totals=totals, weights=weights)

    def padded(self, label_count: int) -> Self:
        return self.plus(LabelStats(0, np.zeros(label_count), np.zeros(label_count)))

    @property
    def output_counts(self) -> NDArray[np.int64]:
        """The totals, rounded. A label that has any probability counts at least once."""
        totals = self.totals.clip(max=self.examples)
        return np.maximum(totals.round(), totals > 1e-6).astype(np.int64)

    @property
    def output_weights(self) -> np.ndarray:
        return self.weights

    @property
    def class_count(self) -> int:
        return len(self.totals) + bool(self.label_free)

    def check_trainable(self, origin: str, names: list[str], known: int = 0) -> None:
        counts = self.output_counts
        if not known and not counts.any():
            raise UserError(f"No text in {origin} has a label. Add labelled rows.")
        if not known and np.count_nonzero(counts) + bool(self.label_free) < 2:
            raise UserError(
                f"Every example in {origin} has the one label {names[counts.argmax()]!r}. "
                "A classifier needs at least two labels: add examples of another."
            )

    def describe(self) -> str:
        labels = _counted(len(self.totals), "label")
        if self.label_free:
            return f"{labels}, {_counted(self.label_free, 'example')} with none"
        return labels


@frozen
class ValueStats(TargetStats):
    examples: int
    weight: float  # Of all the examples.
    total: float  # The weighted sum of the values,
    squares: float  # and that of their squares.

    @classmethod
    def from_stored(
        cls, arrays: Mapping[str, np.ndarray], examples: int, output_count: int
    ) -> Self:
        totals = arrays["label_counts"].astype(np.float64)
        if totals.shape != (1,) or not np.isfinite(totals).all():
            raise ValueError("its counts do not match the values")
        _, _, squares = arrays["targets"].tolist()
        return cls(examples, examples, float(totals[0]), squares)

    def stored(self) -> dict[str, np.ndarray]:
        return {"label_counts": np.array([self.total]), "targets": np.array([0, 0, self.squares])}

    def plus(self, other: "ValueStats", sign: int = 1) -> Self:
        return type(self)(
            self.examples + sign * other.examples,
            self.weight + sign * other.weight,
            self.total + sign * other.total,
            self.squares + sign * other.squares,
        )

    @property
    def output_counts(self) -> NDArray[np.int64]:
        return np.array([self.examples], np.int64)

    @property
    def output_weights(self) -> np.ndarray:
        return np.array([self.weight])

    @property
    def class_count(self) -> int:
        return 2

    def mean_and_deviation(self) -> tuple[float, float]:
        """They are rounded, so the order of the sums does not show."""
        mean = self.total / (self.weight or 1)
        squares = self.squares / (self.weight or 1)
        variance = squares - mean**2 if squares - mean**2 > 1e-13 * squares else 0.0
        return float(np.float32(mean)), float(f"{variance**0.5:.3g}")

    def baseline(self) -> float:
        return self.mean_and_deviation()[1]

    def scale_and_shift(self) -> tuple[float, float]:
        mean, deviation = self.mean_and_deviation()
        return deviation or 1.0, mean

    def check_trainable(self, origin: str, names: list[str], known: int = 0) -> None:
        mean, deviation = self.mean_and_deviation()
        if self.weight and not deviation:
            raise UserError(
                f"Every example in {origin} has the value {mean:g}, or nearly. A regression needs "
                f"values that differ: check {option('label_column')}."
            )

    def describe(self) -> str:
        return "values of {:.4g} ± {:.3g}".format(*self.mean_and_deviation())


def padded_sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    total = np.zeros(max(len(first), len(second)), first.dtype)
    total[: len(first)] = first
    total[: len(second)] += second
    return total


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
