"""How kernels divide their work: a program holds a tile of `ROWS` whole table rows.

A program takes a lane: a run of one bag's ids, of at most an even share of the batch's. The number
of programs then does not depend on the texts, as a CUDA graph needs, and no program has much more
work than another.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fasttext_app.engines.cuda.device import send
from fasttext_app.ragged import Ragged, weights_of

MAX_WIDTH = 8192  # Two of the widest tables, side by side.
BUSY_PROGRAMS = 2048  # Enough to keep a large GPU busy.
OPTIONS = {"enable_fp_fusion": True}  # For every launch. Triton warns if it is left to choose.
_CELLS_PER_WARP = 256  # 8 for each thread, so that several tiles fit in its registers.
_WARPS = 4
_MAX_REGISTERS = 128
_MAX_ROWS = 128

# Triton compiles a kernel anew for each alignment of its arguments. These would gain nothing by it.
kernel = triton.jit(
    do_not_specialize="weights starts stops bags sums gradients stride rate count".split()  # noqa: SIM905
)


class DeviceBags(NamedTuple):
    """Bag `i` is `rows[starts[i]:stops[i]]`, so a shuffled batch needs no copy of its ids."""

    rows: Tensor
    weights: Tensor
    starts: Tensor
    stops: Tensor


class Lanes(NamedTuple):
    """Bags cut into runs of ids, a program each, so that a long text does not hold up its batch."""

    rows: Tensor
    weights: Tensor
    starts: Tensor
    stops: Tensor  # An unused lane stops at or before its start.
    bags: Tensor  # Which one each lane belongs to.
    bag_count: int

    def of_batch(self, number: int) -> "Lanes":
        """One batch's lanes, from those of several."""
        starts, stops, bags = (each[number] for each in self[2:5])
        return self._replace(starts=starts, stops=stops, bags=bags)


def in_lanes(bags: DeviceBags, width: int, most_ids: int) -> Lanes:
    """Cut bags into lanes.

    For a table of this width. `starts` and `stops` may have a row for each of several batches.

    No shape depends on the lengths, as a graph needs. A lane takes a share of its batch's ids, in
    whole tiles, so there are at most `shares` lanes besides each bag's last.
    """
    count = bags.starts.shape[-1]
    tile = tiling(width)["ROWS"]
    shares = max(1, min(max(count, BUSY_PROGRAMS), most_ids // tile))
    lengths = bags.stops - bags.starts
    length = (lengths.sum(dim=-1, keepdim=True) // (shares * tile) + 1) * tile
    counts = (lengths + length - 1) // length
    ends = counts.cumsum(dim=-1)
    lanes = torch.arange(count + shares if count else 0, device=ends.device)
    lanes = lanes.expand(*ends.shape[:-1], -1).contiguous()
    owners = torch.searchsorted(ends, lanes, right=True).clamp(max=count - 1)
    starts = (bags.starts - (ends - counts) * length).gather(-1, owners) + lanes * length
    stops = torch.minimum(starts + length, bags.stops.gather(-1, owners))
    return Lanes(bags.rows, bags.weights, starts, stops, owners, count)


def sent_lanes(bags: Ragged, table: Tensor) -> Lanes:
    rows, weights, offsets = (
        send(array, table.device) for array in (bags.values, weights_of(bags), bags.offsets)
    )
    return in_lanes(DeviceBags(rows, weights, offsets[:-1], offsets[1:]), table.shape[1], len(rows))


def tiling(width: int) -> dict[str, int]:
    """A kernel's launch settings for rows of this width."""
    columns = triton.next_power_of_2(width)
    warps = max(_WARPS, columns // _CELLS_PER_WARP)
    rows = min(warps * _CELLS_PER_WARP // columns, _MAX_ROWS)
    # Given no limit, the assembler may spill a few registers to fit one more program at a time.
    threads = {"num_warps": warps, "maxnreg": min(_MAX_REGISTERS, 2**16 // (32 * warps))}
    return {"WIDTH": width, "COLUMNS": columns, "ROWS": rows, **threads, **OPTIONS}


@triton.jit
def own_lane(starts: tl.tensor, stops: tl.tensor, bags: tl.tensor) -> tuple:
    """This program's bag, and the start and stop of its ids."""
    lane = tl.program_id(0)
    return tl.load(bags + lane), tl.load(starts + lane), tl.load(stops + lane)


@triton.jit
def read_ids(
    rows: tl.tensor, weights: tl.tensor, at: tl.tensor, stop: tl.tensor, ROWS: tl.constexpr
) -> tuple:
    """A tile's rows, their weights, and which of them come before `stop`."""
    places = at + tl.arange(0, ROWS)
    real = places < stop
    return tl.load(rows + places, real, 0), tl.load(weights + places, real, 0.0), real


@triton.jit
def cells_of(
    matrix: tl.tensor, rows: tl.tensor, real: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple:
    """Pointers to these rows' cells, and their mask. A matrix may have more than 2³¹ cells."""
    columns = tl.arange(0, COLUMNS)[None, :]
    return matrix + rows.to(tl.int64)[:, None] * WIDTH + columns, real[:, None] & (columns < WIDTH)


@triton.jit
def read_vector(start: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """Read a vector as a tile of one row."""
    columns = tl.arange(0, COLUMNS)[None, :]
    return tl.load(start + columns, columns < WIDTH, 0.0)
