"""Accuracy with no flags on small sets of real data: a table, long pages and a shop's queries.

food: recalls, from SemEval-2025 task 9 (Randl et al.). svcore: Swedish web pages (TurkuNLP).
sofmattress: HINT3 (Arora et al.). Their training splits helped to choose the defaults.
One test row is 0.2 point of food, and 0.4 of sofmattress.
"""

import csv
from statistics import mean

from benchmarks.harness import OURS, run
from benchmarks.parts.accuracy import trained
from benchmarks.render.markdown import table

FOOD_LABELS = "hazard-category", "hazard", "product-category", "product"
FOOD_COLUMNS = {"both": ("title", "text"), "title": ("title",), "text": ("text",)}
OUT_OF_SCOPE = "NO_NODES_DETECTED"


def _table_accuracy(bench, train, test, text_columns, label_column):
    model = bench.scratch / "model.safetensors"
    flags = [part for name in text_columns for part in ("--text-column", name)]
    flags += ["--label-column", label_column]
    run(*OURS, "train", train, "--out", model, *flags)
    return bench.accuracy(model, test, *flags)


def _food(bench, label):
    train, test = (bench.data / f"food/{split}.csv.xz" for split in ("train", "test"))
    return {
        name: _table_accuracy(bench, train, test, columns, label)
        for name, columns in FOOD_COLUMNS.items()
    }


def _sofmattress(bench):
    with (bench.data / "sofmattress/test.csv").open(encoding="utf-8", newline="") as stream:
        rows = [row for row in csv.reader(stream) if OUT_OF_SCOPE not in row]
    test = bench.scratch / "in_scope.csv"
    with test.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return _table_accuracy(bench, bench.data / "sofmattress/train.csv", test, ["sentence"], "label")


def accuracy_small(bench):
    """No flags on small sets of real data"""
    food = {label: _food(bench, label) for label in FOOD_LABELS}
    gains = [own["both"] - max(own["title"], own["text"]) for own in food.values()]
    rows = [[label, *(f"{score:.1f}" for score in own.values())] for label, own in food.items()]
    print(table(["label of food", *FOOD_COLUMNS], rows))
    bench.check("food: mean P@1", mean(own["both"] for own in food.values()), at_least=65)
    bench.check("food, product: P@1", food["product"]["both"], at_least=33.6)
    bench.target("food: both columns less the better, at worst", min(gains))
    bench.check("svcore: P@1", trained(bench, "svcore")[2], at_least=77.2)
    bench.target("sofmattress, rows in scope: P@1", _sofmattress(bench))
