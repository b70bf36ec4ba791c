"""Arrow arrays as the flat buffers that kernels take, and back, without copying.

`pyarrow.array` and `to_numpy` import pandas where it is installed, which takes longer than the
rest of a prediction. These functions do not.
"""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.native import compute as pc


def offsets_of(lengths: np.ndarray | Sequence[int]) -> NDArray[np.int64]:
    """Where rows of these lengths start, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def strings(items: Sequence[str]) -> pa.LargeStringArray:
    return raw_strings([item.encode() for item in items])


def raw_strings(items: Sequence[bytes]) -> pa.LargeStringArray:
    return from_bytes(b"".join(items), offsets_of([len(item) for item in items]))


@functools.lru_cache
def string(item: str) -> pa.LargeStringScalar:
    return strings([item])[0]


def from_bytes(data: NDArray[np.uint8] | bytes, offsets: NDArray[np.int64]) -> pa.LargeStringArray:
    buffers = pa.py_buffer(offsets), pa.py_buffer(data)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)


def substrings(
    data: NDArray[np.uint8], starts: np.ndarray, stops: np.ndarray
) -> pa.LargeStringArray:
    """Spans of `data` that are in rising order and do not overlap."""
    edges = np.zeros(2 * len(starts) + 1, np.int64)
    edges[1::2], edges[2::2] = starts, stops
    gaps_and_spans = from_bytes(data, edges)
    return pc.take(gaps_and_spans, from_numpy(np.arange(1, 2 * len(starts), 2)))


def only_where(values: pa.Array, valid: pa.BooleanArray) -> pa.Array:
    """The values, with nulls in the other rows."""
    return pc.if_else(valid, values, pa.nulls(len(values), values.type))


def to_bytes(texts: pa.LargeStringArray) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of all the texts, and their offsets from zero."""
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def from_numpy(values: np.ndarray) -> pa.Array:
    flags = values.dtype == np.bool_
    data = np.packbits(values, bitorder="little") if flags else np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def to_numpy(values: pa.Array) -> np.ndarray:
    """Numbers or booleans, none of them null."""
    if pa.types.is_boolean(values.type):
        return to_numpy(pc.cast(values, pa.uint8())).view(np.bool_)
    return np.from_dlpack(values)


def lists(values: pa.Array, offsets: NDArray[np.int64]) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(from_numpy(offsets), values)
