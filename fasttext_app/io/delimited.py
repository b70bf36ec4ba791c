"""CSV and TSV, as `csv` reads them with `strict=True`, unless a TSV's quotes are ordinary text.

pyarrow's reader gives no line numbers, and accepts stray quotes.
"""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import MAX_TEXT_BYTES
from fasttext_app.io.header import SAMPLE_ROWS, filled, header_of, rows_to_table
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.streams import Block, read_blocks
from fasttext_app.io.table import Rows, Table
from fasttext_app.native.characters import LABEL_PREFIX

log = logging.getLogger(__name__)

_MAX_FAULT_LINES = 100  # How far the end of a row with a stray quote is looked for.
_LOOKAHEAD_BLOCKS = 16  # How much more of a TSV is parsed before its first quoted cell is used.
_QUOTE = '"'
_BACKSLASH = "\\"


class _Dialect(NamedTuple):
    delimiter: str
    quotechar: str | None  # With None, quotes are ordinary characters.
    escapechar: str | None
    skipinitialspace: bool = False

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        if escape := self.escapechar:  # csv drops one that escapes nothing, as in C:\a.
            special = re.escape(escape + (self.quotechar or f'"\r\n{self.delimiter}'))
            pattern = re.compile(f"{re.escape(escape)}([{special}])?")
            lines = (pattern.sub(lambda m: escape + (m[1] or escape), line) for line in lines)
        return csv.reader(lines, strict=strict, **self._asdict())


def read_csv(stream: Any, origin: str, reading: ReadOptions, usual: str = ",") -> Table:
    """Read a delimited file as a table.

    `usual` is the delimiter that the file's name promises. Its first rows may show another.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    parser = _Parser(read_blocks(stream, origin, reading.encoding), origin, reading)
    parser.read_block()
    top = "" if reading.no_header else next(filter(str.strip, parser.lines), "")
    if re.search(rf'(^"?|\s){LABEL_PREFIX}\w', top):
        raise UserError(
            f"{origin} starts with {top.strip()[:80]!r}, which is not a header. Pass "
            f"{option(input_format='fasttext')} or, if the labels have their own column, "
            f"{option(no_header=True)}."
        )
    dialect, width = _find_dialect(parser.lines, usual, reading)
    quoted = reading.quote or reading.escape or top.startswith('"')
    batches = parser.batches(dialect, width, dialect.delimiter == "\t" and not quoted)
    table = rows_to_table(batches, origin, reading)
    return replace(table, syntax="csv", delimiter=dialect.delimiter)


read_tsv = partial(read_csv, usual="\t")


def _find_dialect(sample: list[str], usual: str, reading: ReadOptions) -> tuple[_Dialect, int]:
    """The dialect that shows a header or, failing that, rows of equal length; and that length."""

    def evidence(dialect: _Dialect) -> tuple[tuple[float, ...], str, list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # A cell over the limit, which is reported later.
            rows.extend(islice(filter(filled, dialect.reader(sample, False)), SAMPLE_ROWS))
        at = None if reading.no_header else header_of(rows, reading)
        first = rows[at or 0] if rows else []
        named = at is not None
        even = sum(len(row) == len(first) for row in rows) / max(len(rows), 1)
        # With no header to go by, another delimiter must be in every row. Prose has commas.
        if len(first) < 2 or not (named or dialect.delimiter == usual or even == 1):
            return (False, named), dialect.delimiter, first
        quotes_pair = not any(cell.count('"') % 2 for row in rows for cell in row)
        merits = (named, named, even, quotes_pair, dialect.delimiter in ";\t")
        return merits, dialect.delimiter, first

    quote = None if reading.quote == "none" else reading.quote or '"'
    escape = None if reading.escape == quote else reading.escape  # A doubled quote needs none.
    delimiters = reading.delimiter or usual + ",;\t|"
    dialects = [_Dialect(each, quote, escape) for each in delimiters if each not in (quote, escape)]
    if "\t" in delimiters:  # A quote that is an ordinary character must not hide the tabs.
        dialects.append(_Dialect("\t", None, None))
    _, delimiter, first = max(map(evidence, dialects), key=lambda each: each[0])
    spaced = delimiter != "\t" and {cell[:1] for cell in first[1:]} == {" "}
    return _Dialect(delimiter, quote, escape, spaced), len(first)


class _Parser:
    """Parses lines into rows.

    Keeps a batch's lines until its rows are used, so that another dialect can be tried.
    """

    def __init__(self, blocks: Iterator[Block], origin: str, reading: ReadOptions) -> None:
        self.set_aside = reading.set_aside
        self.blocks = (block for block in blocks if block.data)
        self.origin = origin
        self.lines: list[str] = []
        self.first_line = 1
        self.awaited = False

    def read_block(self) -> bool:
        if block := next(self.blocks, None):
            self.lines.extend(io.StringIO(block.data.decode(), newline=""))
            self.awaited = block.awaited
        return block is not None

    def batches(self, dialect: _Dialect, width: int, may_unquote: bool) -> Iterator[Rows]:
        """Yield batches of rows.

        With `may_unquote`, quotes become text if they are invalid or hide rows.
        """
        lookahead = _LOOKAHEAD_BLOCKS if may_unquote else 0
        unquoted = noted = False
        while self.lines or self.read_block():
            if lookahead and not unquoted and '\t"' in "\t".join(["", *self.lines]):
                while lookahead and not self.awaited and self.read_block():
                    lookahead -= 1
            rows, offsets, valid = self._parse(dialect)
            if not valid or set(map(len, rows)) - {0, width}:
                self._check_escapes(dialect)
            if not valid:
                if unquoted or not may_unquote:
                    yield self._rows_between_faults(dialect, width)
                    continue
                log.info(f"{self.origin}: from line {self.first_line}, taking quotes as text.")
                dialect = dialect._replace(quotechar=None)
                unquoted = True
                continue
            if may_unquote and not unquoted and self._quotes_hide_rows(rows, offsets, width):
                log.warning(
                    f"{self.origin}: from line {self.first_line}, taking quotes as text, since "
                    "they would join whole rows. If they do enclose cells, pass "
                    f"{option(quote=_QUOTE)}."
                )
                dialect = dialect._replace(quotechar=None)
                unquoted = True
                continue
            for row, (start, stop) in zip(rows, pairwise(offsets), strict=True):
                if len(row) == width and stop - start == 1:
                    continue
                lines = self.lines[start:stop]
                whole = sum(line.count(dialect.delimiter) >= width - 1 for line in lines)
                if unquoted and not whole and self._is_part_of_quoted_row(start, width):
                    raise self._invalid(start)
                if may_unquote and whole > 1 and not noted:  # Two stray quotes would do this too.
                    noted = True
                    place = f"{self.origin}, line {self.first_line + start}"
                    log.info(f"{place}: quotes make one row of {len(lines)} lines. {_quote_none()}")
            may_unquote &= len(rows) == offsets[-1]  # Lines that were joined cannot be read again.
            yield self._numbered(rows, offsets, width)
            self._forget(offsets[-1])

    def _numbered(self, rows: list[list[str]], offsets: list[int], width: int) -> Rows:
        if width == 1:  # With one column, nothing is a delimiter.
            rows = [
                ["".join(self.lines[start:stop]).rstrip("\r\n")] if len(row) > 1 else row
                for row, (start, stop) in zip(rows, pairwise(offsets), strict=True)
            ]
        return Rows(rows, [self.first_line + at for at in offsets[:-1]], self.awaited)

    def _forget(self, count: int) -> None:
        del self.lines[:count]
        self.first_line += count

    def _parse(self, dialect: _Dialect, start: int = 0) -> tuple[list[list[str]], list[int], bool]:
        """The rows that start in `lines`, their offsets there, and whether all were valid."""

        def later_lines(at: int) -> Iterator[str]:  # The last row may end in a later block.
            while at < len(self.lines) or self.read_block():
                yield self.lines[at]
                at += 1

        count = len(self.lines)
        present = map(self.lines.__getitem__, range(start, count))
        reader = dialect.reader(chain(present, later_lines(count)))
        rows = []
        offsets = [start]
        with suppress(csv.Error):
            while offsets[-1] < count:
                rows.append(next(reader))
                offsets.append(start + reader.line_num)
        return rows, offsets, offsets[-1] >= count

    def _rows_between_faults(self, dialect: _Dialect, width: int) -> Rows:
        """The valid rows of `lines`. An invalid one is an error, unless it can be set aside."""
        batch = Rows([], [])
        count = len(self.lines)
        at = 0
        while at < count:
            rows, offsets, valid = self._parse(dialect, at)
            part = self._numbered(rows, offsets, width)
            batch.rows.extend(part.rows)
            batch.lines.extend(part.lines)
            at = offsets[-1]
            if not valid:
                line = self.first_line + at
                if not self.set_aside or line == 1:  # That may be the header.
                    raise self._invalid(at)
                end = self._end_of_fault(dialect, at)
                self.set_aside(line, _stray_quote(), "".join(self.lines[at:end]).rstrip("\r\n"))
                at = end
        self._forget(at)
        return batch

    def _end_of_fault(self, dialect: _Dialect, at: int) -> int:
        """Where an invalid row ends.

        An invalid row ends with its line, unless a later line closes the quote that it opens.
        """
        quote = dialect.quotechar
        if quote and self.lines[at].count(quote) % 2:
            for end, line in enumerate(self.lines[at + 1 : at + _MAX_FAULT_LINES], at + 2):
                if line.count(quote) % 2:
                    with suppress(csv.Error):  # Then that line opens a quote of its own.
                        next(dialect.reader([line]))
                        return end
                    break
        return at + 1

    def _quotes_hide_rows(self, rows: list[list[str]], offsets: list[int], width: int) -> bool:
        """Whether nearly all the lines that quotes join, or leave short, are rows without them."""
        tabs = [
            line.count("\t")
            for row, (start, stop) in zip(rows, pairwise(offsets), strict=True)
            if stop - start > 1 or (len(row) < width and "\t" in "".join(row))
            for line in self.lines[start:stop]
            if line.strip("\r\n")
        ]
        return width > 1 and tabs.count(width - 1) > 0.8 * len(tabs)

    def _is_part_of_quoted_row(self, at: int, width: int) -> bool:
        """Whether this line of a TSV opens or closes a cell that has a line break in it."""
        unpaired = (line for line in range(at, -1, -1) if self.lines[line].count('"') % 2)
        for start in islice(unpaired, 2 if self.lines[at].count('"') % 2 else 0):
            lines = (self.lines[line] for line in range(start, len(self.lines)))
            reader = _Dialect("\t", '"', None).reader(lines)
            with suppress(csv.Error):
                if len(next(reader)) == width and start + reader.line_num > at:
                    return True
        return False

    def _check_escapes(self, dialect: _Dialect) -> None:
        """Refuse lines that are rows of equal length only if a backslash escapes quotes."""
        escaped = (at for at, line in enumerate(self.lines) if f"\\{dialect.quotechar}" in line)
        if dialect.quotechar and not dialect.escapechar and (at := next(escaped, -1)) >= 0:
            rows, _, valid = self._parse(dialect._replace(escapechar="\\"))
            if valid and len(set(map(len, filter(None, rows)))) == 1:
                raise self._invalid(at)

    def _invalid(self, at: int) -> UserError:
        return UserError(f"{self.origin}, line {self.first_line + at}: {_stray_quote()}")


def _stray_quote() -> str:
    return (
        f"a stray quote opens or closes a cell, or it is over the limit of {MAX_TEXT_BYTES >> 20} "
        'MB. Put the whole cell in quotes, and write a quote inside it as "". For \\", pass '
        f"{option(escape=_BACKSLASH)}. {_quote_none()}"
    )


def _quote_none() -> str:
    return f"If quotes are ordinary characters, pass {option(quote='none')}."
