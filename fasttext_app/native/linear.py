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
from fasttext_app.native.memory import zeros
from fasttext_app.native.simd import LANES

CACHE_LINE = 64
NARROW = 2  # The width that two labels need.
_VECTORS_AHEAD = 192  # Prefetching this far ahead hides the latency of memory.
_NARROW_ROWS_AHEAD = 64
_CLAIMED_AHEAD = 16  # The rows that are being taken from other cores while one is written.
_PREFETCHED_IDS = 1024  # Of the next bag.
_BLOCK_CELLS = 2048  # About this much of a matrix stays in the L1 cache beside the vectors.


def aligned_zeros(rows: int, width: int) -> NDArray[np.float32]:
    """A matrix of zeros that starts on a cache line, so that its rows span fewer of them."""
    cells = zeros(rows * width + CACHE_LINE // 4, np.float32)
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
    return simd.totals((a, b, c, d, e, f, g, h))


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
def _cells(table: In[np.uint8], half: bool, at: int) -> Any:
    return simd.load_halves(table, 2 * at) if half else simd.load(table, 4 * at)


@inline
def _cell(table: In[np.uint8], half: bool, at: int) -> np.float32:
    return simd.read_half(table, 2 * at) if half else simd.read_float(table, 4 * at)


@inline
def prefetch_bag(
    rows: In[np.int32], weights: In[np.float32], offsets: In[np.int64], bag: int, after_that: int
) -> None:
    """Prefetch a bag's row numbers and weights, and the offset of the bag that will follow it."""
    simd.prefetch(offsets, after_that)
    start, stop = offsets[bag], offsets[bag + 1]
    for i in range(start, min(stop, start + _PREFETCHED_IDS), CACHE_LINE // 4):
        simd.prefetch_far(rows, i)
        simd.prefetch_far(weights, i)


@inline
def _prefetch_block(table: In[np.uint8], half: bool, width: int, row: int, count: int) -> None:
    """Prefetch the first `count` vectors of a row."""
    cell = 2 if half else 4
    start = row * width * cell
    size = count * LANES * cell
    for line in range(0, size, CACHE_LINE):
        simd.prefetch_far(table, start + line)
    simd.prefetch_far(table, start + size - 1)  # They may end in one more line.


@inline
def _add_block(
    target: Out[np.float32],
    table: In[np.uint8],
    half: bool,
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    is_fetched: bool,
    count: int,
) -> None:
    """`_add_bag` for the first 1, 2, 4 or 8 vectors of each row. The sums stay in registers."""
    a = b = c = d = e = f = g = h = simd.splat(0.0)
    ahead = _VECTORS_AHEAD // count
    if not is_fetched:
        for row in rows[:ahead]:
            _prefetch_block(table, half, width, row, count)
    for i in range(len(weights)):
        if i + ahead < len(rows):
            _prefetch_block(table, half, width, rows[np.uint64(i + ahead)], count)
        at = rows[i] * width
        weight = simd.splat(weights[i])
        a = a + weight * _cells(table, half, at)
        if count > 1:
            b = b + weight * _cells(table, half, at + LANES)
        if count > 2:
            c = c + weight * _cells(table, half, at + 2 * LANES)
            d = d + weight * _cells(table, half, at + 3 * LANES)
        if count > 4:
            e = e + weight * _cells(table, half, at + 4 * LANES)
            f = f + weight * _cells(table, half, at + 5 * LANES)
            g = g + weight * _cells(table, half, at + 6 * LANES)
            h = h + weight * _cells(table, half, at + 7 * LANES)
    sums = a, b, c, d, e, f, g, h
    for n in range(count):
        simd.store(target, n * LANES, simd.load(target, n * LANES) + sums[n])


@inline
def _add_pair(
    target: Out[np.float32],
    table: In[np.uint8],
    half: bool,
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    is_fetched: bool,
    count: int,
) -> None:
    """`_add_bag` for the first 1 or 2 cells of each row."""
    first = second = np.float32(0)
    for i in range(len(weights)):
        if is_fetched and i + _NARROW_ROWS_AHEAD < len(rows):
            later = rows[np.uint64(i + _NARROW_ROWS_AHEAD)]
            simd.prefetch_far(table, later * width * (2 if half else 4))
        first += weights[i] * _cell(table, half, rows[i] * width)
        second += weights[i] * _cell(table, half, rows[i] * width + count - 1)
    target[0] += first
    if count > 1:
        target[1] += second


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
    """Add to `target[to:]` the weighted table rows `rows[start:stop]`, a few columns at a time.

    The table is the bytes of 32-bit floats, or with `half` of 16-bit ones.
    """
    _add_bag(target[to:], table, half, width, rows[start:stop], weights[start:stop], False)


@inline
def add_bags(
    targets: Out[np.float32],
    table: In[np.uint8],
    half: bool,
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
) -> None:
    """`add_rows` for each bag in turn. Its first rows are fetched during the bag before it.

    With fewer weights than rows, every bag has the first weights.
    """
    for bag in range(len(offsets) - 1):
        start = offsets[bag]
        own = weights[start:] if len(weights) >= len(rows) else weights
        own = own[: offsets[bag + 1] - start]
        _add_bag(targets[bag * width :], table, half, width, rows[start:], own, True)


@inline
def _add_bag(
    target: Out[np.float32],
    table: In[np.uint8],
    half: bool,
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    is_fetched: bool,
) -> None:
    """Add the rows that have weights, and prefetch the next. `is_fetched` says the first were."""
    size = 2 if half else 4
    if width < LANES and not is_fetched:
        for row in rows:
            simd.prefetch_far(table, row * width * size)
    column = 0
    while column < width:
        sums = target[column:]
        cells = table[column * size :]
        left = width - column
        # Each count is a constant, so that each call compiles to a loop of its own.
        if left >= 8 * LANES:
            _add_block(sums, cells, half, width, rows, weights, is_fetched, 8)
            column += 8 * LANES
        elif left >= 4 * LANES:
            _add_block(sums, cells, half, width, rows, weights, is_fetched, 4)
            column += 4 * LANES
        elif left >= 2 * LANES:
            _add_block(sums, cells, half, width, rows, weights, is_fetched, 2)
            column += 2 * LANES
        elif left >= LANES:
            _add_block(sums, cells, half, width, rows, weights, is_fetched, 1)
            column += LANES
        else:
            _add_pair(sums, cells, half, width, rows, weights, is_fetched, min(left, 2))
            column += 2


@inline
def _add_vector(table: Out[np.float32], at: int, weight: Any, vector: Any) -> None:
    simd.store(table, at, simd.load(table, at) + weight * vector)


@inline
def _claim_ahead(
    table: Out[np.float32], width: int, rows: In[np.int32], i: int, cells: int
) -> None:
    """Prefetch the first `cells` of a row after `rows[i]`, to write to them."""
    if i + _CLAIMED_AHEAD < len(rows):
        start = rows[np.uint64(i + _CLAIMED_AHEAD)] * width
        for cell in range(0, cells, CACHE_LINE // 4):
            simd.prefetch_to_write(table, start + cell)


@inline
def _add_to_block(
    table: Out[np.float32],
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    source: In[np.float32],
    is_shared: bool,
    count: int,
) -> None:
    """`add_to_rows` for the first 1, 2, 4 or 8 vectors of each row, which stay in registers."""
    a = b = c = d = e = f = g = h = simd.load(source, 0)
    if count > 1:
        b = simd.load(source, LANES)
    if count > 2:
        c = simd.load(source, 2 * LANES)
        d = simd.load(source, 3 * LANES)
    if count > 4:
        e = simd.load(source, 4 * LANES)
        f = simd.load(source, 5 * LANES)
        g = simd.load(source, 6 * LANES)
        h = simd.load(source, 7 * LANES)
    vectors = a, b, c, d, e, f, g, h
    for i, row in enumerate(rows):
        if is_shared:
            _claim_ahead(table, width, rows, i, count * LANES)
        weight = simd.splat(weights[i])
        for n in range(count):
            _add_vector(table, row * width + n * LANES, weight, vectors[n])


@inline
def _add_to_pair(
    table: Out[np.float32],
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    source: In[np.float32],
    is_shared: bool,
    count: int,
) -> None:
    """`add_to_rows` for the first 1 or 2 cells of each row."""
    first = source[0]
    second = source[count - 1]
    for i, row in enumerate(rows):
        if is_shared:
            _claim_ahead(table, width, rows, i, 1)
        weight = weights[i]
        table[np.uint64(row * width)] += weight * first
        if count > 1:
            table[np.uint64(row * width + 1)] += weight * second


@inline
def add_to_rows(
    table: Out[np.float32],
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    source: In[np.float32],
    at: int,
    is_shared: bool,
) -> None:
    """`table[rows] += weights[:, None] * source[at:][:width]`, in the same parts as `add_rows`.

    `is_shared` says that other threads use the table. Each write would then wait in turn for their
    cores to give up its line, so the lines are asked for ahead.
    """
    column = 0
    while column < width:
        cells = table[column:]
        part = source[at + column :]
        left = width - column
        if left >= 8 * LANES:
            _add_to_block(cells, width, rows, weights, part, is_shared, 8)
            column += 8 * LANES
        elif left >= 4 * LANES:
            _add_to_block(cells, width, rows, weights, part, is_shared, 4)
            column += 4 * LANES
        elif left >= 2 * LANES:
            _add_to_block(cells, width, rows, weights, part, is_shared, 2)
            column += 2 * LANES
        elif left >= LANES:
            _add_to_block(cells, width, rows, weights, part, is_shared, 1)
            column += LANES
        else:
            _add_to_pair(cells, width, rows, weights, part, is_shared, min(left, 2))
            column += 2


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
