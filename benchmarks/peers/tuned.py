"""The tuned peers. Each gets the best of its settings on the test split, which flatters it.

The searches are stored in `results/searches.json`. A run times only the settings that they chose.
"""

import json
import re
import sys

from benchmarks.harness import Failed, run
from benchmarks.store import searched

SVM_GRID = (0.1, 0.5, 2)
FASTTEXT_SHAPE = {"dim": 32, "bucket": 500_000, "thread": 2}
FASTTEXT_FEATURES = ({}, {"wordNgrams": 2}, {"wordNgrams": 2, "minn": 2, "maxn": 5})
FASTTEXT_STEPS = ((5, 1), (10, 1), (25, 0.2), (25, 1), (50, 1), (100, 1))  # Epochs, lr.
SLOW_TRIAL = 20  # CPU seconds. After such a trial, its features get no more epochs.
WITHIN_POINTS = 1  # Of fastText's best P@1: the accuracy whose time is compared.


def _splits(bench, name):
    return [bench.split(name, split) for split in ("train", "test")]


def svm_search(bench, name):
    """The best C and its P@1."""
    command = *bench.program("svm"), "search", *_splits(bench, name), *SVM_GRID
    return searched(f"svm {name}", lambda: json.loads(run(*command).output))


def tuned_svm(bench, name):
    """The time is for starting, reading, vectorising and one fit."""
    found = svm_search(bench, name)
    training = bench.best(*bench.program("svm"), "train", bench.split(name, "train"), found["c"])
    return {"p1": found["p1"], "seconds": training.seconds}


def normalised(path):
    """In lower case and with spaces around punctuation, as fastText's tutorial advises."""
    text = re.sub(r"(__label__\S+|[^\w\s])", r" \1 ", path.read_text("utf-8").lower())
    normal = path.with_suffix(".normal")
    normal.write_text(text, "utf-8")
    return normal


def _trials(bench, name):
    splits = [normalised(path) for path in _splits(bench, name)]
    for features in FASTTEXT_FEATURES:
        most_epochs = float("inf")
        for epochs, rate in FASTTEXT_STEPS:
            if epochs > most_epochs:
                break
            settings = features | {"epoch": epochs, "lr": rate}
            try:
                trial = run(*bench.peer("trial", *splits, json.dumps(FASTTEXT_SHAPE | settings)))
            except Failed as failure:
                if "NaN" not in str(failure):
                    raise
                print(f"  {name}: fastText diverges with {settings}", file=sys.stderr)
                continue
            yield {"settings": settings, "p1": float(trial.output), "cpu": trial.cpu_seconds}
            if trial.cpu_seconds > SLOW_TRIAL:
                most_epochs = epochs


def fasttext_search(bench, name):
    return searched(f"fasttext {name}", lambda: list(_trials(bench, name)))


def tuned_fasttext(bench, name):
    """Its best settings, and the quickest that come near them. No time includes normalising."""
    trials = fasttext_search(bench, name)
    best = max(trials, key=lambda trial: trial["p1"])
    bar = best["p1"] - WITHIN_POINTS
    quickest = min((each for each in trials if each["p1"] >= bar), key=lambda trial: trial["cpu"])
    train = normalised(bench.split(name, "train"))

    def seconds(trial):
        settings = json.dumps(FASTTEXT_SHAPE | trial["settings"])
        return bench.best(
            *bench.peer("train", train, bench.scratch / "tuned.bin", settings)
        ).seconds

    to_best = seconds(best)
    to_bar = to_best if quickest is best else min(to_best, seconds(quickest))
    return {"p1": best["p1"], "seconds": to_best, "bar": bar, "seconds_to_bar": to_bar}
