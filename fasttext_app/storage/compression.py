"""The compressions that a file's extension may name.

An output is one stream, written by one thread. Some readers stop in silence after the first of
several frames.
"""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from zipfile import BadZipFile

from fasttext_app.storage.files import replacing
from fasttext_app.storage.permissions import Readers

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, BadZipFile)
_ZSTD_WINDOW_BYTES = 2**31  # That of `zstd --long=31`, the largest there is.
_ZSTD_READ_BYTES = 2**13  # One read is decompressed whole, and may grow 32,000 times.


def _gzip(file: Any, mode: str) -> Any:
    import gzip

    return gzip.GzipFile("", mode, 3, file, mtime=0)


def _zstandard(file: Any, mode: str) -> Any:
    if mode == "wb":
        import pyarrow as pa

        return pa.CompressedOutputStream(file, "zstd")
    return io.BufferedReader(_ZstdReader(file))


class _ZstdReader(io.RawIOBase):
    """A stream of decompressed Zstandard data.

    Arrow's reader refuses a large window, and zstandard's does not report truncation.
    """

    def __init__(self, file: Any) -> None:
        self._parts = self._decompressed(file)
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            if (part := next(self._parts, None)) is None:
                break
            self._ready = io.BytesIO(part)
        return count

    @staticmethod
    def _decompressed(file: Any) -> Iterator[bytes]:
        import zstandard

        decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES)
        frame = None
        data = b""
        try:
            while data := data or file.read(_ZSTD_READ_BYTES):
                frame = frame or decompressor.decompressobj()
                yield frame.decompress(data)
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        except zstandard.ZstdError as error:
            kind = MemoryError if "not enough memory" in str(error) else OSError
            raise kind(str(error)) from error
        if frame:
            raise EOFError("it ends inside a Zstandard frame")


COMPRESSIONS: dict[str, Callable[[Any, Any], Any]] = {
    ".gz": _gzip,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
    ".zstd": _zstandard,
}


def through_compression(file: Any, path: PurePath, mode: str) -> Any:
    """`file`, behind the compression that the name `path` calls for, if any."""
    wrap = COMPRESSIONS.get(path.suffix.lower())
    return wrap(file, mode) if wrap else file


@contextmanager
def writing(path: Path, readers: Readers) -> Iterator[BinaryIO]:
    """A file that is compressed as its name says, and appears only when it is complete."""
    with (
        replacing(path, readers=readers) as draft,
        draft.open("ab") as file,
        through_compression(file, path, "wb") as stream,
    ):
        yield stream
