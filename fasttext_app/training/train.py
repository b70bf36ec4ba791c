"""What `train` does around `fit`: judging a teacher, the report, and any refit."""

import logging
from dataclasses import replace
from pathlib import Path

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, replayable
from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.evaluation.text_table import figure
from fasttext_app.model.classifier import Classifier
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.task import Task
from fasttext_app.training.calibration.folds import plan_folds
from fasttext_app.training.fit import Fitted, fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.refit import Refit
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
        if job.teaching and job.teaching.may_know_rows and isinstance(valid, float | None):
            fitted = _without_score(fitted)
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

    plan = Refit.after(fitted, job, has_other_data=not is_share)
    del fitted  # Two models would take twice the memory.
    return plan.fit(dataset)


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


def _without_score(student: Fitted) -> Fitted:
    """Holding rows out proves little if the teacher has learned them, and passes them on."""
    log.info(
        "The teacher may have been trained on these rows, which would flatter the student. So the "
        f"student states no score. For one, give {option('valid')} rows that the teacher never saw."
    )
    card = student.model.card and replace(student.model.card, held_out=None)
    return student._replace(model=replace(student.model, card=card))
