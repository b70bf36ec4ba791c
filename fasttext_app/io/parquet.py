"""Reading and writing Parquet, so that Spark, pandas and Hugging Face read our output correctly.

The schemas that they keep in the footer gain any new columns. INT96 timestamps are written as
microseconds in UTC, as Spark reads them. Times before 1900 in Spark's `LEGACY` calendar are not
converted, and may move by some days.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fasttext_app.errors import UserError
from fasttext_app.io.arrow_tables import arrow_table, with_leaf_types
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import ROWS_AT_ONCE, Table

_BATCH_BYTES = 2**22
_GROWTH = 16  # A read takes at most this many times the rows that have been seen.
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_SCHEMA_KEYS = (_SPARK_SCHEMA, b"pandas", b"huggingface", b".schema", b".descriptor")  # Endings.


class ParquetReader:
    """Reads INT96 timestamps as Spark does: as microseconds in UTC.

    Arrow's default is nanoseconds with no time zone, which overflow after the year 2262.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._file = pq.ParquetFile(
            stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        # Parquet has no timestamps in seconds, so that unit marks the INT96 columns at any depth.
        marked = pq.ParquetFile(
            stream, metadata=self._file.metadata, coerce_int96_timestamp_unit="s"
        ).schema_arrow
        in_utc = {pa.timestamp("s"): pa.timestamp("us", "UTC")}
        fields = [with_leaf_types(field, lambda kind: in_utc.get(kind, kind)) for field in marked]
        self.schema = pa.schema(fields, marked.metadata)
        self._has_int96 = self.schema != marked

    def batches(self, rows: int, names: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        """Up to `rows` rows and a few MB at a time, of the named top-level columns or of all."""
        for batch in self._sized_batches(rows, names):
            if self._has_int96:
                schema = pa.schema(map(self.schema.field, batch.schema.names))
                columns = [batch[field.name].view(field.type) for field in schema]
                batch = pa.RecordBatch.from_arrays(columns, schema=schema)
            yield batch

    def _sized_batches(self, rows: int, names: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        """Arrow counts rows, not bytes. So a batch is read in parts, each sized by the one before.

        The footer's sizes are only a lower bound, because a repeated value is stored once. They
        warn of a row group with long rows.
        """
        footer = self._file.metadata
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        ends = np.cumsum([group.num_rows for group in groups])
        stored = np.array([group.total_byte_size / max(group.num_rows, 1) for group in groups])
        parts: list[pa.RecordBatch] = []
        done = size = 0
        for part in self._file.iter_batches(1, columns=names, use_threads=False):
            parts.append(part)
            done += len(part)
            part_size = sum(map(_bytes_of, part.columns))
            size += part_size
            if sum(map(len, parts)) >= rows or size >= _BATCH_BYTES / 2:
                yield from _batches_of(parts, size)
                parts = []
                size = 0
            first, last = np.searchsorted(ends, [done + 1, done + rows])
            row_bytes = stored[first : last + 1].max(initial=1 + part_size / max(len(part), 1))
            count = min(rows - sum(map(len, parts)), _GROWTH * done, _BATCH_BYTES // row_bytes)
            self._file.reader.set_batch_size(max(int(count), 1))
        if parts:
            yield from _batches_of(parts, size)


def _bytes_of(column: pa.Array) -> int:
    """A column's size once any dictionary is decoded.

    Every batch of a dictionary column has the whole dictionary.
    """
    if pa.types.is_dictionary(column.type):
        return len(column) * _bytes_of(column.dictionary) // max(len(column.dictionary), 1)
    return column.get_total_buffer_size()


def _batches_of(parts: list[pa.RecordBatch], size: int) -> list[pa.RecordBatch]:
    """One batch, unless the rows proved much longer than those before them."""
    table = pa.Table.from_batches(parts).combine_chunks()
    return table.to_batches(max(1, len(table) // max(size // _BATCH_BYTES, 1)))


def read_parquet(stream: BinaryIO, origin: str, reading: ReadOptions) -> Table:
    @contextmanager
    def explaining_damage() -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            problem = f"{origin} is not Parquet, or is cut short or damaged: {error}"
            raise UserError(problem) from error

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with explaining_damage():
            yield from reader.batches(ROWS_AT_ONCE, names)

    with explaining_damage():
        reader = ParquetReader(stream)
    return arrow_table(reader.schema, batches, origin)


def write_parquet(tables: Iterable[pa.Table], stream: BinaryIO, empty: pa.Schema) -> None:
    """Write tables as one Parquet file.

    The first table's types and metadata hold for all. `empty` is the schema if there is none.
    """
    writer = None
    try:
        for table in tables:
            writer = writer or pq.ParquetWriter(stream, table.schema)
            try:
                table = table.rename_columns(writer.schema.names).cast(writer.schema)
            except (pa.ArrowException, ValueError) as error:
                raise UserError(
                    f"A kept column has values of several types ({error}). Write JSON Lines or CSV."
                ) from error
            writer.write_table(table)
        writer = writer or pq.ParquetWriter(stream, empty)
    finally:
        if writer:
            writer.close()


def with_new_columns(schema: pa.Schema, added: Sequence[pa.Field]) -> pa.Schema:
    """Append string or double columns, also to the schemas that other tools keep in the footer.

    Spark shows only the columns in its own schema. These schemas hold types that Parquet lacks,
    such as vectors and class names, so one is dropped only if it cannot be brought up to date.
    """
    footer = {}
    for key, value in (schema.metadata or {}).items():
        if not key.endswith(_SCHEMA_KEYS):
            footer[key] = value
            continue
        with suppress(ValueError, LookupError, TypeError):
            description = json.loads(value)
            for field in added:
                described = _add_column(key, description, field)
            if sorted(described) == sorted(schema.names + [field.name for field in added]):
                footer[key] = json.dumps(description)
    return pa.schema([*schema, *added], footer)


def _add_column(key: bytes, description: Any, field: pa.Field) -> list[str]:
    """Add the column to a tool's schema, and return all the names that the schema then has."""
    is_text = field.type == pa.string()
    if key == _SPARK_SCHEMA:
        column = {"name": field.name, "type": str(field.type), "nullable": True, "metadata": {}}
        description["fields"].append(column)
        return [each["name"] for each in description["fields"]]
    if key == b"pandas":
        kinds = ("unicode", "object") if is_text else ("float64", "float64")
        column = {"name": field.name, "field_name": field.name, "metadata": None}
        description["columns"].append(column | {"pandas_type": kinds[0], "numpy_type": kinds[1]})
        return [each["field_name"] for each in description["columns"]]
    if key == b"huggingface":
        features = description["info"]["features"]
        features[field.name] = {"dtype": "string" if is_text else "float64", "_type": "Value"}
        return list(features)
    return []
