"""The fields of JSON rows: as Arrow columns, as Python values, and as places in a line."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from fasttext_app.io.arrow_tables import column_at
from fasttext_app.io.table import Field
from fasttext_app.native import arrow

_BEFORE_KEY = re.compile(r'[\s\ufeff]*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")
_DECODER = json.JSONDecoder()
# In the fields that it skips, pyarrow overlooks a misspelt `null` and a bad escape in a key.
_STRING = r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_WELL_SPELLED = rf'^\{{(?:[^"n]|null\s*[,\]}}]|Infinity|{_STRING})*$'


class JsonLines(NamedTuple):
    data: bytes  # The whole block.
    lines: pa.LargeStringArray  # Those that are not blank, with no space at their ends. Unchecked.
    numbers: NDArray[np.int64]


def split_lines(data: bytes, first_line: int) -> JsonLines:
    """Every line of `data` must end with a line feed."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    lines = pc.ascii_rtrim_whitespace(arrow.from_bytes(data, np.append(0, ends)))
    is_filled = np.diff(arrow.to_bytes(lines)[1]) > 0
    if not is_filled.all():
        lines = lines.filter(arrow.from_numpy(is_filled))
    return JsonLines(data, lines, np.flatnonzero(is_filled) + first_line)


def typed_columns(
    block: JsonLines, types: Mapping[Field, pa.DataType]
) -> dict[Field, pa.Array] | None:
    """These fields of each line, read by pyarrow. A field that a line lacks is null.

    It gives `None` unless every line is one valid object whose fields have those types. pyarrow
    does not say which line is at fault, so the caller must then parse the lines one by one.
    """
    # With a brace at both ends of each line, no object can span lines. Equal counts then show
    # that no line has two.
    is_spelled = pc.match_substring_regex(block.lines.view(pa.large_binary()), _WELL_SPELLED)
    is_object = pc.and_(is_spelled, pc.ends_with(block.lines, "}"))
    members = _members(types)
    if members is None or not pc.all(is_object).as_py():
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1)
    parsing = pyarrow.json.ParseOptions(pa.schema(members), unexpected_field_behavior="ignore")
    try:
        block.lines.validate(full=True)
        table = pyarrow.json.read_json(pa.BufferReader(block.data), reading, parsing)
        table.validate(full=True)  # A lone surrogate would be invalid UTF-8.
    except (pa.ArrowInvalid, UnicodeError):
        return None
    if len(table) != len(block.lines):
        return None
    return {field: column_at(table, field) for field in types}


def _members(types: Mapping[Field, pa.DataType]) -> list[pa.Field] | None:
    """The schema with these nested fields, or `None` if one of them is inside another."""
    members = []
    for key in dict.fromkeys(field[0] for field in types):
        inner = {field[1:]: kind for field, kind in types.items() if field[0] == key}
        if list(inner) == [()]:
            members.append(pa.field(key, inner[()]))
        elif () in inner or (nested := _members(inner)) is None:
            return None
        else:
            members.append(pa.field(key, pa.struct(nested)))
    return members


def value_at(row: Any, field: Field, default: Any) -> Any:
    """A path through a list of objects gives a list."""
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
