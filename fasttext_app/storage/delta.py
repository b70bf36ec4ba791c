"""Delta tables, through `deltalake`. Only a table's log says which files and rows are in it.

A table with column mapping or deletion vectors cannot be read file by file. It is copied to
`TMPDIR` as one Parquet file, which `score` writes as the shard `table.parquet`.
"""

import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from fasttext_app.errors import UserError, first_line, require
from fasttext_app.frozen import frozen
from fasttext_app.storage.input_file import InputFile
from fasttext_app.storage.places import Place, StoreError

LOG = "_delta_log"
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "deletionVectors"}
_ONE_READER = {"datafusion.execution.target_partitions": "1"}  # Rows then come in one order.


@frozen
class TableCopy(InputFile):
    """A table's current rows as one Parquet file, made when it is opened. `place` is the table."""

    version: int
    size: int
    checksum: int

    @cached_property
    def path(self) -> PurePath:
        return self.location

    @property
    def location(self) -> PurePath:
        return self.place.location / "table.parquet"

    def stamp(self) -> tuple[int, int]:
        return self.size, self.checksum

    @contextmanager
    def raw(self) -> Iterator[IO[bytes]]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with tempfile.TemporaryFile() as copy:
            with _library(self.place) as deltalake:
                table = deltalake.DeltaTable(self.place.url, version=self.version)
                query = deltalake.QueryBuilder(_ONE_READER).register("delta", table)
                schema = pa.schema(table.schema().to_arrow())
                with pq.ParquetWriter(copy, schema) as writer:
                    for rows in query.execute("select * from delta"):
                        writer.write_batch(pa.record_batch(rows).cast(schema))
            copy.seek(0)
            yield copy


def table_contents(place: Place, relative: PurePath) -> set[PurePath] | TableCopy:
    """The locations of the table's current files, or a copy if those do not show its rows.

    They do not if rows were deleted inside a file, or if columns or folders have other names.
    """
    if place.archive:
        raise UserError(f"{place} is a Delta table in a zip. Unzip it first.")
    import pyarrow as pa

    with _library(place) as deltalake:
        table = deltalake.DeltaTable(place.url)
        files = pa.table(table.get_add_actions())
        names = [PurePosixPath(unquote(name)) for name in files["path"].to_pylist()]
        if not _has_deletion_vectors(table, files) and _has_plain_names(table, names):
            return {place.location / name for name in names}
        size = sum(files["size_bytes"].to_pylist())
        checksum = zlib.crc32(f"{table.metadata().id} {table.version()}".encode())
        return TableCopy(place, relative / "table.parquet", table.version(), size, checksum)


def _has_deletion_vectors(table: Any, files: Any) -> bool:
    if "deletion_vector" in files.column_names:
        return files["deletion_vector"].null_count < len(files)
    return "deletionVectors" in (table.protocol().reader_features or ())


def _has_plain_names(table: Any, files: list[PurePosixPath]) -> bool:
    """Whether the columns are stored under their names, and each folder is a `column=value`."""
    metadata = table.metadata()
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        return False
    if set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES:
        return False
    starts = [f"{column}=" for column in metadata.partition_columns]
    for folders in {file.parent.parts for file in files}:
        if len(folders) != len(starts) or not all(map(str.startswith, folders, starts)):
            return False
    return True


@contextmanager
def _library(place: Place) -> Iterator[Any]:
    deltalake = require("deltalake", f"The Delta table {place}", extra="delta")
    try:
        yield deltalake
    except Exception as error:  # It raises its own kinds, Arrow's and Python's.
        reason = first_line(error).replace(place.url, str(place))
        raise StoreError(
            f"Cannot read the Delta table {place} ({reason}). Check that its files and its {LOG} "
            "are complete, or export the table to Parquet."
        ) from None
