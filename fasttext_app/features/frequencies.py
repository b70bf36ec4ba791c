"""How many texts have each id."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.encoder import COLUMNS
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged

_MAX_COUNTING_THREADS = 4  # Each needs its own counter for every id.


class Frequencies:
    """Counts, for each id, the texts that have it. Threads may add at once."""

    def __init__(self, id_count: int) -> None:
        self._id_count = id_count
        self._idle: list[tuple[NDArray[np.int32], int]] = []  # Tallies, and the texts in each.
        self._turns = threading.Semaphore(_MAX_COUNTING_THREADS)

    def add(self, ids: Ragged) -> None:
        with self._turns:
            try:
                tallies, texts = self._idle.pop()
            except IndexError:
                tallies, texts = np.zeros(2 * self._id_count, np.int32), 0
            _count_documents(ids.values, ids.offsets, texts, tallies)
            self._idle.append((tallies, texts + len(ids) // COLUMNS))

    def total(self) -> NDArray[np.int64]:
        """Call it once, when all is added: it frees the tallies."""
        frequencies = np.zeros(self._id_count, np.int64)
        while self._idle:
            frequencies += self._idle.pop()[0][::2]
        return frequencies


def document_frequencies(parts: Sequence[Ragged], id_count: int, threads: int) -> NDArray[np.int64]:
    frequencies = Frequencies(id_count)
    list(ordered_map(frequencies.add, parts, threads))
    return frequencies.total()


def inverse_frequency(frequencies: np.ndarray, texts: int) -> NDArray[np.float32]:
    return 1 + np.log(np.float32(1 + texts) / (1 + frequencies).astype(np.float32))


@kernel
def _count_documents(
    ids: In[np.int32], offsets: In[np.int64], earlier_texts: int, tallies: Out[np.int32]
) -> None:
    """`tallies` has two numbers an id: the texts that have it, and the latest of them, from 1."""
    for text in range(len(offsets) // COLUMNS):
        number = earlier_texts + text + 1
        for i in range(offsets[COLUMNS * text], offsets[COLUMNS * text + COLUMNS]):
            if i + 24 < len(ids):
                simd.prefetch(tallies, 2 * ids[i + 24])
            at = 2 * ids[i]
            tallies[at] += tallies[at + 1] != number
            tallies[at + 1] = number
