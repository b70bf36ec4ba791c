"""Rows of cells under a header, as CSV files and spreadsheets have them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from fasttext_app.errors import UserError, option
from fasttext_app.io.columns import LABEL_NAMES, TEXT_NAMES, is_usual
from fasttext_app.io.fields import plain
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import Chunk, Rows, Table

log = logging.getLogger(__name__)

SAMPLE_ROWS = 100  # How many rows show which delimiter or sheet to take.
_TITLE_ROWS = 10  # How far down a header is looked for.
_PROSE_WORDS = 4  # A cell with this many words is more likely a text than a column's name.
_ROWS_COMPARED = 1000  # How many rows show whether the first one is a header.
_ROW_NAME = re.compile(r"[^\s\d]*\d\S*")
_AFTER_A_JOIN = ("{}", "\ufeff{}", '\ufeff"{}"')  # A first cell may keep its byte-order mark.


def filled(row: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def header_of(rows: Sequence[Sequence[Any]], reading: ReadOptions) -> int | None:
    """Which of the first rows names a text column and has only a title above it, if any does."""
    given, learned = (
        [plain(name) for name in names if not str(name).isdecimal()]
        for names in (reading.text_column, reading.model_columns)
    )
    texts = given or [*learned, *TEXT_NAMES]
    likeliest = given[:1] or [*learned, TEXT_NAMES[0]]
    labels = [*LABEL_NAMES, *map(plain, reading.label_column)]
    found = None
    widest = 0
    titles = 0
    for at, row in enumerate(rows):
        has_text, has_label = (any(is_usual(c, names) for c in row) for names in (texts, labels))
        certain = has_label and any(is_usual(cell, likeliest) for cell in row)
        if has_text and (certain or filled(row) > widest):
            if filled(row) > 1:
                return at
            found = at  # Unless it is a title itself, and a wider header follows.
        widest = max(widest, filled(row))
        titles += bool(filled(row))
        if titles > _TITLE_ROWS or (found is not None and titles > 1):
            break
    return found


def rows_to_table(batches: Iterator[Rows], origin: str, reading: ReadOptions) -> Table:
    first = next((batch for batch in batches if any(map(filled, batch.rows))), None)
    if first is None:
        return Table(origin, [], lambda _: iter(()))
    top = next(at for at, row in enumerate(first.rows) if filled(row))
    if reading.no_header:
        header = []
        start = 0
        names = [str(number) for number in range(1, len(first.rows[top]) + 1)]
    else:
        at = header_of(first.rows, reading) or top
        if at > top:
            log.info(f"{origin}: taking line {first.lines[at]} as the header, under a title.")
        header = first.rows[at]
        start = at + 1
        names = [str(cell).strip() for cell in header]
    rows = first.rows[start:]
    skipped = int(bool(header) and _has_row_names(rows, len(names)))
    width = skipped + len(names)
    while not names[-1] and not any(filled(row[skipped + len(names) - 1 :]) for row in rows):
        names.pop()  # A last column with no name and nothing in it.
    body = chain([Rows(rows, first.lines[start:], first.awaited)], batches)
    first_cells = _spellings(header[: len(names)])

    order: list[int] | None = None  # Where the columns stand, if a later header has moved them.

    def mended(cells: list[Any], lines: list[int]) -> tuple[list[Any], list[int]]:
        """Without empty lines and later headers, and with each row's cells in their places."""
        nonlocal order
        rows = []
        numbers = []
        for row, line in zip(cells, lines, strict=True):
            if not row and len(names) > 1:
                continue
            if row and row[0] in first_cells and _is_header(row, names):
                order = _order_of(row, names, f"{origin}, line {line}")
                continue
            if len(row) != width:
                if filled(row[width:]):
                    _reject(row, width, origin, line, reading)
                    continue
                row = row + [""] * (width - len(row))
            if order:
                row = [*row[:skipped], *(row[skipped + at] for at in order)]
            rows.append(row)
            numbers.append(line)
        return rows, numbers

    def read(wanted: list[int]) -> Iterator[Chunk]:
        for rows, lines, awaited in body:
            is_even = not order and set(map(len, rows)) == {width}
            if not is_even or not first_cells.isdisjoint(map(itemgetter(0), rows)):
                rows, lines = mended(rows, lines)
            columns = [list(map(itemgetter(skipped + at), rows)) for at in wanted]
            yield Chunk(columns, np.array(lines, np.int64), awaited)

    if reading.no_header:
        return Table(origin, names, read)
    is_data = not skipped and _is_data(header, rows[:_ROWS_COMPARED])
    hint = f"If the first row is data, add {option(no_header=True)}. If it is a title, remove it."
    return Table(origin, names, read, hint, lone_text=False, header_is_data=is_data)


def _has_row_names(rows: list[list[Any]], width: int) -> bool:
    """R's `write.table` starts each row with its number, and has no name for that column."""
    rows = [row for row in rows[:SAMPLE_ROWS] if row]
    if len(rows) < 2 or any(len(row) != width + 1 for row in rows):
        return False
    names = {row[0] for row in rows if _ROW_NAME.fullmatch(str(row[0]))}
    return len(names) == len(rows) and any(filled(row[-1:]) for row in rows)


def _is_data(header: list[Any], rows: list[list[Any]]) -> bool:
    """Whether a first row is like the rows under it."""
    names = [str(cell).strip() for cell in header]
    if any(is_usual(name, (TEXT_NAMES[0], LABEL_NAMES[0])) for name in names):
        return False
    if [*filter(None, names)] == [str(at) for at in range(filled(names))]:  # pandas's default.
        return False
    rows = [row for row in rows if len(row) == len(header) and row != header]
    columns = [Counter(column) for column in zip(*rows, strict=True)]
    repeats = [counts[cell] for cell, counts in zip(header, columns, strict=False) if cell != ""]
    if any(is_usual(name, TEXT_NAMES) for name in names):  # As a label such as `question` is.
        return max(repeats, default=0) > 1
    if any(repeats):
        return True
    if any(len(counts) > 1 and min(counts.values()) > 2 for counts in columns):
        return False  # Each value of this column repeats, so one that does not is its name.
    return any(len(name.split()) >= _PROSE_WORDS or name.isdecimal() for name in names)


def _spellings(header: list[Any]) -> set[Any]:
    """The cells that a later header may start with. Looking one up costs less than `_is_header`."""
    if not header:
        return set()
    names = {str(cell).strip() for cell in header} | {TEXT_NAMES[0], LABEL_NAMES[0]}
    cased = {case(name) for name in names for case in (str, str.lower, str.title, str.upper)}
    return {*header, *(form.format(name) for name in cased for form in _AFTER_A_JOIN)}


def _keys(row: list[Any]) -> list[str]:
    return [plain(str(cell).removeprefix("\ufeff").strip('"')) for cell in row]


def _is_header(row: list[Any], names: list[str]) -> bool:
    """Files that were joined keep their headers, which have the same names or the usual ones."""
    keys = _keys(row)
    if sorted(filter(None, keys)) == sorted(filter(None, _keys(names))):
        return True
    return TEXT_NAMES[0] in keys and LABEL_NAMES[0] in keys


def _order_of(header: list[Any], names: list[str], place: str) -> list[int] | None:
    """Where each of `names` stands in a later header, or `None` if they have not moved."""
    keys = _keys(header) + [""] * (len(names) - len(header))
    wanted = _keys(names)
    if keys[: len(wanted)] == wanted:
        return None
    is_same = sorted(keys[: len(wanted)]) == sorted(wanted) and not any(keys[len(wanted) :])
    if not is_same or len(set(wanted)) < len(wanted):
        raise UserError(
            f"{place}: {header!r:.200} is another header, with other columns. "
            "Put the rows from there on in a file of their own."
        )
    return list(map(keys.index, wanted))


def _reject(row: list[Any], width: int, origin: str, line: int, reading: ReadOptions) -> None:
    problem = (
        f"the row has {len(row)} cells where {width} are expected. Name every column and put "
        "quotes round a text that contains the delimiter, or check "
        f"{option('delimiter')}, {option('quote')} and {option('escape')}."
    )
    if not reading.set_aside:
        raise UserError(f"{origin}, line {line}: {problem}")
    reading.set_aside(line, problem, row)
