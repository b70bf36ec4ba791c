"""Precision, recall and F1, counted a batch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.labels import LabelIndex
from fasttext_app.ragged import Ragged, row_numbers


@dataclass(frozen=True)
class LabelScore:
    precision: float
    recall: float
    f1: float
    support: int  # The examples that have this label.


@dataclass(frozen=True)
class Evaluation:
    """Scores are fractions. One with nothing to divide by is 0."""

    examples: int
    k: int
    threshold: float
    precision_at_k: float  # Right predictions over all predictions.
    recall_at_k: float  # Right predictions over all true labels.
    macro_f1: float  # The mean F1 of `labels`.
    labels: dict[str, LabelScore]  # Every label that was true or predicted at least once.
    unseen_labels: dict[str, int]  # Labels that the model lacks, and their examples: all misses.

    @property
    def micro_f1(self) -> float:
        precision, recall = self.precision_at_k, self.recall_at_k
        return share(2 * precision * recall, precision + recall)

    def headline(self) -> dict[str, float]:
        """The overall scores, under the names that people see."""
        at = "all" if self.k == -1 else self.k
        return {
            f"P@{at}": self.precision_at_k,
            f"R@{at}": self.recall_at_k,
            "macro F1": self.macro_f1,
        }

    def weakest(self) -> list[tuple[str, LabelScore]]:
        """The labels from the lowest F1 up, and of equals the commonest first."""
        return sorted(self.labels.items(), key=lambda item: (item[1].f1, -item[1].support))


class Tally:
    """Each label's right, made and due predictions. The model has the first `known` of `index`."""

    def __init__(self, index: LabelIndex, known: int, k: int, threshold: float) -> None:
        self.index, self.known, self.k, self.threshold = index, known, k, threshold
        self.examples, self.counts = 0, np.zeros((3, 0), np.int64)

    def add(self, predicted: Ragged, true: Ragged) -> None:
        self.examples += len(true)
        right = predicted.values[are_right(predicted, true)]
        new_labels = len(self.index.names) - self.counts.shape[1]
        self.counts = np.pad(self.counts, ((0, 0), (0, new_labels)))
        for total, labels in zip(self.counts, (right, predicted.values, true.values), strict=True):
            total += np.bincount(labels, minlength=len(total))

    def evaluation(self) -> Evaluation:
        names = self.index.names
        scores = {
            name: LabelScore(share(hits, made), share(hits, due), share(2 * hits, made + due), due)
            for name, (hits, made, due) in zip(names, self.counts.T.tolist(), strict=True)
            if made or due
        }
        hits, made, due = self.counts.sum(axis=1).tolist()
        macro_f1 = share(sum(label.f1 for label in scores.values()), len(scores))
        unseen = {name: scores[name].support for name in names[self.known :] if name in scores}
        overall = share(hits, made), share(hits, due), macro_f1
        return Evaluation(self.examples, self.k, self.threshold, *overall, scores, unseen)


def score(
    results: Iterable[tuple[Ragged, Ragged]],
    index: LabelIndex,
    known: int,
    k: int,
    threshold: float,
) -> Evaluation:
    """Compare batches of predicted and true labels."""
    tally = Tally(index, known, k, threshold)
    for predicted, true in results:
        tally.add(predicted, true)
    return tally.evaluation()


def are_right(predicted: Ragged, true: Ragged) -> NDArray[np.bool_]:
    """For each predicted label, whether its text has it."""
    pairs = [row_numbers(labels) << 32 | labels.values for labels in (predicted, true)]
    return np.isin(pairs[0], pairs[1])


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
