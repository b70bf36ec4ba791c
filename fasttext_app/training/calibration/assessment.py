"""Making a model's card. Its score comes from the outputs that calibration has gathered."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from fasttext_app import __version__
from fasttext_app.data.batch import DatasetStats
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.evaluation.drift import ProfileCounts
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.model.card import Assessment, Card, WeakLabel
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.storage.downloads import is_url, shown
from fasttext_app.tasks.task import Task

WEAKEST = 3  # The labels to name.
_MIN_SUPPORT = 5  # With fewer held-out examples, a label's F1 is mostly chance.
_Z_95 = 1.96

Marks = NDArray[np.bool_]  # Texts × labels.


def card_of(dataset: EncodedDataset, teacher: str | None) -> Card:
    """The data's own fingerprint is a sum over its rows, so only a digest of it is shared."""
    digest = hashlib.sha256(f"{len(dataset)} {dataset.fingerprint}".encode()).hexdigest()
    return Card(__version__, len(dataset), digest[:8], teacher=teacher and _public_name(teacher))


def _public_name(teacher: str) -> str:
    """A name on the hub is kept whole. Of a path or a URL, only the last part is."""
    if is_url(teacher):
        return PurePosixPath(shown(teacher).partition("::")[0]).name
    return Path(teacher).name if os.path.lexists(teacher) else teacher


def with_score(
    card: Card, model: Classifier, score: float, count: int, data: DatasetStats, share: float = 1.0
) -> Card:
    """For a model that is not calibrated, and so has only the score of its metric.

    The score is on `count` examples of `data`, after training on this `share` of the rows.
    """
    if count < MIN_EXAMPLES:
        return card
    metric = model.task.metric(model.training)
    margin = _Z_95 * metric.standard_error(score, count)
    baseline = data.targets.baseline()
    held_out = Assessment(metric.name, abs(score), margin, count, baseline, round(share, 2))
    return replace(card, held_out=held_out)


def assess(
    task: Task,
    probabilities: Floats,
    truth: Marks,
    thresholds: list[float],
    known_words: Floats,
    distinct: int,
    by_rank: bool,
) -> Assessment:
    """Score the labels that `predict` would give: by accuracy, or with thresholds by micro F1.

    Args:
        probabilities: Calibrated, for held-out texts × labels.
        known_words: Each text's share of words that its model knew.
        distinct: The texts that have a label, without their copies.
        by_rank: The columns are ranks, not labels, so only the best answer is scored.
    """
    rows = np.arange(len(truth))
    best = probabilities.argmax(axis=1)
    is_f1 = bool(thresholds) and not by_rank
    given = np.zeros_like(truth)
    if is_f1:
        given = probabilities >= np.array(thresholds, np.float32)
        if task.max_labels == 1:
            given &= np.arange(truth.shape[1]) == best[:, None]
    if task.min_labels or not is_f1:
        given[rows, best] = True

    # Both metrics are sum(hits) / sum(tries) over the texts.
    right = given & truth
    hits = right.sum(axis=1)
    tries = (given.sum(axis=1) + truth.sum(axis=1)) / 2 if is_f1 else np.ones(len(truth))
    value = hits.sum() / tries.sum()
    error = np.linalg.norm(hits - value * tries) / tries.sum()
    copies = truth.any(axis=1).sum() / distinct
    margin = max(_Z_95 * error * copies**0.5, 3 / distinct)  # The rule of three, for no mistakes.

    counts = ProfileCounts(task, thresholds, 0 if by_rank else truth.shape[1])
    counts.add(best, probabilities[rows, best], known_words)
    metric = "micro F1" if is_f1 else "P@1" if task.has_thresholds else "accuracy"
    figures = round(float(value), 4), round(float(margin), 4)
    assessment = Assessment(metric, *figures, len(truth), profile=counts.profile())
    if by_rank:
        return assessment
    support = truth.sum(axis=0)
    constant_tries = (len(truth) + support.sum()) / 2 if is_f1 else len(truth)
    baseline = round(float(support.max() / constant_tries), 4)
    weakest = _weakest(right.sum(axis=0), given.sum(axis=0), support)
    return replace(assessment, baseline=baseline, weakest=weakest)


def _weakest(right: np.ndarray, given: np.ndarray, support: np.ndarray) -> list[WeakLabel]:
    """From the lowest F1 up, and of equals the commonest first. Each argument is by label."""
    f1 = 2 * right / np.maximum(given + support, 1)
    order = np.lexsort((-support, f1))
    order = order[(support[order] >= _MIN_SUPPORT) & (f1[order] < 1)][:WEAKEST].tolist()
    return [WeakLabel(at, round(float(f1[at]), 4), int(support[at])) for at in order]
