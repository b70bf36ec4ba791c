"""The data files of an input. A zip is listed as a folder, and is read without extracting it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from os.path import commonpath
from pathlib import Path, PurePath
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

from fasttext_app.errors import UserError
from fasttext_app.io import delta
from fasttext_app.io.streams import opened, reporting_damage
from fasttext_app.storage.files import files_under, is_data

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # Flags of a zip's entry.
_OTHER_ARCHIVES = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|7z|rar)$", re.IGNORECASE)


class DataFile(NamedTuple):
    path: Path  # For an entry of a zip, the zip's path and then the entry's name.
    relative: PurePath  # Its path within the input, whose folders may be labels.
    open_entry: Callable[[], IO[bytes]] | None = None


def data_files(root: Path) -> list[DataFile]:
    """A zip inside a folder counts as if it had been extracted where it is."""
    open_zip = lru_cache(maxsize=1)(ZipFile)  # Its index is read once, and only one stays open.
    if not root.is_dir():
        if _is_zip(root):
            return _without_shared_folders(_entries(root, PurePath(), open_zip))
        return [DataFile(root, PurePath())]
    files = []
    for path in delta.current_files(files_under(root)):
        relative = path.relative_to(root)
        if _is_zip(path):
            files += _entries(path, relative.parent, open_zip)
        else:
            files.append(DataFile(path, relative))
    return files


def _is_zip(path: PurePath) -> bool:
    """Other archives are refused here, because a tar of text files would pass for lines of text."""
    if _OTHER_ARCHIVES.search(path.name):
        raise UserError(f"{path} is an archive, and only a .zip can be read. Unpack it first.")
    return path.suffix.lower() == ".zip"


def _entries(path: Path, folder: PurePath, open_zip: Callable[[Path], ZipFile]) -> list[DataFile]:
    def open_entry(entry: ZipInfo) -> IO[bytes]:
        if entry.flag_bits & _ENCRYPTED:
            raise UserError(f"{path} is encrypted. Unzip it with its password first.")
        with _reading_zip(path):
            return open_zip(path).open(entry)

    def read(name: PurePath) -> bytes:
        with opened(path / name, partial(open_entry, entries[name])) as stream:
            return stream.read()

    with _reading_zip(path):
        listed = open_zip(path).infolist()
    entries = {_name_of(each): each for each in listed if not each.filename.endswith(("/", "\\"))}
    if PurePath("[Content_Types].xml") in entries:
        raise UserError(f"{path} is an Office file. If it is a workbook, rename it to .xlsx.")
    removed = delta.removed_files({path / name: partial(read, name) for name in entries})
    names = [name for name in sorted(entries) if _holds_data(name) and path / name not in removed]
    for name in filter(_is_zip, names):
        raise UserError(f"{path} holds another zip, {name}. Unzip the outer one first.")
    return [
        DataFile(path / name, folder / name, partial(open_entry, entries[name])) for name in names
    ]


def _holds_data(name: PurePath) -> bool:
    return is_data(name.name, False) and all(is_data(part, True) for part in name.parent.parts)


@contextmanager
def _reading_zip(path: Path) -> Iterator[None]:
    with reporting_damage(path):
        try:
            yield
        except NotImplementedError as error:  # Such as Deflate64, which Windows uses over 2 GB.
            raise UserError(f"Cannot read {path}: {error}. Unzip it first.") from None
        except ValueError as error:
            raise BadZipFile(error) from error


def _name_of(entry: ZipInfo) -> PurePath:
    """macOS and `zip` write UTF-8 names without the flag, and PowerShell writes backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePath(*(part for part in name.replace("\\", "/").split("/") if part != ".."))


def _without_shared_folders(files: list[DataFile]) -> list[DataFile]:
    """Zipping a folder puts its name before every entry. That name is no label."""
    shared = PurePath(commonpath([file.relative.parent for file in files] or [PurePath()])).parts
    depth = next((at for at, name in enumerate(shared) if "=" in name), len(shared))
    return [file._replace(relative=PurePath(*file.relative.parts[depth:])) for file in files]
