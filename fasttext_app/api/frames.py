"""Predictions as plain columns, in the caller's own kind of table."""

import importlib
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fasttext_app.io.batch import Batch
from fasttext_app.model.predictor import Best, Predictor
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, weights_of

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # As Python spells one, so `007` is not.
_BOOLEANS = {"true": True, "false": False, "True": True, "False": False}


def typed_labels(labels: Sequence[str]) -> pa.Array | None:
    """The labels as integers or as booleans, if every one spells such a value."""
    if labels and all(map(_INTEGER.fullmatch, labels)):
        return arrow.from_numpy(np.array(list(map(int, labels)), np.int64))
    if labels and all(name in _BOOLEANS for name in labels):
        return arrow.from_numpy(np.array([_BOOLEANS[name] for name in labels]))
    return None


class PredictedColumns:
    """The task's own columns or, if a text may get several labels, lists of them."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._task = predictor.model.task
        self._labels = _label_values(predictor)

    def of(self, batch: Batch) -> pa.Table:
        """Threads may call this together."""
        is_single = self._predictor.k == 1
        if is_single and not self._task.has_levels:
            return pa.table(self._best_columns(self._predictor.best(batch), batch))
        answers = self._predictor.predict(batch)
        lists = _lists(self._labels, answers)
        if self._task.has_levels:
            lists += _lists(self._last_levels, answers.steps)
        columns = dict(zip(self._task.fields, lists, strict=True))
        if is_single:
            del columns["labels"], columns["probabilities"]
            columns = self._best_columns(self._predictor.best_of(answers), batch) | columns
        return pa.table(columns)

    def _best_columns(self, best: Best, batch: Batch) -> dict[str, pa.Array]:
        answered = arrow.from_numpy(best.is_given & ~batch.blank())
        columns = self._task.best_columns(self._labels, best.labels, best.values.astype(np.float64))
        pairs = zip(self._task.columns, columns, strict=True)
        return {name: arrow.only_where(column, answered) for name, column in pairs}

    @cached_property
    def _last_levels(self) -> pa.Array:
        """Each node's own name, without its ancestors'."""
        return arrow.strings([self._task.levels(name)[-1] for name in self._predictor.names])


def _lists(names: pa.Array, answers: Ragged) -> list[pa.Array]:
    """Each text's names, and their probabilities."""
    given = names.take(arrow.from_numpy(answers.values))
    probabilities = arrow.from_numpy(weights_of(answers).astype(np.float64))
    return [arrow.lists(each, answers.offsets) for each in (given, probabilities)]


def _label_values(predictor: Predictor) -> pa.Array:
    model = predictor.model
    typed = None if model.card and model.card.labels_are_strings else typed_labels(predictor.names)
    return arrow.strings(predictor.names) if typed is None else typed


def in_kind_of(data: Any, table: pa.Table) -> Any:
    """`table` in the library that `data` is from. Any other data gets the Arrow table."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "pandas" in libraries:
        return _as_pandas(table, getattr(data, "index", None))
    if "polars" in libraries:
        return importlib.import_module("polars").from_arrow(table)
    if "datasets" in libraries:
        return importlib.import_module("datasets").Dataset(table)
    return table


def _as_pandas(table: pa.Table, index: Any) -> Any:
    """Integers and booleans with gaps get pandas's nullable types, not floats or objects.

    Lists become an array for each row: pandas cannot read back its own Parquet of Arrow lists.
    """
    pandas = importlib.import_module("pandas")
    nullable = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
    types = {each.type: nullable.get(each.type) for each in table.columns if each.null_count}
    frame = table.to_pandas(types_mapper=types.get)
    return frame if index is None else frame.set_axis(index)
