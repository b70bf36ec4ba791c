"""How much memory there is and how much data may take, mapping files, and releasing memory."""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from fasttext_app.errors import UserError
from fasttext_app.storage.files import InMemory, Readable

Content = mmap.mmap | bytes

_BASE_BYTES = 500_000_000  # For Python, the libraries, the vocabulary and the id counts.
_BYTES_AT_ONCE = 2**22
_HUGE_PAGE = 2**21
_LARGEST_REUSED = 2**25  # glibc maps fresh pages for a larger block.

_MIN_IDS_TO_RELEASE = 2**17  # Releasing takes a few ms, which a job with fewer ids would notice.


def machine_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's memory, or its container's limit under either version of control groups."""
    limits = [_physical_bytes()]
    for path in (cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"):
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits)


def _physical_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, which starts with its own size.
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1]  # ullTotalPhys
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def check_memory(size: int, what: str, remedy: str) -> None:
    if size > machine_bytes():
        raise UserError(
            f"{what} would take {size / 1e9:.0f} GB, more than this machine has. {remedy}"
        )


def zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """`np.zeros`, on huge pages where Linux has them.

    The allocator would reuse small pages for a few megabytes. Those are slower to fill, and to
    read at random. NumPy gives larger arrays huge pages itself.
    """
    size = count * np.dtype(dtype).itemsize
    if sys.platform != "linux" or not _HUGE_PAGE <= size <= _LARGEST_REUSED:
        return np.zeros(count, dtype)
    try:
        pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_HUGEPAGE)
    except OSError:  # The kernel has no huge pages, or no memory. NumPy reports the second.
        return np.zeros(count, dtype)
    start = -np.frombuffer(pages, np.uint8).ctypes.data % _HUGE_PAGE
    return np.frombuffer(pages, dtype, count, start)


def content_of(file: Readable) -> Content:
    """A file's bytes, mapped into memory.

    On Windows they are read, because a mapped file cannot be replaced there.
    """
    if isinstance(file, InMemory):
        return file.content
    with file.open("rb") as stream:
        if sys.platform == "win32":
            return stream.read()
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def mapping_of(content: Content) -> mmap.mmap | None:
    """`content`, if it is a mapping whose pages can be given back."""
    return content if isinstance(content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") else None


def read_once(array: np.ndarray, mapping: mmap.mmap | None) -> Iterator[NDArray[np.uint8]]:
    """The array's bytes in parts. If it lies in `mapping`, none of them stays resident."""
    data = array.reshape(-1).view(np.uint8)
    for start in range(0, len(data), _BYTES_AT_ONCE):
        yield (part := data[start : start + _BYTES_AT_ONCE])
        if mapping is not None:
            at = part.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
            before = at % mmap.PAGESIZE
            mapping.madvise(mmap.MADV_DONTNEED, at - before, before + len(part))


def usual_budget() -> int:
    return min(machine_bytes(), 2**40) // 2


def room_for_data(budget: int | None) -> int:
    budget = budget or usual_budget()
    return max(budget - _BASE_BYTES, budget // 8, 1)


def release_memory(ids: int) -> None:
    """Give freed memory back to the system, in a job with this many ids.

    Allocators keep the small blocks that batches free, and a large array cannot reuse them.
    """
    if ids < _MIN_IDS_TO_RELEASE:
        return
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
