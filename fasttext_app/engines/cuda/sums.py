"""The weighted sum of each bag's table rows, and its backward pass fused with SGD."""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from fasttext_app.engines.cuda.tiles import (
    Lanes,
    cells_of,
    kernel,
    own_lane,
    read_ids,
    read_vector,
    tiling,
)


def sum_bags(tables: Sequence[Tensor], lanes: Sequence[Lanes]) -> Tensor:
    """Each table's sums side by side, in float32. Tables are contiguous, and ids inside them."""
    widths = [table.shape[1] for table in tables]
    sums = tables[0].new_zeros((lanes[0].bag_count, sum(widths)), dtype=torch.float32)
    for table, own, part in zip(tables, lanes, sums.split(widths, dim=1), strict=True):
        _sum_bags[(len(own.bags),)](table, *own[:5], part, sum(widths), **tiling(table.shape[1]))
    return sums


@kernel
def _sum_bags(
    table: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    bags: tl.tensor,
    sums: tl.tensor,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    bag, start, stop = own_lane(starts, stops, bags)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(start, stop, ROWS):
        row, weight, real = read_ids(rows, weights, at, stop, ROWS)
        cells, inside = cells_of(table, row, real, WIDTH, COLUMNS)
        total += weight[:, None] * tl.load(cells, inside, 0.0).to(tl.float32)
    columns = tl.arange(0, COLUMNS)
    wanted = (columns < WIDTH) & (start < stop)
    # A bag's lanes add to one row, atomically. Only later kernels read it.
    tl.atomic_add(sums + bag * stride + columns, tl.sum(total, axis=0), wanted, sem="relaxed")


def sgd_step(table: Tensor, lanes: Lanes, gradients: Tensor, rate: Tensor) -> None:
    """Move each id's row against its bag's gradient.

    `gradients` has a row for each bag. `rate` is a tensor, since a CUDA graph would freeze a float.
    """
    tile = tiling(table.shape[1])
    _sgd_step[(len(lanes.bags),)](table, *lanes[:5], gradients, gradients.stride(0), rate, **tile)


@kernel
def _sgd_step(
    table: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    bags: tl.tensor,
    gradients: tl.tensor,
    stride: tl.tensor,
    rate: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    bag, start, stop = own_lane(starts, stops, bags)
    change = -tl.load(rate) * read_vector(gradients + bag * stride, WIDTH, COLUMNS)
    for at in range(start, stop, ROWS):
        row, weight, real = read_ids(rows, weights, at, stop, ROWS)
        cells, inside = cells_of(table, row, real, WIDTH, COLUMNS)
        # Bags share rows, so the addition is atomic. Nothing here reads the table, so any order
        # will do.
        tl.atomic_add(cells, weight[:, None] * change, inside, sem="relaxed")
