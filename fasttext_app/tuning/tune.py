"""Finding the best settings for a data set, within a time."""

import logging
import math
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.config import Config, show
from fasttext_app.files import replacing
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Prepared
from fasttext_app.training import defaults
from fasttext_app.training.job import Job
from fasttext_app.training.loop import Observer, Progress
from fasttext_app.training.run import train_classifier
from fasttext_app.training.validated import metric_of
from fasttext_app.tuning.search import GiveUp, NoTime, Outcome, Settings, search
from fasttext_app.tuning.splits import SplitCache

log = logging.getLogger(__name__)

HEADING = "# Found by fasttext-app tune.\n"
_MANY_IDS = 1e7
_FINAL_RUN = 1.6  # Training on everything and saving, in units of one fold's training.


class _Tuner:
    def __init__(
        self, data: Dataset, valid: Dataset | float | None, config: Config, deadline: float
    ) -> None:
        self.cache, self._deadline = SplitCache(data, valid), deadline
        self._threads = thread_count(config.runtime.threads)
        self._best: list[float] = []  # The leader's score on each fold.
        self.examples = 0  # That a finished trial is scored on.

        corpus = self.cache[config].corpus
        pairs = asdict(corpus.encoder.settings).items()  # Chosen from the data, or by a folder.
        found = {name: value for name, value in pairs if value != getattr(config.features, name)}
        self._config = config.changed(**found)
        features = corpus.encoder.settings
        training = defaults.for_data(config, features, corpus.census)
        self._defaults = {
            "word_ngrams": features.word_ngrams,
            "char_ngrams": show(features.char_ngrams),
            **{name: getattr(training, name) for name in ("margin", "epochs", "lr")},
            "output_lr_scale": training.output_lr_scale,
        }
        self._fixed = {name for name in config.given if config.values()[name] is not None}
        if isinstance(data, Prepared) or isinstance(valid, Prepared):
            self._fixed |= {"word_ngrams", "char_ngrams"}
        elif not any(features.char_ngrams or ()) and self.cache[self._config].size > _MANY_IDS:
            self._fixed.add("char_ngrams")  # Those of many long texts would take all the time.
        if training.loss in ("hs", "ns") or training.init == "uniform":
            self._fixed |= {"margin", "output_lr_scale"}

    def first_trials(self) -> list[Settings]:
        """The defaults, then the other way of learning, then fewer and more epochs."""
        start = self._defaults
        other = {"margin": not start["margin"], "output_lr_scale": 0.01 * start["margin"]}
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
            name: trial.suggest_categorical(name, list(dict.fromkeys([*own, self._defaults[name]])))
            for name, own in self._free(choices).items()
        }
        if "epochs" not in self._fixed:
            drawn["epochs"] = trial.suggest_int("epochs", 1, 20, log=True)
        if "lr" not in self._fixed:
            lowest = min(0.2, 0.4 * self._defaults["lr"])
            drawn["lr"] = float(f"{trial.suggest_float('lr', lowest, 8, log=True):.2g}")
        return drawn

    def attempt(self, settings: Settings, watch: Observer) -> Outcome:
        """A trial that falls clearly behind the leader is not given the remaining folds."""
        config, scores, seconds, examples = self.config_for(settings), [], 0.0, 0
        if config not in self.cache and time.monotonic() + 4 * self.cache.slowest > self._deadline:
            raise GiveUp
        for trainer, validation in self.cache[config]:
            started = time.monotonic()
            model = trainer.train(
                Job(config, partial(self._watch, watch, started), quiet=True)
            ).model
            seconds = max(seconds, time.monotonic() - started)
            evaluation = validation.evaluate(model, self._threads)
            scores.append(metric_of(evaluation, config.training))
            examples += evaluation.examples
            lead = float(np.mean(self._best[: len(scores)] or [0]) - np.mean(scores))
            if lead > noise(float(np.mean(scores)), examples):
                break
        whole = len(scores) >= len(self._best)
        score = float(np.mean(scores) if whole else np.mean(self._best) - lead)
        if lead < 0 or not self._best:
            self._best, self.examples = scores, examples
            shown = ", ".join(f"{name} = {show(value)}" for name, value in settings.items())
            log.info(f"Best so far, {score:.4f}: {shown}")
        return Outcome(settings, score, _FINAL_RUN * seconds + 0.5)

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


def noise(score: float, examples: int) -> float:
    """About the standard error of the difference between two models on the same examples."""
    return 0.5 * math.sqrt(score * (1 - score) / max(examples, 1))


def tune_classifier(
    data: Dataset,
    valid: Dataset | float | None,
    config: Config,
    deadline: float,
    observe: Observer | None,
    config_out: Path | None,
) -> Classifier:
    """Settings that `config` gives stay fixed. `deadline` is a value of `time.monotonic`."""
    tuner = _Tuner(data, valid, config, deadline)
    first = tuner.first_trials()
    outcomes = search(first, tuner.suggest, tuner.attempt, deadline, config.training.seed)
    settings = first[0]
    if outcomes:
        start, best = outcomes[0], max(outcomes, key=lambda outcome: outcome.score)
        # The best of many trials is partly luck, so a narrow win does not replace the first.
        winner = best if best.score - start.score > noise(best.score, tuner.examples) else start
        settings = winner.settings
        log.info(
            f"{len(outcomes)} trial{'s' * (len(outcomes) > 1)}. The first scored {start.score:.4f} "
            f"in validation, and the chosen one {winner.score:.4f}."
        )
    else:
        log.warning("No trial finished, so the defaults are used. Raise --seconds for a search.")
    chosen = tuner.config_for(settings)
    if config_out:  # Now, so that the search outlives an interrupted final run.
        with replacing(config_out) as draft:
            draft.write_text(HEADING + chosen.to_toml(), "utf-8")
    log.info("Training on all the data. None is left to calibrate on.")
    corpus = tuner.cache.everything(chosen)
    del tuner  # Its folds and other features make room for the final run.
    return train_classifier(corpus, Job(chosen, observe))
