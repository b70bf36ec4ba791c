"""Which files an input names: a file, folder, zip, glob or Delta table, here or at a URL."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import NamedTuple

from fasttext_app.errors import UserError
from fasttext_app.storage import delta
from fasttext_app.storage.archives import OpenZip, is_zip, zip_entries
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.input_file import InputFile
from fasttext_app.storage.places import STDIN, Place, StoreError

_NOT_DATA = re.compile(
    r"""\..* | ~\$.* | thumbs\.db | desktop\.ini | __macosx
    | (readme|licen[cs]e) (\.(md|txt|rst|html|pdf))?
    | dataset_(infos?|dict)\.json | cache-[0-9a-f]{16}.*\.arrow  # Written by Hugging Face.
    | _rejected  # Written by `score`. The names below are written by Spark, Hadoop and Delta.
    | _(success|temporary|logs|metadata|common_metadata|spark_metadata|(committed|started)_.*)
    | _(delta_log|delta_index|change_data|symlink_format_manifest) | deletion_vector_.*\.bin
    | .*\._copying_ | .*_\$folder\$""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Listing(NamedTuple):
    files: list[InputFile]  # In order of name.
    folder: Place | None  # The folder or zip that they were found in. A lone file has none.
    pattern: Sequence[str] = ()  # The steps of the glob that follows `folder`.


def list_input(given: Place) -> Listing:
    """The data files that `given` names. A name that exists is never taken for a glob."""
    if not given.protocol and given.path == STDIN:
        return Listing([InputFile(given, PurePath())], None)
    folder, pattern = _split_glob(given)
    if not pattern and not given.exists():
        raise UserError(f"{given} does not exist. Check the path.")
    if not pattern and not given.is_dir():
        file = InputFile(given, PurePath())
        if not is_zip(given.location.name, given):
            return Listing([file], None)
        return Listing(_without_shared_folders(_unzipped(file, OpenZip())), given)

    tables = _tables_above(folder)
    found = {file.relative.parts: file for file in _walk(folder, PurePath(), pattern, tables)}
    if pattern and not found:
        raise UserError(f"No file matches {given}. Check the pattern; ** reaches into subfolders.")
    files = list(found.values())
    for table, relative in tables.items():
        files = _current(files, table, relative, is_whole=not pattern and relative is not None)

    open_zip = OpenZip()
    listed = []
    for file in sorted(files, key=lambda file: file.relative.parts):
        listed += _unzipped(file, open_zip) if is_zip(file.relative.name, file.place) else [file]
    return Listing(_without_state_files(listed), folder, pattern)


def one_file(name: PathLike) -> InputFile:
    """A file or a URL that stands alone, such as a file of labels."""
    return InputFile(Place.of(name), PurePath())


def split_label(name: PathLike) -> tuple[str | None, Place]:
    """Take `LABEL=PATH` apart, unless the whole is a URL, or names or matches a file."""
    whole = Place.of(name)
    label, _, rest = os.fspath(name).partition("=")
    if not rest or "://" in label or _matches_a_file(whole):
        return None, whole
    return label, Place.of(os.path.expanduser(rest))  # noqa: PTH111 (`Path` would mangle a URL.)


def local_files(name: PathLike) -> list[Path]:
    """The files on this disk that an input reads. Reading it is what reports a missing one."""
    try:
        place = split_label(name)[1]
        while place.archive:
            place = Place.of(place.archive.removeprefix("::"))
        if place.protocol:
            return []
        folder, pattern = _split_glob(place)
        if folder.is_dir():
            return [Path(file.place.path) for file in _walk(folder, PurePath(), pattern, {})]
        return [Path(place.path)] if place.path == STDIN or place.exists() else []
    except StoreError:
        return []


def _is_data(name: str, is_folder: bool) -> bool:
    """Whether a name in a folder may be data, rather than a known side file.

    A folder such as `license` may be named for a label.
    """
    return not _NOT_DATA.fullmatch(name) or (is_folder and name[0].isalpha())


def _split_glob(given: Place) -> tuple[Place, list[str]]:
    """The folder that a glob starts from, and its steps. Any other name has no steps."""
    folder = given
    pattern: list[str] = []
    while not folder.is_http and glob.escape(str(folder)) != str(folder) and not folder.exists():
        pattern.insert(0, folder.location.name)
        folder = folder.parent
    return folder, pattern


def _matches_a_file(place: Place) -> bool:
    folder, pattern = _split_glob(place)
    return any(_walk(folder, PurePath(), pattern, {})) if pattern else place.exists()


def _walk(
    folder: Place, relative: PurePath, pattern: Sequence[str], tables: dict[Place, PurePath | None]
) -> Iterator[InputFile]:
    """The data files that match the steps of a glob, or lie in a folder that does.

    The Delta tables on the way are added to `tables`. fsspec's `glob` and `find` would pass over
    linked and unreadable folders in silence.
    """
    step, *rest = pattern or ["*"]
    if step == "**":
        yield from _walk(folder, relative, rest, tables)
        if not rest:
            return
    entries = folder.entries()
    if entries.get(delta.LOG):
        tables[folder] = relative
    for name, is_folder in entries.items():
        if _is_data(name, is_folder) and fnmatchcase(name, step):
            if is_folder:
                deeper = pattern if step == "**" else rest
                yield from _walk(folder / name, relative / name, deeper, tables)
            elif not rest:
                yield InputFile(folder.child(name), relative / name)


def _tables_above(folder: Place) -> dict[Place, PurePath | None]:
    """The Delta table that this folder is a partition of, if any. It has no path in the input."""
    if not folder.protocol:
        folder = Place.of(folder.location)
    while "=" in PurePath(folder.path).name:
        folder = folder.parent
        if (folder / delta.LOG).is_dir():
            return {folder: None}
    return {}


def _current(
    files: list[InputFile], table: Place, relative: PurePath | None, is_whole: bool
) -> list[InputFile]:
    """The files, with those in the table's folder replaced by what the table now holds."""
    root = table.location
    outside = [file for file in files if not file.location.is_relative_to(root)]
    if len(outside) == len(files) and not is_whole:
        return files
    contents = delta.table_contents(table, relative or PurePath())
    if isinstance(contents, delta.TableCopy):
        if not is_whole:
            raise UserError(f"The Delta table {table} can only be read whole. Name its folder.")
        return [*outside, contents]
    inside = [file for file in files if file.location in contents]
    if is_whole and (lost := contents - {file.location for file in inside}):
        raise UserError(
            f"The Delta table {table} lacks its file {min(lost).relative_to(root)}. "
            "Copy the whole table again."
        )
    return outside + inside


def _unzipped(archive: InputFile, open_zip: OpenZip) -> list[InputFile]:
    """List the files inside a zip, as if it had been extracted where it is."""
    files: list[InputFile] = []
    for entry in zip_entries(archive.place, archive.relative.parent, open_zip):
        folders = entry.name.parent.parts
        if delta.LOG in folders:
            raise UserError(f"{archive.origin} holds a Delta table. Unzip it first.")
        if not _is_data(entry.name.name, False) or not all(_is_data(f, True) for f in folders):
            continue
        if is_zip(entry.name.name, entry.origin):
            raise UserError(
                f"{archive.origin} holds another zip, {entry.name}. Unzip the outer one first."
            )
        files.append(entry)
    return _without_state_files(files)


def _without_state_files(files: list[InputFile]) -> list[InputFile]:
    """The files, without those that only describe a saved data set.

    Hugging Face's `save_to_disk` describes its Arrow files in a `state.json`.
    """
    states = {f.relative.parent / "state.json" for f in files if f.relative.name.endswith(".arrow")}
    return [file for file in files if file.relative not in states] if states else files


def _without_shared_folders(files: list[InputFile]) -> list[InputFile]:
    """The entries, without the leading folders that all of them share.

    Zipping a folder puts its name before every entry. That name is no label.
    """
    parents = [file.relative.parent for file in files] or [PurePath()]
    shared = PurePath(os.path.commonpath(parents)).parts
    depth = next((at for at, name in enumerate(shared) if "=" in name), len(shared))
    return [replace(file, relative=PurePath(*file.relative.parts[depth:])) for file in files]
