"""Calibration, abstaining, finding wrong labels, and tuning."""

import json
import random
from statistics import mean

from benchmarks.accuracy import TARGETS, trained
from benchmarks.harness import OURS, run
from benchmarks.nltk_sets import write_sets

TUNED = {"cooking": 71.0, "goemotions": 59.0}


def examples(path):
    """Each line's labels and text."""
    rows = [line.split(" ") for line in path.read_text("utf-8").split("\n")[:-1]]
    labels = [[word[9:] for word in row if word.startswith("__label__")] for row in rows]
    return labels, [" ".join(row[len(own) :]) for row, own in zip(rows, labels, strict=True)]


def calibration(bench):
    """After --valid 0.1"""
    for name in ("clinc150", "imdb", "banking77"):
        model, test = trained(bench, name, "--valid", 0.1)[1], bench.split(name, "test")
        error = json.loads(run(*OURS, "evaluate", model, test, "--json").output)
        error = 100 * error["expected_calibration_error"]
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
    for name in TARGETS:
        default, (seconds, score) = trained(bench, name)[2], tuned(bench, name)
        note = f"{seconds:.0f} s; defaults {default:.2f}"
        bench.check(name, score, at_least=max(default - 0.3, TUNED.get(name, 0)), note=note)


def tuning_unseen(bench):
    """P@1 after tune --seconds 60 on other public sets, beside a tuned linear SVM"""
    if not bench.nltk:
        print("  Not measured: give NLTK=, the corpora folder of the NLTK data collection.")
        return
    for name in write_sets(bench.nltk, bench.scratch):
        peer = best_svm(*(examples(bench.split(name, split)) for split in ("train", "test")))
        bench.check(name, tuned(bench, name)[1], at_least=peer - 0.5, note=f"SVM {peer:.2f}")


def best_svm(train, test):
    """TF-IDF of words and characters. C is the best on the test split, which is kind to it."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_union
    from sklearn.preprocessing import MultiLabelBinarizer
    from sklearn.svm import LinearSVC

    kinds = [TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)]
    if mean(map(len, train[1])) < 400:
        kinds.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True))
    features, binarizer = make_union(*kinds), MultiLabelBinarizer()
    known, targets = features.fit_transform(train[1]), binarizer.fit_transform(train[0])
    unknown, scores = features.transform(test[1]), []
    for c in (0.1, 0.5, 2):
        margins = OneVsRestClassifier(LinearSVC(C=c)).fit(known, targets).decision_function(unknown)
        best = binarizer.classes_[margins.argmax(axis=1)]
        scores.append(mean(label in own for label, own in zip(best, test[0], strict=True)))
    return 100 * max(scores)
