"""Folding, pruning and quantising a model to a size, and calibrating the result."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import bytes_in
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, encode_like
from fasttext_app.errors import UserError
from fasttext_app.evaluation.analysis import warn_of_unseen_labels
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.export.compression.importance import (
    MEMORY_FACTOR,
    Importance,
    Plan,
    best_plan,
    cautious_plan,
    frequencies,
)
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.file import size_of
from fasttext_app.model.packing import IDF_LEVELS, rounded
from fasttext_app.native import arrow
from fasttext_app.training.calibration.fit import calibrated

log = logging.getLogger(__name__)

_DROPPED = "Compressing dropped the model's calibration. Give --valid to fit it again."
_KEPT = "The thresholds are those of the whole model. Give --valid to fit them again."
_CURVE_POINTS = 100  # A whole curve of precisions would take the room of hundreds of rows.
_LARGEST_CELL = 1024  # Leaves 16-bit floats room for rows that are millions of times smaller.


class Compressed(NamedTuple):
    model: Classifier
    before: Evaluation | None = None  # On the validation data, if there is any.
    after: Evaluation | None = None


def compress(
    model: Classifier, size: int | str | None, valid: DataSource | None, threads: int
) -> Compressed:
    limit = None if size is None else bytes_in(size)
    if isinstance(valid, PreparedFolder):
        raise UserError(f"Compressing changes the ids that {valid.path} holds. Give raw text.")
    batches = None if valid is None else list(valid)
    model.check_weights()
    importance = Importance(model)

    def build(plan: Plan) -> Classifier:
        small = _shrunk(importance, plan)
        if batches is None or model.task.numeric:
            return small
        validation = encode_like(iter(batches), small.encoder, small.labels, threads)
        if not model.task.min_labels and not validation.stats.label_free:
            raise UserError(
                "The model may give no label, but every row of --valid has one. Add rows that "
                "have none, or pass --empty-means-none if they are unlabelled lines."
            )
        return calibrated(small, validation, _CURVE_POINTS)

    if limit is None:
        small = build(cautious_plan(importance))
    else:
        budget = limit - size_of(_shrunk(importance, Plan(0, 1, 8)))
        while plan := best_plan(importance, budget, MEMORY_FACTOR * limit):
            if (excess := size_of(small := build(plan)) - limit) <= 0:
                break
            budget -= excess + limit // 200
        else:
            small = build(Plan(1, 1, 8))
            if (least := size_of(small)) > limit:
                raise UserError(
                    f"The model cannot fit in {limit:,} bytes: with its labels, its settings and "
                    f"one row it takes {least:,}. Ask for a size well above that."
                )
    if batches is not None:
        before, after = (evaluate(each, iter(batches), threads) for each in (model, small))
        warn_of_unseen_labels(before.evaluation)
        return Compressed(small, before.evaluation, after.evaluation)
    if model.calibration and model.calibration.cuts:
        loses_labels = model.thresholds is not None and small.thresholds is None
        level = logging.WARNING if loses_labels else logging.INFO
        log.log(level, _DROPPED if model.task.min_labels else _KEPT)
    return Compressed(small)


def _shrunk(importance: Importance, plan: Plan) -> Classifier:
    model, old = importance.model, importance.model.tfidf
    rows, word_count = np.sort(importance.order[: plan.rows]), len(model.encoder.vocabulary)
    ids = old.row_ids[rows]
    words = np.sort(ids[ids < word_count])
    if len(words) < word_count:  # A dropped word is now unknown, and must not take others' rows.
        rows = rows[(ids < word_count) | (ids >= model.encoder.first_bucket)]
    table, output = importance.factors(rows, plan.rank)
    order = np.argsort(old.row_ids[rows])
    rows, table = rows[order], table[order]

    vocabulary = Vocabulary(model.encoder.vocabulary.words.take(arrow.from_numpy(words)))
    encoder = replace(model.encoder, vocabulary=vocabulary)
    ids = old.row_ids[rows] - np.int32(word_count - len(words))
    ids[: len(words)] = np.arange(len(words))
    bags = replace(old.settings, ngram_dim=old.settings.ngram_dim and plan.rank)
    idf = _in_levels(old.idf[rows]) if len(old.idf) else old.idf
    tfidf = TfidfTransform(bags, ids, idf, _rare_idf(old, rows), encoder, compact=True)

    scale = float(np.abs(table).max(initial=0)) / _LARGEST_CELL or 1.0
    tables = np.split(rounded(table / scale, plan.bits), tfidf.row_bounds[1:-1])
    weight = np.ascontiguousarray(np.tile(output * scale, len(tables)), np.float32)
    return replace(
        model,
        encoder=encoder,
        tfidf=tfidf,
        training=replace(model.training, dim=plan.rank),
        tables=(*tables,),
        head=replace(model.head, weight=weight),
        folded=(),
        calibration=_thresholds_alone(model),
        code_bits=plan.bits,
    )


def _thresholds_alone(model: Classifier) -> Calibration | None:
    """A model that may give no label needs its thresholds. Precisions would no longer hold."""
    if model.task.min_labels or not model.calibration:
        return None
    return replace(model.calibration, cuts=[], precisions=[])


def _in_levels(idf: NDArray[np.float32]) -> NDArray[np.float32]:
    if len(np.unique(idf)) <= IDF_LEVELS:
        return idf
    levels = np.linspace(idf.min(), idf.max(), IDF_LEVELS, dtype=np.float32)
    return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, idf)]


def _rare_idf(old: TfidfTransform, kept: NDArray[np.int64]) -> float:
    """One idf for all the ids that now have no row, which keeps a text's divisor as it was."""
    if not old.rare_idf or len(old.idf) <= len(kept):
        return old.rare_idf
    dropped = np.delete(old.idf, kept)
    return float(np.sqrt(np.average(dropped**2, weights=frequencies(dropped))))
