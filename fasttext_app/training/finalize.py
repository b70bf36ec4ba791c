"""From trained weights to the model that is stored: the limit on its size, pruning and folding."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import DatasetStats
from fasttext_app.errors import UserError, option
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.model.classic import departures
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.tables import (
    NO_FOLDING,
    columns_by_table,
    folding_pays,
    row_lengths,
    store,
)
from fasttext_app.tasks.losses import loss_named

_LARGEST_HALF = 65504.0
_LARGEST_SCORE = 1e30  # A sum of larger ones could overflow 32 bits.

MIN_STORED_BYTES = 27_500_000
MAX_STORED_BYTES = 200_000_000
_SIZE_COEFFICIENT = 47_000  # The size limit is this × examples ** 0.5 × labels ** 0.25.
_TRAINED_TO_STORED_RATIO = 2  # Rows that are trained, for each that is stored.


def finalize(
    model: Classifier,
    frequencies: NDArray[np.int64],
    stats: DatasetStats,
    inherited: int,
    threads: int,
    like: Classifier | None = None,
) -> Classifier:
    """Prune and fold a trained model, ready to be stored.

    Tables with too many rows keep those that move scores most, or those that `like` has kept.
    """
    settings = model.training
    tfidf = model.tfidf
    lengths, largest = _sizes(model, threads)
    half = settings.precision == "float16" and largest < _LARGEST_HALF
    row_bytes = max(table.shape[1] for table in model.tables) * (2 if half else 4)
    max_rows = stored_rows(stats, row_bytes, inherited)

    kept = np.ones(len(tfidf.row_ids), np.bool_)
    if like:
        kept = np.isin(tfidf.row_ids, like.tfidf.row_ids, kind="table")
        tfidf = like.tfidf
    elif settings.prune and len(kept) > max_rows:
        importance = lengths * np.sqrt(frequencies[tfidf.row_ids], dtype=np.float32)
        kept[np.argpartition(importance, -max_rows)[:-max_rows]] = False
        idf = tfidf.idf[kept] if len(tfidf.idf) else tfidf.idf
        row_ids = tfidf.row_ids[kept]
        tfidf = TfidfTransform(tfidf.settings, row_ids, idf, tfidf.rare_idf, model.encoder)
    rows = [np.flatnonzero(marks) for marks in np.split(kept, model.tfidf.row_bounds[1:-1])]
    return _stored(replace(model, tfidf=tfidf), rows, half, threads)


def _sizes(model: Classifier, threads: int) -> tuple[NDArray[np.float32], float]:
    """The length of each row, and a bound on the cells of the tables, folded or not."""
    lengths = np.concatenate([row_lengths(table, threads) for table in model.tables])
    largest = float(lengths.max(initial=0)) * float(row_lengths(model.head.weight).max(initial=1))
    if not (largest < _LARGEST_SCORE and np.isfinite(model.head.bias).all()):  # NaN fails too.
        raise diverged(model.training.lr)
    return lengths, largest


def _stored(
    model: Classifier, rows: list[NDArray[np.int64]], half: bool, threads: int
) -> Classifier:
    """With only these `rows` of each table."""
    tables = model.tables
    outputs = columns_by_table(model.head.weight, tables)
    count = len(model.labels)
    # Any other scale stays in the output, since 16 bits might not hold it.
    has_logits = loss_named(model.training.loss).has_logits
    stored = []
    folded = []
    for table, kept_rows, output in zip(tables, rows, outputs, strict=True):
        stored.append(store(table, kept_rows, NO_FOLDING, table.shape[1], half, threads))
        if folding_pays(count, min(each.shape[1] for each in tables)) and has_logits:
            folded.append(store(table, kept_rows, output.flatten(), count, half, threads))
    head = replace(model.head, stepped=not departures(model))  # So that fastText would agree.
    return replace(model, tables=(*stored,), head=head, folded=(*folded,))


def stored_rows(stats: DatasetStats, row_bytes: int, inherited: int) -> int:
    """The most table rows that a pruned model keeps.

    A model that is trained further may keep as many rows as it `inherited`.
    """
    size = int(_SIZE_COEFFICIENT * stats.examples**0.5 * len(stats.label_counts) ** 0.25)
    return min(max(size, MIN_STORED_BYTES, inherited * row_bytes), MAX_STORED_BYTES) // row_bytes


def trained_ids(
    ids: NDArray[np.int32], frequencies: NDArray[np.int64], stats: DatasetStats, width: int
) -> NDArray[np.int32]:
    """The commonest of these ids. Training shows which of them are worth storing."""
    if len(ids) <= (most := _TRAINED_TO_STORED_RATIO * stored_rows(stats, 2 * width, 0)):
        return ids
    counts = frequencies[ids]
    least = np.partition(counts, -most)[-most]
    kept = counts > least
    kept[np.flatnonzero(counts == least)[: most - np.count_nonzero(kept)]] = True  # Words first.
    return ids[kept]


class Diverged(UserError):
    """A search over settings carries on after this, and after no other mistake."""


def diverged(lr: float | None) -> Diverged:
    return Diverged(
        f"Training diverged: the loss or the weights are no longer finite at lr = {lr:g}. Lower "
        f"{option('lr')} tenfold, or leave it out."
    )
