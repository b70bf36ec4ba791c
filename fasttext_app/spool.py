"""A list that is kept on disk."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from fasttext_app.errors import UserError

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """Its file has no name, so nothing else can open it and even a killed process leaves none.

    It is made in `folder`, or else where temporary files go. Threads may share it.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._bounds = [0]
        with self._disk():
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, item: Item) -> int:
        """Return its number."""
        content = memoryview(pickle.dumps(item, protocol=5))
        with self._disk():
            self._file.seek(self._bounds[-1])
            while content:
                content = content[self._file.write(content) :]
            self._bounds.append(self._file.tell())
            return len(self) - 1

    def __getitem__(self, number: int) -> Item:
        start, stop = self._bounds[number], self._bounds[number + 1]
        with self._disk():
            self._file.seek(start)
            content = self._file.read(stop - start)
        return pickle.loads(content)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            other = "" if self._folder else ", or set TMPDIR to a folder on a larger disk"
            raise UserError(
                f"Could not keep working data in {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror or error}. Free some space there{other}."
            ) from error
