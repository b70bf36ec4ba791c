"""The fields that a new model gets from its data, with their weights and a number's bins.

A category weighs by how well it predicts the targets. Every row has its id, so at the weight of a
text it would drown the words.

The text stands in for an absent title, which loses less accuracy than an empty title does.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.features.categories import bin_edges
from fasttext_app.features.encoder import WHOLE_TEXT, in_encoded_order
from fasttext_app.features.tokens import keys_of
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import NUMBER, TEXT, Field, numbers_of
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, concatenate, row_numbers, select, weights_of
from fasttext_app.tasks.targets import Targets

_SAMPLE_ROWS = 50_000
_ROWS_PER_VALUE = 10  # A text column whose values repeat more often is weighted as a category.
_PRIOR_ROWS = 2  # Each value is taken to have so many more rows, with the mean targets.
# The weights of a category or a number, where a lone text's bags have 1 each.
_LEAST_WEIGHT = 0.1
_RARE_VALUE_WEIGHT = 0.3  # A sample cannot show what rare values tell. They count as a word does.
_MAX_WEIGHT = 1.2  # Of all such fields together, as the root of their sum of squares.


def fields_of(batch: Batch, settings: Features) -> tuple[Field, ...]:
    """The fields for data that starts with this batch. The longest text field is the main one."""
    texts = [field for field in batch.fields if field.kind == TEXT]
    values = [field for field in batch.fields if field.kind != TEXT]
    if len(texts) > 1 and settings.separates_fields:
        main = max(reversed(texts), key=lambda field: len(arrow.to_bytes(batch.fields[field])[0]))
        return (*(replace(field, main=field == main) for field in texts), *values)
    if not values:
        return ()
    return (replace(texts[0], main=True) if len(texts) == 1 else WHOLE_TEXT, *values)


class _Rows(NamedTuple):
    cells: NDArray[np.float64]  # Rows × fields: a number, or a hash of the cell.
    targets: Ragged


class FieldSample:
    """An even sample of the rows, by which the fields besides the main one are fitted."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._others = in_encoded_order(fields)[1:]
        self._parts: list[_Rows] = []
        self._share = 1.0
        self._random = np.random.default_rng(0)

    def add(self, others: Sequence[pa.LargeStringArray], targets: Targets) -> None:
        """`others` has a batch's cells of each field but the main one."""
        if not others:
            return
        columns = [
            numbers_of(cells) if field.kind == NUMBER else keys_of(cells) >> 11
            for field, cells in zip(self._others, others, strict=True)
        ]
        rows = _Rows(np.column_stack(columns).astype(np.float64), targets.dense())
        self._parts.append(self._thinned(rows, self._share))
        if sum(len(part.cells) for part in self._parts) > 2 * _SAMPLE_ROWS:
            self._share /= 2
            self._parts = [self._thinned(self._joined(), 0.5)]

    def fitted(self) -> tuple[Field, ...]:
        """Fields of free text together weigh as much as a lone text, so the same rates suit them.

        Any other field weighs by how well it predicts the targets alone. One that tells nothing
        would otherwise drown the text, since every row has its ids.
        """
        if not self._parts:
            return tuple(self._fields)
        sample = self._joined()
        edges = {}
        weights = {}
        for field, cells in zip(self._others, sample.cells.T, strict=True):
            if field.kind == NUMBER:
                edges[field] = bin_edges(cells)
                cells = np.where(np.isnan(cells), -1, np.searchsorted(edges[field], cells, "right"))
            values, groups = np.unique(cells, return_inverse=True)
            if field.kind != TEXT or _ROWS_PER_VALUE * len(values) < len(cells):
                least = max(_LEAST_WEIGHT, _RARE_VALUE_WEIGHT * len(values) / len(cells))
                weights[field] = max(least, math.sqrt(2 * _explained(groups, sample.targets)))
        scale = min(1, _MAX_WEIGHT / (math.hypot(*weights.values()) or 1))
        free_texts = len(self._fields) - len(weights)

        def weight_of(field: Field) -> float:
            if field not in weights:
                return 1 / math.sqrt(free_texts)
            bags = 2 if field.kind == TEXT else 1
            return round(scale * weights[field] / math.sqrt(bags), 3)

        return tuple(
            replace(field, weight=weight_of(field), edges=edges.get(field, ()))
            for field in self._fields
        )

    def _joined(self) -> _Rows:
        cells, targets = zip(*self._parts, strict=True)
        return _Rows(np.concatenate(cells), concatenate(targets))

    def _thinned(self, rows: _Rows, share: float) -> _Rows:
        kept = self._random.random(len(rows.cells)) < share
        return _Rows(rows.cells[kept], select(rows.targets, kept))


def _explained(groups: NDArray[np.int64], targets: Ragged) -> float:
    """The share of the targets' variance that the other rows of a row's group predict.

    `prediction = (the sum of their targets + prior × the mean) / (their number + prior)`
    """
    count = len(groups)
    values = weights_of(targets).astype(np.float64)
    rows = row_numbers(targets)
    mean = np.bincount(targets.values, values) / count
    pairs, places = np.unique(groups[rows] * len(mean) + targets.values, return_inverse=True)
    sums = np.bincount(places, values)  # Of each group and label.
    sizes = np.bincount(groups)

    # With y a row's targets and s its group's sum, both less the mean: y·y, s·s, and Σ y·s = s·s.
    def centred_squares(owners: Any, cells: Any, labels: Any, times: Any) -> Any:
        terms = cells**2 - 2 * times[owners] * cells * mean[labels]
        return np.bincount(owners, terms, len(times)) + times**2 * (mean @ mean)

    own = np.bincount(groups, centred_squares(rows, values, targets.values, np.ones(count)))
    shared = centred_squares(pairs // len(mean), sums, pairs % len(mean), sizes)
    # A row's error is y - (s - y) / d.
    d = sizes - 1 + _PRIOR_ROWS
    errors = (1 + 1 / d) ** 2 * own - 2 * (1 + 1 / d) * shared / d + sizes * shared / d**2
    return max(0.0, 1 - errors.sum() / own.sum()) if own.sum() > 0 else 0.0
