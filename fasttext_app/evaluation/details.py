"""What only the report needs of a classifier. It takes time, so it is counted on request."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.evaluation.label_errors import ErrorCounts, LabelErrors
from fasttext_app.evaluation.metrics import Curve, Reliability, is_correct
from fasttext_app.frozen import frozen
from fasttext_app.ragged import Ragged, weights_of


class Outcome(NamedTuple):
    """What one way of predicting gives, as counts."""

    answered: float  # The texts that get any label.
    answers: float
    correct: float
    flagged: float  # The texts that have no label and get one.


@frozen
class Details:
    errors: LabelErrors
    best: Curve  # Of each text's best label.
    ranked: Curve  # Of as many labels as the model may give.
    label_free: Curve  # Of the best label of the texts that have none.
    sure: Curve  # `best` by sureness, if the model makes its cuts for a precision in that.
    sure_label_free: Curve  # The same for `label_free`.
    true_labels: int
    has_several: bool  # Whether the data is multi-label.
    by_default: Outcome  # Of `predict` with no flags.

    def outcome(self, curve: Curve, threshold: float) -> Outcome:
        """Of the labels of `best` or `ranked` that reach the threshold."""
        answered = self.best.at(threshold)[0]
        flagged = self.label_free.at(threshold)[0]
        return Outcome(answered, *curve.at(threshold), flagged)

    def outcome_by_sureness(self, least: float) -> Outcome:
        answers, correct = self.sure.at(least)
        return Outcome(answers, answers, correct, self.sure_label_free.at(least)[0])


class DetailCounts:
    def __init__(self) -> None:
        self.errors = ErrorCounts()
        self._curves = Reliability(), Reliability(), Reliability()
        self._sure_curves = Reliability(), Reliability()
        self._true_labels = 0
        self._by_default = np.zeros(len(Outcome._fields), np.int64)

    def add(
        self,
        best: Ragged,
        ranked: Ragged,
        by_default: Ragged,
        true: Ragged,
        known: NDArray[np.bool_],
        sureness: NDArray[np.float32] | None,
    ) -> None:
        for curve, labels in zip(self._curves, (best, ranked), strict=False):
            curve.add(weights_of(labels), is_correct(labels, true), known.repeat(labels.lengths()))
        label_free = true.lengths() == 0
        none_right = np.zeros(label_free.sum(), np.bool_)
        self._curves[2].add(weights_of(best)[label_free], none_right, known[label_free])
        if sureness is not None:
            self._sure_curves[0].add(sureness, is_correct(best, true), known)
            self._sure_curves[1].add(sureness[label_free], none_right, known[label_free])
        self._true_labels += len(true.values)
        answered = by_default.lengths() > 0
        correct = is_correct(by_default, true)
        flagged = answered & label_free
        self._by_default += [answered.sum(), len(correct), correct.sum(), flagged.sum()]

    def details(self, names: list[str], has_several: bool) -> Details:
        best, ranked, label_free = (each.curve() for each in self._curves)
        sure, sure_label_free = (each.curve() for each in self._sure_curves)
        errors = self.errors.errors(names)
        by_default = Outcome(*self._by_default.tolist())
        return Details(
            errors,
            best,
            ranked,
            label_free,
            sure,
            sure_label_free,
            self._true_labels,
            has_several,
            by_default,
        )
