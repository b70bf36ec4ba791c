"""The one training loop: the schedule, chunks for the engine, and validation and checkpoints."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import SupportsFloat

from fasttext_app.engines.interface import Engine
from fasttext_app.frozen import frozen
from fasttext_app.training.callbacks import DeferredSignals, Observer, Progress
from fasttext_app.training.checkpoint import Checkpoint, Position, RunRecord, TrainerState
from fasttext_app.training.distributed import ProcessGroup
from fasttext_app.training.finalize import diverged
from fasttext_app.training.loader import ShuffleBuffer

log = logging.getLogger(__name__)


@frozen
class Schedule:
    """A run's length, pauses and linear decay. Positions count the examples done in all epochs."""

    epoch: int  # The examples in one.
    total: float  # Infinite if only time ends the run.
    seconds: float
    lr: float
    chunk: int  # The most examples that an engine is given at once.
    round: int  # The most between pauses, at which all work so far is done.
    paced: bool = False  # Whether ranks skip the merge at a pause that comes soon after the last.

    def share(self, done: int, seconds: float) -> float:
        """How far the run is towards whichever bound it will reach first."""
        return min(1.0, max(done / self.total, seconds / self.seconds))

    def rate(self, done: int, seconds: float) -> float:
        return self.lr * (1 - self.share(done, seconds))

    def epoch_of(self, done: int) -> int:
        """The epoch of the last example that was done, from 1."""
        return -(-done // self.epoch)

    def next_stop(self, done: int, every: int) -> int:
        """The next multiple of `every` within the epoch, or the end of the epoch or the run."""
        seen = done % self.epoch
        return int(min(done + every - seen % every, done + self.epoch - seen, self.total))


@dataclass
class TrainingLoop:
    engine: Engine
    buffers: Iterator[ShuffleBuffer]
    schedule: Schedule
    observe: Observer
    _rest: ShuffleBuffer | None = None  # What is left of the current buffer.

    def run(
        self,
        state: TrainerState,
        group: ProcessGroup,
        saving: tuple[Checkpoint, RunRecord] | None,
        validate: Callable[[int], float] | None,
        patience: int,
        last_epoch: int | None,
    ) -> None:
        """Train until the schedule ends, or `last_epoch` does, or validation stops improving."""
        schedule = self.schedule
        at = state.at
        began = None
        merger = group.merger(self.engine, schedule.paced)
        checkpoint = saving[0] if saving and group.is_main_process else None
        if checkpoint:
            checkpoint.wait()
        with DeferredSignals(bool(saving)) as signals:
            while not state.over:
                with group.failing_together():
                    self.train_round(at)
                began = began or monotonic() - at.seconds  # The first round may have compiled.
                is_due = bool(checkpoint and checkpoint.is_due())
                pause = monotonic() - began, signals.caught, is_due, merger.is_due()
                at.seconds, caught, should_save, should_merge = group.all_reduce_max(*pause)

                epoch = schedule.epoch_of(at.done)
                ends_epoch = at.done % schedule.epoch == 0
                ended = schedule.share(at.done, at.seconds) == 1
                state.over = ended or (ends_epoch and epoch == last_epoch)
                if should_merge or should_save or caught or ends_epoch or state.over:
                    merger.merge()
                if validate and (ends_epoch or state.over):
                    self._keep_best(state, group, validate(epoch), epoch, patience)
                if saving and checkpoint and (should_save or caught or state.over):
                    state.weights = self.engine.state()
                    checkpoint.save(saving[1], state)
                if saving and caught:
                    log.info(f"Saved {saving[0].path}. Run the same command to carry on.")
                    group.all_reduce_max(0)  # A rank that left early would have the others killed.
                    signals.deliver(int(caught))
        state.best = group.broadcast(lambda: state.best)
        state.weights = self.engine.state()

    def train_round(self, at: Position) -> None:
        """Move `at` on to the schedule's next pause."""
        schedule = self.schedule
        begun = at.done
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
            loss = self.engine.train(examples, order, *rates)
            unread.append((begun := begun + len(order), loss))
            while len(unread) > (1 if begun < end else 0):
                self._record(at, *unread.popleft())

    def _next(self, count: int) -> ShuffleBuffer:
        examples, order = self._rest or next(self.buffers)
        self._rest = ShuffleBuffer(examples, order[count:]) if len(order) > count else None
        return ShuffleBuffer(examples, order[:count])

    def _record(self, at: Position, done: int, loss: SupportsFloat) -> None:
        schedule = self.schedule
        at.done = done
        at.loss = at.loss + float(loss)
        if not math.isfinite(at.loss):
            raise diverged(schedule.lr)
        share = schedule.share(done, at.seconds)
        total = round(done / share) if share else done
        seen = (done - 1) % schedule.epoch + 1
        rate = schedule.rate(done, at.seconds)
        self.observe(Progress(done, total, schedule.epoch_of(done), at.loss / seen, rate))

    def _keep_best(
        self,
        state: TrainerState,
        group: ProcessGroup,
        score: float,
        epoch: int,
        patience: int,
    ) -> None:
        """Only the main process keeps a copy of the best weights."""
        stopping = state.early_stopping
        stopping.update(epoch, score)
        state.over |= stopping.should_stop(epoch, patience)
        if stopping.best_epoch == epoch:
            state.best = None  # The last copy is freed first. At the end, the weights serve.
            if group.is_main_process and not state.over:
                state.best = self.engine.state().copy()
