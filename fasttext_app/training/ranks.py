"""A team on `torch.distributed`. Each rank trains alone, and at pauses they merge what changed."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fasttext_app.config import Config, filled
from fasttext_app.engines.interface import Engine
from fasttext_app.errors import UserError
from fasttext_app.native.memory import usual_budget
from fasttext_app.native.threads import thread_count
from fasttext_app.training.standing import differences
from fasttext_app.training.team import Team, Value

_CELLS_AT_ONCE = 2**22  # Bounds the memory that a merge takes.
_MOST_REPEATS = 2  # A longer step would leave a larger error than it found.


@contextmanager
def joined(config: Config) -> Iterator[tuple["Ranks", Config]]:
    """The team that `torchrun` started, and `config` with this rank's share of its machine."""
    ours = not dist.is_initialized()
    if ours:
        gpus = torch.cuda.device_count() if config.runtime.device != "cpu" else 0
        try:
            if gpus:
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
            dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
        except (ValueError, RuntimeError) as error:
            raise UserError(
                f"Could not join the other ranks: {error}. Start the job with torchrun."
            ) from error
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    shares = {"threads": max(1, thread_count(None) // local), "memory": usual_budget() // local}
    try:
        yield Ranks(), replace(config, runtime=filled(config.runtime, **shares))
    finally:
        if ours:
            dist.destroy_process_group()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UserError(
            f"Lost touch with another rank ({str(error).splitlines()[0]}). See its output for the "
            "cause. With --checkpoint, the same command carries on."
        ) from error


class Ranks(Team):
    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    @_talking()
    def highest(self, *values: float) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def from_leader(self, make: Callable[[], Value]) -> Value:
        box: list[Any] = [None]
        try:
            box = [make()] if self.leads else box
        except UserError as error:
            box = [error]
        with _talking():
            dist.broadcast_object_list(box)
        if isinstance(box[0], UserError):
            raise box[0]
        return box[0]

    def check_same(self, facts: dict[str, Any]) -> None:
        everyones: list[Any] = [None] * self.size
        with _talking():
            dist.all_gather_object(everyones, facts)
        for rank, theirs in enumerate(everyones):
            if found := differences(theirs, everyones[0]):
                raise UserError(
                    f"Rank {rank} differs from rank 0: it has {found}. Give every rank the same "
                    "command and the same folder."
                )

    def merger(self, engine: Engine) -> Callable[[], None]:
        slabs: list[Tensor] = []
        for array in engine.arrays():
            matrix = torch.as_tensor(array).detach()
            matrix = matrix if matrix.ndim == 2 else matrix[:, None]
            slabs += matrix.split(max(1, _CELLS_AT_ONCE // matrix.shape[1])) if len(matrix) else []
        agreed = [slab.clone() for slab in slabs]

        @_talking()
        def merge() -> None:
            for own, last in zip(slabs, agreed, strict=True):
                merge_rows(own, last)

        return merge


def merge_rows(own: Tensor, agreed: Tensor) -> None:
    """Give both matrices every rank's changes to `agreed`.

    A row's changes are added up. Equal ones mend the same error, and many of them together would
    overshoot it, so the sum is shortened as far as they repeat each other more than twice.
    """
    changed = (own != agreed).any(dim=1).to(torch.uint8)
    dist.all_reduce(changed, dist.ReduceOp.MAX)
    rows = changed.nonzero()[:, 0]
    if not len(rows):
        return
    before = agreed.index_select(0, rows)
    change = own.index_select(0, rows) - before
    sums = torch.cat([change, change.square().sum(dim=1, keepdim=True)], dim=1)
    dist.all_reduce(sums)
    change, most = sums[:, :-1], _MOST_REPEATS * sums[:, -1:]
    together = change.square().sum(dim=1, keepdim=True)
    after = before + change * torch.where(together > most, most / together, 1)
    for matrix in (own, agreed):
        matrix.index_copy_(0, rows, after)
