"""Cutting sets from corpora. An example is its labels and its text."""

import random

from benchmarks.harness import Failed
from benchmarks.sets.texts import write_lines


def filled_lines(path, encoding="latin-1"):
    return [line for line in path.read_text(encoding).split("\n") if line.strip()]


def random_split(examples):
    random.Random(0).shuffle(examples)
    cut = len(examples) * 4 // 5
    return examples[:cut], examples[cut:]


def written(bench, *makers):
    """Write the two splits that each function gives in fastText's format, and return the names."""
    if not bench.nltk:
        raise Failed("This part needs NLTK=, the corpora folder of the NLTK data collection.")
    for make in makers:
        (bench.scratch / make.__name__).mkdir(parents=True, exist_ok=True)
        for split, examples in zip(("train", "test"), make(bench), strict=True):
            random.Random(0).shuffle(examples)
            rows = ([f"__label__{name}" for name in own] + text.split() for own, text in examples)
            write_lines(bench.scratch / make.__name__ / f"{split}.txt", map(" ".join, rows))
    return [make.__name__ for make in makers]
