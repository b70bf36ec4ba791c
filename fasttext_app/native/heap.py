"""Giving freed memory back to the system, between the steps of a large job."""

import ctypes
import sys

import pyarrow as pa

_MIN_IDS_TO_RELEASE = 2**24  # Releasing takes about 10 ms, which a job with fewer ids would notice.


def release_memory(ids: int) -> None:
    """Give freed memory back to the system, in a job with this many ids.

    Allocators keep the small blocks that batches free, and a large array cannot reuse them.
    """
    if ids < _MIN_IDS_TO_RELEASE:
        return
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
