"""Precision and recall as fastText counts them: a ratio with nothing to divide by is NaN."""

import math

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.ragged import Ragged, row_numbers, weights_of

_MISSED = -1.0  # The score of a true label that was not predicted.

Floats = NDArray[np.float64]


class Meter:
    """The methods that take a label's name are fastText's, and need `keep_scores`."""

    def __init__(self, labels: Vocabulary, keep_scores: bool) -> None:
        self.examples = 0
        self._labels, self._keep_scores = labels, keep_scores
        self._counts = np.zeros((3, len(labels)), np.int64)  # Right, predicted and true.
        self._scores = [np.empty((3, 0), np.float32)]  # Label, score, and whether it is true.

    def add(self, predicted: Ragged, true: Ragged) -> None:
        self.examples += len(true)
        made, due = (row_numbers(labels) << 32 | labels.values for labels in (predicted, true))
        right = np.isin(made, due)
        groups = predicted.values[right], predicted.values, true.values
        self._counts += [np.bincount(own, minlength=len(self._labels)) for own in groups]
        if self._keep_scores:
            missed = true.values[~np.isin(due, made)]
            scored = predicted.values, weights_of(predicted).clip(max=1), right
            for columns in (scored, np.broadcast_arrays(missed, _MISSED, 1)):
                self._scores.append(np.array(columns, np.float32))

    def totals(self) -> tuple[int, float, float]:
        """The number of examples, the precision and the recall."""
        right, made, due = self._counts.sum(axis=1).tolist()
        return self.examples, _ratio(right, made), _ratio(right, due)

    def by_label(self) -> list[dict[str, float]]:
        return [
            {
                "precision": _ratio(right, made),
                "recall": _ratio(right, due),
                "f1score": _ratio(2 * right, made + due),
            }
            for right, made, due in self._counts.T.tolist()
        ]

    def f1(self, label: str | None = None) -> float:
        """Of one label or of all, and 0 where it is undefined."""
        counts = self._counts[:, self._number(label)] if label else self._counts.sum(axis=1)
        right, made, due = counts.tolist()
        return 2 * right / max(made + due, 1)

    def score_vs_true(self, label: str | None) -> tuple[Floats, Floats]:
        """Scores in rising order, and 1 beside each that was given to a true label."""
        table = np.concatenate(self._scores, axis=1)
        _, scores, true = table[:, table[0] == self._number(label)] if label else table
        order = np.lexsort((true, scores))
        return scores[order].astype(np.float64), true[order].astype(np.float64)

    def precision_recall_curve(self, label: str | None = None) -> tuple[Floats, Floats]:
        """A point for each score, falling until recall is full, and then the point (1, 0)."""
        scores, true = (column[::-1] for column in self.score_vs_true(label))
        last_of_equals = np.flatnonzero((np.diff(scores, append=-np.inf) != 0) & (scores >= 0))
        if not len(last_of_equals):
            return np.empty(0), np.empty(0)
        due = self._counts[2, self._number(label)] if label else self._counts[2].sum()
        right = true.cumsum()[last_of_equals]
        points = slice(np.searchsorted(right, due) + 1)
        precision, recall = right / (last_of_equals + 1), right / (due or math.nan)
        return np.append(precision[points], 1.0), np.append(recall[points], 0.0)

    def precision_at_recall(self, recall: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0))

    def recall_at_precision(self, precision: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(np.nanmax(recalls[precisions >= precision], initial=0))

    def _number(self, label: str) -> int:
        number = self._labels.place(label)
        if number < 0:
            raise UserError(f"The model has no label {label!r}. Give it with its prefix.")
        return number


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else math.nan
