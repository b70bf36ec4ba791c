"""Fitting a model's probabilities, thresholds and precisions to examples that it has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.evaluation.drift import known_shares
from fasttext_app.evaluation.metrics import MIN_EXAMPLES, CoveragePoint, Reliability
from fasttext_app.frozen import frozen
from fasttext_app.model.card import Assessment
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.head import Floats, with_odds
from fasttext_app.model.rejection import known_weight_shares, sureness
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import row_numbers
from fasttext_app.tasks.classification import dense_labels, task_of_data
from fasttext_app.tasks.losses import SIGMOID, SOFTMAX, TREE, loss_named
from fasttext_app.tasks.nodes import Nodes
from fasttext_app.tasks.targets import true_labels
from fasttext_app.training.calibration.assessment import assess
from fasttext_app.training.calibration.rejection import (
    NO_AIMS,
    Aims,
    fit_rejection,
    with_earlier_strays,
)
from fasttext_app.training.calibration.scaling import Scaling, fit_odds, fit_platt, fit_temperature

_MAX_SCORES = 2**23  # Texts × labels. A larger validation set is sampled.
_MAX_RANKED = 4000  # The texts whose scores are kept by rank, under a sampled softmax.
_BEST_RANKS = 64
_RUNS = 128
_ODDS_RANKS = 16
# With no held-out evidence, a model of this many rows has its scores halved.
_HALF_TRUSTED_ROWS = 40
_MIN_FITTED = 8  # Fewer held-out examples are no evidence at all.
_POOL_SCALE = 0.7  # A pool's targets are sharpened guesses, which make a student too sure.
_FITS = {SOFTMAX: fit_temperature, SIGMOID: fit_platt}
_BY_TEXT = "outputs", "truth", "known_words", "known_weights", "label_free"


class HeldOutScores(NamedTuple):
    """Texts × labels. Where the scores cannot be rescaled, `outputs` holds probabilities.

    With `spans`, each text's scores are in falling order, and a column stands for so many labels.
    """

    outputs: Floats
    truth: NDArray[np.bool_]
    texts: int  # The distinct ones that have a label of the model. Copies are no more evidence.
    known_words: Floats  # Each text's share of words that the model knew.
    known_weights: Floats  # The same by weight, which is what a `Rejection` reads.
    label_free: NDArray[np.bool_]
    spans: Floats | None = None

    def without(self, rows: NDArray[np.bool_]) -> "HeldOutScores":
        """The marked rows must have no label."""
        return self._replace(**{name: getattr(self, name)[~rows] for name in _BY_TEXT})


@frozen
class Fit:
    scaling: Scaling | None
    calibration: Calibration
    labels: list[str]  # That its thresholds belong to.
    odds: tuple[float, float] | None = None
    assessment: Assessment | None = None

    def after_training_on(self, share: float) -> "Fit":
        """The same, if its examples were scored by models of this share of the rows."""
        assessment = self.assessment and replace(self.assessment, trained_share=round(share, 2))
        return replace(self, assessment=assessment)

    def applied_to(self, model: Classifier) -> Classifier:
        """The model with this calibration.

        The model may be another than the fitted one, if it was trained in the same way.
        """
        calibration = self.calibration
        if calibration.thresholds:
            own = dict(zip(self.labels, calibration.thresholds, strict=True))
            usual = float(np.median(calibration.thresholds))
            calibration = replace(calibration, thresholds=[own.get(n, usual) for n in model.labels])
        if self.scaling:
            (scale, shift, knee, slope) = self.scaling
            before = model.head.rescaling
            model = model.rescaled(scale, shift)
            rescaling = before[0] * scale, before[1] * scale + shift
            head = replace(model.head, rescaling=rescaling, bend=(knee, slope), odds=self.odds)
            model = replace(model, head=head)
        if model.card and self.assessment:
            held_out = self.assessment.renumbered(self.labels, model.labels)
            model = replace(model, card=replace(model.card, held_out=held_out))
        return replace(model, calibration=calibration)


def calibrated(
    model: Classifier, validation: EncodedDataset, points: int = 1000, aims: Aims = NO_AIMS
) -> Classifier:
    parts = [held_out_scores(model, validation)]
    return fit_calibration(model, parts, points=points, aims=aims).applied_to(model)


def held_out_scores(
    model: Classifier, validation: EncodedDataset, threads: int = 1
) -> HeldOutScores:
    """For calibrating the model. Labels beyond its own count as wrong answers."""
    labels = len(model.labels)
    if loss_named(model.training.loss).batched and not model.nodes:
        batches = validation.sample_batches(_MAX_RANKED)
        step = max(1, _MAX_SCORES // 4 // labels)
        slices = (each.slice(at, at + step) for each in batches for at in range(0, len(each), step))
        ranked = ordered_map(lambda own: _by_rank(model, own), slices, threads)
        return _joined(list(ranked))
    parts = []
    for batch in held_out_batches(validation, labels):
        truth = dense_labels(batch.labels, labels)
        parts.append(HeldOutScores(_outputs(model, batch), truth, *_of_texts(model, batch, truth)))
    return _joined(parts)


def held_out_outputs(model: Classifier, validation: EncodedDataset) -> Floats:
    """Only the `outputs` of `held_out_scores`, for a model that scores every label."""
    batches = held_out_batches(validation, len(model.labels))
    return np.concatenate([_outputs(model, batch) for batch in batches])


def _outputs(model: Classifier, batch: EncodedBatch) -> Floats:
    rescales = model.head.activation in _FITS
    return model.scores(batch.ids) if rescales else model.probabilities(batch.ids)


def held_out_batches(validation: EncodedDataset, label_count: int) -> Iterator[EncodedBatch]:
    """The examples whose scores are all kept. Their ids may not fit in memory at once."""
    return validation.sample_batches(max(1000, _MAX_SCORES // label_count))


def fit_calibration(
    model: Classifier,
    parts: Sequence[HeldOutScores],
    *,
    points: int = 1000,
    keeps_scores: bool = False,
    has_pool: bool = False,
    aims: Aims = NO_AIMS,
) -> Fit:
    """Fit the probabilities, any thresholds that the model's task has, and any rule to reject by.

    If the model gives every text a label, texts that have none are strays. They count only for that
    rule and for the precisions.

    Args:
        parts: There may be none. With too few examples, the probabilities shrink towards even odds,
            any thresholds are 0.5, and there is no curve of precisions.
        points: The length of that curve.
        keeps_scores: Leave the probabilities as they are, since the model learned soft targets.
        has_pool: The model learned from a teacher's labels, which are no evidence.
    """
    if sum(part.texts for part in parts) < MIN_EXAMPLES:
        return _thin_fit(model, parts, has_pool)
    held_out = _joined(parts)
    strays = _strays(model, held_out)
    typical = held_out.without(strays) if strays.any() else held_out
    by_rank = held_out.spans is not None
    scaling: Scaling | None
    odds = None
    if by_rank:
        scaling, odds, probabilities = _fit_by_rank(model, held_out, strays, keeps_scores)
    else:
        scaling, probabilities = _fit_scaling(model, held_out, typical, keeps_scores)
    calibration = _fit_abstaining(model, held_out, probabilities, strays, aims, points)

    truth = typical.truth
    if strays.any():
        probabilities = probabilities[~strays]
    if by_rank:
        thresholds = model.task.fit_thresholds(probabilities, truth)[:1] * len(model.labels)
    else:
        for_each_label = model.task.metric(model.training).name == "macro F1"
        thresholds = model.task.fit_thresholds(probabilities, truth, for_each_label)
    if model.nodes:
        answers = model.nodes.descend(model.nodes.sums(probabilities))
        probabilities = probabilities * (np.arange(truth.shape[1]) == answers[:, None])
    assessment = assess(
        model.task, probabilities, truth, thresholds, typical.known_words, typical.texts, by_rank
    )
    return Fit(scaling, replace(calibration, thresholds=thresholds), model.labels, odds, assessment)


def _fit_abstaining(
    model: Classifier,
    held_out: HeldOutScores,
    probabilities: Floats,
    strays: NDArray[np.bool_],
    aims: Aims,
    points: int,
) -> Calibration:
    """Any rule to reject by, and the precisions of the texts that it accepts."""
    truth = held_out.truth
    known = held_out.known_weights
    best = np.arange(len(truth)), probabilities.argmax(axis=1)
    highest = probabilities[best]
    correct = truth[best]
    rejection = fit_rejection(aims, highest, known, correct, strays, ~held_out.label_free)
    accepted = np.ones(len(truth), np.bool_)
    if rejection:
        values = sureness(highest, known, rejection.power)
        accepted = values >= np.float32(rejection.least_sureness)
        if (
            strays.any() and rejection.power and not model.nodes
        ):  # A tree falls back by probability.
            rejection = replace(rejection, ranks=True)
            highest = values
    if model.nodes:
        curve = _curve_of_paths(model.nodes, probabilities[accepted], truth[accepted], points)
    else:
        reliability = Reliability()
        reliability.add(highest[accepted], correct[accepted])
        curve = reliability.precision_coverage(points, MIN_EXAMPLES)
    cuts = [point.threshold for point in curve]
    precisions = [_cautious(point, int(accepted.sum())) for point in curve]
    return with_earlier_strays(Calibration(len(truth), cuts, precisions, [], rejection), aims)


def _curve_of_paths(
    nodes: Nodes, probabilities: Floats, truth: NDArray[np.bool_], points: int
) -> list[CoveragePoint]:
    """From the highest threshold down, with the answers that fall back to an ancestor."""
    thresholds = (1 / (1 + np.exp(-np.linspace(10, -6, points)))).round(6)
    answers, right = nodes.counts_by_threshold(probabilities, truth, thresholds)
    rows = zip(thresholds.tolist(), answers.tolist(), right.tolist(), strict=True)
    return [
        CoveragePoint(threshold, count / len(truth), correct / count)
        for threshold, count, correct in rows
        if count >= MIN_EXAMPLES
    ]


def _strays(model: Classifier, held_out: HeldOutScores) -> NDArray[np.bool_]:
    """As in training data, a very few texts with no label are taken for mistakes."""
    marks = held_out.label_free
    task = task_of_data(len(marks), 0, int(marks.sum()), len(model.labels))
    return marks & bool(model.task.min_labels and not task.min_labels)


def _of_texts(
    model: Classifier, batch: EncodedBatch, truth: NDArray[np.bool_]
) -> tuple[int, Floats, Floats, NDArray[np.bool_]]:
    """The fields of `HeldOutScores` from `texts` to `label_free`."""
    return (
        len(set(batch.fingerprints()[truth.any(axis=1)].tolist())),
        known_shares(model, batch.ids),
        known_weight_shares(model.tfidf, batch.ids),
        true_labels(batch.labels).lengths() == 0,
    )


def _fit_scaling(
    model: Classifier, held_out: HeldOutScores, typical: HeldOutScores, keeps_scores: bool
) -> tuple[Scaling | None, Floats]:
    """The `typical` texts' scaling, if the activation has one, and all the probabilities."""
    if (fit := _FITS.get(model.head.activation)) is None:
        return None, held_out.outputs
    scaling = Scaling() if keeps_scores else fit(typical.outputs, typical.truth)
    bias = np.full(held_out.truth.shape[1], scaling.shift, np.float32)
    head = replace(model.head.without_weight(), bias=bias, bend=(scaling.knee, scaling.slope))
    return scaling, head.probabilities(held_out.outputs * np.float32(scaling.scale))


def _fit_by_rank(
    model: Classifier, held_out: HeldOutScores, strays: NDArray[np.bool_], keeps_scores: bool
) -> tuple[Scaling, tuple[float, float] | None, Floats]:
    """`_fit_scaling` for a sampled softmax, with its `Head.odds` too."""
    scores, truth, *_, spans = held_out
    typical = ~strays
    scaling = Scaling() if keeps_scores else fit_temperature(scores[typical], truth[typical], spans)
    powers = np.exp((scores - scores[:, :1]) * np.float32(scaling.scale))
    shares = powers / (powers * spans).sum(axis=1, keepdims=True)
    # With one label a text, the probabilities must sum to 1. And fastText has no such step.
    if model.task.max_labels == 1 or keeps_scores or model.head.stepped:
        return scaling, None, shares
    odds = fit_odds(shares[typical, :_ODDS_RANKS], truth[typical, :_ODDS_RANKS])
    return scaling, odds, with_odds(shares, *odds) if odds else shares


def _thin_fit(model: Classifier, parts: Sequence[HeldOutScores], has_pool: bool) -> Fit:
    """The fewer rows the model has seen, the more its scores shrink. Held-out errors add to it.

    The scores are not shifted, so every text keeps the labels that it had at a threshold of 0.5.
    """
    examples = sum(len(part.truth) for part in parts)
    thresholds = [0.5] * len(model.labels) if model.task.has_thresholds else []
    calibration = Calibration(examples, [], [], thresholds)
    if model.head.activation not in (*_FITS, TREE):
        return Fit(None, calibration, model.labels)
    counts = model.head.label_counts
    rows = examples if counts is None else int(counts.sum())
    scale = (rows + 1) / (rows + 1 + _HALF_TRUSTED_ROWS)
    if has_pool and not model.task.has_thresholds:
        scale = min(scale, _POOL_SCALE)
    if sum(part.texts for part in parts) >= _MIN_FITTED and model.head.activation == SOFTMAX:
        scores, truth, *_, spans = _joined(parts)
        scale = min(scale, fit_temperature(scores, truth, spans).scale)
    return Fit(Scaling(scale), calibration, model.labels)


def _by_rank(model: Classifier, batch: EncodedBatch) -> HeldOutScores:
    """The best scores, and then the middle one of each of ever longer runs."""
    scores = model.scores(batch.ids)
    count = scores.shape[1]
    targets = true_labels(batch.labels)
    best = min(_BEST_RANKS, count)
    edges = np.union1d(np.arange(best), np.geomspace(best, count, _RUNS).round()).astype(np.int64)
    known = targets.values < count
    texts = row_numbers(targets)[known]
    own = scores[texts, targets.values[known]]
    scores.sort(axis=1)
    falling = scores[:, ::-1]
    truth = np.zeros((len(scores), len(edges) - 1), np.bool_)
    truth[texts, (falling[:, edges[1:-1]][texts] >= own[:, None]).sum(axis=1)] = True
    middles = falling[:, (edges[:-1] + edges[1:]) // 2]
    spans = np.diff(edges).astype(np.float32)
    return HeldOutScores(middles, truth, *_of_texts(model, batch, truth), spans)


def _cautious(point: CoveragePoint, examples: int) -> float:
    """Lower a precision by a standard error.

    The threshold that a user gets is the luckiest of many.
    """
    error = (point.precision * (1 - point.precision) / (point.coverage * examples)) ** 0.5
    return round(max(0.0, point.precision - error), 6)


def _joined(parts: Sequence[HeldOutScores]) -> HeldOutScores:
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_TEXT}
    return parts[0]._replace(texts=sum(part.texts for part in parts), **arrays)
