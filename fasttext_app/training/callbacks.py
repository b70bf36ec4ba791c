"""What watches a run: progress reports, early stopping, TensorBoard and signals."""

import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fasttext_app.errors import option, require
from fasttext_app.frozen import frozen
from fasttext_app.storage.files import check_writable
from fasttext_app.storage.permissions import Readers

_POINTS = 1000  # About how many a run's training curves have.


@frozen
class Progress:
    """How far a training run has come. The `progress` function is given one."""

    done: int  # Examples so far, over all epochs.
    total: int  # An estimate, if time ends the run.
    epoch: int  # From 1. It is 0 while a teacher reads texts.
    loss: float  # The mean over this epoch so far.
    rate: float  # The learning rate.


Observer = Callable[[Progress], None]


def teacher_progress(observe: Observer | None, total: int) -> Callable[[int], None]:
    """A function to call with each further count of texts that a teacher has read."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        if observe and count:
            observe(Progress(done := done + count, total, 0, 0.0, 0.0))

    return advance


@dataclass
class EarlyStopping:
    """Checkpoints store these fields by name."""

    best_epoch: int = 0  # 0 before the first validation. Of equal epochs, the later one is best.
    best_score: float = 0.0
    last_gain: int = 0  # The epoch that first reached that score.

    def update(self, epoch: int, score: float) -> None:
        if not self.best_epoch or score > self.best_score:
            self.last_gain = epoch
            self.best_score = score
        if score == self.best_score:
            self.best_epoch = epoch

    def should_stop(self, epoch: int, patience: int) -> bool:
        return epoch - self.last_gain >= patience


class TensorBoardLogger:
    """Writes curves against the number of examples done."""

    def __init__(self, folder: Path, readers: Readers) -> None:
        require("tensorboard", option("log_dir"), extra="tensorboard")
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        check_writable(folder / "events")
        earlier = set(folder.glob("events.*"))
        self._writer = EventFileWriter(str(folder.resolve()))  # Never taken for a URL.
        for path in set(folder.glob("events.*")) - earlier:
            readers.restrict(path)
        self._done = self._drawn = 0

    def observe(self, progress: Progress) -> None:
        self._done = progress.done
        if progress.done - self._drawn >= progress.total / _POINTS or not progress.rate:
            self._drawn = progress.done
            self.add({"train/loss": progress.loss, "train/lr": progress.rate})

    def add(self, values: dict[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=self._done)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._writer.add_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class DeferredSignals:
    """Notes Ctrl-C and SIGTERM in `caught` until the run is saved. A second Ctrl-C acts now."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted and threading.current_thread() is threading.main_thread()
        self._handlers: dict[int, Any] = {}
        self.caught = 0

    def __enter__(self) -> "DeferredSignals":
        if not self._wanted:
            return self
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        caught = self.caught
        self.caught = 0
        if caught and not failure:
            signal.raise_signal(caught)

    def deliver(self, number: int) -> None:
        """Raise a signal under its usual handler. If the process survives, go on deferring."""
        self.caught = number
        self.__exit__(None)
        self.__enter__()

    def _note(self, number: int, _: object) -> None:
        self.caught = number
        if number == signal.SIGINT:
            signal.signal(number, self._handlers[number])
