"""Hold-out and folds: stratified by label, and with each text's copies on one side.

A split depends on the examples and the seed. It does not depend on their order, so it is the same
whether the data set is in memory or shuffled on disk.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import COLUMNS
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.ragged import Ragged, concatenate, row_numbers, select, take
from fasttext_app.tasks import true_labels

FOLDS = 5
MAX_HELD_OUT = 1_000_000  # Examples. More would slow each epoch, and tell no more.
_MAX_CANDIDATES = 2 * MAX_HELD_OUT  # A larger data set is sampled by hash before it is stratified.

Keys = NDArray[np.uint64]


class HoldOut(NamedTuple):
    """The examples to validate on."""

    keys: Keys  # Of their texts, rising.
    first_row: int = 2**62  # Version 1 checkpoints of streamed runs held out the last rows.

    def marks(self, batch: EncodedBatch, start: int) -> NDArray[np.bool_]:
        return self.has(batch.ids) | (np.arange(start, start + len(batch)) >= self.first_row)

    def has(self, ids: Ragged) -> NDArray[np.bool_]:
        keys = text_keys(ids)
        return np.searchsorted(self.keys, keys) < np.searchsorted(self.keys, keys, "right")


class Stratifier:
    """Gives each example a position from 0 to 1, spread evenly in each label. Copies share one."""

    def __init__(self, keys: Keys, targets: Ragged, seed: int) -> None:
        random = np.random.default_rng([seed, 2**32])  # A stream apart from those of the epochs.
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        labels, counts = take(targets, firsts), np.bincount(targets.values)
        rarity = counts[labels.values] * len(counts) + labels.values
        strata = np.minimum.reduceat(rarity, labels.offsets[:-1]) % len(counts)  # The rarest label.

        order = np.lexsort((random.random(len(strata)), strata))
        sizes = np.bincount(strata)
        ranks = np.argsort(order) - offsets_of(sizes)[strata]
        self.positions = ((ranks + random.random(len(sizes))[strata]) / sizes[strata])[groups]
        self._keys, self._targets = keys, targets

    @classmethod
    def of(cls, dataset: EncodedDataset, seed: int, sampled: float = 1) -> "Stratifier":
        """Of the `sampled` share of the texts, sorted so that their order cannot matter."""
        keys, targets = _keys_and_targets(dataset, sampled, seed)
        order = np.lexsort((row_keys(targets), keys))
        return cls(keys[order], take(targets, order), seed)

    def between(self, start: float, stop: float, keeps_labels: bool = True) -> HoldOut:
        """The examples from `start` to `stop`. With `keeps_labels`, never all of one label's."""
        positions, labels, rows = self.positions, self._targets.values, row_numbers(self._targets)
        held = (start <= positions) & (positions < stop)
        if keeps_labels:
            stranded = np.setdiff1d(labels, labels[~held[rows]])
            names, firsts = np.unique(labels, return_index=True)
            held &= ~np.isin(positions, positions[rows[firsts[np.isin(names, stranded)]]])
        return HoldOut(np.unique(self._keys[held]))


def hold_out(dataset: EncodedDataset, share: float, seed: int) -> HoldOut:
    sampled = min(1, _MAX_CANDIDATES / len(dataset))
    stop = min(share, MAX_HELD_OUT / len(dataset)) / sampled
    held = Stratifier.of(dataset, seed, sampled).between(0, stop)
    if not len(held.keys):
        raise UserError(
            f"Holding out {share:g} of {len(dataset):,} examples leaves none to validate on. "
            "Raise --valid, or give more data."
        )
    return held


def hold_out_in_order(dataset: EncodedDataset, share: float, seed: int) -> HoldOut:
    """The split of a version 1 checkpoint, which broke ties by the examples' order."""
    return Stratifier(*_keys_and_targets(dataset, 1, seed), seed).between(0, share)


def folds(
    dataset: EncodedDataset,
    seed: int,
    count: int = FOLDS,
    share: float = 1 / FOLDS,
    keeps_labels: bool = True,
) -> Iterator[HoldOut]:
    """The first `count` folds, each of `share` of the examples. An empty fold is left out."""
    stratifier = Stratifier.of(dataset, seed)
    for number in range(min(count, FOLDS)):
        start, stop = np.round([number * share, (number + 1) * share], 12)
        if len((fold := stratifier.between(start, stop, keeps_labels)).keys):
            yield fold


def copies_of(validation: EncodedDataset, dataset: EncodedDataset) -> HoldOut:
    """The examples of `dataset` that repeat a text of `validation`, which has the same encoder."""
    return HoldOut(np.intersect1d(dataset_keys(validation), dataset_keys(dataset)))


def text_keys(ids: Ragged) -> Keys:
    """A hash of each text's ids: texts that the model cannot tell apart share one."""
    return row_keys(ids, COLUMNS, ids.weights)


def dataset_keys(dataset: EncodedDataset) -> Keys:
    return np.concatenate([text_keys(batch.ids) for batch in dataset.batches()])


def row_keys(rows: Ragged, per: int = 1, counts: np.ndarray | None = None) -> Keys:
    """A hash of the values in each `per` rows, whatever their order. Each occurs `counts` times."""
    keys = np.empty(len(rows) // per, np.int64)
    counts = np.empty(0, np.float32) if counts is None else counts
    _hash_rows(rows.values, counts, rows.offsets, per, keys)
    return keys.view(np.uint64)


def _keys_and_targets(dataset: EncodedDataset, sampled: float, seed: int) -> tuple[Keys, Ragged]:
    keys, targets, offset = [], [], np.random.default_rng(seed).random()
    for batch in dataset.batches():
        batch_keys = text_keys(batch.ids)
        chosen = (batch_keys / 2.0**64 + offset) % 1 < sampled
        keys.append(batch_keys[chosen])
        targets.append(true_labels(select(batch.targets, chosen), at_least_one=True))
    return np.concatenate(keys), concatenate(targets)


@kernel
def _hash_rows(
    values: In[np.int32],
    counts: In[np.float32],
    offsets: In[np.int64],
    per: int,
    keys: Out[np.int64],
) -> None:
    for row in range(len(keys)):
        key = np.uint64(0)
        for i in range(np.uint64(offsets[per * row]), np.uint64(offsets[per * row + per])):
            mixed = np.uint64(np.int64(values[i]) + 1) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            key += (mixed ^ (mixed >> np.uint64(32))) * np.uint64(counts[i] if len(counts) else 1)
        keys[row] = np.int64(key)
