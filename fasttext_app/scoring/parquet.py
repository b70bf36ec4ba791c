"""Shards of Parquet."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fasttext_app.errors import option
from fasttext_app.io.arrow_tables import column_at, schema_fields
from fasttext_app.io.outputs import to_json
from fasttext_app.io.parquet import ParquetReader, with_new_columns
from fasttext_app.io.table import Field, joined_text
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.scoring.rows import Output
from fasttext_app.scoring.shards import JobError, Rejection, ShardBatch, ShardCodec

_ROWS = 512
_ROW_GROUP_BYTES = 2**23
_STRINGS = {
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
}


class ParquetCodec(ShardCodec):
    _schema = pa.schema([])

    def _read(self, file: BufferedReader) -> Iterator[tuple[pa.RecordBatch, int]]:
        reader = ParquetReader(file)
        schema = reader.schema
        self._choose(schema_fields(schema))
        no_rows = pa.RecordBatch.from_pylist([], schema)
        self._schema = self._output(no_rows).schema
        self._check_free(dict.fromkeys(self._schema.names, 1))
        for field in self._rewritten:
            self._check_strings(column_at(no_rows, field).type)
        used = {field[0] for field in self._texts + self._optional + self._kept}
        needed = [name for name in schema.names if name in used] if self._kept else None
        for rows in reader.batches(_ROWS, needed):
            yield rows, len(rows)

    def _check_strings(self, kind: pa.DataType) -> None:
        if (kind.value_type if pa.types.is_dictionary(kind) else kind) not in {
            *_STRINGS,
            pa.null(),
        }:
            raise JobError(
                f"{self._origin}: the text is of type {kind}, so {option(by_line=True)} cannot "
                f"rewrite it. Name a column of strings with {option('text_column')}."
            )

    def _parse(
        self, content: pa.RecordBatch, first_line: int
    ) -> tuple[ShardBatch, list[Rejection]]:
        lines = np.arange(len(content)) + first_line
        cells = {
            field: joined_text([self._column(content, field)], self._origin, lines)
            for field in self._texts + self._optional
        }
        return ShardBatch(self._rows(cells, lines), content), []

    def _as_it_was(self, content: pa.RecordBatch, originals: Any, row: int) -> str:
        return to_json(content.slice(row, 1).to_pylist()[0])

    def _selected(self, originals: pa.RecordBatch, chosen: NDArray[np.bool_]) -> pa.RecordBatch:
        parts = _only(pa.table(originals), chosen).combine_chunks().to_batches()
        return parts[0] if parts else originals[:0]

    def _column(self, rows: pa.RecordBatch, field: Field) -> pa.Array:
        if field[0] not in self._partitions:
            return column_at(rows, field)
        # Arrow reads the folder's value as a dictionary, and refuses a column of another type.
        return pa.repeat(
            pa.scalar(self._partitions[field[0]], pa.string()), len(rows)
        ).dictionary_encode()

    def _output(self, rows: pa.RecordBatch) -> pa.Table:
        kept = {".".join(field): self._column(rows, field) for field in self._kept}
        return pa.table(kept or rows)

    def _extended(self, rows: pa.Table, new: Mapping[str, pa.Array]) -> pa.Table:
        columns = [
            cells.cast(pa.string()) if cells.type == pa.large_string() else cells
            for cells in new.values()
        ]
        added = map(pa.field, new, (cells.type for cells in columns))
        schema = with_new_columns(self._schema, list(added))
        return pa.table([*rows.columns, *columns], schema=schema)

    def format(self, batch: ShardBatch, output: Output) -> pa.Table:
        originals = batch.originals[: len(batch.rows)]
        for field, texts in output.texts.items():
            if texts.null_count < len(originals):
                texts = pc.coalesce(texts, batch.rows.cells[field])
                changed = _with_field(originals.to_struct_array(), field, texts)
                originals = pa.RecordBatch.from_struct_array(changed)
        return _only(self._extended(self._output(originals), output.columns), output.written)

    @contextmanager
    def write(
        self, file: BinaryIO, columns: Mapping[str, pa.Array]
    ) -> Iterator[Callable[[Any], object]]:
        writer = None
        waiting: list[pa.Table] = []
        size = 0

        def write_row_group() -> None:
            nonlocal writer, size
            if not waiting:
                waiting.append(self._extended(self._schema.empty_table(), columns))
            rows = pa.concat_tables(waiting)
            writer = writer or stack.enter_context(pq.ParquetWriter(file, rows.schema))
            writer.write_table(rows)
            waiting.clear()
            size = 0

        def write_part(rows: pa.Table) -> None:
            nonlocal size
            waiting.append(rows)
            size += rows.get_total_buffer_size()
            if size > _ROW_GROUP_BYTES:
                write_row_group()

        with ExitStack() as stack:
            yield write_part
            write_row_group()


def _with_field(values: pa.Array, field: Field, texts: pa.Array) -> pa.Array:
    """The structs with the texts in that field, in its own type.

    A null becomes empty. Its row has no line that passes, so it is never written.
    """
    if not field:
        is_dictionary = pa.types.is_dictionary(values.type)
        return (texts.dictionary_encode() if is_dictionary else texts).cast(values.type)
    children = [
        _with_field(child, field[1:], texts) if each.name == field[0] else child
        for each, child in zip(values.type, values.flatten(), strict=True)
    ]
    return pa.StructArray.from_arrays(children, fields=list(values.type))


def _only(rows: pa.Table, kept: NDArray[np.bool_]) -> pa.Table:
    try:
        return rows.filter(arrow.from_numpy(kept))
    except pa.ArrowNotImplementedError:  # Some types, such as string views, can only be sliced.
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        return pa.concat_tables([rows[:0], *(rows[start:stop] for start, stop in edges)])
