"""How time and memory grow with the data and with the labels.

A bend is the cost of each added copy or label in the second step over that in the first, so fixed
costs such as start-up cancel. Added labels need memory only for their output rows and what the
optimizer keeps for them. A matrix of labels × labels would take 3,600 MB.
"""

import math
import random

from benchmarks.harness import OURS
from benchmarks.sets.texts import precision, repeated, write_lines

COPIES = (1, 3, 9)
LABELS = (3000, 10_000, 30_000)  # All get the same loss, so that the steps can be compared.
TEXTS = 60_000
EPOCHS = 2
MOST_ADDED_MB = 100
MOST_BEND = 1.5  # Growth in step gives 1, as the power 1.5 about 1.7, and as the square 3.


def growth(bench):
    """Growth with the data and with the labels"""
    with_data(bench)
    with_labels(bench)


def bend(sizes, costs):
    """It is infinite if a step adds nothing, so that noise cannot pass."""
    first, second = ((costs[n + 1] - costs[n]) / (sizes[n + 1] - sizes[n]) for n in (0, 1))
    return second / first if min(first, second) > 0 else math.inf


def listed(costs, unit):
    return ", ".join(f"{cost:.1f}" for cost in costs) + f" {unit}"


def check_bend(bench, what, sizes, costs, unit):
    bench.check(f"{what}: bend", bend(sizes, costs), at_most=MOST_BEND, note=listed(costs, unit))


def with_data(bench):
    imdb, model = bench.split("imdb", "train"), bench.scratch / "model.safetensors"
    runs = bench.best_runs(
        *([*OURS, "train", repeated(imdb, n), "--out", model, "--epochs", EPOCHS] for n in COPIES)
    )
    predicting = bench.race(*([*OURS, "predict", model, repeated(imdb, n)] for n in COPIES))
    check_bend(bench, "data, time to train", COPIES, [own.seconds for own in runs], "s")
    check_bend(bench, "data, time to predict", COPIES, predicting, "s")
    check_bend(bench, "data, peak to train", COPIES, [own.peak_mb for own in runs], "MB")


def synthetic(path, labels, seed):
    """Four words of a topic among four common ones. Only the labels depend on `labels`."""
    chance, lines = random.Random(seed), []
    for row in range(TEXTS):
        topic = row % LABELS[-1]
        words = [f"t{topic}w{word}" for word in chance.sample(range(5), 4)]
        words += [f"common{word}" for word in chance.sample(range(100), 4)]
        lines.append(f"__label__{topic % labels} {' '.join(words)}")
    return write_lines(path, lines)


def with_labels(bench):
    training, predicting = [], []
    for labels in LABELS:
        train = synthetic(bench.scratch / f"train{labels}.txt", labels, 0)
        test = synthetic(bench.scratch / f"test{labels}.txt", labels, 1)
        model = train.with_suffix(".safetensors")
        flags = ["--epochs", EPOCHS, "--word-ngrams", 1, "--char-ngrams", 0]
        training.append([*OURS, "train", train, "--out", model, *flags])
        predicting.append([*OURS, "predict", model, test])
    trained, predicted = bench.best_runs(*training), bench.best_runs(*predicting)
    seconds = [own.seconds for own in trained]
    bench.target("labels, time to train: bend", bend(LABELS, seconds), listed(seconds, "s"))
    check_bend(bench, "labels, time to predict", LABELS, [own.seconds for own in predicted], "s")

    for step, (fewest, _, most) in (("train", trained), ("predict", predicted)):
        added, note = most.peak_mb - fewest.peak_mb, f"{most.peak_mb:.0f} MB, {most.seconds:.1f} s"
        note += f", P@1 {precision(most.output, test):.1f}" if step == "predict" else ""
        bench.check(f"labels, MB added to {step}", added, at_most=MOST_ADDED_MB, note=note)
