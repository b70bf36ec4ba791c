"""What the paths of an input's files say: their labels, and whether each file is one text."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import PurePath

from fasttext_app.errors import UserError, option, printable
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import MAX_TEXT_BYTES, too_long
from fasttext_app.io.columns import LABEL_NAMES, is_usual
from fasttext_app.io.fields import plain
from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.held_out import check_one_split
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.partitions import partition_of
from fasttext_app.io.streams import read_blocks
from fasttext_app.io.table import Chunk, Table, numbered
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.storage.compression import COMPRESSIONS
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.input_file import InputFile
from fasttext_app.storage.listing import list_input, split_label

log = logging.getLogger(__name__)

_SPLIT_FOLDERS = ("train", "test", "valid", "validation", "dev")  # These are never labels.
_NAMES_SHOWN = 5
_DOCUMENTS_AT_ONCE = 256


@frozen
class Source:
    """The files of one input that share a label from its path, or that have none."""

    origin: str
    files: list[InputFile]
    label: str | None  # For rows with no labels of their own or, if it overrides, for all.
    overrides: bool
    null_label: bool  # It is a null partition, beside others that give labels.
    self_labelled: bool  # Its plain text is in fastText's format.
    documents: bool  # Each file is one text.
    lone_text: bool  # It is a folder of one plain file, which could be read either way.


def locate(names: Sequence[PathLike], reading: ReadOptions, labelled: bool = False) -> list[Source]:
    """The sources of all inputs. `labelled` says that they are to be trained or evaluated on."""
    if not names:
        raise UserError("No input was given. Name a file, or - for standard input.")
    sources = [source for name in names for source in _sources(name, reading, labelled)]
    if any(source.documents for source in sources):  # A label's folder may hold only one.
        return [replace(each, documents=each.documents or each.lone_text) for each in sources]
    return sources


def _sources(name: PathLike, reading: ReadOptions, labelled: bool) -> list[Source]:
    label, place = split_label(name)
    files, top, _ = list_input(place)
    if not files:
        raise UserError(f"{place} has no files of data in it. Check the path.")

    groups: dict[PurePath, list[InputFile]] = {}
    for group in _by_folder(files):
        folder = PurePath() if label else _label_folder(group[0].relative, reading)
        groups.setdefault(folder, []).extend(group)
    labels = {folder: label or _label_of(folder.name) for folder in groups}
    folder_labels = [] if label else [each for each in labels.values() if each]
    loose: list[InputFile] = []
    if labelled and folder_labels and _are_loose(groups.get(PurePath(), []), reading):
        loose = groups.pop(PurePath())
        files = [file for group in groups.values() for file in group]

    text = [file for file in files if _is_text(file, reading)]
    in_folders = bool(label) or any(file.relative.parent.parts for file in files)
    bare = bool(text) and in_folders and not _has_labels(text, reading.encoding)
    has_shards = any(_is_shard(file.path) for file in text)
    may_be_documents = bare and not reading.input_format and not has_shards
    several = len(text) == len(files) > len(groups)
    documents = reading.input_format == "documents" or (may_be_documents and several)
    if labelled:
        named = [(file, file.relative) for file in files + loose]
        if documents:  # Then only the folders' names can be those of splits.
            named = [(group[0], group[0].relative.parent) for group in _by_folder(files)]
        check_one_split(str(place), named, f"{label}=" if label else "")
    if loose:
        log.warning(
            f"{place}: leaving out the files that are in no label's folder: "
            f"{_first_few([file.relative.as_posix() for file in loose])}. The labels are "
            f"{_first_few(folder_labels)}. To leave one out, pass {option(skip_label='NAME')}."
        )
    return [
        Source(
            str(top / folder if folder.parts else place) if top and group[1:] else group[0].origin,
            group,
            labels[folder],
            overrides=bool(label),
            null_label=partition_of(folder.name)[1] is None and any(labels.values()),
            self_labelled=not bare,
            documents=documents,
            lone_text=may_be_documents and len(files) == 1 and place.is_dir(),
        )
        for folder, group in groups.items()
    ]


def _by_folder(files: list[InputFile]) -> list[list[InputFile]]:
    """Runs of files that lie side by side."""
    return [list(run) for _, run in groupby(files, lambda file: file.relative.parts[:-1])]


def format_for(path: PurePath, reading: ReadOptions) -> str:
    """The format that `reading` names, or else the extension's.

    A file with an unknown extension is CSV if `reading` describes a CSV dialect.
    """
    if reading.input_format:
        return reading.input_format
    form = format_of(path)
    if form == "fasttext" and (reading.delimiter or reading.quote or reading.escape):
        return "csv"
    return form


def _is_text(file: InputFile, reading: ReadOptions) -> bool:
    return not FORMATS[format_for(file.path, reading)].reader


def _are_loose(files: list[InputFile], reading: ReadOptions) -> bool:
    """Whether these files beside the labels' folders are plain text that nothing gives a label."""
    if not files or reading.labels_file or not all(_is_text(file, reading) for file in files):
        return False
    return not any(_has_labels([file], reading.encoding) for file in files)


def _first_few(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return printable(", ".join(names[:_NAMES_SHOWN]) + more)


def _label_folder(file: PurePath, reading: ReadOptions) -> PurePath:
    """The label column's partition, else a plain top folder, else a partition like `class=x`."""
    folders = list(reversed(file.parents))[1:]
    columns = {folder: partition_of(folder.name)[0] for folder in folders}

    def partitions(names: Sequence[str]) -> list[PurePath]:
        return [folder for folder, column in columns.items() if column and is_usual(column, names)]

    top = [folder for folder in folders[:1] if not columns[folder]]
    found = (
        partitions([*map(plain, reading.label_column or ["label"])]) + top + partitions(LABEL_NAMES)
    )
    return found[0] if found else PurePath()


def _label_of(folder: str) -> str | None:
    return None if folder.lower() in ("", *_SPLIT_FOLDERS) else partition_of(folder)[1]


def _is_shard(file: PurePath) -> bool:
    """A file that is compressed, or named as Spark names its parts, holds many texts."""
    return file.suffix.lower() in COMPRESSIONS or bool(re.match(r"part-\d{5}", file.name))


def _has_labels(files: list[InputFile], encoding: str) -> bool:
    """Whether the first file with anything in it is in fastText's format."""
    for file in files:
        if not file.is_pipe():  # A pipe can be read only once.
            with file.opened() as stream:
                if start := next(read_blocks(stream, file.origin, encoding)).data:
                    return LABEL_PREFIX.encode() in start
    return False


def read_documents(source: Source, encoding: str) -> Table:
    def text_of(file: InputFile) -> str:
        data = b""
        with file.opened() as stream:
            for block in read_blocks(stream, file.origin, encoding):
                if len(data := data + block.data) > MAX_TEXT_BYTES:
                    raise too_long(file.origin, 1)
        return data.decode()

    def read(wanted: list[int]) -> Iterator[Chunk]:
        starts = range(0, len(source.files), _DOCUMENTS_AT_ONCE)
        groups = (source.files[start : start + _DOCUMENTS_AT_ONCE] for start in starts)
        makers = [(text_of, lambda file: file.origin)[at] for at in wanted]
        return numbered([list(map(make, files)) for make in makers] for files in groups)

    return Table(source.origin, ["text", "path"], read)
