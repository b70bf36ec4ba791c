"""SGD, one example at a time, on threads that share the model without locks."""

import math

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.engines.interface import BIAS_LR_SCALE, Examples, State
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import add_rows, add_scaled, dot, sigmoid, softmax
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import weights_of

NEGLIGIBLE_ERROR = 1e-3  # A label whose probability is this near its target takes no step.

_Table = tuple[np.ndarray, int, np.ndarray, np.ndarray, np.ndarray]  # As `_train` takes it.


class CpuEngine:
    def __init__(
        self, state: State, settings: Training, threads: int, negligible: float = NEGLIGIBLE_ERROR
    ) -> None:
        self._state, self._settings = state, settings
        self._threads, self._negligible = threads, negligible

    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> float:
        state, settings = self._state, self._settings
        tables: list[_Table] = [
            (table.reshape(-1), table.shape[1], bags.values, weights_of(bags), bags.offsets)
            for table, bags in zip(state.tables, examples.bags, strict=True)
        ]
        second = tables[1] if len(tables) > 1 else (tables[0][0], 0, *tables[0][2:])
        label_count, width = state.output.shape

        def run(share: NDArray[np.int64]) -> float:
            scratch = np.empty(2 * width + label_count + 64, np.float32)[32:-32]  # Unshared lines.
            hidden, step, scores = np.split(scratch, [width, 2 * width])
            return _train(
                *tables[0],
                *second,
                state.output.reshape(-1),
                state.bias,
                examples.labels.values,
                examples.labels.offsets,
                examples.weights,
                share,
                first_rate,
                last_rate,
                settings.output_lr_scale or 0.0,
                BIAS_LR_SCALE * settings.bias,
                settings.loss == "ova",
                self._negligible,
                hidden,
                step,
                scores,
            )

        return sum(ordered_map(run, np.array_split(order, self._threads), self._threads))

    def state(self) -> State:
        return self._state


@inline
def _to_errors(
    scores: Out[np.float32], labels: In[np.int32], one_vs_all: bool, negligible: float
) -> float:
    """Turn scores into probabilities less their targets, the loss's gradient. Return the loss."""
    loss = 0.0
    if one_vs_all:
        sigmoid(scores)
        for label in labels:
            scores[label] -= 1
        for error in scores:
            loss += abs(error) if abs(error) < negligible else -math.log(1.000000001 - abs(error))
    else:
        softmax(scores)
        for label in labels:
            loss -= math.log(scores[label] + 1e-30) / len(labels)
            scores[label] -= 1 / len(labels)
    return loss


@kernel
def _train(
    table: Out[np.float32],
    width: int,
    rows: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
    table2: Out[np.float32],
    width2: int,
    rows2: In[np.int32],
    weights2: In[np.float32],
    offsets2: In[np.int64],
    output: Out[np.float32],
    bias: Out[np.float32],
    labels: In[np.int32],
    label_offsets: In[np.int64],
    example_weights: In[np.float32],
    order: In[np.int64],
    first_rate: float,
    last_rate: float,
    output_scale: float,
    bias_scale: float,
    one_vs_all: bool,
    negligible: float,
    hidden: Out[np.float32],
    step: Out[np.float32],
    scores: Out[np.float32],
) -> float:
    """A model with one table gives `width2` as 0."""
    parts = (
        (table, table.view(np.uint8), width, 0, rows, weights, offsets),
        (table2, table2.view(np.uint8), width2, width, rows2, weights2, offsets2),
    )
    part_count, dim, loss = 2 if width2 else 1, width + width2, 0.0
    for n in range(len(order)):
        example = order[n]
        if n + 2 < len(order):
            simd.prefetch(offsets, order[n + 2])
            simd.prefetch(rows, offsets[order[n + 1]])
            simd.prefetch(weights, offsets[order[n + 1]])

        for j in range(dim):
            hidden[j] = step[j] = 0
        for part in range(part_count):
            _, data, size, to, ids, scales, bounds = parts[part]
            add_rows(
                hidden, to, data, False, size, ids, scales, bounds[example], bounds[example + 1]
            )
        for label in range(len(scores)):
            scores[label] = bias[label] + dot(output, label * dim, hidden, dim)
        own_labels = labels[label_offsets[example] : label_offsets[example + 1]]
        loss += example_weights[example] * _to_errors(scores, own_labels, one_vs_all, negligible)

        rate = (first_rate + (last_rate - first_rate) * n / len(order)) * example_weights[example]
        moved = False
        for label in range(len(scores)):
            if abs(scores[label]) > negligible:
                change, moved = -rate * scores[label], True
                add_scaled(step, 0, change, output, label * dim, dim)
                if output_scale:
                    add_scaled(output, label * dim, change * output_scale, hidden, 0, dim)
                bias[label] += change * bias_scale
        for part in range(part_count if moved else 0):
            cells, _, size, to, ids, scales, bounds = parts[part]
            for i in range(bounds[example], bounds[example + 1]):
                add_scaled(cells, ids[i] * size, scales[i], step, to, size)
    return loss
