"""Which labels to give a text: the best `k`, those over fitted thresholds, or none if unsure."""

from dataclasses import dataclass

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.model.calibration import Calibration
from fasttext_app.model.classifier import Classifier, check_ranking
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, weights_of

MOST_FITTED_LABELS = 32


@dataclass(frozen=True)
class Choice:
    k: int
    threshold: float
    fitted: np.ndarray | None = None  # Each label's own threshold.

    @classmethod
    def of(
        cls, model: Classifier, k: int | None, threshold: float | None, precision: float | None
    ) -> "Choice":
        """With nothing asked for, use the model's fitted thresholds, or give its best label."""
        calibration = model.calibration
        if precision is not None:
            if k not in (None, 1) or threshold is not None:
                raise UserError("precision chooses the threshold, for one label. Give it alone.")
            return cls(1, _cut_for(calibration, precision))
        if k is None and threshold is None and calibration and calibration.thresholds:
            return cls(MOST_FITTED_LABELS, 0.0, np.array(calibration.thresholds, np.float32))
        choice = cls(1 if k is None else k, threshold or 0.0)
        check_ranking(choice.k, choice.threshold)
        return choice

    def trim(self, ranked: Ragged) -> Ragged:
        """Of labels ranked by `k` and `threshold`, the best and those over their own thresholds."""
        if self.fitted is None:
            return ranked
        kept = weights_of(ranked) >= self.fitted[ranked.values]
        kept[ranked.offsets[:-1][ranked.lengths() > 0]] = True
        offsets = offsets_of(kept)[ranked.offsets]
        return Ragged(ranked.values[kept], offsets, weights_of(ranked)[kept])


def _cut_for(calibration: Calibration | None, precision: float) -> float:
    """The lowest probability whose answers reached this precision in validation."""
    if not 0 < precision <= 1:
        raise UserError(f"precision must be a fraction such as 0.95, not {precision!r}.")
    if calibration is None:
        raise UserError(
            "The model is not calibrated, so it cannot aim at a precision. Train it with --valid, "
            "and without --refit."
        )
    pairs = zip(calibration.cuts, calibration.precisions, strict=True)
    reaching = [cut for cut, reached in pairs if reached >= precision]
    if not reaching:
        best = int(1000 * max(calibration.precisions, default=0)) / 1000
        raise UserError(
            f"The model never reaches a precision of {precision:g} on its {calibration.examples:,} "
            f"validation examples. Ask for {best:g} or less, or train on more data."
        )
    return min(reaching)
