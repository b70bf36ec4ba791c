"""Hive partitions: folders named `column=value`, as Spark, pandas and DuckDB write them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

import pyarrow as pa

from fasttext_app.io.fields import plain
from fasttext_app.io.options import ColumnName, ReadOptions
from fasttext_app.io.table import Chunk, Table
from fasttext_app.native import arrow

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(folder: str) -> tuple[str, str | None]:
    """The column and the value in a folder's name. The column is empty if it is no partition."""
    column, equals, value = folder.partition("=")
    if not equals:
        return "", folder
    return unquote(column), None if value in ("", _NULL) else unquote(value)


def partitions_of(file: PurePath) -> dict[str, str | None]:
    return {column: value for column, value in map(partition_of, file.parent.parts) if column}


def named_columns(reading: ReadOptions) -> list[ColumnName]:
    names = *reading.text_column, *reading.keep, *reading.label_column, reading.weight_column
    others = *reading.parent_column, *reading.category_column, *reading.number_column
    return [name for name in (*names, *others) if name]


def with_partitions(table: Table, file: PurePath, reading: ReadOptions) -> Table:
    """The table, with a column for the `label` partition and for those that `reading` names.

    The others are left out, so that `lang=en/` does not compete with a column called `category`.
    """
    partitions = partitions_of(file)
    if not partitions or not table.names:
        return table
    names = "label", "labels", *named_columns(reading), *reading.model_columns
    names += tuple(reading.optional_columns)
    names += tuple(reading.model_label_columns)
    lacking = set(map(plain, names)) - set(map(plain, table.names))
    added = {column: value for column, value in partitions.items() if plain(column) in lacking}
    values = list(added.values())
    width = len(table.names)

    def read(wanted: list[int]) -> Iterator[Chunk]:
        stored = [at for at in wanted if at < width] or [0]
        for chunk in table.read(stored):
            cells = dict(zip(stored, chunk.columns, strict=True))
            rows = len(chunk.lines)
            cells |= {at: _repeated(values[at - width], rows) for at in wanted if at >= width}
            yield chunk._replace(columns=[cells[at] for at in wanted])

    hint = f"Its folders give the columns {', '.join(map(repr, partitions))}. {table.hint}"
    return replace(table, names=[*table.names, *added], read=read, hint=hint)


def _repeated(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, pa.large_string())
    return pa.repeat(arrow.string(value), rows)
