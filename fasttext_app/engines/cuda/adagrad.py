"""The lookup's backward pass, fused with row-wise Adagrad.

A row's step depends on the length of its gradient over the whole batch, so ids cannot move their
rows one by one. Three kernels take the step with no sort, and no shape that depends on the batch:

1. Count each row's uses. A row's second use gives it a place in a pool.
2. A row with one use takes its step. The other rows' gradients add up in the pool.
3. The pooled rows take their steps.

Counts and pool are zero again afterwards. A kernel sees all that the one before it wrote.

The shapes are fixed so that a CUDA graph can replay the step.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fasttext_app.engines.cuda.tiles import (
    BUSY_PROGRAMS,
    OPTIONS,
    Lanes,
    cells_of,
    kernel,
    own_lane,
    read_ids,
    read_vector,
    tiling,
)

_COUNTED_AT_ONCE = 128


class Adagrad:
    """Steps `table` and its `squares` in place, for batches of up to `most_ids` ids.

    It sets each row's byte of `moved` when it steps that row.
    """

    def __init__(self, table: Tensor, squares: Tensor, moved: Tensor, most_ids: int) -> None:
        self._table = table
        self._squares = squares
        self._moved = moved
        room = max(1, min(len(table), most_ids // 2))
        self._pool = table.new_zeros((room, table.shape[1]))
        self._uses, self._places, self._pooled_rows, self._pooled_count = (
            table.new_zeros(size, dtype=torch.int32) for size in (len(table), len(table), room, 1)
        )

    def __call__(self, lanes: Lanes, gradients: Tensor, rate: Tensor) -> None:
        """Take one step. The arguments are those of `sgd_step`."""
        tile = tiling(self._table.shape[1])
        marks = (self._uses, self._places)
        pooled = (self._pooled_rows, self._pooled_count)
        model = self._table, self._squares, rate
        self._pooled_count.zero_()
        grid = (len(lanes.bags),)
        _count_uses[grid](
            lanes.rows, *lanes[2:5], self._moved, *marks, *pooled, _COUNTED_AT_ONCE, **OPTIONS
        )
        _step_or_pool[grid](
            *model, *lanes[:5], gradients, gradients.stride(0), *marks, self._pool, **tile
        )
        programs = min(triton.cdiv(len(self._pool), tile["ROWS"]), BUSY_PROGRAMS)
        _step_pooled[(programs,)](*model, *pooled, self._uses, self._pool, **tile)


@triton.jit
def step_rows(
    matrix: tl.tensor,
    squares: tl.tensor,
    rate: tl.tensor,
    row: tl.tensor,
    mask: tl.tensor,
    gradient: tl.tensor,
    squared_lengths: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Adagrad's step for the rows in `mask`. They are distinct, and no other program has them.

    `squared_lengths` are those of the rows of `gradient`.
    """
    total = tl.load(squares + row, mask, 0.0) + squared_lengths
    cells, inside = cells_of(matrix, row, mask, WIDTH, COLUMNS)
    moved = tl.load(cells, inside, 0.0) - (tl.load(rate) * tl.rsqrt(1 + total))[:, None] * gradient
    # Several warps may each load a copy of one value. None may write before all have read, and
    # that holds for what the caller has read too.
    tl.debug_barrier()
    tl.store(squares + row, total, mask)
    tl.store(cells, moved, inside)


@kernel
def _count_uses(
    rows: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    bags: tl.tensor,
    moved: tl.tensor,
    uses: tl.tensor,
    places: tl.tensor,
    pooled_rows: tl.tensor,
    pooled_count: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    _, start, stop = own_lane(starts, stops, bags)
    for at in range(start, stop, ROWS):
        ids = at + tl.arange(0, ROWS)
        real = ids < stop
        row = tl.load(rows + ids, real, 0)
        # The count is atomic, so exactly one of a shared row's uses finds that it is the second.
        earlier = tl.atomic_add(uses + row, 1, real, sem="relaxed")
        second = real & (earlier == 1)
        tl.store(moved + row, 1, real & (earlier == 0))  # Likewise, one use is the first.
        claims = second.to(tl.int32)
        # This is atomic too, so each tile gets a run of places that no other has.
        first_place = tl.atomic_add(pooled_count, tl.sum(claims, axis=0), sem="relaxed")
        place = first_place + tl.cumsum(claims, axis=0) - 1
        # Hence one writer for each row and each place. Only later kernels read them.
        tl.store(places + row, place, second)
        tl.store(pooled_rows + place, row, second)


@kernel
def _step_or_pool(
    table: tl.tensor,
    squares: tl.tensor,
    rate: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    bags: tl.tensor,
    gradients: tl.tensor,
    stride: tl.tensor,
    uses: tl.tensor,
    places: tl.tensor,
    pool: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    bag, start, stop = own_lane(starts, stops, bags)
    bag_gradient = read_vector(gradients + bag * stride, WIDTH, COLUMNS)
    # An id's gradient is a multiple of its bag's, so no tile need sum across its columns.
    bag_square = tl.sum(bag_gradient * bag_gradient)
    for at in range(start, stop, ROWS):
        row, weight, real = read_ids(rows, weights, at, stop, ROWS)
        gradient = weight[:, None] * bag_gradient
        count = tl.load(uses + row, real, 0)
        alone = count == 1
        shared = count > 1
        cells, inside = cells_of(pool, tl.load(places + row, shared, 0), shared, WIDTH, COLUMNS)
        # Many programs add to one place, atomically. Only the next kernel reads it.
        tl.atomic_add(cells, gradient, inside, sem="relaxed")
        # No other id of the batch leads to a row with one use, or to its count.
        squared_lengths = weight * weight * bag_square
        step_rows(table, squares, rate, row, alone, gradient, squared_lengths, WIDTH, COLUMNS)
        tl.store(uses + row, 0, alone)


@kernel
def _step_pooled(
    table: tl.tensor,
    squares: tl.tensor,
    rate: tl.tensor,
    pooled_rows: tl.tensor,
    pooled_count: tl.tensor,
    uses: tl.tensor,
    pool: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    count = tl.load(pooled_count)
    for at in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        place = at + tl.arange(0, ROWS)
        real = place < count
        row = tl.load(pooled_rows + place, real, 0)
        cells, inside = cells_of(pool, place, real, WIDTH, COLUMNS)
        gradient = tl.load(cells, inside, 0.0)
        squared_lengths = tl.sum(gradient * gradient, axis=1)
        # A row has one place, and a place has one program.
        step_rows(table, squares, rate, row, real, gradient, squared_lengths, WIDTH, COLUMNS)
        tl.store(cells, 0.0, inside)
        tl.store(uses + row, 0, real)
