"""Refusing standard input, or a file of an unknown extension, that is not lines of text."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import islice
from pathlib import PurePath

import numpy as np

from fasttext_app.errors import MissingOptions, UserError, option
from fasttext_app.io.columns import LABEL_NAMES, TEXT_NAMES, is_usual
from fasttext_app.io.fields import plain
from fasttext_app.io.formats import FORMATS_READ
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.streams import Block, read_blocks
from fasttext_app.native.characters import LABEL_PREFIX

_SAMPLE_LINES = 50
_MIN_MATCHING_LINES = 3  # This many lines of JSON, or rows of one width, show the format.
_SIGNATURES = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\xd0\xcf\x11\xe0": "xlsx",
    b"PK\x03\x04": "xlsx",
}
_UNREAD_SIGNATURES = (b"SQLite format 3\0", b"%PDF-", b"<?xml ", b"Obj\x01")
_UNREAD_EXTENSIONS = re.compile(
    r"\.(ya?ml|xml|arff|conllu?|db|sqlite3?|duckdb|docx?|pdf|avro|orc|pkl|pickle|npy|npz|h5|rds)"
    r"(\.(gz|bz2|xz|zstd?))?$",
    re.IGNORECASE,
)
_WORD = r"[\w.:#?/()-]{1,30}"
_NAME = re.compile(rf"({_WORD}( {_WORD}){{0,3}})?")  # Of a column: up to four words.
_LABEL = re.compile(rf"(^|\s){LABEL_PREFIX}")


def read_plain_blocks(
    stream: BufferedReader, path: PurePath, origin: str, reading: ReadOptions
) -> Iterator[Block]:
    """As `read_blocks`. The first lines are checked, unless `--input-format` was given."""
    blocks = read_blocks(stream, origin, reading.encoding)
    if not reading.input_format:
        start = stream.peek(32) if hasattr(stream, "peek") else b""
        _check_kind(start, path, origin)
        head = [next(blocks)]
        if head[0].line_count < _SAMPLE_LINES and not head[0].awaited:
            head.extend(islice(blocks, 1))  # A last line with no line end comes by itself.
        data = b"".join(block.data for block in head)
        lines = [line.decode() for line in data.split(b"\n", _SAMPLE_LINES)[:-1] if line.strip()]
        if lines and (form := "jsonl" if _is_json(lines) else _table_format(lines, reading)):
            problem = f"{origin} starts with {lines[0].strip()[:80]!r}, and seems to have columns."
            raise _needs_format(form, problem, _if_lines())
        yield from head
    yield from blocks


def _check_kind(start: bytes, path: PurePath, origin: str) -> None:
    if start.startswith(_UNREAD_SIGNATURES) or _UNREAD_EXTENSIONS.search(path.name):
        raise UserError(f"{origin} is in a format that is not read. {FORMATS_READ}{_if_lines()}")
    for signature, form in _SIGNATURES.items():
        if start.startswith(signature):
            zipped = " If it is a zip, name it *.zip instead." if start.startswith(b"PK") else ""
            raise _needs_format(form, f"{origin} is not text.", zipped)


def _needs_format(form: str, problem: str, otherwise: str) -> MissingOptions:
    message = f"{problem} Pass {option(input_format=form)}.{otherwise}"
    return MissingOptions(message, input_format=form)


def _if_lines() -> str:
    return f" If each of its lines is a text, pass {option(input_format='fasttext')}."


def _is_json(lines: list[str]) -> bool:
    """Whether the lines are objects and arrays that hold strings. The last may be cut short."""
    objects = sum(line.startswith('{"') and line.rstrip().endswith("}") for line in lines)
    if objects >= max(_MIN_MATCHING_LINES, len(lines) / 2):  # Then a damaged one does not matter.
        return True
    text = "\n".join(lines).strip()
    if not text.startswith(("{", "[")) or '"' not in "".join(lines[:_MIN_MATCHING_LINES]):
        return False
    decoder = json.JSONDecoder()
    for _ in range(_MIN_MATCHING_LINES):
        if not text.startswith(("{", "[")):
            return not text
        try:
            text = text[decoder.raw_decode(text)[1] :].lstrip()
        except json.JSONDecodeError as error:
            return error.pos >= len(text)
        except (ValueError, RecursionError):
            return False
    return True


def _table_format(lines: list[str], reading: ReadOptions) -> str | None:
    """`csv` or `tsv`, if the first line is a header and the rows under it have its width."""
    if _LABEL.search(lines[0]):
        return None
    sure = ["text", *map(plain, reading.model_columns)]
    if len(lines) > 1 and plain(lines[0].strip().strip('"')) in sure:
        return "csv"
    for line in lines[1:_MIN_MATCHING_LINES]:  # A title may stand above the header.
        if {"text", "label"} <= set(re.split(r"[\t,;|]", line.strip().lower())):
            return "tsv" if "\t" in line else "csv"
    for delimiter in filter(lines[0].__contains__, "\t,;|"):
        rows: list[list[str]] = []
        quote = None if delimiter == "\t" else '"'
        with suppress(csv.Error):
            reader = csv.reader(lines, delimiter=delimiter, quotechar=quote)
            rows.extend(islice(reader, _SAMPLE_LINES))
        if rows and len(rows[0]) > 1 and _has_header(rows, sure):
            return "tsv" if delimiter == "\t" else "csv"
    return None


def _has_header(rows: list[list[str]], sure: list[str]) -> bool:
    """Whether the first row is a header.

    The less usual the first row's names are, the more the rows under it must prove.

    `sure` are the likeliest names for the text.
    """
    header = [cell.strip('"') for cell in rows[0]]
    body = rows[1:]
    even = [row for row in body if len(row) == len(header)]
    has_text = any(is_usual(cell, (*sure, *TEXT_NAMES)) for cell in header)
    has_label = any(is_usual(cell, LABEL_NAMES) for cell in header)
    is_prose = any(cell.startswith(" ") for cell in header)
    if has_text and has_label and not is_prose:
        return True
    if has_text and (has_label or not is_prose):
        return 2 * len(even) >= len(body) and (bool(even) or not is_prose)

    are_positions = header == [str(at) for at in range(len(header))]  # pandas's default.
    are_names = all(_NAME.fullmatch(cell.strip()) and not cell.isdecimal() for cell in header)
    if not (are_names or are_positions) or len(even) < max(2, 0.9 * len(body)):
        return False
    columns = list(zip(*even, strict=True))
    if any(all(cell.strip().isdecimal() for cell in column) for column in columns):
        return True  # A name stands above numbers.
    longest = max(map(len, header))
    has_texts = any(np.median([*map(len, column)]) > 1.5 * longest for column in columns)
    return has_texts and len(even) >= _MIN_MATCHING_LINES and not is_prose
