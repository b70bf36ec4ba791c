"""Training and predicting at equal settings, beside fastText and its forks.

Each time is for a whole process on two threads: from raw text to a saved model, and from that file
to the test split's labels. Each side keeps its own tokenizer and learning rate. A peer's `predict`
uses one core, so it is timed on a list in one process and in two, and keeps the better time.
"""

import json
import sys
from statistics import median
from typing import NamedTuple

from benchmarks.harness import FORKS, LIBRARIES, OURS, Failed, geometric_mean
from benchmarks.sets.texts import precision

BUCKETS = 2_000_000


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


def each_library(measure):
    """What `measure(name)` gives for fastText and for each fork that does not crash."""
    results = {}
    for name in LIBRARIES:
        try:
            results[name] = measure(name)
        except Failed as failure:
            if name not in FORKS:
                raise
            print(failure, file=sys.stderr)
    return results


def _ours(bench, workload, train, test):
    model = bench.scratch / "ours.safetensors"
    training = bench.best(*OURS, "train", train, "--out", model, "--threads", 2, *workload.flags())
    predicting = bench.best(*OURS, "predict", model, test, "--threads", 2)
    score = precision(predicting.output, test)
    return {"train": training.seconds, "predict": predicting.seconds, "p1": score}


def contest(bench, name):
    """Each contender's figures. fastText's model stays as NAME.bin, for the part on scoring."""
    workload = WORKLOADS[name]
    train, test = (bench.split(workload.data, split) for split in ("train", "test"))
    settings = workload.fasttext_settings()

    def peer(library):
        model = bench.scratch / ("fork.bin" if library in FORKS else f"{name}.bin")
        training = bench.best(*bench.peer("train", train, model, settings, name=library))
        alone = bench.best(*bench.peer("predict", model, test, name=library))
        paired = bench.best(*bench.peer("predict", model, test, 2, name=library))
        return {
            "train": training.seconds,
            "predict": min(alone.seconds, paired.seconds),
            "predict_alone": alone.seconds,
            "p1": precision(alone.output, test),
        }

    results = {"ours": _ours(bench, workload, train, test), **each_library(peer)}
    for who, own in results.items():
        print(f"  {name}, {who}: {own['train']:.2f} s, {own['predict']:.2f} s, P@1 {own['p1']:.1f}")
    return results


def speed(bench):
    """Training and predicting at equal settings, beside fastText and its forks"""
    results = {name: contest(bench, name) for name in WORKLOADS}
    train, fork, predict, alone, leads = {}, {}, {}, {}, {}
    for name, own in results.items():
        ours, fasttext = own["ours"], own["fasttext"]
        forks = [own[library]["train"] for library in FORKS if library in own]
        train[name] = fasttext["train"] / ours["train"]
        fork[name] = min(forks, default=fasttext["train"]) / ours["train"]
        predict[name] = fasttext["predict"] / ours["predict"]
        alone[name] = fasttext["predict_alone"] / ours["predict"]
        leads[name] = ours["p1"] - max(own[each]["p1"] for each in LIBRARIES if each in own)
        bench.target(f"train {name}: times as fast as fastText", train[name])
    bench.target("train: the same, geometric mean", geometric_mean(train.values()))
    bench.target("train: the same, median", median(train.values()))
    bench.target("train: the fastest fork, geometric mean", geometric_mean(fork.values()))
    bench.target("predict: fastText, median", median(predict.values()))
    bench.target("predict A, D: fastText in one process", geometric_mean([alone["A"], alone["D"]]))
    bench.check("least lead in P@1 over the best peer", min(leads.values()), at_least=0)
    return {name: {"workload": WORKLOADS[name]._asdict(), **own} for name, own in results.items()}
