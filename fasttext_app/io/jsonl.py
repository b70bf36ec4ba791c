"""JSON Lines, JSON arrays, and other rows that are dictionaries whose fields may vary."""

import codecs
import io
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError
from fasttext_app.io.annotations import with_choices
from fasttext_app.io.batch import BATCH_BYTES, MAX_TEXT_BYTES, too_long
from fasttext_app.io.fields import plain
from fasttext_app.io.formats import FORMATS_READ
from fasttext_app.io.json_documents import (
    Names,
    chosen_table,
    named_cells,
    split_header,
    tables_in,
    text_list_in,
)
from fasttext_app.io.json_rows import split_lines, typed_columns, value_at
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.streams import Block, as_utf8, read_blocks
from fasttext_app.io.table import ROWS_AT_ONCE, Chunk, Field, Rows, Table

log = logging.getLogger(__name__)

_ABSENT = object()
_START_BYTES = 1024
_DOCUMENT_START = re.compile(r"\ufeff?\s*(\[|\{[ \t]*[\r\n])")
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*\{")
_ARRAY_OF_ROWS = re.compile(r"\[\s*(?:[\[\]{]|\Z)")  # Any other array is a row itself.
# The group is a lone surrogate. What comes before it only passes over backslashes and pairs.
_ESCAPES = re.compile(r"\\(?:\\|u(?i:d[89ab]..)\\u(?i:d[c-f]..)|(u(?i:d[89a-f][0-9a-f]{2})))")
_DECODER = json.JSONDecoder()


def parse_object(line: bytes) -> dict[str, Any]:
    """Parse a line as a JSON object. Raises `ValueError`, with the remedy."""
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


def _without_surrogates(text: str) -> str:
    """JSON with U+FFFD for each lone surrogate, which is left when a text is cut in an emoji."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPES.sub(lambda found: "\\ufffd" if found[1] else found[0], text)


def read_json(stream: io.BufferedReader, origin: str, reading: ReadOptions) -> Table:
    """Read JSON Lines or a JSON document as a table.

    The first characters show whether each line is an object, or values may span lines.
    """
    encoding = reading.encoding
    stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    start = stream.peek(_START_BYTES)[:_START_BYTES].decode(encoding, "ignore")
    may_be_one_line = "\n" not in start and ".json" in PurePath(origin).suffixes
    blocks: Iterator[Block] = iter(())
    if _DOCUMENT_START.match(start) or (may_be_one_line and "{" in start[:2]):
        batches = _read_document(stream, origin, encoding)
    else:
        blocks = read_blocks(stream, origin, encoding)
        batches = (_parse_lines(block, origin) for block in blocks)
    names = Names(reading)
    key, head = _first_batches((batch for batch in batches if batch.rows), origin, names)
    if not head:
        return object_table(iter(()), origin)
    head[0], as_objects = _form_of(head[0], origin, names)
    head = [batch for batch in map(as_objects, head) if batch.rows]
    if not head:  # A header came by itself.
        head = [next((batch for batch in map(as_objects, batches) if batch.rows), Rows([], []))]
    fields = fields_of(head[0].rows)
    present = {plain(".".join(field)) for field in fields}
    if any(map(names.is_text, present)):  # Later rows may have more of the model's fields.
        absent = [name for name in reading.optional_columns if plain(name) not in present]
        fields += [tuple(name.split(".")) for name in absent]

    def read(wanted: list[int]) -> Iterator[Chunk]:
        for batch in head:
            yield _chunk(batch, fields, wanted)
        types = _types_of(head[0].rows, [fields[at] for at in wanted])
        for block in blocks:
            chunk = _typed_chunk(block, types) if types else None
            yield chunk or _chunk(as_objects(_parse_lines(block, origin)), fields, wanted)
        for batch in batches:  # The rest of a document.
            yield _chunk(as_objects(batch), fields, wanted)

    columns = [".".join(field) for field in fields]
    hint = "" if any(map(names.is_text, columns)) else FORMATS_READ
    return Table(origin, columns, read, hint, syntax="json", key=key)


def _first_batches(batches: Iterator[Rows], origin: str, names: Names) -> tuple[str, list[Rows]]:
    """If the file is one value with rows inside it, their path and all of those rows."""
    first = next(batches, None)
    if first is None:
        return "", []
    tables = {}
    if len(first.rows) == 1:
        value = first.rows[0]
        if isinstance(value, dict) and (task := _studio_task(value)):
            first.rows[0] = task
        else:
            tables = tables_in(value, names)
    if not tables:  # A pipe's plain row is answered at once.
        return "", [first]
    if second := next(batches, None):
        return "", [Rows(first.rows + second.rows, first.lines + second.lines, second.awaited)]
    key = chosen_table(tables, origin, names)
    rows = tables[key]
    if key:
        log.info(f"{origin}: reading the rows under {key!r}.")
    lines = list(range(1, len(rows) + 1))
    parts = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(rows), ROWS_AT_ONCE))
    return key, [Rows(rows[part], lines[part]) for part in parts]


def _studio_task(value: dict[str, Any]) -> dict[str, Any] | None:
    """Label Studio's task, which its storage export puts inside a file for each annotation."""
    task = value.get("task")
    if isinstance(task, dict) and "data" in task and "result" in value:
        return task | {"annotations": [value]}
    return value if with_choices(value) is not value else None


def _form_of(first: Rows, origin: str, names: Names) -> tuple[Rows, Callable[[Rows], Rows]]:
    """The first rows without any header, and what turns rows like them into an object a text."""
    header, body = split_header(first.rows, names)

    def objects(rows: list[Any]) -> list[dict[str, Any]]:
        if list in map(type, rows):
            rows = [named_cells(row, header) if isinstance(row, list) else row for row in rows]
        return list(map(with_choices, rows))

    if text_list := text_list_in(objects(body), names):
        log.info(f"{origin}: reading each item of {text_list.key!r} as a text of its own.")

    def as_objects(batch: Rows) -> Rows:
        rows = objects(batch.rows)
        if not text_list:
            return batch._replace(rows=rows)
        groups = list(map(text_list.rows_of, rows))
        lines = [line for line, group in zip(batch.lines, groups, strict=True) for _ in group]
        return Rows(list(chain.from_iterable(groups)), lines, batch.awaited)

    return Rows(body, first.lines[len(first.rows) - len(body) :], first.awaited), as_objects


def _types_of(rows: list[dict[str, Any]], fields: Iterable[Field]) -> dict[Field, pa.DataType]:
    """These fields' Arrow types, if each holds strings, whole numbers or lists of strings."""
    types = {}
    for field in fields:
        cells = _cells(rows, field)
        kinds = set(map(type, cells))
        if kinds == {list} and set(map(type, chain.from_iterable(cells))) == {str}:
            types[field] = pa.list_(pa.large_string())
        elif kinds in ({str}, {int}):
            types[field] = pa.large_string() if str in kinds else pa.int64()
        else:
            return {}
    return types


def _typed_chunk(block: Block, types: dict[Field, pa.DataType]) -> Chunk | None:
    """Read a block with `typed_columns`, if it can.

    That is quicker than `json`, but cannot tell a null from a field that is absent.
    """
    lines = split_lines(block)
    columns = typed_columns(lines, types)
    if not columns or any(column.null_count for column in columns.values()):
        return None
    return Chunk(list(columns.values()), lines.numbers, block.awaited)


def _parse_lines(block: Block, origin: str) -> Rows:
    """Parse each line as an object.

    `raw_decode` takes half the time of `parse_object`, which is left the unusual lines.
    """
    batch = Rows([], [], block.awaited)
    lines = _without_surrogates(block.data.decode()).split("\n")
    for number, line in enumerate(lines, block.first_line):
        try:
            row, end = _DECODER.raw_decode(line)
            is_whole = line[end:] in ("", "\r") and isinstance(row, dict)
        except (ValueError, RecursionError):
            is_whole = False
        if not is_whole:
            if not line.encode().strip():
                continue
            try:
                row = parse_object(line.encode())
            except ValueError as error:
                raise UserError(f"{origin}, line {number}: {error}") from None
        batch.rows.append(row)
        batch.lines.append(number)
    return batch


def _read_document(stream: io.BufferedReader, origin: str, encoding: str) -> Iterator[Rows]:
    """Stream the objects or lists in an array, or values that follow each other.

    A row's line is never less than its number, so an array on one line has its rows numbered.
    """

    def invalid(problem: str, at_line: int) -> UserError:
        return UserError(
            f"{origin}, line {max(at_line, count + 1)}: {problem}. Give a whole array of objects, "
            "or one object on each line."
        )

    decoder = codecs.getincrementaldecoder(encoding)()
    text = ""  # What has been read but not parsed.
    line = 1
    count = 0
    in_array = False
    more = True
    while more:
        data = stream.read(max(BATCH_BYTES, 3 * len(text)))
        more = bool(data)
        text += as_utf8(decoder, data, origin, line + text.count("\n")).decode()
        batch = Rows([], [])
        at = 0
        while gap := _BETWEEN_ROWS.match(text, at):
            at = gap.end()
            line += gap[0].count("\n")
            if at == len(text):
                break
            if text[at] != "{":
                if text[at] == "]" if in_array else _ARRAY_OF_ROWS.match(text, at):
                    if more and not in_array and not text[at + 1 :].strip():
                        break  # What follows the bracket decides.
                    in_array = not in_array
                    at += 1
                    continue
                if text[at] != "[" or _ARRAY_OF_OBJECTS.match(text, at):
                    raise invalid(f"{text[at : at + 20]!r} is not an object of the array", line)
            try:
                row, end = _DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
                if not (more and unfinished):
                    line += text.count("\n", at, error.pos)
                    raise invalid(f"this is not valid JSON ({error.msg})", line) from None
                if (in_array or count) and len(text) - at > MAX_TEXT_BYTES:
                    raise too_long(origin, max(line, count + 1)) from None
                break
            except (ValueError, RecursionError) as error:
                raise invalid(f"this is not valid JSON ({error})", line) from None
            source = text[at:end]
            at = end
            count += 1
            mended = _without_surrogates(source)
            batch.rows.append(row if mended == source else json.loads(mended))
            batch.lines.append(max(line, count))
            line += source.count("\n")
        text = text[at:]
        yield batch
    if in_array:
        raise invalid("the array is not closed", line)


def object_table(batches: Iterator[Rows], origin: str) -> Table:
    """A table of rows that are objects.

    The columns are the fields of the first batch of rows.
    """
    first = next((batch for batch in batches if batch.rows), Rows([], []))
    fields = fields_of(first.rows)

    def read(wanted: list[int]) -> Iterator[Chunk]:
        return (_chunk(batch, fields, wanted) for batch in chain([first], batches))

    return Table(origin, [".".join(field) for field in fields], read)


def _chunk(batch: Rows, fields: list[Field], wanted: list[int]) -> Chunk:
    columns = []
    absent = {}
    for at in wanted:
        cells = _cells(batch.rows, fields[at])
        if _ABSENT in cells:
            absent[at] = np.array([cell is _ABSENT for cell in cells])
            cells = [None if cell is _ABSENT else cell for cell in cells]
        columns.append(cells)
    return Chunk(columns, np.array(batch.lines, np.int64), batch.awaited, absent=absent)


def _cells(rows: list[dict[str, Any]], field: Field) -> list[Any]:
    if len(field) == 1:
        return [row.get(field[0], _ABSENT) for row in rows]
    return [value_at(row, field, _ABSENT) for row in rows]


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
