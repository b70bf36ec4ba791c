"""Each text's likeliest labels, as a `Ragged` of label numbers weighted by probabilities."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.ragged import Ragged, weights_of

_LARGEST_INSERTION_K = 32  # Beyond this, sorting every label is the quicker way to rank them.


def top(probabilities: NDArray[np.float32], k: int, threshold: float, last_wins: bool) -> Ragged:
    """Of equally likely labels the first comes first, or with `last_wins` the last."""
    texts, count = probabilities.shape
    if k > _LARGEST_INSERTION_K:
        order = np.arange(count, dtype=np.int32)[:: -1 if last_wins else 1]
        labels = order[np.argsort(-probabilities[:, order], kind="stable")[:, :k]]
        values = np.take_along_axis(probabilities, labels, axis=1)
        kept = values >= np.float32(threshold)
        return Ragged(labels[kept], offsets_of(kept.sum(axis=1)), values[kept])
    labels, values = np.empty(texts * k, np.int32), np.empty(texts * k, np.float32)
    offsets = np.zeros(texts + 1, np.int64)
    insert_best(probabilities.reshape(-1), count, k, threshold, last_wins, labels, values, offsets)
    return Ragged(labels[: offsets[-1]], offsets, values[: offsets[-1]])


def emptied(ranked: Ragged, texts: NDArray[np.bool_]) -> Ragged:
    """With no labels for the marked texts."""
    if not texts.any():
        return ranked
    kept = np.repeat(~texts, ranked.lengths())
    offsets = offsets_of(ranked.lengths() * ~texts)
    return Ragged(ranked.values[kept], offsets, weights_of(ranked)[kept])


@kernel
def insert_best(
    probabilities: In[np.float32],
    count: int,
    k: int,
    threshold: float,
    last_wins: bool,
    labels: Out[np.int32],
    values: Out[np.float32],
    offsets: Out[np.int64],
) -> None:
    for text in range(len(offsets) - 1):
        first = end = offsets[text]
        for turn in range(count):
            label = count - 1 - turn if last_wins else turn
            value = probabilities[text * count + label]
            if value >= threshold and (end < first + k or value > values[end - 1]):
                end = min(end + 1, first + k)
                at = end - 1
                while at > first and value > values[at - 1]:
                    labels[at], values[at] = labels[at - 1], values[at - 1]
                    at -= 1
                labels[at], values[at] = label, value
        offsets[text + 1] = end
