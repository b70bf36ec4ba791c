"""Writing beside a target and renaming, so that no failure loses the old file.

A draft is made in a hidden folder beside its target. The folder also takes the temporary files
that a library puts beside the draft, and has a file that is locked for as long as its writer lives.

The next run that writes the same target removes a killed run's `.NAME.xxxxxxxx.partial`, unless the
file system has no locks. A folder is replaced by two renames. If a run dies between them, the next
one puts the old folder back.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fasttext_app.storage.permissions import EVERYONE, Readers, copy_permissions

_LOCK = "lock"
_NEW = "new"
_OLD = "old"

if sys.platform == "win32":
    import msvcrt

    _FOLDER_MODE = 0o777  # With 0o700 the draft would inherit a private ACL, and keep it.

    def _lock(file: BinaryIO) -> None:
        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    _FOLDER_MODE = 0o700

    def _lock(file: BinaryIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def drafting(final: Path, readers: Readers = EVERYONE) -> Iterator[Path]:
    """Yield a path for a file or a folder, and on success move it to `final`. Raises `OSError`."""
    folder = final.with_name(f".{final.name}.{os.urandom(4).hex()}.partial")
    try:
        folder.mkdir(_FOLDER_MODE)
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # On a file system without locks, no draft is ever cleared.
                _lock(lock)
            lock.write(b"%d\n" % os.getpid())
            yield folder / _NEW
            _publish(folder / _NEW, final, readers)
    finally:
        with suppress(OSError):
            _remove(folder, final)


def clear_drafts(target: Path) -> None:
    """Remove what killed processes left beside `target`."""
    final = target.resolve()
    for path in [path for path in final.parent.glob(".*") if target_of(path.name) == final.name]:
        clear_draft(path)


def clear_draft(path: Path) -> None:
    """Remove something that `target_of` knows, unless its writer lives or it is another user's."""
    final = path.with_name(target_of(path.name) or path.name)
    with suppress(OSError):
        if path.suffix == ".old" and not final.exists():  # An earlier release kept it here.
            path.rename(final)
        elif path.is_symlink() or not path.is_dir():
            path.unlink()
        elif _is_abandoned(path):
            _remove(path, final)


def target_of(draft: str) -> str | None:
    """The target's name, if this is the name of something that `drafting` puts beside one."""
    match = re.fullmatch(r"\.(.+)\.[0-9a-f]{8}\.(partial|old)", draft, re.DOTALL)
    return match[1] if match else None


def _is_abandoned(folder: Path) -> bool:
    """Whether a draft's writer has died.

    Raises `OSError` if it is locked. Until its writer has the lock, the lock file is empty.
    """
    names = [path.name for path in folder.iterdir()]
    if _LOCK not in names:
        return bool(names)
    if not (folder / _LOCK).stat().st_size:
        return False
    with (folder / _LOCK).open("rb+") as lock:
        _lock(lock)
    return True


def _remove(folder: Path, final: Path) -> None:
    if (folder / _OLD).exists() and not final.exists():  # It stopped between two renames.
        (folder / _OLD).rename(final)
    shutil.rmtree(folder)


def _publish(draft: Path, final: Path, readers: Readers) -> None:
    """Flush the draft to disk, rename it, flush the new name, and then remove the old version."""
    _finish(draft, final if final.exists() else None, readers)
    _flush_folder(draft.parent)
    _flush_folder(final.parent)
    if final.is_dir():
        final.rename(draft.with_name(_OLD))
    draft.replace(final)
    _flush_folder(final.parent)


def _finish(new: Path, old: Path | None, readers: Readers) -> None:
    """Give a file, or a folder and its files, their permissions, and flush them.

    A file with a new name takes those of the most private file in the old folder.
    """
    if new.is_dir():
        earlier = {path.name: path for path in old.iterdir() if path.is_file()} if old else {}
        most_private = min(earlier.values(), key=_access_of_others, default=None)
        for path in new.iterdir():
            _finish(path, earlier.get(path.name, most_private), readers)
        _set_permissions(new, old, readers)
        _flush_folder(new)
    else:
        with new.open("rb+") as file:  # Windows flushes only what is open for writing.
            _set_permissions(new, old, readers)
            os.fsync(file)


def _set_permissions(new: Path, old: Path | None, readers: Readers) -> None:
    if old:
        copy_permissions(old, new)
    readers.restrict(new)


def _access_of_others(path: Path) -> int:
    return (path.stat().st_mode & 0o077).bit_count()


def _flush_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, where that is possible.

    Windows cannot open a folder, and some file systems cannot flush one.
    """
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
