"""What only the report needs of a classifier. It takes time, so it is counted on request."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fasttext_app.evaluation.label_errors import ErrorCounts, LabelErrors
from fasttext_app.evaluation.metrics import Curve, Reliability, is_correct
from fasttext_app.ragged import Ragged, weights_of


@dataclass(frozen=True)
class Details:
    errors: LabelErrors
    best: Curve  # Of each text's best label,
    ranked: Curve  # of as many labels as the model may give,
    label_free: Curve  # and of the best label of the texts that have none.
    true_labels: int
    answered: int  # The texts that `predict` gives any label.


class DetailCounts:
    def __init__(self) -> None:
        self.errors = ErrorCounts()
        self._curves = Reliability(), Reliability(), Reliability()
        self._true_labels = self._answered = 0

    def add(
        self,
        best: Ragged,
        ranked: Ragged,
        by_default: Ragged,
        true: Ragged,
        known: NDArray[np.bool_],
    ) -> None:
        for curve, labels in zip(self._curves, (best, ranked), strict=False):
            curve.add(weights_of(labels), is_correct(labels, true), known.repeat(labels.lengths()))
        label_free = true.lengths() == 0
        none_right = np.zeros(label_free.sum(), np.bool_)
        self._curves[2].add(weights_of(best)[label_free], none_right, known[label_free])
        self._true_labels += len(true.values)
        self._answered += int((by_default.lengths() > 0).sum())

    def details(self, names: list[str]) -> Details:
        best, ranked, label_free = (each.curve() for each in self._curves)
        errors = self.errors.errors(names)
        return Details(errors, best, ranked, label_free, self._true_labels, self._answered)
