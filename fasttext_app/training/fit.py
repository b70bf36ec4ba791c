"""`fit`: one training run, from data to a model. Everything that trains a model calls it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fasttext_app.config import Runtime
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource, encode_like
from fasttext_app.data.splits import HoldOut
from fasttext_app.model.classifier import Classifier
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.training.calibration.assessment import card_of, with_score
from fasttext_app.training.calibration.fit import Fit
from fasttext_app.training.calibration.folds import CrossValidation, Folds, share_cores
from fasttext_app.training.calibration.held_out import Assessor, HeldOut, Score
from fasttext_app.training.calibration.plan import HeldOutPlan, Valid, split_off
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.problem import Problem
from fasttext_app.training.solvers import Solution, Solver, dual, sgd
from fasttext_app.training.solvers.blend import blended, with_solver
from fasttext_app.training.validation import Validation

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


def fit(data: DataSource | EncodedDataset, job: TrainingJob, valid: Valid = None) -> Fitted:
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
    dataset, plan = split_off(dataset, valid, job)
    job = with_solver(dataset, job, has_held_out=plan.calibrates)
    plan = plan.with_folds(dataset, job)
    run, helpers = share_cores(dataset, job, None if plan.validation else plan.folds)
    card = card_of(dataset, job.teacher_name)

    # Teach.
    dataset, student, plan = _taught(dataset, run, plan)

    # Solve and finalize. On small data the folds train meanwhile.
    problem = Problem(dataset, student)
    labels = dataset.label_names
    del data, dataset  # The ids can then be freed as the solver weights them.
    assessor = Assessor(problem.task, problem.settings, labels, run, plan.calibrates, plan.scores)
    with CrossValidation(plan.folds, run, partial(_assess_fold, assessor)) as cross_validation:
        cross_validation.start(helpers, problem.settings)
        solutions = _solve(problem, student, plan.validation)
        del problem
        held_out = cross_validation.finish(solutions[0])

    # Calibrate.
    solved = [solution.model for solution in solutions]
    if plan.validation and not plan.folds:
        held_out = [assessor.assess(solved, plan.validation.dataset)]
    dual_share = assessor.dual_share(held_out)
    model = replace(blended(solved, dual_share, job.threads), card=card)
    score = assessor.score(held_out)
    model = _with_score(model, score, plan)
    calibration = _calibration(model, assessor, held_out, dual_share, plan.folds)
    return Fitted(
        calibration.applied_to(model) if calibration else model,
        solutions[0].epochs,
        plan.validation.dataset if plan.validation else None,
        calibration,
        score,
        solved,
        dual_share,
        solutions[0].runtime,
    )


def _taught(
    dataset: EncodedDataset, job: TrainingJob, plan: HeldOutPlan
) -> tuple[EncodedDataset, TrainingJob, HeldOutPlan]:
    """The student's examples, job and validation data. With no teacher they are the run's own."""
    if not job.teaching:
        return dataset, job, plan
    held_texts = plan.validation.dataset.texts if plan.validation else None
    examples, student = job.teaching.teach(dataset, held_texts, job)
    dataset = student.read(examples)
    if held_texts:
        held = job.initializer.read_validation(held_texts, dataset, job.config)
        plan = replace(plan, validation=Validation(held))
    return dataset, student, plan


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


def _with_score(model: Classifier, score: Score | None, plan: HeldOutPlan) -> Classifier:
    """The model with this score on its card, if no calibration will give it one."""
    if not (score and plan.scores_card):
        return model
    assert model.card
    if plan.validation:
        card = with_score(model.card, model, *score, plan.validation.dataset.stats)
    else:
        assert plan.folds
        data = plan.folds.sample.stats
        card = with_score(model.card, model, *score, data, plan.folds.trained_share)
    return replace(model, card=card)


def _calibration(
    model: Classifier,
    assessor: Assessor,
    held_out: list[HeldOut],
    dual_share: float | None,
    folds: Folds | None,
) -> Fit | None:
    """A new calibration, or else any that the model inherits."""
    job = assessor.job
    is_soft = bool(folds and folds.sample.stats.soft)
    calibration = assessor.calibration(model, held_out, dual_share, is_soft)
    if not assessor.calibrates and job.config.runtime.calibrate is None:
        calibration = job.initializer.earlier_calibration(model.training)
    if folds and calibration:
        return calibration.after_training_on(folds.trained_share)
    return calibration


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


def _assess_fold(
    assessor: Assessor, dataset: EncodedDataset, held: HoldOut, job: TrainingJob
) -> HeldOut:
    job = replace(job, none_is_stray=assessor.task.min_labels > 0)
    fitted, examples = _fit_without(dataset, held, job)
    return assessor.assess(fitted.solved, examples)
