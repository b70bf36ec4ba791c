"""Shards of CSV and TSV. They are written in UTF-8, with the delimiter that they came with."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.inputs import read_table
from fasttext_app.io.outputs import delimited_rows, spreadsheet_cells
from fasttext_app.io.table import Chunk, Field
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.scoring.rows import Output
from fasttext_app.scoring.shards import Rejection, ShardBatch, ShardCodec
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
        table = read_table(
            form, file, self._origin, replace(self.options.reading(), set_aside=set_aside)
        )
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
        read = [*self._texts, *self._optional]
        columns = {field: arrow.strings(cells[field]) for field in {*read, *self._written}}
        rows = self._rows({field: columns[field] for field in read}, chunk.lines)
        return ShardBatch(rows, columns), faults

    def _as_it_was(self, content: _Piece, originals: Any, row: int) -> str:
        chunk, _ = content
        return self._line([cells[row] for cells in chunk.columns])

    def _selected(self, originals: Any, chosen: NDArray[np.bool_]) -> dict[Field, pa.Array]:
        mask = arrow.from_numpy(chosen)
        return {field: cells.filter(mask) for field, cells in originals.items()}

    def format(self, batch: ShardBatch, output: Output) -> memoryview:
        columns = {field: cells[: len(batch.rows)] for field, cells in batch.originals.items()}
        for field, texts in output.texts.items():
            columns[field] = pc.coalesce(texts, columns[field])
        mask = arrow.from_numpy(output.written)
        written = [*(columns[field] for field in self._written), *output.columns.values()]
        texts = (cells.filter(mask).cast(pa.large_string()) for cells in written)
        return self._lines([pc.coalesce(cells, arrow.string("")) for cells in texts])

    @contextmanager
    def write(
        self, file: BinaryIO, columns: Mapping[str, pa.Array]
    ) -> Iterator[Callable[[Any], object]]:
        lacks_header = not self.options.reading().no_header

        def write_part(part: bytes | memoryview) -> None:
            nonlocal lacks_header
            if lacks_header and self._columns:  # They are known once reading has started.
                names = [*(field[0] for field in self._written), *columns]
                stream.write(self._lines([arrow.strings([name]) for name in names]))
                lacks_header = False
            stream.write(part)

        with through_compression(file, self.shard.name, "wb") as stream:
            yield write_part
            write_part(b"")

    def _lines(self, columns: list[pa.Array]) -> memoryview:
        cells = [spreadsheet_cells(column, self._delimiter) for column in columns]
        return delimited_rows(cells, self._delimiter)
