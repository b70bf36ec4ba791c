"""What a model is asked to do. A task owns its targets, metric, thresholds and default output."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.losses import loss_named
from fasttext_app.ragged import Ragged, compress, row_numbers, row_sums

MULTI_LABEL_SHARE = 0.01  # If fewer examples have several labels, those are taken for mistakes.
LABEL_FREE_SHARE = 0.01  # So are those with no label, if they are also fewer than a usual label's.
_MIN_SUPPORT = 20  # Fewer examples than this say little about a label.
_GRID = np.linspace(0.02, 1, 99)  # The thresholds to choose from.


@dataclass(frozen=True)
class Metric:
    """The attribute of an `Evaluation` that early stopping and tuning optimise."""

    name: str  # As people see it.
    attribute: str
    greater_is_better: bool = True  # Then it is a share. Otherwise it is an error.

    def score(self, evaluation: Any) -> float:
        """Higher is better, as with scikit-learn's scorers."""
        value = attrgetter(self.attribute)(evaluation)
        return value if self.greater_is_better else -value

    def noise(self, score: float, examples: int) -> float:
        """About the standard error of the difference between two models on the same examples."""
        deviation = (score * (1 - score)) ** 0.5 if self.greater_is_better else abs(score) / 2
        return 0.5 * deviation / max(examples, 1) ** 0.5


class Task:
    """Single-label classification. Other tasks override what differs."""

    name = "single_label"
    default_loss = "softmax"
    numeric = False
    min_labels = max_labels = 1  # That `predict` gives a text by default, under thresholds.
    metrics: ClassVar = {
        None: Metric("P@1", "precision_at_k"),
        "precision": Metric("P@1", "precision_at_k"),
        "macro_f1": Metric("macro F1", "macro_f1"),
    }

    @property
    def has_thresholds(self) -> bool:
        """Whether a text's labels are those that pass thresholds, and not just the best one."""
        return self.min_labels != self.max_labels

    def metric(self, settings: Training) -> Metric:
        """A user who balances the classes cares about the small ones."""
        default = "macro_f1" if settings.class_weights == "balanced" else None
        return self.metrics[settings.metric or default]

    def dense_targets(self, targets: Ragged, label_count: int) -> NDArray[np.bool_]:
        """Texts × labels. Labels beyond the model's own are left out."""
        targets = true_labels(targets)
        dense, known = np.zeros((len(targets), label_count), np.bool_), targets.values < label_count
        dense[row_numbers(targets)[known], targets.values[known]] = True
        return dense

    def fit_thresholds(
        self, probabilities: np.ndarray, truth: NDArray[np.bool_], for_each_label: bool = False
    ) -> list[float]:
        """A threshold for each column, from held-out texts × labels. They may all be the same."""
        return []


class MultiLabel(Task):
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
    metrics: ClassVar = Task.metrics | {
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


class Regression(Task):
    """It has one label. A target's weight is the true value, and a prediction's is the model's."""

    name = "regression"
    default_loss = "regression"
    numeric = True
    metrics: ClassVar = {None: Metric("RMSE", "rmse", greater_is_better=False)}


SINGLE_LABEL = Task()
MULTI_LABEL = MultiLabel()
OPTIONAL_LABEL = OptionalLabel()
OPTIONAL_LABELS = OptionalLabels()
REGRESSION = Regression()
_ALL = SINGLE_LABEL, MULTI_LABEL, OPTIONAL_LABEL, OPTIONAL_LABELS, REGRESSION
TASKS = {task.name: task for task in _ALL}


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


def true_labels(targets: Ragged, at_least_one: bool = False) -> Ragged:
    """Soft targets as hard ones: each row's likeliest label, and any other over 0.5.

    A row whose probabilities sum to under 0.5 has none, unless `at_least_one`.
    """
    if targets.weights is None:
        return targets
    true, rows = targets.weights > 0.5, row_numbers(targets)
    true[np.lexsort((-targets.weights, rows))[targets.offsets[:-1][targets.lengths() > 0]]] = True
    true &= at_least_one | (row_sums(targets) >= 0.5)[rows]
    return compress(Ragged(targets.values, targets.offsets), true)


def multi_label_rows(targets: Ragged) -> int:
    """How many rows have several labels, or probabilities whose sum is far from 1."""
    sums = row_sums(targets)
    return int(((sums > 1.1) | ((sums > 0) & (sums < 0.5))).sum())


def label_free_rows(targets: Ragged) -> int:
    return int((row_sums(targets) == 0).sum())


def task_of_data(
    examples: int, with_several_labels: int, label_free: int = 0, label_count: int = 1
) -> Task:
    """A few stray rows, with several labels or with none, do not change the task."""
    labelled = examples - label_free
    several = with_several_labels > 0 and with_several_labels >= MULTI_LABEL_SHARE * labelled
    half_a_label = max(_MIN_SUPPORT, labelled / max(label_count, 1) / 2)
    are_strays = label_count > 1 and label_free < min(LABEL_FREE_SHARE * examples, half_a_label)
    return _task_with(none=label_free > 0 and not are_strays, several=several)


def task_for(settings: Training, of_data: Task, with_several_labels: int) -> Task:
    """The task of a model that is trained with these settings."""
    if settings.numeric:
        return REGRESSION
    if loss_named(settings.loss).multi_label and of_data is SINGLE_LABEL:
        # The user chose this loss, so even a few rows with several labels are meant.
        return _task_with(none=False, several=with_several_labels > 0)
    if loss_named(settings.loss).multi_label:
        return of_data
    return _task_with(none=False, several=of_data.max_labels > 1)  # Only `ova` learns "none".


def widest(first: Task, second: Task) -> Task:
    """The task that allows a text as few labels as either does, and as many."""
    none = not (first.min_labels and second.min_labels)
    return _task_with(none, several=max(first.max_labels, second.max_labels) > 1)


def _task_with(none: bool, several: bool) -> Task:
    if none:
        return OPTIONAL_LABELS if several else OPTIONAL_LABEL
    return MULTI_LABEL if several else SINGLE_LABEL


def implied_task(settings: Training, has_thresholds: bool) -> Task:
    """The task of a model whose file does not name one."""
    if settings.numeric:
        return REGRESSION
    return MULTI_LABEL if has_thresholds or loss_named(settings.loss).multi_label else SINGLE_LABEL
