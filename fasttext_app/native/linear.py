"""The model's arithmetic, shared by the kernels that look up, predict and train.

Matrices are flat, row after row, and a vector is an array and a start. Widths need not be a
multiple of the vector size.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline
from fasttext_app.native.simd import LANES

CACHE_LINE = 64
NARROW = 2  # The width that two labels need. It has loops of its own.
BYTES_AHEAD = 12_288  # Prefetching this far ahead hides the latency of memory.
_BLOCK_CELLS = 2048  # About this much of a matrix stays in the L1 cache beside the vectors.


def aligned_zeros(rows: int, width: int) -> NDArray[np.float32]:
    """A matrix of zeros that starts on a cache line, so that its rows span fewer of them."""
    cells = np.zeros(rows * width + CACHE_LINE // 4, np.float32)
    start = -cells.ctypes.data % CACHE_LINE // 4
    return cells[start : start + rows * width].reshape(rows, width)


@inline
def add_scaled(
    target: Out[np.float32], to: int, scale: Any, source: In[np.float32], at: int, width: int
) -> None:
    """`target[to:][:width] += scale * source[at:][:width]`"""
    scales = simd.splat(scale)
    j = 0
    while j + LANES <= width:
        simd.store(target, to + j, simd.load(target, to + j) + scales * simd.load(source, at + j))
        j += LANES
    while j < width:
        target[np.uint64(to + j)] += np.float32(scale) * source[np.uint64(at + j)]
        j += 1


@inline
def dot(matrix: In[np.float32], at: int, vector: In[np.float32], width: int) -> np.float32:
    """`matrix[at:][:width] @ vector[:width]`"""
    even = odd = simd.splat(0.0)
    j = 0
    while j + 2 * LANES <= width:
        even = even + simd.load(matrix, at + j) * simd.load(vector, j)
        odd = odd + simd.load(matrix, at + j + LANES) * simd.load(vector, j + LANES)
        j += 2 * LANES
    if j + LANES <= width:
        even = even + simd.load(matrix, at + j) * simd.load(vector, j)
        j += LANES
    result = simd.total(even + odd)
    while j < width:
        result += simd.read_float(matrix, at + j) * simd.read_float(vector, j)
        j += 1
    return result


@inline
def _eight_dots(matrix: In[np.float32], at: int, vector: In[np.float32], width: int) -> Any:
    """The products of `vector` with eight rows from `at` on, over whole runs of `LANES` cells."""
    a = b = c = d = e = f = g = h = simd.splat(0.0)
    j = 0
    while j + LANES <= width:
        cells = simd.load(vector, j)
        a = a + cells * simd.load(matrix, at + j)
        b = b + cells * simd.load(matrix, at + j + width)
        c = c + cells * simd.load(matrix, at + j + 2 * width)
        d = d + cells * simd.load(matrix, at + j + 3 * width)
        e = e + cells * simd.load(matrix, at + j + 4 * width)
        f = f + cells * simd.load(matrix, at + j + 5 * width)
        g = g + cells * simd.load(matrix, at + j + 6 * width)
        h = h + cells * simd.load(matrix, at + j + 7 * width)
        j += LANES
    first = simd.pair_sums(simd.pair_sums(a, b), simd.pair_sums(c, d))
    return simd.pair_sums(first, simd.pair_sums(simd.pair_sums(e, f), simd.pair_sums(g, h)))


@inline
def _multiply_one(
    result: Out[np.float32], matrix: In[np.float32], vector: In[np.float32], bias: In[np.float32]
) -> None:
    """`result[:] = matrix @ vector + bias`"""
    width = len(vector)
    grouped = len(result) - len(result) % LANES
    for row in range(0, grouped, LANES):
        products = _eight_dots(matrix, row * width, vector, width)
        simd.store(result, row, products + simd.load(bias, row))
    for j in range(width - width % LANES, width):
        for row in range(grouped):
            result[row] += simd.read_float(matrix, row * width + j) * vector[j]
    for row in range(grouped, len(result)):
        result[row] = bias[row] + dot(matrix, row * width, vector, width)


@inline
def multiply(
    results: Out[np.float32], matrix: In[np.float32], vectors: In[np.float32], bias: In[np.float32]
) -> None:
    """`results[:] = vectors @ matrix.T + bias`, a few rows at a time, which stay in the cache."""
    count = len(bias)
    width = len(matrix) // count
    block = LANES * (1 + _BLOCK_CELLS // (LANES * width))
    for first in range(0, count, block):
        last = min(first + block, count)
        rows = matrix[first * width : last * width]
        offsets = bias[first:last]
        for n in range(len(vectors) // width):
            result = results[n * count + first : n * count + last]
            _multiply_one(result, rows, vectors[n * width : (n + 1) * width], offsets)


@inline
def _prefetch_row(table: In[np.uint8], row: int, size: int) -> None:
    """Prefetch a row of `size` bytes."""
    at = row * size
    last = row * size + size - 1
    while at < last:
        simd.prefetch_far(table, at)
        at += CACHE_LINE
    if size & 31:  # It may end in one more line.
        simd.prefetch_far(table, last)


@inline
def _cells(table: In[np.uint8], half: bool, at: int) -> Any:
    return simd.load_halves(table, 2 * at) if half else simd.load(table, 4 * at)


@inline
def _cell(table: In[np.uint8], half: bool, at: int) -> np.float32:
    return simd.read_half(table, 2 * at) if half else simd.read_float(table, 4 * at)


@inline
def _term(rows: In[np.int32], weights: In[np.float32], i: int, stop: int, width: int) -> Any:
    """Where a row starts, and its weight. Past `stop` it is the last row, with no weight."""
    index = np.uint64(min(i, stop - 1))
    return rows[index] * width, weights[index] if i < stop else np.float32(0)


@inline
def _add_narrow_rows(
    target: Out[np.float32],
    to: int,
    table: In[np.uint8],
    half: bool,
    rows: In[np.int32],
    weights: In[np.float32],
    start: int,
    stop: int,
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        simd.prefetch_far(table, NARROW * rows[i] * (2 if half else 4))
    first = second = np.float32(0)
    for i in range(np.uint64(start), np.uint64(stop)):
        at = NARROW * rows[i]
        first += weights[i] * _cell(table, half, at)
        second += weights[i] * _cell(table, half, at + 1)
    target[to] += first
    target[to + 1] += second


@inline
def add_to_rows(
    table: Out[np.float32],
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    source: In[np.float32],
    at: int,
) -> None:
    """`table[rows] += weights[:, None] * source[at:][:width]`"""
    if width != NARROW:
        for i, row in enumerate(rows):
            add_scaled(table, row * width, weights[i], source, at, width)
        return
    first, second = source[at], source[at + 1]
    for i, row in enumerate(rows):
        weight = weights[i]
        cell = np.uint64(NARROW * row)
        table[cell] += weight * first
        table[cell + np.uint64(1)] += weight * second


@inline
def add_rows(
    target: Out[np.float32],
    to: int,
    table: In[np.uint8],
    half: bool,
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    start: int,
    stop: int,
) -> None:
    """Add to `target[to:]` the weighted table rows `rows[start:stop]`, four at a time.

    The table is the bytes of 32-bit floats, or with `half` of 16-bit ones.
    """
    if width == NARROW:
        _add_narrow_rows(target, to, table, half, rows, weights, start, stop)
        return
    size = width * (2 if half else 4)
    fetched = start
    ahead = 8 + BYTES_AHEAD // max(size, CACHE_LINE)
    for i in range(start, stop, 4):
        while fetched < min(i + ahead, stop):
            _prefetch_row(table, rows[np.uint64(fetched)], size)
            fetched += 1
        a, wa = _term(rows, weights, i, stop, width)
        b, wb = _term(rows, weights, i + 1, stop, width)
        c, wc = _term(rows, weights, i + 2, stop, width)
        d, wd = _term(rows, weights, i + 3, stop, width)
        j = 0
        while j + LANES <= width:
            sums = simd.splat(wa) * _cells(table, half, a + j)
            sums = sums + simd.splat(wb) * _cells(table, half, b + j)
            sums = sums + simd.splat(wc) * _cells(table, half, c + j)
            sums = sums + simd.splat(wd) * _cells(table, half, d + j)
            simd.store(target, to + j, simd.load(target, to + j) + sums)
            j += LANES
        while j < width:
            first = wa * _cell(table, half, a + j) + wb * _cell(table, half, b + j)
            second = wc * _cell(table, half, c + j) + wd * _cell(table, half, d + j)
            target[np.uint64(to + j)] += first + second
            j += 1


@inline
def softmax(scores: Out[np.float32]) -> None:
    """Turn scores into probabilities that add up to one, in place."""
    count = len(scores)
    whole = count - count % LANES
    highest = scores[0]
    highs = simd.splat(highest)
    for j in range(0, whole, LANES):
        highs = simd.larger(simd.load(scores, j), highs)
    for j in range(LANES):
        highest = max(highest, simd.lane(highs, j))
    for j in range(whole, count):
        highest = max(highest, scores[j])
    sums = simd.splat(0.0)
    for j in range(0, whole, LANES):
        powers = simd.exp(simd.load(scores, j) + simd.splat(-highest))
        simd.store(scores, j, powers)
        sums = sums + powers
    mass = simd.total(sums)
    for j in range(whole, count):
        scores[j] = math.exp(scores[j] - highest)
        mass += scores[j]
    for j in range(count):
        scores[j] /= mass


@inline
def sigmoid(scores: Out[np.float32]) -> None:
    """Turn each score into a probability of its own, in place."""
    count = len(scores)
    whole = count - count % LANES
    one = simd.splat(1.0)
    for j in range(0, whole, LANES):
        simd.store(scores, j, one / (one + simd.exp(simd.load(scores, j) * simd.splat(-1.0))))
    for j in range(whole, count):
        scores[j] = 1 / (1 + math.exp(-scores[j]))
