"""What an input's path stands for: a file, a folder or zip, a folder per label, `LABEL=PATH`."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from fasttext_app.errors import UserError
from fasttext_app.io.archives import DataFile, data_files
from fasttext_app.io.batch import MAX_TEXT_BYTES, too_long
from fasttext_app.io.columns import LABEL_NAMES, is_usual, plain
from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.partitions import partition_of
from fasttext_app.io.streams import COMPRESSIONS, STDIN, name_of, opened, read_blocks
from fasttext_app.io.table import Chunk, Table, numbered
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.storage.files import split_label

log = logging.getLogger(__name__)

_TRAINING = {"train", "training", "trainset"}
_HELD_OUT = {"test", "testing", "testset", "valid", "validation", "val", "dev", "eval", "holdout"}
_SPLIT_FOLDERS = ("train", "test", "valid", "validation", "dev")  # These are never labels.
_FILES_SHOWN = 5
_DOCUMENTS_AT_ONCE = 256


@dataclass(frozen=True)
class Source:
    """The files of one input that share a label from its path, or that have none."""

    origin: str
    files: list[DataFile]
    label: str | None  # For rows with no labels of their own or, if it overrides, for all.
    overrides: bool
    null_label: bool  # It is a null partition, beside others that give labels.
    self_labelled: bool  # Its plain text is in fastText's format.
    documents: bool  # Each file is one text.
    lone_text: bool  # It is a folder of one plain file, which could be read either way.


def locate(paths: Sequence[Path], reading: ReadOptions, labelled: bool = False) -> list[Source]:
    """The sources of all inputs. `labelled` says that they are to be trained or evaluated on."""
    if not paths:
        raise UserError("No input was given. Name a file, or - for standard input.")
    sources = []
    for path in paths:
        found = _sources(path, reading)
        sources += found
        if labelled:
            _warn_of_mixed_splits(split_label(path)[1], found)
    if any(source.documents for source in sources):  # A label's folder may hold only one.
        return [replace(each, documents=each.documents or each.lone_text) for each in sources]
    return sources


def _sources(argument: Path, reading: ReadOptions) -> list[Source]:
    label, path = split_label(argument)
    if str(path) != STDIN and not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    files, forced = data_files(path), reading.input_format
    if not files:
        raise UserError(f"{path} has no files of data in it. Check the path.")

    groups: dict[PurePath, list[DataFile]] = {}
    for file in files:
        folder = PurePath() if label else _label_folder(file.relative, reading)
        groups.setdefault(folder, []).append(file)
    labels = {folder: label or _label_of(folder.name) for folder in groups}
    text = [file for file in files if not FORMATS[format_of(file.path, reading)].reader]
    in_folders = bool(label) or any(file.relative.parent.parts for file in files)
    bare = bool(text) and in_folders and not _has_labels(text, reading.encoding)
    may_be_documents = bare and not forced and not any(_is_shard(file.path) for file in files)
    several = len(text) == len(files) > len(groups)
    return [
        Source(
            name_of(group[0].path if len(group) == 1 else path / folder),
            group,
            labels[folder],
            overrides=bool(label),
            null_label=partition_of(folder.name)[1] is None and any(labels.values()),
            self_labelled=not bare,
            documents=forced == "documents" or (may_be_documents and several),
            lone_text=may_be_documents and path.is_dir() and len(files) == 1,
        )
        for folder, group in groups.items()
    ]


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


def _has_labels(files: list[DataFile], encoding: str) -> bool:
    """Whether the first file with anything in it is in fastText's format."""
    for path, _, open_entry in files:
        if open_entry or path.is_file():  # A pipe can be read only once.
            with opened(path, open_entry) as stream:
                if start := next(read_blocks(stream, str(path), encoding)).data:
                    return LABEL_PREFIX.encode() in start
    return False


def _warn_of_mixed_splits(path: Path, sources: list[Source]) -> None:
    """Without training files by name, only a split's bare name counts, as in `test.csv`."""
    training, held_out, named_bare, others = False, [], False, False
    for source in sources:
        for file in source.files:
            name = file.relative.parent if source.documents else file.relative
            words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", str(name))}
            if words & _TRAINING:
                training = True
            elif words & _HELD_OUT:
                held_out.append(str(name))
                named_bare |= name.parts[0].partition(".")[0].lower() in _HELD_OUT
            else:
                others = True
    if held_out and (training or (others and named_bare)):
        names = list(dict.fromkeys(held_out))
        if len(names) > _FILES_SHOWN:
            names[_FILES_SHOWN:] = [f"and {len(names) - _FILES_SHOWN:,} more"]
        remedy = "Unzip it, and name" if path.is_file() else "Name"
        log.warning(
            f"{path} has held-out files, which are read together with the rest: "
            f"{', '.join(names)}. {remedy} only the files of one split."
        )


def read_documents(source: Source, encoding: str) -> Table:
    def text_of(file: DataFile) -> str:
        data = b""
        with opened(file.path, file.open_entry) as stream:
            for block in read_blocks(stream, str(file.path), encoding):
                if len(data := data + block.data) > MAX_TEXT_BYTES:
                    raise too_long(str(file.path), 1)
        return data.decode()

    def read(wanted: list[int]) -> Iterator[Chunk]:
        starts = range(0, len(source.files), _DOCUMENTS_AT_ONCE)
        groups = (source.files[start : start + _DOCUMENTS_AT_ONCE] for start in starts)
        makers = [(text_of, lambda file: str(file.path))[at] for at in wanted]
        return numbered([list(map(make, files)) for make in makers] for files in groups)

    return Table(source.origin, ["text", "path"], read)
