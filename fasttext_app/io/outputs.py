"""Predictions as CSV, TSV, JSON Lines or Parquet.

They are formatted a batch at a time, with no Python object per row unless columns are kept.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError
from fasttext_app.io.arrow_tables import with_leaf_types
from fasttext_app.io.formats import format_of
from fasttext_app.io.table import Column, strings_of
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.targets import Labels, Targets, Values
from fasttext_app.tasks.task import Task

_WRITABLE = ("tsv", "csv", "jsonl", "parquet")
_DECIMALS = 6

Kept = Mapping[str, Column]


def output_format(form: str | None, path: Path | None) -> str:
    """The format that was asked for, else the extension's, else TSV."""
    form = form or (format_of(path) if path else "tsv").replace("fasttext", "tsv")
    if form not in _WRITABLE:
        raise UserError(f"Predictions are written as {', '.join(_WRITABLE)}, not as {form}.")
    return form


class Formatter:
    """Formats `Labels`, whose weights are their probabilities."""

    def __init__(self, labels: Sequence[str], form: str, k: int) -> None:
        self._form = form
        self._k = len(labels) if k == -1 else min(k, len(labels))
        self._separator = "," if form == "csv" else "\t"
        self._labels = arrow.strings(list(map(to_json, labels)) if form == "jsonl" else labels)
        if form in ("csv", "tsv"):
            self._labels = self._cells(self._labels)

    def format(self, predictions: Any, kept: Kept) -> Any:
        """One batch's part of the output. Threads may call this together."""
        predicted = self._predicted(predictions, kept)
        if self._form == "parquet":
            columns = [_arrow_column(name, cells) for name, cells in kept.items()]
            return pa.table([*columns, *predicted], self._names(kept))
        if self._form == "jsonl":
            values = [arrow.strings(list(map(to_json, _as_list(cells)))) for cells in kept.values()]
            members = dict(zip(self._names(kept), values + predicted, strict=True))
            return arrow.to_bytes(concat("{", *json_members(members), "}\n"))[0].data
        texts = (list(map(_text, _as_list(column))) for column in kept.values())
        cells = [self._cells(arrow.strings(column)) for column in texts]
        return delimited_rows([*cells, *predicted], self._separator)

    def write(self, parts: Iterable[tuple[Any, Sequence[str]]], stream: BinaryIO) -> None:
        """Write what `format` made, each with the names of its kept columns."""
        if self._form == "parquet":
            from fasttext_app.io.parquet import write_parquet

            empty = self.format(self._no_rows(), {})
            write_parquet((part for part, _ in parts), stream, empty.schema)
            return
        started = False
        for part, kept in parts:
            if not started and self._has_header(kept):
                stream.write(self._header(kept))
            started = True
            stream.write(part)
            stream.flush()
        if not started and self._form == "csv":
            stream.write(self._header([]))

    def _predicted(self, predictions: Ragged, kept: Kept) -> list[pa.Array]:
        """Parquet's columns, JSON's values, or the end of each line of a CSV or TSV."""
        labels = pc.take(self._labels, arrow.from_numpy(predictions.values))
        rounded = arrow.from_numpy(weights_of(predictions).astype(np.float64).round(_DECIMALS))
        if self._form == "parquet":
            return [arrow.lists(values, predictions.offsets) for values in (labels, rounded)]

        def joined(items: pa.Array, separator: str) -> pa.Array:
            return pc.binary_join(arrow.lists(items, predictions.offsets), arrow.string(separator))

        numbers = pc.cast(rounded, pa.large_string())
        separator = self._separator
        if self._form == "jsonl":
            return [concat("[", joined(items, ", "), "]") for items in (labels, numbers)]
        cells = joined(concat(labels, separator, numbers), separator)
        if self._has_header(kept):  # Every row then has every column.
            missing = 2 * self._k - np.maximum(2 * predictions.lengths(), 1)
            padding = pc.binary_repeat(arrow.string(separator), arrow.from_numpy(missing))
            cells = concat(cells, padding)
        return [cells]

    def _no_rows(self) -> Targets:
        return Labels(Ragged(np.empty(0, np.int32), [0], []))

    def _added_names(self) -> list[str]:
        if self._form not in ("csv", "tsv"):
            return ["labels", "probabilities"]
        ranks = ["", *(f"_{rank}" for rank in range(2, self._k + 1))]
        return [name + rank for rank in ranks for name in ("label", "probability")]

    def _has_header(self, kept: Iterable[str]) -> bool:
        return self._form == "csv" or (self._form == "tsv" and bool(kept))

    def _header(self, kept: Iterable[str]) -> bytes:
        names = self._cells(arrow.strings(self._names(kept))).to_pylist()
        return f"{self._separator.join(names)}\n".encode()

    def _names(self, kept: Iterable[str]) -> list[str]:
        names = list(kept)
        added = self._added_names()
        while set(added) & {name.lower() for name in names}:
            added = [f"predicted_{name}" for name in added]
        return names + added

    def _cells(self, texts: pa.Array) -> pa.Array:
        return spreadsheet_cells(texts, self._separator)


class PathFormatter(Formatter):
    """For `Paths`, in JSON Lines or Parquet. In a CSV or a TSV, the label spells the path."""

    def __init__(self, task: Task, names: Sequence[str], form: str, k: int) -> None:
        super().__init__(names, form, k)
        self._fields = task.fields
        self._steps = Formatter([task.levels(name)[-1] for name in names], form, k)

    def _predicted(self, predictions: Any, kept: Kept) -> list[pa.Array]:
        steps = predictions.steps if len(predictions) else predictions
        return super()._predicted(predictions, kept) + self._steps._predicted(steps, kept)

    def _added_names(self) -> list[str]:
        return list(self._fields)


class ValueFormatter(Formatter):
    """Formats `Values` with all their digits, since they may be of any scale."""

    def __init__(self, columns: Sequence[str], form: str) -> None:
        super().__init__([], form, 1)
        self._columns = list(columns)

    def _predicted(self, predictions: Any, kept: Kept) -> list[pa.Array]:
        texts = pc.cast(arrow.from_numpy(predictions.numbers), pa.large_string())
        texts = arrow.only_where(texts, arrow.from_numpy(~np.isnan(predictions.numbers)))
        if self._form == "parquet":
            return [texts.cast(pa.float64())]
        lone = '""' if self._form == "csv" and not kept else ""  # Readers skip an empty line.
        return [pc.coalesce(texts, arrow.string("null" if self._form == "jsonl" else lone))]

    def _added_names(self) -> list[str]:
        return self._columns

    def _no_rows(self) -> Targets:
        return Values(np.empty(0, np.float32))


def formatter_for(task: Task, names: Sequence[str], form: str, k: int) -> Formatter:
    """The formatter for a type of target. `names` are those of the model's outputs."""
    if task.has_levels and form in ("jsonl", "parquet"):
        return PathFormatter(task, names, form, k)
    makers = {
        Labels: lambda: Formatter(names, form, k),
        Values: lambda: ValueFormatter(list(task.columns), form),
    }
    return makers[task.targets]()


def spreadsheet_cells(texts: pa.Array, delimiter: str) -> pa.Array:
    """Texts that each stay one cell, and stay text, when a spreadsheet opens them."""
    formula = pc.match_substring_regex(texts, r"^(\s*[=+\-@]|[\t\r])")
    number = pc.match_substring_regex(texts, r"^(-\d+|\+\d{1,3})(\.\d+)?([eE][+-]?\d+)?$")
    texts = pc.if_else(pc.and_not(formula, number), concat("'", texts), texts)
    marks = '[\t\r\n"]' if delimiter == "\t" else f'[\t\r\n",;\\x{{{ord(delimiter):x}}}]'
    awkward = pc.match_substring_regex(texts, marks)
    return pc.if_else(awkward, concat('"', pc.replace_substring(texts, '"', '""'), '"'), texts)


def delimited_rows(columns: Sequence[pa.Array], delimiter: str) -> memoryview:
    """The lines of a CSV or TSV, from cells that are already quoted."""
    parts = [part for cells in columns for part in (delimiter, cells)]
    return arrow.to_bytes(concat(*parts[1:], "\n"))[0].data


def json_members(values: Mapping[str, pa.Array]) -> list[str | pa.Array]:
    """The parts for `concat` that spell these keys, each with a column of JSON values."""
    parts = [part for key, column in values.items() for part in (", ", f"{to_json(key)}: ", column)]
    return parts[1:]


def json_strings(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """`to_json` for each text that is not null. Only those with an escape pass through Python."""
    has_escape = pc.match_substring_regex(texts, r'["\\\x00-\x1f]')
    has_escape = pc.and_kleene(has_escape, pc.is_valid(texts))
    escaped = list(map(encode_basestring, pc.filter(texts, has_escape).to_pylist()))
    return _replaced(concat('"', texts, '"'), has_escape, arrow.strings(escaped))


def json_numbers(numbers: pa.DoubleArray) -> pa.LargeStringArray:
    """`to_json` for each number. Arrow spells only whole and extreme ones another way."""
    sizes = abs(arrow.to_numpy(pc.coalesce(numbers, arrow.from_numpy(np.zeros(1))[0])))
    others = arrow.from_numpy(~((sizes >= 1e-4) & (sizes < 1e9) & (sizes != np.floor(sizes))))
    distinct = pc.dictionary_encode(pc.filter(numbers, others), null_encoding="encode")
    values = distinct.dictionary.to_pylist()
    words = arrow.strings([repr(x) if x and math.isfinite(x) else to_json(x) for x in values])
    return _replaced(pc.cast(numbers, pa.large_string()), others, pc.take(words, distinct.indices))


def _replaced(texts: pa.Array, rows: pa.BooleanArray, new: pa.Array) -> pa.Array:
    return pc.replace_with_mask(texts, rows, new) if len(new) else texts


def to_json(value: Any) -> str:
    """Valid in UTF-8, whatever the value holds. NaN and infinity become null."""
    value = None if isinstance(value, float) and not math.isfinite(value) else value
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_text)
    except ValueError:  # One is inside a list or an object.
        return to_json(json.loads(json.dumps(value, default=_text), parse_constant=lambda _: None))
    return text.encode(errors="backslashreplace").decode()


def concat(*parts: str | pa.Array) -> pa.Array:
    """Join the parts of each row. A string is a part of every row."""
    pieces = [arrow.string(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*pieces)


def _as_list(cells: Column) -> list[Any]:
    if isinstance(cells, list):
        return cells
    try:
        return cells.to_pylist()
    except OverflowError:  # Python's years are 1 to 9999, and a time zone can cross either end.
        field = pa.field("", cells.type)
        as_text = with_leaf_types(field, lambda t: pa.string() if pa.types.is_temporal(t) else t)
        return cells.cast(as_text.type).to_pylist()


def _text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return to_json(cell)
    try:
        return "".join(strings_of(cell))
    except (TypeError, UnicodeError):
        return ascii(cell)


def _arrow_column(name: str, cells: Column) -> pa.Array:
    try:
        column = pa.array(cells) if isinstance(cells, list) else cells
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise UserError(
            f"The column {name!r} has values of several types ({error}). Write JSON Lines or CSV."
        ) from error
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column
