"""Tables as a model keeps them: chosen rows, in 16 or 32 bits, and folded where that pays."""

import mmap
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.linear import dot
from fasttext_app.native.memory import read_once, zeros
from fasttext_app.native.threads import ordered_map

# Given in place of an output, so that the rows are not folded.
NO_FOLDING = np.empty(0, np.float32)
_ROWS_AT_ONCE = 2**15
_FEW_IDS = 2**23  # Their entries take 67 MB.
_IDS_A_ROW = 4


def folding_pays(label_count: int, width: int) -> bool:
    return 0 < 2 * label_count <= width


def columns_by_table(matrix: np.ndarray, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A matrix that is as wide as all the tables, in a part for each."""
    return np.split(matrix, np.cumsum([table.shape[1] for table in tables[:-1]], dtype=int), axis=1)


def is_sparse(rows: int, id_count: int, few_ids: int = _FEW_IDS) -> bool:
    """Whether an entry for every possible id would take too much memory for so few rows."""
    return id_count > max(few_ids, _IDS_A_ROW * rows)


def largest_cell(table: np.ndarray, mapping: mmap.mmap | None = None) -> float:
    """The largest absolute value in a table, or NaN if any cell is NaN.

    `mapping` is the file that the table lies in, if any.
    """
    half = table.dtype == np.float16
    bits = max((_largest_bits(part, half) for part in read_once(table, mapping)), default=0)
    return float(np.array(bits, f"u{table.itemsize}").view(table.dtype))


def row_lengths(table: NDArray[np.float32], threads: int = 1) -> NDArray[np.float32]:
    def measure(part: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.sqrt(np.einsum("ij,ij->i", part, part))

    return np.concatenate(list(ordered_map(measure, np.array_split(table, threads), threads)))


def as_floats(table: np.ndarray) -> NDArray[np.float32]:
    """The table in 32 bits. NumPy is several times slower at widening 16."""
    if table.dtype != np.float16:
        return table
    floats = np.empty(table.shape, np.float32)
    _widen(table.ravel().view(np.uint8), floats.reshape(-1))
    return floats


def scaled(table: np.ndarray, scale: float) -> np.ndarray:
    """The table times a scale, in its own type if that can still hold it."""
    cells = table.astype(np.float32) * np.float32(scale)
    fits = np.abs(cells).max(initial=0) < np.finfo(table.dtype).max
    return cells.astype(table.dtype) if fits else cells


def store(
    table: NDArray[np.float32],
    rows: NDArray[np.int64],
    output: NDArray[np.float32],
    width: int,
    half: bool,
    threads: int,
) -> np.ndarray:
    """`table[rows]`, times a flat `output` if there is one. The result has `width` columns."""
    if not len(output) and not half and table.shape == (len(rows), width):
        return table
    result = zeros(len(rows) * width, np.float16 if half else np.float32).reshape(len(rows), width)

    def fill(start: int) -> None:
        span = slice(start, start + _ROWS_AT_ONCE)
        data = result[span].reshape(-1).view(np.uint8)
        _store_rows(table.reshape(-1), table.shape[1], rows[span], output, half, data)

    list(ordered_map(fill, range(0, len(rows), _ROWS_AT_ONCE), threads))
    return result


@kernel
def _largest_bits(cells: In[np.uint8], half: bool) -> int:
    """Without their signs, floats are in the order of their bits, and a NaN comes last."""
    largest = np.uint32(0)
    if half:
        for i in range(len(cells) // 2):
            largest = max(largest, np.uint32(cells[2 * i] | (cells[2 * i + 1] & 0x7F) << 8))
    else:
        for i in range(len(cells) // 4):
            largest = max(largest, np.uint32(simd.read_uint32(cells, 4 * i) & 0x7FFFFFFF))
    return int(largest)


@kernel
def _widen(halves: In[np.uint8], floats: Out[np.float32]) -> None:
    whole = len(floats) - len(floats) % simd.LANES
    for i in range(0, whole, simd.LANES):
        simd.store(floats, i, simd.load_halves(halves, 2 * i))
    for i in range(whole, len(floats)):
        floats[i] = simd.read_half(halves, 2 * i)


@kernel
def _store_rows(
    table: In[np.float32],
    width: int,
    rows: In[np.int64],
    output: In[np.float32],
    half: bool,
    result: Out[np.uint8],
) -> None:
    for n, row in enumerate(rows):
        vector = table[row * width : (row + 1) * width]
        at = n * (len(result) // len(rows))
        j = 0
        while half and not len(output) and j + simd.LANES <= width:
            simd.store_halves(result, at, simd.load(vector, j))
            at = at + 2 * simd.LANES
            j = j + simd.LANES
        for column in range(j, len(output) // width or width):
            cell = dot(output, column * width, vector, width) if len(output) else vector[column]
            if half:
                simd.write_half(result, at, cell)
            else:
                simd.write_float(result, at, cell)
            at += 2 if half else 4
