"""Whether a run calibrates, and what its held-out examples say of its model."""

import logging
from typing import NamedTuple

import numpy as np

from fasttext_app.config import Training
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.errors import option
from fasttext_app.frozen import frozen
from fasttext_app.model.classic import departs
from fasttext_app.model.classifier import Classifier
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.tasks.task import Task
from fasttext_app.training.calibration.fit import (
    Fit,
    HeldOutScores,
    fit_calibration,
    held_out_outputs,
    held_out_scores,
)
from fasttext_app.training.checkpoint import CALIBRATION
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.solvers.blend import best_share, blended, blended_scores
from fasttext_app.training.validation import measure

log = logging.getLogger(__name__)


class Score(NamedTuple):
    value: float  # By the job's metric. Higher is better.
    examples: int


class HeldOut(NamedTuple):
    """What one run gave on examples that it had not seen."""

    outputs: list[HeldOutScores]  # For each solver, if the run calibrates.
    score: Score | None


def should_calibrate(dataset: EncodedDataset, job: TrainingJob, has_validation: bool) -> bool:
    """Whether to calibrate the model, if the job leaves that open.

    With no validation data, a model with fastText's settings keeps fastText's probabilities.
    """
    settings = job.initializer.settings(job.settings, dataset)
    if not task_of_loss(settings.loss).calibrates:
        return False
    if job.config.runtime.calibrate is not None:
        return job.config.runtime.calibrate
    if has_validation:
        return True
    if job.lacks(CALIBRATION) or not departs(dataset.encoder.settings, job.settings.bags, settings):
        return False
    obstacle = job.initializer.calibration_obstacle(dataset)
    if obstacle and not job.quiet:
        log.info(
            f"The model is not calibrated again, because {obstacle}. Give {option('valid')} rows "
            f"that are new and typical, or pass {option(calibrate=True)} if these are."
        )
    return not obstacle


def should_score_folds(dataset: EncodedDataset, job: TrainingJob) -> bool:
    """A task that has nothing to calibrate still trains folds, for its held-out score."""
    settings = job.initializer.settings(job.settings, dataset)
    if task_of_loss(settings.loss).calibrates or job.config.runtime.calibrate is False:
        return False
    return not job.initializer.calibration_obstacle(dataset)


def inherits_calibration(dataset: EncodedDataset, job: TrainingJob) -> bool:
    """Whether the run continues a model whose calibration can be kept."""
    settings = job.initializer.settings(job.settings, dataset)
    return job.initializer.earlier_calibration(settings) is not None


@frozen
class Assessor:
    """Gathers what is needed to blend and calibrate a model, or to score it."""

    task: Task
    settings: Training
    labels: list[str]
    job: TrainingJob
    calibrates: bool
    scores: bool

    def assess(self, solved: list[Classifier], examples: EncodedDataset) -> HeldOut:
        """`solved` has each solver's model: the run's own, or those of a fold."""
        outputs = []
        if self.calibrates:
            first, *others = solved
            own = held_out_scores(first, examples, self.job.threads)
            # The models have the same rows, so they know the same of each text.
            every = [own, *(own._replace(outputs=held_out_outputs(m, examples)) for m in others)]
            outputs = [_in_order(scores, first.labels, self.labels) for scores in every]
        if not self.scores:
            return HeldOut(outputs, None)
        model = blended(solved, self._share([outputs]), self.job.threads)
        metric = self.task.metric(self.settings)
        score = metric.score(measure(model, examples, self.job))
        return HeldOut(outputs, Score(score, len(examples)))

    def dual_share(self, parts: list[HeldOut]) -> float | None:
        """How much of the model should be the dual solver's. `None` if there is one solver."""
        share = self._share([part.outputs for part in parts])
        if share is not None and not self.job.quiet:
            log.info(f"The model is {1 - share:.0%} SGD's and {share:.0%} the dual solver's.")
        return share

    def _share(self, outputs: list[list[HeldOutScores]]) -> float | None:
        if self.settings.solver != "blend":
            return None
        if self.job.dual_share is not None:
            return self.job.dual_share
        return best_share(outputs if self.calibrates else [], self.task, self.settings)

    def calibration(
        self, model: Classifier, parts: list[HeldOut], dual_share: float | None, is_soft: bool
    ) -> Fit | None:
        """Soft targets are probabilities already, so a model that learned them is not rescaled."""
        if not self.calibrates:
            return None
        outputs = [blended_scores(part.outputs, dual_share) for part in parts]
        fit = fit_calibration(
            model,
            outputs,
            keeps_scores=is_soft,
            has_pool=self.job.has_pool,
            aims=self.job.aims,
        )
        if fit.calibration.cuts and not self.job.quiet:
            log.info(f"Calibrated on {fit.calibration.examples:,} held-out examples.")
        return fit

    def score(self, parts: list[HeldOut]) -> Score | None:
        return mean_score([part.score for part in parts if part.score])


def mean_score(scores: list[Score]) -> Score | None:
    if not scores:
        return None
    values, examples = zip(*scores, strict=True)
    return Score(float(np.average(values, weights=examples)), sum(examples))


def _in_order(scores: HeldOutScores, labels: list[str], wanted: list[str]) -> HeldOutScores:
    """With a column for each wanted label. A student's fold orders them by its own counts."""
    if labels == wanted or scores.spans is not None:
        return scores
    numbers = {name: number for number, name in enumerate(labels)}
    columns = [numbers.get(name, -1) for name in wanted]  # The last is for a label that it lacks.
    outputs = np.pad(scores.outputs, ((0, 0), (0, 1)), constant_values=scores.outputs.min())
    truth = np.pad(scores.truth, ((0, 0), (0, 1)))
    return scores._replace(outputs=outputs[:, columns], truth=truth[:, columns])
