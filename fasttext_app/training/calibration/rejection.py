"""Fitting a model's rule for "none of these" to held-out texts. See `model/rejection.py`."""

import numbers
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, checked, option
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.frozen import frozen
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.head import Floats
from fasttext_app.model.predictor import Predictor
from fasttext_app.model.rejection import MAX_POWER, Rejection, sureness

USUAL_POWER = 2.0  # Near the best on validation splits with 2 to 120 labels.
_POWERS = USUAL_POWER, 1.0, MAX_POWER, 0.5, 0.0  # For strays to choose from. The first wins a tie.

Marks = NDArray[np.bool_]


@frozen
class Aims:
    """What the rule should do. With none of these, only stray texts make one."""

    reject: float | None = None  # The share of held-out texts with a label to give none.
    precision: float | None = None
    earlier: Calibration | None = None  # Of a model that this one is made from. Its rule goes on.

    @classmethod
    def of(cls, reject: Any, precision: Any, earlier: Calibration | None) -> "Aims":
        """From a user's arguments."""
        share = checked("reject", reject, str | numbers.Real | None, "a share")
        if isinstance(share, str):
            with suppress(ValueError):
                share = float(share[:-1]) / 100 if share.endswith("%") else float(share)
        if share is not None and (isinstance(share, str) or not 0 <= share < 1):
            raise UserError(
                f"{option('reject')} must be a share such as 5% or 0.05, not {reject!r}."
            )
        if precision is not None:
            if not 0 < checked("precision", precision, numbers.Real, "a fraction") <= 1:
                raise UserError(
                    f"{option('precision')} must be a fraction such as 0.95, not {precision!r}."
                )
            precision = float(precision)
        return cls(share, precision, earlier)

    def like(self, rule: Rejection | None) -> "Aims":
        """With the aims of another model's rule, where these have none.

        A share that strays chose was no aim, and is left for new strays to choose.
        """
        if rule is None:
            return self
        reject = self.reject
        if reject is None and rule.share and not rule.strays:
            reject = rule.share
        return replace(self, reject=reject, precision=self.precision or rule.precision)

    @property
    def are_given(self) -> bool:
        return self.reject is not None or self.precision is not None

    @property
    def earlier_rule(self) -> Rejection | None:
        return self.earlier.rejection if self.earlier else None

    def check_met(self, model: Classifier) -> None:
        """Refuse a model that lacks the rule, or that could not follow it."""
        if self.are_given and not model.rejection:
            raise UserError(
                f"{option('reject')} and {option('precision')} are fitted to {MIN_EXAMPLES} or "
                "more held-out examples with true labels. Give more, or leave those out."
            )
        if model.rejection:
            Predictor(model)


NO_AIMS = Aims()


def fit_rejection(
    aims: Aims,
    probabilities: Floats,
    known_shares: Floats,
    correct: Marks,
    strays: Marks,
    labelled: Marks,
) -> Rejection | None:
    """The arrays have a value for each held-out text.

    Args:
        probabilities: Of the best label.
        correct: Whether that label is right.
        strays: The texts to fit the rule against.
        labelled: The texts that have a label.
    """
    earlier = aims.earlier_rule
    if not (aims.are_given or earlier or strays.any()):
        return None
    power = earlier.power if earlier else USUAL_POWER
    if strays.any():
        by_power = {each: sureness(probabilities, known_shares, each) for each in _POWERS}
        power = max(by_power, key=lambda it: _average_precision(by_power[it], correct))
    values = sureness(probabilities, known_shares, power)

    share = aims.reject
    if share is None and earlier and earlier.share and not (earlier.strays and strays.any()):
        share = earlier.share
    if share is None and strays.any():
        least = _most_accurate_cut(values, correct, strays)
        share = round(float((values[labelled] < np.float32(least)).mean()), 4)
    else:
        least = float(np.quantile(values[labelled], share)) if share else 0.0
    precision = aims.precision or (earlier.precision if earlier else None)
    return Rejection(power, least, share or 0.0, int(strays.sum()), precision)


def with_earlier_strays(calibration: Calibration, aims: Aims) -> Calibration:
    """New examples with no strays cannot tell the precision on traffic that has some."""
    rule = calibration.rejection
    earlier = aims.earlier
    if not (rule and earlier and earlier.rejection) or rule.strays or not earlier.rejection.strays:
        return calibration
    rule = replace(rule, strays=earlier.rejection.strays, ranks=earlier.rejection.ranks)
    return replace(calibration, cuts=earlier.cuts, precisions=earlier.precisions, rejection=rule)


def _average_precision(values: Floats, correct: Marks) -> float:
    """The mean precision of a cut just under each right answer."""
    hits = correct[np.argsort(-values, kind="stable")]
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(precisions[hits].sum() / max(1, hits.sum()))


def _most_accurate_cut(values: Floats, correct: Marks, strays: Marks) -> float:
    """The one that keeps the most right answers and rejects the most strays, counted together."""
    levels = np.unique(values)
    cuts = np.append(0, (levels[1:] + levels[:-1]) / 2)
    rejected, lost = (np.searchsorted(np.sort(values[kind]), cuts) for kind in (strays, correct))
    return float(cuts[np.argmax(rejected - lost)])
