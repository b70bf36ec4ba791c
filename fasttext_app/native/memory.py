"""How much memory there is, and how much of it data may take."""

import math
import os
from pathlib import Path

import numpy as np

OWN_BYTES = 500_000_000  # Python, the libraries, the kernels, the vocabulary and the id counts.


def machine_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """The machine's memory, or its container's limit under either version of control groups."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in (cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"):
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits)


def keep_freed_blocks() -> None:
    """Have the allocator reuse a batch's arrays, instead of asking the system for clean pages.

    glibc keeps blocks up to the size of the largest that has been freed, to a limit of 32 MB.
    """
    np.empty(2**24, np.uint8)


def usual_budget() -> int:
    return int(min(machine_bytes(), 2**40) / 2)


def room_for_data(budget: int | None) -> int:
    budget = budget or usual_budget()
    return max(budget - OWN_BYTES, budget // 8, 1)
