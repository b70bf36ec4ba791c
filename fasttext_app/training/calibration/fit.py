"""Fitting a model's probabilities, thresholds and precisions to examples that it has not seen."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.evaluation.metrics import MIN_EXAMPLES, CoveragePoint, Reliability
from fasttext_app.losses import SIGMOID, SOFTMAX, loss_named
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.head import Floats, with_odds
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, row_numbers
from fasttext_app.tasks import MULTI_LABEL, OPTIONAL_LABELS, SINGLE_LABEL, Task, true_labels
from fasttext_app.training.calibration.scaling import Scaling, fit_odds, fit_platt, fit_temperature

log = logging.getLogger(__name__)

TOO_FEW = f"Calibrating needs {MIN_EXAMPLES} held-out examples with a label, so it is left out."
_MAX_SCORES = 2**23  # Texts × labels. A larger validation set is sampled.
_MAX_RANKED = 4000  # The texts whose scores are kept by rank, under a sampled softmax.
_BEST_RANKS, _RUNS, _ODDS_RANKS = 64, 128, 16
_FITS = {SOFTMAX: fit_temperature, SIGMOID: fit_platt}


class HeldOutScores(NamedTuple):
    """Texts × labels. Where the scores cannot be rescaled, `outputs` holds probabilities.

    With `spans`, each text's scores are in falling order, and a column stands for so many labels.
    """

    outputs: Floats
    truth: NDArray[np.bool_]
    spans: Floats | None = None


@dataclass(frozen=True)
class Fit:
    scaling: Scaling | None
    calibration: Calibration
    labels: list[str]  # That its thresholds belong to.
    odds: tuple[float, float] | None = None

    def applied_to(self, model: Classifier) -> Classifier:
        """The model may be another than the fitted one, if it was trained in the same way."""
        calibration, task = self.calibration, model.task
        if calibration.thresholds:
            own = dict(zip(self.labels, calibration.thresholds, strict=True))
            usual = float(np.median(calibration.thresholds))
            calibration = replace(calibration, thresholds=[own.get(n, usual) for n in model.labels])
            task = task if task.max_labels > 1 else MULTI_LABEL
        if self.scaling:
            (scale, shift, knee, slope), before = self.scaling, model.head.rescaling
            model = model.rescaled(scale, shift)
            rescaling = before[0] * scale, before[1] * scale + shift
            head = replace(model.head, rescaling=rescaling, bend=(knee, slope), odds=self.odds)
            model = replace(model, head=head)
        return replace(model, calibration=calibration, task=task)


def calibrated(model: Classifier, validation: EncodedDataset, points: int = 1000) -> Classifier:
    parts = [held_out_scores(model, validation)]
    if fit := fit_calibration(model, parts, validation.stats.task, points):
        return fit.applied_to(model)
    log.warning(TOO_FEW)
    return model


def held_out_scores(
    model: Classifier, validation: EncodedDataset, like: Classifier | None = None, threads: int = 1
) -> HeldOutScores:
    """For calibrating `like`, or the model itself. Labels beyond its own count as wrong answers."""
    labels, rescales = len(model.labels), (like or model).head.activation in _FITS
    if loss_named((like or model).training.loss).batched:
        batches = validation.sample_batches(_MAX_RANKED)
        step = max(1, _MAX_SCORES // 4 // labels)
        slices = (each.slice(at, at + step) for each in batches for at in range(0, len(each), step))
        ranked = ordered_map(
            lambda own: _by_rank(model.scores(own.ids), own.targets), slices, threads
        )
        return _joined(list(ranked))
    outputs = model.scores if rescales else model.probabilities
    # The ids are read a batch at a time, since they may not fit in memory.
    parts = [
        HeldOutScores(outputs(batch.ids), model.task.dense_targets(batch.targets, labels))
        for batch in validation.sample_batches(max(1000, _MAX_SCORES // labels))
    ]
    return _joined(parts)


def fit_calibration(
    model: Classifier,
    parts: Sequence[HeldOutScores],
    task: Task = SINGLE_LABEL,
    points: int = 1000,
    keeps_scores: bool = False,
) -> Fit | None:
    """`None` if there are too few examples. The curve of precisions has so many `points`.

    There are thresholds if `task` is multi-label, or if the model may give no label.
    """
    if sum(int(part.truth.any(axis=1).sum()) for part in parts) < MIN_EXAMPLES:
        return None
    (probabilities, truth, spans), scaling, odds = _joined(parts), None, None
    if spans is not None:
        scaling = Scaling() if keeps_scores else fit_temperature(probabilities, truth, spans)
        powers = np.exp((probabilities - probabilities[:, :1]) * np.float32(scaling.scale))
        probabilities = powers / (powers * spans).sum(axis=1, keepdims=True)
        # fastText has no such step, so a model that it could run keeps a plain softmax.
        if not (keeps_scores or model.head.stepped):
            odds = fit_odds(probabilities[:, :_ODDS_RANKS], truth[:, :_ODDS_RANKS])
            probabilities = with_odds(probabilities, *odds) if odds else probabilities
    elif fit := _FITS.get(model.head.activation):
        scaling = Scaling() if keeps_scores else fit(probabilities, truth)
        bias = np.full(truth.shape[1], scaling.shift, np.float32)
        head = replace(model.head.without_weight(), bias=bias, bend=scaling[2:])
        probabilities = head.probabilities(probabilities * np.float32(scaling.scale))
    reliability = Reliability()
    best = np.arange(len(truth)), probabilities.argmax(axis=1)
    reliability.add(probabilities[best], truth[best])
    curve = reliability.precision_coverage(points, MIN_EXAMPLES)
    cuts, precisions = [at.threshold for at in curve], [_cautious(at, len(truth)) for at in curve]
    task = task if model.task.min_labels else model.task
    # Under softmax, labels compete for one unit of probability, so none has its own threshold.
    competing = model.head.activation == SOFTMAX
    thresholds = [] if competing else task.fit_thresholds(probabilities, truth)
    if spans is not None and task.max_labels > 1:
        thresholds = [_shared_threshold(probabilities, truth)] * len(model.labels)
    return Fit(scaling, Calibration(len(truth), cuts, precisions, thresholds), model.labels, odds)


def _by_rank(scores: Floats, targets: Ragged) -> HeldOutScores:
    """The best scores, and then the middle one of each of ever longer runs. It sorts `scores`."""
    count, targets = scores.shape[1], true_labels(targets)
    best = min(_BEST_RANKS, count)
    edges = np.union1d(np.arange(best), np.geomspace(best, count, _RUNS).round()).astype(np.int64)
    known = targets.values < count
    texts = row_numbers(targets)[known]
    own = scores[texts, targets.values[known]]
    scores.sort(axis=1)
    falling, truth = scores[:, ::-1], np.zeros((len(scores), len(edges) - 1), np.bool_)
    truth[texts, (falling[:, edges[1:-1]][texts] >= own[:, None]).sum(axis=1)] = True
    middles = falling[:, (edges[:-1] + edges[1:]) // 2]
    return HeldOutScores(middles, truth, np.diff(edges).astype(np.float32))


def _shared_threshold(by_rank: Floats, truth: NDArray[np.bool_]) -> float:
    """One for all labels, since most are rare. A text's best label is given whatever it is."""
    given = np.where(np.arange(by_rank.shape[1]) == 0, 1, by_rank)
    return OPTIONAL_LABELS.fit_thresholds(given, truth)[0]


def _cautious(point: CoveragePoint, examples: int) -> float:
    """A standard error lower, since the threshold that a user gets is the luckiest of many."""
    error = (point.precision * (1 - point.precision) / (point.coverage * examples)) ** 0.5
    return round(max(0.0, point.precision - error), 6)


def _joined(parts: Sequence[HeldOutScores]) -> HeldOutScores:
    outputs, truth, spans = zip(*parts, strict=True)
    return HeldOutScores(np.concatenate(outputs), np.concatenate(truth), spans[0])
