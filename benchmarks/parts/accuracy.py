"""Accuracy, time, memory and size with no flags, beside the peers.

Each time is for a whole process, from raw text to a saved model. Ours includes calibrating.
"""

import json
from statistics import mean

from benchmarks.harness import OURS, run
from benchmarks.peers.tuned import tuned_fasttext, tuned_svm
from benchmarks.sets.few_labels import few_label_sets
from benchmarks.sets.nltk import other_sets
from benchmarks.sets.texts import examples, lines_of, precision
from benchmarks.sets.unseen import unseen_sets

LEAST_P1 = {
    "banking77": 91.3,
    "clinc150": 92.3,
    "cooking": 73.5,
    "goemotions": 56.0,
    "imdb": 91.7,
    "zh_waimai": 87.5,
    "sib200_langid": 97.1,
}
MODEL_MB = {"imdb": 50, "cooking": 30, "sib200_langid": 80}
PEAK_MB = {"imdb": 1000, "sib200_langid": 1200}
SVM_FLOORS = {  # What separate runs reached with this SVM. A weaker one must not lower the bar.
    "banking77": 91.3,
    "clinc150": 92.8,
    "cooking": 73.9,
    "goemotions": 59.6,
    "imdb": 90.9,
    "zh_waimai": 89.7,
    "sib200_langid": 97.4,
}
WITHOUT_SVM = {"cooking", "sib200_langid"}  # One fit takes a minute, and over 20 minutes.


def trained(bench, name, *flags):
    """The training run, the model's path and its P@1."""
    model = bench.scratch / "model.safetensors"
    training = run(*OURS, "train", bench.split(name, "train"), "--out", model, *flags)
    return training, model, bench.accuracy(model, bench.split(name, "test"))


def default_model(bench, name):
    """The path of a set's model with no flags. It is trained unless a part has left it."""
    model = bench.scratch / name / "default.safetensors"
    if not model.exists():
        run(*OURS, "train", bench.split(name, "train"), "--out", model)
    return model


def _ours(bench, train, test):
    model = train.with_name("default.safetensors")
    command = *OURS, "train", train, "--out", model
    uncalibrated = bench.best(*command, "--no-calibrate")
    training = bench.best(*command)
    scores = bench.evaluate(model, test)
    return {
        "p1": 100 * scores["precision_at_k"],
        "seconds": training.seconds,
        "seconds_uncalibrated": uncalibrated.seconds,
        "calibration_error": 100 * scores["expected_calibration_error"],
        "peak_mb": training.peak_mb,
        "model_mb": model.stat().st_size / 1e6,
    }


def _untuned_fasttext(bench, train, test):
    model = bench.scratch / "theirs.bin"
    training = bench.best(*bench.peer("train", train, model, json.dumps({"thread": 2})))
    answers = run(*bench.peer("predict", model, test)).output
    return {"p1": precision(answers, test), "seconds": training.seconds}


def contest(bench, name, tune_fasttext):
    """A set's size, and each contender's figures."""
    train, test = (bench.split(name, split) for split in ("train", "test"))
    results = {"ours": _ours(bench, train, test), "fasttext": _untuned_fasttext(bench, train, test)}
    if name not in WITHOUT_SVM:
        results["svm"] = tuned_svm(bench, name)
    if tune_fasttext:
        results["tuned_fasttext"] = tuned_fasttext(bench, name)
    cells = (f"{who} {own['p1']:.1f} in {own['seconds']:.1f} s" for who, own in results.items())
    print(f"  {name}: {'; '.join(cells)}")
    labels = {label for own in examples(train)[0] for label in own}
    return {"rows": len(lines_of(train)), "labels": len(labels), **results}


def _against_svm(bench, sets):
    gaps = {}
    times = {}
    for name, own in sets.items():
        bar = SVM_FLOORS.get(name, 0)
        if "svm" in own:
            bar = max(bar, own["svm"]["p1"])
            times[name] = own["ours"]["seconds_uncalibrated"] / own["svm"]["seconds"]
        gaps[name] = bar - own["ours"]["p1"]
    bench.target("mean P@1 over the SVM's, points", -mean(gaps.values()))
    for what, figures in (
        ("points under the SVM", gaps),
        ("time without calibration over the SVM's", times),
    ):
        worst = max(figures, key=figures.get)
        bench.target(f"{what}, at worst", figures[worst], worst)


def compare(bench, names, tune_fasttext=False):
    sets = {name: contest(bench, name, tune_fasttext) for name in names}
    _against_svm(bench, sets)
    return sets


def accuracy(bench):
    """No flags on the main sets that chose the defaults, beside a tuned SVM and fastText"""
    sets = compare(bench, LEAST_P1)
    ours = {name: own["ours"] for name, own in sets.items()}
    bench.target("mean P@1", mean(own["p1"] for own in ours.values()))
    for name, least in LEAST_P1.items():
        bench.check(f"{name}: P@1", ours[name]["p1"], at_least=least)
    for name, most in MODEL_MB.items():
        bench.check(f"{name}: model, MB", ours[name]["model_mb"], at_most=most)
    for name, most in PEAK_MB.items():
        bench.check(f"{name}: peak memory, MB", ours[name]["peak_mb"], at_most=most)
    return sets


def accuracy_unseen(bench):
    """No flags on sets that chose no default, beside a tuned SVM and tuned fastText"""
    return compare(bench, unseen_sets(bench), tune_fasttext=True)


def accuracy_nltk(bench):
    """No flags on six sets from NLTK's data, beside a tuned SVM and tuned fastText"""
    sets = compare(bench, other_sets(bench), tune_fasttext=True)
    lead = mean(own["ours"]["p1"] - own["tuned_fasttext"]["p1"] for own in sets.values())
    bench.check("mean P@1 over tuned fastText's, points", lead, at_least=0)


def accuracy_few(bench):
    """No flags on sets with 3 to 20 labels, beside a tuned SVM and fastText"""
    compare(bench, few_label_sets(bench))


def engines(bench):
    """The PyTorch engine beside the CPU engine"""
    for name in ("banking77", "imdb"):
        cpu, torch = (trained(bench, name, "--engine", each)[2] for each in ("numba", "torch"))
        note = f"torch {torch:.1f}, numba {cpu:.1f}"
        bench.check(f"{name}: difference in P@1", abs(torch - cpu), at_most=1, note=note)
