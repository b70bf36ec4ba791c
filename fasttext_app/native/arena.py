"""Memory for the many middling arrays that one pass over the data keeps for the next."""

import threading

import numpy as np

from fasttext_app.native.memory import zeros

SMALLEST_KEPT = 2**16  # In bytes. Smaller arrays are left where they are.
_LARGEST_KEPT = 2**25  # NumPy gives larger ones blocks of their own.
_SMALLEST_BLOCK = 2**23
_ARRAYS_PER_BLOCK = 4  # At least, so that little of a block is left over.
_ALIGNMENT = 64


def prefer_huge_pages() -> None:
    """Give this thread's next scratch arrays huge pages, which spares thousands of page faults.

    NumPy asks for them for any large array. The request stays with the memory once it is freed, if
    the array is small enough for glibc to keep.
    """
    np.empty(_LARGEST_KEPT - 2**17, np.uint8)  # Just under the largest that glibc keeps.


class Arena:
    """Copies arrays into large blocks. Threads may share it.

    A large block gets huge pages, which are several times quicker to fill. It also goes back to
    the system once its arrays are freed. An array of its own would do neither.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._room = np.empty(0, np.uint8)  # What is left of the latest block.

    def keep(self, array: np.ndarray) -> np.ndarray:
        """A flat array's values, in memory that holds on to no scratch."""
        size = array.nbytes
        if not SMALLEST_KEPT < size < _LARGEST_KEPT:
            return array if array.base is None else array.copy()
        with self._lock:
            room = self._room
            if size > len(room):
                room = zeros(max(_SMALLEST_BLOCK, _ARRAYS_PER_BLOCK * size), np.uint8)
            self._room = room[size + -size % _ALIGNMENT :]
        kept = room[:size].view(array.dtype)
        kept[:] = array
        return kept
