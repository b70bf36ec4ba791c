"""Which examples a run is judged on: validation data, or folds of its own data."""

from dataclasses import replace

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.frozen import frozen
from fasttext_app.training.calibration.folds import (
    HELD_OUT_TARGET,
    SCORED_TARGET,
    Folds,
    plan_folds,
)
from fasttext_app.training.calibration.held_out import (
    inherits_calibration,
    should_calibrate,
    should_score_folds,
)
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.validation import Validation, split

Valid = DataSource | float | Folds | Validation | None


@frozen
class HeldOutPlan:
    """If there are folds, they judge the run, and validation data only chooses the epoch."""

    validation: Validation | None
    folds: Folds | None
    calibrates: bool
    scores: bool  # The job's metric is measured.
    scores_card: bool  # The card shows that score, since no calibration gives it one.
    wanted_from_folds: int  # The held-out examples that folds must give, if any.

    def with_folds(self, dataset: EncodedDataset, job: TrainingJob) -> "HeldOutPlan":
        """With any folds that are wanted. Their number depends on the job's solver."""
        if self.folds or not self.wanted_from_folds or job.teacher_labelled:
            return self
        return replace(self, folds=plan_folds(dataset, job, self.wanted_from_folds))


def split_off(
    dataset: EncodedDataset, valid: Valid, job: TrainingJob
) -> tuple[EncodedDataset, HeldOutPlan]:
    """The examples to train on, and what to do with the others. `valid` is as `fit` takes it."""
    validation = None
    folds = None
    if isinstance(valid, Folds):
        folds = valid
    elif isinstance(valid, Validation):  # It has been split off already.
        validation = valid
    elif valid is not None:
        dataset, validation = split(dataset, valid, job)

    has_validation = validation is not None and len(validation.dataset) >= MIN_EXAMPLES
    # A share is no more typical than the rest of the data, which may be a model's mistakes.
    is_doubtful = isinstance(valid, float) and inherits_calibration(dataset, job)
    calibrates = should_calibrate(dataset, job, has_validation and not is_doubtful)
    if validation:
        scores_card = not (calibrates or is_doubtful)
    else:
        scores_card = should_score_folds(dataset, job)

    wanted = 0
    if calibrates and not has_validation:
        wanted = HELD_OUT_TARGET
    elif scores_card and not validation:
        wanted = SCORED_TARGET
    scores = valid is not None or scores_card
    return dataset, HeldOutPlan(validation, folds, calibrates, scores, scores_card, wanted)
