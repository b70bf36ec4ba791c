"""The files in a zip, which are read without extracting it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from pathlib import PurePath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.storage.input_file import InputFile, reporting_damage
from fasttext_app.storage.places import Place, StoreError, version_of

_ENCRYPTED = 0x1  # This and the next are bits of an entry's flags.
_UTF8_NAME = 0x800
_OTHER_ARCHIVES = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|7z|rar)$", re.IGNORECASE)


class OpenZip:
    """Keeps the last zip open, so that its index is not read again for each entry."""

    def __init__(self) -> None:
        self._last: tuple[Place, ZipFile] | None = None

    def __call__(self, place: Place) -> ZipFile:
        last = self._last
        if last is None or last[0] != place:
            last = self._last = place, ZipFile(_seekable(place))
        return last[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the zip for itself."""
        return OpenZip, ()


@frozen
class ZipEntry(InputFile):
    """A file inside a zip. `place` is the zip itself."""

    name: PurePath
    info: ZipInfo = field(compare=False)
    open_zip: OpenZip = field(compare=False)

    @property
    def origin(self) -> str:
        if self.place.protocol:
            return f"{self.place}/{self.name.as_posix()}"
        return str(PurePath(self.place.path, self.name))

    @property
    def location(self) -> PurePath:
        return self.place.location / self.name

    def stamp(self) -> tuple[int, int]:
        return self.info.file_size, version_of({"CRC": self.info.CRC})

    def raw(self) -> IO[bytes]:
        if self.info.flag_bits & _ENCRYPTED:
            raise StoreError(f"{self.place} is encrypted. Unzip it with its password first.")
        with _reading_zip(self.place):
            return self.open_zip(self.place).open(self.info)


def is_zip(name: str, origin: object) -> bool:
    """Whether the file is a zip.

    Other archives are refused here, because a tar of text files would pass for lines of text.
    """
    if _OTHER_ARCHIVES.search(name):
        raise UserError(f"{origin} is an archive, and only a .zip can be read. Unpack it first.")
    return name.lower().endswith(".zip")


def zip_entries(place: Place, folder: PurePath, open_zip: OpenZip) -> list[ZipEntry]:
    """All its files in order of name, as if they had been extracted in `folder` of the input."""
    with _reading_zip(place):
        listed = open_zip(place).infolist()
    infos = {_name_of(info): info for info in listed if not info.filename.endswith(("/", "\\"))}
    if PurePath("[Content_Types].xml") in infos:
        raise UserError(f"{place} is an Office file. If it is a workbook, rename it to .xlsx.")
    return [ZipEntry(place, folder / name, name, infos[name], open_zip) for name in sorted(infos)]


def _seekable(place: Place) -> str | IO[bytes]:
    if not place.protocol:
        return place.url
    stream = place.open()
    if stream.seekable():
        return stream
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (It lasts as long as the `ZipFile`.)
    with stream:
        shutil.copyfileobj(stream, copy, 2**20)
    return copy


@contextmanager
def _reading_zip(place: Place) -> Iterator[None]:
    with reporting_damage(str(place)):
        try:
            yield
        except NotImplementedError as error:  # Such as Deflate64, which Windows uses over 2 GB.
            raise StoreError(f"Cannot read {place}: {error}. Unzip it first.") from None
        except UserError:
            raise
        except (ValueError, BadZipFile) as error:
            raise UserError(
                f"Cannot read {place} ({error}): it is cut short or damaged. "
                "Check that the zip is complete."
            ) from None


def _name_of(info: ZipInfo) -> PurePath:
    """An entry's name, decoded and with forward slashes.

    macOS and `zip` write UTF-8 names without the flag, and PowerShell writes backslashes.
    """
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    steps = (os.path.splitdrive(step)[1] for step in name.replace("\\", "/").split("/"))
    return PurePath(*(step for step in steps if step != ".."))
