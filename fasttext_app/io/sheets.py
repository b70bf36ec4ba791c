"""Workbooks of Excel and OpenDocument."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import Any, BinaryIO, NamedTuple

from fasttext_app.errors import UserError, option, require
from fasttext_app.io.columns import TEXT_NAMES, is_usual
from fasttext_app.io.fields import plain
from fasttext_app.io.header import SAMPLE_ROWS, filled, header_of, rows_to_table
from fasttext_app.io.held_out import split_named
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import ROWS_AT_ONCE, Chunk, Rows, Table

log = logging.getLogger(__name__)

_Range = tuple[tuple[int, int], tuple[int, int]]  # The first and last cells, as row and column.


class _Sheet(NamedTuple):
    name: str
    table: Table
    names_text: bool  # Its header has a text column.
    height: int


def read_workbook(stream: BinaryIO, origin: str, reading: ReadOptions) -> Table:
    """The chosen sheet, else the main one and the others with its header."""
    sheets = _sheets(stream, origin, reading)
    if not sheets:
        return rows_to_table(iter(()), origin, reading)
    main = _main_sheet(sheets)
    others = [sheet for sheet in sheets if sheet is not main]
    _check_headers(main, others, origin, reading)

    def read(wanted: list[int]) -> Iterator[Chunk]:
        places = {sheet.name: _places(sheet.table, main.table, wanted) for sheet in others}
        places[main.name] = wanted
        used = [sheet for sheet in sheets if places[sheet.name]]
        names = [sheet.name for sheet in used]
        splits = set(map(split_named, names))
        if "train" in splits and splits & {"valid", "test"}:
            raise UserError(
                f"{origin} has training data and held-out data, in the sheets {_listed(names)}. "
                f"Read one at a time, with {option('sheet')}."
            )
        if others:
            log.info(f"{origin}: of {len(sheets)} sheets, reading {_listed(names)}.")
        for sheet in used:
            part = sheet.table.origin if len(used) > 1 else ""
            for chunk in sheet.table.read(places[sheet.name]):
                yield chunk._replace(origin=part)

    return replace(main.table, origin=origin, read=read)


def _main_sheet(sheets: list[_Sheet]) -> _Sheet:
    """The first with a usual text column, else the longest that names a text, else the longest.

    `description` is no usual name here, since a sheet that explains the labels has it.
    """
    named = [sheet for sheet in sheets if sheet.names_text]
    usual = [name for name in TEXT_NAMES if name != "description"]
    for sheet in named:
        if any(is_usual(name, usual) for name in sheet.table.names):
            return sheet
    return max(named or sheets, key=lambda sheet: sheet.height)


def _check_headers(main: _Sheet, others: list[_Sheet], origin: str, reading: ReadOptions) -> None:
    """Without a header, nothing shows whether a sheet of the same width has more of the rows."""
    for sheet in others:
        has_no_header = reading.no_header or sheet.table.header_is_data
        if has_no_header and len(sheet.table.names) == len(main.table.names) > 1:
            raise UserError(
                f"{origin}: the sheet {sheet.name!r} has no header, but as many columns as "
                f"{main.name!r}. To read both, give them the same header. Or choose with "
                f"{option('sheet')}."
            )


def _places(table: Table, main: Table, wanted: list[int]) -> list[int]:
    """Where a sheet has the wanted columns, if it shares two with `main`, or its only one."""
    own = list(map(plain, table.names))
    usual = list(map(plain, main.names))
    if own == usual:
        return wanted
    needed = [usual[at] for at in wanted]
    is_alike = len(set(own) & set(usual)) >= min(2, len(own), len(usual))
    if is_alike and all(own.count(name) == 1 for name in needed):
        return list(map(own.index, needed))
    return []


def _sheets(stream: BinaryIO, origin: str, reading: ReadOptions) -> list[_Sheet]:
    """The chosen sheet, else the visible ones that are in use, else the hidden ones."""
    calamine = require("python_calamine", "Reading a workbook")

    def in_use(names: list[str]) -> list[_Sheet]:
        sheets = []
        for sheet in map(book.get_sheet_by_name, names):
            merged = None
            with suppress(AttributeError, calamine.CalamineError):  # Unknown for .ods.
                merged = sheet.merged_cell_ranges
            if sheet.height:
                part = f"{origin}, sheet {sheet.name!r}" if len(names) > 1 else origin
                sheets.append(_as_table(sheet, merged or [], part, reading))
        return [sheet for sheet in sheets if sheet.table.names]

    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        if reading.sheet is not None:
            return in_use([_chosen(book.sheet_names, origin, reading)])
        shown = calamine.SheetVisibleEnum.Visible
        visible = [each.name for each in book.sheets_metadata if each.visible == shown]
        return in_use(visible) or in_use(book.sheet_names)
    except calamine.CalamineError as error:
        raise UserError(f"{origin} is not a workbook ({error}). Save it again as xlsx.") from error


def _as_table(sheet: Any, merged: list[_Range], origin: str, reading: ReadOptions) -> _Sheet:
    header = header_of(list(islice(sheet.iter_rows(), SAMPLE_ROWS)), reading)
    header_row = sheet.start[0] if header is None else header
    first_row = 0 if reading.no_header else header_row + 1

    def batches() -> Iterator[Rows]:
        rows = _unmerged_rows(sheet, [cells for cells in merged if cells[0][0] >= first_row])
        lines = count(1)
        while cells := list(islice(rows, ROWS_AT_ONCE)):
            yield Rows(cells, list(islice(lines, len(cells))))

    table = rows_to_table(batches(), origin, reading)
    names_text = header is not None and not (reading.no_header or table.header_is_data)
    return _Sheet(sheet.name, table, names_text, sheet.height)


def _unmerged_rows(sheet: Any, merged: list[_Range]) -> Iterator[list[Any]]:
    """A merged cell is repeated in each row that it spans and that is in use."""
    starting = defaultdict(list)  # By first row: the column and the last row.
    for (top, left), (bottom, _) in merged:
        if 0 <= left - sheet.start[1] < sheet.width:
            starting[top].append((left - sheet.start[1], bottom))
    spanning: dict[int, tuple[Any, int]] = {}  # By column: the cell and its last row.
    for at, row in enumerate(sheet.iter_rows()):
        if spanning and filled(row):
            for column, (cell, bottom) in spanning.items():
                if at <= bottom:
                    row[column] = cell
        for column, bottom in starting.get(at, ()):
            spanning[column] = row[column], bottom
        yield row


def _chosen(names: list[str], origin: str, reading: ReadOptions) -> str:
    wanted = str(reading.sheet).casefold()
    found = [name for name in names if name.casefold() == wanted]
    found += [name for position, name in enumerate(names, 1) if str(position) == wanted]
    if not found:
        raise UserError(
            f"{origin} has no sheet {reading.sheet!r}. Pass {option('sheet')} and one of "
            f"{_listed(names)}."
        )
    return found[0]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
