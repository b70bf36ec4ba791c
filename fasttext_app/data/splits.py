"""Hold-out and folds: stratified by label, and with copies and near copies on one side.

A split depends on the examples and the seed. It does not depend on their order, so it is the same
whether the data set is in memory or shuffled on disk.

A hold-out is a set of text hashes, which a checkpoint can store.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.near_copies import LARGEST_GROUP, Sketcher, groups_of
from fasttext_app.errors import UserError, option
from fasttext_app.frozen import frozen
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.ragged import Ragged, concatenate, row_numbers, select, take

FOLDS = 5
MAX_HELD_OUT = 1_000_000  # Examples. More would slow each epoch, and tell no more.
_MAX_CANDIDATES = 2 * MAX_HELD_OUT  # A larger data set is sampled by hash before it is stratified.

_NEAR_COPY_SIMILARITY = 0.45  # Texts at least this similar stay on one side of a split.
_COPY_SIMILARITY = 0.85  # A training text this similar to a validation text is a copy of it.
# The share of the texts in one group. More would leave the folds too uneven.
_MAX_GROUP_SHARE = 0.1
_SMALL_GROUP = 5  # A group of this many near copies stays together, however small the data is.
_RECURRING_COPIES = 20  # A recurring text has at least this many copies,
_RECURRING_RATIO = 10  # and this many times as many as the median text.
_TEXTS_AT_ONCE = 200_000  # How many training texts are compared with the validation data at a time.

Keys = NDArray[np.uint64]


@frozen
class HoldOut:
    """The examples to validate on."""

    keys: Keys  # Of their texts, rising.

    def marks(self, batch: EncodedBatch, start: int) -> NDArray[np.bool_]:
        """Which examples are held out, of a batch that begins at row `start` of its data set."""
        return self.has(batch.ids, batch.stride)

    def has(self, ids: Ragged, stride: int) -> NDArray[np.bool_]:
        keys = text_keys(ids, stride)
        return np.searchsorted(self.keys, keys) < np.searchsorted(self.keys, keys, "right")


class Stratifier:
    """Gives each example a position from 0 to 1, spread evenly in each label.

    The examples of one group share a position. By default a group is the copies of a text.
    """

    def __init__(
        self, keys: Keys, targets: Ragged, seed: int, groups: np.ndarray | None = None
    ) -> None:
        random = np.random.default_rng([seed, 2**32])  # A stream apart from those of the epochs.
        groups = keys if groups is None else groups
        _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
        texts = np.bincount(groups[np.unique(keys, return_index=True)[1]])  # In each group.
        labels = take(targets, firsts)
        counts = np.bincount(targets.values)
        rarity = counts[labels.values] * len(counts) + labels.values
        strata = np.minimum.reduceat(rarity, labels.offsets[:-1]) % len(counts)  # The rarest label.

        order = np.lexsort((random.random(len(strata)), strata))
        sizes = np.bincount(strata, texts).astype(np.int64)
        texts_before = offsets_of(texts[order])[np.argsort(order)] - offsets_of(sizes)[strata]
        shifts = random.random(len(sizes))[strata]
        self.positions = ((texts_before + shifts * texts) / sizes[strata])[groups]
        self._keys = keys
        self._targets = targets

    @classmethod
    def of(cls, dataset: EncodedDataset, seed: int, sampled: float = 1) -> "Stratifier":
        """Stratify the `sampled` share of a data set. Its texts' order does not matter.

        A recurring text, such as an automatic notice, is never held out. New data will have it too,
        and its copies would count one guess hundreds of times.
        """
        keys, targets, sketches = _described(dataset, sampled, seed)
        order = np.lexsort((row_keys(targets), keys))
        _, firsts, texts = np.unique(keys[order], return_index=True, return_inverse=True)
        groups = _near_copies(sketches, order[firsts])[texts]
        stratifier = cls(keys[order], take(targets, order), seed, groups)
        copies = np.bincount(texts)
        typical = np.sort(copies)[len(copies) // 2]
        is_recurring = copies >= max(_RECURRING_COPIES, _RECURRING_RATIO * typical)
        stratifier.positions[is_recurring[texts]] = -1  # Before every fold.
        return stratifier

    def between(self, start: float, stop: float, keeps_labels: bool = True) -> HoldOut:
        """The examples from `start` to `stop`. With `keeps_labels`, never all of one label's."""
        positions = self.positions
        labels = self._targets.values
        rows = row_numbers(self._targets)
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
            f"Raise {option('valid')}, or give more data."
        )
    return held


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
    """The examples of `dataset` that repeat a text of `validation`, which has the same encoder.

    A copy may differ by a number. A text that is only alike is kept, as new texts have such too.
    """
    sketcher = Sketcher(dataset)
    found = [np.empty(0, np.uint64)]
    for held_keys, held in _sketched(validation, sketcher, len(validation)):
        for keys, sketches in _sketched(dataset, sketcher, max(len(held), _TEXTS_AT_ONCE)):
            order = np.append(np.argsort(held_keys), len(held) + np.argsort(keys))
            groups = groups_of(concatenate([held, sketches]), order, _COPY_SIMILARITY, len(order))
            found.append(np.sort(keys)[groups[len(held) :] < len(held)])
            found.append(np.intersect1d(keys, held_keys))
    return HoldOut(np.unique(np.concatenate(found)))


def text_keys(ids: Ragged, stride: int) -> Keys:
    """A hash of each text's ids: texts that the model cannot tell apart share one."""
    return row_keys(ids, stride, ids.weights)


def dataset_keys(dataset: EncodedDataset) -> Keys:
    return np.concatenate([text_keys(batch.ids, batch.stride) for batch in dataset.batches()])


def row_keys(rows: Ragged, per: int = 1, counts: np.ndarray | None = None) -> Keys:
    """A hash of the values in each `per` rows, whatever their order. Each occurs `counts` times."""
    keys = np.empty(len(rows) // per, np.int64)
    counts = np.empty(0, np.float32) if counts is None else counts
    _hash_rows(rows.values, counts, rows.offsets, per, keys)
    return keys.view(np.uint64)


def _described(dataset: EncodedDataset, sampled: float, seed: int) -> tuple[Keys, Ragged, Ragged]:
    """The keys, labels and sketches of the `sampled` share of the texts."""
    sketcher = Sketcher(dataset)
    offset = np.random.default_rng(seed).random()
    keys = []
    targets = []
    sketches = []
    for batch in dataset.batches():
        batch_keys = text_keys(batch.ids, batch.stride)
        batch_sketches = sketcher(batch.ids)
        chosen = np.ones(len(batch), np.bool_)
        if sampled < 1:
            chosen = (sketcher.draws(batch_sketches, batch_keys) + offset) % 1 < sampled
        keys.append(batch_keys[chosen])
        targets.append(batch.targets.select(chosen).strata())
        sketches.append(select(batch_sketches, chosen))
    return np.concatenate(keys), concatenate(targets), concatenate(sketches)


def _near_copies(sketches: Ragged, distinct: NDArray[np.int64]) -> NDArray[np.int32]:
    """The group of each of the `distinct` texts."""
    largest = min(max(int(_MAX_GROUP_SHARE * len(distinct)), _SMALL_GROUP), LARGEST_GROUP)
    return groups_of(sketches, distinct, _NEAR_COPY_SIMILARITY, largest)


def _sketched(
    dataset: EncodedDataset, sketcher: Sketcher, count: int
) -> Iterator[tuple[Keys, Ragged]]:
    """The texts' keys and sketches, about `count` at a time."""
    keys = []
    sketches = []
    for batch in dataset.batches():
        keys.append(text_keys(batch.ids, batch.stride))
        sketches.append(sketcher(batch.ids))
        if sum(map(len, keys)) >= count:
            yield np.concatenate(keys), concatenate(sketches)
            keys = []
            sketches = []
    if keys:
        yield np.concatenate(keys), concatenate(sketches)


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
