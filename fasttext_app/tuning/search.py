"""A search that keeps to its time, outlives a failed trial and keeps its best on Ctrl-C."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from fasttext_app.errors import require
from fasttext_app.frozen import frozen
from fasttext_app.training.callbacks import Observer, Progress
from fasttext_app.training.finalize import Diverged

log = logging.getLogger(__name__)

Settings = dict[str, Any]


class GiveUp(Exception):
    """Ends a trial that cannot win, or that there is no time for."""


class NoTime(Exception):
    """Ends the search: there is time to train only the final model."""


@frozen
class Outcome:
    settings: Settings
    score: float
    final_seconds: float  # What training the final model with these settings would take.


def search(
    first: list[Settings],
    suggest: Callable[[Any], Settings],
    attempt: Callable[[Settings, Observer], Outcome],
    deadline: float,
    seed: int,
) -> list[Outcome]:
    """Try `first`, then what `suggest` draws from an Optuna trial. Return the finished trials.

    `attempt` hands the observer to each training run. It stops a run whose result could not be
    trained again by `deadline`, a value of `time.monotonic`.
    """
    optuna = require("optuna", "Tuning", extra="tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=len(first) + 4)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    outcomes: list[Outcome] = []

    def seconds_left() -> float:
        best = max(outcomes, key=lambda outcome: outcome.score, default=None)
        return deadline - time.monotonic() - (best.final_seconds if best else 0)

    def watch(progress: Progress) -> None:
        if seconds_left() < 0:
            raise GiveUp

    for settings in first:
        study.enqueue_trial(settings)
    varies = True  # With every setting fixed, a second trial would repeat the first.
    try:
        while varies and seconds_left() > 0:
            trial = study.ask()
            settings = suggest(trial)
            varies = bool(settings)
            try:
                outcome = attempt(settings, watch)
            except (Diverged, GiveUp):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                continue
            study.tell(trial, outcome.score)
            if not outcomes or outcome.final_seconds < deadline - time.monotonic():
                outcomes.append(outcome)
    except NoTime:
        pass
    except KeyboardInterrupt:
        log.warning("The search was interrupted. Going on with the best settings so far.")
    return outcomes


def clear_winner(outcomes: list[Outcome], noise: float) -> Outcome:
    """The best trial if luck cannot explain its lead over the first, and otherwise the first.

    The best of n equally good trials leads by up to sqrt(2 ln n) times the `noise`.
    """
    first = outcomes[0]
    best = max(outcomes, key=lambda outcome: outcome.score)
    luck = noise * math.sqrt(2 * math.log(len(outcomes)))
    return best if best.score - first.score > luck else first
