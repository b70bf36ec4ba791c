"""From the tables as trained to the tables as stored: pruned, folded and in 16 bits."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import DatasetStats
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.model.classic import departures
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.tables import (
    AS_THEY_ARE,
    columns_by_table,
    folding_pays,
    row_lengths,
    store,
)
from fasttext_app.tasks.losses import loss_named
from fasttext_app.training.loop import diverged
from fasttext_app.training.pruning import stored_rows

_LARGEST_HALF = 65504.0
_LARGEST_SCORE = 1e30  # A sum of larger ones could overflow 32 bits.


def finalize(
    model: Classifier,
    frequencies: NDArray[np.int64],
    stats: DatasetStats,
    inherited: int,
    threads: int,
) -> Classifier:
    """Tables with too many rows keep those that move scores most."""
    settings, tfidf, tables = model.training, model.tfidf, model.tables
    assert settings.dim
    lengths = np.concatenate([row_lengths(table, threads) for table in tables])
    # No cell of a table, folded or not, is larger than this. It is NaN if any weight is.
    largest = float(lengths.max(initial=0)) * float(row_lengths(model.head.weight).max(initial=1))
    if not (largest < _LARGEST_SCORE and np.isfinite(model.head.bias).all()):
        raise diverged(settings.lr)

    half = settings.precision == "float16" and largest < _LARGEST_HALF
    kept = np.ones(len(lengths), np.bool_)
    max_rows = stored_rows(
        stats, max(table.shape[1] for table in tables) * (2 if half else 4), inherited
    )
    if settings.prune and len(lengths) > max_rows:
        importance = lengths * np.sqrt(frequencies[tfidf.row_ids], dtype=np.float32)
        kept[np.argpartition(importance, -max_rows)[:-max_rows]] = False
        idf, encoder = tfidf.idf[kept] if len(tfidf.idf) else tfidf.idf, model.encoder
        tfidf = TfidfTransform(tfidf.settings, tfidf.row_ids[kept], idf, tfidf.rare_idf, encoder)

    rows = [np.flatnonzero(marks) for marks in np.split(kept, model.tfidf.row_bounds[1:-1])]
    outputs = columns_by_table(model.head.weight, tables)
    # Any other scale stays in the output, since 16 bits might not hold it.
    has_logits = loss_named(settings.loss).has_logits
    stored, folded, count = [], [], len(model.labels)
    for table, kept_rows, output in zip(tables, rows, outputs, strict=True):
        stored.append(store(table, kept_rows, AS_THEY_ARE, table.shape[1], half, threads))
        if folding_pays(count, min(each.shape[1] for each in tables)) and has_logits:
            folded.append(store(table, kept_rows, output.flatten(), count, half, threads))
    head = replace(model.head, stepped=not departures(model))  # So that fastText would agree.
    return replace(model, tfidf=tfidf, tables=(*stored,), head=head, folded=(*folded,))
