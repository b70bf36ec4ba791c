"""Rising functions from scores to logits, fitted so that probabilities mean what they say."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.model.head import MAX_ODDS, ODDS_CEILING

_BINS = 1000
_GUESSES = 2
_MIN_SCALE = 0.02
_MAX_SCALE = 50.0
_BEST_LABEL_WEIGHT = 6  # People act on a text's best label, which the others would outnumber.
_KNEES = 0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5  # As quantiles of the best labels' scores.
_BEND_GAIN = 5 * _BEST_LABEL_WEIGHT  # The log-likelihood that a bend must add.


class Scaling(NamedTuple):
    """The scores times `scale` plus `shift`, and then bent as `Head.bend` says."""

    scale: float = 1.0
    shift: float = 0.0
    knee: float = 0.0
    slope: float = 0.0


def fit_temperature(
    scores: NDArray[np.float32], truth: NDArray[np.bool_], spans: np.ndarray | None = None
) -> Scaling:
    """Temperature scaling: bisect until the best label's mean probability is the accuracy.

    `spans` has the number of labels that each column stands for, if that is not one.
    """
    if spans is None:
        spans = np.ones(scores.shape[1], np.float32)
    gaps = scores - scores.max(axis=1, keepdims=True)
    correct = np.take_along_axis(truth, scores.argmax(axis=1)[:, None], 1).sum()
    # As if a few more texts had been guessed at random, so few examples never give certainty.
    chance = 1 / spans.sum()
    accuracy = (correct + _GUESSES * chance) / (len(scores) + _GUESSES)
    low, high = _MIN_SCALE, _MAX_SCALE
    powers = np.empty_like(gaps)
    for _ in range(16):
        scale = (low * high) ** 0.5
        np.exp(np.multiply(gaps, np.float32(scale), out=powers), out=powers)
        confidence = (1 / (powers @ spans)).mean()
        low, high = (scale, high) if confidence < accuracy else (low, scale)
    return Scaling(scale)


def fit_platt(scores: NDArray[np.float32], truth: NDArray[np.bool_]) -> Scaling:
    """Platt scaling for all labels at once, with a steeper line below a knee if that fits better.

    A high score says less than a line through the low ones would claim. With many labels, one line
    makes either the best label too sure or the others too likely.
    """
    edges = np.histogram_bin_edges(scores, _BINS)
    best = np.arange(len(scores)), scores.argmax(axis=1)

    def counts(of_all: np.ndarray, of_best: np.ndarray) -> np.ndarray:
        each = [np.histogram(part, _BINS, (edges[0], edges[-1]))[0] for part in (of_all, of_best)]
        return each[0] + (_BEST_LABEL_WEIGHT - 1) * each[1]

    all_ = counts(scores, scores[best])
    true = counts(scores[truth], scores[best][truth[best]])
    yes = truth.sum()
    no = truth.size - truth.sum()
    targets = true * (yes + 1) / (yes + 2) + (all_ - true) / (no + 2)
    middles = (edges[1:] + edges[:-1]).astype(float) / 2
    ones = np.ones(_BINS)
    (scale, shift), loss = _logistic_regression(np.stack([middles, ones], axis=1), all_, targets)
    found = Scaling(scale, shift)
    if scale <= 0:  # The scores say nothing. They keep their order, near the base rate.
        base_rate = np.log((yes + 1) / (no + 1))
        found = Scaling(_MIN_SCALE, float(base_rate - _MIN_SCALE * scores.mean()))
    loss -= _BEND_GAIN
    for knee in np.quantile(scores[best], _KNEES).tolist():
        inputs = np.stack([middles, ones, np.minimum(middles - knee, 0)], axis=1)
        (scale, shift, steeper), bent_loss = _logistic_regression(inputs, all_, targets)
        if bent_loss < loss and 0 < steeper < 100 * scale:
            found = Scaling(scale, shift, scale * knee + shift, steeper / scale)
            loss = bent_loss
    return found


def fit_odds(shares: NDArray[np.float32], truth: NDArray[np.bool_]) -> tuple[float, float] | None:
    """`Head.odds`, from each text's likeliest labels in falling order. `None` if none fits."""
    shares = shares.astype(float).clip(1e-30)
    yes = truth.sum()
    no = (~truth).sum()
    inputs = np.stack([np.log(shares / (ODDS_CEILING - shares)).ravel(), np.ones(truth.size)], 1)
    counts = np.tile(np.where(np.arange(truth.shape[1]), 1, _BEST_LABEL_WEIGHT), len(truth))
    targets = counts * np.where(truth.ravel(), (yes + 1) / (yes + 2), 1 / (no + 2))
    (power, shift), _ = _logistic_regression(inputs, counts, targets)
    fits = 0.01 < power <= MAX_ODDS[0] and abs(shift) < np.log(MAX_ODDS[1])
    return (power, float(np.exp(shift))) if fits else None


def _logistic_regression(
    inputs: np.ndarray, counts: np.ndarray, targets: np.ndarray
) -> tuple[list[float], float]:
    """The weights and the loss, by Newton's method. The second input is the constant."""
    fit = np.zeros(inputs.shape[1])
    fit[1] = np.log((targets.sum() + 1) / (counts.sum() - targets.sum() + 1))
    for _ in range(100):
        chance = (1 + np.tanh(inputs @ fit / 2)) / 2
        curvature = inputs.T * (counts * chance * (1 - chance)) @ inputs + 1e-6 * np.eye(len(fit))
        step = np.linalg.solve(curvature, inputs.T @ (counts * chance - targets))
        largest = np.abs(inputs @ step).max()
        fit -= step / max(1, largest / 4)
        if largest < 1e-6:
            break
    logits = inputs @ fit
    return fit.tolist(), float((counts * np.logaddexp(0, logits) - targets * logits).sum())
