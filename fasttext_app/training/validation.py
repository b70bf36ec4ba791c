"""Validation data: keeping it out of training, and scoring a model on it."""

import logging

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource
from fasttext_app.data.splits import HoldOut, copies_of, dataset_keys, hold_out
from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.analysis import log_warnings
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import BaseEvaluation
from fasttext_app.frozen import frozen
from fasttext_app.model.classifier import Classifier
from fasttext_app.ragged import row_numbers
from fasttext_app.training.calibration.fit import fit_calibration, held_out_scores
from fasttext_app.training.checkpoint import KEEPING_LABELS, RunFingerprint
from fasttext_app.training.job import TrainingJob

log = logging.getLogger(__name__)


@frozen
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
    saved = job.saved.restore_split(dataset, None) if job.saved else None
    if saved and job.lacks(KEEPING_LABELS):
        held, rest = saved, other
    else:
        held, rest = _parted(dataset, other, job.threads)
        held = saved or held
    if not len(held.keys):
        return dataset, Validation(rest, held)
    training, left_out = dataset.split(held.marks, job.threads)
    if not job.quiet:
        count = len(left_out)
        log.info(f"Leaving out {count:,} examples whose texts are also in {option('valid')}.")
    return training, Validation(rest, held)


def measure(model: Classifier, validation: EncodedDataset, job: TrainingJob) -> BaseEvaluation:
    """Evaluate a model that is not yet calibrated.

    One that may give no label gets a threshold first.
    """
    if not model.task.min_labels and job.config.runtime.calibrate is not False:
        model = fit_calibration(model, [held_out_scores(model, validation)]).applied_to(model)
    return evaluate(model, validation, job.threads).evaluation


def _parted(
    dataset: EncodedDataset, other: EncodedDataset, threads: int
) -> tuple[HoldOut, EncodedDataset]:
    """The copies to leave out of training, and the validation data that remains.

    If all of a label's texts are copies, the model could not learn it. Those leave the validation
    data instead.
    """
    copies = copies_of(other, dataset)
    if not len(copies.keys):
        return copies, other
    training, shared = dataset.split(copies.marks, threads)
    lost = np.flatnonzero((training.stats.label_counts == 0) & (dataset.stats.label_counts > 0))
    too_few = UserError(
        f"{option('valid')} has the texts of {len(shared):,} of the {len(dataset):,} examples, "
        "which leaves too few to train on. Give it other texts, or a share such as 0.1."
    )
    if not len(training) or 2 * len(lost) >= len(dataset.label_names) > 1:
        raise too_few
    if not len(lost):
        return copies, other

    def has_lost_label(batch: EncodedBatch, start: int) -> NDArray[np.bool_]:
        rows = row_numbers(batch.labels)[np.isin(batch.labels.values, lost)]
        return np.isin(np.arange(len(batch)), rows)

    needed = shared.split(has_lost_label, threads)[1]
    rest = other.split(copies_of(needed, other).marks, threads)[0]
    if not len(rest):
        raise too_few
    return HoldOut(np.setdiff1d(copies.keys, dataset_keys(needed))), rest
