"""Who may read an output: no more than may read its data, or the file that it replaces.

The data is every local file of texts or labels, any folder that is named as an input, and standard
input if it is redirected from a file. A model's file counts for `--init`, `compress` and `export`.
A pipe, a URL and data in memory do not count.

- If everyone may read the data, the umask decides.
- If one group may, that group at most may read the output. An owner outside it keeps it private.
- If only its owner, several groups or the users in an ACL may, the output is its owner's alone.

A file that is replaced keeps its mode, its group and Linux's ACL, less what these rules take away.
A model remembers its readers until it is saved, but a pickle does not. On Windows an output takes
its folder's permissions.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from fasttext_app.frozen import frozen

_ACL = "system.posix_acl_access"


@frozen
class Readers:
    """Who may read a file besides its owner: everyone, one group, or nobody."""

    everyone: bool = False
    group: int | None = None

    @classmethod
    def of(cls, file: Path | int) -> "Readers":
        """The readers of a file, a folder or a descriptor.

        A pipe's mode says nothing of what it carries.
        """
        status = os.stat(file)  # noqa: PTH116
        is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
        if sys.platform == "win32" or not is_stored or status.st_mode & 0o044 == 0o044:
            return EVERYONE
        # With an ACL, the group's bits are only an upper bound for the users that it lists.
        if status.st_mode & stat.S_IRGRP and not _acl_of(file):
            return cls(group=status.st_gid)
        return OWNER

    def __and__(self, other: "Readers") -> "Readers":
        """Those who may read both."""
        if self.everyone:
            return other
        return self if other.everyone or other == self else OWNER

    def restrict(self, path: Path) -> None:
        """Close a file or a folder to all but these readers. It never becomes more open."""
        if self.everyone:
            return
        group = (self & Readers.of(path)).group
        if group is not None:
            with suppress(OSError):  # Only a member of a group may give it a file.
                os.chown(path, -1, group)
        status = path.stat()
        closed = 0o007 if status.st_gid == group else 0o077
        _set_mode(path, stat.S_IMODE(status.st_mode) & ~closed)


EVERYONE = Readers(everyone=True)
OWNER = Readers()


def copy_permissions(old: Path, new: Path) -> None:
    """Give one file another's permissions.

    The mode, the group and Linux's ACL, and the owner if this process may give files away.
    """
    if sys.platform == "win32":
        return
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if acl := _acl_of(old):
        with suppress(OSError):
            os.setxattr(new, _ACL, acl)
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    if new.stat().st_gid != status.st_gid:  # Another group gets no more than everyone had.
        mode &= ~0o070 | (mode & 0o007) << 3
    _set_mode(new, mode)


def _acl_of(file: Path | int) -> bytes | None:
    if sys.platform == "linux":
        with suppress(OSError):  # Most files have none.
            return os.getxattr(file, _ACL)
    return None


def _set_mode(path: Path, mode: int) -> None:
    if mode != stat.S_IMODE(path.stat().st_mode):  # Some file systems have one mode for all.
        path.chmod(mode)
