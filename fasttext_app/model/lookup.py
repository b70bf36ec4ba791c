"""Weighted sums of a table's rows: the model's first layer.

They stand apart from `Ragged`, which alone needs no compiler.
"""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.linear import NARROW, add_bags
from fasttext_app.ragged import Ragged, row_numbers, weights_of


def sum_rows(table: np.ndarray, bags: Ragged) -> NDArray[np.float32]:
    """The unchecked core: a contiguous float16 or float32 table, and int32 ids inside it."""
    width = table.shape[1]
    sums = np.zeros((len(bags), width), np.float32)
    data = table.reshape(-1).view(np.uint8)
    half = table.dtype == np.float16
    weights = bags.weights
    if weights is None:
        weights = np.ones(bags.lengths().max(initial=0), np.float32)
    _sum_rows(data, half, width, bags.values, weights, bags.offsets, sums.reshape(-1))
    return sums


@kernel
def _sum_rows(
    table: In[np.uint8],
    half: bool,
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
    sums: Out[np.float32],
) -> None:
    if width == NARROW and not half:  # With constants, this compiles to a shorter loop.
        add_bags(sums, table, False, NARROW, rows, weights, offsets)
    else:
        add_bags(sums, table, half, width, rows, weights, offsets)


def combined_weights(bags: Ragged, combiner: str) -> NDArray[np.float32]:
    """The weights with which a plain sum does what the combiner does."""
    weights = weights_of(bags)
    if combiner == "sum":
        return weights
    rows = row_numbers(bags)
    power = 1 if combiner == "mean" else 2
    divisors = np.bincount(rows, weights.astype(np.float64) ** power)[rows] ** (1 / power)
    return np.divide(weights, divisors, out=np.zeros_like(weights), where=divisors != 0)


def weighted_sums(table: np.ndarray, bags: Ragged) -> np.ndarray:
    """`sum_rows` for a table and ids of any type."""
    native = table.dtype in (np.float16, np.float32) and table.flags.c_contiguous
    if native and bags.values.dtype == np.int32:
        return sum_rows(table, bags)
    sums = np.zeros((len(bags), table.shape[1]), np.result_type(table, np.float32))
    np.add.at(sums, row_numbers(bags), table[bags.values] * weights_of(bags)[:, None])
    return sums


def mean_rows(table: np.ndarray, bags: Ragged) -> np.ndarray:
    """The weighted mean of each bag's rows. Its ids must be inside the table."""
    return weighted_sums(table, Ragged(bags.values, bags.offsets, combined_weights(bags, "mean")))
