"""Writing a local file or folder so that no failure loses the old one."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.storage.drafts import clear_drafts, drafting
from fasttext_app.storage.permissions import EVERYONE, Readers

PathLike = str | os.PathLike[str]
_LARGE_FILE_BYTES = 2**24


@frozen
class InMemory:
    """A file's content, which can be opened and named as a `Path` can."""

    name: str
    content: bytes

    def __repr__(self) -> str:
        return self.name

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.content)


Readable = Path | InMemory


def check_writable(target: Path) -> None:
    """Refuse, before any work is done, a place where a file cannot be put."""
    _refuse_url(target)
    if target.is_dir():
        raise UserError(f"{target} is a folder. Name a file to write.")
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if not is_stream(target) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"Cannot write {target}: {folder} is not a writable folder.")


def _refuse_url(target: Path) -> None:
    """Refuse a URL where only a local path will do.

    A `Path` makes `s3://a` the local folder `s3:`. The rest of a URL may hold credentials.
    """
    if scheme := re.match(r"([a-z][\w+:]+):/", target.as_posix()):
        raise UserError(
            f"This output cannot be a URL ({scheme[1]}://…). Name a local path, and upload what "
            "is written there."
        )


@contextmanager
def replacing(target: Path, clear: bool = True, readers: Readers = EVERYONE) -> Iterator[Path]:
    """Yield a path to write a file or folder at, which becomes `target` on success.

    `clear` first removes the drafts of killed runs, for which it lists the target's folder.
    The result has the permissions of what it replaces, or the usual ones, cut down to `readers`.
    """
    _refuse_url(target)
    if is_stream(target):
        yield target
        return
    final = target.resolve()
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        if clear:
            clear_drafts(final)
        with drafting(final, readers) as draft:
            yield draft
    except OSError as error:
        raise UserError(
            f"Could not write {target}: {error.strerror or error}. Nothing there was changed. "
            "Check the free space and the permissions."
        ) from error


def write_behind(file: BinaryIO) -> None:
    """Start writing a large file to disk, and free the memory of what is there already.

    The last flush then has little left to do, and the file pushes nothing else out of memory.
    """
    with suppress(OSError):
        if hasattr(os, "posix_fadvise") and file.tell() > _LARGE_FILE_BYTES:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def is_stream(target: Path) -> bool:
    """Whether the path is a device or a pipe.

    Devices and pipes are written in place: a rename would replace them with a file.
    """
    redirected = str(target) in ("/dev/stdout", "/dev/stderr") or target.parent == Path("/dev/fd")
    return redirected or (target.exists() and not target.is_file() and not target.is_dir())
