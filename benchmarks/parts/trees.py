"""Trees of labels, beside a flat model of each level.

food is by Randl et al. 2025, and hwu64 by Liu et al. 2019. The method was chosen on folds of their
training rows.
"""

import csv
import json
import lzma
from statistics import mean

from benchmarks.harness import OURS, run
from benchmarks.targets import TARGETS

TREES = (
    ("food", ("title", "text"), ("hazard-category", "hazard")),
    ("food", ("title", "text"), ("product-category", "product")),
    ("hwu64", ("text",), ("scenario", "intent")),
)
PRECISION = 0.95


def answers(bench, name, texts, levels, *rules):
    """Train on these columns. For each list of predict's flags, give every test text's path."""
    model = bench.scratch / "model.safetensors"
    flags = [word for column in texts for word in ("--text-column", column)]
    flags += [word for column in levels[:-1] for word in ("--parent-column", column)]
    train, test = (bench.data / name / f"{split}.csv.xz" for split in ("train", "test"))
    run(*OURS, "train", train, "--out", model, "--label-column", levels[-1], *flags)
    for rule in rules:
        output = run(*OURS, "predict", model, test, "--format", "jsonl", *rule).output
        yield [row.get("path", row["labels"]) for row in map(json.loads, output.splitlines())]


def trees(bench):
    """P@1 of each level of a tree, and hwu64's answers at --precision 0.95"""
    for name, texts, levels in TREES:
        with lzma.open(bench.data / name / "test.csv.xz", "rt", encoding="utf-8") as file:
            true = [[row[column].strip() for column in levels] for row in csv.DictReader(file)]
        rules = [(), ("--precision", PRECISION)] if name == "hwu64" else [()]
        paths, *sure = answers(bench, name, texts, levels, *rules)
        for level, column in enumerate(levels):
            labels, *flat_sure = answers(bench, name, texts, [column], *rules)
            flat = 100 * mean(a == [b[level]] for a, b in zip(labels, true, strict=True))
            pairs = zip(paths, true, strict=True)
            score = 100 * mean(a[: level + 1] == b[: level + 1] for a, b in pairs)
            what = f"{name}: {column}, points over flat"
            note = f"{score:.2f} against {flat:.2f}"
            if what in TARGETS["trees"]:
                bench.target(what, score - flat, note)
            else:
                bench.check(what, score - flat, at_least=-1, note=note)
        if sure:
            abstaining(bench, name, sure[0], flat_sure[0], true)


def abstaining(bench, name, paths, leaves, true):
    right = [a == b[: len(a)] for a, b in zip(paths, true, strict=True) if a]
    flat = 100 * mean(map(bool, leaves))
    whole = 100 * mean(len(a) == len(b) for a, b in zip(paths, true, strict=True))
    what = f"{name} at --precision {PRECISION}"
    bench.check(
        f"{what}: answered at some level, %",
        100 * len(right) / len(true),
        at_least=flat + 100 / len(true),
        note=f"flat {flat:.2f}; whole paths {whole:.2f}",
    )
    bench.check(f"{what}: right, %", 100 * mean(right), at_least=94)
