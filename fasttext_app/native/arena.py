"""Memory for the many middling arrays that one pass over the data keeps for the next."""

import threading

import numpy as np

BLOCK_BYTES = 40 * 2**20  # glibc keeps freed blocks of up to 32 MB.
_ARRAYS_PER_BLOCK = 256  # At most. Smaller arrays are left where they are.
_ALIGNMENT = 64


class Arena:
    """Copies arrays into large blocks. Threads may share it.

    A large block gets huge pages, which are several times quicker to fill. It also goes back to
    the system once its arrays are freed. An array of its own would do neither.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._room = np.empty(0, np.uint8)  # What is left of the latest block.

    def keep(self, array: np.ndarray) -> np.ndarray:
        """A copy of a flat array."""
        size = array.nbytes
        if not BLOCK_BYTES // _ARRAYS_PER_BLOCK < size < BLOCK_BYTES:
            return array if array.base is None else array.copy()
        with self._lock:
            room = self._room if size <= len(self._room) else np.empty(BLOCK_BYTES, np.uint8)
            self._room = room[size + -size % _ALIGNMENT :]
        kept = room[:size].view(array.dtype)
        kept[:] = array
        return kept
