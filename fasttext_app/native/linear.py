"""The model's arithmetic, shared by the kernels that look up, predict and train.

Matrices are flat, row after row, and a vector is an array and a start. Widths need not be a
multiple of the vector size. After editing this file, run `make clean`.
"""

import math
from typing import Any

import numpy as np

from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline
from fasttext_app.native.simd import LANES

CACHE_LINE = 64
ROWS_AHEAD = 12  # Enough rows on their way from memory to hide its latency.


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
        target[to + j] += np.float32(scale) * source[at + j]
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
def _fetch(table: In[np.uint8], at: int, size: int) -> None:
    stop = at + size
    while at < stop:
        simd.prefetch(table, at)
        at += CACHE_LINE
    simd.prefetch(table, stop - 1)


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
    """Add to `target[to:]` the weighted table rows `rows[start:stop]`.

    The table is the bytes of 32-bit floats, or with `half` of 16-bit ones.
    """
    row_bytes = width * (2 if half else 4)
    for i in range(start, min(start + ROWS_AHEAD, stop)):
        _fetch(table, rows[i] * row_bytes, row_bytes)
    for i in range(start, stop):
        if i + ROWS_AHEAD < stop:
            _fetch(table, rows[i + ROWS_AHEAD] * row_bytes, row_bytes)
        at = rows[i] * row_bytes
        weight = weights[i]
        scales = simd.splat(weight)
        j = 0
        while j + LANES <= width:
            row = simd.load_halves(table, at + 2 * j) if half else simd.load(table, at + 4 * j)
            simd.store(target, to + j, simd.load(target, to + j) + scales * row)
            j += LANES
        while j < width:
            cell = simd.read_half(table, at + 2 * j) if half else simd.read_float(table, at + 4 * j)
            target[to + j] += weight * cell
            j += 1


@inline
def softmax(scores: Out[np.float32]) -> None:
    """Turn scores into probabilities that add up to one, in place."""
    count = len(scores)
    whole = count - count % LANES
    highest = scores[0]
    for j in range(count):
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
