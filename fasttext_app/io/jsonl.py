"""JSON Lines, JSON arrays, and other rows that are dictionaries whose fields may vary."""

import codecs
import io
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.io.annotations import with_choices
from fasttext_app.io.batch import BATCH_BYTES, MAX_TEXT_BYTES, too_long
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.streams import Block, as_utf8, read_blocks
from fasttext_app.io.table import Chunk, Field, Rows, Table

log = logging.getLogger(__name__)

_ABSENT = object()
_DOCUMENT_START = re.compile(r"\ufeff?\s*(\[|\{[ \t]*[\r\n])")
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")
# The group is a lone surrogate. What comes before it only passes over backslashes and pairs.
_ESCAPES = re.compile(r"\\(?:\\|u(?i:d[89ab]..)\\u(?i:d[c-f]..)|(u(?i:d[89a-f][0-9a-f]{2})))")
_DECODER = json.JSONDecoder()


def parse_object(line: bytes) -> dict[str, Any]:
    """Raises `ValueError`, with the remedy."""
    try:
        row = json.loads(_without_surrogates(line.decode("utf-8-sig")))
    except json.JSONDecodeError as error:
        problem = f"not valid JSON ({error.msg}, column {error.colno})"
    except (ValueError, RecursionError) as error:
        problem = f"not valid JSON in UTF-8 ({error})"
    else:
        if isinstance(row, dict):
            return row
        problem = "not a JSON object"
    raise ValueError(f"the line is {problem}. JSON Lines has one whole object on each line.")


def parse_value(source: bytes) -> Any:
    """A part of a line that `parse_object` accepts."""
    return json.loads(_without_surrogates(source.decode()))


def _without_surrogates(text: str) -> str:
    """JSON with U+FFFD for each lone surrogate, which is left when a text is cut in an emoji."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPES.sub(lambda found: "\\ufffd" if found[1] else found[0], text)


def read_json(stream: io.BufferedReader, origin: str, reading: ReadOptions) -> Table:
    """The first characters show whether each line is an object, or objects may span lines."""
    encoding = reading.encoding
    stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    if _DOCUMENT_START.match(stream.peek(1024)[:1024].decode(encoding, "ignore")):
        batches = _read_document(stream, origin, encoding)
    else:
        batches = (_parse_lines(block, origin) for block in read_blocks(stream, origin, encoding))
    return replace(object_table(_as_rows(batches, origin), origin), syntax="json")


def _as_rows(batches: Iterator[Rows], origin: str) -> Iterator[Rows]:
    """Unwrap Label Studio's tasks, and refuse a file that is one object with a list per column."""
    first_rows: list[dict[str, Any]] = []
    for batch in batches:
        first_rows = (first_rows + batch.rows[:2])[:2]
        yield batch._replace(rows=list(map(with_choices, batch.rows)))
    values = first_rows[0].values() if len(first_rows) == 1 else ()
    lengths = [len(value) if isinstance(value, list) else 0 for value in values]
    if len(lengths) > 1 and min(lengths) == max(lengths) > 1:
        raise UserError(f"{origin} is one object of columns. Give an object for each row.")


def _parse_lines(block: Block, origin: str) -> Rows:
    batch = Rows([], [], block.awaited)
    for number, line in enumerate(block.data.split(b"\n"), block.first_line):
        if line and not line.isspace():
            try:
                batch.rows.append(parse_object(line))
            except ValueError as error:
                raise UserError(f"{origin}, line {number}: {error}") from None
            batch.lines.append(number)
    return batch


def _read_document(stream: io.BufferedReader, origin: str, encoding: str) -> Iterator[Rows]:
    """Stream the objects in an array, or indented ones that follow each other.

    A row's line is never less than its number, so an array on one line has its rows numbered.
    """

    def invalid(problem: str, line: int) -> UserError:
        return UserError(
            f"{origin}, line {max(line, count + 1)}: {problem}. Give a whole array of objects, "
            "or one object on each line."
        )

    decoder = codecs.getincrementaldecoder(encoding)()
    text, line, count, depth, more = "", 1, 0, 0, True
    while more:
        data = stream.read(max(BATCH_BYTES, len(text)))
        text += as_utf8(decoder, data, origin, line + text.count("\n")).decode()
        batch, at, more = Rows([], []), 0, bool(data)
        while gap := _BETWEEN_OBJECTS.match(text, at):
            at, line = gap.end(), line + gap[0].count("\n")
            depth += gap[0].count("[") - gap[0].count("]")
            if at == len(text):
                break
            if text[at] != "{" or depth not in (0, 1):
                raise invalid(f"{text[at : at + 20]!r} is not an object of the array", line)
            try:
                row, end = _DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
                if not (more and unfinished):
                    line += text.count("\n", at, error.pos)
                    raise invalid(f"this is not valid JSON ({error.msg})", line) from None
                if len(text) - at > MAX_TEXT_BYTES:
                    raise too_long(origin, max(line, count + 1)) from None
                break
            except (ValueError, RecursionError) as error:
                raise invalid(f"this is not valid JSON ({error})", line) from None
            source, at, count = text[at:end], end, count + 1
            mended = _without_surrogates(source)
            batch.rows.append(row if mended == source else json.loads(mended))
            batch.lines.append(max(line, count))
            line += source.count("\n")
        text = text[at:]
        yield batch
    if depth:
        raise invalid("the array is not closed", line)


def object_table(batches: Iterator[Rows], origin: str) -> Table:
    """The columns are the fields of the first batch of rows."""
    first = next((batch for batch in batches if batch.rows), Rows([], []))
    fields = fields_of(first.rows)

    def read(wanted: list[int]) -> Iterator[Chunk]:
        lacking: dict[int, tuple[int, int]] = {}
        for rows, lines, awaited in chain([first], batches):
            columns = []
            for at in wanted:
                cells = [value_at(row, fields[at], _ABSENT) for row in rows]
                if absent := [n for n, cell in zip(lines, cells, strict=True) if cell is _ABSENT]:
                    count, start = lacking.get(at, (0, absent[0]))
                    lacking[at] = count + len(absent), start
                    cells = [None if cell is _ABSENT else cell for cell in cells]
                columns.append(cells)
            yield Chunk(columns, np.array(lines, np.int64), awaited)
        for at, (count, start) in lacking.items():
            name = ".".join(fields[at])
            log.warning(f"{origin}: {name!r} is missing from {count:,} rows, from line {start}.")

    return Table(origin, [".".join(field) for field in fields], read)


def fields_of(rows: list[dict[str, Any]], through_lists: bool = True) -> list[Field]:
    """The top-level fields in order of appearance, then the nested ones."""
    fields: list[Field] = []
    level: dict[Field, list[dict[str, Any]]] = {(): rows}
    while level:
        deeper: dict[Field, list[dict[str, Any]]] = {}
        for parent, objects in level.items():
            fields += [(*parent, key) for key in dict.fromkeys(chain.from_iterable(objects))]
            for row in objects:
                for key, value in row.items():
                    if isinstance(value, dict):
                        deeper.setdefault((*parent, key), []).append(value)
                    elif through_lists and isinstance(value, list) and dict in map(type, value[:1]):
                        items = (item for item in value if isinstance(item, dict))
                        deeper.setdefault((*parent, key), []).extend(items)
        level = deeper
    return fields


def value_at(row: Any, field: Field, default: Any) -> Any:
    """A path through a list of objects gives a list."""
    for depth, key in enumerate(field):
        if isinstance(row, list):
            return [value_at(item, field[depth:], None) for item in row]
        row = row.get(key, default) if isinstance(row, dict) else default
    return row
