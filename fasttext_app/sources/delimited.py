"""CSV and TSV, through the standard library's parser, which is strict and counts lines."""

import csv
import io
import logging
from collections import deque
from collections.abc import Iterator
from itertools import islice

from fasttext_app.errors import UserError
from fasttext_app.sources.batch import MAX_TEXT_BYTES
from fasttext_app.sources.grid import Rows, filled, grid_table, header_of
from fasttext_app.sources.reading import Reading
from fasttext_app.sources.streams import Block
from fasttext_app.sources.table import Table

log = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_REMEDY = 'Put the whole cell in quotes, and write a quote inside it as "".'


class _Lines:
    """The input's lines. It remembers those of the current row, and can take some back."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self.ready: deque[str] = deque()
        self.taken: list[str] = []
        self.awaited = False

    def fill(self) -> bool:
        while not self.ready and (block := next(self._blocks, None)):
            self.ready.extend(io.StringIO(block.data.decode(), newline=""))
            self.awaited = block.awaited
        return bool(self.ready)

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if not self.ready and not self.fill():
            raise StopIteration
        self.taken.append(self.ready.popleft())
        return self.taken[-1]

    def keep_only_the_first(self) -> None:
        self.ready.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def read_delimited(blocks: Iterator[Block], origin: str, usual: str, reading: Reading) -> Table:
    """`usual` is the separator that the file's name promises. Its first rows may show another."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    lines = _Lines(blocks)
    lines.fill()
    separator, first_row = _shape(list(islice(lines.ready, 10 * _SAMPLE_ROWS)), usual, reading)
    return grid_table(_rows(lines, origin, separator, first_row), origin, reading)


def _shape(sample: list[str], usual: str, reading: Reading) -> tuple[str, str]:
    """The separator that shows a header or, failing that, rows of equal length; and that row."""

    def evidence(separator: str) -> tuple[tuple[bool, bool, float], str, str]:
        quoting = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        parser = csv.reader(sample, delimiter=separator, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
        rows, starts, start = [], [], 0
        for row in islice(parser, _SAMPLE_ROWS):
            if filled(row):
                rows.append([cell.strip('"') for cell in row])
                starts.append(start)
            start = parser.line_num
        if not rows:
            return (False, False, 0), separator, ""
        at = None if reading.no_header else header_of(rows, reading)
        width = len(rows[at or 0])
        even = sum(len(row) == width for row in rows) / len(rows)
        return (at is not None, width > 1, even * (width > 1)), separator, sample[starts[at or 0]]

    _, separator, first_row = max(map(evidence, usual + _SEPARATORS), key=lambda each: each[0])
    return separator, first_row


def _rows(lines: _Lines, origin: str, separator: str, first_row: str) -> Iterator[Rows]:
    tabs, width = separator == "\t", len(next(csv.reader([first_row], delimiter=separator), []))
    parser = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=not tabs)
    line = 1
    while lines.fill():
        cells: list[list[str]] = []
        numbers, doubtful, size = [], {}, len(lines.ready)
        while lines.ready and len(cells) < size:
            lines.taken = []
            try:
                row = next(parser)
            except csv.Error as error:
                if not tabs:
                    raise _broken(origin, line, error) from None
                row = None
            if tabs and (row is None or _quotes_are_text(lines.taken, row, width, first_row)):
                lines.keep_only_the_first()
                row = lines.taken[0].rstrip("\r\n").split("\t")
            assert row is not None
            if width == 1 and len(row) > 1:  # With one column, nothing is a separator.
                row = [lines.taken[0].rstrip("\r\n")]
            if len(lines.taken) > 1 and (split := _as_rows(lines.taken, separator, width)):
                doubtful[line] = split
            cells.append(row)
            numbers.append(line)
            line += len(lines.taken)
        _check_swallowed(doubtful, cells, origin, width)
        yield Rows(cells, numbers, lines.awaited)


def _as_rows(lines: list[str], separator: str, width: int) -> list[list[str]] | None:
    """The lines of a cell with line breaks, if each would pass for a whole row."""
    rows = [line.rstrip("\r\n").split(separator) for line in lines if line.strip()]
    whole = all(len(row) >= width for row in rows)
    return rows if whole and len(rows) > 1 and '"' not in (rows[0][0], rows[-1][0]) else None


def _quotes_are_text(lines: list[str], row: list[str], width: int, first_row: str) -> bool:
    """A program that quotes a TSV does so everywhere, header included, or only where it must."""
    if len(lines) > 1:
        return bool(_as_rows(lines, "\t", width))
    if '"' not in lines[0] or '"' in first_row:
        return False
    whole = lines[0].count("\t") + 1 == width
    return whole and (len(row) < width or '""' not in lines[0])


def _check_swallowed(
    doubtful: dict[int, list[list[str]]], rows: list[list[str]], origin: str, width: int
) -> None:
    """Two stray quotes make one valid cell of the rows between them. Their labels betray them."""
    if not doubtful:
        return
    whole = [row for row in rows if len(row) >= width > 1]
    for column in range(-width, width):  # A text's own separators shift the cells after it.
        seen = {row[:width][column] for row in whole} - {""}
        for line, inner in doubtful.items():
            if all(row[column] in seen for row in inner):
                raise UserError(
                    f"{origin}, line {line}: a stray quote swallows the {len(inner) - 1} rows "
                    f"after it. {_REMEDY}"
                )
    line = max(doubtful, key=lambda line: len(doubtful[line]))
    log.warning(
        f"{origin}, line {line}: a quoted cell runs over {len(doubtful[line])} lines that could "
        "each be a row. Check that its quotes are meant."
    )


def _broken(origin: str, line: int, error: csv.Error) -> UserError:
    if "limit" in str(error):
        problem = f"a cell is over the limit of {MAX_TEXT_BYTES >> 20} MB, or a quote is not closed"
    else:
        problem = "a stray quote opens a cell, and no quote closes it at its end"
    return UserError(f"{origin}, line {line}: {problem}. {_REMEDY}")
