"""The project's goals, by part. A run reports each that it misses, and does not fail for it.

Speed is always a target, because it depends on the machine. An accuracy is one until it is met with
room to spare. Then it moves into its part as a check, which fails the run if it is missed again.
"""

from typing import NamedTuple


class Mark(NamedTuple):
    least: float | None = None
    most: float | None = None

    def is_met(self, figure):
        return figure >= self.least if self.most is None else figure <= self.most

    def __str__(self):
        return f"≥ {self.least:.4g}" if self.most is None else f"≤ {self.most:.4g}"


def _beside_svm(lead, gap):
    return {
        "mean P@1 over the SVM's, points": Mark(least=lead),
        "points under the SVM, at worst": Mark(most=gap),
        "time without calibration over the SVM's, at worst": Mark(most=1 / 3),
    }


TARGETS = {
    "startup": {
        "compiling to train and predict, seconds": Mark(most=30),
        "predict --text over importing NumPy, pyarrow": Mark(most=1.6),
        "a loaded lid.176.ftz over its file": Mark(most=5),
    },
    "accuracy_unseen": _beside_svm(lead=0.8, gap=1.5),
    "accuracy": _beside_svm(lead=0, gap=1) | {"mean P@1": Mark(least=86)},
    "accuracy_nltk": _beside_svm(lead=0, gap=1),
    "accuracy_few": _beside_svm(lead=0, gap=1),
    "accuracy_small": {
        "food: both columns less the better, at worst": Mark(least=-1),
        "sofmattress, rows in scope: P@1": Mark(least=75),
    },
    "speed": {
        **{f"train {name}: times as fast as fastText": Mark(least=6) for name in "ABCD"},
        "train: the same, geometric mean": Mark(least=10),
        "train: the same, median": Mark(least=5),
        "train: the fastest fork, geometric mean": Mark(least=3),
        "predict: fastText, median": Mark(least=1),
        "predict A, D: fastText in one process": Mark(least=5.1),
    },
    "scoring": {
        "lid.176.ftz: times as fast": Mark(least=10),
        "B's .bin: times as fast": Mark(least=5),
        "B's .bin: cores busy": Mark(least=1.85),
        "three models: times as fast": Mark(least=8),
    },
    "wide_identifier": {"times as fast, by CPU time": Mark(least=12)},
    "compression": {
        "imdb: points lost": Mark(most=0.7),
        "banking77: points lost": Mark(most=0.5),
        "sib200_langid: points lost": Mark(most=1),
    },
    "many_labels": {
        "raw text to a saved model, times as fast": Mark(least=2),
        "predicting the test split, times as fast": Mark(least=1),
    },
    "large": {
        "train: times as fast as fastText": Mark(least=8),
        "train: two threads over one": Mark(least=1.7),
        "predict: times as fast as fastText": Mark(least=8),
        "predict: two threads over one": Mark(least=1.7),
        "prepare: times as fast as the dictionary pass": Mark(least=1),
    },
    "growth": {"labels, time to train: bend": Mark(most=1.5)},
    "scale": {
        "streaming: time a byte over that in memory": Mark(most=1.5),
        "banking77: P@1 gained by --init": Mark(least=1),
    },
    "teaching": {
        "student over teacher, speed": Mark(least=200),
        "teaching over the teacher's pass": Mark(most=1),
        "others, no pool: mean gain": Mark(least=4),
    },
    "labelling": {"400 replayed answers": Mark(least=75)},
    "labelling_page": {"key to next text, 95th percentile, ms": Mark(most=100)},
    "formats": {
        f"imdb as {suffix}: time over lines": Mark(most=1.3)
        for suffix in (".csv", ".jsonl", ".parquet")
    },
    "serving": {
        "single texts over /health": Mark(least=0.5),
        "batches of 100 over single texts": Mark(least=15),
    },
    "crowd": {"small requests' 99th percentile, ms": Mark(most=500)},
    "rejecting": {"imdb: bank questions, rejected, %": Mark(least=75)},
    "probabilities": {
        "calibration error at worst, %": Mark(most=6),
        "added time over its allowance, at worst": Mark(most=1),
    },
    "trees": {"food: product-category, points over flat": Mark(least=-1)},
    "classic": {f"{name}: times as fast": Mark(least=1) for name in ("cooking", "imdb")},
    "imported_speed": {
        "lid.176.ftz, a list: times as fast": Mark(least=8),
        "lid.176.ftz: a call over theirs": Mark(most=3),
        "cooking.model.bin: a call over theirs": Mark(most=3),
        "fastrtext_classification.bin: a call over theirs": Mark(most=3),
    },
    "large_report": {"time over evaluate alone": Mark(most=3)},
    "onnx_speed": {
        f"{name}: time over MiniLM's": Mark(most=0.2)
        for name in ("banking77", "compressed", "lid.176.ftz")
    },
    "shipping": {"first predict over a later one": Mark(most=1.2)},
}
