"""Writing beside a target and renaming, so that no failure loses the old file.

A draft is made in a hidden folder beside its target. The folder also takes the temporary files
that a library puts beside the draft, and has a file that is locked for as long as its writer lives.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_LOCK, _NEW, _OLD = "lock", "new", "old"
_ACL = "system.posix_acl_access"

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
def drafting(final: Path) -> Iterator[Path]:
    """Yield a path for a file or a folder, and on success move it to `final`. Raises `OSError`."""
    folder = final.with_name(f".{final.name}.{os.urandom(4).hex()}.partial")
    try:
        folder.mkdir(_FOLDER_MODE)
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # On a file system without locks, no draft is ever cleared.
                _lock(lock)
            lock.write(b"%d\n" % os.getpid())
            yield folder / _NEW
            _publish(folder / _NEW, final)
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
    """Raises `OSError` if it is locked. Until its writer has the lock, the lock file is empty."""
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


def _publish(draft: Path, final: Path) -> None:
    """The content reaches the disk before the new name does, and that before the old one goes."""
    _finish(draft, final if final.exists() else None)
    _flush_folder(draft.parent)
    _flush_folder(final.parent)
    if final.is_dir():
        final.rename(draft.with_name(_OLD))
    draft.replace(final)
    _flush_folder(final.parent)


def _finish(new: Path, old: Path | None) -> None:
    """Give a file, or a folder and its files, the permissions of `old`, and flush them.

    A file with a new name takes those of the most private file in the old folder.
    """
    if new.is_dir():
        earlier = {path.name: path for path in old.iterdir() if path.is_file()} if old else {}
        most_private = min(earlier.values(), key=_access_of_others, default=None)
        for path in new.iterdir():
            _finish(path, earlier.get(path.name, most_private))
        _copy_permissions(old, new)
        _flush_folder(new)
    else:
        with new.open("rb+") as file:  # Windows flushes only what is open for writing.
            _copy_permissions(old, new)
            os.fsync(file)


def _access_of_others(path: Path) -> int:
    return (path.stat().st_mode & 0o077).bit_count()


def _copy_permissions(old: Path | None, new: Path) -> None:
    """The mode, the group and Linux's ACL, and the owner if this process may give files away."""
    if old is None or sys.platform == "win32":
        return
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if sys.platform == "linux":
        with suppress(OSError):  # Most files have none.
            os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    if new.stat().st_gid != status.st_gid:  # Another group gets no more than everyone had.
        mode &= ~0o070 | (mode & 0o007) << 3
    if mode != stat.S_IMODE(new.stat().st_mode):  # Some file systems have one mode for all.
        new.chmod(mode)


def _flush_folder(folder: Path) -> None:
    """Windows cannot open a folder, and some file systems cannot flush one."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
