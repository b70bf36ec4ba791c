"""Precision and recall as fastText counts them: a ratio whose denominator is 0 is NaN."""

import math

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.evaluation.metrics import is_correct
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.ragged import Ragged, weights_of

_MISSED = -1.0  # The score of a true label that was not predicted.

Floats = NDArray[np.float64]


class Meter:
    """Counts true and predicted labels, for precision and recall.

    The methods that take a label's name are fastText's, and need `keep_scores`.
    """

    def __init__(self, labels: Vocabulary, keep_scores: bool) -> None:
        self.examples = 0
        self._labels = labels
        self._keep_scores = keep_scores
        self._counts = np.zeros((3, len(labels)), np.int64)  # True positives, predicted, support.
        self._scores = [np.empty((3, 0), np.float32)]  # Label, score, and whether it is true.

    def add(self, predicted: Ragged, true: Ragged) -> None:
        self.examples += len(true)
        correct = is_correct(predicted, true)
        groups = predicted.values[correct], predicted.values, true.values
        self._counts += [np.bincount(group, minlength=len(self._labels)) for group in groups]
        if self._keep_scores:
            missed = true.values[~is_correct(true, predicted)]
            scored = predicted.values, weights_of(predicted).clip(max=1), correct
            for columns in (scored, np.broadcast_arrays(missed, _MISSED, 1)):
                self._scores.append(np.array(columns, np.float32))

    def totals(self) -> tuple[int, float, float]:
        """The number of examples, the precision and the recall."""
        true_positives, predicted, support = self._counts.sum(axis=1).tolist()
        return self.examples, _ratio(true_positives, predicted), _ratio(true_positives, support)

    def by_label(self) -> list[dict[str, float]]:
        return [
            {
                "precision": _ratio(true_positives, predicted),
                "recall": _ratio(true_positives, support),
                "f1score": _ratio(2 * true_positives, predicted + support),
            }
            for true_positives, predicted, support in self._counts.T.tolist()
        ]

    def f1(self, label: str | None = None) -> float:
        """The F1 of one label or of all. It is 0 where it is undefined."""
        counts = self._counts[:, self._index(label)] if label else self._counts.sum(axis=1)
        true_positives, predicted, support = counts.tolist()
        return 2 * true_positives / max(predicted + support, 1)

    def score_vs_true(self, label: str | None) -> tuple[Floats, Floats]:
        """Scores in rising order, and 1 beside each that was given to a true label."""
        table = np.concatenate(self._scores, axis=1)
        _, scores, true = table[:, table[0] == self._index(label)] if label else table
        order = np.lexsort((true, scores))
        return scores[order].astype(np.float64), true[order].astype(np.float64)

    def precision_recall_curve(self, label: str | None = None) -> tuple[Floats, Floats]:
        """A point for each score, falling until recall is full, and then the point (1, 0)."""
        scores, true = (column[::-1] for column in self.score_vs_true(label))
        last_of_equals = np.flatnonzero((np.diff(scores, append=-np.inf) != 0) & (scores >= 0))
        if not len(last_of_equals):
            return np.empty(0), np.empty(0)
        support = self._counts[2, self._index(label)] if label else self._counts[2].sum()
        true_positives = true.cumsum()[last_of_equals]
        points = slice(np.searchsorted(true_positives, support) + 1)
        precision = true_positives / (last_of_equals + 1)
        recall = true_positives / (support or math.nan)
        return np.append(precision[points], 1.0), np.append(recall[points], 0.0)

    def precision_at_recall(self, recall: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0))

    def recall_at_precision(self, precision: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(np.nanmax(recalls[precisions >= precision], initial=0))

    def _index(self, label: str) -> int:
        index = self._labels.place(label)
        if index < 0:
            raise UserError(f"The model has no label {label!r}. Give it with its prefix.")
        return index


def _ratio(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else math.nan
