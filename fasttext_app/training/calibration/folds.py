"""Which rows to hold out for calibration when there is no validation data.

The run itself learns from every row. On small data, further models learn from the folds of a
cross-validation. On large data there is one such model, which learns from a sample.

The work that this may add is counted, not timed. A run then gives the same model on a slow machine
and a fast one.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from fasttext_app.config import Runtime, Training
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.splits import FOLDS, HoldOut, folds, hold_out
from fasttext_app.engines.choice import choose_runtime
from fasttext_app.frozen import frozen
from fasttext_app.native.threads import map_meanwhile
from fasttext_app.training.calibration.held_out import HeldOut
from fasttext_app.training.defaults import MANY_LABELS
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.solvers import Solution
from fasttext_app.training.solvers.blend import LONG_TAIL_LABELS
from fasttext_app.training.solvers.sgd import example_work, run_work

WORK_SHARE = 0.3  # Calibrating may add this share of the run's own work.
SMALL_WORK = 6e9  # What it may add to any run, in multiplications. That is about a second.
HELD_OUT_TARGET = 5000  # Folds are added until they have held out this many examples.
SCORED_TARGET = 1500  # Enough for a score, if there is nothing to calibrate.
STUDENT_HELD_OUT_TARGET = 500  # Lower, since teaching each fold takes several seconds.
MAX_TRAINED = 500_000  # The examples that a fold learns from.
_MAX_TAUGHT = 20_000  # On more rows, a student's one fold learns from a sample.
_TRAINED_SHARE = 1 - 1 / FOLDS
_MAX_RUNS_AT_ONCE = 4
_SIDE_BY_SIDE_BYTES = 2**31  # With a smaller memory budget, runs train one at a time.
_ID_WORK = 200  # To weight an id.
_CELL_WORK = 8  # To allocate a cell of the table.
_FOLD_WORK = 2e8  # To start a run.


@frozen
class Folds:
    sample: EncodedDataset  # The rows that are divided.
    count: int
    held_share: float  # Of the sample, in each fold.
    trained_share: float  # Of all the data, that each fold learns from.

    def hold_outs(self, seed: int) -> Iterator[HoldOut]:
        # Among many labels a new text often has an unseen one, so held-out texts must too.
        # If most examples are their label's only one, they are taken for a list of all the labels.
        counts = self.sample.stats.label_counts
        is_list = 2 * np.count_nonzero(counts == 1) > len(self.sample)
        keeps_labels = len(counts) <= (MANY_LABELS if is_list else LONG_TAIL_LABELS)
        return folds(self.sample, seed, self.count, self.held_share, keeps_labels)

    def job_like(
        self, job: TrainingJob, settings: Training, limits: Runtime, epochs: int | None
    ) -> TrainingJob:
        """The job for training a fold like a run that has had these `epochs`.

        A fold has the run's own settings, and its share of any limit on steps or time.
        """
        runtime = replace(
            limits,
            shortlist=False,
            steps=limits.steps and math.ceil(limits.steps * self.trained_share),
            seconds=limits.seconds and max(0.001, limits.seconds * self.trained_share),
        )
        config = replace(job.settings, training=settings, runtime=runtime)
        teaching = job.teaching.for_folds() if job.teaching else None
        last_epoch = epochs if not (limits.steps or limits.seconds) else job.last_epoch
        return replace(
            job.in_background(),
            config=config,
            teaching=teaching,
            last_epoch=last_epoch,
            dual_share=0.0,  # Each solver is scored alone, so a sum of the tables would be wasted.
        )


class CrossValidation(ExitStack):
    """Trains and assesses a run's folds, if it has any. Leaving the `with` block stops them."""

    def __init__(
        self,
        folds: Folds | None,
        job: TrainingJob,
        assess: Callable[[EncodedDataset, HoldOut, TrainingJob], HeldOut],
    ) -> None:
        super().__init__()
        self._folds = folds
        self._job = job
        self._assess = assess
        self._results: Callable[[], list[HeldOut]] | None = None

    def start(self, helpers: int, settings: Training) -> None:
        """Start the folds on `helpers` other threads, if there are any. See `share_cores`."""
        job = self._job
        if helpers:
            self._results = self._started(helpers, settings, job.config.runtime, job.last_epoch)

    def finish(self, run: Solution) -> list[HeldOut]:
        """Train the folds that are left. If none has started, they follow the finished `run`."""
        if not self._folds:
            return []
        results = self._results or self._started(0, run.model.training, run.runtime, run.epochs)
        return self._job.group.broadcast(results)

    def _started(
        self, helpers: int, settings: Training, runtime: Runtime, epochs: int | None
    ) -> Callable[[], list[HeldOut]]:
        folds = self._folds
        assert folds
        job = folds.job_like(self._job, settings, runtime, epochs)

        def assess(held: HoldOut) -> HeldOut:
            return self._assess(folds.sample, held, job)

        return self.enter_context(map_meanwhile(assess, folds.hold_outs(settings.seed), helpers))


def share_cores(
    dataset: EncodedDataset, job: TrainingJob, folds: Folds | None
) -> tuple[TrainingJob, int]:
    """The job with its share of the threads, and how many folds train beside it.

    On small data, threads that share a model hold each other up, and much of a run takes only one.
    So the run and its folds train side by side.
    """
    if not folds or job.threads == 1 or job.teaching or job.group.size > 1:
        return job, 0
    if job.budget < _SIDE_BY_SIDE_BYTES or _affordable_runs(dataset, job) < _TRAINED_SHARE:
        return job, 0
    settings = job.initializer.settings(job.settings, dataset)
    runtime = choose_runtime(job.config.runtime, settings, _step_work(dataset, job))
    if runtime.engine != "numba":
        return job, 0
    assert runtime.threads
    runs = min(1 + folds.count, job.threads, _MAX_RUNS_AT_ONCE)
    runtime = replace(runtime, threads=max(1, runtime.threads // runs))
    return replace(job, config=replace(job.config, runtime=runtime)), runs - 1


def plan_folds(dataset: EncodedDataset, job: TrainingJob, target: int = HELD_OUT_TARGET) -> Folds:
    """Choose as many folds as are worth their work, until they hold out `target` examples.

    The work is counted, not timed, so that runs repeat.
    """
    examples = len(dataset)
    if job.teaching and examples <= _MAX_TAUGHT:
        count = math.ceil(FOLDS * STUDENT_HELD_OUT_TARGET / examples)
        return Folds(dataset, min(FOLDS, count), 1 / FOLDS, _TRAINED_SHARE)
    runs = WORK_SHARE if job.teaching else _affordable_runs(dataset, job)
    if job.aims.reject or job.aims.earlier_rule:  # A model of a small sample knows far fewer ids.
        runs = max(runs, _TRAINED_SHARE)
    if runs >= _TRAINED_SHARE and examples <= MAX_TRAINED:
        count = min(int(runs / _TRAINED_SHARE), math.ceil(FOLDS * target / examples))
        return Folds(dataset, min(FOLDS, count), 1 / FOLDS, _TRAINED_SHARE)
    trained = min(math.ceil(min(runs, _TRAINED_SHARE) * examples), MAX_TRAINED)
    held = min(HELD_OUT_TARGET, examples - trained)
    sample = _sample(dataset, trained + held, job)
    return Folds(sample, 1, held / (trained + held), trained / examples)


def _sample(dataset: EncodedDataset, count: int, job: TrainingJob) -> EncodedDataset:
    if count >= len(dataset) or not job.group.is_main_process:  # Only that one trains folds.
        return dataset
    if job.teaching:  # A split keeps the texts.
        chosen = hold_out(dataset, count / len(dataset), job.config.training.seed + 1)
        return dataset.split(chosen.marks, job.threads)[1]
    return dataset.subset(count, job.threads)


def _affordable_runs(dataset: EncodedDataset, job: TrainingJob) -> float:
    """The work to spend, in runs on all the data."""
    rows = np.count_nonzero(dataset.frequencies) + len(job.initializer.inherited_ids(dataset))
    if job.word_vectors:
        rows += len(job.word_vectors.words) * job.word_vectors.width // _CELL_WORK
    work = _step_work(dataset, job) + _ID_WORK * dataset.stats.ids + _FOLD_WORK
    work += _CELL_WORK * rows * _width(dataset, job)
    return max(WORK_SHARE / job.group.size, SMALL_WORK / work)


def _step_work(dataset: EncodedDataset, job: TrainingJob) -> float:
    """The multiplications in all of SGD's steps."""
    settings = job.initializer.settings(job.settings, dataset)
    added_rows = job.word_vectors.width if job.word_vectors else 0
    per_example = example_work(dataset.stats, settings, _width(dataset, job), added_rows)
    return run_work(per_example, len(dataset), settings, job)


def _width(dataset: EncodedDataset, job: TrainingJob) -> int:
    settings = job.initializer.settings(job.settings, dataset)
    return sum(job.initializer.widths(job.settings.bags, settings, len(dataset.label_names)))
