"""Arrow's files and streams, as Feather, Polars and Hugging Face's `save_to_disk` write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa

from fasttext_app.errors import UserError, first_line
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import ROWS_AT_ONCE, Table, arrow_table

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
