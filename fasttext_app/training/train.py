"""What `train` does around `fit`: judging a teacher, the report, and refitting on all the data."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, Replay, replayable
from fasttext_app.errors import UserError
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.evaluation.text_table import figure
from fasttext_app.model.classifier import Classifier
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.task import Task
from fasttext_app.training.calibration.folds import plan_folds
from fasttext_app.training.calibration.held_out import inherits_calibration, should_calibrate
from fasttext_app.training.checkpoint import REFIT_FILE
from fasttext_app.training.example_weights import typical_weight
from fasttext_app.training.fit import Fitted, fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.tree import fit_tree

log = logging.getLogger(__name__)


def train_model(
    data: DataSource,
    valid: DataSource | float | None,
    job: TrainingJob,
    report: Path | None = None,
    refit: bool = False,
    task: Task = SINGLE_LABEL,
) -> Classifier:
    """Train a model, with any report and any refit on all the data.

    `report` and `refit` need `valid`. `task` is the one that the data was read for.
    """
    is_share = isinstance(valid, float)
    if report and is_share and isinstance(data, PreparedFolder):
        raise UserError("A report on a held-out share needs the raw text, not a prepared folder.")
    if job.teaching or (report and is_share) or (refit and not is_share):
        data = replayable(data)
    if not isinstance(valid, float | None) and (job.teaching or report or refit):
        valid = replayable(valid)

    dataset = job.read(data) if job.teaching or refit else None  # Each of those fits twice.
    if job.teaching and dataset:
        fitted, job = fit_with_teacher_if_better(dataset, job, valid)
    elif task.has_levels:
        fitted = fit_tree(dataset or data, job, valid, task)
    else:
        fitted = fit(dataset or data, job, valid)

    if report and fitted.validation and job.group.is_main_process:
        from fasttext_app.evaluation.report.page import write_report

        rows = fitted.validation.texts or fitted.validation
        analysis = evaluate(fitted.model, rows, job.threads, for_report=True)
        write_report(report, fitted.model, analysis, job.readers)
    if not (refit and dataset and fitted.validation):
        return fitted.model

    log.info("Training again on all the data.")
    validation = fitted.validation
    calibration = fitted.calibration
    first_card = fitted.model.card
    job = replace(_refit_job(job, fitted.epochs), dual_share=fitted.dual_share)
    if fitted.model.training.solver == "dual":  # The calibration suits only that solver's scores.
        job = job.solved_by("dual")
    learns_none = not fitted.model.task.min_labels
    del fitted
    if not is_share and validation:
        if not learns_none and validation.stats.targets.label_free:
            validation = _without_strays(validation, job)
        dataset = joined(dataset, validation, job)
    if task.has_levels:  # Its levels are weighed and calibrated anew, on folds.
        aims = replace(job.aims, earlier=calibration.calibration if calibration else None)
        return fit_tree(dataset, replace(job, dual_share=None, aims=aims), None, task).model
    model = fit(dataset, job.uncalibrated()).model
    if calibration and (
        inherits_calibration(dataset, job) or should_calibrate(dataset, job, has_validation=False)
    ):
        return calibration.applied_to(model)
    if model.card and first_card and not calibration:
        return replace(model, card=replace(model.card, held_out=first_card.held_out))
    return model


def fit_with_teacher_if_better(
    dataset: EncodedDataset, job: TrainingJob, valid: DataSource | float | None
) -> tuple[Fitted, TrainingJob]:
    """The student or a model with no teacher, whichever is better on held-out rows, and its job."""
    held = plan_folds(dataset, job) if valid is None else valid
    student = fit(dataset, job, held)
    plain_job = replace(job.in_background(), teaching=None, teacher_name=None)
    plain = fit(dataset, plain_job, held)
    if not (student.score and plain.score) or student.score.examples < MIN_EXAMPLES:
        return student, job
    metric = plain.model.task.metric(plain.model.training)
    log.info(
        f"{job.score_name(metric.name)} on {student.score.examples:,} held-out rows: "
        f"without the teacher {figure(abs(plain.score.value))}, "
        f"the student {figure(abs(student.score.value))}."
    )
    if student.score.value >= plain.score.value:
        log.info("Keeping the student.")
        return student, job
    log.info(
        "Keeping the model without the teacher, which may not know this language or subject. "
        "Another teacher, such as a multilingual one, may help."
    )
    return plain, replace(plain_job, progress=job.progress, quiet=job.quiet)


def _without_strays(validation: EncodedDataset, job: TrainingJob) -> EncodedDataset:
    """Texts with no label fit the rule that rejects them. They are nothing to learn from."""
    batches = (batch.select(batch.labels.lengths() > 0) for batch in validation.batches())
    kept = EncodedDataset.from_batches(
        validation.encoder, validation.label_names, batches, job.threads
    )
    if not validation.texts:
        return kept
    texts = (batch.select(batch.label_counts() > 0) for batch in validation.texts)
    return replace(kept, texts=Replay(texts))


def joined(dataset: EncodedDataset, validation: EncodedDataset, job: TrainingJob) -> EncodedDataset:
    """The training data and separate validation data as one: from the texts, if both have them.

    The validation data has no weights of its own, so each of its examples gets a typical one.
    """
    weight = typical_weight(dataset)

    def weights(count: int) -> np.ndarray | None:
        return None if weight == 1 else np.full(count, weight, np.float32)

    if dataset.texts and validation.texts:
        added = (replace(batch, weights=weights(len(batch))) for batch in validation.texts)
        texts = chain(dataset.texts, added)
        return job.read(replayable(texts) if job.teaching else texts)
    batches = (replace(b, sample_weight=weights(len(b))) for b in validation.batches())
    names = validation.label_names
    return dataset.extended(
        EncodedDataset.from_batches(dataset.encoder, names, batches, job.threads)
    )


def _refit_job(job: TrainingJob, epochs: int) -> TrainingJob:
    if job.saved:  # What depends on the data is chosen again. The rest is the first run's.
        by_data = {name for name, value in job.config.values().items() if value is None}
        by_data -= {"epochs", "hide_rare_words", "separate_fields"}
        job = replace(job, config=job.saved.restore_settings(job.config, by_data))
    if job.checkpoint:
        job = job.saving_to(job.checkpoint.path.with_name(REFIT_FILE))
    return replace(job, tensorboard=None, last_epoch=epochs)
