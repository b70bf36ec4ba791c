"""Running kernels on threads. Pools last for one call, which keeps forked processes safe.

Numba's own threading layers are unsafe after a fork, or under concurrent callers.
"""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TypeVar

import numpy as np

from fasttext_app.errors import UserError, checked
from fasttext_app.native import MAX_THREADS

Item = TypeVar("Item")
Result = TypeVar("Result")
_SMALLEST_PART = 2**18  # In cells. Fewer take less time than starting a thread.


def thread_count(requested: int | None) -> int:
    """The threads asked for, or as many as this process may keep busy."""
    if requested is None:
        return _usable_cores()
    if isinstance(requested, float) and requested % 1 == 0:  # As in `os.cpu_count() / 2`.
        requested = int(requested)
    if not 1 <= checked("threads", requested, Integral, "a whole number") <= MAX_THREADS:
        raise UserError(f"threads must be from 1 to {MAX_THREADS}, not {requested}.")
    return requested


@functools.cache
def _usable_cores() -> int:
    affine = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if affine else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota(Path("/sys/fs/cgroup"))))


def cpu_quota(cgroup: Path) -> float:
    """The cores that a container may use, from either version of Linux's control groups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
        except (OSError, ValueError):
            continue
        if quota.isdigit():
            return int(quota) / int(period)
    return math.inf


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    urgent: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Result]:
    """`map` on threads, reading only a few items ahead, and none ahead of an urgent one."""
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while len(pending) > (0 if urgent(item) else 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def map_meanwhile(
    function: Callable[[Item], Result], items: Iterable[Item], helpers: int
) -> Iterator[Callable[[], list[Result]]]:
    """`map`, which `helpers` threads start while the `with` block runs.

    It gives a function that joins in with the items that are left, and returns all the results.
    """
    numbered = enumerate(items)
    results: dict[int, Result] = {}
    taking = threading.Lock()
    stopped = threading.Event()

    def work() -> None:
        while not stopped.is_set():
            with taking:
                taken = next(numbered, None)
            if taken is None:
                return
            number, item = taken
            results[number] = function(item)

    def finish() -> list[Result]:
        work()
        for helper in started:
            helper.result()
        return [results[number] for number in sorted(results)]

    with ThreadPoolExecutor(max(1, helpers)) as pool:
        try:
            started = [pool.submit(work) for _ in range(helpers)]
            yield finish
        finally:
            stopped.set()


def in_parts(function: Callable[..., object], arrays: Sequence[np.ndarray], threads: int) -> None:
    """Share out the rows of equally long arrays. `function` is given a flat part of each."""
    if (count := min(threads, 1 + max(array.size for array in arrays) // _SMALLEST_PART)) == 1:
        function(*(array.reshape(-1) for array in arrays))
        return
    parts = zip(*(np.array_split(array, count) for array in arrays), strict=True)
    list(ordered_map(lambda part: function(*(each.reshape(-1) for each in part)), parts, count))


def ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, each made on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
