"""A file or folder that a job reads or writes, on a disk or on any store that fsspec knows."""

import io
import os
import posixpath
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from zipfile import BadZipFile

from fasttext_app.errors import MissingPackage, UserError, require
from fasttext_app.storage.files import PathLike, is_data, replacing

_URL = re.compile(r"([a-z][\w+:]+://)(.*?)/*(::.*)?")
_SECRETS = re.compile(r"(?<=://)(?:[^/]*|[^/:]*:[^@]*)@|\?[\w.-]+=.*")  # A login, or a signature.
_INVALID_NAME = 123  # What Windows says of a name with `*` or `?`, which no file there can have.
_VERSION_KEYS = ("ETag", "Last-Modified", "Content-MD5", "CRC")  # Those of HTTP and of zips.


class StoreError(UserError):
    """A store did not do what was asked, which says nothing about the file's content."""


@dataclass(frozen=True, repr=False)
class Place:
    """A URL may hold credentials, so only `str(place)` is fit to show."""

    protocol: str  # Such as `s3://`. It is empty for a local path.
    path: str
    archive: str = ""  # The end of a chained URL such as `zip://a.jsonl::corpus.zip`.
    cwd: Path = field(default_factory=Path.cwd)  # A Ray worker has another.

    @classmethod
    def of(cls, name: PathLike) -> "Place":
        text = os.fspath(name).removeprefix("file://")
        url = _URL.fullmatch(text)
        return cls(url[1], url[2], url[3] or "") if url else cls("", str(Path(text)))

    def __str__(self) -> str:
        return _SECRETS.sub("", self.url) if self.protocol else self.path

    def __truediv__(self, name: PathLike) -> "Place":
        return self._at(posixpath.join(self.path, PurePath(name).as_posix()))

    @property
    def url(self) -> str:
        """Or the absolute path, if it is local."""
        if self.protocol:
            return self.protocol + self.path + self.archive
        return str(self.cwd / self.path)

    @property
    def parent(self) -> "Place":
        return self._at((posixpath if self.protocol else os.path).dirname(self.path))

    @property
    def location(self) -> PurePath:
        """An absolute path that follows no links: a shard is known by the name it was given."""
        if self.archive:
            return Place.of(self.archive.removeprefix("::")).location / self.path
        if self.protocol:
            return PurePath("/", str(self).partition("://")[2])
        return PurePath(os.path.normpath(self.url))

    def identity(self) -> PurePath:
        """The same for all names of one file."""
        if self.protocol:
            return PurePath(self.archive, self.protocol, self.path)
        return Path(self.url).resolve()

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def stamp(self) -> tuple[int, int]:
        """The size, and a number that changes with the file: its time in nanoseconds if known."""
        with self._store("read") as (store, path):
            if not self.protocol:  # fsspec would round the time.
                status = Path(path).stat()
                return status.st_size, status.st_mtime_ns
            info = store.info(path)
            try:  # To the second, since a listing may give finer times than one file's record.
                version = int(store.modified(path).timestamp()) * 10**9
            except NotImplementedError:
                version = zlib.crc32(repr([info.get(key) for key in _VERSION_KEYS]).encode())
            return info["size"] or 0, version

    def entries(self) -> dict[str, bool]:
        """The names in this folder now, if there is one, and whether each is a folder."""
        found = {}
        with self._store("list") as (store, path), suppress(FileNotFoundError, NotADirectoryError):
            store.invalidate_cache()
            for info in store.ls(path, detail=True):
                if (name := info["name"].rstrip("/")) != path:  # Some stores list the folder too.
                    is_link_to_folder = bool(info.get("islink")) and store.isdir(name)
                    found[PurePath(name).name] = info["type"] == "directory" or is_link_to_folder
        return found

    def data_files(self, pattern: Sequence[str] = ()) -> Iterator["Place"]:
        """The data files that match the steps of a glob, or lie in a folder that does.

        fsspec's `glob` and `find` would pass over linked and unreadable folders in silence.
        """
        step, *rest = pattern or ["*"]
        if step == "**":
            yield from self.data_files(rest)
            if not rest:
                return
        for name, is_folder in self.entries().items():
            if is_data(name, is_folder) and fnmatchcase(name, step):
                if is_folder:
                    yield from (self / name).data_files(pattern if step == "**" else rest)
                elif not rest:
                    yield self / name

    def read(self) -> bytes | None:
        with self._store("read") as (store, path), suppress(FileNotFoundError):
            return store.cat_file(path)
        return None

    def open(self) -> BinaryIO:
        """A stream to read from start to end."""
        if not self.protocol:
            return Path(self.url).open("rb")
        with self._store("read") as (store, path):
            return io.BufferedReader(_Download(self, store, store.open(path, "rb")))

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """For random access. On a store, each seek would discard the driver's read-ahead."""
        if not self.protocol:
            yield Path(self.url)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, self.location.name)
            with self._store("read") as (store, path):
                store.get_file(path, str(copy))
            yield copy

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """The file appears only if the block succeeds.

        A store gets it whole, since closing an open upload would publish even half a file.
        """
        if not self.protocol:
            with replacing(Path(self.url), clear=False) as draft, draft.open("wb") as file:
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Place.of(folder) / self.location.name
            with copy.writing() as file:
                yield file
            with self._store("write") as (store, path):
                store.put_file(copy.path, path)

    def remove(self) -> None:
        with self._store("remove") as (store, path), suppress(FileNotFoundError):
            store.rm_file(path)

    @contextmanager
    def reporting_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise MissingPackage(
                f"{self} needs a driver that did not load: {error}. Use pip to install it."
            ) from None
        except Exception as error:  # Each driver has exceptions of its own.
            reason = f"{type(error).__name__}: {error}"
            for secret in _SECRETS.findall(self.url):
                reason = reason.replace(secret, "")
            remedy = "the URL and the connection"
            if not self.protocol:
                remedy = "the path and its permissions"
            elif isinstance(error, BadZipFile):
                remedy = "that the zip is complete"
            elif isinstance(error, PermissionError):
                remedy = "that the credentials in the environment allow it"
            raise StoreError(f"Cannot {action} {self} ({reason}). Check {remedy}.") from None

    def _at(self, path: str) -> "Place":
        return replace(self, path=path if self.protocol else str(Path(path)))

    @contextmanager
    def _store(self, action: str) -> Iterator[tuple[Any, str]]:
        fsspec = require("fsspec", "score")
        with self.reporting_errors(action):
            if self.protocol:
                yield fsspec.core.url_to_fs(self.url)
            else:  # A local name may hold `::`, which has a meaning in a URL.
                yield fsspec.filesystem("file"), Path(self.url).as_posix()

    def _kind(self) -> str | None:
        """From `info`, because fsspec's `exists` and `isdir` take a refusal for absence."""
        with self._store("read") as (store, path), suppress(FileNotFoundError, NotADirectoryError):
            try:
                return store.info(path)["type"]
            except OSError as error:
                if getattr(error, "winerror", None) != _INVALID_NAME:
                    raise
        return None


class _Download(io.RawIOBase):
    """Reports a lost connection as a `StoreError`, so that it is not skipped as damage."""

    def __init__(self, place: Place, store: Any, file: Any) -> None:
        self._place, self._file = place, file
        self._store = store  # A zip is closed as soon as its store is freed.

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        with self._place.reporting_errors("read"):
            return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()
