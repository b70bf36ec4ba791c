"""What validation says about a model's probabilities."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """The scaling itself is in the model's weights. Raises `ValueError` if inconsistent."""

    examples: int  # That it was fitted on.
    cuts: list[float]  # Falling probabilities of the best label,
    precisions: list[float]  # and the precision of the answers at or above each.
    thresholds: list[float]  # For multi-label data, each label's. Otherwise empty.

    def __post_init__(self) -> None:
        shares = np.array([*self.cuts, *self.precisions, *self.thresholds], float)
        if len(self.cuts) != len(self.precisions) or not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError("its calibration is inconsistent")
