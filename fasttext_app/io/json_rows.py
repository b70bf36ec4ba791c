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
from fasttext_app.native import arrow, simd
from fasttext_app.native.jit import In, inline, kernel

_BEFORE_KEY = re.compile(r'[\s\ufeff]*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")
_DECODER = json.JSONDecoder()
_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_NULL = int.from_bytes(b"null", "little")
_INFINITY = np.uint64(int.from_bytes(b"Infinity", "little"))
_IS_ESCAPE, _IS_HEX, _IS_SPACE, _ENDS_VALUE = (
    np.isin(np.arange(256), list(members))
    for members in (b'"\\/bfnrt', b"0123456789abcdefABCDEF", b" \t\n\f\r", b",]}")
)


class JsonLines(NamedTuple):
    data: bytes  # The whole block.
    lines: pa.LargeStringArray  # Those that are not blank, with no space at their ends. Unchecked.
    numbers: NDArray[np.int64]


def split_lines(data: bytes, first_line: int) -> JsonLines:
    """Split a block into its lines.

    Every line of `data` must end with a line feed.
    """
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
    members = _members(types)
    if (
        members is None
        or not len(block.lines)
        or not _are_well_spelled(*arrow.to_bytes(block.lines))
    ):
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


@inline
def _after_string(line: In[np.uint8], at: int) -> int:
    """Given the place after its opening quote. It is -1 for a bad escape, or an unclosed string."""
    while at < len(line):
        if at + 32 <= len(line):
            plain = simd.bytes_before(line, at, _QUOTE, _BACKSLASH)
            at += plain
            if plain == 32:
                continue
        if line[at] == _QUOTE:
            return at + 1
        if line[at] != _BACKSLASH:
            at += 1
        elif at + 1 < len(line) and _IS_ESCAPE[line[at + 1]]:
            at += 2
        elif at + 5 < len(line) and line[at + 1] == ord("u"):
            for digit in line[at + 2 : at + 6]:
                if not _IS_HEX[digit]:
                    return -1
            at += 6
        else:
            return -1
    return -1


@inline
def _after_null(line: In[np.uint8], at: int) -> int:
    """It is -1 unless `null` starts here, and is a whole value. The line ends with a brace."""
    if at + 4 >= len(line) or simd.read_uint32(line, at) != _NULL:
        return -1
    at += 4
    while _IS_SPACE[line[at]]:
        at += 1
    return at if _ENDS_VALUE[line[at]] else -1


@kernel
def _are_well_spelled(data: In[np.uint8], offsets: In[np.int64]) -> bool:
    """Whether each line has a brace at both ends, and no misspelt `null` or bad escape.

    pyarrow overlooks those in the fields that it skips.
    """
    for number in range(len(offsets) - 1):
        line = data[offsets[number] : offsets[number + 1]]
        if line[0] != ord("{") or line[-1] != ord("}"):
            return False
        at = 1
        while 0 < at < len(line):
            if line[at] == _QUOTE:
                at = _after_string(line, at + 1)
            elif line[at] == ord("n"):
                at = _after_null(line, at)
            elif at + 8 <= len(line) and simd.read_uint64(line, at) == _INFINITY:
                at += 8
            else:
                at += 1
        if at < 0:
            return False
    return True
