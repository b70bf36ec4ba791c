"""Folding, pruning and quantising a model to a size, and calibrating the result.

1. The tables are rewritten along the directions in which the scores vary most. Weak directions are
   dropped when more rows are worth more.
2. The rows that move scores most are kept. A word that loses its row leaves the vocabulary.
3. Each cell is stored in 5 or 8 bits, with a scale for each row.

Word ids change, so a prepared folder must be made again with `--like` and the small model. Its text
vectors are narrower, and cannot be compared with the whole model's. If the limit on its memory is
reached first, the file is smaller than was asked.
"""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Features, bytes_in
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, encode_like
from fasttext_app.errors import UserError, checked, option
from fasttext_app.evaluation.analysis import log_warnings
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.metrics import MIN_EXAMPLES, BaseEvaluation
from fasttext_app.export.compression.damage import CURVE_POINTS, damage_estimator
from fasttext_app.export.compression.importance import (
    MEMORY_FACTOR,
    Importance,
    Plan,
    best_plan,
    cautious_plan,
    frequencies,
)
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.vocabulary import MIN_TEXTS, Vocabulary
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.file import size_of
from fasttext_app.model.packing import IDF_LEVELS, rounded
from fasttext_app.model.predictor import Predictor
from fasttext_app.native import arrow
from fasttext_app.training.calibration.fit import calibrated
from fasttext_app.training.calibration.rejection import Aims

MAX_LOSS = 5.0  # In points out of 100.
# With validation data, none of these metrics may fall by more than `MAX_LOSS`.
_COMPARED_METRICS = ("P@1", "micro F1", "Pearson")
_LARGEST_CELL = 1024  # Leaves 16-bit floats room for rows that are millions of times smaller.


class Compressed(NamedTuple):
    model: Classifier
    loss: float  # In points. It is measured on the validation data, or else estimated.
    before: BaseEvaluation | None = None  # On the validation data, if there is any.
    after: BaseEvaluation | None = None


def compress(
    model: Classifier,
    size: int | str | None,
    valid: DataSource | None,
    threads: int,
    max_loss: float = MAX_LOSS,
) -> Compressed:
    """The best model that fits in `size`. It is refused if it loses over `max_loss` points.

    With `valid` it is calibrated anew. Otherwise it keeps the whole model's calibration.
    """
    limit = None if size is None else bytes_in(size)
    if not checked("max_loss", max_loss, numbers.Real, "a number of points") >= 0:
        raise UserError(f"{option('max_loss')} must be 0 or more, not {max_loss!r}.")
    if isinstance(valid, PreparedFolder):
        raise UserError(f"Compressing changes the ids that {valid.path} holds. Give raw text.")
    batches = [] if valid is None else list(valid)
    rule = model.rejection
    if rule and model.rejects_by_sureness and rule.power and sum(map(len, batches)) < MIN_EXAMPLES:
        raise UserError(
            "The model rejects texts by how much of them it knows, and a smaller one knows less. "
            f"To fit its rule again, give {option('valid')} {MIN_EXAMPLES} or more examples that "
            "it was not trained on."
        )
    model.check_weights()
    importance = Importance(_hiding_rare_words(model))
    estimator = damage_estimator(model)

    def build(plan: Plan) -> Classifier:
        small = _shrunk(importance, plan)
        if sum(map(len, batches)) < MIN_EXAMPLES or not model.task.calibrates:
            return replace(small, calibration=estimator.calibration(small))
        validation = encode_like(iter(batches), small.encoder, small.labels, threads)
        if not model.task.min_labels and not validation.stats.targets.label_free:
            raise UserError(
                f"The model may give no label, but every row of {option('valid')} has one. Add "
                f"rows that have none, or pass {option(empty_means_none=True)} if they are "
                "unlabelled lines."
            )
        if rule and rule.strays and not validation.stats.targets.label_free:
            raise UserError(
                f"The model's rule was fitted to stray texts, but every row of {option('valid')} "
                f"has a label. Add strays, with {option('none_label')} or "
                f"{option(empty_means_none=True)}."
            )
        aims = Aims(earlier=model.calibration)
        return calibrated(replace(small, calibration=None), validation, CURVE_POINTS, aims)

    small = build(cautious_plan(importance)) if limit is None else _fitted(build, importance, limit)
    _check_precision(small)
    before = after = None
    if batches:
        before = evaluate(model, iter(batches), threads).evaluation
        after = evaluate(small, iter(batches), threads).evaluation
        log_warnings(before)
    if before and after and before.examples >= MIN_EXAMPLES:
        old = before.headline()
        new = after.headline()
        loss = 100 * max(
            old[name] - new[name] for name in _COMPARED_METRICS if name in old and name in new
        )
        evidence = "on the validation data"
    else:
        loss = 100 * estimator.loss(small)
        evidence = f"by an estimate that {option('valid')} would replace with a measurement"
    if round(loss, 6) > max_loss:
        raise UserError(
            f"In {size_of(small):,} bytes the model would lose {loss:.1f} points of accuracy, "
            f"{evidence}. Give a larger {option('size')}, or accept that with "
            f"{option(max_loss=math.ceil(loss))}."
        )
    return Compressed(small, loss, before, after)


def _check_precision(small: Classifier) -> None:
    if small.rejection and small.rejection.precision:
        try:
            Predictor(small)
        except UserError:
            raise UserError(
                f"In {size_of(small):,} bytes the model would not reach its stored precision of "
                f"{small.rejection.precision:g}. Give a larger {option('size')}."
            ) from None


def _fitted(build: Callable[[Plan], Classifier], importance: Importance, limit: int) -> Classifier:
    """The best model whose file takes at most `limit` bytes."""
    smallest = build(Plan(1, 1, 8))
    if (least := size_of(smallest)) > limit:
        raise UserError(
            f"The model cannot fit in {limit:,} bytes: with its labels, its settings and "
            f"one row it takes {least:,}. Ask for a size well above that."
        )
    budget = limit - size_of(replace(_shrunk(importance, Plan(0, 1, 8)), calibration=None))
    while plan := best_plan(importance, budget, MEMORY_FACTOR * limit):
        small = build(plan)
        if (excess := size_of(small) - limit) <= 0:
            return small
        budget -= excess + limit // 200
    return smallest


def _shrunk(importance: Importance, plan: Plan) -> Classifier:
    model = importance.model
    old = model.tfidf
    encoder, rows, ids = _renumbered(model, importance.order[: plan.rows])
    table, output = importance.factors(np.sort(rows), plan.rank)
    table = table[np.argsort(np.argsort(rows))]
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
        code_bits=plan.bits,
        card=model.card and replace(model.card, held_out=None),  # That score was the whole model's.
    )


def _renumbered(
    model: Classifier, rows: NDArray[np.int64]
) -> tuple[Encoder, NDArray[np.int64], NDArray[np.int32]]:
    """An encoder that spells only these rows' words, the rows that it can reach, and their ids.

    The ids rise. Of two rows with one id, the earlier stays.
    """
    vocabulary = model.encoder.vocabulary
    ids = model.tfidf.row_ids[rows]
    is_word = ids < len(vocabulary)
    words = np.sort(ids[is_word])
    spelled = Vocabulary(vocabulary.words.take(arrow.from_numpy(words)))
    encoder = replace(model.encoder, vocabulary=spelled)
    moved = ids - (len(vocabulary) - len(words))
    ids = np.where(is_word, np.searchsorted(words, ids), moved).astype(np.int32)
    ids, firsts = np.unique(ids, return_index=True)
    # A dropped word now falls in a bucket, and must not take the row of a word that is hashed.
    is_free = ~np.isin(ids, encoder.word_ids(np.delete(vocabulary.keys, words)))
    return encoder, rows[firsts[is_free]], ids[is_free]


def _hiding_rare_words(model: Classifier) -> Classifier:
    """Replace the rare words in an older model's vocabulary with their hashes.

    Only idf tells which they are. Two rows may then have one id, which `_renumbered` settles.
    """
    old = model.encoder
    tfidf = model.tfidf
    if old.settings.hide_rare_words or not old.settings.oov_buckets or not len(tfidf.idf):
        return model
    count = len(old.vocabulary)
    idf = np.append(tfidf.idf, np.inf)[tfidf.rows_of(np.arange(count, dtype=np.int32))]
    texts = np.rint(2 * np.exp(tfidf.rare_idf - idf) - 1)  # `rare_idf` is that of one text.
    is_teachers = (texts == 0) & (not model.code_bits)
    words = np.lexsort((old.vocabulary.keys, idf))
    words = words[((texts >= MIN_TEXTS) | is_teachers)[words]]
    settings = old.settings
    if not ((tfidf.row_ids >= count) & (tfidf.row_ids < old.first_bucket)).any():
        settings = replace(settings, oov_buckets=max(settings.oov_buckets, Features().oov_buckets))
    spelled = Vocabulary(old.vocabulary.words.take(arrow.from_numpy(words)))
    encoder = replace(old, settings=settings, vocabulary=spelled)
    ids = tfidf.row_ids + np.int32(encoder.id_count - old.id_count)
    is_word = tfidf.row_ids < count
    ids[is_word] = encoder.word_ids(old.vocabulary.keys[tfidf.row_ids[is_word]])
    hashed = TfidfTransform(tfidf.settings, ids, tfidf.idf, tfidf.rare_idf, encoder)
    return replace(model, encoder=encoder, tfidf=hashed)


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
