"""Validation data: keeping it out of training, and scoring a model on it."""

import logging
from dataclasses import dataclass

import numpy as np

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource
from fasttext_app.data.splits import HoldOut, copies_of, hold_out
from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.analysis import log_warnings
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import BaseEvaluation
from fasttext_app.model.classifier import Classifier
from fasttext_app.training.calibration.fit import fit_calibration, held_out_scores
from fasttext_app.training.checkpoint import RunFingerprint
from fasttext_app.training.job import TrainingJob

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    dataset: EncodedDataset
    held_out: HoldOut | None = None  # The examples that were taken out of the training data.
    share: float | None = None  # If it is a share of the training data.

    def fingerprint(self) -> RunFingerprint:
        kind = {"valid": "share", "valid_share": self.share} if self.share else {"valid": "data"}
        return {**kind, "valid_fingerprint": self.dataset.fingerprint}

    def score_epoch(self, model: Classifier, epoch: int, job: TrainingJob) -> float:
        """Score and log the model after an epoch, by the job's metric. Higher is better."""
        scores = measure(model, self.dataset, job)
        if not job.quiet:
            if epoch == 1:
                log_warnings(scores)
            log.info(f"Epoch {epoch}: validation {job.score_name(scores.summary())}.")
        if job.tensorboard:
            job.tensorboard.add({f"valid/{key}": value for key, value in scores.curves().items()})
        return model.task.metric(model.training).score(scores)


def split(
    dataset: EncodedDataset, valid: DataSource | float, job: TrainingJob
) -> tuple[EncodedDataset, Validation]:
    """The examples to train on, and the validation data. No text is in both.

    Args:
        dataset: All the training data.
        valid: Other data, or the share of `dataset` to hold out.
        job: If it resumes a run, that run's split is used.
    """
    if isinstance(valid, float):
        held = job.saved.restore_split(dataset, valid) if job.saved else None
        held = held or hold_out(dataset, valid, job.settings.training.seed)
        training, other = dataset.split(held.marks, job.threads)
        if not job.quiet:
            log.info(f"Holding out {len(other):,} of {len(dataset):,} examples for validation.")
        return training, Validation(other, held, valid)

    other = job.initializer.read_validation(valid, dataset, job.config)
    held = job.saved.restore_split(dataset, None) if job.saved else None
    held = held or copies_of(other, dataset)
    if not len(held.keys):
        return dataset, Validation(other, held)
    training, copies = dataset.split(held.marks, job.threads)
    _check_labels_remain(training, dataset)
    if not job.quiet:
        log.info(f"Leaving out {len(copies):,} examples whose texts are also in {option('valid')}.")
    return training, Validation(other, held)


def measure(model: Classifier, validation: EncodedDataset, job: TrainingJob) -> BaseEvaluation:
    """Evaluate a model that is not yet calibrated.

    One that may give no label gets a threshold first.
    """
    if not model.task.min_labels and job.config.runtime.calibrate is not False:
        model = fit_calibration(model, [held_out_scores(model, validation)]).applied_to(model)
    return evaluate(model, validation, job.threads).evaluation


def _check_labels_remain(training: EncodedDataset, whole: EncodedDataset) -> None:
    """Refuse validation data that leaves too little to train on.

    The model could not learn a label if all its texts were kept for validation.
    """
    lost = np.flatnonzero((training.stats.label_counts == 0) & (whole.stats.label_counts > 0))
    if not len(training) or 2 * len(lost) >= len(whole.label_names) > 1:
        raise UserError(
            f"{option('valid')} has the texts of {len(whole) - len(training):,} of the "
            f"{len(whole):,} examples, which leaves too few to train on. Give it other texts, or "
            "a share such as 0.1."
        )
