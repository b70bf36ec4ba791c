"""A model's bags: which of an example's ids are weighted together, and for which table."""

import math
from typing import NamedTuple

import numpy as np

from fasttext_app.config import COMBINERS, Bags, Features
from fasttext_app.features.counted_ids import CHARS, KINDS, NGRAMS, WORDS
from fasttext_app.features.encoder import Encoder
from fasttext_app.io.fields import TEXT
from fasttext_app.native.jit import In

FULL_CHAR_BYTES = 1000  # Stored models rely on it.


class Bag(NamedTuple):
    runs: range  # Which of an example's `stride` runs of ids it holds.
    table: int
    combiner: str
    weight: float  # What its ids' weights are multiplied by, after the combiner.


class Plan(NamedTuple):
    """One table's bags, as a kernel takes them."""

    stride: int
    first_row: int  # The table's, counting through all the tables.
    starts: In[np.int64]
    stops: In[np.int64]
    combiners: In[np.int64]
    weights: In[np.float32]

    @classmethod
    def of(cls, bags: list[Bag], stride: int, first_row: int) -> "Plan":
        return cls(
            stride,
            first_row,
            np.array([bag.runs.start for bag in bags], np.int64),
            np.array([bag.runs.stop for bag in bags], np.int64),
            np.array([COMBINERS.index(bag.combiner) for bag in bags], np.int64),
            np.array([bag.weight for bag in bags], np.float32),
        )


def bags_of(settings: Bags, encoder: Encoder) -> list[Bag]:
    """A text field has a bag of words and word n-grams, and usually one of character n-grams.

    Any other field has one bag. With `ngram_dim`, the main field's words have the first table to
    themselves.
    """
    table, combiner = (1, settings.ngram_combiner) if settings.ngram_dim else (0, settings.combiner)
    bags = []
    for number, field in enumerate(encoder.encoded_fields):
        first = KINDS * number
        start, stop = first + WORDS, first + KINDS
        if field.main and settings.ngram_dim:
            start = first + NGRAMS
            bags.append(Bag(range(first + WORDS, start), 0, settings.combiner, field.weight))
        if field.kind == TEXT and settings.separate_chars:
            words, chars = _shares(encoder.settings) if field.main else (1.0, 1.0)
            bags.append(Bag(range(start, first + CHARS), table, combiner, words * field.weight))
            bags.append(Bag(range(first + CHARS, stop), table, combiner, chars * field.weight))
        else:
            bags.append(Bag(range(start, stop), table, combiner, field.weight))
    return bags


def _shares(settings: Features) -> tuple[float, float]:
    """The weights of a text's words and of its characters. Their squares add up to 2.

    The characters of a short start would otherwise count as much as all the words.
    """
    char_bytes = settings.char_ngram_bytes
    if not char_bytes or char_bytes >= FULL_CHAR_BYTES or not any(settings.char_ngrams or ()):
        return 1.0, 1.0
    ratio = char_bytes / FULL_CHAR_BYTES
    words = math.sqrt(2 / (1 + ratio**2))
    return words, ratio * words
