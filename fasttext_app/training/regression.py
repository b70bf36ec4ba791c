"""What a regression's examples need before an engine sees them."""

from dataclasses import replace

import numpy as np

from fasttext_app.config import Training
from fasttext_app.data.batch import DatasetStats
from fasttext_app.engines.interface import Examples
from fasttext_app.ragged import Ragged, row_sums, weights_of
from fasttext_app.training.defaults import scale_and_shift

_LONGEST_STEP = 1.5  # As a multiple of the error. Beyond 2, each step would enlarge it.


class ValueTargets:
    """Standardises the values, so that one learning rate suits any scale."""

    def __init__(self, settings: Training, stats: DatasetStats) -> None:
        self._deviation, self._mean = scale_and_shift(settings, stats)
        self._lr = settings.lr or 1.0

    def prepared(self, examples: Examples) -> Examples:
        labels = examples.labels
        values = (weights_of(labels).astype(np.float64) - self._mean) / self._deviation
        return self.capped(replace(examples, labels=Ragged(labels.values, labels.offsets, values)))

    def capped(self, examples: Examples) -> Examples:
        """Squared error has no bound on its gradient, so a heavy or long example is capped."""
        squares = (Ragged(b.values, b.offsets, weights_of(b) ** 2) for b in examples.bags)
        steps = self._lr * np.sum([*map(row_sums, squares)], axis=0)
        weights = np.minimum(examples.weights, _LONGEST_STEP / steps.clip(1e-9), dtype=np.float32)
        return replace(examples, weights=weights)
