"""Precision, recall and F1, counted a batch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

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


def score(
    results: Iterable[tuple[Ragged, Ragged]],
    index: LabelIndex,
    known: int,
    k: int,
    threshold: float,
) -> Evaluation:
    """Compare batches of predicted and true labels. The model has the first `known` of `index`."""
    examples, counts = 0, np.zeros((3, 0), np.int64)
    for predicted, true in results:
        examples += len(true)
        pairs = [row_numbers(labels) << 32 | labels.values for labels in (predicted, true)]
        right = predicted.values[np.isin(pairs[0], pairs[1])]
        counts = np.pad(counts, ((0, 0), (0, len(index.names) - counts.shape[1])))
        for total, labels in zip(counts, (right, predicted.values, true.values), strict=True):
            total += np.bincount(labels, minlength=len(total))

    scores = {
        name: LabelScore(_share(hits, made), _share(hits, due), _share(2 * hits, made + due), due)
        for name, (hits, made, due) in zip(index.names, counts.T.tolist(), strict=True)
        if made or due
    }
    hits, made, due = counts.sum(axis=1).tolist()
    macro_f1 = _share(sum(label.f1 for label in scores.values()), len(scores))
    unseen = {name: scores[name].support for name in index.names[known:] if name in scores}
    precision, recall = _share(hits, made), _share(hits, due)
    return Evaluation(examples, k, threshold, precision, recall, macro_f1, scores, unseen)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
