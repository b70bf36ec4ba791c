"""The `relevance` setting: longer steps for the rows of ids that tell the labels apart.

This is the idea of naive-Bayes scaling (Wang and Manning 2012), with one scale for each row. An
engine is given weights that are multiplied by the scales, and tables that are divided by them. The
scores are then the same, and a row's steps are longer by the square of its scale.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.engines.interface import State
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.memory import check_memory
from fasttext_app.native.threads import in_parts
from fasttext_app.ragged import Ragged, row_numbers, weights_of
from fasttext_app.training.defaults import class_weights

# A checkpoint's tables are divided by the scales, so a change to these needs a new version of it.
_PRIOR_TEXTS = 2.0  # Smoothing: each id gets this many extra texts, with the overall mix of labels.
_MIN_DIVERGENCE = 1e-4  # No scale may be zero.

_PREFETCH_DISTANCE = 192  # How many rows ahead to prefetch.


class RowScales:
    """A scale for each row of each table, once they are fitted. With none, nothing is changed.

    Rows that word vectors add to the end of a table have a scale of 1.
    """

    def __init__(self, dataset: EncodedDataset, tfidf: TfidfTransform, settings: Training) -> None:
        self.wanted = bool(settings.relevance and dataset.stats.weight)
        # The data set itself is not kept, since its ids must be freed as they are weighted.
        self._stats = dataset.stats
        self._frequencies = dataset.frequencies
        self._tfidf = tfidf
        self._settings = settings
        self._scales: list[NDArray[np.float32]] = []

    def set_steps(self, steps: NDArray[np.float32]) -> None:
        """Multiply the length of each row's steps by these."""
        parts = np.split(np.sqrt(steps), self._tfidf.row_bounds[1:-1])
        self._scales = [np.append(part, np.float32(1)) for part in parts]

    def targets(self, batch: EncodedBatch) -> Ragged:
        """Each text's classes, with what it adds to their counts."""
        stats = self._stats
        targets = batch.targets.as_classes(stats.targets)
        shares = self._class_shares()[targets.values]
        weights = batch.weights()[row_numbers(targets)] * shares * weights_of(targets)
        return Ragged(targets.values, targets.offsets, weights)

    def fit(self, parts: Iterable[tuple[Sequence[Ragged], Ragged]], threads: int) -> None:
        """`parts` has every text once: its bags for each table, and its `targets`."""
        tfidf = self._tfidf
        shape = len(tfidf.row_ids), len(self._class_shares())
        check_memory(4 * math.prod(shape), "The counts for relevance", "Set relevance = false.")
        counts = np.zeros(shape, np.float32)
        tables = np.split(counts, tfidf.row_bounds[1:-1])
        for tables_bags, targets in parts:
            classes = targets.values, weights_of(targets), targets.offsets
            for bags, own in zip(tables_bags, tables, strict=True):
                _count(bags.values, bags.offsets, *classes, shape[1], own.reshape(-1))
        shares = self._frequencies[tfidf.row_ids].astype(np.float32)
        self.set_steps(_steps(counts, shares * tfidf.idf**2 if len(tfidf.idf) else shares, threads))

    def scale(self, tables_bags: tuple[Ragged, ...], threads: int = 1) -> tuple[Ragged, ...]:
        """Multiply the bags' weights by their rows' scales, in place."""
        for bags, scales in zip(tables_bags, self._scales, strict=False):
            in_parts(partial(_scale, scales), (bags.values, weights_of(bags)), threads)
        return tables_bags

    def divide(self, state: State) -> None:
        for table, scales in zip(state.tables, self._scales, strict=False):
            if table.any():  # A table of zeros takes no memory until it is written to.
                table /= scales[:-1, None]

    def multiplied(self, state: State, in_place: bool) -> State:
        """With tables that suit the weights as they are in prediction."""
        tables = [
            table if in_place else table.copy() for table in state.tables[: len(self._scales)]
        ]
        for table, scales in zip(tables, self._scales, strict=True):
            _scale_rows(scales[:-1], table.shape[1], table.reshape(-1))
        return replace(state, tables=(*tables,)) if tables else state

    def _class_shares(self) -> np.ndarray:
        shares = class_weights(self._settings, self._stats)
        extra_classes = self._stats.targets.class_count - len(shares)
        return np.append(shares, np.ones(extra_classes))


def _steps(counts: NDArray[np.float32], shares: np.ndarray, threads: int) -> np.ndarray:
    """For each row, `step = sqrt(KL(labels given this id ‖ labels overall))`.

    `counts` has the weight of the texts with each row and label. By the rows' `shares`, which are
    their squared weights over the data, the steps average 1.
    """
    totals = np.zeros(counts.shape[1])
    _add_rows(counts.ravel(), totals)
    steps = np.empty(len(counts), np.float32)
    prior = totals / (totals.sum() or 1)
    in_parts(partial(_divergences, prior), (counts, steps), threads)
    np.sqrt(steps.clip(_MIN_DIVERGENCE, out=steps), out=steps)
    total = shares.sum(dtype=np.float64)
    steps /= (steps * shares).sum(dtype=np.float64) / total if total else 1
    return steps


@kernel
def _count(
    rows: In[np.int32],
    offsets: In[np.int64],
    labels: In[np.int32],
    weights: In[np.float32],
    label_offsets: In[np.int64],
    label_count: int,
    counts: Out[np.float32],
) -> None:
    """Add each text's targets to the counts of its rows.

    Rows beyond `counts` are those of word vectors, and are passed over.
    """
    for text in range(len(label_offsets) - 1):
        for j in range(label_offsets[text], label_offsets[text + 1]):
            label = labels[j]
            weight = weights[j]
            for i in range(offsets[text], offsets[text + 1]):
                later = rows[np.uint64(min(i + _PREFETCH_DISTANCE, len(rows) - 1))]
                simd.prefetch_far(counts, later * label_count + label)
                cell = rows[np.uint64(i)] * label_count + label
                if cell < len(counts):
                    counts[np.uint64(cell)] += weight


@kernel
def _scale(scales: In[np.float32], rows: In[np.int32], weights: Out[np.float32]) -> None:
    """Rows beyond `scales` take the last of them."""
    for i in range(len(rows)):
        simd.prefetch_far(scales, rows[np.uint64(min(i + _PREFETCH_DISTANCE, len(rows) - 1))])
        weights[i] *= scales[np.uint64(min(rows[i], len(scales) - 1))]


@kernel
def _scale_rows(scales: In[np.float32], width: int, table: Out[np.float32]) -> None:
    """Multiply each row by its scale. NumPy is slow at this for narrow rows."""
    for row, scale in enumerate(scales):
        for cell in range(np.uint64(row * width), np.uint64(row * width + width)):
            table[cell] *= scale


@kernel
def _add_rows(counts: In[np.float32], totals: Out[np.float64]) -> None:
    for start in range(0, len(counts), len(totals)):
        for label in range(len(totals)):
            totals[label] += counts[start + label]


@kernel
def _divergences(prior: In[np.float64], counts: In[np.float32], out: Out[np.float32]) -> None:
    """Kullback-Leibler, of each row's smoothed shares. Labels with no count share a logarithm."""
    for row in range(len(out)):
        total = _PRIOR_TEXTS
        rest = _PRIOR_TEXTS
        divergence = 0.0
        for label in range(len(prior)):
            count = counts[row * len(prior) + label]
            if count > 0:
                smoothed = count + _PRIOR_TEXTS * prior[label]
                divergence += smoothed * math.log(smoothed / prior[label])
                total += count
                rest -= _PRIOR_TEXTS * prior[label]
        out[row] = (divergence + rest * math.log(_PRIOR_TEXTS)) / total - math.log(total)
