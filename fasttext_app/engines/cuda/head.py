"""The linear layer's kernels: the loss with its gradient, and the step for a dense gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fasttext_app.engines.cuda.adagrad import step_rows
from fasttext_app.engines.cuda.tiles import OPTIONS, DeviceBags, cells_of, kernel, tiling
from fasttext_app.tasks.losses import CROSS_ENTROPY, MODIFIED_HUBER, SQUARED_ERROR

_LABELS_AT_ONCE = 256


def correct_scores(
    scores: Tensor, labels: DeviceBags, candidates: Tensor, corrections: Tensor
) -> None:
    """Add to each candidate's scores its correction, except for the texts that have that label."""
    texts, count = scores.shape
    _correct_scores[texts, triton.cdiv(count, _LABELS_AT_ONCE)](
        *(scores, labels.rows, labels.starts, labels.stops, candidates, corrections),
        *(count, _LABELS_AT_ONCE),
        **OPTIONS,
    )


def score_errors(
    scores: Tensor,
    labels: DeviceBags,
    probabilities: Tensor | None,
    objective: int,
    losses: Tensor,
    candidates: Tensor | None = None,
) -> Tensor:
    """The loss's gradient, texts × labels. Each text's loss is added to its cell of `losses`.

    The weights of `labels` are those of the texts, one each. `probabilities` is beside the labels.
    `candidates` are the labels that the columns stand for, if not all are scored.
    """
    errors = torch.empty_like(scores)
    (texts, count) = scores.shape
    _score_errors[(texts,)](
        scores,
        *labels[:4],
        probabilities,
        candidates,
        errors,
        losses,
        count,
        objective != CROSS_ENTROPY,
        objective == MODIFIED_HUBER,
        objective == SQUARED_ERROR,
        _LABELS_AT_ONCE,
        **OPTIONS,
    )
    return errors


def dense_step(
    matrix: Tensor,
    squares: Tensor | None,
    gradient: Tensor,
    scale: float,
    rate: Tensor,
    rows: Tensor | None = None,
) -> None:
    """Step against `scale × gradient`, by Adagrad if there are `squares`, else by SGD.

    The gradient is of every row, or of the distinct `rows`, among which -1 stands for none.
    """
    tile = tiling(matrix.shape[1])
    count = len(gradient)
    programs = triton.cdiv(count, tile["ROWS"])
    _dense_step[(programs,)](matrix, squares, rate, gradient, rows, float(scale), count, **tile)


@kernel
def _correct_scores(
    scores: tl.tensor,
    labels: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    candidates: tl.tensor,
    corrections: tl.tensor,
    count: tl.tensor,
    LABELS: tl.constexpr,
) -> None:
    text = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * LABELS + tl.arange(0, LABELS)
    label = tl.load(candidates + column, column < count, -1)
    correction = tl.load(corrections + column, column < count, 0.0)
    for i in range(tl.load(starts + text), tl.load(stops + text)):
        correction = tl.where(label == tl.load(labels + i), 0.0, correction)
    # No other program has these cells, and each is read and written by one thread.
    cells = scores + text * count + column
    tl.store(cells, tl.load(cells, column < count) + correction, column < count)


@triton.jit
def _softmax_terms(scores: tl.tensor, count: tl.tensor, LABELS: tl.constexpr) -> tuple:
    """Log-sum-exp in two terms: the maximum, and log Σ exp(score - maximum)."""
    columns = tl.arange(0, LABELS)
    peaks = tl.full((LABELS,), -float("inf"), tl.float32)
    for at in range(0, count, LABELS):
        score = tl.load(scores + at + columns, at + columns < count, -float("inf"))
        peaks = tl.maximum(peaks, score)
    max_score = tl.max(peaks, axis=0)
    mass = tl.zeros((LABELS,), tl.float32)
    for at in range(0, count, LABELS):
        score = tl.load(scores + at + columns, at + columns < count, -float("inf"))
        mass += tl.exp(score - max_score)
    return max_score, tl.log(tl.sum(mass, axis=0))


@kernel
def _score_errors(
    scores: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    probabilities: tl.tensor,
    candidates: tl.tensor,
    errors: tl.tensor,
    losses: tl.tensor,
    count: tl.tensor,
    ONE_VS_ALL: tl.constexpr,
    MARGIN: tl.constexpr,
    SQUARED: tl.constexpr,
    LABELS: tl.constexpr,
) -> None:
    text = tl.program_id(0).to(tl.int64)
    start = tl.load(starts + text)
    stop = tl.load(stops + text)
    weight = tl.load(weights + text)
    if not ONE_VS_ALL:
        max_score, log_mass = _softmax_terms(scores + text * count, count, LABELS)
        total = tl.maximum(stop - start, 1).to(tl.float32)
        if probabilities is not None:
            total = 0.0
            for i in range(start, stop):
                total += tl.load(probabilities + i)
            weight = tl.where(total > 0, weight, 0.0)
            total = tl.where(total > 0, total, 1.0)
    loss = tl.zeros((LABELS,), tl.float32)
    for at in range(0, count, LABELS):
        column = at + tl.arange(0, LABELS)
        real = column < count
        label = column if candidates is None else tl.load(candidates + column, real, -1)
        score = tl.load(scores + text * count + column, real, 0.0)
        target = tl.zeros((LABELS,), tl.float32)
        for i in range(start, stop):
            share = 1.0 if probabilities is None else tl.load(probabilities + i)
            target = tl.where(label == tl.load(labels + i), share, target)
        if MARGIN:
            probability = tl.minimum(tl.maximum(score / 4 + 0.5, 0.0), 1.0)
            terms = 2 * probability * (score / 2 + 1 - probability) - target * score
        elif SQUARED:
            probability = score
            terms = (score - target) * (score - target) / 2
        elif ONE_VS_ALL:
            probability = tl.sigmoid(score)
            terms = tl.maximum(score, 0.0) - target * score + tl.log(1 + tl.exp(-tl.abs(score)))
        else:
            target /= total
            log_probability = tl.where(real, score - max_score - log_mass, 0.0)
            probability = tl.exp(log_probability)
            terms = -target * log_probability
        loss += tl.where(real, terms, 0.0)
        # A text has one program, and its own row of `errors`.
        tl.store(errors + text * count + column, weight * (probability - target), real)
    # The cell is this text's alone. An atomic has one thread add to it, not each warp.
    tl.atomic_add(losses + text, weight * tl.sum(loss, axis=0), sem="relaxed")


@kernel
def _dense_step(
    matrix: tl.tensor,
    squares: tl.tensor,
    rate: tl.tensor,
    gradients: tl.tensor,
    rows: tl.tensor,
    scale: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)  # No other program has these.
    real = row < count
    cells, inside = cells_of(gradients, row, real, WIDTH, COLUMNS)
    gradient = scale * tl.load(cells, inside, 0.0)
    if rows is not None:
        row = tl.load(rows + row, real, -1)
        real = row >= 0
    if squares is None:
        cells, inside = cells_of(matrix, row, real, WIDTH, COLUMNS)
        tl.atomic_add(cells, -tl.load(rate) * gradient, inside, sem="relaxed")
    else:
        squared_lengths = tl.sum(gradient * gradient, axis=1)
        step_rows(matrix, squares, rate, row, real, gradient, squared_lengths, WIDTH, COLUMNS)
