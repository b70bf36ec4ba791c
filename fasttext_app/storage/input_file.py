"""One file of an input, and opening it."""

import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO

from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.storage.compression import READ_ERRORS, through_compression
from fasttext_app.storage.places import STDIN, Place


@frozen
class InputFile:
    """A file on a disk or a store, or standard input. Subclasses are inside a zip or a table."""

    place: Place
    relative: PurePath  # Its path within the input, whose folders may be labels.

    @property
    def is_stdin(self) -> bool:
        return not self.place.protocol and self.place.path == STDIN

    @property
    def origin(self) -> str:
        """What to call it in a message."""
        return "standard input" if self.is_stdin else str(self.place)

    @cached_property
    def path(self) -> PurePath:
        """The file's path. Its extension gives the format, and its folders the partitions."""
        if self.is_stdin:
            return PurePath(STDIN)
        return self.location if self.place.protocol else PurePath(self.origin)

    @property
    def location(self) -> PurePath:
        """`path`, made absolute."""
        return self.place.location

    def is_pipe(self) -> bool:
        return self.is_stdin or not (self.place.protocol or Path(self.place.url).is_file())

    def stamp(self) -> tuple[int, int]:
        """The size, and a number that changes when the file does."""
        return self.place.stamp()

    def raw(self) -> AbstractContextManager[IO[bytes]]:
        """The bytes as they are stored."""
        return nullcontext(sys.stdin.buffer) if self.is_stdin else self.place.open()

    @contextmanager
    def opened(self, seekable: bool = False) -> Iterator[io.BufferedReader]:
        """The bytes, decompressed as the extension says. Damage is reported as a `UserError`."""
        with (
            reporting_damage(self.origin),
            self.raw() as raw,
            self.decompressed(raw, seekable) as stream,
        ):
            yield stream

    @contextmanager
    def decompressed(self, raw: IO[bytes], seekable: bool) -> Iterator[io.BufferedReader]:
        """With `seekable`, anything but a plain file on this disk is copied to a temporary one."""
        with ExitStack() as stack:
            stream = through_compression(raw, self.path, "rb")
            if stream is not raw:
                stack.enter_context(stream)
            is_on_disk = isinstance(getattr(stream, "raw", None), io.FileIO)
            if seekable and not (is_on_disk and stream.seekable()):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy, 2**20)
                copy.seek(0)
                stream = copy
            yield stream


@contextmanager
def reporting_damage(origin: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        raise UserError(f"Cannot read {origin}: {reason}.") from error
