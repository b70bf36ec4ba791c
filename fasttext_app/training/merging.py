"""Merging the ranks' changes to a model, on the device that holds it."""

from itertools import accumulate, pairwise
from time import monotonic

import torch
import torch.distributed as dist
from torch import Tensor

from fasttext_app.engines.interface import Engine

_CELLS_AT_ONCE = 2**22  # Bounds the memory that a merge takes.
_GPU_CELLS_AT_ONCE = 2**24
# Equal updates from many ranks count at most this many times. More would overshoot.
_MAX_REPEATS = 2
_TRAIN_TO_MERGE_RATIO = 9  # Merging then takes a tenth of the time.


class RowMerger:
    """Keeps a copy of the model as of the last merge. The ranks send only rows that one changed.

    An engine that has `moved_rows` says which those are, and its tables need not be compared.
    """

    def __init__(self, engine: Engine, paced: bool, group: dist.ProcessGroup | None) -> None:
        """`group` carries the rows. `None` is torch's default group."""
        arrays = (torch.as_tensor(array).detach() for array in engine.arrays())
        self._local = [array if array.ndim == 2 else array[:, None] for array in arrays]
        self._synced = [matrix.clone() for matrix in self._local]
        self._moved_rows = getattr(engine, "moved_rows", list)
        self._starts = [0, *accumulate(map(len, self._local))]
        self._changed = self._local[0].new_zeros(self._starts[-1], dtype=torch.uint8)
        self._paced = paced
        self._group = group
        self._due_at = 0.0

    def is_due(self) -> bool:
        """A paced merger is due once training has taken far longer than the last merge did."""
        return not self._paced or monotonic() >= self._due_at

    def merge(self) -> None:
        """It waits for a GPU three times, however large the model is."""
        started = monotonic()
        self._mark_changes()
        dist.all_reduce(self._changed, dist.ReduceOp.MAX, group=self._group)
        rows = self._changed.nonzero()[:, 0]
        bounds = pairwise(torch.searchsorted(rows, rows.new_tensor(self._starts)).tolist())
        for number, (first, last) in enumerate(bounds):
            if first == last:
                continue
            local = self._local[number]
            own = rows[first:last] - self._starts[number]
            for part in own.split(_rows_at_once(local)):
                merge_rows(local, self._synced[number], part, self._group)
        if rows.is_cuda:
            torch.cuda.synchronize(rows.device)
        self._due_at = monotonic() + _TRAIN_TO_MERGE_RATIO * (monotonic() - started)

    def _mark_changes(self) -> None:
        moved: list[Tensor] = self._moved_rows()
        for number, marks in enumerate(self._changed.tensor_split(self._starts[1:-1])):
            if number < len(moved):
                marks.copy_(moved[number])
                moved[number].zero_()
                continue
            matrices = self._local[number], self._synced[number], marks
            slabs = (matrix.split(_rows_at_once(matrices[0])) for matrix in matrices)
            for local, synced, own in zip(*slabs, strict=True):
                own.copy_((local != synced).any(dim=1))


def _rows_at_once(matrix: Tensor) -> int:
    return max(1, (_GPU_CELLS_AT_ONCE if matrix.is_cuda else _CELLS_AT_ONCE) // matrix.shape[1])


def merge_rows(
    local: Tensor, synced: Tensor, rows: Tensor, group: dist.ProcessGroup | None
) -> None:
    """Give these rows of both matrices every rank's changes to `synced`.

    A row's changes are summed. When ranks make similar updates their sum would overshoot, so it is
    scaled down.
    """
    before = synced.index_select(0, rows)
    change = local.index_select(0, rows) - before
    sums = torch.cat([change, change.square().sum(dim=1, keepdim=True)], dim=1)
    dist.all_reduce(sums, group=group)
    change = sums[:, :-1]
    most = _MAX_REPEATS * sums[:, -1:]
    together = change.square().sum(dim=1, keepdim=True)
    after = before + change * torch.where(together > most, most / together, 1)
    for matrix in (local, synced):
        matrix.index_copy_(0, rows, after)
