"""Whole processes on two threads, beside fastText and its forks."""

import json
import sys
from statistics import median
from typing import NamedTuple

from benchmarks.harness import FORKS, OURS, geometric_mean, run
from benchmarks.tables import table, verdicts
from benchmarks.texts import precision

BUCKETS = 2_000_000
TRAINING_TARGETS = {"mean": 10, "each": 6}  # Times as fast as fastText.


class Workload(NamedTuple):
    data: str
    dim: int
    epochs: int
    word_ngrams: int
    minn: int
    maxn: int
    fasttext_lr: float

    def flags(self):
        """fastText does not calibrate, so neither do we."""
        chars = f"{self.minn}-{self.maxn}" if self.maxn else 0
        return (
            f"--loss softmax --buckets {BUCKETS} --dim {self.dim} --device cpu --no-calibrate"
            f" --epochs {self.epochs} --word-ngrams {self.word_ngrams} --char-ngrams {chars}"
        ).split()

    def fasttext_settings(self):
        shape = {"dim": self.dim, "bucket": BUCKETS, "wordNgrams": self.word_ngrams}
        steps = {"epoch": self.epochs, "lr": self.fasttext_lr, "thread": 2}
        return json.dumps({**shape, **steps, "minn": self.minn, "maxn": self.maxn})


WORKLOADS = {
    "A": Workload("imdb", 100, 5, 2, 0, 0, 0.5),
    "B": Workload("imdb", 16, 5, 2, 0, 0, 0.5),
    "C": Workload("cooking", 64, 25, 2, 0, 0, 1.0),
    "D": Workload("sib200_langid", 64, 2, 1, 2, 5, 1.0),
}
PREDICTED = "AD"  # The workloads that the target for prediction covers.


class Lap(NamedTuple):
    train: float
    predict: float  # On both cores.
    predict_alone: float  # For a peer, in one process.
    score: float

    def __str__(self):
        return f"{self.train:.1f} / {self.predict:.1f} / {self.score:.1f}"


def finishers(bench, commands):
    """The best run of each contender, less any fork that crashed."""
    forks = [command for name, command in commands.items() if name in FORKS]
    runs = bench.best_runs(*commands.values(), may_fail=forks)
    return {name: best for name, best in zip(commands, runs, strict=True) if best}


def laps(bench, workload):
    train, test = (bench.split(workload.data, split) for split in ("train", "test"))
    ours = bench.scratch / "ours.safetensors"
    training = {"ours": [*OURS, "train", train, "--out", ours, "--threads", 2, *workload.flags()]}
    predicting = {"ours": [*OURS, "predict", ours, test, "--threads", 2]}
    for name in ("fasttext", *FORKS):
        model = bench.scratch / f"{name}.bin"
        training[name] = bench.peer("train", train, model, workload.fasttext_settings(), name=name)
        predicting[name] = bench.peer("predict", model, test, name=name)
    trained = finishers(bench, training)
    alone = finishers(bench, {name: predicting[name] for name in trained})
    paired = finishers(bench, {name: [*predicting[name], 2] for name in alone if name != "ours"})
    results = {}
    for name, one in alone.items():
        best = min(one, paired.get(name, one), key=lambda each: each.seconds)
        score = precision(best.output, test)
        results[name] = Lap(trained[name].seconds, best.seconds, one.seconds, score)
    return results


def speed(bench):
    """Times as fast as fastText and its forks"""
    rows, leads, base, fork, predict, alone = [], {}, {}, {}, {}, {}
    for name, workload in WORKLOADS.items():
        peers = laps(bench, workload)
        ours, fasttext = peers.pop("ours"), peers["fasttext"]
        rows.append([name, ours, fasttext, *(peers.get(own, "crashed") for own in FORKS)])
        print(f"  {name}: {'; '.join(map(str, rows[-1][1:]))}")
        base[name] = fasttext.train / ours.train
        fastest = min((peers[own].train for own in FORKS if own in peers), default=fasttext.train)
        fork[name] = fastest / ours.train
        leads[name] = ours.score - max(lap.score for lap in peers.values())
        predict[name] = fasttext.predict / ours.predict
        alone[name] = fasttext.predict_alone / ours.predict

    def check(what, summary, figures, target, counted=WORKLOADS):
        note = ", ".join(f"{name} {figure:.1f}" for name, figure in figures.items())
        return bench.check(what, summary([*map(figures.get, counted)]), at_least=target, note=note)

    checks = [
        check("train: times as fast as fastText", geometric_mean, base, TRAINING_TARGETS["mean"]),
        check("train: the same, on the median workload", median, base, 5),
        check("train: the same, at worst", min, base, TRAINING_TARGETS["each"]),
        check("train: times as fast as the fastest fork", geometric_mean, fork, 3),
        check("predict: fastText, on the median workload", median, predict, 1),
        check("predict A, D: fastText in one process", geometric_mean, alone, 5.1, PREDICTED),
        check("least lead in P@1 over the best peer", min, leads, 0),
    ]
    return f"{table(['', 'fasttext-app', 'fastText', *FORKS], rows)}\n\n{verdicts(checks)}"


def startup(bench):
    """Start-up"""
    model = bench.scratch / "small.safetensors"
    training = [*OURS, "train", bench.split("banking77", "train"), "--out", model]
    predicting = [*OURS, "predict", model, "--text", "where is my card?"]
    empty_cache = ["env", f"NUMBA_CACHE_DIR={bench.scratch / 'cache'}"]
    cold, warm = (
        sum(run(*empty_cache, *command).seconds for command in (training, predicting))
        for _ in range(2)
    )
    bench.check("compiling to train and predict, seconds", cold - warm, at_most=30)
    first_answer(bench)


def first_answer(bench):
    model = bench.scratch / "first.safetensors"
    run(*OURS, "train", bench.split("banking77", "train"), "--out", model)
    predicting = [*OURS, "predict", model, "--text", "where is my card?"]
    bare = [sys.executable, "-c", "import numpy, pyarrow"]
    times = [bench.race(predicting, bare) for _ in range(5)]
    ours, floor = map(min, zip(*times, strict=True))
    what, note = (
        "predict --text over importing NumPy, pyarrow",
        f"{ours:.2f} s against {floor:.2f} s",
    )
    return bench.check(what, ours / floor, at_most=1.6, note=note)
