"""A list that is kept on disk."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from fasttext_app.errors import UserError

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A list of items that is kept in a temporary file.

    Its file has no name, so nothing else can open it and even a killed process leaves none.

    It is made in `folder`, or else where temporary files go. Threads may share it.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._items: list[tuple[int, ...]] = []  # Where each starts, and the sizes of its parts.
        self._end = 0
        with self._disk():
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, item: Item) -> int:
        """Store an item, and return its index."""
        buffers: list[pickle.PickleBuffer] = []  # Arrays go to the file with no copy.
        parts = [memoryview(pickle.dumps(item, protocol=5, buffer_callback=buffers.append))]
        parts += [buffer.raw() for buffer in buffers]
        with self._disk():
            self._file.seek(self._end)
            for content in parts:
                while content:
                    content = content[self._file.write(content) :]
            self._items.append((self._end, *map(len, parts)))
            self._end = self._file.tell()
            return len(self) - 1

    def __getitem__(self, number: int) -> Item:
        start, *sizes = self._items[number]
        parts = [np.empty(size, np.uint8).data for size in sizes]
        with self._disk():
            self._file.seek(start)
            for content in parts:
                while content:
                    if not (count := self._file.readinto(content)):
                        raise OSError("the file has been cut short")
                    content = content[count:]
        return pickle.loads(parts[0], buffers=parts[1:])

    def __len__(self) -> int:
        return len(self._items)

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
