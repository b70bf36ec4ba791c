"""The one training loop: it shuffles, sets the rate and hands the engine a chunk at a time."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import SupportsFloat, TypeVar

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.engines.interface import Engine, Examples
from fasttext_app.errors import UserError

Item = TypeVar("Item")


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
    count, total, lr = len(examples), settings.epochs * len(examples), settings.lr

    def rate(done: int) -> float:
        return lr * (1 - done / total)

    def chunks(order: NDArray[np.int64], earlier: int) -> Iterator[tuple[int, SupportsFloat]]:
        for start in range(0, count, chunk):
            stop = min(start + chunk, count)
            rates = rate(earlier + start), rate(earlier + stop)
            yield stop, engine.train(examples, order[start:stop], *rates)

    for epoch, order in enumerate(_orders(count, settings.epochs, settings.seed), 1):
        earlier, loss = (epoch - 1) * count, 0.0
        # A chunk's loss is read once the next chunk has begun, so that a GPU always has work.
        for seen, chunk_loss in _one_behind(chunks(order, earlier)):
            loss += float(chunk_loss)
            if not math.isfinite(loss):
                raise diverged(settings)
            if observe:
                observe(Progress(earlier + seen, total, epoch, loss / seen, rate(earlier + seen)))
        yield epoch


def _orders(count: int, epochs: int, seed: int) -> Iterator[NDArray[np.int64]]:
    """Each is drawn while the epoch before it trains, which on a GPU may take no longer."""

    def draw(epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([seed, epoch]).permutation(count)

    with ThreadPoolExecutor(1) as pool:
        for order in _one_behind(pool.submit(draw, epoch) for epoch in range(1, epochs + 1)):
            yield order.result()


def _one_behind(items: Iterator[Item]) -> Iterator[Item]:
    """Yield each item only after the next one has been made."""
    held = list(islice(items, 1))
    for item in items:
        held.append(item)
        yield held.pop(0)
    yield from held


class Diverged(UserError):
    """A search over settings carries on after this, and after no other mistake."""


def diverged(settings: Training) -> Diverged:
    return Diverged(
        f"Training diverged: the loss or the weights are no longer finite at lr = {settings.lr:g}. "
        "Lower --lr tenfold, or leave it out."
    )
