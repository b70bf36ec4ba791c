"""The `blend` solver: SGD and the dual solver, weighted by their scores on held-out examples.

Both models are linear in the same rows, so their sum is one table.

The weight is a mean over all weights, not the best one. On a few hundred rows the best one is
mostly luck.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.model.tables import NO_FOLDING, as_floats, store
from fasttext_app.native.memory import zeros
from fasttext_app.native.threads import ordered_map
from fasttext_app.tasks.task import Task
from fasttext_app.training.calibration.fit import HeldOutScores
from fasttext_app.training.checkpoint import BLEND
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.solvers import dual

# The multiplications in one of the dual solver's passes: if it runs alone, and beside SGD.
MAX_DUAL_WORK = 5e9
MAX_BLEND_WORK = 1.5e9
MAX_EXAMPLES = 20_000  # On more, SGD alone is as accurate.
# With more labels, and fewer examples of each, SGD would double the time and add nothing.
LONG_TAIL_LABELS = 256
LONG_TAIL_EXAMPLES = 4
_SGD_SETTINGS = "epochs", "lr", "output_lr_scale", "margin", "optimizer", "batch_size"
EVEN_SHARE = 0.5
_SHARES = np.linspace(0, 1, 11)
_SOFTNESS = 0.2  # A lead of this share of the average one counts as 73% of a right answer.
_EVIDENCE = 0.5  # The log-odds that one more right answer gives a share.
_ROW_OVERHEAD = 16  # The work of fetching a row.
_CELLS_AT_ONCE = 2**17


def with_solver(dataset: EncodedDataset, job: TrainingJob, has_held_out: bool) -> TrainingJob:
    """The job with the solver that suits the data, if that setting is open."""
    if job.config.training.solver or job.teaching or job.teacher_name or job.lacks(BLEND):
        return job
    solver = _solver_for(dataset, job, has_held_out)
    if solver == "sgd":
        return job
    chosen = job.solved_by(solver)
    settings = job.initializer.settings(chosen.settings, dataset)
    return job if dual.obstacle(dataset, settings, job) else chosen


def _solver_for(dataset: EncodedDataset, job: TrainingJob, has_held_out: bool) -> str:
    if job.dual_share is not None:
        return "blend" if job.dual_share else "sgd"
    stats = dataset.stats
    labels = len(dataset.label_names)
    work = stats.ids * (labels + _ROW_OVERHEAD)
    # Only cross-entropy reproduces the probabilities of soft targets.
    if len(dataset) > MAX_EXAMPLES or work > MAX_DUAL_WORK or stats.soft:
        return "sgd"
    is_long_tail = labels > LONG_TAIL_LABELS and stats.label_counts.mean() < LONG_TAIL_EXAMPLES
    if is_long_tail and all(getattr(job.config.training, name) is None for name in _SGD_SETTINGS):
        return "dual"
    return "blend" if has_held_out and work <= MAX_BLEND_WORK else "sgd"


def best_share(parts: Sequence[Sequence[HeldOutScores]], task: Task, settings: Training) -> float:
    """The dual solver's share of the sum.

    It is the mean of all shares, each weighted by how many right answers it gives. So it stays near
    a half until the held-out examples show that another is better.

    Args:
        parts: For each set of held-out examples, the scores of SGD and of the dual solver.
        task: The blended model's. With its `settings`, it names the metric.
    """
    if not parts:
        return EVEN_SHARE
    first = np.concatenate([sgd.outputs for sgd, _ in parts])
    second = np.concatenate([other.outputs for _, other in parts])
    truth = np.concatenate([sgd.truth for sgd, _ in parts])
    if not task.min_labels:  # Having no label is one more label, whose score is 0.
        first, second = (np.pad(scores, ((0, 0), (0, 1))) for scores in (first, second))
        truth = np.column_stack([truth, ~truth.any(axis=1)])
    counted = truth.any(axis=1) & ~truth.all(axis=1)
    if not counted.any():
        return EVEN_SHARE
    first = first[counted]
    second = second[counted]
    truth = truth[counted]

    weights = np.ones(len(truth))
    if task.metric(settings).name == "macro F1":
        weights = truth @ (1 / truth.sum(axis=0).clip(1))
    if task.min_labels:  # Copies of a text are no more evidence.
        weights *= sum(sgd.texts for sgd, _ in parts) / weights.sum()
    else:
        weights /= weights.mean()
    leads = _best_of(first, second, truth) - _best_of(first, second, ~truth)  # Shares × texts.
    usual = np.abs(leads).mean(axis=1, keepdims=True).clip(1e-30)
    right = np.tanh(leads / (2 * _SOFTNESS * usual)) @ weights / 2
    return round(float(np.average(_SHARES, weights=np.exp(_EVIDENCE * (right - right.max())))), 2)


def _best_of(first: Floats, second: Floats, among: NDArray[np.bool_]) -> Floats:
    """For each share and text, the highest blended score of the marked labels."""
    # A blend lies between its two scores, so few labels can ever be the highest.
    floor = np.where(among, np.minimum(first, second), -np.inf).max(axis=1, keepdims=True)
    rivals = np.flatnonzero(among & (np.maximum(first, second) >= floor))
    starts = np.searchsorted(rivals, np.arange(0, among.size, among.shape[1]))
    start = first.ravel()[rivals]
    change = second.ravel()[rivals] - start
    return np.stack([np.maximum.reduceat(start + s * change, starts) for s in _SHARES.tolist()])


def blended_scores(scores: Sequence[HeldOutScores], share: float | None) -> HeldOutScores:
    """What `blended` would give, from what each of its models gave."""
    if not share:
        return scores[0]
    first, second = scores
    return first._replace(outputs=(1 - share) * first.outputs + share * second.outputs)


def blended(models: Sequence[Classifier], share: float | None, threads: int) -> Classifier:
    """`(1 - share) × the first model's scores + share × the second's`, in the first one's shape.

    The two have the same rows, and a column for each label. With no share there may be only one.
    """
    if not share:
        return models[0]
    first, second = models
    # The second table's columns, as the first output layer would read them.
    rotation = (second.head.weight.T @ np.linalg.pinv(first.head.weight).T).astype(np.float32)
    table = _table_sum(first.tables[0], 1 - share, second.tables[0], share * rotation, threads)
    folded = tuple(
        _table_sum(own, 1 - share, other, share * np.eye(other.shape[1], dtype=np.float32), threads)
        for own, other in zip(first.folded, second.folded, strict=True)
    )
    head = replace(first.head, bias=(1 - share) * first.head.bias + share * second.head.bias)
    return replace(first, tables=(table,), head=head, folded=folded)


def _table_sum(
    first: np.ndarray, scale: float, second: np.ndarray, matrix: Floats, threads: int
) -> np.ndarray:
    """`scale × first + second @ matrix`, in 16 bits if both tables are."""
    total = zeros(first.size, np.result_type(first, second)).reshape(first.shape)
    half = total.dtype == np.float16
    step = max(1, _CELLS_AT_ONCE // first.shape[1])

    def fill(start: int) -> None:
        span = slice(start, start + step)
        cells = as_floats(second[span]) @ matrix
        cells += scale * as_floats(first[span])
        total[span] = store(cells, np.arange(len(cells)), NO_FOLDING, cells.shape[1], half, 1)

    list(ordered_map(fill, range(0, len(first), step), threads))
    return total
