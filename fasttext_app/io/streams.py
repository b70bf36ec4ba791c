"""Reading a stream in blocks of whole lines of valid UTF-8."""

import codecs
import io
import os
import select
import stat
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import BATCH_BYTES, MAX_TEXT_BYTES, too_long
from fasttext_app.native import arrow
from fasttext_app.storage.compression import READ_ERRORS
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.listing import one_file

_PAUSE_SECONDS = 0.002  # How long a pipe may pause before what it has sent is answered.


class Block(NamedTuple):
    data: bytes  # Every line ends with a line feed.
    first_line: int
    line_count: int
    awaited: bool


def read_blocks(
    stream: io.BufferedReader,
    origin: str,
    encoding: str = "utf-8",
    check: bool = True,
    batches: int = 1,
) -> Iterator[Block]:
    """Yield at least one block, without a byte-order mark.

    Lines end at line feeds, so a stray carriage return stays inside its line. They end at carriage
    returns too if the input starts with more of those. Without `check`, the caller must see that
    the bytes are UTF-8. Each block after the first has the size of so many `batches`.
    """
    pending = b""
    line = 1
    ending = b"\n"
    decoder = codecs.getincrementaldecoder(encoding)()
    for data, awaited in _pieces(stream, batches):
        more = bool(data)
        if codecs.lookup(encoding).name != "utf-8":
            data = as_utf8(decoder, data, origin, line + pending.count(ending))
        pending += data
        first_end = pending.find(ending if ending in pending else b"\n")
        if (first_end if first_end >= 0 else len(pending)) > MAX_TEXT_BYTES:
            if line > 1 or b"\r" not in pending[:MAX_TEXT_BYTES]:
                raise too_long(origin, line)
            ending = b"\r"
        if line == 1 and (not more or b"\n" in data) and _ends_with_returns(pending):
            ending = b"\r"
        end = pending.rfind(ending) + 1 if more else len(pending)
        if not end and (more or line > 1):
            continue
        end += pending[end - 1 : end + 1] == b"\r\n"
        whole, pending = pending[:end], pending[end:]
        if ending == b"\r":
            whole = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if line == 1:
            whole = whole.removeprefix(codecs.BOM_UTF8)
        if whole and not whole.endswith(b"\n"):
            whole += b"\n"
        if check:
            _check_utf8(whole, origin, line)
        count = int(np.count_nonzero(np.frombuffer(whole, np.uint8) == ord("\n")))
        yield Block(whole, line, count, awaited)
        line += count


def read_text(path: PathLike) -> str:
    """The whole of a small file in UTF-8, such as one of settings. It may be at a URL."""
    file = one_file(path)
    with file.opened() as stream:
        return b"".join(block.data for block in read_blocks(stream, file.origin)).decode()


def _ends_with_returns(start: bytes) -> bool:
    first_line, *others = start.replace(b"\r\n", b"\n").split(b"\n")
    return first_line.count(b"\r") > len(others)


def _pieces(stream: io.BufferedReader, batches: int) -> Iterator[tuple[bytes, bool]]:
    """Up to a block of bytes at a time, and whether no more were ready. The last is empty.

    Most end with a line feed, which saves `read_blocks` from copying them again.
    """
    parts: list[bytes | memoryview] = []
    size = 0
    most = BATCH_BYTES
    is_first = True  # It is left whole, to show how lines end.
    pauses = _may_pause(stream)
    try:
        while part := stream.read1(most - size):
            parts.append(part)
            size += len(part)
            awaited = pauses and not _has_more(stream)
            if awaited or size >= most:
                end = len(part) if awaited or is_first else part.rfind(b"\n") + 1 or len(part)
                parts[-1] = memoryview(part)[:end]
                yield b"".join(parts), awaited
                parts = [part[end:]] if end < len(part) else []
                is_first = False
                size = 0
                most = batches * BATCH_BYTES
    except READ_ERRORS:
        if parts:  # What came before the damage, so that its place can be named.
            yield b"".join(parts), False
        raise
    if parts:
        yield b"".join(parts), False
    yield b"", False


def _has_more(stream: io.BufferedReader) -> bool:
    return os.name == "posix" and bool(select.select([stream], [], [], _PAUSE_SECONDS)[0])


def _may_pause(stream: io.BufferedReader) -> bool:
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def _check_utf8(data: bytes, origin: str, first_line: int) -> None:
    try:
        arrow.from_bytes(data, np.array([0, len(data)], np.int64)).validate(full=True)
    except ValueError:
        decoder = codecs.getincrementaldecoder("utf-8")()
        as_utf8(decoder, data, origin, first_line)  # It raises an error that gives the line.


def as_utf8(decoder: codecs.IncrementalDecoder, data: bytes, origin: str, first_line: int) -> bytes:
    remedy = (
        "Convert this one file to UTF-8. Only if every file of the input has the same encoding, "
        f"pass {option('encoding')}, such as cp1252 or utf-16. If the file is compressed or not "
        "text, give it the extension of its format."
    )
    try:
        return decoder.decode(data, final=not data).encode()
    except UnicodeDecodeError as error:
        line = first_line + error.object.count(b"\n", 0, error.start)
        byte = error.object[error.start]
        problem = f"line {line}: byte 0x{byte:02X} is not {error.encoding.upper()}"
        raise UserError(f"{origin}, {problem}. {remedy}") from None
    except UnicodeError as error:
        raise UserError(f"{origin}, line {first_line}: {error}. {remedy}") from None
