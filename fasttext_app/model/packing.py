"""A compressed model's arrays as its file holds them.

Its `code_bits` is from 2 to 8, and it has no folded tables. These replace `row_ids`, `idf` and the
tables of `file.py`:

    id_gaps: uint16. Each row's id less the one before, starting from -1. The value 65,535 is no
        row: it adds 65,534 to the next gap.
    idf_levels, idf_codes: float32 and uint8. The distinct values of idf, and each row's place
        among them.
    codes.0, codes.1: uint8. For each row, a code of `code_bits` for each cell, lowest bit first,
        padded to whole bytes.
    scales.0, scales.1: float16. Each row's largest cell, without its sign.

A cell is `scale × (2 × code / (2 ** code_bits − 1) − 1)`, rounded to float16.

Packing loses nothing: the tables come from `rounded`, and there are few distinct values of idf.
"""

import numpy as np
from numpy.typing import NDArray

IDF_LEVELS = 256
_SKIP = 2**16 - 1  # A gap that stands for no id, and passes over one id fewer than this.
_ROWS_AT_ONCE = 2**10

Arrays = dict[str, np.ndarray]


def rounded(table: np.ndarray, bits: int) -> NDArray[np.float16]:
    """Each cell at the nearest of the steps that `bits` can count within its row's range."""
    return _cells(*codes_of(table.astype(np.float16), bits), bits)


def row_bytes(width: int, bits: int) -> int:
    """What a row takes in the file, with its scale, id and idf."""
    return _code_bytes(width, bits) + 5


def packed(arrays: Arrays, bits: int) -> Arrays:
    result = dict(arrays)
    result["id_gaps"] = _gaps(result.pop("row_ids"))
    result["idf_levels"], numbers = np.unique(result.pop("idf"), return_inverse=True)
    assert len(result["idf_levels"]) <= IDF_LEVELS
    result["idf_codes"] = numbers.astype(np.uint8)
    for n in range(1 + ("table.1" in arrays)):
        codes, result[f"scales.{n}"] = codes_of(result.pop(f"table.{n}"), bits)
        digits = np.unpackbits(codes[:, :, None], axis=2, count=bits, bitorder="little")
        rows = digits.reshape(len(codes), codes.shape[1] * bits)
        result[f"codes.{n}"] = np.packbits(rows, axis=1, bitorder="little")
    return result


def unpacked(arrays: Arrays, bits: int, widths: list[int]) -> Arrays:
    """Decode the packed arrays of a compressed model.

    Raises `ValueError` or `LookupError` if they do not fit together. The ids always rise.
    """
    gaps, numbers = arrays["id_gaps"], arrays["idf_codes"]
    if not isinstance(bits, int) or not 2 <= bits <= 8:
        raise ValueError("its codes have an impossible size")
    if gaps.dtype != np.uint16 or numbers.dtype != np.uint8 or not gaps.all():
        raise ValueError("its ids are wrongly packed")
    ids = np.cumsum(gaps, dtype=np.int64)[gaps != _SKIP] - 1
    ids -= np.flatnonzero(gaps != _SKIP) - np.arange(len(ids))
    if ids.max(initial=0) >= 2**31:
        raise ValueError("it has ids beyond its table")
    result = arrays | {"row_ids": ids.astype(np.int32), "idf": arrays["idf_levels"][numbers]}
    for n, width in enumerate(widths):
        result[f"table.{n}"] = _table(arrays[f"codes.{n}"], arrays[f"scales.{n}"], bits, width)
    return result


def _gaps(ids: NDArray[np.int32]) -> NDArray[np.uint16]:
    skips, rest = np.divmod(np.diff(ids, prepend=-1) - 1, _SKIP - 1)
    return np.insert(rest + 1, np.arange(len(ids)).repeat(skips), _SKIP).astype(np.uint16)


def _code_bytes(width: int, bits: int) -> int:
    return -(-width * bits // 8)


def codes_of(table: np.ndarray, bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float16]]:
    """Each cell's step, and each row's scale."""
    cells = table.astype(np.float32)
    middle = (2**bits - 1) / 2
    scales = np.abs(cells).max(axis=1)
    shares = cells / np.where(scales > 0, scales, 1)[:, None]
    return np.rint((shares + 1) * middle).astype(np.uint8), scales.astype(np.float16)


def _cells(codes: np.ndarray, scales: np.ndarray, bits: int) -> NDArray[np.float16]:
    steps = np.linspace(-1, 1, 2**bits, dtype=np.float32)
    return (steps[codes] * scales[:, None]).astype(np.float16)


def _table(data: np.ndarray, scales: np.ndarray, bits: int, width: int) -> NDArray[np.float16]:
    fits = data.shape == (*scales.shape, _code_bytes(width, bits)) and scales.ndim == 1
    if not fits or data.dtype != np.uint8 or scales.dtype != np.float16:
        raise ValueError("its codes have the wrong type or shape")
    if not np.isfinite(scales).all():
        raise ValueError("a weight is not a number")
    table = np.empty((len(data), width), np.float16)
    powers = 1 << np.arange(bits, dtype=np.uint8)
    for start in range(0, len(data), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        digits = np.unpackbits(data[span], axis=1, count=width * bits, bitorder="little")
        table[span] = _cells(digits.reshape(-1, width, bits) @ powers, scales[span], bits)
    return table
