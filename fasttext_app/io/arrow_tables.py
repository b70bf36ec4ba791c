"""Arrow's data as a `Table`, and its files, as Feather, Polars and Hugging Face write them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from fasttext_app.errors import UserError, first_line
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import ROWS_AT_ONCE, Chunk, Column, Field, Table, is_list, numbered
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

_FILE_START = b"ARROW1"  # A stream has no such mark.


def read_arrow(stream: BinaryIO, origin: str, reading: ReadOptions) -> Table:
    @contextmanager
    def explaining_damage() -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise UserError(
                f"{origin} is not Arrow, or is cut short or damaged ({first_line(error)}). "
                "Write it again."
            ) from error

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with explaining_damage():
            stored = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            for batch in stored:
                batch = batch.select(names)
                batch.validate(full=True)  # Arrow trusts a file's offsets, and so do our kernels.
                for start in range(0, len(batch), ROWS_AT_ONCE):
                    yield batch.slice(start, ROWS_AT_ONCE)

    is_file = stream.read(len(_FILE_START)) == _FILE_START
    stream.seek(0)
    with explaining_damage():
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        return arrow_table(reader.schema, batches, origin)


def arrow_table(schema: pa.Schema, batches: Any, origin: str) -> Table:
    """`batches(names)` yields record batches that have at least those top-level columns."""
    fields = schema_fields(schema)
    classes = _class_names(schema)

    def column(batch: pa.RecordBatch, field: Field) -> Column:
        values = column_at(batch, field)
        return _named(values, classes[field]) if field in classes else values

    def read(wanted: list[int]) -> Iterator[Chunk]:
        names = list(dict.fromkeys(fields[at][0] for at in wanted))
        return numbered([column(batch, fields[at]) for at in wanted] for batch in batches(names))

    return Table(origin, [".".join(field) for field in fields], read, is_typed=True)


def column_at(batch: pa.RecordBatch | pa.Table, field: Field) -> pa.Array:
    values = batch.column(field[0])
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return _inside(values, field[1:])


def _inside(values: pa.Array, keys: Field) -> pa.Array:
    """A nested field. That of a list of structs is a list."""
    if not keys:
        return values
    if not is_list(values.type):
        return _inside(pc.struct_field(values, [keys[0]]), keys[1:])
    offsets = arrow.offsets_of(arrow.to_numpy(pc.list_value_length(values).fill_null(0)))
    items = _inside(values.flatten(), keys)
    return pa.LargeListArray.from_arrays(arrow.from_numpy(offsets), items, mask=values.is_null())


def schema_fields(schema: pa.Schema) -> list[Field]:
    found: list[tuple[Field, pa.DataType]] = [((each.name,), each.type) for each in schema]
    for path, kind in found:  # Breadth first: the loop appends nested fields to `found`.
        while is_list(kind):
            kind = kind.value_type
        if pa.types.is_struct(kind):
            found += [((*path, each.name), each.type) for each in kind]
    return [path for path, _ in found]


def with_leaf_types(field: pa.Field, change: Callable[[pa.DataType], pa.DataType]) -> pa.Field:
    """Apply `change` to the field's type, or to the types inside its structs, maps and lists."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([with_leaf_types(each, change) for each in kind])
    elif pa.types.is_map(kind):
        key, item = (with_leaf_types(each, change) for each in (kind.key_field, kind.item_field))
        kind = pa.map_(key, item, kind.keys_sorted)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(with_leaf_types(kind.value_field, change))
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(with_leaf_types(kind.value_field, change), getattr(kind, "list_size", -1))
    else:
        kind = change(kind)
    return field.with_type(kind)


def _class_names(schema: pa.Schema) -> dict[Field, list[str]]:
    """Hugging Face stores labels as numbers, and their names in the schema."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except (TypeError, LookupError, ValueError):
        return {}
    inner = {name: kind.get("feature", kind) for name, kind in features.items() if "_type" in kind}
    return {(name,): kind["names"] for name, kind in inner.items() if "names" in kind}


def _named(numbers: pa.Array, names: list[str]) -> list[Any]:
    def name(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(name, cell))
        return names[cell] if cell in range(len(names)) else None

    return name(numbers.to_pylist())
