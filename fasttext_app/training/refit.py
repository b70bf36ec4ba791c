"""Training again on all the data, with what the run on part of it has found."""

import logging
from dataclasses import replace
from itertools import chain

import numpy as np

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import Replay, replayable
from fasttext_app.frozen import frozen
from fasttext_app.model.card import Assessment
from fasttext_app.model.classifier import Classifier
from fasttext_app.tasks.task import Task
from fasttext_app.training.calibration.fit import Fit
from fasttext_app.training.calibration.held_out import inherits_calibration, should_calibrate
from fasttext_app.training.checkpoint import REFIT_FILE
from fasttext_app.training.example_weights import typical_weight
from fasttext_app.training.fit import Fitted, fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.tree import fit_tree

log = logging.getLogger(__name__)


@frozen
class Refit:
    """All that the second run needs of the first."""

    job: TrainingJob
    task: Task
    added: EncodedDataset | None  # Validation data that was no part of the training data.
    calibration: Fit | None
    held_out: Assessment | None

    @classmethod
    def after(cls, first: Fitted, job: TrainingJob, has_other_data: bool) -> "Refit":
        model = first.model
        added = first.validation if has_other_data else None
        if added and model.task.min_labels and added.stats.targets.label_free:
            added = _without_strays(added, job)
        held_out = model.card.held_out if model.card else None
        return cls(_second_job(job, first), model.task, added, first.calibration, held_out)

    def fit(self, dataset: EncodedDataset) -> Classifier:
        """`dataset` is the training data, with any share that was held out."""
        log.info("Training again on all the data.")
        job = self.job
        if self.added:
            dataset = joined(dataset, self.added, job)
        if self.task.has_levels:
            return self._fit_tree(dataset)
        model = fit(dataset, job.uncalibrated()).model
        if not self.calibration:
            card = model.card and replace(model.card, held_out=self.held_out)
            return replace(model, card=card)
        calibrates = should_calibrate(dataset, job, has_validation=False)
        if calibrates or inherits_calibration(dataset, job):
            return self.calibration.applied_to(model)
        return model

    def _fit_tree(self, dataset: EncodedDataset) -> Classifier:
        """Its levels are weighed and calibrated anew, on folds."""
        earlier = self.calibration.calibration if self.calibration else None
        job = replace(self.job, dual_share=None, aims=replace(self.job.aims, earlier=earlier))
        return fit_tree(dataset, job, None, self.task).model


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


def _second_job(job: TrainingJob, first: Fitted) -> TrainingJob:
    if job.saved:  # What depends on the data is chosen again. The rest is the first run's.
        by_data = {name for name, value in job.config.values().items() if value is None}
        by_data -= {"epochs", "hide_rare_words", "separate_fields"}
        job = replace(job, config=job.saved.restore_settings(job.config, by_data))
    if job.checkpoint:
        job = job.saving_to(job.checkpoint.path.with_name(REFIT_FILE))
    if first.model.training.solver == "dual":  # The calibration suits only that solver's scores.
        job = job.solved_by("dual")
    return replace(job, tensorboard=None, last_epoch=first.epochs, dual_share=first.dual_share)
