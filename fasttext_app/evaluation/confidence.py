"""How often the best label is right at each probability, counted in bins of fixed size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fasttext_app.evaluation.metrics import share

_BINS = 15
_CURVE_POINTS = 100
# Evenly spaced in log-odds, since a good model's probabilities crowd together near 1.
_CUTS = np.unique((1 / (1 + np.exp(-np.linspace(-16, 16, 4001)))).round(6))


@dataclass(frozen=True)
class Bin:
    probability: float  # The mean.
    accuracy: float
    examples: int


@dataclass(frozen=True)
class Point:
    threshold: float
    coverage: float  # The share of texts whose best label reaches the threshold,
    precision: float  # and the share of those labels that are right.


class Confidence:
    def __init__(self) -> None:
        self._bins = np.zeros((3, _BINS))  # Examples, right answers, summed probabilities.
        self._cuts = np.zeros((2, len(_CUTS)))  # Examples, right answers.

    def add(self, probabilities: NDArray[np.float32], right: NDArray[np.bool_]) -> None:
        bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
        cuts = np.searchsorted(_CUTS.astype(np.float32), probabilities, side="right") - 1
        self._bins += [np.bincount(bins, each, _BINS) for each in (None, right, probabilities)]
        self._cuts += [np.bincount(cuts, each, len(_CUTS)) for each in (None, right)]

    def bins(self) -> list[Bin]:
        """Those of equal width that have any examples."""
        rows = self._bins.T.tolist()
        return [Bin(total / size, right / size, int(size)) for size, right, total in rows if size]

    def error(self) -> float:
        """The expected calibration error: the mean gap between probability and accuracy."""
        sizes, right, totals = self._bins
        return share(float(abs(right - totals).sum()), float(sizes.sum()))

    def curve(self) -> list[Point]:
        """From the surest answers to all of them, at about every hundredth of the texts."""
        used = np.flatnonzero(self._cuts[0])[::-1]
        if not len(used):
            return []
        answered, right = self._cuts[:, used].cumsum(axis=1)
        steps = np.arange(1, _CURVE_POINTS + 1) * answered[-1] / _CURVE_POINTS
        points = np.stack([_CUTS[used], answered / answered[-1], right / answered], axis=1)
        return [Point(*row) for row in points[np.unique(np.searchsorted(answered, steps))].tolist()]
