"""The one training loop: it sets the rate, and hands the engine a chunk at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import SupportsFloat

from fasttext_app.engines.interface import Engine
from fasttext_app.errors import UserError
from fasttext_app.training.feed import Window
from fasttext_app.training.schedule import Schedule
from fasttext_app.training.standing import Position


@dataclass(frozen=True)
class Progress:
    done: int  # Examples so far, over all epochs.
    total: int  # An estimate, if time ends the run.
    epoch: int  # From 1.
    loss: float  # The mean over this epoch so far.
    rate: float


Observer = Callable[[Progress], None]


class Loop:
    def __init__(
        self,
        engine: Engine,
        windows: Iterator[Window],
        schedule: Schedule,
        observe: Observer | None,
    ) -> None:
        self._engine, self._windows = engine, windows
        self._schedule, self._observe = schedule, observe
        self._window: Window | None = None  # What is left of it.

    def train_round(self, at: Position) -> None:
        """Move `at` on to the schedule's next pause."""
        schedule, begun = self._schedule, at.done
        end = schedule.next_stop(begun, schedule.round)
        if begun % schedule.epoch == 0:
            at.loss = 0.0
        # A chunk's loss is read once the next chunk has begun, so that a GPU always has work.
        unread: deque[tuple[int, SupportsFloat]] = deque()
        while begun < end:
            examples, order = self._next(
                min(schedule.next_stop(begun, schedule.chunk), end) - begun
            )
            rates = (schedule.rate(done, at.seconds) for done in (begun, begun + len(order)))
            loss = self._engine.train(examples, order, *rates)
            unread.append((begun := begun + len(order), loss))
            while len(unread) > (1 if begun < end else 0):
                self._arrive(at, *unread.popleft())

    def _next(self, most: int) -> Window:
        examples, order = self._window or next(self._windows)
        self._window = Window(examples, order[most:]) if len(order) > most else None
        return Window(examples, order[:most])

    def _arrive(self, at: Position, done: int, loss: SupportsFloat) -> None:
        schedule, at.done, at.loss = self._schedule, done, at.loss + float(loss)
        if not math.isfinite(at.loss):
            raise diverged(schedule.lr)
        if self._observe:
            share = schedule.share(done, at.seconds)
            total, seen = round(done / share) if share else done, (done - 1) % schedule.epoch + 1
            rate = schedule.rate(done, at.seconds)
            self._observe(Progress(done, total, schedule.epoch_of(done), at.loss / seen, rate))


class Diverged(UserError):
    """A search over settings carries on after this, and after no other mistake."""


def diverged(lr: float | None) -> Diverged:
    return Diverged(
        f"Training diverged: the loss or the weights are no longer finite at lr = {lr:g}. "
        "Lower --lr tenfold, or leave it out."
    )
