"""`fit`: one training run, from data to a model. Everything that trains a model calls it."""

from dataclasses import replace
from typing import NamedTuple

from fasttext_app.config import Runtime
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource, encode_like
from fasttext_app.data.splits import HoldOut
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import ordered_map
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.training.calibration.assessment import card_of, with_score
from fasttext_app.training.calibration.fit import Fit
from fasttext_app.training.calibration.folds import (
    HELD_OUT_TARGET,
    SCORED_TARGET,
    Folds,
    plan_folds,
)
from fasttext_app.training.calibration.held_out import (
    Assessor,
    HeldOut,
    Score,
    inherits_calibration,
    should_calibrate,
    should_score_folds,
)
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.problem import Problem
from fasttext_app.training.solvers import Solution, Solver, dual, sgd
from fasttext_app.training.solvers.blend import blended, with_solver
from fasttext_app.training.validation import Validation, split

SOLVERS: dict[str, list[Solver]] = {
    "sgd": [sgd.solve],
    "dual": [dual.solve],
    "blend": [sgd.solve, dual.solve],
}


class Fitted(NamedTuple):
    model: Classifier
    epochs: int  # That it has had.
    validation: EncodedDataset | None
    calibration: Fit | None  # The model has it already.
    score: Score | None
    solved: list[Classifier]  # By each solver, before they were blended and calibrated.
    dual_share: float | None  # If there were two.
    runtime: Runtime  # With the engine, the device and the threads that were chosen.


def fit(
    data: DataSource | EncodedDataset,
    job: TrainingJob,
    valid: DataSource | float | Folds | Validation | None = None,
) -> Fitted:
    """Train one model.

    Args:
        data: Labelled examples. A data set is left as it is, and can be given again.
        job: The settings, and whatever else the run is given.
        valid: What to score and calibrate the model on. Other data or a share also chooses the
            best epoch. Folds leave the model every row to learn from. By default the model is
            calibrated on folds, and only its card has their score.
    """
    # Read.
    dataset = data if isinstance(data, EncodedDataset) else job.read(data)

    # Split.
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
    job = with_solver(dataset, job, has_held_out=calibrates)
    scores_folds = validation is None and should_score_folds(dataset, job)
    needs_folds = scores_folds or (calibrates and not has_validation)
    if needs_folds and not folds and not job.teacher_labelled:
        folds = plan_folds(dataset, job, HELD_OUT_TARGET if calibrates else SCORED_TARGET)
    card = card_of(dataset, job.teacher_name)

    # Teach.
    student = job
    if job.teaching:
        held_texts = validation.dataset.texts if validation else None
        examples, student = job.teaching.teach(dataset, held_texts, job)
        dataset = student.read(examples)
        if held_texts:
            validation = Validation(
                job.initializer.read_validation(held_texts, dataset, job.config)
            )

    # Solve and finalize.
    problem = Problem(dataset, student)
    del data, dataset  # The ids can then be freed as the solver weights them.
    solutions = _solve(problem, student, validation)
    del problem
    solution = solutions[0]
    solved = [each.model for each in solutions]

    # Score each solver on examples that it has not seen.
    assessor = Assessor(solved[0], job, calibrates, scores=valid is not None or scores_folds)
    held_out = []
    if folds:
        held_out = job.group.broadcast(lambda: _cross_validate(folds, solution, job, assessor))
    elif validation:
        held_out = [assessor.assess(solved, validation.dataset)]

    # Blend.
    dual_share = assessor.dual_share(held_out)
    model = blended(solved, dual_share)

    # Calibrate.
    is_soft = bool(folds and folds.sample.stats.soft)
    calibration = assessor.calibration(held_out, dual_share, is_soft)
    if not calibrates and job.config.runtime.calibrate is None:
        calibration = job.initializer.earlier_calibration(model.training)
    score = assessor.score(held_out)
    if folds and calibration:
        calibration = calibration.after_training_on(folds.trained_share)
    if validation and score and not (calibrates or is_doubtful):
        card = with_score(card, model, *score, validation.dataset.stats)
    elif folds and score and scores_folds:
        card = with_score(card, model, *score, folds.sample.stats, folds.trained_share)
    model = replace(model, card=card)
    return Fitted(
        calibration.applied_to(model) if calibration else model,
        solution.epochs,
        validation.dataset if validation else None,
        calibration,
        score,
        solved,
        dual_share,
        solution.runtime,
    )


def _solve(problem: Problem, job: TrainingJob, validation: Validation | None) -> list[Solution]:
    """Each solver's model is finalized at once, so only one table at a time is in 32 bits."""
    solvers = SOLVERS[str(problem.settings.solver)]
    solutions: list[Solution] = []
    for solve in solvers:
        solution = solve(problem, job, validation)
        if solve is solvers[-1]:
            problem.free_examples()
        first = solutions[0].model if solutions else None
        solution = solution._replace(model=problem.finalized(solution.model, like=first))
        solutions.append(solution)
    return solutions


def fit_fold(
    dataset: EncodedDataset, held: HoldOut, job: TrainingJob
) -> tuple[Classifier, EncodedDataset]:
    """A model that never saw the held examples, and those examples. It is not calibrated."""
    needed = task_of_loss(job.config.training.loss).for_data(dataset.stats.targets)
    job = replace(job, none_is_stray=needed.min_labels > 0)
    fitted, examples = _fit_without(dataset, held, job)
    return fitted.model, examples


def _fit_without(
    dataset: EncodedDataset, held: HoldOut, job: TrainingJob
) -> tuple[Fitted, EncodedDataset]:
    training, validation = dataset.split(held.marks, job.threads)
    fitted = fit(training, job.uncalibrated())
    model = fitted.model
    if job.teaching and validation.texts:  # A student has its own words.
        validation = encode_like(validation.texts, model.encoder, model.labels, job.threads)
    return fitted, validation


def _cross_validate(
    folds: Folds, solution: Solution, job: TrainingJob, assessor: Assessor
) -> list[HeldOut]:
    fold_job = folds.job_like(job, solution)
    fold_job = replace(fold_job, none_is_stray=solution.model.task.min_labels > 0)

    def assessed(held: HoldOut) -> HeldOut:
        fitted, examples = _fit_without(folds.sample, held, fold_job)
        return assessor.assess(fitted.solved, examples)

    hold_outs = folds.hold_outs(solution.model.training.seed)
    return list(ordered_map(assessed, hold_outs, folds.at_once(job, solution)))
