"""A teacher's outputs on disk, by text, so that no run repeats another's work."""

import hashlib
import logging
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError

log = logging.getLogger(__name__)

VARIABLE = "FASTTEXT_APP_CACHE"
_VERSION = 2
_TEXTS_AT_ONCE = 512  # An interrupted run loses the work on at most so many.
_TEMPORARY = ""  # SQLite's name for a private file that goes when it is closed.
_FAILURES = (OSError, sqlite3.Error, UnicodeDecodeError)  # Its message may quote damaged bytes.
_NOT_DAMAGE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
)


class Cache:
    """Bytes by key, in one SQLite file. A row that fails its checksum is absent.

    Threads may share it. `fingerprint` tells one source of this `kind` from others.
    """

    def __init__(self, kind: str, fingerprint: str) -> None:
        folder = _folder()
        name = f"{kind}-{_VERSION}-{key_of(fingerprint).hex()}.sqlite"
        self._database = _Database(folder / name if folder else None)

    def read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """The rows that are there and whole."""
        rows = {}
        for start in range(0, len(keys), _TEXTS_AT_ONCE):  # Other runs may write in between.
            found = self._database.execute(
                "SELECT key, row, checksum FROM outputs WHERE key = ?",
                [(key,) for key in keys[start : start + _TEXTS_AT_ONCE]],
            )
            for key, row, checksum in found:
                if type(key) is type(row) is bytes and zlib.crc32(key + row) == checksum:
                    rows[key] = row
        return rows

    def write(self, rows: dict[bytes, bytes]) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)",
            [(key, row, zlib.crc32(key + row)) for key, row in rows.items()],
        )


class OutputCache:
    """One teacher's vectors. Those that are missing are computed."""

    def __init__(self, fingerprint: str, cell_type: str) -> None:
        """`fingerprint` tells the teacher from others. `cell_type` is NumPy's name, as "<f2"."""
        self._cache = Cache("teacher", fingerprint)
        self._cell_type = cell_type

    def outputs(
        self,
        texts: list[str],
        compute: Callable[[list[str]], np.ndarray],
        advance: Callable[[int], None],
    ) -> NDArray[np.float32]:
        """A row for each text, rounded to the cell type whether or not it was cached."""
        keys = [key_of(text) for text in texts]
        rows = self._cache.read(keys)
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in rows}
        advance(len(texts) - len(missing))
        order = sorted(missing, key=lambda key: len(missing[key]))  # Less padding is then needed.
        for start in range(0, len(order), _TEXTS_AT_ONCE):
            some = order[start : start + _TEXTS_AT_ONCE]
            computed = compute([missing[key] for key in some]).astype(self._cell_type)
            new = dict(zip(some, map(bytes, computed), strict=True))
            self._cache.write(new)
            rows |= new
            advance(len(some))
        cells = np.frombuffer(b"".join(rows[key] for key in keys), self._cell_type)
        return cells.reshape(len(keys), -1).astype(np.float32)


class _Database:
    """A file that only its owner can read, since a text can be guessed from its embedding.

    If it is damaged it is started again. If it cannot be written, a temporary one serves the run.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._was_restarted = False
        self._lock = threading.Lock()

    def execute(self, statement: str, parameters: list[tuple]) -> list[Any]:
        """Run the statement for each of `parameters` in one transaction, and give all its rows."""
        with self._lock:
            while True:
                try:
                    with self._connected() as link:
                        return [row for own in parameters for row in link.execute(statement, own)]
                except _FAILURES as error:
                    self._recover(error)

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._path:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)
                self._path.chmod(0o600)  # It fails on a file that is another user's.
            self._connection = sqlite3.connect(
                self._path or _TEMPORARY, timeout=60, check_same_thread=False
            )
            weakref.finalize(self, self._connection.close)
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, row BLOB, checksum)"
            )
        return self._connection

    def _recover(self, error: Exception) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
        if self._path is None:
            raise UserError(
                f"Cannot keep the teacher's outputs: {error}. Set {VARIABLE} to a folder that has "
                "room and can be written."
            ) from error
        if _is_damage(error) and not self._was_restarted:
            log.info(f"The teacher's cache {self._path} is damaged, and is started again.")
            with suppress(OSError):  # It then fails again, and a temporary file takes over.
                self._path.unlink()
            self._was_restarted = True
        else:
            log.info(
                f"Cannot use the teacher's cache {self._path} ({error}), so the next run will "
                f"repeat the teacher's work. {VARIABLE} names another folder."
            )
            self._path = None


def _is_damage(error: Exception) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return not isinstance(error, OSError) and primary_code not in _NOT_DAMAGE


def _folder() -> Path | None:
    if folder := os.environ.get(VARIABLE):
        return Path(folder)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fasttext-app"
    except RuntimeError:  # The user has no home.
        return None


def key_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
