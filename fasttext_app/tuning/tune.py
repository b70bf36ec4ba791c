"""Finding the best settings for a data set, within a time."""

import logging
import math
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.config import Config, Features, show
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, replayable
from fasttext_app.data.splits import FOLDS, folds
from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.metrics import figure
from fasttext_app.model.classifier import Classifier
from fasttext_app.storage.files import replacing
from fasttext_app.tasks.losses import loss_named
from fasttext_app.training import defaults
from fasttext_app.training.calibration.fit import Fit
from fasttext_app.training.calibration.held_out import Assessor, should_calibrate
from fasttext_app.training.callbacks import Observer, Progress
from fasttext_app.training.fit import fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.refit import joined
from fasttext_app.training.solvers.blend import with_solver
from fasttext_app.training.train import fit_with_teacher_if_better
from fasttext_app.training.validation import split
from fasttext_app.tuning.search import GiveUp, NoTime, Outcome, Settings, clear_winner, search

log = logging.getLogger(__name__)

HEADING = "# Found by fasttext-app tune.\n"
_MANY_IDS = 3e6
_FINAL_RUN = 1.8  # Training on everything and saving, in units of one fold's training.
_CALIBRATING_SECONDS = 1.0  # What the final run's own folds add on small data.
HELD_OUT_TARGET = 10_000  # Folds are added until they have validated on this many.
_HELD_FROM_TEACHER = 0.2  # The share of the labelled rows that judges a student's trials.
_CACHED_IDS = 2e8  # Features are kept between trials up to this many ids.


Split = tuple[EncodedDataset, EncodedDataset]  # What a trial learns from, and is scored on.


class _Splits:
    """A data set and its splits, under one choice of features."""

    def __init__(
        self, dataset: EncodedDataset, valid: DataSource | float | None, job: TrainingJob
    ) -> None:
        self.dataset = dataset
        self.each: list[Split] = []
        if valid is None:
            count = math.ceil(FOLDS * HELD_OUT_TARGET / len(dataset))
            for held in folds(dataset, job.config.training.seed, count):
                self.each.append(dataset.split(held.marks, job.threads))
        else:
            training, validation = split(dataset, valid, job)
            self.each.append((training, validation.dataset))
        if not self.each:
            raise UserError("No label has enough different texts to hold one out. Add data.")
        self.ids = dataset.stats.ids + sum(held.stats.ids for _, held in self.each)


class _FeatureCache:
    """Holds the texts, and encodes them only once for each choice of features."""

    def __init__(
        self, data: DataSource, valid: DataSource | float | None, job: TrainingJob
    ) -> None:
        self._data = replayable(data)
        self._valid = valid if isinstance(valid, float | None) else replayable(valid)
        self._job = job.in_background()
        self._splits: dict[Features, _Splits] = {}
        self.slowest = 0.0  # The seconds that encoding has taken.

    def __contains__(self, config: Config) -> bool:
        return config.features in self._splits

    def __getitem__(self, config: Config) -> _Splits:
        if config in self:
            return self._splits[config.features]
        while sum(splits.ids for splits in self._splits.values()) > _CACHED_IDS:
            del self._splits[next(iter(self._splits))]
        started = time.monotonic()
        job = replace(self._job, config=config)
        dataset = job.read(self._data)
        splits = self._splits[dataset.encoder.settings] = _Splits(dataset, self._valid, job)
        self.slowest = max(self.slowest, time.monotonic() - started)
        return splits

    def everything(self, config: Config) -> EncodedDataset:
        """The training and the validation data together."""
        splits = self[config]
        if isinstance(self._valid, float | None):
            return splits.dataset
        _, validation = splits.each[0]
        return joined(splits.dataset, validation, replace(self._job, config=config))


class _Tuner:
    def __init__(
        self, data: DataSource, valid: DataSource | float | None, job: TrainingJob, deadline: float
    ) -> None:
        config = job.config
        self.cache = _FeatureCache(data, valid, job)
        self._job = job.in_background()
        self._deadline = deadline
        self._best: list[float] = []  # The best trial's score on each fold.
        self.examples = 0  # That a finished trial is scored on.

        dataset = self.cache[config].dataset
        pairs = asdict(dataset.encoder.settings).items()  # Chosen from the data, or by a folder.
        found = {name: value for name, value in pairs if value != getattr(config.features, name)}
        self._config = config.changed(**found)
        features = dataset.encoder.settings
        usual = with_solver(dataset, job, has_held_out=False).config
        training = defaults.for_data(usual, features, dataset.stats)
        self.metric = job.initializer.task(dataset.stats, training).metric(training)
        has_true_labels = valid is not None or not job.teacher_labelled
        self.calibrates = has_true_labels and should_calibrate(dataset, job, has_validation=False)
        self._has_own_validation = not isinstance(valid, float | None)
        # With separate validation data: the blend and the calibration of each best trial so far.
        self.fits: dict[str, tuple[float | None, Fit | None]] = {}
        self._loss = loss_named(training.loss)
        self._defaults = {
            "word_ngrams": features.word_ngrams,
            "char_ngrams": show(features.char_ngrams),
            **{name: getattr(training, name) for name in ("margin", "epochs", "lr")},
            "output_lr_scale": training.output_lr_scale,
        }
        self._fixed = {name for name in config.given if config.values()[name] is not None}
        if isinstance(data, PreparedFolder) or isinstance(valid, PreparedFolder):
            self._fixed |= {"word_ngrams", "char_ngrams"}
        elif not any(features.char_ngrams or ()) and dataset.stats.ids > _MANY_IDS:
            self._fixed.add("char_ngrams")  # Those of many long texts would take all the time.
        if not loss_named(training.loss).margin or training.init == "uniform":
            self._fixed |= {"margin", "output_lr_scale"}
        if training.solver == "dual":
            self._fixed |= {"margin", "output_lr_scale", "epochs", "lr"}

    def first_trials(self) -> list[Settings]:
        """The defaults, then the other way of learning, then fewer and more epochs."""
        start = self._defaults
        other = {"margin": not start["margin"], "output_lr_scale": 0.01 * start["margin"]}
        if self._loss.rates:  # It has only the one way.
            other = {"lr": start["lr"] / 2}
        epochs = ({"epochs": count} for count in (2, 10))
        return [self._free(start | change) for change in ({}, other, *epochs)]

    def suggest(self, trial: Any) -> Settings:
        choices = {
            "word_ngrams": [1, 2, 3],
            "char_ngrams": ["0", "2-5", "1-3", "3-6"],
            "margin": [False, True],
            "output_lr_scale": [0.0, 0.002, 0.01],
        }
        drawn = {
            name: trial.suggest_categorical(name, [*dict.fromkeys([*usual, self._defaults[name]])])
            for name, usual in self._free(choices).items()
        }
        if "epochs" not in self._fixed:
            drawn["epochs"] = trial.suggest_int("epochs", 1, 20, log=True)
        if "lr" not in self._fixed:
            lowest = min(0.2, 0.4 * self._defaults["lr"])
            drawn["lr"] = float(
                f"{trial.suggest_float('lr', lowest, self._loss.max_lr, log=True):.2g}"
            )
        return drawn

    def attempt(self, settings: Settings, watch: Observer) -> Outcome:
        """A trial that falls clearly behind the best one is not given the remaining folds."""
        config = self.config_for(settings)
        if config not in self.cache and time.monotonic() + 4 * self.cache.slowest > self._deadline:
            raise GiveUp
        splits = self.cache[config]
        job = with_solver(splits.dataset, replace(self._job, config=config), self.calibrates)
        scores = []
        seconds = 0.0
        examples = 0
        for training, validation in splits.each:
            started = time.monotonic()
            progress = partial(self._watch, watch, started)
            unblended = replace(job.uncalibrated(), progress=progress, dual_share=0.0)
            solved = fit(training, unblended).solved
            seconds = max(seconds, time.monotonic() - started)
            model = solved[0]
            assessor = Assessor(
                model.task, model.training, model.labels, job, self.calibrates, scores=True
            )
            held_out = assessor.assess(solved, validation)
            assert held_out.score
            scores.append(held_out.score.value)
            examples += held_out.score.examples
            lead = float(np.mean(self._best[: len(scores)] or scores) - np.mean(scores))
            if lead > self.metric.noise(float(np.mean(scores)), examples):
                break
        whole = len(scores) >= len(self._best)
        score = float(np.mean(scores) if whole else np.mean(self._best) - lead)
        if lead < 0 or not self._best:
            self._best = scores
            self.examples = examples
            if self._has_own_validation:
                share = assessor.dual_share([held_out])
                calibration = assessor.calibration(model, [held_out], share, False)
                self.fits[str(settings)] = share, calibration
            shown = ", ".join(f"{name} = {show(value)}" for name, value in settings.items())
            log.info(f"Best so far, {figure(abs(score))}: {shown}")
        return Outcome(settings, score, _FINAL_RUN * seconds + _CALIBRATING_SECONDS)

    def config_for(self, settings: Settings) -> Config:
        return self._config.changed(**settings)

    def _free(self, settings: Settings) -> Settings:
        return {name: value for name, value in settings.items() if name not in self._fixed}

    def _watch(self, watch: Observer, started: float, progress: Progress) -> None:
        """Give up early on a run that could not be finished and then repeated in time."""
        watch(progress)
        now = time.monotonic()
        whole = (now - started) * progress.total / progress.done
        if now - started > 1 and started + (1 + _FINAL_RUN) * whole > self._deadline:
            if not self._best:
                raise NoTime
            raise GiveUp


def tune_classifier(
    data: DataSource,
    valid: DataSource | float | None,
    job: TrainingJob,
    seconds: float,
    config_out: Path | None,
) -> Classifier:
    """Search for the best settings, and train a model with them.

    Settings that the job gives stay fixed. The `seconds` start after a teacher's work.
    """
    if job.teaching:
        data, valid, job = _taught(data, valid, job)
    deadline = time.monotonic() + seconds
    tuner = _Tuner(data, valid, job, deadline)
    first = tuner.first_trials()
    outcomes = search(first, tuner.suggest, tuner.attempt, deadline, job.config.training.seed)
    settings = first[0]
    if outcomes:
        start = outcomes[0]
        winner = clear_winner(outcomes, tuner.metric.noise(start.score, tuner.examples))
        settings = winner.settings
        log.info(
            f"{len(outcomes)} trial{'s' if len(outcomes) > 1 else ''}. The first scored "
            f"{figure(abs(start.score))} in validation ({tuner.metric.name}), and the chosen one "
            f"{figure(abs(winner.score))}."
        )
    else:
        log.warning(
            f"No trial finished, so the defaults are used. Raise {option('seconds')} for a search."
        )
    chosen = tuner.config_for(settings)
    if config_out:  # Now, so that the search outlives an interrupted final run.
        with replacing(config_out, readers=job.readers) as draft:
            draft.write_text(HEADING + chosen.to_toml(), "utf-8")
    log.info("Training on all the data.")
    dataset = tuner.cache.everything(chosen)
    dual_share, calibration = tuner.fits.get(str(settings), (None, None))
    del tuner  # Its splits and other features make room for the final run.
    job = replace(job, config=chosen)
    if calibration is None:
        return fit(dataset, job).model
    return calibration.applied_to(
        fit(dataset, replace(job.uncalibrated(), dual_share=dual_share)).model
    )


def _taught(
    data: DataSource, valid: DataSource | float | None, job: TrainingJob
) -> tuple[DataSource, DataSource | float | None, TrainingJob]:
    """The student's examples, true labels to judge the trials by, and the job.

    If the teacher is no help, the data is tuned without it.
    """
    dataset = job.read(data)
    if valid is None and job.teaching and job.teaching.has_pool:
        valid = _HELD_FROM_TEACHER
    _, job = fit_with_teacher_if_better(dataset, job, valid)
    if not job.teaching:
        return data, valid, job
    if valid is not None:
        dataset, validation = split(dataset, valid, job.in_background())
        valid = validation.dataset.texts
    examples, student = job.teaching.teach(dataset, None, job)
    return examples, valid, student
