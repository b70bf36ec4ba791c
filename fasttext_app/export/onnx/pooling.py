"""From a text's ids to its vector, as operators: `features/tfidf.py`, and the sums of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.features.bags import Bag
from fasttext_app.features.counted_ids import KINDS, NGRAMS, WORDS
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.model import packing
from fasttext_app.model.classifier import Classifier, ProductCodes
from fasttext_app.model.familiarity import Evidence

# With fewer ids for each row, an array of every id's row is smaller than a hash table.
_HASH_TABLE_IDS_PER_ROW = 3
_TINY = np.finfo(np.float32).tiny
_CERTAIN = 1e30  # The ratio of a word of the vocabulary.


class _Lookup(NamedTuple):
    """The distinct ids of each of a table's bags, one bag after another."""

    ids: Value
    counts: Value
    rows: Value  # Each id's table row, or -1.
    has_row: Value
    idf: Value | None  # Any number, for an id with no row.
    sizes: list[Value]  # Of each bag.
    places: list[Value]  # For each bag, which of its distinct ids each of its ids is.


def pooled(
    graph: Graph, model: Classifier, tables: Sequence[np.ndarray], ids: Sequence[Value | None]
) -> tuple[list[Value], Value | None, Value | None]:
    """For each table, the text's weighted sum of its rows, as a matrix of one row.

    `ids` has each of the example's runs. If the model abstains, this also gives whether it knows
    the text: a vector of one truth value. If it rejects by sureness, it gives its known share too.
    """
    tfidf = model.tfidf
    sums = []
    known_weight = graph.constant(np.zeros(1, np.float32))
    fields = model.familiarity.fields if model.familiarity else []
    ratios = [[graph.constant(np.zeros(0, np.float32))] for _ in fields]
    for number, table in enumerate(tables):
        bags = [bag for bag in tfidf.bags_of(number) if any(ids[run] for run in bag.runs)]
        if not bags or not len(table):
            sums.append(graph.constant(np.zeros((1, table.shape[1]), np.float32)))
            continue
        span = slice(*tfidf.row_bounds[number : number + 2])
        runs = [{run: own for run in bag.runs if (own := ids[run])} for bag in bags]
        found = _looked_up(tfidf, span, [graph.concat(*own.values()) for own in runs])
        by_bag = _raw_weights(tfidf, len(bags), found)
        weights = graph.concat(*map(_combined, by_bag, bags)).compress(found.has_row)
        rows = found.rows.compress(found.has_row)
        if model.rejects_by_sureness:
            unit = [bag._replace(combiner="sqrtn") for bag in bags]
            kept = graph.concat(*map(_combined, by_bag, unit)).compress(found.has_row)
            known_weight += graph.concat(kept, [0.0]).op("ReduceSumSquare")
        # Some runtimes leave a product of empty matrices undefined, so there is always a row.
        rows = graph.concat(rows, [0])
        weights = graph.concat(weights, [0.0])
        sums.append(weights.reshape(1, -1) @ _cells(model, table, rows))
        for evidence, own_ratios in zip(fields, ratios, strict=True):
            own_ratios += _ratios(evidence, found, runs)
    known = None
    for evidence, own_ratios in zip(fields, ratios, strict=True):
        passes = _passes(graph.concat(*own_ratios), evidence.bar)
        known = passes if known is None else known.op("Or", passes)
    if not model.rejects_by_sureness:
        return sums, known, None
    return sums, known, (known_weight / _whole_weight(graph, tfidf, ids)).op("Min", 1.0)


def _whole_weight(graph: Graph, tfidf: TfidfTransform, ids: Sequence[Value | None]) -> Value:
    """The squared weights of the bags that have any ids. It is never quite 0."""
    whole = graph.constant(np.full(1, _TINY, np.float32))
    for bag in tfidf.bags:
        if runs := [own for run in bag.runs if (own := ids[run])]:
            whole += (graph.concat(*runs).op("Shape") > 0).cast(np.float32) * float(bag.weight**2)
    return whole


def _looked_up(tfidf: TfidfTransform, span: slice, bags: list[Value]) -> _Lookup:
    """Find the distinct ids of a table's bags, and their rows.

    `span` is the table's rows.
    """
    graph = bags[0].graph
    distinct, _, places, counts = zip(
        *(graph.ops("Unique", 4, bag, sorted=0) for bag in bags), strict=True
    )
    ids = graph.concat(*distinct)
    rows = _rows_of(ids, tfidf.row_ids[span], tfidf.id_count)
    idf = _gathered(tfidf.idf[span], rows) if tfidf.settings.weighting == "tfidf" else None
    sizes = [each.op("Shape") for each in distinct]
    return _Lookup(ids, graph.concat(*counts), rows, rows > -1, idf, sizes, list(places))


def _raw_weights(tfidf: TfidfTransform, bag_count: int, found: _Lookup) -> list[Value]:
    """For each bag, its ids' weights before the combiner."""
    graph = found.ids.graph
    has_row = found.has_row
    weights = found.counts.cast(np.float32)
    if found.idf:
        weights = (weights.op("Log") + 1.0) * has_row.where(found.idf, float(tfidf.rare_idf))
    else:
        weights = weights * has_row.where(1.0, float(tfidf.rare_idf))
    return graph.ops("Split", bag_count, weights, graph.concat(*found.sizes))


def _combined(weights: Value, bag: Bag) -> Value:
    if bag.combiner != "sum":
        norm = "ReduceSum" if bag.combiner == "mean" else "ReduceL2"
        weights = weights / weights.op(norm).op("Max", _TINY)
    return weights if bag.weight == 1 else weights * bag.weight


def _ratios(field: Evidence, found: _Lookup, bags: list[dict[int, Value]]) -> list[Value]:
    """Those of `model/familiarity.py`, for one field and table. Each bag maps runs to their ids."""
    graph = found.ids.graph
    ids = found.ids
    marks = field.punctuation
    ratios = (ids < field.first_bucket).where(field.word_scale, field.ngram_scale)
    if found.idf:
        ratios = ratios / found.idf.op("Exp")
    ratios = (ids < field.word_count).where(_CERTAIN, ratios)
    ratios = found.has_row.op("And", ids.mapped(marks, np.zeros_like(marks)) < 0).where(ratios, 0.0)
    parts = graph.ops("Split", len(bags), ratios, graph.concat(*found.sizes))
    words = field.first_run + WORDS
    ngrams = field.first_run + NGRAMS
    chosen = []
    for bag, own, places in zip(bags, parts, found.places, strict=True):
        if not field.first_run <= min(bag) < field.first_run + KINDS:
            continue
        if ngrams not in bag:
            chosen.append(own)
            continue
        # Word n-grams are left out. They come after any words, and before any character n-grams.
        start = bag[words].op("Shape") if words in bag else graph.constant([0])
        others = graph.concat(places[:start], places[start + bag[ngrams].op("Shape") :])
        chosen.append(own[others.op("Unique", sorted=0)])
    return chosen


def _passes(ratios: Value, bar: float) -> Value:
    count = ratios.op("Shape").cast(np.float32)
    factors = ratios.graph.concat(ratios / count + 1.0, [1.0])  # Never empty.
    return factors.op("Log").op("ReduceSum") > (count * count + 1.0).op("Min", bar).op("Log")


def _rows_of(ids: Value, row_ids: NDArray[np.int32], id_count: int) -> Value:
    """Each id's row, or -1."""
    rows = np.arange(len(row_ids), dtype=np.int32)
    if np.array_equal(row_ids, rows):
        return (ids < len(rows)).where(ids, -1)
    if id_count > _HASH_TABLE_IDS_PER_ROW * len(rows):
        return ids.mapped(row_ids, rows)
    entries = np.full(id_count, -1, np.int32)
    entries[row_ids] = rows
    return ids.graph.weights(entries)[ids].cast(np.int64)


def _gathered(values: NDArray[np.float32], rows: Value) -> Value:
    """`values[rows]`. If few are distinct, each takes a byte of the file."""
    graph = rows.graph
    (levels, codes) = np.unique(values, return_inverse=True)
    if len(levels) > 256:
        return graph.weights(values)[rows]
    return graph.weights(levels)[graph.weights(codes.astype(np.uint8))[rows].cast(np.int32)]


def _cells(model: Classifier, table: np.ndarray, rows: Value) -> Value:
    """`table[rows]` in 32 bits. A compressed table stays compressed in the file."""
    graph = rows.graph
    if model.product_codes and model.product_codes.table is table:
        return _centroids(model.product_codes, rows)
    if not model.code_bits:
        return graph.weights(table)[rows].cast(np.float32)
    codes, scales = packing.codes_of(table, model.code_bits)
    middle = (2**model.code_bits - 1) / 2
    steps = (graph.weights(codes)[rows].cast(np.float32) - middle) / middle
    cells = steps * graph.weights(scales[:, None])[rows].cast(np.float32)
    return cells.cast(np.float16).cast(np.float32)  # The model rounds them too.


def _centroids(stored: ProductCodes, rows: Value) -> Value:
    """The rows of a table from fastText's `.ftz`."""
    graph = rows.graph
    (count, step) = stored.centroids[0].shape
    slices = [np.pad(each, ((0, 0), (0, step - each.shape[1]))) for each in stored.centroids]
    codes = graph.weights(stored.codes)[rows].cast(np.int64)
    cells = graph.weights(np.concatenate(slices))[codes + count * np.arange(len(slices))]
    cells = cells.op("Flatten").op("Slice", [0], [stored.table.shape[1]], [1])
    if stored.lengths is None:
        return cells
    length_codes, lengths = stored.lengths
    return cells * _gathered(lengths[length_codes, 0], rows).column()
