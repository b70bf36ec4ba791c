"""Whole processes on two threads, beside fastText."""

import json
import sys
from typing import NamedTuple

from benchmarks.harness import OURS, geometric_mean, run

BUCKETS = 2_000_000
BARE_SCRIPT = "import numba\n\n@numba.njit(cache=True)\ndef add(x):\n    return x + 1\n\nadd(1)\n"


class Workload(NamedTuple):
    data: str
    dim: int
    epochs: int
    word_ngrams: int
    minn: int
    maxn: int
    fasttext_lr: float

    def flags(self):
        chars = f"{self.minn}-{self.maxn}" if self.maxn else 0
        return (
            f"--loss softmax --threads 2 --buckets {BUCKETS} --dim {self.dim} --device cpu"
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


def speed(bench):
    """Times as fast as fastText"""
    ours, theirs = bench.scratch / "ours.safetensors", bench.scratch / "theirs.bin"
    ratios = {"train": [], "predict": []}

    def compare(name, step, our_command, their_command):
        our_time, their_time = bench.race(
            [*OURS, step, *our_command], bench.peer(step, *their_command)
        )
        ratios[step].append(their_time / our_time)
        note = f"{our_time:.1f} s against {their_time:.1f} s"
        bench.check(f"{name}: {step}", ratios[step][-1], at_least=1, note=note)

    for name, workload in WORKLOADS.items():
        train, test = (bench.split(workload.data, split) for split in ("train", "test"))
        our_command = [train, "--out", ours, *workload.flags()]
        compare(name, "train", our_command, [train, theirs, workload.fasttext_settings()])
        their_score = float(run(*bench.peer("test", theirs, test)).output)
        bench.check(f"{name}: P@1", bench.accuracy(ours, test), at_least=their_score)
        if name in "AD":
            compare(name, "predict", [ours, test, "--threads", 2], [theirs, test])
    bench.check("train: geometric mean", geometric_mean(ratios["train"]), at_least=2.5)
    bench.check("predict: geometric mean", geometric_mean(ratios["predict"]), at_least=2)


def startup(bench):
    """Start-up"""
    model, bare = bench.scratch / "small.safetensors", bench.scratch / "bare.py"
    training = [*OURS, "train", bench.split("banking77", "train"), "--out", model]
    predicting = [*OURS, "predict", model, "--text", "where is my card?"]
    empty_cache = ["env", f"NUMBA_CACHE_DIR={bench.scratch / 'cache'}"]
    cold, warm = (
        sum(run(*empty_cache, *command).seconds for command in (training, predicting))
        for _ in range(2)
    )
    bench.check("compiling to train and predict, seconds", cold - warm, at_most=30)

    bare.write_text(BARE_SCRIPT)
    times = [bench.race(predicting, [sys.executable, bare]) for _ in range(5)]
    ours, floor = map(min, zip(*times, strict=True))
    note = f"{ours:.2f} s against {floor:.2f} s"
    bench.check("predict --text over a bare Numba script", ours / floor, at_most=1.6, note=note)
