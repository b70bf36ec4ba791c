"""The sampled softmax on the CPU: threads take batches, and step shared weights by Adagrad."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.engines.interface import BIAS_LR_SCALE, Examples, State, adagrad_sums
from fasttext_app.engines.sampling import CandidateSampler
from fasttext_app.model.lookup import sum_rows
from fasttext_app.model.tables import columns_by_table
from fasttext_app.native import simd
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import (
    CACHE_LINE,
    add_rows,
    add_scaled,
    aligned_zeros,
    dot,
    multiply,
    softmax,
)
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, take, weights_of
from fasttext_app.tasks.losses import loss_named

_MIN_ERROR = 1 / 256  # Thinning rounds a smaller error to zero or to this.
_MIN_WEIGHT = 0.1  # The same for weights, as a share of the norm of a text's weights.
_MAX_THINNING = 4  # That minimum is at most this many times the text's mean weight.
_FIXED_POINT_ONE = 2**20  # Probabilities are summed in fixed point, where this stands for 1.
_ROWS_AHEAD = 10
_PLACES_AHEAD = 32


class MinibatchEngine:
    """Trains a sampled softmax in batches.

    On one thread and without `thin`, it takes the PyTorch engine's steps.

    Most of a step's time would go on small weights and small errors. With `thin`, each of those is
    rounded to zero or to a least size, in a way that keeps their sum.
    """

    def __init__(
        self,
        state: State,
        settings: Training,
        threads: int,
        sampler: CandidateSampler,
        thin: bool = True,
    ) -> None:
        self._state = replace(state, accumulators=adagrad_sums(state, settings))
        self._settings = settings
        self._sampler = sampler
        self._thin = thin
        height = max(map(len, self._state.accumulators))
        self._places = [np.full(height, -1, np.int32) for _ in range(threads)]

    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> float:
        size = self._settings.batch_size or 1
        threads = len(self._places)
        starts = iter(range(0, len(order), size))  # Each thread takes the next.

        def run(places: NDArray[np.int32]) -> float:
            loss = 0.0
            for start in starts:
                rate = first_rate + (last_rate - first_rate) * start / len(order)
                loss += self._step(examples, order[start : start + size], rate, places)
            return loss

        return sum(ordered_map(run, self._places, threads))

    def state(self) -> State:
        return self._state

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self._state.arrays()

    def _step(
        self, examples: Examples, batch: NDArray[np.int64], rate: float, places: np.ndarray
    ) -> float:
        state = self._state
        settings = self._settings
        bags = [thinned(rows, batch) if self._thin else take(rows, batch) for rows in examples.bags]
        hidden = np.hstack([*map(sum_rows, state.tables, bags)])  # (batch, dim)
        labels = take(examples.labels, batch)
        errors, loss = self._errors(hidden, labels, examples.weights[batch], rate)
        gradients = columns_by_table(sum_rows(state.output, errors), state.tables)
        uses = [_transposed(each, places) for each in (*bags, errors)]
        gain = loss_named(settings.loss).table_gain
        bias_scale = BIAS_LR_SCALE if settings.bias else 0.0
        updates = [
            *((*update, gain) for update in zip(state.tables, uses, gradients, strict=False)),
            (state.output, uses[-1], hidden, settings.output_lr_scale or 0.0),
            (state.bias, uses[-1], np.ones((len(batch), 1), "f4"), bias_scale),
        ]
        for update, squares in zip(updates, state.accumulators, strict=True):
            matrix, (rows, texts), vectors, scale = update
            step = texts.values, weights_of(texts), texts.offsets, _aligned(vectors), scale, rate
            scratch = aligned_zeros(1, vectors.shape[1])[0]
            _adagrad_step(matrix.reshape(-1), squares, rows, *step, scratch)
        return loss

    def _errors(
        self, hidden: np.ndarray, labels: Ragged, weights: NDArray[np.float32], rate: float
    ) -> tuple[Ragged, float]:
        """Each text's labels, weighted by the loss's gradient at their scores. Then the loss."""
        candidates, corrections = self._sampler.draw(labels.values, rate)
        output = aligned_zeros(len(candidates), hidden.shape[1])
        self._state.output.take(candidates, axis=0, out=output, mode="clip")  # It is unbuffered.
        scores = np.empty(len(hidden) * len(candidates), np.float32)
        rows = np.empty(len(scores), np.int32)
        offsets = np.zeros(len(hidden) + 1, np.int64)
        layer = output.reshape(-1), self._state.bias[candidates] + corrections
        places = np.searchsorted(candidates, labels.values)
        least = _MIN_ERROR if self._thin else 0.0
        targets = places, weights_of(labels), labels.offsets, weights
        loss = _write_errors(
            _aligned(hidden),
            *layer,
            candidates,
            corrections,
            *targets,
            least,
            rows,
            scores,
            offsets,
        )
        return Ragged(rows[: offsets[-1]], offsets, scores[: offsets[-1]]), loss


def thinned(bags: Ragged, texts: NDArray[np.int64]) -> Ragged:
    """The bags of `texts`, with only some of the rows that have small weights. It is dropout."""
    offsets = offsets_of(bags.offsets[texts + 1] - bags.offsets[texts])
    rows = np.empty(offsets[-1], np.int32)
    weights = np.empty(offsets[-1], np.float32)
    _write_thinned(bags.values, weights_of(bags), bags.offsets, texts, rows, weights, offsets)
    return Ragged(rows[: offsets[-1]], offsets, weights[: offsets[-1]])


def _transposed(bags: Ragged, places: NDArray[np.int32]) -> tuple[NDArray[np.int32], Ragged]:
    """The distinct rows, and for each the bags that have it.

    `places` is scratch, which is -1 for every row before and afterwards.
    """
    size = len(bags.values)
    (rows, owners) = np.empty((2, size), np.int32)
    weights = np.empty(size, np.float32)
    starts = np.zeros(size + 1, np.int64)
    count = _write_transposed(
        bags.values, weights_of(bags), bags.offsets, places, rows, owners, weights, starts
    )
    return rows[:count], Ragged(owners, starts[: count + 1], weights)


def _aligned(matrix: np.ndarray) -> NDArray[np.float32]:
    """A flat copy."""
    copy = aligned_zeros(*matrix.shape)
    copy[:] = matrix
    return copy.reshape(-1)


@inline
def _thin(
    rows: In[np.int32],
    weights: In[np.float32],
    least: float,
    carry: int,
    kept_rows: Out[np.int32],
    kept_weights: Out[np.float32],
) -> tuple[int, int]:
    """Systematic sampling: a row is kept when its chance brings the sum past a whole number.

    Return how many are kept, and the fraction to carry. `kept_weights` may begin before `weights`
    in the same array.
    """
    total = np.uint64(carry)
    floor = np.float32(least)
    scale = np.float32(_FIXED_POINT_ONE) / floor
    for i, weight in enumerate(weights):  # The next row overwrites one that is not kept.
        at = total // np.uint64(_FIXED_POINT_ONE)
        small = abs(weight) < floor
        kept_rows[at] = rows[i]
        kept_weights[at] = math.copysign(floor, weight) if small else weight
        total += np.uint64(np.int32(abs(weight) * scale if small else np.float32(_FIXED_POINT_ONE)))
    return divmod(int(np.int64(total)), _FIXED_POINT_ONE)


@kernel
def _write_thinned(
    rows: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
    texts: In[np.int64],
    kept_rows: Out[np.int32],
    kept_weights: Out[np.float32],
    kept_offsets: Out[np.int64],
) -> None:
    """Thin each text's bag.

    A text starts with the last one's carry, so what it keeps changes with every shuffle.
    """
    used = carry = 0
    for n, text in enumerate(texts):
        ids = rows[offsets[text] : offsets[text + 1]]
        own = weights[offsets[text] : offsets[text + 1]]
        total = np.float32(0)
        for weight in own:
            total += abs(weight)
        if total:
            length = math.sqrt(dot(own, 0, own, len(own)))
            least = min(_MIN_WEIGHT * length, float(_MAX_THINNING * total / len(own)))
            count, carry = _thin(ids, own, least, carry, kept_rows[used:], kept_weights[used:])
            used += count
        kept_offsets[n + 1] = used


@kernel
def _write_errors(
    hidden: In[np.float32],
    output: In[np.float32],
    bias: In[np.float32],
    candidates: In[np.int32],
    corrections: In[np.float32],
    places: In[np.int64],
    targets: In[np.float32],
    place_offsets: In[np.int64],
    example_weights: In[np.float32],
    least: float,
    rows: Out[np.int32],
    errors: Out[np.float32],
    offsets: Out[np.int64],
) -> float:
    """Write the thinned gradient of the loss at each text's scores.

    `output` and `bias` are the candidates', and `places` are the texts' labels among them.

    `bias` includes the corrections. `errors` first holds every score. Return the loss.
    """
    count = len(candidates)
    used = 0
    loss = 0.0
    carry = 0
    multiply(errors, output, hidden, bias)
    for text, weight in enumerate(example_weights):
        scores = errors[text * count : (text + 1) * count]
        total = 0.0
        for i in range(place_offsets[text], place_offsets[text + 1]):
            scores[places[i]] -= corrections[places[i]]
            total += targets[i]
        if total:
            softmax(scores)
            for i in range(place_offsets[text], place_offsets[text + 1]):
                loss -= weight * targets[i] / total * math.log(scores[places[i]] + 1e-30)
                scores[places[i]] -= targets[i] / total
            kept = errors[used:]
            size, carry = _thin(candidates, scores, least, carry, rows[used:], kept)
            for i in range(size):
                kept[i] *= weight
            used += size
        offsets[text + 1] = used
    return loss


@kernel
def _write_transposed(
    rows: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
    places: Out[np.int32],
    distinct: Out[np.int32],
    bags: Out[np.int32],
    bag_weights: Out[np.float32],
    starts: Out[np.int64],
) -> int:
    """A counting sort. `starts` is all zero. Return the number of distinct rows."""
    count = 0
    for i, row in enumerate(rows):
        simd.prefetch(places, rows[min(i + _PLACES_AHEAD, len(rows) - 1)])
        is_new = places[row] < 0
        places[row] = place = simd.choose(is_new, count, np.int64(places[row]))
        distinct[place] = row
        starts[place] += 1
        count += is_new
    for place in range(count):
        starts[place + 1] += starts[place]
    for bag in range(len(offsets) - 1):
        for i in range(offsets[bag], offsets[bag + 1]):
            place = places[rows[i]]
            starts[place] = at = starts[place] - 1
            bags[at] = bag
            bag_weights[at] = weights[i]
    for row in distinct[:count]:
        places[row] = -1
    return count


@kernel
def _adagrad_step(
    matrix: Out[np.float32],
    squares: Out[np.float32],
    rows: In[np.int32],
    texts: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
    vectors: In[np.float32],
    scale: float,
    rate: float,
    gradient: Out[np.float32],
) -> None:
    """Take a row-wise Adagrad step for each of `rows`.

    Each row's gradient is `scale` times the weighted sum of its texts' vectors.
    """
    width = len(gradient)
    data = vectors.view(np.uint8)
    for n, row in enumerate(rows):
        coming = rows[min(n + _ROWS_AHEAD, len(rows) - 1)]
        simd.prefetch(squares, coming)
        for j in range(0, width, CACHE_LINE // 4):
            simd.prefetch_far(matrix, coming * width + j)
        for j in range(width):
            gradient[j] = 0
        if offsets[n + 1] - offsets[n] < 3:  # Most rows. `add_rows` takes four at a time.
            for i in range(offsets[n], offsets[n + 1]):
                add_scaled(gradient, 0, weights[i], vectors, texts[i] * width, width)
        else:
            add_rows(gradient, 0, data, False, width, texts, weights, offsets[n], offsets[n + 1])
        squares[row] = total = squares[row] + scale * scale * dot(gradient, 0, gradient, width)
        add_scaled(matrix, row * width, -rate * scale / math.sqrt(1 + total), gradient, 0, width)
