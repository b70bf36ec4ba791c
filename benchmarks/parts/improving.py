"""Calibration, abstaining, finding wrong labels, and tuning."""

import json
import random
from statistics import mean

from benchmarks.harness import OURS, run
from benchmarks.parts.accuracy import LEAST_P1, trained
from benchmarks.peers.tuned import svm_search
from benchmarks.sets.nltk import other_sets
from benchmarks.sets.texts import examples

TUNED = {"cooking": 71.0, "goemotions": 59.0}


def calibration(bench):
    """After --valid 0.1"""
    for name in ("clinc150", "imdb", "banking77"):
        model, test = trained(bench, name, "--valid", 0.1)[1], bench.split(name, "test")
        error = 100 * bench.evaluate(model, test)["expected_calibration_error"]
        bench.check(f"{name}: expected calibration error, %", error, at_most=3)
    rows = run(*OURS, "predict", model, test, "--precision", 0.97).output.splitlines()
    pairs = zip(rows, examples(test)[0], strict=True)
    right = [row.split("\t")[0] in labels for row, labels in pairs if row]
    bench.check("banking77 at --precision 0.97: right, %", 100 * mean(right), at_least=95.5)
    bench.check(
        "banking77 at --precision 0.97: answered, %", 100 * len(right) / len(rows), at_least=80
    )


def wrong_labels(bench):
    """check, with 5% of banking77's labels swapped"""
    labels, texts = examples(bench.split("banking77", "train"))
    chance, names = random.Random(0), sorted({own[0] for own in labels})
    swapped = chance.sample(range(len(texts)), len(texts) // 20)
    for row in swapped:
        labels[row] = [chance.choice([name for name in names if name != labels[row][0]])]
    noisy = bench.scratch / "noisy.txt"
    lines = (f"__label__{own[0]} {text}\n" for own, text in zip(labels, texts, strict=True))
    noisy.write_text("".join(lines), "utf-8")
    findings = json.loads(run(*OURS, "check", noisy, "--top", len(swapped), "--json").output)
    found = {suspect["line"] - 1 for suspect in findings["suspects"]} & set(swapped)
    bench.check("found among as many suspects, %", 100 * len(found) / len(swapped), at_least=85)


def tuned(bench, name):
    """The seconds taken, and P@1."""
    model = bench.scratch / "tuned.safetensors"
    tuning = run(*OURS, "tune", bench.split(name, "train"), "--out", model, "--seconds", 60)
    return tuning.seconds, bench.accuracy(model, bench.split(name, "test"))


def tuning(bench):
    """P@1 after tune --seconds 60"""
    for name in LEAST_P1:
        default, (seconds, score) = trained(bench, name)[2], tuned(bench, name)
        note = f"{seconds:.0f} s; defaults {default:.2f}"
        bench.check(name, score, at_least=max(default - 0.3, TUNED.get(name, 0)), note=note)


def tuning_nltk(bench):
    """P@1 after tune --seconds 60 on other public sets, beside a tuned linear SVM"""
    for name in other_sets(bench):
        peer = svm_search(bench, name)["p1"]
        bench.check(name, tuned(bench, name)[1], at_least=peer - 0.5, note=f"SVM {peer:.2f}")
