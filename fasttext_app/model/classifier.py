"""Ids to probabilities and ranked labels."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.embedding import sum_rows
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import COLUMNS, Encoder
from fasttext_app.features.weights import Weigher
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.linear import dot, sigmoid, softmax
from fasttext_app.ragged import Ragged, concatenate, row_range
from fasttext_app.sources.batch import Batch

_FLOATS_AT_ONCE = 2**19  # Bounds the memory for hidden vectors and probabilities.
_LARGEST_INSERTION_K = 32  # Beyond this, sorting every label is the quicker way to rank them.
_NO_OUTPUT = np.empty(0, np.float32)


@dataclass(frozen=True)
class Classifier:
    """`scores = concatenate(sums of each table's rows) @ output.T + bias`"""

    encoder: Encoder
    weigher: Weigher
    labels: list[str]
    training: Training
    tables: tuple[np.ndarray, ...]
    output: NDArray[np.float32]
    bias: NDArray[np.float32]
    folded: tuple[np.ndarray, ...] = ()  # Each table times its part of the output: same scores.

    def probabilities(self, ids: Ragged) -> NDArray[np.float32]:
        """Texts × labels."""
        parts = [self._probabilities(part) for part in self._slices(ids)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def rank(self, ids: Ragged, k: int, threshold: float) -> Ragged:
        """Each text's likeliest labels, weighted by their probabilities."""
        k = len(self.labels) if k == -1 else min(k, len(self.labels))
        parts = [_top(self._probabilities(part), k, threshold) for part in self._slices(ids)]
        return parts[0] if len(parts) == 1 else concatenate(parts)

    def predict(self, batch: Batch, k: int, threshold: float) -> Ragged:
        """`rank` for texts. A blank text gets no labels."""
        ranked, blank = self.rank(self.encoder.encode(batch.texts), k, threshold), batch.blank()
        if not blank.any():
            return ranked
        assert ranked.weights is not None
        kept = np.repeat(~blank, ranked.lengths())
        offsets = offsets_of(ranked.lengths() * ~blank)
        return Ragged(ranked.values[kept], offsets, ranked.weights[kept])

    def _slices(self, ids: Ragged) -> Iterator[Ragged]:
        step = COLUMNS * max(1, _FLOATS_AT_ONCE // max(self.output.shape))
        for start in range(0, max(1, len(ids)), step):
            yield ids if len(ids) <= step else row_range(ids, start, start + step)

    def _probabilities(self, ids: Ragged) -> NDArray[np.float32]:
        tables, bags = self.folded or self.tables, self.weigher.weigh(ids)
        sums = [sum_rows(table, own) for table, own in zip(tables, bags, strict=True)]
        if self.folded:
            hidden, output = sum(sums[1:], sums[0]), _NO_OUTPUT
        else:
            hidden, output = np.concatenate(sums, axis=1), self.output.reshape(-1)
        result = np.empty((len(hidden), len(self.labels)), np.float32)
        one_vs_all = self.training.loss == "ova"
        _classify(hidden.reshape(-1), output, self.bias, one_vs_all, result.reshape(-1))
        return result


def check_ranking(k: int, threshold: float) -> None:
    if not isinstance(k, numbers.Integral) or (k < 1 and k != -1):
        raise UserError(f"k must be 1 or more, or -1 for every label, not {k!r}.")
    if not 0 <= threshold <= 1:
        raise UserError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")


def _top(probabilities: NDArray[np.float32], k: int, threshold: float) -> Ragged:
    texts, label_count = probabilities.shape
    if k > _LARGEST_INSERTION_K:
        labels = np.argsort(-probabilities, kind="stable")[:, :k].astype(np.int32)
        values = np.take_along_axis(probabilities, labels, axis=1)
        kept = values >= np.float32(threshold)
        return Ragged(labels[kept], offsets_of(kept.sum(axis=1)), values[kept])
    labels, values = np.empty(texts * k, np.int32), np.empty(texts * k, np.float32)
    offsets = np.zeros(texts + 1, np.int64)
    _insert_best(probabilities.reshape(-1), label_count, k, threshold, labels, values, offsets)
    return Ragged(labels[: offsets[-1]], offsets, values[: offsets[-1]])


@kernel
def _classify(
    hidden: In[np.float32],
    output: In[np.float32],
    bias: In[np.float32],
    one_vs_all: bool,
    probabilities: Out[np.float32],
) -> None:
    """With no `output`, the hidden vectors are scores already."""
    count = len(bias)
    width = len(output) // count or count
    for text in range(len(probabilities) // count):
        vector = hidden[text * width : (text + 1) * width]
        scores = probabilities[text * count : (text + 1) * count]
        for label in range(count):
            score = dot(output, label * width, vector, width) if len(output) else vector[label]
            scores[label] = score + bias[label]
        if one_vs_all:
            sigmoid(scores)
        else:
            softmax(scores)


@kernel
def _insert_best(
    probabilities: In[np.float32],
    count: int,
    k: int,
    threshold: float,
    labels: Out[np.int32],
    values: Out[np.float32],
    offsets: Out[np.int64],
) -> None:
    for text in range(len(offsets) - 1):
        first = end = offsets[text]
        for label in range(count):
            value = probabilities[text * count + label]
            if value >= threshold and (end < first + k or value > values[end - 1]):
                end = min(end + 1, first + k)
                at = end - 1
                while at > first and value > values[at - 1]:
                    labels[at], values[at] = labels[at - 1], values[at - 1]
                    at -= 1
                labels[at], values[at] = label, value
        offsets[text + 1] = end
