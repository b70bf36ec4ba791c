"""Training with validation: early stopping, calibration, a report and refitting."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, Replay, encode_like
from fasttext_app.data.splits import HoldOut, dataset_keys, hold_out
from fasttext_app.errors import UserError
from fasttext_app.evaluation.analysis import warn_of_unseen_labels
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.model.classifier import Classifier
from fasttext_app.tasks import SINGLE_LABEL
from fasttext_app.training.calibration.fit import TOO_FEW, Fit, fit_calibration, held_out_scores
from fasttext_app.training.checkpoint import A_SHARE, REFIT_FILE, RunFingerprint
from fasttext_app.training.cross_fitting import Split, train_calibrated, wants_calibration
from fasttext_app.training.trainer import Trainer, TrainingJob, ValidationCallback, train_classifier

log = logging.getLogger(__name__)

_HARMLESS_OVERLAP = 0.05  # Short texts repeat by themselves.


def split_data(dataset: EncodedDataset, valid: DataSource | float, job: TrainingJob) -> Split:
    """`valid` is other data, or the share to hold out. `dataset` stays as it is."""
    if not isinstance(valid, float):
        other = encode_like(valid, dataset.encoder, dataset.label_names, job.threads)
        return Split(dataset.copy(), other, None)
    seed = job.settings.training.seed
    held = job.saved.restore_split(dataset, valid, seed) if job.saved else None
    held = held or hold_out(dataset, valid, seed)
    return Split(*dataset.split(held.marks, job.threads), held)


def train_validated(
    data: DataSource,
    valid: DataSource | float,
    job: TrainingJob,
    report: Path | None,
    refit: bool,
    inspect: Callable[[Classifier], None] | None = None,
) -> Classifier:
    """`inspect` is given the validated model, before any refit."""
    if report and isinstance(valid, float) and isinstance(data, PreparedFolder):
        raise UserError("A report on a held-out share needs the raw text, not a prepared folder.")
    texts = Replay(data, bool(report) if isinstance(valid, float) else refit)
    other = valid if isinstance(valid, float) else Replay(valid, bool(report or refit))
    dataset = job.read(texts.again())
    split = split_data(dataset, other if isinstance(other, float) else other.again(), job)
    if isinstance(other, float):
        log.info(
            f"Holding out {len(split.validation):,} of {len(dataset):,} examples for validation."
        )
        fingerprint: RunFingerprint = {"--valid": A_SHARE, "its size": other}
    else:
        fingerprint = {"--valid": "other data"}
        _warn_of_overlap(split)
    if not refit:
        dataset.segments.clear()

    model, epochs, fit = _best_model(split, fingerprint, job, refit)
    if inspect:
        inspect(model)
    if report and job.group.is_main_process:
        from fasttext_app.evaluation.report.page import write_report

        rows = other.again() if isinstance(other, Replay) else _held_out_texts(texts, split)
        write_report(report, model, evaluate(model, rows, job.threads, for_report=True))
    if not refit:
        return model
    log.info("Training again on all the data.")
    del model
    fit = fit if wants_calibration(dataset, job) else None
    if job.saved:  # What depends on the data is chosen again. The rest is the first run's.
        by_data = {name for name, value in job.config.values().items() if value is None}
        job = replace(job, config=job.saved.restore_settings(job.config, by_data - {"epochs"}))
    if job.checkpoint:
        job = job.saving_to(job.checkpoint.path.with_name(REFIT_FILE))
    if isinstance(other, Replay):
        dataset = joined(dataset, split.validation, texts, other, job)
    job = replace(job, tensorboard=None)
    if fit:
        return fit.applied_to(train_classifier(dataset, job, epochs))
    return train_calibrated(dataset, job, epochs)


def joined(
    dataset: EncodedDataset,
    validation: EncodedDataset,
    data: Replay,
    valid: Replay,
    job: TrainingJob,
) -> EncodedDataset:
    """Both sets as one: from the texts if it can, for their words.

    The validation data has no weights of its own, so each example gets the mean weight.
    """
    first, second, mean = data.again(), valid.again(), dataset.stats.weight / len(dataset)
    if not isinstance(first, PreparedFolder) and not isinstance(second, PreparedFolder):
        if mean != 1:
            second = (replace(b, weights=np.full(len(b), mean, np.float32)) for b in second)
        dataset.segments.clear()
        return job.read(chain(first, second))
    if mean != 1:
        batches = validation.batches()
        batches = (replace(b, sample_weight=np.full(len(b), mean, np.float32)) for b in batches)
        names = validation.label_names
        validation = EncodedDataset.from_batches(dataset.encoder, names, batches, job.threads)
    return dataset.extended(validation)


def validation_scores(
    model: Classifier, validation: EncodedDataset, job: TrainingJob, thresholds: bool
) -> Evaluation:
    """A model that will give labels by thresholds is measured with them."""
    has_thresholds = model.task.max_labels > 1 and (thresholds or not model.task.min_labels)
    if has_thresholds and (fit := _fit(model, validation, job, thresholds)):
        model = fit.applied_to(model)
    return evaluate(model, validation, job.threads).evaluation


def _fit(
    model: Classifier, validation: EncodedDataset, job: TrainingJob, thresholds: bool
) -> Fit | None:
    if job.config.runtime.calibrate is False or model.task.numeric:
        return None
    task = validation.stats.task if thresholds else SINGLE_LABEL
    return fit_calibration(model, [held_out_scores(model, validation)], task)


def _best_model(
    split: Split, fingerprint: RunFingerprint, job: TrainingJob, refit: bool
) -> tuple[Classifier, int, Fit | None]:
    """A multi-label model gets thresholds, unless it is to be refitted."""

    def score(model: Classifier, epoch: int) -> float:
        scores = validation_scores(model, split.validation, job, not refit)
        if epoch == 1:
            warn_of_unseen_labels(scores)
        log.info(f"Epoch {epoch}: validation {scores.summary()}.")
        if job.tensorboard:
            job.tensorboard.add({f"valid/{key}": value for key, value in scores.curves().items()})
        return model.task.metric(model.training).score(scores)

    fingerprint = fingerprint | {"its fingerprint": split.validation.fingerprint}
    callback = ValidationCallback(score, fingerprint, split.held_out)
    trainer = Trainer(split.training, job)
    model, epochs, stopped_after, _ = trainer.train(job, callback)
    model = trainer.finalized(model)
    fit = _fit(model, split.validation, job, not refit)
    early = f"Stopped early, after epoch {stopped_after}. " if stopped_after else ""
    log.info(f"{early}Keeping epoch {epochs}{', and calibrating it' if fit else ''}.")
    if not (fit or refit or job.config.runtime.calibrate is False or model.task.numeric):
        log.warning(TOO_FEW)
    return fit.applied_to(model) if fit else model, epochs, fit


def _held_out_texts(texts: Replay, split: Split) -> DataSource:
    batches, encode = texts.again(), split.training.encoder.encode
    assert not isinstance(batches, PreparedFolder)
    held = HoldOut(np.unique(dataset_keys(split.validation)))
    return filter(len, (batch.select(held.has(encode(batch.texts))) for batch in batches))


def _warn_of_overlap(split: Split) -> None:
    if split.training.on_disk:  # It would take another pass over the data.
        return
    shared = np.isin(dataset_keys(split.validation), dataset_keys(split.training))
    if shared.mean() > _HARMLESS_OVERLAP:
        log.warning(
            f"{shared.mean():.0%} of the validation texts are also trained on, so its scores and "
            "the calibration will flatter the model. `check --test` lists them."
        )
