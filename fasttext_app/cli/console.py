"""Where a command's results, log messages and progress bars go."""

import errno
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from fasttext_app.errors import printable
from fasttext_app.storage.files import replacing
from fasttext_app.storage.permissions import EVERYONE, Readers

if TYPE_CHECKING:
    from fasttext_app.training.callbacks import Observer, Progress

_logger = logging.getLogger("fasttext_app")
_bars: list[Any] = []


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
            (_bars[-1].write if _bars else print)(text, file=sys.stderr)


def configure_logging() -> None:
    _logger.setLevel(logging.INFO)
    _logger.handlers = [_StderrHandler()]


def be_quiet(level: int = logging.WARNING) -> None:
    """Hide the progress bars, and the messages below `level`."""
    _logger.setLevel(level)


@contextmanager
def results(path: Path | None, readers: Readers = EVERYONE) -> Iterator[BinaryIO]:
    """A file that appears only when complete, or standard output, whose reader may close early."""
    if path:
        from fasttext_app.io.streams import through_compression

        with (
            replacing(path, readers=readers) as draft,
            draft.open("ab") as file,
            through_compression(file, path, "wb") as stream,
        ):
            yield stream
    else:
        with _ignoring_broken_pipe(sys.stdout):
            yield sys.stdout.buffer
            sys.stdout.flush()


def print_table(rows: Iterable[Iterable[str]], *alignments: Any) -> None:
    """Print columns that are aligned "left" or "right". Long cells wrap only on a terminal."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(justify=side, overflow="fold") for side in alignments)
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(width=None if sys.stdout.isatty() else 10**9, markup=False, emoji=False)
    with results(None):
        for line in console.render_lines(table, pad=False):
            print("".join(segment.text for segment in line).rstrip())


@contextmanager
def _bar(**style: Any) -> Iterator[Callable[..., None]]:
    """The bar appears with the first update. In a log file it is redrawn every 30 seconds."""
    from tqdm import tqdm

    @_ignoring_broken_pipe(sys.stderr)
    def update(done: int, total: int, figures: str = "") -> None:
        if _logger.level > logging.INFO:
            return
        if _bars and done < _bars[-1].n:  # Another run has begun.
            _bars.pop().close()
        if not _bars:
            pause = 0.1 if sys.stderr.isatty() else 30
            _bars.append(
                tqdm(total=total, initial=done, mininterval=pause, postfix=figures, **style)
            )
        _bars[-1].total = total
        _bars[-1].set_postfix_str(figures, refresh=False)
        _bars[-1].update(done - _bars[-1].n)

    try:
        yield update
    finally:
        if _bars:
            _bars.pop().close()


def byte_bar() -> AbstractContextManager[Callable[[int, int], None]]:
    return _bar(unit="B", unit_scale=True)


@contextmanager
def progress_bar() -> Iterator["Observer"]:
    def observe(at: "Progress") -> None:
        figures = f"epoch {at.epoch}, loss {at.loss:.4f}, lr {at.rate:.3g}"
        update(at.done, at.total, figures if at.epoch else "teacher")

    with _bar(unit=" texts", unit_scale=True) as update:
        yield observe
