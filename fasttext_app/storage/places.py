"""A file or folder, on a disk or on any store that fsspec knows.

Only a URL imports fsspec, which would add to the start-up of every command.
"""

import io
import os
import posixpath
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from zipfile import BadZipFile

from fasttext_app.errors import MissingPackage, UserError, require
from fasttext_app.storage.files import PathLike, replacing
from fasttext_app.storage.permissions import EVERYONE, Readers

STDIN = "-"

_URL = re.compile(r"([a-z][\w+:]+://)(.*?)/*(::.*)?")
_SECRETS = re.compile(r"(?<=://)(?:[^/]*|[^/:]*:[^@]*)@|\?[\w.-]+=.*")  # A login, or a signature.
_INVALID_NAME = 123  # What Windows says of a name with `*` or `?`, which no file there can have.
_VERSION_KEYS = ("ETag", "Last-Modified", "Content-MD5", "CRC")  # Those of HTTP and of zips.
_HTTP = ("http://", "https://")
_HTTP_SILENCE_SECONDS = 300  # A download may take any time, as long as bytes keep coming.


class StoreError(UserError):
    """A store did not do what was asked, which says nothing about the file's content."""


@dataclass(frozen=True, repr=False)
class Place:
    """A local path or a URL, of a file or a folder.

    A URL may hold credentials, so only `str(place)` is fit to show.
    """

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

    def child(self, name: str) -> "Place":
        """`self / name` for one of `entries`. It is several times quicker, for large folders."""
        if self.protocol or self.path == ".":
            return self / name
        return Place("", os.path.join(self.path, name), "", self.cwd)  # noqa: PTH118

    @property
    def url(self) -> str:
        """The full URL, or the absolute path of a local place."""
        if self.protocol:
            return self.protocol + self.path + self.archive
        return str(self.cwd) if self.path == "." else os.path.join(self.cwd, self.path)  # noqa: PTH118

    @property
    def is_http(self) -> bool:
        """Whether it is an HTTP URL. That is always one file, as HTTP cannot list a folder."""
        return self.protocol in _HTTP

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
        """A key that is the same for all names of one file."""
        if self.protocol:
            return PurePath(self.archive, self.protocol, self.path)
        return Path(self.url).resolve()

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def stamp(self) -> tuple[int, int]:
        """The size, and a number that changes with the file: its time in nanoseconds if known."""
        if not self.protocol:
            with self.reporting_errors("read"):
                status = Path(self.url).stat()
            return status.st_size, status.st_mtime_ns
        with self._store("read") as (store, path):
            info = store.info(path)
            try:  # To the second, since a listing may give finer times than one file's record.
                version = int(store.modified(path).timestamp()) * 10**9
            except NotImplementedError:
                version = version_of(info)
            return info["size"] or 0, version

    def entries(self) -> dict[str, bool]:
        """The names in this folder now, if there is one, and whether each is a folder."""
        found = {}
        if not self.protocol:
            with self.reporting_errors("list"), _if_present(), os.scandir(self.url) as entries:
                found = {entry.name: entry.is_dir() for entry in entries}
            return found
        with self._store("list") as (store, path), _if_present():
            store.invalidate_cache()
            for info in store.ls(path, detail=True):
                if (name := info["name"].rstrip("/")) != path:  # Some stores list the folder too.
                    is_link_to_folder = bool(info.get("islink")) and store.isdir(name)
                    found[PurePath(name).name] = info["type"] == "directory" or is_link_to_folder
        return found

    def read(self) -> bytes | None:
        """The whole file, or `None` if there is none."""
        if not self.protocol:
            with self.reporting_errors("read"), _if_present():
                return Path(self.url).read_bytes()
            return None
        with self._store("read") as (store, path), _if_present():
            return store.cat_file(path)
        return None

    def open(self) -> BinaryIO:
        """A stream to read. Over HTTP it cannot seek, since not every server answers ranges."""
        if not self.protocol:
            return open(self.url, "rb")  # noqa: PTH123
        with self._store("read") as (store, path):
            file = store.open(path, "rb", block_size=0) if self.is_http else store.open(path, "rb")
            return io.BufferedReader(_Download(self, store, file))

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file on this disk. A remote one is copied first.

        For random access. On a store, each seek would discard the driver's read-ahead.
        """
        if not self.protocol:
            yield Path(self.url)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, self.location.name)
            with self._store("read") as (store, path):
                store.get_file(path, str(copy))
            yield copy

    @contextmanager
    def writing(self, readers: Readers = EVERYONE) -> Iterator[BinaryIO]:
        """Write the file. It appears only if the block succeeds.

        A store gets it whole, since closing an open upload would publish even half a file.
        """
        if not self.protocol:
            with (
                replacing(Path(self.url), clear=False, readers=readers) as draft,
                draft.open("wb") as file,
            ):
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Place.of(folder) / self.location.name
            with copy.writing() as file:
                yield file
            with self._store("write") as (store, path):
                store.put_file(copy.path, path)

    def remove(self) -> None:
        if not self.protocol:
            with self.reporting_errors("remove"), _if_present():
                Path(self.url).unlink()
            return
        with self._store("remove") as (store, path), _if_present():
            store.rm_file(path)

    @contextmanager
    def reporting_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except MissingPackage:
            raise
        except ImportError as error:
            raise MissingPackage(
                f"{self} needs a driver that did not load: {error}. Use pip to install it."
            ) from None
        except Exception as error:  # Each driver has exceptions of its own.
            raise self._failure(action, error) from None

    def _failure(self, action: str, error: BaseException) -> StoreError:
        error = _hidden_by(error) or error
        status = getattr(error, "status", None)
        reason = f"{type(error).__name__}: {error}"
        if isinstance(status, int) and hasattr(error, "message"):  # Its text would give the URL.
            reason = f"the server answered {status} {error.message}"
        for secret in _SECRETS.findall(self.url):
            reason = reason.replace(secret, "")
        remedy = "Check the URL and the connection"
        if not self.protocol:
            remedy = "Check the path and its permissions"
        elif isinstance(error, BadZipFile):
            remedy = "Check that the zip is complete"
        elif isinstance(error, PermissionError):
            remedy = "Check that the credentials in the environment allow it"
        elif status in (401, 403, 407):
            remedy = "Check the login, and that any signature in the URL has not expired"
        elif status in (429, 500, 502, 503, 504):
            remedy = "Try again later"
        return StoreError(f"Cannot {action} {self} ({reason}). {remedy}.")

    def _at(self, path: str) -> "Place":
        return replace(self, path=path if self.protocol else str(Path(path)))

    @contextmanager
    def _store(self, action: str) -> Iterator[tuple[Any, str]]:
        fsspec = require("fsspec", "A URL")
        with self.reporting_errors(action):
            used = [protocol for protocol in _HTTP if protocol in self.protocol + self.archive]
            options = {protocol.removesuffix("://"): _http_options() for protocol in used}
            yield fsspec.core.url_to_fs(self.url, **options)

    def _kind(self) -> str | None:
        """Whether the place is a file, a folder or absent.

        From `info`, because fsspec's `exists` and `isdir` take a refusal for absence.
        """
        if not self.protocol:
            with self.reporting_errors("read"), _if_present():
                return "directory" if stat.S_ISDIR(Path(self.url).stat().st_mode) else "file"
            return None
        with self._store("read") as (store, path), _if_present():
            return store.info(path)["type"]
        return None


def version_of(info: Mapping[str, Any]) -> int:
    """A number made from the known checksums of a file that has no modification time."""
    return zlib.crc32(repr([info.get(key) for key in _VERSION_KEYS]).encode())


def _http_options() -> dict[str, Any]:
    """Options for the HTTP client.

    By default aiohttp ignores the proxy variables, and ends any download after 300 seconds.
    """
    aiohttp = require("aiohttp", "Reading over HTTP", extra="http")
    seconds = _HTTP_SILENCE_SECONDS
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=seconds, sock_read=seconds)
    return {"client_kwargs": {"trust_env": True, "timeout": timeout}}


def _hidden_by(error: BaseException) -> BaseException | None:
    """The HTTP failure that fsspec reported as a missing file, unless it is a real 404."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    is_http = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
    return cause if is_http and getattr(cause, "status", None) != 404 else None


@contextmanager
def _if_present() -> Iterator[None]:
    """Suppress the error for a file that does not exist."""
    try:
        yield
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        is_impossible = getattr(error, "winerror", None) == _INVALID_NAME
        if _hidden_by(error) or not (is_absent or is_impossible):
            raise


class _Download(io.RawIOBase):
    """Reports a lost connection as a `StoreError`, so that it is not skipped as damage."""

    def __init__(self, place: Place, store: Any, file: Any) -> None:
        self._place = place
        self._file = file
        self._store = store  # A zip is closed as soon as its store is freed.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._place.is_http

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        with self._place.reporting_errors("read"):
            return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()
