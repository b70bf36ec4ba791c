"""Where a command's results, log messages and progress bars go."""

import errno
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from fasttext_app.errors import printable

if TYPE_CHECKING:
    from fasttext_app import Progress

_logger = logging.getLogger("fasttext_app")
_LOG_LINE_SECONDS = 30
_live_bars: list[Any] = []  # The bar that is on the terminal now, if any.


@contextmanager
def _ignoring_broken_pipe(stream: TextIO) -> Iterator[None]:
    """Discard further output once the reader of `stream` has closed it."""
    try:
        yield
    except OSError as error:
        is_closed_on_windows = sys.platform == "win32" and error.errno == errno.EINVAL
        if not (isinstance(error, BrokenPipeError) or is_closed_on_windows):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        # Ctrl-C also ends a `tee` that reads the log. The last checkpoint must still be saved.
        with _ignoring_broken_pipe(sys.stderr):
            (_live_bars[0].write if _live_bars else print)(text, file=sys.stderr)


def configure_logging() -> None:
    _logger.setLevel(logging.INFO)
    _logger.handlers = [_StderrHandler()]


def be_quiet(level: int = logging.WARNING) -> None:
    """Hide the progress bars, and the messages below `level`."""
    _logger.setLevel(level)


@contextmanager
def results() -> Iterator[BinaryIO]:
    """Standard output, whose reader may close early."""
    with _ignoring_broken_pipe(sys.stdout):
        yield sys.stdout.buffer
        sys.stdout.flush()


def print_table(rows: Iterable[Iterable[Any]], *alignments: Any) -> None:
    """Print columns that are aligned "left" or "right". Long cells wrap only on a terminal."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(justify=side, overflow="fold") for side in alignments)
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(width=None if sys.stdout.isatty() else 10**9, markup=False, emoji=False)
    with results():
        for line in console.render_lines(table, pad=False):
            print("".join(segment.text for segment in line).rstrip())


class _ProgressBar:
    """A terminal shows a live bar, and a log file gets a line every 30 seconds.

    Either way, a run that finishes leaves one line, before the notices that follow it.
    """

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._done = math.inf  # So that the first update begins a run.

    @_ignoring_broken_pipe(sys.stderr)
    def update(self, done: int, total: int, figures: str = "") -> None:
        if _logger.level > logging.INFO:
            return
        now = time.monotonic()
        if done < self._done:  # Another run has begun.
            self.close()
            self._first = done
            self._started_at = now
            self._printed_at = now
            self._is_finished = False
        self._done = done
        was_finished = self._is_finished
        self._is_finished = done >= total
        if self._is_finished:
            self.close()
            if not was_finished:
                self._print_line(done, total, figures)
        elif sys.stderr.isatty():
            self._draw(done, total, figures)
        elif now - self._printed_at >= _LOG_LINE_SECONDS:
            self._print_line(done, total, figures)

    def close(self) -> None:
        """Erase the live bar."""
        if _live_bars:
            _live_bars.pop().close()

    def _draw(self, done: int, total: int, figures: str) -> None:
        if not _live_bars:
            from tqdm import tqdm  # It is slow to import, and only a terminal needs it.

            style: dict[str, Any] = {"unit": self._unit, "unit_scale": True, "leave": False}
            _live_bars.append(tqdm(total=total, initial=done, postfix=figures, **style))
        bar = _live_bars[0]
        bar.total = total
        bar.set_postfix_str(figures, refresh=False)
        bar.update(done - bar.n)

    def _print_line(self, done: int, total: int, figures: str) -> None:
        self._printed_at = time.monotonic()
        elapsed = self._printed_at - self._started_at
        rate = (done - self._first) / elapsed if elapsed else 0
        times = f"{_clock(elapsed)}<{_clock(max(total - done, 0) / rate) if rate else '?'}"
        speed = f"{_short(rate) if rate else '?'}{self._unit}/s"
        details = ", ".join(filter(None, [times, speed, figures]))
        share = min(done / total, 1) if total else 1
        print(f"{share:4.0%} {_short(done)}/{_short(total)} [{details}]", file=sys.stderr)


def _clock(seconds: float) -> str:
    """Such as 01:05 or 2:01:05."""
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}".removeprefix("0:")


def _short(number: float) -> str:
    """To three digits, such as 12.5k."""
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5:
            return f"{number:#.3g}".removesuffix(".") + prefix
        number /= 1000
    return f"{number:.0f}P"


@contextmanager
def byte_bar() -> Iterator[Callable[[int, int], None]]:
    with closing(_ProgressBar("B")) as bar:
        yield bar.update


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    def observe(at: "Progress") -> None:
        figures = f"epoch {at.epoch}, loss {at.loss:.4f}, lr {at.rate:.3g}"
        bar.update(at.done, at.total, figures if at.epoch else "teacher")

    with closing(_ProgressBar(" texts")) as bar:
        yield observe
