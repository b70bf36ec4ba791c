"""Reading a file or a pipe in blocks of whole lines of valid UTF-8."""

import codecs
import io
import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.native import arrow
from fasttext_app.sources.batch import BATCH_BYTES, MAX_TEXT_BYTES, too_long

STDIN = "-"
_PATIENCE_SECONDS = 0.002  # How long a pipe may pause before what it has sent is answered.


class Block(NamedTuple):
    data: bytes  # Every line ends with a line feed.
    first_line: int
    line_count: int
    awaited: bool


def name_of(path: Path) -> str:
    return "standard input" if str(path) == STDIN else str(path)


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        if str(path) == STDIN:
            yield sys.stdin.buffer  # type: ignore[misc]
        else:
            with path.open("rb") as stream:
                yield stream
    except OSError as error:
        raise UserError(f"Cannot read {name_of(path)}: {error.strerror or error}.") from error


def read_blocks(stream: io.BufferedReader, origin: str) -> Iterator[Block]:
    """Yield at least one block, without a byte-order mark.

    Lines end at line feeds, so a stray carriage return stays inside its line. Only an input
    that has no line feed at all is split at carriage returns.
    """
    pending, line, ending, more = b"", 1, b"\n", True
    while more:
        data, awaited = _read_ready(stream)
        pending, more = pending + data, bool(data)
        if (pending + b"\n").index(ending if ending in pending else b"\n") > MAX_TEXT_BYTES:
            if line > 1 or b"\r" not in pending[:MAX_TEXT_BYTES]:
                raise too_long(origin, line)
            ending = b"\r"
        if line == 1 and not more and b"\r" in pending:
            ending = b"\r"
        end = pending.rfind(ending) + 1 if more else len(pending)
        if not end and (more or line > 1):
            continue
        whole, pending = pending[:end].replace(ending, b"\n"), pending[end:]
        if line == 1:
            whole = whole.removeprefix(codecs.BOM_UTF8)
        if whole and not whole.endswith(b"\n"):
            whole += b"\n"
        _check_utf8(whole, origin, line)
        count = int(np.count_nonzero(np.frombuffer(whole, np.uint8) == ord("\n")))
        yield Block(whole, line, count, awaited)
        line += count


def _read_ready(stream: io.BufferedReader) -> tuple[bytes, bool]:
    """Read up to a batch, and say whether the stream then had nothing more ready."""
    if not _may_pause(stream):
        return stream.read(BATCH_BYTES), False
    data = b""
    while len(data) < BATCH_BYTES and (piece := stream.read1(BATCH_BYTES)):
        data += piece
        if os.name != "posix" or not select.select([stream], [], [], _PATIENCE_SECONDS)[0]:
            return data, True
    return data, False


def _may_pause(stream: io.BufferedReader) -> bool:
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def _check_utf8(data: bytes, origin: str, first_line: int) -> None:
    try:
        arrow.from_bytes(data, np.array([0, len(data)], np.int64)).validate(full=True)
    except ValueError:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            line = first_line + data.count(b"\n", 0, error.start)
            raise UserError(
                f"{origin}, line {line}: byte 0x{data[error.start]:02X} is not UTF-8. "
                "Save the file as UTF-8."
            ) from None
