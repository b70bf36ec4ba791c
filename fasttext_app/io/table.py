"""What every format with columns is read as, and how its cells become strings."""

import decimal
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import ArgumentTypeError, UserError
from fasttext_app.frozen import frozen
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

Column = Any  # An Arrow array, or a list of Python values.
Field = tuple[str, ...]  # The keys that lead to a nested value.
ROWS_AT_ONCE = 4096


class Rows(NamedTuple):
    rows: list[Any]  # Dictionaries, or lists of cells in which an empty cell is "".
    lines: list[int]
    awaited: bool = False


class Chunk(NamedTuple):
    columns: Sequence[Column]
    lines: NDArray[np.int64]  # Each row's line, or its number where the format has no lines.
    awaited: bool = False  # No more input is ready.
    origin: str = ""  # The part of the table that the lines count in, such as a sheet.
    absent: dict[int, NDArray[np.bool_]] | None = None  # By column: rows without that field.


@frozen
class Table:
    origin: str
    names: list[str]  # Nested fields are joined with dots.
    read: Callable[[list[int]], Iterator[Chunk]]  # Streams the columns at these places, once.
    hint: str = ""  # What else to try when the columns are not the expected ones.
    lone_text: bool = True  # Whether a lone column is the text, whatever its name.
    syntax: str = ""  # "csv" or "json", which some tools' exports are known by.
    delimiter: str = ""  # That of a CSV or TSV.
    header_is_data: bool = False  # The names look like a row of a file that has no header.
    is_typed: bool = False  # A string in a cell is meant as one, even if it spells a number.
    key: str = ""  # The path to these rows in a JSON document. A column's name may start with it.


def holds_strings(column: Column) -> bool:
    """Whether the first value is a string. It may be in a list."""
    for cell in column[:ROWS_AT_ONCE]:
        value = cell.as_py() if isinstance(cell, pa.Scalar) else cell
        if isinstance(value, list | tuple | np.ndarray):
            value = next(iter(value), None)
        if value is not None:
            return isinstance(value, str)
    return False


def numbered(chunks: Iterable[Sequence[Column]]) -> Iterator[Chunk]:
    done = 0
    for columns in chunks:
        yield Chunk(columns, np.arange(len(columns[0])) + done + 1)
        done += len(columns[0])


def string_lists(
    column: Column,
    origin: str,
    lines: NDArray[np.int64],
    unwrap: Callable[[Any], Any] = lambda cell: cell,
) -> pa.LargeListArray:
    """Each cell as a list of strings: none for an empty cell, several for a list.

    `unwrap` is applied first to Python values, unless they are all strings.
    """
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pa.Array) and pa.types.is_floating(column.type):
        column = column.to_pylist()  # Arrow would spell a large whole number with an exponent.
    if isinstance(column, pa.Array):
        try:
            return _from_arrow(column)
        except pa.ArrowException:
            text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
            column = column.cast(pa.large_binary()) if text else column
            column = column.to_pylist()  # Slower, but able to name the row.
    try:
        return arrow.lists(arrow.strings(column), np.arange(len(column) + 1))
    except (AttributeError, UnicodeError):
        pass
    rows = []
    for line, cell in zip(lines.tolist(), column, strict=True):
        try:
            rows.append(strings_of(unwrap(cell)))
        except UnicodeError:
            raise UserError(f"{origin}, line {line}: the text is not valid UTF-8.") from None
        except TypeError as error:
            raise ArgumentTypeError(f"{origin}, line {line}: {error}") from None
    offsets = arrow.offsets_of([len(row) for row in rows])
    return arrow.lists(arrow.strings(list(chain.from_iterable(rows))), offsets)


def joined_text(columns: Sequence[Column], origin: str, lines: NDArray[np.int64]) -> pa.Array:
    """Each row's cells as one string, with spaces between columns and between a list's items."""
    space = arrow.string(" ")
    parts = [pc.binary_join(string_lists(column, origin, lines), space) for column in columns]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, space)


def strings_of(cell: Any) -> list[str]:
    """A cell as a list of strings.

    A whole number is the same string whether it was stored as 7 or as 7.0.
    """
    if isinstance(cell, str | bytes):
        return [(cell.encode() if isinstance(cell, str) else cell).decode()]
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return [string for item in cell for string in strings_of(item)]
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # pandas has its own.
        return []
    if isinstance(cell, float) and math.isnan(cell):
        return []
    if isinstance(cell, float) and cell.is_integer():
        return [str(int(cell))]
    if isinstance(cell, int | float | decimal.Decimal | date | time | timedelta):
        return [str(cell)]
    raise TypeError(f"a cell holds a {type(cell).__name__}, not text. Choose a field inside it.")


def without(lists: pa.LargeListArray, unwanted: NDArray[np.bool_]) -> pa.LargeListArray:
    """The lists, less some of their flattened values."""
    if not unwanted.any():
        return lists
    offsets = arrow.to_numpy(lists.offsets)
    values = lists.flatten().filter(arrow.from_numpy(~unwanted))
    return arrow.lists(values, arrow.offsets_of(~unwanted)[offsets - offsets[0]])


def _from_arrow(column: pa.Array) -> pa.LargeListArray:
    offsets = np.arange(len(column) + 1)
    if is_list(column.type):
        offsets = arrow.offsets_of(arrow.to_numpy(pc.list_value_length(column).fill_null(0)))
        column = column.flatten()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary.cast(pa.large_string()).take(column.indices)
    if pa.types.is_boolean(column.type):  # As Python spells them.
        column = pc.ascii_capitalize(column.cast(pa.large_string()))
    missing = arrow.to_numpy(pc.is_null(column, nan_is_null=True))
    strings = column.cast(pa.large_string())
    strings.validate(full=True)
    return without(arrow.lists(strings, offsets), missing)


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")
