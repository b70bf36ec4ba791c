"""Accuracy, memory and size with no flags."""

import json
from statistics import mean

from benchmarks.few_label_sets import few_label_sets
from benchmarks.harness import OURS, Result, run
from benchmarks.nltk_sets import other_sets
from benchmarks.plot import draw
from benchmarks.svm import best_svm
from benchmarks.tables import table, verdicts
from benchmarks.texts import precision
from benchmarks.unseen_sets import unseen_sets

TARGETS = {
    "banking77": 91.3,
    "clinc150": 92.3,
    "cooking": 73.5,
    "goemotions": 56.0,
    "imdb": 91.7,
    "zh_waimai": 87.5,
    "sib200_langid": 97.1,
}
MEAN_TARGET = 86.0
UNSEEN_LEAD = 0.8  # Points above the SVM, on average.
UNSEEN_GAP = 1.5  # Points under it, on any one set.
MODEL_MB = {"imdb": 50, "cooking": 30, "sib200_langid": 80}
PEAK_MB = {"imdb": 1000, "sib200_langid": 1200}
SVM_FLOORS = {  # What a separate search reached with this SVM. A weaker run must not lower the bar.
    "banking77": 91.3,
    "clinc150": 92.8,
    "cooking": 72.6,
    "goemotions": 59.6,
    "imdb": 90.9,
    "zh_waimai": 89.7,
    "sib200_langid": 97.3,
}
CONTENDERS = US, SVM, _ = "fasttext-app, no flags", "SVM, tuned", "fastText, no flags"
PLOT = "accuracy.svg"


def trained(bench, name, *flags):
    """The training run, the model's path and its P@1."""
    model = bench.scratch / "model.safetensors"
    training = run(*OURS, "train", bench.split(name, "train"), "--out", model, *flags)
    return training, model, bench.accuracy(model, bench.split(name, "test"))


def contest(bench, name):
    """The results, our seconds without calibration, and our megabytes at peak and in the model."""
    train, test = (bench.split(name, split) for split in ("train", "test"))
    ours, theirs = bench.scratch / "ours.safetensors", bench.scratch / "theirs.bin"
    uncalibrated, training, their_training = bench.best_runs(
        [*OURS, "train", train, "--out", ours, "--no-calibrate"],
        [*OURS, "train", train, "--out", ours],  # It runs second, so its model is the one scored.
        bench.peer("train", train, theirs, json.dumps({"thread": 2})),
    )
    answers = run(*bench.peer("predict", theirs, test)).output
    results = (
        Result(bench.accuracy(ours, test), training.seconds),
        best_svm(bench, name, bench.repeats),
        Result(precision(answers, test), their_training.seconds),
    )
    print(f"  {name}: {'; '.join(map(cell, results))}")
    megabytes = training.peak_mb, ours.stat().st_size / 1e6
    return dict(zip(CONTENDERS, results, strict=True)), uncalibrated.seconds, *megabytes


def cell(result):
    return f"{result.score:.1f} in {result.seconds:.1f} s"


def against_svm(bench, results, uncalibrated, lead, least_mean, most_gap):
    """The mean must be `lead` above the SVM's, and at least `least_mean`."""
    bars = {name: max(own[SVM].score, SVM_FLOORS.get(name, 0)) for name, own in results.items()}
    score, bar = mean(own[US].score for own in results.values()), mean(bars.values())
    note = f"the SVM has {bar:.2f}"
    yield bench.check("mean P@1", score, at_least=max(bar + lead, least_mean), note=note)
    gaps = {name: bars[name] - own[US].score for name, own in results.items()}
    times = {name: uncalibrated[name] / own[SVM].seconds for name, own in results.items()}
    for what, figures, most in (
        ("points under the SVM", gaps, most_gap),
        ("time without calibration over the SVM's", times, 1 / 3),
    ):
        worst = max(figures.values())
        note = ", ".join(name for name in figures if figures[name] >= min(most, worst))
        yield bench.check(f"{what}, at worst", worst, at_most=most, note=note)


def compare(bench, names, lead=0, least_mean=0, most_gap=1):
    """Every set's results, and their tables."""
    results, uncalibrated, rows = {}, {}, []
    for name in names:
        results[name], uncalibrated[name], peak, size = contest(bench, name)
        rows.append([name, *map(cell, results[name].values()), f"{peak:,.0f}", f"{size:.0f}"])
        if name in TARGETS:
            bench.check(f"{name}: P@1", results[name][US].score, at_least=TARGETS[name])
        for what, figure, limits in (("model", size, MODEL_MB), ("peak memory", peak, PEAK_MB)):
            if name in limits:
                bench.check(f"{name}: {what}, MB", figure, at_most=limits[name])
    figures = table(["set", *CONTENDERS, "our peak MB", "our model MB"], rows)
    checks = against_svm(bench, results, uncalibrated, lead, least_mean, most_gap)
    return results, f"{figures}\n\n{verdicts(checks)}"


def accuracy(bench):
    """No flags, beside a tuned SVM and fastText"""
    results, tables = compare(bench, TARGETS, least_mean=MEAN_TARGET)
    if bench.docs:
        draw(results, bench.docs / PLOT)
    return f"![P@1 against the seconds to train, for each set]({PLOT})\n\n{tables}"


def accuracy_nltk(bench):
    """No flags on other public sets, beside a tuned SVM and fastText"""
    names = other_sets(bench)
    return compare(bench, names)[1] if names else None


def accuracy_few(bench):
    """No flags on sets with 3 to 20 labels, beside a tuned SVM and fastText"""
    names = few_label_sets(bench)
    return compare(bench, names)[1] if names else None


def accuracy_unseen(bench):
    """No flags on sets that did not choose the defaults, beside a tuned SVM and fastText"""
    names = unseen_sets(bench)
    return compare(bench, names, lead=UNSEEN_LEAD, most_gap=UNSEEN_GAP)[1] if names else None


def engines(bench):
    """The PyTorch engine beside the CPU engine"""
    for name in ("banking77", "imdb"):
        cpu, torch = (trained(bench, name, "--engine", each)[2] for each in ("numba", "torch"))
        note = f"torch {torch:.1f}, numba {cpu:.1f}"
        bench.check(f"{name}: difference in P@1", abs(torch - cpu), at_most=1, note=note)


def fasttext_nltk(bench):
    """P@1 with no flags on other public sets, beside tuned fastText"""
    scores = []
    for name in other_sets(bench):
        tuning = run(*bench.peer("tune", bench.split(name, "train"), bench.split(name, "test")))
        scores.append((trained(bench, name)[2], float(tuning.output)))
        print(f"  {name:<46}{scores[-1][0]:>9.2f}  fastText {scores[-1][1]:.2f}")
    if scores:
        ours, theirs = map(mean, zip(*scores, strict=True))
        bench.check("mean", ours, at_least=theirs)
