"""The one training loop: it shuffles, sets the rate and hands the engine a chunk at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fasttext_app.config import Training
from fasttext_app.engines.interface import Engine, Examples
from fasttext_app.errors import UserError


@dataclass(frozen=True)
class Progress:
    done: int  # Examples so far, over all epochs.
    total: int
    epoch: int  # From 1.
    loss: float  # The mean over this epoch so far.
    rate: float


Observer = Callable[[Progress], None]


def run_epochs(
    engine: Engine, examples: Examples, settings: Training, chunk: int, observe: Observer | None
) -> Iterator[int]:
    """Train as the rate falls linearly to zero, yielding each epoch's number as it ends."""
    assert settings.epochs and settings.lr
    done, total = 0, settings.epochs * len(examples)
    for epoch in range(1, settings.epochs + 1):
        order = np.random.default_rng([settings.seed, epoch]).permutation(len(examples))
        loss = 0.0
        for start in range(0, len(order), chunk):
            part = order[start : start + chunk]
            first_rate, rate = (settings.lr * (1 - at / total) for at in (done, done + len(part)))
            loss += engine.train(examples, part, first_rate, rate)
            if not math.isfinite(loss):
                raise diverged(settings)
            done += len(part)
            if observe:
                observe(Progress(done, total, epoch, loss / (start + len(part)), rate))
        yield epoch


def diverged(settings: Training) -> UserError:
    return UserError(
        f"Training diverged: the loss or the weights are no longer finite at lr = {settings.lr:g}. "
        "Lower --lr tenfold, or leave it out."
    )
