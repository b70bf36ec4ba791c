"""The fields of JSON rows: as Arrow columns, as Python values, and as places in a line."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.io import json_scanner
from fasttext_app.io.streams import Block
from fasttext_app.io.table import Field
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

_BEFORE_KEY = re.compile(r'[\s\ufeff]*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")
_DECODER = json.JSONDecoder()
_OBJECT = pa.struct([])
_STRINGS = pa.list_(pa.large_string())
_FIRST_BYTES = {
    pa.large_string(): b'"',
    pa.int64(): b"-0123456789",
    pa.bool_(): b"tf",
    _STRINGS: b"[",
    _OBJECT: b"{",
}


class JsonLines(NamedTuple):
    """The lines of a block that are not blank, with no space at their ends. They are unchecked."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    numbers: NDArray[np.int64]

    def select(self, chosen: NDArray[np.bool_]) -> "JsonLines":
        return JsonLines(self.data, self.starts[chosen], self.stops[chosen], self.numbers[chosen])

    def strings(self) -> pa.LargeStringArray:
        return arrow.substrings(self.data, self.starts, self.stops)


def split_lines(block: Block) -> JsonLines:
    data = np.frombuffer(block.data, np.uint8)
    starts, stops, numbers = np.empty((3, block.line_count), np.int64)
    count = json_scanner.find_lines(data, starts, stops, numbers)
    return JsonLines(data, starts[:count], stops[:count], numbers[:count] + block.first_line)


def typed_columns(
    lines: JsonLines, types: Mapping[Field, pa.DataType], barred: Sequence[str] = ()
) -> dict[Field, pa.Array] | None:
    """These fields of each line. A field that a line lacks is null.

    It gives `None` unless every line is one valid object whose fields have those types, and which
    has no `barred` key in any letter case. It does not say which line is at fault, so the caller
    must then parse the lines one by one.
    """
    data = lines.data
    parents = {field[:depth]: _OBJECT for field in types for depth in range(len(field))}
    if not len(lines.starts) or parents.keys() & types.keys():
        return None
    kinds = {**parents, **types}
    paths = list(kinds)
    names = arrow.raw_strings([b"".join(map(_encoded, path[-1:])) for path in paths])
    keys = json_scanner.Keys(
        np.array([paths.index(it[:-1]) for it in paths]),
        *arrow.to_bytes(names),
        *arrow.to_bytes(arrow.raw_strings(list(map(_encoded, barred)))),
    )
    starts, stops = np.full((2, len(lines.starts), len(paths)), -1)
    scratch = np.empty(json_scanner.MAX_DEPTH, np.int64), np.empty(4, np.uint8)
    if not json_scanner.find_values(
        data, lines.starts, keys, *scratch, starts.ravel(), stops.ravel()
    ):
        return None

    first_bytes = data[starts]
    starts[first_bytes == ord("n")] = -1
    if (starts[:, 0] < 0).any():
        return None
    for key, kind in enumerate(kinds.values()):
        if first_bytes[starts[:, key] >= 0, key].tobytes().translate(None, _FIRST_BYTES[kind]):
            return None
    try:
        arrow.from_bytes(data, np.array([0, len(data)], np.int64)).validate(full=True)
        return {
            path: _column(data, starts[:, key].copy(), stops[:, key], types[path])
            for key, path in enumerate(paths)
            if path in types
        }
    except ValueError:
        return None


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _column(
    data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64], kind: pa.DataType
) -> pa.Array:
    """The values that start at these places, and null for -1. Raises `ValueError`."""
    is_given = starts >= 0
    if not is_given.any():
        return pa.nulls(len(starts), kind)
    if not is_given.all():
        values = _column(data, starts[is_given], stops[is_given], kind)
        places = arrow.from_numpy(is_given.cumsum() - 1)
        return pc.take(values, arrow.only_where(places, arrow.from_numpy(is_given)))
    if kind == _STRINGS:
        items = np.empty(np.count_nonzero(data == ord('"')) // 2, np.int64)
        offsets = np.zeros(len(starts) + 1, np.int64)
        if not json_scanner.find_items(data, starts, items, offsets):
            raise ValueError("an item is not a string")
        return pc.cast(arrow.lists(_strings(data, items[: offsets[-1]], len(data)), offsets), kind)
    if kind == pa.large_string():
        return _strings(data, starts, int((stops - starts).sum()))
    return pc.cast(arrow.substrings(data, starts, stops), kind)


def _strings(data: NDArray[np.uint8], starts: NDArray[np.int64], most_bytes: int) -> pa.Array:
    out = np.empty(most_bytes + json_scanner.PADDING, np.uint8)
    offsets = np.zeros(len(starts) + 1, np.int64)
    json_scanner.unescape(data, starts, out, offsets)
    return arrow.from_bytes(out, offsets)


def value_at(row: Any, field: Field, default: Any) -> Any:
    """The value at a path in a row. A path through a list of objects gives a list."""
    for depth, key in enumerate(field):
        if isinstance(row, list):
            return [value_at(item, field[depth:], None) for item in row]
        row = row.get(key, default) if isinstance(row, dict) else default
    return row


def value_span(line: str, field: Field) -> slice | None:
    """Where a valid line spells this field's value. Of a key that is repeated, the last counts."""
    span = slice(0, len(line))
    for wanted in field:
        at = span.start
        found = None
        while before := _BEFORE_KEY.match(line, at, span.stop):
            key, at = _DECODER.raw_decode(line, before.end())
            start = _BEFORE_VALUE.match(line, at).end()  # type: ignore[union-attr]
            at = _DECODER.raw_decode(line, start)[1]
            if key == wanted:
                found = slice(start, at)
        if found is None:
            return None
        span = found
    return span
