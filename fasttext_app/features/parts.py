"""Some texts' ids with their label numbers: the form in which examples pass from step to step."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.encoder import COLUMNS
from fasttext_app.ragged import Ragged, row_range, take, weights_of

Part = tuple[Ragged, Ragged]  # An example's weight, if it has one, is on each of its labels.


def part_range(part: Part, start: int, stop: int) -> Part:
    ids, labels = part
    if start <= 0 and stop >= len(labels):
        return part
    start = max(start, 0)
    return row_range(ids, COLUMNS * start, COLUMNS * stop), row_range(labels, start, stop)


def chosen_texts(part: Part, chosen: NDArray[np.bool_]) -> Part:
    ids, labels = part
    return take(ids, np.flatnonzero(chosen.repeat(COLUMNS))), take(labels, np.flatnonzero(chosen))


def example_weights(labels: Ragged) -> NDArray[np.float32]:
    return weights_of(labels)[labels.offsets[:-1]]


def fingerprints(ids: Ragged, labels: Ragged) -> NDArray[np.uint32]:
    """For each text, (1 + the sum of its ids) × (1 + the sum of its labels), modulo 2**32.

    A weight changes it too.
    """

    def sums(values: np.ndarray, offsets: np.ndarray) -> NDArray[np.uint32]:
        totals, filled = np.ones(len(offsets) - 1, np.uint32), np.diff(offsets) > 0
        totals[filled] += np.add.reduceat(values.view(np.uint32), offsets[:-1][filled], dtype="u4")
        return totals

    marks = sums(ids.values, ids.offsets[::COLUMNS]) * sums(labels.values, labels.offsets)
    if labels.weights is not None:
        marks *= example_weights(labels).view(np.uint32) % np.uint32(1_000_003) + np.uint32(1)
    return marks


def fingerprint_of(parts: Iterable[Part]) -> int:
    """Of the examples, whatever their order."""
    return sum(int(fingerprints(*part).sum()) for part in parts) % 2**32
