"""Local SGD in several processes: each rank trains alone, and at pauses they merge their updates.

torch is imported late, because a single process does not need it.

Each rank trains a whole copy of the model on an equal run of the records, and keeps a second copy
to find its changes. A machine's cores and memory are shared among its ranks. `steps`, the progress
and the curves count one rank's examples. Rank 0 validates and writes, while the others wait.

Ranks talk through a gloo group of their own, and on GPUs they merge through NCCL. If the caller has
made the process group, each rank must have called `torch.cuda.set_device`. When a rank dies, the
others fail at their next merge. When one is cut off, they fail after torch's limit of 30 minutes.

In a merge each rank sends about 2 × (R + 4 × C × (W + 1)) bytes and receives as many, for a table
of R rows and W trained columns, of which C changed on any rank. That hardly grows with the ranks.
If they train for T seconds between merges that take M, N ranks are N × T / (T + M) times as fast.

Ranks take equal runs, not whole shards, so that they pause at the same places. None then waits for
a merge that another never reaches.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from fasttext_app.config import Config, filled
from fasttext_app.engines.interface import Engine
from fasttext_app.errors import UserError, option, require
from fasttext_app.native.memory import usual_budget
from fasttext_app.native.threads import thread_count
from fasttext_app.training.checkpoint import RunFingerprint, differences

Value = TypeVar("Value")


class Merger(NamedTuple):
    is_due: Callable[[], bool]
    merge: Callable[[], None]  # Gives each rank's engine the others' updates since its last call.


class ProcessGroup:
    """A group of one process. Every rank of a larger group makes the same calls, in one order."""

    rank = 0
    size = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def share_of(self, count: int) -> tuple[int, int]:
        """Where this rank's examples start and stop.

        All have as many, so that they pause together, and a few examples may be in two shares.
        """
        start = count * self.rank // self.size
        return start, start + math.ceil(count / self.size)

    def all_reduce_max(self, *values: float) -> list[float]:
        return list(values)

    def broadcast(self, make: Callable[[], Value]) -> Value:
        """Only the main process calls `make`. Every rank gets its result or its `UserError`."""
        return make()

    def check_same(self, fingerprint: RunFingerprint) -> None:
        """Refuse ranks that were given different jobs."""

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """A `UserError` in one rank's block is raised in all, so that each can give the cause."""
        yield

    def merger(self, engine: Engine, paced: bool) -> Merger:
        return Merger(lambda: False, lambda: None)


@contextmanager
def joined(config: Config) -> Iterator[tuple[ProcessGroup, Config]]:
    """The job's ranks, and `config` with this rank's share of its machine.

    It uses the caller's process group if there is one, and else joins that of `torchrun`.
    """
    torch = require("torch", "Training on several ranks")
    dist = torch.distributed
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
    with ExitStack() as stack:
        if ours:
            stack.callback(dist.destroy_process_group)
        with _communicating():
            gloo = dist.new_group(backend="gloo")
        stack.callback(dist.destroy_process_group, gloo)
        group = _TorchGroup(torch, gloo)
        if config.runtime.device == "cuda":
            group.refuse_shared_gpus()
        yield group, replace(config, runtime=filled(config.runtime, **shares))


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # NCCL gives its cause on the last of several lines. A C++ stack may follow them.
        cause = " ".join(str(error).partition("Exception raised from")[0].split())
        raise UserError(
            f"Lost touch with another rank ({cause}). Its own output may say more. With "
            f"{option('checkpoint')}, the same command carries on."
        ) from error


@contextmanager
def _allocating() -> Iterator[None]:
    from fasttext_app.engines.cuda.device import memory_advice, smaller_model

    def remedy() -> str:
        return f"Each rank holds the model twice. {smaller_model()}"

    try:
        with memory_advice(remedy):
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise UserError(f"Memory ran out. {remedy()}, or run fewer ranks a machine.") from error


class _TorchGroup(ProcessGroup):
    """All that is on the CPU goes through `gloo`, since the default group may be NCCL's alone."""

    def __init__(self, torch: Any, gloo: Any) -> None:
        self._torch = torch
        self._dist = torch.distributed
        self._gloo = gloo
        self.rank = self._dist.get_rank()
        self.size = self._dist.get_world_size()

    def refuse_shared_gpus(self) -> None:
        """GPUs are told apart by their UUIDs, since a launcher may show each rank only one."""
        cuda = self._torch.cuda
        gpus = self._gathered(str(cuda.get_device_properties(cuda.current_device()).uuid))
        for rank, gpu in enumerate(gpus):
            if gpus.index(gpu) < rank:
                raise UserError(
                    f"Ranks {gpus.index(gpu)} and {rank} have the same GPU, and NCCL cannot share "
                    "one. Start one rank for each GPU, with torchrun --nproc-per-node gpu, or pass "
                    f"{option(device='cpu')}. A program that makes its own process group must "
                    "call torch.cuda.set_device."
                )

    @_communicating()
    def all_reduce_max(self, *values: float) -> list[float]:
        tensor = self._torch.tensor(values, dtype=self._torch.float64)
        self._dist.all_reduce(tensor, self._dist.ReduceOp.MAX, group=self._gloo)
        return tensor.tolist()

    def broadcast(self, make: Callable[[], Value]) -> Value:
        box: list[Any] = [None]
        try:
            if self.is_main_process:
                box = [make()]
        except UserError as error:
            box = [error]
        with _communicating():
            self._dist.broadcast_object_list(box, group=self._gloo)
        if isinstance(box[0], UserError):
            raise box[0]
        return box[0]

    def check_same(self, fingerprint: RunFingerprint) -> None:
        gathered = self._gathered(fingerprint)
        for rank, theirs in enumerate(gathered):
            if found := differences(theirs, gathered[0]):
                raise UserError(
                    f"Rank {rank} differs from rank 0: it has {found}. Give every rank the same "
                    "command and the same folder."
                )

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        failure = None
        try:
            with _allocating():
                yield
        except UserError as error:
            failure = error
        if self.all_reduce_max(failure is not None)[0]:
            failures = enumerate(self._gathered(failure))
            rank, first = next((rank, each) for rank, each in failures if each is not None)
            raise type(first)(f"Rank {rank}: {first}") from failure

    def merger(self, engine: Engine, paced: bool) -> Merger:
        from fasttext_app.training.merging import RowMerger

        on_gpu = getattr(engine.arrays()[0], "is_cuda", False)
        if on_gpu:  # Without --device, this is known only now.
            self.refuse_shared_gpus()
        with self.failing_together():
            rows = RowMerger(engine, paced, None if on_gpu else self._gloo)

        def merge() -> None:
            with _communicating(), _allocating():
                rows.merge()

        merge()  # NCCL connects at its first use, which must not set the pace.
        return Merger(rows.is_due, merge)

    @_communicating()
    def _gathered(self, own: Any) -> list[Any]:
        gathered: list[Any] = [None] * self.size
        self._dist.all_gather_object(gathered, own, group=self._gloo)
        return gathered
