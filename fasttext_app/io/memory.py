"""Texts and labels that are already Python objects: lists, arrays, series and data frames."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fasttext_app.errors import ArgumentTypeError, UserError, option, wrong_type
from fasttext_app.io.arrow_tables import arrow_table
from fasttext_app.io.batch import Batch, empty_batch, no_labels, sized
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import (
    ROWS_AT_ONCE,
    Column,
    Rows,
    Table,
    holds_strings,
    joined_text,
    numbered,
)

if TYPE_CHECKING:
    from fasttext_app.io.table_reader import TableReader

_PLAIN = ReadOptions()
_TABLE = "the table"  # What messages call a data frame.


def read_memory(
    texts: Iterable[Any], labels: Any = None, reading: ReadOptions = _PLAIN, argument: str = "texts"
) -> Iterator[Batch]:
    """At least one batch. Each label is a string, a number, a list of them, a dict or `None`.

    `argument` is what messages call `texts`.
    """
    if is_table(texts):
        if labels is not None:
            raise UserError(
                f"A table has its own labels: name their column with {option('label_column')}."
            )
        yield empty_batch(argument)
        reader = _reader(reading, quiet=isinstance(texts, list | tuple))  # Rows come often.
        yield from reader.batches(_as_table(texts), labels=False)
        return
    column = _column(texts, argument, "a list of strings or a table", ordered=labels is not None)
    if _holds_vectors(column):
        raise ArgumentTypeError(f"{argument} holds numbers, not strings. Give the raw texts.")
    lines = np.arange(len(column)) + 1
    batch = Batch(joined_text([column], argument, lines), no_labels(len(lines)), argument, lines)
    if labels is not None:
        cells = _column(labels, "labels", "a list or one column", ordered=True)
        if len(cells) != len(lines):
            raise UserError(f"There are {len(lines):,} texts but {len(cells):,} labels.")
        reading.note_labels((), holds_strings(cells))
        found = _reader(reading).labels.read(cells, "labels", lines, spelled_lists=False)
        batch = batch.with_labels(found)
    yield from sized(batch)


def _reader(reading: ReadOptions, quiet: bool = False) -> "TableReader":
    """Imported late, since plain texts need none and it slows start-up."""
    from fasttext_app.io.table_reader import TableReader

    return TableReader(reading, quiet=quiet)


def _column(values: Any, argument: str, wanted: str, ordered: bool) -> Column:
    """Refuse what cannot be iterated, and what would give characters, bytes or keys as rows."""
    misleading = isinstance(values, str | bytes | bytearray | memoryview | Mapping)
    if misleading or is_frame(values) or (ordered and isinstance(values, set | frozenset)):
        raise wrong_type(argument, wanted, values)
    try:
        iter(values)
    except TypeError:
        raise wrong_type(argument, wanted, values) from None
    return _as_column(values)


def _holds_vectors(column: Column) -> bool:
    """A vectorizer's output, given in place of texts."""
    first = column[0] if isinstance(column, list) and column else None
    return isinstance(first, np.ndarray) and first.dtype.kind == "f" and first.size > 0


def read_labelled_frame(frame: Any, reading: ReadOptions) -> Iterator[Batch]:
    yield empty_batch(_TABLE)
    yield from _reader(reading).batches(_as_table(frame), labels=True)


def is_frame(data: Any) -> bool:
    kinds = ("columns", "column_names")
    return isinstance(data, pa.RecordBatchReader) or any(hasattr(type(data), x) for x in kinds)


def is_table(data: Any) -> bool:
    """Whether it is a data frame, a dictionary of columns, or a list of rows as dictionaries."""
    if isinstance(data, Mapping):
        return bool(data) and all(map(_is_column, data.values()))
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(row, Mapping) for row in data)
    return is_frame(data)


def is_one_example(data: Any) -> bool:
    """Whether it is a string, or one row as a dictionary."""
    if isinstance(data, Mapping):
        return not (is_table(data) or is_frame(data))
    return isinstance(data, str)


def _is_column(values: Any) -> bool:
    is_sized = isinstance(values, Sized) and not isinstance(values, str | bytes | Mapping)
    return is_sized and not is_frame(values)


def _as_table(data: Any) -> Table:
    if isinstance(data, Mapping):
        columns = list(data.values())
        if len(set(map(len, columns))) > 1:
            raise UserError(f"The columns of {_TABLE} differ in length. Give each row a cell.")
        return Table(
            _TABLE,
            list(map(str, data)),
            lambda wanted: numbered([[_as_column(columns[at]) for at in wanted]]),
        )
    if isinstance(data, list | tuple):
        from fasttext_app.io.jsonl import object_table

        rows = [{str(name): cell for name, cell in row.items()} for row in data]
        return object_table(iter([Rows(rows, list(range(1, len(rows) + 1)))]), _TABLE)
    if hasattr(data, "iloc"):  # Convert only the wanted columns, as others may not convert.
        return Table(
            _TABLE,
            list(map(str, data.columns)),
            lambda wanted: numbered([[_as_column(data.iloc[:, at]) for at in wanted]]),
            is_typed=True,
        )
    if hasattr(type(data), "with_format"):  # This respects a dataset's shuffles and filters.
        if getattr(data, "format", {}).get("type") == "custom":
            raise UserError("The dataset's transform would be passed over. Apply it with map().")
        batches = iter(data.with_format("arrow").iter(ROWS_AT_ONCE))
        if (first := next(batches, None)) is None:
            return Table(_TABLE, [], lambda _: iter(()))
        schema = data.features.arrow_schema if data.features else first.schema
        return arrow_table(schema, lambda _: chain([first], batches), _TABLE)
    if not hasattr(type(data), "__arrow_c_stream__"):
        raise UserError(f"Cannot read a {type(data).__name__}. Convert it to an Arrow table.")
    reader = pa.RecordBatchReader.from_stream(data)
    return arrow_table(reader.schema, lambda _: reader, _TABLE)


def _as_column(values: Iterable[Any]) -> Column:
    """A series, an array or any iterable as a column, without copying what is Arrow already."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    # Arrow would turn a NaN in one of pandas's dicts into a null, and give every row every key.
    has_dicts = str(getattr(values, "dtype", "")) == "object" and dict in map(type, values)
    if hasattr(values, "__arrow_c_stream__") and not has_dicts:
        try:
            return pa.chunked_array(values)
        except (pa.ArrowException, UnicodeError):  # Its values are of several types.
            pass
    return list(values)
