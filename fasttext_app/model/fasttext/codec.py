"""fastText's model file, which has one layout for `.bin` and `.ftz`.

It is little-endian, with no padding and no checksum. Versions 11 and 12 are read, and 12 is
written. In version 11 a supervised model has no character n-grams, whatever its `maxn`.

1. int32 793712314, and the int32 version.
2. int32 `dim`, `ws`, `epoch`, `minCount`, `neg`, `wordNgrams`, `loss`, `model`, `bucket`, `minn`,
   `maxn` and `lrUpdateRate`, and float64 `t`.
3. int32 entries, words and labels. int64 training tokens, and kept buckets or -1 if not pruned.
4. The words, then the labels: each one's bytes, a zero, an int64 count, and a byte that is 1 for
   a label.
5. For each kept bucket, the int32 bucket and its row, counted from after the words' rows.
6. The input and then the output: a byte that is 1 if it is quantised, and a matrix. The output is
   quantised only if both bytes are 1.

A plain matrix is int64 rows and columns, then float32 cells. A quantised one is a byte that is 1
if rows are scaled, the int64 shape, the int32 number of codes, a code byte for each slice of each
row, and a quantiser. If it is scaled, a code for each row's length and their quantiser follow.

A quantiser is four int32 (the width, the number of slices, a slice's width and the last slice's),
then 256 float32 centroids for each slice.
"""

import math
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.model.file import FASTTEXT_MAGIC
from fasttext_app.native import arrow, simd
from fasttext_app.native import compute as pc
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.memory import check_memory
from fasttext_app.storage.files import replacing
from fasttext_app.storage.outputs import FASTTEXT_MODEL
from fasttext_app.storage.permissions import EVERYONE, Readers

VERSION = 12
LOSS_NAMES = {1: "hs", 2: "ns", 3: "softmax", 4: "ova"}
LOSS_NUMBERS = {name: number for number, name in LOSS_NAMES.items()}
SUPERVISED = 3  # cbow is 1, and skipgram is 2.

_START = "<4si"
_HEADER = "<12id"
_SIZES = "<3i2q"
_SHAPE = "<2q"
_ENTRY_END = np.dtype([("zero", "u1"), ("count", "<i8"), ("is_label", "u1")])
_ENTRY_END_BYTES = _ENTRY_END.itemsize
CENTROIDS = 256

Coded = tuple[NDArray[np.uint8], NDArray[np.float32]]  # Each row's code, and the centroids.


class Header(NamedTuple):
    dim: int
    ws: int
    epoch: int
    minCount: int
    neg: int
    wordNgrams: int
    loss: int
    model: int
    bucket: int
    minn: int
    maxn: int
    lrUpdateRate: int
    t: float


class Entries(NamedTuple):
    """The words, or the labels, of the dictionary. They need not be UTF-8."""

    names: pa.LargeStringArray
    counts: NDArray[np.int64]


@frozen
class Quantized:
    """A matrix whose rows are split into slices, each stored as the index of a centroid."""

    shape: tuple[int, int]
    codes: NDArray[np.uint8]  # Rows × slices.
    centroids: list[NDArray[np.float32]]  # For each slice, 256 × its width.
    lengths: Coded | None  # What to multiply each row by.
    stored: NDArray[np.uint8]  # The matrix's bytes in the file.


Matrix = NDArray[np.float32] | Quantized


@frozen
class ModelFile:
    header: Header
    words: Entries
    labels: Entries
    tokens: int  # In the training text.
    kept_buckets: NDArray[np.int32] | None  # If pruned, the bucket of each row after the words'.
    input: Matrix
    output: Matrix


def dense(matrix: Matrix) -> NDArray[np.float32]:
    if not isinstance(matrix, Quantized):
        return matrix
    check_memory(4 * math.prod(matrix.shape), "The quantised table", "Use a smaller model.")
    result = np.empty(matrix.shape, np.float32)
    step = 2**14  # This many rows stay in the cache.
    for start in range(0, len(result), step):
        slices = zip(matrix.centroids, matrix.codes[start : start + step].T, strict=True)
        parts = [centroids.take(codes, axis=0) for centroids, codes in slices]
        np.concatenate(parts, axis=1, out=result[start : start + step])
    if matrix.lengths is not None:
        length_codes, lengths = matrix.lengths
        with np.errstate(over="ignore"):  # Opening a model checks its weights.
            result *= lengths[length_codes]
    return result


def parse(content: mmap.mmap | bytes) -> ModelFile:
    """Parse a `.bin` or `.ftz` file.

    The matrices share `content`'s memory. Raises `ValueError` unless all the parts agree.
    """
    cursor = _Cursor(content)
    _, version = cursor.numbers(_START)
    _require(version in (11, VERSION), f"its format version is {version}, not 11 or 12")
    header = Header(*cursor.numbers(_HEADER))
    supervised = header.model == SUPERVISED
    if version == 11 and supervised:
        header = header._replace(maxn=0)
    known = header.loss in LOSS_NAMES and 1 <= header.model <= SUPERVISED
    _require(known and header.dim > 0 and header.bucket >= 0, "its settings are impossible")

    size, word_count, label_count, tokens, kept_count = cursor.numbers(_SIZES)
    counted = word_count >= 0 and label_count >= supervised and size == word_count + label_count
    _require(counted, "its numbers of words and labels are impossible")
    words = _read_entries(cursor, word_count, are_labels=False)
    labels = _read_entries(cursor, label_count, are_labels=True)
    kept = _read_kept_buckets(cursor, kept_count, header.bucket) if kept_count >= 0 else None

    (quantized,) = cursor.numbers("?")
    _require(quantized or kept is None, "it is pruned but not quantised")
    rows = word_count + (header.bucket if kept is None else kept_count)
    table = _read_matrix(cursor, (rows, header.dim), quantized)
    (quantized_output,) = cursor.numbers("?")
    rows = label_count if supervised else word_count
    output = _read_matrix(cursor, (rows, header.dim), quantized and quantized_output)
    return ModelFile(header, words, labels, tokens, kept, table, output)


def write(model: ModelFile, path: Path, readers: Readers = EVERYONE) -> None:
    FASTTEXT_MODEL.check(path)
    with replacing(path, readers=readers) as draft, draft.open("wb") as stream:
        stream.writelines(_parts(model))


def to_bytes(model: ModelFile) -> bytes:
    return b"".join(_parts(model))


def size_of(model: ModelFile) -> int:
    return sum(len(part) for part in _parts(model))


def entry_sizes(words: Entries, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each row, the bytes of its word's or bucket's entry in a pruned file."""
    entries = np.diff(arrow.to_bytes(words.names)[1]) + _ENTRY_END_BYTES
    return np.append(entries, struct.calcsize("<2i"))[rows.clip(max=len(entries))]


def quantized_matrix(slices: list[Coded], lengths: Coded | None) -> Quantized:
    codes = np.column_stack([column for column, _ in slices])
    shape = len(codes), sum(centroids.shape[1] for _, centroids in slices)
    if codes.size >= 2**31:
        raise UserError("The table is too large for an .ftz. Give a cutoff, or raise dsub.")
    parts = [struct.pack("<?2qi", lengths is not None, *shape, codes.size), codes.tobytes()]
    parts.append(_quantizer_bytes([centroids for _, centroids in slices]))
    if lengths is not None:
        parts += [lengths[0].tobytes(), _quantizer_bytes([lengths[1]])]
    matrix = _read_matrix(_Cursor(b"".join(parts)), shape, True)
    assert isinstance(matrix, Quantized)
    return matrix


def _quantizer_bytes(centroids: list[NDArray[np.float32]]) -> bytes:
    widths = [each.shape[1] for each in centroids]
    sizes = struct.pack("<4i", sum(widths), len(widths), widths[0], widths[-1])
    return sizes + b"".join(each.tobytes() for each in centroids)


def _parts(model: ModelFile) -> Iterator[bytes | memoryview]:
    counts = (len(model.words.names), len(model.labels.names))
    kept = model.kept_buckets
    sizes = sum(counts), *counts, model.tokens, -1 if kept is None else len(kept)
    yield struct.pack(_START, FASTTEXT_MAGIC, VERSION)
    yield struct.pack(_HEADER, *model.header) + struct.pack(_SIZES, *sizes)
    yield _entry_bytes(model.words, False) + _entry_bytes(model.labels, True)
    if kept is not None:
        yield np.column_stack([kept, np.arange(len(kept))]).astype("<i4").tobytes()
    for matrix in (model.input, model.output):
        if isinstance(matrix, Quantized):
            yield from (b"\1", matrix.stored.data)
        else:
            yield b"\0" + struct.pack(_SHAPE, *matrix.shape)
            yield matrix.reshape(-1).view(np.uint8).data


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


class _Cursor:
    def __init__(self, content: mmap.mmap | bytes) -> None:
        self.data = np.frombuffer(content, np.uint8)
        self.at = 0

    def array(self, dtype: str, *shape: int) -> np.ndarray:
        start = self.at
        self.at = self.at + math.prod(shape) * np.dtype(dtype).itemsize
        _require(start <= self.at <= len(self.data), "it is cut short")
        return self.data[start : self.at].view(dtype).reshape(shape)

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.array("u1", struct.calcsize(layout)).tobytes())


def _read_entries(cursor: _Cursor, count: int, are_labels: bool) -> Entries:
    data = cursor.data[cursor.at :]
    _require(count * _ENTRY_END_BYTES <= len(data), "it is cut short")
    starts = np.zeros(count + 1, np.int64)
    counts = np.empty(count, np.int64)
    _require(_scan_entries(data, starts, counts) == count, "it is cut short")
    _require((data[starts[1:] - 1] == are_labels).all(), "its words and labels are mixed")
    _require((counts >= 0).all(), "a count is negative")
    cursor.at += int(starts[-1])
    names = arrow.substrings(data, starts[:-1], starts[1:] - _ENTRY_END_BYTES)
    _require(ord("\n") not in arrow.to_bytes(names)[0], "a word holds a line break")
    return Entries(names, counts)


@kernel
def _scan_entries(data: In[np.uint8], starts: Out[np.int64], counts: Out[np.int64]) -> int:
    """Return the number of entries that are complete in `data`."""
    at = 0
    for entry in range(len(counts)):
        while at < len(data) and data[at]:
            at += 1
        if at + _ENTRY_END_BYTES > len(data):
            return entry
        counts[entry] = simd.read_uint64(data, at + 1)
        at += _ENTRY_END_BYTES
        starts[entry + 1] = at
    return len(counts)


def _entry_bytes(entries: Entries, are_labels: bool) -> bytes:
    ends = np.zeros(len(entries.counts), _ENTRY_END)
    ends["count"], ends["is_label"] = entries.counts, are_labels
    tails = arrow.from_bytes(ends.tobytes(), np.arange(len(ends) + 1) * _ENTRY_END_BYTES)
    whole = pc.binary_join_element_wise(entries.names, tails, arrow.string(""))
    return arrow.to_bytes(whole)[0].tobytes()


def _read_kept_buckets(cursor: _Cursor, count: int, bucket_count: int) -> NDArray[np.int32]:
    buckets, rows = cursor.array("<i4", count, 2).T
    order = np.argsort(rows)
    inside = ((buckets >= 0) & (buckets < bucket_count)).all() and np.diff(np.sort(buckets)).all()
    _require(inside and (rows[order] == np.arange(count)).all(), "its pruned rows are misnumbered")
    return buckets[order]


def _read_matrix(cursor: _Cursor, shape: tuple[int, int], quantized: bool) -> Matrix:
    start = cursor.at
    scaled = quantized and cursor.numbers("?")[0]
    _require(cursor.numbers(_SHAPE) == shape, "a matrix does not fit its dictionary and settings")
    if not quantized:
        return cursor.array("<f4", *shape)
    codes = cursor.array("u1", *cursor.numbers("<i"))
    centroids = _read_centroids(cursor, shape[1])
    lengths = None
    _require(len(codes) == shape[0] * len(centroids), "a matrix has the wrong number of codes")
    if scaled:
        length_codes = cursor.array("u1", shape[0])
        lengths = length_codes, _read_centroids(cursor, 1)[0]
    codes = codes.reshape(shape[0], len(centroids))
    return Quantized(shape, codes, centroids, lengths, cursor.data[start : cursor.at])


def _read_centroids(cursor: _Cursor, dim: int) -> list[NDArray[np.float32]]:
    width, count, step, last = cursor.numbers("<4i")
    fits = width == dim == (count - 1) * step + last and count > 0 and 0 < last <= step
    _require(fits, "a quantiser does not fit its matrix")
    slices = (min(step, dim - start) for start in range(0, dim, step))
    centroids = [cursor.array("<f4", CENTROIDS, size).copy() for size in slices]
    _require(all(np.isfinite(each).all() for each in centroids), "a weight is not a number")
    return centroids
