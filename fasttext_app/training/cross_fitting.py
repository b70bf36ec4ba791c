"""Training on every row, and calibrating on the predictions of models that were trained on fewer.

On small data those are the folds of a cross-validation. On large data there is one, which learns
from a sample. The run itself is the same with them and without.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasttext_app.config import Runtime, Training
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.splits import FOLDS, HoldOut, folds
from fasttext_app.model.classic import departs
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import ordered_map
from fasttext_app.training.calibration.fit import (
    MIN_EXAMPLES,
    TOO_FEW,
    Fit,
    HeldOutScores,
    fit_calibration,
    held_out_scores,
)
from fasttext_app.training.defaults import MANY_LABELS
from fasttext_app.training.trainer import (
    Trained,
    Trainer,
    TrainingJob,
    example_work,
    run_work,
    train_classifier,
)

log = logging.getLogger(__name__)

WORK_SHARE = 0.3  # Of the run's own work, that calibrating may add.
SMALL_WORK = 6e9  # What it may add to any run, in multiplications. That is about a second.
ENOUGH_EXAMPLES = 5000  # Folds are added until they have held out so many.
MAX_TRAINED = 500_000  # The examples that a fold learns from.
_TRAINED = 1 - 1 / FOLDS  # The share of the rows that a fold learns from.
_TWO_FOLD_BYTES = 2**31  # With a smaller memory budget, folds train one at a time.
_ID_WORK, _CELL_WORK, _FOLD_WORK = 200, 8, 2e8  # To weigh an id, to allocate a cell, and to start.


class Split(NamedTuple):
    training: EncodedDataset
    validation: EncodedDataset
    held_out: HoldOut | None  # If the validation data is a part of the data.


def out_of_fold(
    dataset: EncodedDataset,
    job: TrainingJob,
    count: int = FOLDS,
    share: float = 1 / FOLDS,
    keeps_labels: bool = True,
) -> Iterator[tuple[Trainer, Split]]:
    """For each of the first `count` folds, a trainer that never sees its validation data."""
    for held in folds(dataset, job.config.training.seed, count, share, keeps_labels):
        split = Split(*dataset.split(held.marks, job.threads), held)
        yield Trainer(split.training, job), split


def wants_calibration(dataset: EncodedDataset, job: TrainingJob) -> bool:
    """By default a model with fastText's own settings keeps fastText's probabilities."""
    asked, settings = job.config.runtime.calibrate, job.initializer.settings(job.settings, dataset)
    if asked is None:
        is_classic = not departs(dataset.encoder.settings, job.settings.bags, settings)
        asked = job.calibrates_by_default and not is_classic
    return asked and not settings.numeric


class _Plan(NamedTuple):
    examples: int  # In the sample.
    folds: int
    held_out: float  # The share of the sample that each fold holds out,
    trained: float  # and the share of all the data that it learns from.


def train_calibrated(
    dataset: EncodedDataset, job: TrainingJob, last_epoch: int | None = None
) -> Classifier:
    """It empties the data set."""
    settings = job.initializer.settings(job.settings, dataset)
    if not wants_calibration(dataset, job):
        return train_classifier(dataset, job, last_epoch)
    if not job.config.runtime.calibrate and (why := job.initializer.calibration_obstacle(dataset)):
        log.warning(
            f"The model is not calibrated, because {why}. Give --valid rows that are new and "
            "typical, or pass --calibrate if these are."
        )
        return train_classifier(dataset, job, last_epoch)
    if len(dataset) < MIN_EXAMPLES:
        log.info(TOO_FEW)
        return train_classifier(dataset, job, last_epoch)
    plan, sample = _plan(len(dataset), _affordable_runs(dataset, settings, job)), dataset.copy()
    if plan.examples < len(dataset) and job.group.is_main_process:
        sample = dataset.subset(plan.examples, job.threads)

    trainer = Trainer(dataset, job)
    trained = trainer.train(job, last_epoch=last_epoch)
    trained = trained._replace(model=trainer.finalized(trained.model))
    del trainer
    fit = job.group.broadcast(lambda: _cross_fit(sample, plan, trained, job, last_epoch))
    return fit.applied_to(trained.model) if fit else trained.model


def _affordable_runs(dataset: EncodedDataset, settings: Training, job: TrainingJob) -> float:
    """The work to spend, in runs on all the data. It is counted, so that runs are repeatable."""
    stats, initializer = dataset.stats, job.initializer
    width = sum(initializer.widths(job.settings.bags, settings, len(dataset.label_names)))
    rows = np.count_nonzero(dataset.frequencies) + len(initializer.inherited_ids(dataset))
    added_rows = job.word_vectors.width if job.word_vectors else 0
    rows += len(job.word_vectors.words) * added_rows // _CELL_WORK if job.word_vectors else 0
    work = run_work(example_work(stats, settings, width, added_rows), len(dataset), settings, job)
    work += _ID_WORK * stats.ids + _CELL_WORK * rows * width + _FOLD_WORK
    return max(WORK_SHARE / job.group.size, SMALL_WORK / work)


def _plan(examples: int, runs: float) -> _Plan:
    if runs >= _TRAINED and examples <= MAX_TRAINED:
        count = min(FOLDS, int(runs / _TRAINED), math.ceil(FOLDS * ENOUGH_EXAMPLES / examples))
        return _Plan(examples, count, 1 / FOLDS, _TRAINED)
    trained = min(math.ceil(min(runs, _TRAINED) * examples), MAX_TRAINED)
    held_out = min(ENOUGH_EXAMPLES, examples - trained)
    return _Plan(trained + held_out, 1, held_out / (trained + held_out), trained / examples)


def _folds_at_once(plan: _Plan, runtime: Runtime, job: TrainingJob) -> int:
    """Small data trains on one thread, which leaves a core for a second fold."""
    uses_one_core = runtime.engine == "numba" and runtime.threads == 1
    has_memory = job.budget >= _TWO_FOLD_BYTES
    return min(2, plan.folds, job.threads) if uses_one_core and has_memory else 1


def _cross_fit(
    sample: EncodedDataset, plan: _Plan, trained: Trained, job: TrainingJob, last_epoch: int | None
) -> Fit | None:
    """Each fold has the run's own settings, and its share of any limit on steps or time."""
    model, limits, share = trained.model, trained.runtime, plan.trained
    runtime = replace(
        limits,
        shortlist=False,
        steps=limits.steps and math.ceil(limits.steps * share),
        seconds=limits.seconds and max(0.001, limits.seconds * share),
    )
    config = replace(job.settings, training=model.training, runtime=runtime)
    at_once = _folds_at_once(plan, runtime, job)
    job = TrainingJob(config, None, job.initializer, quiet=True, word_vectors=job.word_vectors)

    def train_and_score(fold: tuple[Trainer, Split]) -> HeldOutScores:
        trainer, split = fold
        fold_model = trainer.train(job, last_epoch=last_epoch).model
        return held_out_scores(fold_model, split.validation, model, job.threads)

    # Among very many labels a new text often has an unseen one, so held-out texts must too.
    keeps_labels = len(model.labels) <= MANY_LABELS
    untrained = out_of_fold(sample, job, plan.folds, plan.held_out, keeps_labels)
    parts = list(ordered_map(train_and_score, untrained, at_once))
    fit = fit_calibration(model, parts, keeps_scores=sample.stats.soft)
    log.info(f"Calibrated on {fit.calibration.examples:,} held-out examples." if fit else TOO_FEW)
    return fit
