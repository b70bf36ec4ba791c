"""What a run starts from: its examples and an untrained model."""

import os

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Bags, Training
from fasttext_app.engines.interface import Examples, State
from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.weights import Weigher, inverse_frequency
from fasttext_app.native.linear import CACHE_LINE
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import concatenate, row_numbers
from fasttext_app.training.defaults import full_rank_dim, ids_with_rows

MAX_CLASS_WEIGHT = 50  # A heavier example would undo all that was learned before it.


def make_weigher(corpus: Corpus, bags: Bags, settings: Training) -> Weigher:
    assert settings.dim
    row_ids = ids_with_rows(corpus.frequencies, max(bags.widths(settings.dim)), settings.prune)
    if bags.weighting == "tfidf":
        idf = inverse_frequency(corpus.frequencies[row_ids], len(corpus))
        rare_idf = float(inverse_frequency(np.array(1), len(corpus)))
    else:
        idf, rare_idf = np.empty(0, np.float32), 1.0
    encoder = corpus.encoder
    return Weigher(bags, row_ids, idf, rare_idf, encoder.first_bucket, encoder.id_count)


def make_examples(corpus: Corpus, weigher: Weigher, settings: Training, threads: int) -> Examples:
    """Takes the corpus's ids out of it as it goes, so that both are never held whole."""
    parts = (corpus.parts.pop(0) for _ in range(len(corpus.parts)))
    by_table = zip(*ordered_map(weigher.weigh, parts, threads), strict=True)
    bags = tuple(concatenate(parts) for parts in by_table)
    return Examples(bags, corpus.labels, _example_weights(corpus, settings))


def _example_weights(corpus: Corpus, settings: Training) -> NDArray[np.float32]:
    """They average 1, so that the learning rate keeps its meaning."""
    weights = np.ones(len(corpus)) if corpus.weights is None else corpus.weights.astype(float)
    if not weights.any():
        raise UserError("Every example has a weight of 0. Check --weight-column.")
    if settings.class_weights == "balanced":
        labels = corpus.labels
        totals = np.bincount(labels.values, weights[row_numbers(labels)])
        shares = totals[totals > 0].mean() / totals.clip(1e-30)
        per_label = shares.clip(max=MAX_CLASS_WEIGHT)[labels.values]
        weights *= np.add.reduceat(per_label, labels.offsets[:-1]) / labels.lengths()
    return (weights / weights.mean()).astype(np.float32)


def initial_state(corpus: Corpus, weigher: Weigher, settings: Training) -> State:
    assert settings.dim
    random = np.random.default_rng([settings.seed, 0])
    label_count, widths = len(corpus.label_names), weigher.settings.widths(settings.dim)
    heights = np.diff(weigher.row_bounds).tolist()
    _check_memory(4 * int(np.dot(heights, widths)))
    if settings.init == "zeros" and len(widths) == 1:
        # Every step is a mix of output rows, so with those in the first columns the other columns
        # would stay zero. They are left out until the table is stored.
        widths = [min(settings.dim, full_rank_dim(label_count))]
    tables = tuple(_aligned_zeros(*shape) for shape in zip(heights, widths, strict=True))
    output, bias = _aligned_zeros(label_count, sum(widths)), np.zeros(label_count, np.float32)
    if settings.init == "uniform":
        for table in tables:
            random.random(out=table, dtype=np.float32)
            table -= 0.5
            table *= 2 / table.shape[1]
    else:
        output[:] = _spread_directions(random, *output.shape)
    counts = np.bincount(corpus.labels.values, minlength=label_count)
    if settings.class_weights == "balanced":
        counts = np.full(label_count, counts.mean())
    if settings.bias and settings.margin:
        bias[:] = 4 * counts / len(corpus) - 2
    elif settings.bias and settings.loss == "ova":
        bias[:] = np.log((counts + 0.5) / (len(corpus) - counts + 0.5))
    return State(tables, output, bias)


def _spread_directions(random: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Rows of unit length, as near to orthogonal as the width allows."""
    basis = np.linalg.qr(random.standard_normal((max(count, width), min(count, width))))[0]
    rows = basis if count > width else basis.T
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _aligned_zeros(rows: int, width: int) -> NDArray[np.float32]:
    """A row that starts on a cache line spans the fewest of them."""
    cells = np.zeros(rows * width + CACHE_LINE // 4, np.float32)
    start = -cells.ctypes.data % CACHE_LINE // 4
    return cells[start : start + rows * width].reshape(rows, width)


def _check_memory(size: int) -> None:
    if hasattr(os, "sysconf") and size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise UserError(
            f"The table would take {size / 1e9:.0f} GB, more than this machine has. "
            "Lower --dim or --buckets."
        )
