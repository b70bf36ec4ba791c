"""From a text's ids to its vector, as operators: `features/tfidf.py`, and the sums of rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.features.tfidf import TableSpec, TfidfTransform, table_specs
from fasttext_app.model import packing
from fasttext_app.model.classifier import Classifier, ProductCodes

_IDS_A_ROW = 3  # With fewer, an array of every id's row is smaller than a hash table.
_TINY = np.finfo(np.float32).tiny


def pooled(
    graph: Graph, model: Classifier, tables: Sequence[np.ndarray], ids: Sequence[Value | None]
) -> list[Value]:
    """For each table, the text's weighted sum of its rows, as a matrix of one row."""
    tfidf, sums = model.tfidf, []
    for number, (spec, table) in enumerate(zip(table_specs(tfidf.settings), tables, strict=True)):
        bags = [[each for each in ids[bag.start : bag.stop] if each] for bag in spec.sources]
        if not any(bags) or not len(table):
            sums.append(graph.constant(np.zeros((1, table.shape[1]), np.float32)))
            continue
        span = slice(*tfidf.row_bounds[number : number + 2])
        rows, weights = _weighted_rows(tfidf, spec, span, [graph.concat(*b) for b in bags if b])
        # Some runtimes leave a product of empty matrices undefined, so there is always a row.
        rows, weights = graph.concat(rows, [0]), graph.concat(weights, [0.0])
        sums.append(weights.reshape(1, -1) @ _cells(model, table, rows))
    return sums


def _weighted_rows(
    tfidf: TfidfTransform, spec: TableSpec, span: slice, bags: list[Value]
) -> tuple[Value, Value]:
    """The distinct rows of each bag of ids, and their weights. `span` is the table's rows."""
    graph = bags[0].graph
    uniques = [graph.ops("Unique", 4, bag, sorted=0) for bag in bags]
    ids, counts = (graph.concat(*(each[output] for each in uniques)) for output in (0, 3))
    rows, weights = _rows_of(ids, tfidf.row_ids[span], tfidf.id_count), counts.cast(np.float32)
    has_row = rows > -1
    if tfidf.settings.weighting == "tfidf":
        idf = has_row.where(_gathered(tfidf.idf[span], rows), float(tfidf.rare_idf))
        weights = (weights.op("Log") + 1.0) * idf
    else:
        weights = weights * has_row.where(1.0, float(tfidf.rare_idf))
    if spec.combiner != "sum":
        sizes = graph.concat(*(each[0].op("Shape") for each in uniques))
        norm = "ReduceSum" if spec.combiner == "mean" else "ReduceL2"
        parts = graph.ops("Split", len(bags), weights, sizes)
        weights = graph.concat(*(part / part.op(norm).op("Max", _TINY) for part in parts))
    return rows.compress(has_row), weights.compress(has_row)


def _rows_of(ids: Value, row_ids: NDArray[np.int32], id_count: int) -> Value:
    """Each id's row, or -1."""
    rows = np.arange(len(row_ids), dtype=np.int32)
    if np.array_equal(row_ids, rows):
        return (ids < len(rows)).where(ids, -1)
    if id_count > _IDS_A_ROW * len(rows):
        return ids.mapped(row_ids, rows)
    entries = np.full(id_count, -1, np.int32)
    entries[row_ids] = rows
    return ids.graph.weights(entries)[ids].cast(np.int64)


def _gathered(values: NDArray[np.float32], rows: Value) -> Value:
    """`values[rows]`. If few are distinct, each takes a byte of the file."""
    graph, (levels, codes) = rows.graph, np.unique(values, return_inverse=True)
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
    graph, (count, step) = rows.graph, stored.centroids[0].shape
    slices = [np.pad(each, ((0, 0), (0, step - each.shape[1]))) for each in stored.centroids]
    codes = graph.weights(stored.codes[stored.order])[rows].cast(np.int64)
    cells = graph.weights(np.concatenate(slices))[codes + count * np.arange(len(slices))]
    cells = cells.op("Flatten").op("Slice", [0], [stored.table.shape[1]], [1])
    if stored.lengths is None:
        return cells
    return cells * _gathered(stored.lengths[stored.order], rows).column()
