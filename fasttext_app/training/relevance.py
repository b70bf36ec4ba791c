"""The `relevance` setting: longer steps for the rows of ids that tell the labels apart.

This is the idea of naive-Bayes scaling (Wang and Manning 2012), with one scale for each row. An
engine is given weights that are multiplied by the scales, and tables that are divided by them. The
scores are then the same, and a row's steps are longer by the square of its scale.

So no engine needs to know of it, and `idf` still says how common an id is, which `compress` and
`--init` rely on. A scale for each label too was no more accurate.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.engines.interface import State
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.native import integers, simd
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.memory import check_memory, zeros
from fasttext_app.native.threads import in_parts, ordered_map
from fasttext_app.ragged import Ragged, row_numbers, weights_of
from fasttext_app.training.defaults import class_weights

# A checkpoint's tables are divided by the scales, so a change to these needs a new version of it.
_PRIOR_TEXTS = 2.0  # Smoothing: each id gets this many extra texts, with the overall mix of labels.
_MIN_DIVERGENCE = 1e-4  # No scale may be zero.

_SMALL_COUNTS = 32  # Logarithms for whole counts under this are looked up.
_SMALL_LOGARITHMS = np.log(np.arange(_SMALL_COUNTS) + _PRIOR_TEXTS)
_FEW_LABELS = 4  # With more labels, the counts that are 0 are skipped.
_CELLS_AT_ONCE = 2**19  # Of the counts, for one thread.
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
        self._counts: NDArray[np.float32] | None = None  # Rows × labels: the texts' weight.
        self._totals = np.zeros(len(self._class_shares()) if self.wanted else 0)  # Of each column.
        self._scales: list[NDArray[np.float32]] = []

    def set_steps(self, steps: NDArray[np.float32]) -> None:
        """Multiply the length of each row's steps by these."""
        self._scales = []
        for part in np.split(steps, self._tfidf.row_bounds[1:-1]):
            scales = zeros(len(part) + 1, np.float32)
            np.sqrt(part, out=scales[:-1])
            scales[-1] = 1
            self._scales.append(scales)

    def targets(self, batch: EncodedBatch) -> Ragged:
        """Each text's classes, with what it adds to their counts."""
        stats = self._stats
        targets = batch.targets.as_classes(stats.targets)
        shares = self._class_shares()[targets.values]
        weights = batch.weights()[row_numbers(targets)] * shares * weights_of(targets)
        return Ragged(targets.values, targets.offsets, weights)

    def count(self, tables_bags: Sequence[Ragged], targets: Ragged) -> None:
        """Add some texts: their bags for each table, and their `targets`. One thread does this."""
        shape = len(self._tfidf.row_ids), len(self._totals)
        if self._counts is None:
            size = math.prod(shape)
            check_memory(4 * size, "The counts for relevance", "Set relevance = false.")
            self._counts = zeros(size + WIDTH, np.float32)
        classes = targets.values, weights_of(targets), targets.offsets
        for bags, (start, stop) in zip(tables_bags, pairwise(self._tfidf.row_bounds), strict=True):
            own = self._counts[start * shape[1] : stop * shape[1]]
            _count(bags.values, bags.offsets, *classes, own, self._totals)

    def fit(self, threads: int) -> None:
        """Set the steps, once every text has been counted.

        `step = sqrt(KL(labels given this id ‖ labels overall))`. Weighted by the rows' squared
        weights over the data, the steps average 1.
        """
        counts, self._counts = self._counts, None
        assert counts is not None
        tfidf = self._tfidf
        prior = self._totals / (self._totals.sum() or 1)
        terms = _small_terms(prior)
        steps = zeros(len(tfidf.row_ids), np.float32)

        def write(rows: range) -> None:
            _write_steps(
                prior, terms, counts[rows.start * len(prior) :], steps[rows.start : rows.stop]
            )

        size = max(1, _CELLS_AT_ONCE // len(prior))
        parts = [range(start, start + size) for start in range(0, len(steps), size)]
        list(ordered_map(write, parts, min(threads, len(parts)) or 1))
        frequencies = self._frequencies.astype(np.int32, copy=False)
        _divide_by_mean(steps, tfidf.row_ids, frequencies, tfidf.idf)
        self.set_steps(steps)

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


def _small_terms(prior: NDArray[np.float64]) -> NDArray[np.float64]:
    """`_term` for each label and each small whole count. Most counts are such."""
    shares = prior.clip(1e-300)[:, None]
    smoothed = np.arange(_SMALL_COUNTS) + _PRIOR_TEXTS * shares
    terms = smoothed * np.log(smoothed / shares)
    return (terms - terms[:, :1]).ravel()


@kernel
def _count(
    rows: In[np.int32],
    offsets: In[np.int64],
    labels: In[np.int32],
    weights: In[np.float32],
    label_offsets: In[np.int64],
    counts: Out[np.float32],
    totals: Out[np.float64],
) -> None:
    """Add each text's targets to the counts of its rows, and to the labels' totals.

    Rows beyond `counts` are those of word vectors, and are passed over.
    """
    label_count = len(totals)
    for text in range(len(label_offsets) - 1):
        for j in range(label_offsets[text], label_offsets[text + 1]):
            label = labels[j]
            weight = weights[j]
            added = 0
            for i in range(offsets[text], offsets[text + 1]):
                later = rows[np.uint64(min(i + _PREFETCH_DISTANCE, len(rows) - 1))]
                simd.prefetch_far(counts, later * label_count + label)
                cell = rows[np.uint64(i)] * label_count + label
                if cell < len(counts):
                    counts[np.uint64(cell)] += weight
                    added += 1
            totals[label] += added * np.float64(weight)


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


@inline
def _term(count: float, label: int, prior: In[np.float64], small_terms: In[np.float64]) -> float:
    """A label's term in a row's divergence, minus the term for a count of 0."""
    if 0 <= count < _SMALL_COUNTS and count == int(count):
        return small_terms[np.uint64(_SMALL_COUNTS * label + int(count))]
    added = _PRIOR_TEXTS * prior[label]
    smoothed = count + added
    return smoothed * math.log(smoothed / prior[label]) - added * math.log(_PRIOR_TEXTS)


@kernel
def _write_steps(
    prior: In[np.float64], small_terms: In[np.float64], counts: In[np.float32], out: Out[np.float32]
) -> None:
    """The root of each row's divergence, from smoothed shares. `counts` has a vector to spare."""
    labels = len(prior)
    for row in range(len(out)):
        texts = 0.0
        terms = _PRIOR_TEXTS * math.log(_PRIOR_TEXTS)
        for first in range(0, labels, WIDTH):
            left = (1 << min(WIDTH, labels - first)) - 1
            if labels > _FEW_LABELS:  # Most counts are then 0.
                left &= integers.load(counts, row * labels + first) != 0
            while left:
                label = first + simd.trailing_zeros(left)
                count = np.float64(counts[np.uint64(row * labels + label)])
                terms += _term(count, label, prior, small_terms)
                texts += count
                left &= left - 1
        total = texts + _PRIOR_TEXTS
        if 0 <= texts < _SMALL_COUNTS and texts == int(texts):
            logarithm = _SMALL_LOGARITHMS[np.uint64(texts)]
        else:
            logarithm = math.log(total)
        out[row] = math.sqrt(np.float32(max(terms / total - logarithm, _MIN_DIVERGENCE)))


@kernel
def _divide_by_mean(
    steps: Out[np.float32], row_ids: In[np.int32], frequencies: In[np.int32], idf: In[np.float32]
) -> None:
    """The mean is weighted by `frequency × idf²`."""
    total = weighted = 0.0
    for row in range(len(steps)):
        share = np.float64(frequencies[np.uint32(row_ids[row])])
        if len(idf):
            share *= idf[row] * idf[row]
        total += share
        weighted += share * steps[row]
    mean = np.float32(weighted / total if total else 1)
    for row in range(len(steps)):
        steps[row] /= mean
