"""The `prune` setting's limit on a table's size, which follows how much there is to learn."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import DatasetStats

LEAST_STORED_BYTES, MOST_STORED_BYTES = 27_500_000, 200_000_000
_BYTES_A_UNIT = 47_000  # Times the square root of the examples, and the fourth root of the labels.
_TRAINED_SHARE = 2  # Rows that are trained, for each that is stored.


def stored_rows(stats: DatasetStats, row_bytes: int, inherited: int) -> int:
    """A model that is trained further may keep as many rows as it `inherited`."""
    size = int(_BYTES_A_UNIT * stats.examples**0.5 * len(stats.label_counts) ** 0.25)
    return min(max(size, LEAST_STORED_BYTES, inherited * row_bytes), MOST_STORED_BYTES) // row_bytes


def trained_ids(
    ids: NDArray[np.int32], frequencies: NDArray[np.int64], stats: DatasetStats, width: int
) -> NDArray[np.int32]:
    """The commonest of these ids. Training shows which of them are worth storing."""
    if len(ids) <= (most := _TRAINED_SHARE * stored_rows(stats, 2 * width, 0)):
        return ids
    counts = frequencies[ids]
    least = np.partition(counts, -most)[-most]
    kept = counts > least
    kept[np.flatnonzero(counts == least)[: most - np.count_nonzero(kept)]] = True  # Words first.
    return ids[kept]
