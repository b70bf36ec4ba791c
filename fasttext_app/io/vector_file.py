"""Writing a vector for each text, a batch at a time."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.native import arrow
from fasttext_app.storage.files import replacing
from fasttext_app.storage.outputs import Kind, starts_with
from fasttext_app.storage.permissions import EVERYONE, Readers

COLUMN = "embedding"
_NPY_HEADER = rb"\x93NUMPY.{4}\{'descr': '<f4', 'fortran_order': False, 'shape': \(\d+, \d+\)"

VectorBatches = Iterable[NDArray[np.float32]]


def write_vectors(
    batches: VectorBatches, width: int, path: Path, readers: Readers = EVERYONE
) -> None:
    """Write the format that the extension names."""
    write = {".npy": _write_npy, ".parquet": _write_parquet}.get(path.suffix.lower())
    if write is None:
        raise UserError(f"{path} names no format for vectors. End it with .npy or .parquet.")
    Kind("a file of text vectors", _holds_vectors).check(path)
    with replacing(path, readers=readers) as draft:
        write(batches, width, draft)


def _holds_vectors(path: Path) -> bool:
    if path.suffix.lower() == ".npy":
        return starts_with(_NPY_HEADER)(path)
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            return bool(pq.read_schema(stream).names == [COLUMN])
    except (pa.ArrowException, OSError):
        return False


def _write_npy(batches: VectorBatches, width: int, path: Path) -> None:
    """Write batches of vectors as one `.npy` file.

    NumPy pads the header so that the number of rows can be corrected in place.
    """

    def write_header(rows: int) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(stream, header)

    count = 0
    with path.open("wb") as stream:
        write_header(0)
        for batch in batches:
            stream.write(batch.data)
            count += len(batch)
        stream.seek(0)
        write_header(count)


def _write_parquet(batches: VectorBatches, width: int, path: Path) -> None:
    import pyarrow.parquet as pq

    schema = pa.schema({COLUMN: pa.list_(pa.float32(), width)})
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema, use_dictionary=False) as out:
        for batch in batches:
            column = pa.FixedSizeListArray.from_arrays(arrow.from_numpy(batch.reshape(-1)), width)
            out.write_table(pa.Table.from_arrays([column], schema=schema))
