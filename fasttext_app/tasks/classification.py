"""Classification: a text has one label, several, or possibly none."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import ArgumentTypeError, UserError, option
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import Ragged, row_numbers, weights_of
from fasttext_app.tasks.losses import Loss
from fasttext_app.tasks.questions import LabelQuestion
from fasttext_app.tasks.statistics import LabelStats
from fasttext_app.tasks.targets import Labels, true_labels
from fasttext_app.tasks.task import Floats, Metric, Prediction, Question, Rule, Task

MULTI_LABEL_SHARE = 0.01  # If fewer examples have several labels, those are taken for mistakes.
# If fewer examples have no label, and fewer than a usual label has, those are taken for mistakes.
LABEL_FREE_SHARE = 0.01
_MIN_LABEL_FREE = 3  # One or two are strays in small data too, unless they are 5% of it.
_MIN_SUPPORT = 20  # Fewer examples than this say little about a label.
_GRID = np.linspace(0.02, 1, 99)  # The thresholds to choose from.
FAIR_PROBABILITY = 0.5  # Under `precision`, an answer must be likelier right than wrong.
MAX_LABELS_PER_TEXT = 16  # A text keeps at most this many soft targets.
MIN_PROBABILITY = 0.01  # A less likely label is dropped from its targets.
SHARPENING = 3  # The power that probabilities are raised to, before they are normalised again.


class Classification(Task):
    """A text gets its best label. The subclasses override what differs."""

    name = "single_label"
    default_loss = "softmax"
    targets = Labels
    gives = "only vectors"
    metrics: ClassVar = {
        None: Metric("P@1", "precision_at_k"),
        "precision": Metric("P@1", "precision_at_k"),
        "macro_f1": Metric("macro F1", "macro_f1"),
    }
    abstains = True
    calibrates = True
    columns: ClassVar = {"label": pa.string(), "probability": pa.float64()}
    score_range = 0, 1
    prediction = Prediction
    fields: ClassVar[tuple[str, ...]] = "labels", "probabilities"
    tensor_name = "probabilities"

    def for_data(self, stats: LabelStats, loss: Loss | None = None) -> "Classification":
        needed = task_of_data(
            stats.examples, stats.multi_label, stats.label_free, len(stats.totals)
        )
        if loss is None:
            return needed
        if not loss.multi_label:  # Only `ova` learns "none".
            return _task_with(none=False, several=needed.max_labels > 1)
        if needed == SINGLE_LABEL:  # The user chose this loss, so even a few such rows are meant.
            return _task_with(none=False, several=stats.multi_label > 0)
        return needed

    def continuing(self, earlier: Task, loss: Loss) -> Task:
        """It allows a text as many labels as either task does, and if the loss can, as few."""
        none = loss.multi_label and not (self.min_labels and earlier.min_labels)
        return _task_with(none, several=max(self.max_labels, earlier.max_labels) > 1)

    def suits(self, loss: Loss, output_count: int) -> bool:
        return loss.task == SINGLE_LABEL.name

    def check_teacher(self, output_count: int, has_rows: bool, has_label_names: bool) -> None:
        if output_count == 1:
            raise UserError(
                "This teacher gives one score, not labels. To learn it, pass "
                f"{option(loss='regression')}."
            )

    def check_question(self, has_names: bool, has_rubric: bool, has_rows: bool) -> None:
        if not (has_names or has_rows):
            raise UserError(
                f"The language model must know the labels. Give {option('label_names')}, or "
                "labelled rows."
            )

    def question(self, names: Mapping[str, str], known: Sequence[Any]) -> Question:
        return LabelQuestion(names, known)

    def activated(self, scores: Floats) -> Floats:
        if self.has_thresholds:
            return (1 + np.tanh(scores / 2)) / 2
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def soft_targets(self, outputs: Floats) -> Labels:
        """Each text's likeliest labels. The first is always kept, and is never quite 0."""
        labels = np.argsort(-outputs, axis=1, kind="stable")[:, :MAX_LABELS_PER_TEXT]
        values = np.take_along_axis(outputs, labels, axis=1).clip(1e-6, 1)
        if not self.has_thresholds:
            values = values**SHARPENING / (values**SHARPENING).sum(axis=1, keepdims=True)
        kept = (values >= MIN_PROBABILITY) | (np.arange(labels.shape[1]) == 0)
        offsets = arrow.offsets_of(kept.sum(axis=1))
        return Labels(Ragged(labels[kept].astype(np.int32), offsets, values[kept]))

    def score_of(self, scores: Floats, true: Labels) -> float:
        truth = dense_labels(true, scores.shape[1])
        return float(truth[np.arange(len(truth)), scores.argmax(axis=1)].mean())

    def rule(
        self,
        model: Any,
        k: int | None,
        threshold: float | None,
        precision: float | None,
        labels: Sequence[str],
    ) -> Rule:
        most = 1 if k is None else k
        least = 0.0 if threshold is None else threshold
        check_ranking(most, least)
        least = float(least)
        if precision is not None:
            if most != 1 or threshold is not None or labels:
                raise UserError("precision chooses the threshold, for one label. Give it alone.")
            return _rule_for(model.calibration, precision)
        if k is not None:
            return Rule(k, least, least > 0)
        if threshold is not None:
            return Rule(-1 if self.max_labels > 1 else 1, least, True)
        if model.rejection and model.rejection.precision:
            return _rule_for(model.calibration, model.rejection.precision)
        if model.thresholds is None:
            return Rule(1, 0.0, True)
        lowest, highest = model.threshold_range
        own = model.thresholds if highest > lowest else None
        return Rule(self.max_labels, lowest, True, self.min_labels > 0, own)

    def answers(self, given: Ragged) -> Labels:
        return Labels(given)

    def labels(self, outputs: Sequence[str]) -> list[str]:
        return list(outputs)

    def require_labels(self, problem: str) -> None:
        pass

    def probability(self, output: float) -> float:
        return output

    def one_prediction(self, names: list[str], outputs: list[float]) -> Prediction:
        return Prediction(names, outputs)

    def predictions(self, answers: Labels, names: Sequence[str]) -> list[Prediction]:
        labels = [names[number] for number in answers.values.tolist()]
        probabilities = weights_of(answers).tolist()
        bounds = answers.offsets.tolist()
        spans = map(slice, bounds, bounds[1:])
        return [Prediction(labels[span], probabilities[span]) for span in spans]

    def best_columns(
        self, names: pa.Array, best: NDArray[np.int32], scores: np.ndarray
    ) -> list[pa.Array]:
        return [pc.take(names, arrow.from_numpy(best.clip(0))), arrow.from_numpy(scores)]

    def tensor_shape(self, output_count: int) -> list[int]:
        return [output_count]


class MultiLabel(Classification):
    """A text gets its best label, and any others that pass their thresholds."""

    name = "multi_label"
    default_loss = "ova"
    max_labels = 32

    def fit_thresholds(
        self, probabilities: np.ndarray, truth: NDArray[np.bool_], for_each_label: bool = False
    ) -> list[float]:
        """The one with the best micro F1, or each label's with its own best F1.

        A threshold of 1 leaves the best label alone, so the shared one never does worse than that.
        """
        given = probabilities.copy()
        given[np.arange(len(given)), given.argmax(axis=1)] = 1
        predicted, correct = _counts_by_threshold(given, truth)
        support = truth.sum(axis=0)
        shared = _GRID[_best_step(correct.sum(axis=1), predicted.sum(axis=1), support.sum())]
        if not for_each_label:
            return [round(float(shared), 6)] * truth.shape[1]
        f1 = correct / (predicted + support + 1e-9)
        own = _GRID[np.argmax(f1 - 1e-6 * abs(_GRID - shared)[:, None], axis=0)]
        return np.where(support >= _MIN_SUPPORT, own, shared).round(6).tolist()


class OptionalLabels(MultiLabel):
    """Multi-label data in which some texts have no label at all."""

    name = "optional_labels"
    min_labels = 0
    metrics: ClassVar = Classification.metrics | {
        None: Metric("micro F1", "predicted.micro_f1"),
        "macro_f1": Metric("macro F1", "predicted.macro_f1"),
    }

    def fit_thresholds(
        self, probabilities: np.ndarray, truth: NDArray[np.bool_], for_each_label: bool = False
    ) -> list[float]:
        """The one with the best micro F1. Each label's own would flag more clean texts."""
        predicted, correct = _counts_by_threshold(probabilities, truth)
        step = _best_step(correct.sum(axis=1), predicted.sum(axis=1), truth.sum())
        return [round(float(_GRID[step]), 6)] * truth.shape[1]


class OptionalLabel(OptionalLabels):
    """Each text has one label or none."""

    name = "optional_label"
    max_labels = 1

    def fit_thresholds(
        self, probabilities: np.ndarray, truth: NDArray[np.bool_], for_each_label: bool = False
    ) -> list[float]:
        """The one with the best F1, where only a label for a label-free text is a false alarm.

        Withholding a wrong label from a text that has another mends nothing. So the fewer texts
        have no label, the fewer get none.
        """
        best = np.arange(len(truth)), probabilities.argmax(axis=1)
        counted = truth[best] | ~truth.any(axis=1)
        predicted, correct = _counts_by_threshold(
            probabilities[best][counted, None], truth[best][counted, None]
        )
        step = _best_step(correct[:, 0], predicted[:, 0], truth.sum())
        return [round(float(_GRID[step]), 6)] * truth.shape[1]


SINGLE_LABEL = Classification()
MULTI_LABEL = MultiLabel()
OPTIONAL_LABEL = OptionalLabel()
OPTIONAL_LABELS = OptionalLabels()


def dense_labels(targets: Ragged, label_count: int) -> NDArray[np.bool_]:
    """Texts × labels. Labels beyond the model's own are left out."""
    targets = true_labels(targets)
    dense = np.zeros((len(targets), label_count), np.bool_)
    known = targets.values < label_count
    dense[row_numbers(targets)[known], targets.values[known]] = True
    return dense


def task_of_data(
    examples: int, with_several_labels: int, label_free: int = 0, label_count: int = 1
) -> Classification:
    """A few stray rows, with several labels or with none, do not change the task."""
    labelled = examples - label_free
    several = with_several_labels > 0 and with_several_labels >= MULTI_LABEL_SHARE * labelled
    half_a_label = max(_MIN_SUPPORT, labelled / max(label_count, 1) / 2)
    few = max(LABEL_FREE_SHARE * examples, min(_MIN_LABEL_FREE, examples / _MIN_SUPPORT))
    are_strays = label_count > 1 and label_free < min(few, half_a_label)
    return _task_with(none=label_free > 0 and not are_strays, several=several)


def _task_with(none: bool, several: bool) -> Classification:
    if none:
        return OPTIONAL_LABELS if several else OPTIONAL_LABEL
    return MULTI_LABEL if several else SINGLE_LABEL


def check_ranking(k: int, threshold: float) -> None:
    # The plain type comes first: an abstract one takes a tenth of the time of labelling a text.
    if not (is_whole := isinstance(k, (int, numbers.Integral))) or (k < 1 and k != -1):
        error = UserError if is_whole else ArgumentTypeError
        raise error(f"k must be 1 or more, or -1 for every label, not {k!r}.")
    if not (is_real := hasattr(threshold, "__float__")) or not 0 <= threshold <= 1:
        error = UserError if is_real else ArgumentTypeError
        raise error(f"threshold must be a probability from 0 to 1, not {threshold!r}.")


def _rule_for(calibration: Any, precision: float) -> Rule:
    """With the lowest cut whose answers reached this precision in validation.

    The precision is a mean, in which sure answers make up for hopeless ones. So there is a floor.
    """
    if not (is_real := hasattr(precision, "__float__")) or not 0 < precision <= 1:
        error = UserError if is_real else ArgumentTypeError
        raise error(f"precision must be a fraction such as 0.95, not {precision!r}.")
    if calibration is None or not calibration.cuts:
        raise UserError(
            "The model is not calibrated, so it cannot aim at a precision. Train it again, on 20 "
            f"examples or more and without {option(calibrate=False)}."
        )
    pairs = zip(calibration.cuts, calibration.precisions, strict=True)
    cuts = [threshold for threshold, reached in pairs if reached >= precision]
    if not cuts:
        best = int(1000 * max(calibration.precisions, default=0)) / 1000
        raise UserError(
            f"The model never reaches a precision of {precision:g} on its {calibration.examples:,} "
            f"held-out examples. Ask for {best:g} or less, or train on more data."
        )
    cut = min(cuts)
    if calibration.rejection and calibration.rejection.ranks:  # Its own cut is the floor.
        return Rule(1, cut, True, least_sureness=cut)  # No sureness is above its probability.
    return Rule(1, max(cut, min(FAIR_PROBABILITY, float(precision))), True)


def _counts_by_threshold(
    probabilities: np.ndarray, truth: NDArray[np.bool_]
) -> tuple[np.ndarray, np.ndarray]:
    """The answers that reach each threshold, and the right ones. Both are `_GRID` × labels."""
    rows, labels = np.nonzero(probabilities >= _GRID[0])
    steps = np.searchsorted(_GRID, probabilities[rows, labels], "right") - 1
    shape = len(_GRID), truth.shape[1]
    cells = steps * truth.shape[1] + labels
    predicted, correct = (
        np.bincount(cells, weights, np.prod(shape)).reshape(shape)[::-1].cumsum(axis=0)[::-1]
        for weights in (None, truth[rows, labels])
    )
    return predicted, correct


def _best_step(correct: np.ndarray, predicted: np.ndarray, support: int) -> int:
    """The place in `_GRID` with the best F1. Of equals, the nearest to even odds."""
    return int(np.argmax(correct / (predicted + support + 1e-9) - 1e-6 * abs(_GRID - 0.5)))
