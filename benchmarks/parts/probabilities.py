"""Texts with no label, regression, and the probabilities of a model trained with no flags.

emobank is by Buechel and Hahn 2017. The data's folder may also hold `vader/`, with the
`*_GroundTruth.txt` files of vaderSentiment's source archive. A fifth of each is held out.
"""

import csv
import random
from collections import Counter
from statistics import mean

import numpy as np
from sklearn.linear_model import Ridge

from benchmarks.harness import OURS, Failed, run
from benchmarks.parts.accuracy import LEAST_P1
from benchmarks.peers.svm import vectorizer
from benchmarks.render.markdown import table
from benchmarks.sets.texts import examples, lines_of, write_lines

MODERATED = "anger", "annoyance", "disapproval", "disgust", "fear", "sadness"
# Hutto and Gilbert 2014, each rated by 20 people.
GRADED = "movieReviewSnippets", "amazonReviewSnippets", "nytEditorialSnippets", "tweets"


def write_csv(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def evaluated(bench, train, test, reading=(), training=()):
    model = bench.scratch / "model.safetensors"
    run(*OURS, "train", train, "--out", model, *reading, *training)
    return bench.evaluate(model, test, *reading)


def moderation(bench):
    """goemotions with six labels, as columns of 0 and 1"""
    paths = []
    for split in ("train", "test"):
        pairs = zip(*examples(bench.split("goemotions", split)), strict=True)
        rows = [[text, *(int(name in own) for name in MODERATED)] for own, text in pairs]
        paths.append(write_csv(bench.scratch / f"six-{split}.csv", ["text", *MODERATED], rows))
    flags = [word for name in MODERATED for word in ("--label-column", name)]
    scores = evaluated(bench, *paths, flags)["predicted"]
    bench.check("micro F1, %", 100 * scores["micro_f1"], at_least=41)
    bench.check("rows with no label that are flagged, %", 100 * scores["flagged"], at_most=12)


def graded_sets(bench):
    """Each set's training and test rows, as pairs of a text and a number."""
    parts = []
    for split in ("train", "test"):
        with (bench.data / f"emobank/{split}.csv").open(encoding="utf-8", newline="") as stream:
            parts.append([(row["text"], row["valence"]) for row in csv.DictReader(stream)])
    yield "emobank", parts
    for name in GRADED:
        if not (path := bench.data / f"vader/{name}_GroundTruth.txt").exists():
            print(f"  {path} is missing, so it is left out.")
            continue
        rows = [line.split("\t")[:0:-1] for line in path.read_text("utf-8").strip().split("\n")]
        random.Random(1).shuffle(rows)
        yield name, [rows[len(rows) // 5 :], rows[: len(rows) // 5]]


def ridge_pearson(train, test):
    """The best of a grid, scored on the test rows themselves."""
    (texts, values), (others, true) = (zip(*rows, strict=True) for rows in (train, test))
    features = vectorizer(texts)
    known, unknown = features.fit_transform(texts), features.transform(others)
    fits = (Ridge(alpha).fit(known, np.array(values, float)) for alpha in (0.1, 0.3, 1, 2, 4, 10))
    return max(np.corrcoef(fit.predict(unknown), np.array(true, float))[0, 1] for fit in fits)


def regression(bench):
    """--loss regression, beside tuned ridge regression"""
    rows, leads, found = [], [], {}
    for name, parts in graded_sets(bench):
        paths = [
            write_csv(bench.scratch / f"graded{n}.csv", ["text", "label"], part)
            for n, part in enumerate(parts)
        ]
        found[name] = scores = evaluated(bench, *paths, training=["--loss", "regression"])
        ridge = ridge_pearson(*parts)
        leads.append(scores["pearson"] - ridge)
        rows.append([name, *(f"{x:.3f}" for x in (scores["pearson"], ridge, scores["mae"]))])
    print(table(["set", "our Pearson", "ridge's Pearson", "our MAE"], rows))
    bench.check("emobank: Pearson, %", 100 * found["emobank"]["pearson"], at_least=56.5)
    bench.check("least lead over ridge, points", 100 * min(leads), at_least=-0.6)


def first_ten(path):
    """The lines among the first ten of any of their labels."""
    seen, kept = Counter(), []
    for labels, line in zip(examples(path)[0], lines_of(path), strict=True):
        if any(seen[label] < 10 for label in labels):
            kept.append(line)
            seen.update(labels)
    return write_lines(path.with_stem("ten"), kept)


def answered(model, test):
    """At --precision 0.9, the shares that are right and answered. `None` if the model refuses."""
    try:
        rows = run(*OURS, "predict", model, test, "--precision", 0.9).output.split("\n")[:-1]
    except Failed as failure:
        if "never reaches" not in str(failure):
            raise
        return None
    pairs = zip(rows, examples(test)[0], strict=True)
    right = [row.split("\t")[0] in labels for row, labels in pairs if row]
    return (mean(right), len(right) / len(rows)) if right else None


def probabilities(bench):
    """Calibration with no flags, and what it costs, on whole sets and on ten rows a label

    The allowance for calibrating is half of the training time, or two seconds.
    """
    rows, errors, precisions, costs = [], {}, {}, {}
    model = bench.scratch / "model.safetensors"
    for name in LEAST_P1:
        whole, test = (bench.split(name, split) for split in ("train", "test"))
        for label, train in ((name, whole), (f"{name}, ten a label", first_ten(whole))):
            command = [*OURS, "train", train, "--out", model]
            without, seconds = bench.race([*command, "--no-calibrate"], command)
            costs[label] = (seconds - without) / max(2, without / 2)
            scores = bench.evaluate(model, test)
            errors[label], answers = 100 * scores["expected_calibration_error"], "refused"
            if shares := answered(model, test):
                precisions[label], answers = 100 * shares[0], "{:.1%} of {:.0%}".format(*shares)
            rows.append([label, f"{errors[label]:.1f}", answers, f"{without:.1f}, {seconds:.1f}"])
    print(table(["set", "ECE, %", "right, of those answered", "seconds without, with"], rows))
    worst = max(errors, key=errors.get)
    bench.target("calibration error at worst, %", errors[worst], worst)
    worst = min(precisions, key=precisions.get)
    bench.check("right at --precision 0.9 at worst, %", precisions[worst], at_least=88, note=worst)
    worst = max(costs, key=costs.get)
    bench.target("added time over its allowance, at worst", costs[worst], worst)
