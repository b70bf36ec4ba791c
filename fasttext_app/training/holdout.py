"""Splitting a corpus for validation: by label, and with each text's copies on one side."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.encoder import COLUMNS
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, row_numbers, take

FOLDS = 5


def row_keys(rows: Ragged, per: int = 1) -> NDArray[np.uint64]:
    """A hash of the values in each `per` rows, whatever their order."""
    mixed = (rows.values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    running = np.append(np.uint64(0), np.cumsum(mixed ^ (mixed >> np.uint64(32))))
    return np.diff(running[rows.offsets[::per]])


def text_keys(parts: list[Ragged]) -> NDArray[np.uint64]:
    """A hash of each text's ids: texts that the model cannot tell apart share one."""
    return np.concatenate([row_keys(ids, COLUMNS) for ids in parts])


def places(corpus: Corpus, seed: int) -> NDArray[np.float64]:
    """A number from 0 to 1 for each example, spread evenly within each label. Copies share one."""
    random = np.random.default_rng([seed, 2**32])  # A stream apart from those of the epochs.
    _, firsts, groups = np.unique(text_keys(corpus.parts), return_index=True, return_inverse=True)
    labels = take(corpus.labels, firsts)
    counts = np.bincount(corpus.labels.values)
    rarity = counts[labels.values] * len(counts) + labels.values
    strata = np.minimum.reduceat(rarity, labels.offsets[:-1]) % len(counts)  # The rarest label.

    order = np.lexsort((random.random(len(strata)), strata))
    sizes = np.bincount(strata)
    ranks = np.argsort(order) - offsets_of(sizes)[strata]
    return ((ranks + random.random(len(sizes))[strata]) / sizes[strata])[groups]


def held_out(
    corpus: Corpus, place: NDArray[np.float64], start: float, stop: float
) -> NDArray[np.bool_]:
    """The examples placed from `start` to `stop`, but never all of one label's."""
    held, labels = (start <= place) & (place < stop), corpus.labels
    rows = row_numbers(labels)
    stranded = np.setdiff1d(labels.values, labels.values[~held[rows]])
    names, firsts = np.unique(labels.values, return_index=True)
    return held & ~np.isin(place, place[rows[firsts[np.isin(names, stranded)]]])


def folds(corpus: Corpus, seed: int, count: int = FOLDS) -> Iterator[NDArray[np.bool_]]:
    """The examples that each of the first `count` folds holds out. An empty fold is left out."""
    place = places(corpus, seed)
    for number in range(min(count, FOLDS)):
        if (held := held_out(corpus, place, number / FOLDS, (number + 1) / FOLDS)).any():
            yield held


def hold_out(corpus: Corpus, share: float, seed: int) -> NDArray[np.bool_]:
    held = held_out(corpus, places(corpus, seed), 0, share)
    if not held.any():
        raise UserError(
            f"Holding out {share:g} of {len(corpus):,} examples leaves none to validate on. "
            "Raise --valid, or give more data."
        )
    return held
