"""Hogwild SGD: one step per example, on threads that share the tables without locks.

Threads take 32 examples at a time from one counter. With equal shares they wait for the slower
core.

Half of the threads learn on a copy of a small output, because writes to one copy can double the
time. Two copies cost about 0.3 point of P@1 on validation splits, and more copies cost more.

Where the output is large and learns slowly, a thread scores eight examples in one pass over it, and
then takes their steps. An output that learns at fastText's rate would diverge on those stale
scores.

The kernels take a pair of tables. A kernel cannot take a list, and no setting makes a third table.
"""

import math
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.engines.interface import BIAS_LR_SCALE, Examples, State, objective_of
from fasttext_app.engines.sampling import Sampler
from fasttext_app.native import integers, simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import (
    add_rows,
    add_scaled,
    add_to_rows,
    dot,
    multiply,
    prefetch_bag,
    sigmoid,
    softmax,
)
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.losses import (
    BINARY_CROSS_ENTROPY,
    CROSS_ENTROPY,
    MODIFIED_HUBER,
    SQUARED_ERROR,
)

NEGLIGIBLE_ERROR = 1e-3  # A label whose probability is this near its target takes no step.
# A softmax skips the step when the true label's error is under this times `NEGLIGIBLE_ERROR`, that
# is when its probability is over 0.98.
_SKIP_FACTOR = 20

_EXAMPLES_PER_TURN = 32  # The examples that a thread takes from the queue at a time.
# An output with at most this `output_lr_scale` may be read slightly stale.
_MAX_STALE_OUTPUT_SCALE = 0.05
_SMALL_OUTPUT_BYTES = 2**19  # A larger output leaves a core's own cache, and is slow to merge.
_TINY_OUTPUT_BYTES = 2**16  # A larger output does not fit in the L1 cache.
# The examples that one pass over a large output scores. It must divide `_EXAMPLES_PER_TURN`.
_GROUP_SIZE = 8
# The share of the two copies' summed updates that is applied. They are similar, so the whole sum
# would overshoot.
_MERGE_SCALE = 0.75
_EVERY_ROW = Ragged(np.empty(0, np.int32), [0])
_NO_PROBABILITIES = np.empty(0, np.float32)  # Hard labels have no probabilities.


class _Table(NamedTuple):
    """A table, and every example's weighted rows of it."""

    cells: Out[np.float32]
    width: int
    first_column: int  # Where the table's sums start in the text's vector.
    rows: In[np.int32]
    weights: In[np.float32]
    offsets: In[np.int64]


class _Head(NamedTuple):
    output: Out[np.float32]
    bias: Out[np.float32]


class _Targets(NamedTuple):
    """The targets and weights of the examples.

    A sampled loss lists for each step the output rows that are `scored`.

    Its `labels` are the places in that list whose target is 1. Under any other loss every row is
    scored, and labels go by example.
    """

    scored: In[np.int32]
    scored_offsets: In[np.int64]
    labels: In[np.int32]
    probabilities: In[np.float32]  # Beside `labels`, or empty.
    label_offsets: In[np.int64]
    example_weights: In[np.float32]


class _Queue(NamedTuple):
    """The examples to train on, shared between threads.

    Threads take a few examples at a time, so that none waits for a slower one.
    """

    order: In[np.int64]
    taken: Out[np.int64]  # One number.


class _Learning(NamedTuple):
    first_rate: float
    last_rate: float
    output_scale: float
    bias_scale: float
    objective: int
    negligible: float
    is_shared: bool  # Other threads take steps too.


class _Scratch(NamedTuple):
    step: Out[np.float32]
    hidden: Out[np.float32]  # The vectors of a group of examples.
    scores: Out[np.float32]  # The group's scores.
    places: Out[np.int32]  # Of the errors that take a step, among one example's scores.


class CpuEngine:
    def __init__(
        self,
        state: State,
        settings: Training,
        threads: int,
        sampler: Sampler | None = None,
        negligible: float = NEGLIGIBLE_ERROR,
    ) -> None:
        self._state = state
        self._settings = settings
        self._sampler = sampler
        self._threads = threads
        self._negligible = negligible

    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> float:
        """Take one step for each example in `order`, and return the total loss.

        Every step reads the whole output, so threads that write to one hold each other up.

        Where it learns slowly, half of them learn on a copy, and the changes are merged afterwards.
        More copies would drift apart enough to cost accuracy.
        """
        state = self._state
        scale = self._settings.output_lr_scale or 0.0
        shared = state.output, state.bias
        # An output that learns quickly would overshoot if steps read stale weights.
        may_lag = scale <= _MAX_STALE_OUTPUT_SCALE and not self._sampler
        small = state.output.nbytes <= _SMALL_OUTPUT_BYTES
        apart = may_lag and small and scale > 0 and self._threads > 1
        group = _GROUP_SIZE if may_lag and _groups_pay(state.output, examples) else 1
        before = deepcopy(shared) if apart else shared
        other = deepcopy(shared) if apart else shared
        queues = [_Queue(order, np.zeros(1, np.int64))] * self._threads
        if self._sampler:  # Each thread draws for a share of its own.
            shares = np.array_split(order, self._threads)
            queues = [_Queue(share, np.zeros(1, np.int64)) for share in shares]

        def run(thread: int) -> float:
            head = other if thread % 2 else shared
            return self._steps(examples, queues[thread], first_rate, last_rate, group, *head)

        loss = sum(ordered_map(run, range(self._threads), self._threads))
        if apart and math.isfinite(loss):
            for array, old, new in zip(shared, before, other, strict=True):
                array[:] = old + _MERGE_SCALE * (array + new - 2 * old)
        return loss

    def state(self) -> State:
        return self._state

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self._state.arrays()

    def _steps(
        self,
        examples: Examples,
        queue: _Queue,
        first_rate: float,
        last_rate: float,
        group: int,
        output: NDArray[np.float32],
        bias: NDArray[np.float32],
    ) -> float:
        settings = self._settings
        label_count, width = output.shape
        scored = _EVERY_ROW
        labels = examples.labels
        if self._sampler:
            scored, labels = self._sampler.draw(labels, queue.order, first_rate)
        targets = _Targets(
            scored.values,
            scored.offsets,
            labels.values,
            _NO_PROBABILITIES if labels.weights is None else labels.weights,
            labels.offsets,
            examples.weights,
        )
        learning = _Learning(
            first_rate,
            last_rate,
            settings.output_lr_scale or 0.0,
            BIAS_LR_SCALE if settings.bias else 0.0,
            objective_of(settings),
            self._negligible,
            self._threads > 1,
        )
        scores_size = max(group * label_count, settings.negatives + 1)
        cells = np.empty((1 + group) * width + scores_size + 64, np.float32)
        unshared = cells[32:-32]  # No other thread writes to these cache lines.
        step, hidden, scores = np.split(unshared, [width, (1 + group) * width])
        scratch = _Scratch(step, hidden, scores, np.empty(scores_size + 32, np.int32))
        head = _Head(output.reshape(-1), bias)
        return _train(*self._table_pair(examples), head, targets, queue, learning, scratch)

    def _table_pair(self, examples: Examples) -> tuple[_Table, _Table]:
        """A kernel cannot take a list, so a lone table is paired with one of no width."""
        tables = []
        column = 0
        for table, bags in zip(self._state.tables, examples.bags, strict=True):
            rows = bags.values, weights_of(bags), bags.offsets
            tables.append(_Table(table.reshape(-1), table.shape[1], column, *rows))
            column += table.shape[1]
        first, second = tables if len(tables) > 1 else (tables[0], tables[0]._replace(width=0))
        return first, second


def _groups_pay(output: NDArray[np.float32], examples: Examples) -> bool:
    """Whether reading the output is much of a step's work."""
    if output.nbytes > _SMALL_OUTPUT_BYTES:
        return True
    rows_per_example = sum(len(bags.values) for bags in examples.bags) / len(examples)
    return output.nbytes > _TINY_OUTPUT_BYTES and len(output) > _GROUP_SIZE * rows_per_example


@inline
def _to_errors(
    scores: Out[np.float32],
    listed: In[np.int32],
    soft: In[np.float32],
    objective: int,
    negligible: float,
) -> float:
    """Turn scores into probabilities less their targets, the loss's gradient. Return the loss.

    With `soft` targets, every target is first taken to be 0, and then corrected.
    """
    loss = 0.0
    labels = listed[len(soft) :]
    if objective == MODIFIED_HUBER:
        for i, target in enumerate(soft):  # The loss for yes is the loss for no, less the score.
            loss -= target * scores[listed[i]]
        for label in labels:  # With these scores negated, every target is 0.
            scores[label] = -scores[label]
        for i in range(len(scores)):
            excess = scores[i] / np.float32(4) + np.float32(0.5)
            scores[i] = error = min(max(excess, np.float32(0)), np.float32(1))
            loss += 2 * error * (2 * excess - error)
        for label in labels:
            scores[label] = -scores[label]
    elif objective == SQUARED_ERROR:
        scores[0] -= soft[0] if len(soft) else 1
        return scores[0] * scores[0] / 2
    elif objective == BINARY_CROSS_ENTROPY:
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
    total = 1.0
    if len(soft) and objective == CROSS_ENTROPY:
        total = 0.0
        for target in soft:
            total += target
        if not total:
            for i in range(len(scores)):
                scores[i] = 0
            return 0.0
    for i, target in enumerate(soft):
        probability = scores[listed[i]]
        scores[listed[i]] -= target / total
        if objective == CROSS_ENTROPY:
            loss -= target / total * math.log(probability + 1e-30)
        elif objective == BINARY_CROSS_ENTROPY:
            loss += target * math.log((1.000000001 - probability) / (probability + 1e-9))
    return loss


@inline
def _list_wrong(errors: In[np.float32], negligible: float, places: Out[np.int32]) -> int:
    """List the places of the errors that are not negligible, and say how many.

    `places` needs a vector's room to spare.
    """
    # Without their signs, floats are in the order of their bits.
    least = np.float32(negligible).view(np.int32)
    whole = len(errors) - len(errors) % integers.WIDTH
    count = 0
    for at in range(0, whole, integers.WIDTH):
        is_beyond = integers.load(errors, at) & 0x7FFFFFFF > least
        count = integers.append(places, count, integers.lane_numbers() + at, is_beyond)
    for at in range(whole, len(errors)):
        places[count] = at
        count += abs(errors[at]) > negligible
    return count


@kernel
def _train(
    first_table: _Table,
    second_table: _Table,
    head: _Head,
    targets: _Targets,
    queue: _Queue,
    learning: _Learning,
    scratch: _Scratch,
) -> float:
    """Take steps until the queue is empty. Return the total loss."""
    tables = first_table, second_table
    table_count = 2 if second_table.width else 1
    dim = first_table.width + second_table.width
    output, bias = head
    order = queue.order
    step = scratch.step
    scored = targets.scored
    objective = learning.objective
    negligible = learning.negligible
    sampled = len(targets.scored_offsets) > 1
    group = len(scratch.hidden) // dim
    loss = 0.0
    n = -1
    while True:
        n = n + 1 if (n + 1) % _EXAMPLES_PER_TURN else simd.advance(queue.taken, _EXAMPLES_PER_TURN)
        if n >= len(order):
            return loss
        example = order[n]
        member = n & (group - 1)
        if n + 2 < len(order):
            bags = first_table.rows, first_table.weights, first_table.offsets
            prefetch_bag(*bags, order[n + 1], order[n + 2])

        if not member:
            members = order[n : n + group]
            vectors = scratch.hidden[: len(members) * dim]
            for j in range(len(vectors)):
                vectors[j] = 0
            for m, text in enumerate(members):
                for number in range(table_count):
                    cells, width, column, rows, weights, offsets = tables[number]
                    data = cells.view(np.uint8)
                    start, stop = offsets[text], offsets[text + 1]
                    add_rows(
                        vectors, m * dim + column, data, False, width, rows, weights, start, stop
                    )
            if not sampled:
                multiply(scratch.scores, output, vectors, bias)
        hidden = scratch.hidden[member * dim : (member + 1) * dim]
        first, target = (targets.scored_offsets[n], n) if sampled else (0, example)
        count = targets.scored_offsets[n + 1] - first if sampled else len(bias)
        scores = scratch.scores[member * count : (member + 1) * count]
        if sampled:
            for i in range(len(scores)):
                label = scored[first + i]
                scores[i] = bias[label] + dot(output, label * dim, hidden, dim)
        start, stop = targets.label_offsets[target], targets.label_offsets[target + 1]
        positives = targets.labels[start:stop]
        soft = targets.probabilities[start:stop]
        weight = targets.example_weights[example]
        loss += weight * _to_errors(scores, positives, soft, objective, negligible)

        decay = (learning.last_rate - learning.first_rate) * n / len(order)
        rate = (learning.first_rate + decay) * weight
        one_label = objective == CROSS_ENTROPY and len(positives) == 1
        if one_label and -scores[positives[0]] < _SKIP_FACTOR * negligible:
            continue
        wrong = scratch.places[: _list_wrong(scores, negligible, scratch.places)]
        for j in range(dim):
            step[j] = 0
        for i in wrong:
            label = scored[first + i] if sampled else i
            change = -rate * scores[i]
            add_scaled(step, 0, change, output, label * dim, dim)
            if learning.output_scale:
                add_scaled(output, label * dim, change * learning.output_scale, hidden, 0, dim)
            bias[label] += change * learning.bias_scale
        if len(wrong):
            for number in range(table_count):
                cells, width, column, rows, weights, offsets = tables[number]
                start, stop = offsets[example], offsets[example + 1]
                rows = rows[start:stop]
                weights = weights[start:stop]
                add_to_rows(cells, width, rows, weights, step, column, learning.is_shared)
