"""Finding the best settings for a data set, within a time."""

import functools
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fasttext_app.config import Config, show
from fasttext_app.features.corpus import Corpus, extended
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Prepared, training_corpus
from fasttext_app.training import defaults
from fasttext_app.training.holdout import held_out, hold_out, places
from fasttext_app.training.loop import Observer, Progress
from fasttext_app.training.run import Trainer, train_classifier
from fasttext_app.training.validated import Validation, held_apart, metric_of
from fasttext_app.tuning.search import GiveUp, NoTime, Outcome, Settings, search

log = logging.getLogger(__name__)

FOLDS = 5
ENOUGH_EXAMPLES = 10_000  # Folds are added until they have validated on this many.
_CACHED_IDS = 2e8  # Features are kept between trials up to this many ids.
_FINAL_RUN = 1.6  # Training on everything and saving, in units of one fold's training.


class Tuned(NamedTuple):
    model: Classifier
    config: Config


class _Splits:
    """A corpus's folds under one choice of features. Each is weighed when it is first needed."""

    def __init__(self, corpus: Corpus, valid: Dataset | float | None, config: Config) -> None:
        self.corpus, self._config = corpus, config
        self._threads = thread_count(config.runtime.threads)
        self._ready: list[tuple[Trainer, Validation]] = []
        self.given, self._held = None, []
        if isinstance(valid, float):
            self._held = [hold_out(corpus, valid, config.training.seed)]
        elif valid is not None:
            self.given = Validation.of(valid, corpus, self._threads)
        else:
            count = min(FOLDS, math.ceil(FOLDS * ENOUGH_EXAMPLES / len(corpus)))
            place = places(corpus, config.training.seed)
            folds = (held_out(corpus, place, n / FOLDS, (n + 1) / FOLDS) for n in range(count))
            self._held = [held for held in folds if held.any()] or [hold_out(corpus, 0.5, 0)]

    @property
    def size(self) -> int:
        return sum(len(ids.values) for ids in self.corpus.parts) * (1 + max(1, len(self._held)))

    def __iter__(self) -> Iterator[tuple[Trainer, Validation]]:
        for number in range(max(1, len(self._held))):
            if number == len(self._ready):
                if self.given:
                    rest, validation = replace(self.corpus, parts=[*self.corpus.parts]), self.given
                else:
                    rest, validation = held_apart(self.corpus, self._held[number], self._threads)
                self._ready.append((Trainer(rest, self._config, quiet=True), validation))
            yield self._ready[number]


class _Tuner:
    def __init__(
        self, data: Dataset, valid: Dataset | float | None, config: Config, deadline: float
    ) -> None:
        self._config, self._deadline = config, deadline
        self._threads = thread_count(config.runtime.threads)
        self._data = data if isinstance(data, Prepared) else list(data)
        self._valid = list(valid) if isinstance(valid, Iterator) else valid
        self._cache: dict[Any, _Splits] = {}
        self._best: list[float] = []  # The leader's score on each fold.
        self.examples = 0  # That a finished trial is scored on.

        corpus = self.splits(config).corpus
        self._config = config.changed(char_ngrams=corpus.encoder.settings.char_ngrams)
        self._cache = {self._config.features: self._cache[config.features]}
        training, features = defaults.for_data(config.training, corpus), corpus.encoder.settings
        self._defaults = {
            "word_ngrams": features.word_ngrams,
            "char_ngrams": show(features.char_ngrams),
            **{name: getattr(training, name) for name in ("margin", "epochs", "lr")},
            "output_lr_scale": training.output_lr_scale,
        }
        self._fixed = {name for name in config.given if config.values()[name] is not None}
        if isinstance(data, Prepared) or isinstance(valid, Prepared):
            self._fixed |= {"word_ngrams", "char_ngrams"}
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
            drawn["lr"] = float(f"{trial.suggest_float('lr', 0.2, 8, log=True):.2g}")
        return drawn

    def attempt(self, settings: Settings, watch: Observer) -> Outcome:
        """A trial that falls clearly behind the leader is not given the remaining folds."""
        config, scores, seconds, examples = self.config_for(settings), [], 0.0, 0
        for trainer, validation in self.splits(config):
            started = time.monotonic()
            model = trainer.train(config, functools.partial(self._watch, watch, started)).model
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

    def splits(self, config: Config) -> _Splits:
        if config.features not in self._cache:
            while sum(own.size for own in self._cache.values()) > _CACHED_IDS:
                del self._cache[next(iter(self._cache))]
            data = iter(self._data) if isinstance(self._data, list) else self._data
            valid = iter(self._valid) if isinstance(self._valid, list) else self._valid
            corpus = training_corpus(data, config, self._threads)
            self._cache[config.features] = _Splits(corpus, valid, config)
        return self._cache[config.features]

    def everything(self, config: Config) -> Corpus:
        splits = self.splits(config)
        self._cache.clear()
        if not splits.given:
            return splits.corpus
        return extended(splits.corpus, splits.given.parts, splits.given.index.names, self._threads)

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
) -> Tuned:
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
            f"{len(outcomes)} trials. The first scored {start.score:.4f} in validation, and the "
            f"chosen one {winner.score:.4f}."
        )
    else:
        log.warning("No trial finished, so the defaults are used. Raise --seconds for a search.")
    chosen = tuner.config_for(settings)
    log.info("Training on all the data. None is left to calibrate on.")
    return Tuned(train_classifier(tuner.everything(chosen), chosen, observe), chosen)
