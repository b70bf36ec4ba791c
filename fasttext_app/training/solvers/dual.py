"""Dual coordinate descent, which converges to a linear SVM for each label or to ridge regression.

For each output it minimises

    sum over rows r of table[r]² / step[r]  +  (bias - its start)² / BIAS_STEP
        + sum over examples i of weight[i] × (target[i] - score[i])² / PENALTY

A label's target is -2 or 2, and a score beyond it has no loss. That is the squared hinge. A soft
target lies between the two, and has a loss on both sides, as a regression's value does.

The minimum is `table = step × bags.T @ duals`, with one dual for each example and output. A pass
sets each example's duals to their best values, given all the others (Hsieh et al. 2008).

Threads take labels, not examples, so the result does not depend on them.
"""

import logging
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training, filled
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.engines.interface import Examples
from fasttext_app.errors import UserError, option
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.linear import (
    CACHE_LINE,
    add_rows,
    add_to_rows,
    aligned_zeros,
    prefetch_bag,
)
from fasttext_app.native.memory import zeros
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.losses import loss_named
from fasttext_app.training import defaults
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.loader import InMemoryLoader
from fasttext_app.training.problem import Problem
from fasttext_app.training.solvers import Solution
from fasttext_app.training.validation import Validation

log = logging.getLogger(__name__)

# These two are for steps that give the average example a squared length of 1.
PENALTY = 0.125
BIAS_STEP = 0.01
MARGIN = 2.0
TOLERANCE = 0.05  # It has converged when the gradient is this share of the first pass's.
MAX_PASSES = 200
BLEND_PASSES = 5  # Later passes change few answers, and a blend trains on several folds.
# With enough examples, in all and of each label, the last two of those gained nothing on held-out
# folds. With rare labels they gained up to a point.
QUICK_BLEND_PASSES = 3
_ENOUGH_EXAMPLES = 2000
_ENOUGH_OF_A_LABEL = 20
_MAX_WHOLE_COLUMNS = 256  # Up to this width, all the outputs are solved together.
_MAX_COLUMNS = 64  # A wider table is solved in parts, which stay in the cache.
_LINE_CELLS = CACHE_LINE // 4


class _Bags(NamedTuple):
    rows: In[np.int32]
    weights: In[np.float32]
    offsets: In[np.int64]
    steps: In[np.float32]  # For each table row.
    lengths: In[np.float32]  # For each example, the sum of step × weight².
    example_weights: In[np.float32]


class _Targets(NamedTuple):
    """Each example's listed outputs and their targets."""

    outputs: In[np.int32]
    values: In[np.float32]
    offsets: In[np.int64]
    unlisted: float  # The target of any other output.
    margin: float  # A target of this size has a loss on one side only.


class _Columns(NamedTuple):
    """The outputs that are solved together."""

    table: Out[np.float32]  # Rows × columns.
    bias: Out[np.float32]
    duals: Out[np.float32]  # Examples × columns.
    first: int  # The output that the first column is for.
    outputs: int  # Any further columns are padding.


def obstacle(dataset: EncodedDataset, settings: Training, job: TrainingJob) -> str | None:
    """Why this solver cannot train the job, as the end of a sentence."""
    loss = loss_named(settings.loss)
    runtime = job.config.runtime
    if loss.sampler:
        return f"scores every label, which the {loss.name} loss does not"
    if settings.init != "zeros" or len(job.initializer.inherited_ids(dataset)):
        return "starts from a table of zeros"
    if job.settings.bags.ngram_dim:
        return "trains one table, not two"
    if (settings.dim or 0) < len(dataset.label_names):
        return f"needs a {option('dim')} of at least the number of labels"
    if runtime.steps or runtime.seconds:
        return "runs until it converges, with no limit on steps or seconds"
    if runtime.device == "cuda" or runtime.engine not in (None, "numba"):
        return "runs on the CPU, with the numba engine"
    if dataset.on_disk or job.group.size > 1:
        return "needs all the data in the memory of one process"
    return None


def solve(problem: Problem, job: TrainingJob, validation: Validation | None) -> Solution:
    """Fit the problem by dual coordinate descent.

    The result does not depend on the number of threads.
    """
    if reason := obstacle(problem.dataset, problem.settings, job):
        raise UserError(f"The dual solver {reason}. Pass {option(solver='sgd')}.")
    has_margin = loss_named(problem.settings.loss).margin is not None
    settings = defaults.for_engine(replace(problem.settings, margin=has_margin), "numba", 1)
    assert isinstance(problem.loader, InMemoryLoader)
    examples = problem.loader.examples
    state = problem.first_weights(settings)
    (table,) = state.tables
    state.output[:] = np.eye(*state.output.shape)
    bags = _weighted_bags(examples, problem.tfidf.idf, len(table))
    targets = _targets(examples.labels, has_margin)
    most_passes = _most_passes(settings, len(examples), problem.label_counts)

    spans = _column_spans(table.shape[1], len(state.bias))
    threads = min(job.threads, len(spans))
    # A narrow table for each thread. The allocator would keep one that a thread made for itself.
    idle: SimpleQueue[NDArray[np.float32]] = SimpleQueue()
    for _ in range(threads):
        idle.put(aligned_zeros(len(table), spans[0].stop).reshape(-1))

    def solve_columns(span: slice) -> int:
        whole = table[:, span]
        if whole.flags.c_contiguous:
            return solve_in(whole, span)
        scratch = idle.get()
        try:
            own = scratch[: whole.size].reshape(whole.shape)
            own.fill(0)
            passes = solve_in(own, span)
            whole[:] = own
            return passes
        finally:
            idle.put(scratch)

    def solve_in(own: NDArray[np.float32], span: slice) -> int:
        outputs = len(state.bias[span])
        bias = np.pad(state.bias[span], (0, own.shape[1] - outputs))
        duals = zeros(len(examples) * own.shape[1], np.float32)
        columns = _Columns(own.reshape(-1), bias, duals, span.start, outputs)
        passes = _converge(bags, targets, columns, settings, most_passes)
        state.bias[span] = bias[:outputs]
        return passes

    passes = max(ordered_map(solve_columns, spans, threads))
    if not job.quiet:
        log.info(f"The dual solver took {passes} passes over {len(examples):,} examples.")
    runtime = filled(job.config.runtime, device="cpu", engine="numba", threads=threads)
    return Solution(problem.model(state, settings, in_place=True), runtime, passes)


def _weighted_bags(examples: Examples, idf: NDArray[np.float32], row_count: int) -> _Bags:
    """A row's step is 1 / idf, so this solver leans less on rare ids than SGD does.

    The two then make different mistakes, which is what a blend gains by.
    """
    (bags,) = examples.bags
    steps = np.ones(row_count, np.float32)
    if len(idf):
        steps[: len(idf)] = idf.mean() / idf
    lengths = np.empty(len(bags), np.float32)
    sums = np.zeros(row_count, np.float32)
    _squared_lengths(bags.values, weights_of(bags), bags.offsets, steps, sums, lengths)
    mean = np.float32(lengths.mean(dtype=np.float64) or 1)
    weights = examples.weights
    if examples.visits is not None:
        weights = (weights * examples.visits).astype(np.float32)
    return _Bags(bags.values, weights_of(bags), bags.offsets, steps / mean, lengths / mean, weights)


def _targets(labels: Ragged, has_margin: bool) -> _Targets:
    values = weights_of(labels)
    if has_margin:
        return _Targets(labels.values, MARGIN * (2 * values - 1), labels.offsets, -MARGIN, MARGIN)
    return _Targets(labels.values, values, labels.offsets, 0.0, np.inf)


def _column_spans(width: int, outputs: int) -> list[slice]:
    """Runs of about equal length, in whole cache lines."""
    if width <= _MAX_WHOLE_COLUMNS:
        return [slice(0, width)]
    count = -(-outputs // _MAX_COLUMNS)
    size = _LINE_CELLS * -(-outputs // (count * _LINE_CELLS))
    return [slice(first, min(first + size, width)) for first in range(0, outputs, size)]


def _most_passes(settings: Training, examples: int, label_counts: NDArray[np.int64]) -> int:
    if settings.solver != "blend":
        return MAX_PASSES
    if examples >= _ENOUGH_EXAMPLES and label_counts.min() >= _ENOUGH_OF_A_LABEL:
        return QUICK_BLEND_PASSES
    return BLEND_PASSES


def _converge(
    bags: _Bags, targets: _Targets, columns: _Columns, settings: Training, most: int
) -> int:
    """Make passes until the gradient is small, and return how many."""
    random = np.random.default_rng([settings.seed, 1])
    one_pass = partial(
        _descend,
        bags,
        targets,
        columns,
        BIAS_STEP if settings.bias else 0.0,
        np.zeros(len(columns.bias), np.float32),
        np.empty(len(columns.bias), np.float32),
        np.empty(np.diff(bags.offsets).max(), np.float32),
    )
    enough = TOLERANCE**2 * one_pass(random.permutation(len(bags.lengths)))
    for passes in range(2, most + 1):
        if one_pass(random.permutation(len(bags.lengths))) <= enough:
            return passes
    return most


@kernel
def _squared_lengths(
    rows: In[np.int32],
    weights: In[np.float32],
    offsets: In[np.int64],
    steps: In[np.float32],
    sums: Out[np.float32],
    lengths: Out[np.float32],
) -> None:
    """Two of a text's bags may have the same row. `sums` is zero before and after."""
    for example in range(len(lengths)):
        start, stop = np.uint64(offsets[example]), np.uint64(offsets[example + 1])
        for i in range(start, stop):
            sums[np.uint64(rows[i])] += weights[i]
        total = 0.0
        for i in range(start, stop):
            row = np.uint64(rows[i])
            total += steps[row] * sums[row] * sums[row]
            sums[row] = 0
        lengths[example] = total


@kernel
def _descend(
    bags: _Bags,
    listed: _Targets,
    columns: _Columns,
    bias_step: float,
    targets: Out[np.float32],
    changes: Out[np.float32],
    moves: Out[np.float32],
    order: In[np.int64],
) -> float:
    """One pass. Return the squared length of the gradient that it met.

    `targets`, `changes` and `moves` are scratch. `targets` must start as zeros, for any padding.
    """
    width = len(columns.bias)
    cells = columns.table.view(np.uint8)
    squares = 0.0
    for n, example in enumerate(order):
        if n + 2 < len(order):
            following = order[n + 1]
            prefetch_bag(bags.rows, bags.weights, bags.offsets, following, order[n + 2])
            for j in range(following * width, (following + 1) * width, _LINE_CELLS):
                simd.prefetch(columns.duals, j)
        start, stop = bags.offsets[example], bags.offsets[example + 1]
        scores = changes
        for j in range(width):
            scores[j] = columns.bias[j]
        add_rows(scores, 0, cells, False, width, bags.rows, bags.weights, start, stop)

        for j in range(columns.outputs):
            targets[j] = listed.unlisted
        for i in range(listed.offsets[example], listed.offsets[example + 1]):
            column = listed.outputs[i] - columns.first
            if 0 <= column < columns.outputs:
                targets[column] = listed.values[i]

        weight = bags.example_weights[example]
        curvature = np.float32(weight * (bags.lengths[example] + bias_step) + PENALTY)
        duals = columns.duals[example * width : (example + 1) * width]
        moved = np.float32(0)
        for j in range(width):
            slope = weight * (targets[j] - scores[j]) - np.float32(PENALTY) * duals[j]
            dual = duals[j] + slope / curvature
            if abs(targets[j]) >= listed.margin and dual * targets[j] < 0:
                dual = np.float32(0)
            changes[j] = dual - duals[j]
            duals[j] = dual
            columns.bias[j] += np.float32(bias_step) * changes[j]
            moved += changes[j] * changes[j]
        if moved == 0:
            continue

        squares += float(moved * curvature)
        rows = bags.rows[start:stop]
        weights = bags.weights[start:stop]
        for i in range(len(rows)):
            moves[i] = weights[i] * bags.steps[np.uint64(rows[i])]
        add_to_rows(columns.table, width, rows, moves, changes, 0, False)
    return squares
