"""Curves for TensorBoard, against the examples done."""

import time
from pathlib import Path

from fasttext_app.errors import require
from fasttext_app.files import check_writable
from fasttext_app.training.loop import Progress

_POINTS = 1000  # About how many a run's training curves have.


class Curves:
    def __init__(self, folder: Path) -> None:
        require("tensorboard", "--log-dir", extra="tensorboard")
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        check_writable(folder / "events")
        self._writer = EventFileWriter(str(folder.resolve()))  # Never taken for a URL.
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
