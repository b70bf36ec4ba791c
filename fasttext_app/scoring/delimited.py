"""Shards of CSV and TSV. They are written in UTF-8, with the delimiter that they came with."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.outputs import delimited_rows, spreadsheet_cells
from fasttext_app.io.table import Chunk, Field, joined_text
from fasttext_app.native import arrow
from fasttext_app.scoring.shards import Rejection, Scores, ShardBatch, ShardCodec
from fasttext_app.storage.compression import through_compression

_Piece = tuple[Chunk, list[Rejection]]  # Some rows, and the malformed ones among them.


class DelimitedCodec(ShardCodec):
    """Names may repeat, so a field is a column's name and then its position."""

    _columns: Sequence[Field] = ()
    _delimiter = ","

    @property
    def _written(self) -> Sequence[Field]:
        return self._kept or self._columns

    def _read(self, file: io.BufferedReader) -> Iterator[tuple[_Piece, int]]:
        faults: list[Rejection] = []

        def set_aside(line: int, problem: str, row: str | list[str]) -> None:
            faults.append(
                Rejection(line, problem, row if isinstance(row, str) else self._line(row))
            )

        form = FORMATS[format_of(self.shard.name)]
        table = form.read(file, self._origin, replace(self.options.reading(), set_aside=set_aside))
        if not table.names:
            return
        self._delimiter = table.delimiter
        self._columns = [(name, str(at)) for at, name in enumerate(table.names)]
        self._choose(list(self._columns), table)
        self._check_free({field[0]: 1 for field in self._written})
        last_line = 0
        for chunk in table.read(list(range(len(table.names)))):
            lines = [last_line, *chunk.lines[-1:].tolist(), *(fault.line for fault in faults)]
            yield (chunk, sorted(faults)), max(lines) - last_line
            last_line = max(lines)
            faults.clear()

    def _line(self, cells: list[str]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerow(cells)
        return text.getvalue().removesuffix("\r\n")

    def _parse(self, content: _Piece, first_line: int) -> tuple[ShardBatch, list[Rejection]]:
        chunk, faults = content
        cells = dict(zip(self._columns, chunk.columns, strict=True))
        for name, value in self._partitions.items():
            cells[name,] = [value or ""] * len(chunk.lines)
        columns = {field: arrow.strings(cells[field]) for field in {*self._texts, *self._written}}
        texts = joined_text([columns[field] for field in self._texts], self._origin, chunk.lines)
        return ShardBatch(self._batch(texts, chunk.lines), columns), faults

    def format(self, rows: ShardBatch, scores: Scores) -> memoryview:
        columns = {field: cells[: len(rows.batch)] for field, cells in rows.originals.items()}
        if scores.texts is not None:
            columns[self._texts[0]] = pc.coalesce(scores.texts, rows.batch.texts)
        added = [column.cast(pa.large_string()) for column in scores.columns]
        kept = arrow.from_numpy(scores.kept)
        written = [*(columns[field] for field in self._written), *added]
        return self._lines([pc.coalesce(cells.filter(kept), arrow.string("")) for cells in written])

    def write(self, parts: Iterable[memoryview], file: BinaryIO) -> None:
        parts = iter(parts)
        first = next(parts, b"")  # Reading it finds the header.
        names = [*(field[0] for field in self._written), *self.options.new_fields]
        with through_compression(file, self.shard.name, "wb") as stream:
            if self._columns and not self.options.reading().no_header:
                stream.write(self._lines([arrow.strings([name]) for name in names]))
            stream.write(first)
            for part in parts:
                stream.write(part)

    def _lines(self, columns: list[pa.Array]) -> memoryview:
        cells = [spreadsheet_cells(column, self._delimiter) for column in columns]
        return delimited_rows(cells, self._delimiter)
