"""fastText's `autotune` arguments: a search for the settings that the caller did not give."""

import logging
import math
import re
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from fasttext_app.compat.arguments import Arguments, QuantizeArguments
from fasttext_app.compat.meter import Meter
from fasttext_app.compat.prediction import LinePredictor
from fasttext_app.compat.quantize import cutoff_for, quantize
from fasttext_app.compat.reading import read_blocks
from fasttext_app.compat.training import train
from fasttext_app.config import bytes_in
from fasttext_app.errors import UserError
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.fasttext.codec import CENTROIDS, ModelFile
from fasttext_app.model.fasttext.convert import to_classifier
from fasttext_app.tasks.classification import check_ranking
from fasttext_app.training.callbacks import Observer
from fasttext_app.tuning.search import GiveUp, NoTime, Outcome, Settings, search

log = logging.getLogger(__name__)

_RANGES = {
    "epoch": (1, 100),
    "lr": (0.01, 5.0),
    "dim": (4, 256),
    "wordNgrams": (1, 5),
    "bucket": (10_000, 2_000_000),
}
_CHOICES = {"minn": (0, 2, 3), "dsub": (2, 4, 8, 16)}
_FIRST_TRIALS = [  # A quick one, and then two that usually do well.
    {"epoch": 5, "lr": 0.5, "dim": 32, "wordNgrams": 1, "bucket": 200_000, "minn": 0, "dsub": 2},
    {"epoch": 25, "lr": 1.0, "dim": 64, "wordNgrams": 2, "bucket": 200_000, "minn": 0, "dsub": 2},
    {"epoch": 50, "lr": 1.0, "dim": 64, "wordNgrams": 2, "bucket": 200_000, "minn": 3, "dsub": 2},
]

Tuned = tuple[Classifier, ModelFile, Arguments]


def train_or_tune(
    arguments: Arguments, given: Collection[str], dsub: int = 2, progress: Observer | None = None
) -> Tuned:
    """With a validation file, the best trial. The settings named in `given` stay as they are."""
    if not arguments.autotuneValidationFile:
        return *train(arguments, progress), arguments
    deadline = time.monotonic() + arguments.autotuneDuration
    measure = _metric(arguments.autotuneMetric)
    k = arguments.autotunePredictions
    size = bytes_in(arguments.autotuneModelSize) if arguments.autotuneModelSize else None
    check_ranking(k, 0)
    next(read_blocks(arguments.autotuneValidationFile), None)  # Fail before any training.
    implied = {"dim": arguments.pretrainedVectors, "dsub": size is None, "minn": "maxn" in given}
    fixed = {*given, *(name for name in implied if implied[name])}
    best: Tuned | None = None
    highest = -math.inf
    trials = 0

    def attempt(settings: Settings, observe: Observer) -> Outcome:
        nonlocal best, highest, trials
        if trials and not settings:
            raise NoTime  # With every setting fixed, every trial would be the same.
        tried = replace(arguments, **{name: x for name, x in settings.items() if name != "dsub"})
        if "maxn" not in fixed:
            tried = replace(tried, maxn=tried.minn + 3 if tried.minn else 0)
        trials += 1
        model, stored = train(tried, observe)
        if size is not None:
            stored = _fit_size(size, stored, settings.get("dsub", dsub), tried, observe)
            model = to_classifier(stored)
        predictor = LinePredictor(model, stored.labels.names, tried.label)
        meter = predictor.test(tried.autotuneValidationFile, k, 0, keep_scores=True)
        if not meter.examples:
            raise UserError(f"{tried.autotuneValidationFile} has no example with a known label.")
        if (score := measure(meter)) > highest:
            best = (model, stored, tried)
            highest = score
        return Outcome(settings, score, 0)  # The best model is kept, not trained again.

    first = [{key: each[key] for key in each if key not in fixed} for each in _FIRST_TRIALS]
    search(first, lambda trial: _suggest(trial, fixed), attempt, deadline, arguments.seed)
    if best is None:
        advice = f"Raise the autotune {'duration' if size is None else 'duration or model size'}"
        raise UserError(f"Autotuning finished no trial. {advice}, or lower lr if you gave it.")
    log.info(f"The best of {trials:,} trials has {arguments.autotuneMetric} {highest:.4f}.")
    return best


def _suggest(trial: Any, fixed: Collection[str]) -> Settings:
    settings = {}
    for name, (low, high) in _RANGES.items():
        if name not in fixed:
            draw = trial.suggest_int if isinstance(low, int) else trial.suggest_float
            settings[name] = draw(name, low, high, log=True)
    open_choices = (name for name in _CHOICES if name not in fixed)
    return settings | {n: trial.suggest_categorical(n, _CHOICES[n]) for n in open_choices}


def _fit_size(
    size: int, stored: ModelFile, dsub: int, tried: Arguments, observe: Observer
) -> ModelFile:
    qout = len(stored.labels.names) > 2 * CENTROIDS  # Else the centroids cost more than they save.
    options = QuantizeArguments(dsub=dsub, qnorm=True, qout=qout, retrain=True)
    if not (cutoff := cutoff_for(stored, options, size)):
        raise GiveUp
    return quantize(stored, replace(options, cutoff=cutoff), tried, observe)


def _metric(text: str) -> Callable[[Meter], float]:
    pattern = r"(?:f1|(precisionAtRecall|recallAtPrecision):(\d+(?:\.\d+)?))(?::(.+))?"
    if not (match := re.fullmatch(pattern, text)) or float(match[2] or 0) > 100:
        raise UserError(
            "The autotune metric must be f1, precisionAtRecall:PERCENT or "
            f"recallAtPrecision:PERCENT, with or without :LABEL, not {text!r}."
        )
    name, percent, label = match.groups()
    if name is None:
        return lambda meter: meter.f1(label)
    method = Meter.precision_at_recall if name == "precisionAtRecall" else Meter.recall_at_precision
    return lambda meter: method(meter, float(percent) / 100, label)
