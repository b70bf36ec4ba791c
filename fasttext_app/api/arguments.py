"""The forms in which Python callers give their arguments."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from fasttext_app.errors import UserError, checked, wrong_type
from fasttext_app.io.batch import Batch
from fasttext_app.io.examples import labelled
from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.memory import is_frame, read_labelled_frame, read_memory
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.compression import COMPRESSIONS

if TYPE_CHECKING:
    from fasttext_app.data.sources import DataSource
    from fasttext_app.model.classifier import Classifier

Data = Any  # A path, a list of paths, a table, or texts.
_DATA = "paths, a table, or a list of texts and a list of labels"
_FILE_NAME = re.compile(r"\S+\.\w{2,8}|\w+://\S+|\S+/\*+")  # With an extension, a URL, or a glob.


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def path_of(argument: str, value: Any) -> Path:
    return Path(checked(argument, value, str | os.PathLike, "a path"))


def name_of_model(argument: str, value: Any) -> str:
    """A path or a URL. `Path` would drop one of a URL's two slashes."""
    return os.fspath(checked(argument, value, str | os.PathLike, "a path or a URL"))


def optional_model(argument: str, value: Any) -> str | None:
    return None if value is None or value is False else name_of_model(argument, value) or "."


def optional_path(argument: str, value: Any) -> Path | None:
    return None if value is None or value is False else path_of(argument, value)


def listed(argument: str, value: Any, kinds: Any, wanted: str) -> Any:
    """One item, several or `None`, as a list."""
    if value is None:
        return []
    single = isinstance(value, str | bytes) or not hasattr(value, "__iter__")
    return [checked(argument, item, kinds, wanted) for item in ([value] if single else value)]


def input_paths(data: Data, labels: Any, keywords: Mapping[str, Any], *others: Any) -> list[str]:
    """Every path that a call reads, so that no output overwrites one."""
    files = keywords.get("labels_file"), keywords.get("tokenizer_model")
    arguments = data if labels is None else None, *files, *others
    lists: Iterable[Any] = (
        each if isinstance(each, list | tuple) else [each] for each in arguments
    )
    return [os.fspath(item) for items in lists for item in items if is_path(item)]


def source_of(data: Any, labels: Any, reading: ReadOptions, argument: str = "data") -> "DataSource":
    from fasttext_app.data.sources import open_source

    if isinstance(data, dict):
        raise wrong_type(argument, "a table or one split of a data set", data)
    if labels is None and is_frame(data):
        return labelled(read_labelled_frame(data, reading), reading)
    if labels is None:
        paths = listed(argument, [None] if data is None else data, str | os.PathLike, _DATA)
        prose = len(paths) > 1 and any(isinstance(path, str) and " " in path for path in paths)
        if prose and not any(map(os.path.exists, paths)):
            raise UserError(f"Give {_DATA}.")
        return open_source(paths, reading)
    if is_path(data) or is_path(labels):
        raise UserError("Give paths alone, or a list of texts and a list of labels.")
    return labelled(read_memory(data, labels, reading, argument), reading)


def texts_of(data: Data, reading: ReadOptions, argument: str) -> Iterator[Batch]:
    """Texts without labels: paths, a table, or the texts themselves."""
    from fasttext_app.data.prepared import is_prepared
    from fasttext_app.io.inputs import read_texts

    if not (items := text_paths(data)):
        return read_memory(data, None, reading, argument)
    paths = [checked(argument, item, str | os.PathLike, "a path") for item in items]
    for folder in filter(is_prepared, map(Path, paths)):
        raise UserError(f"{folder} is a prepared folder, which has no texts. Give the raw data.")
    return read_texts(paths, reading)


def text_paths(data: Data) -> list[Any]:
    """The inputs that `data` names, or none if it is a table or the texts themselves."""
    if is_path(data):
        return [data]
    if not isinstance(data, list | tuple):
        return []
    has_path = any(isinstance(item, os.PathLike) for item in data)
    return list(data) if has_path or all(map(_names_a_file, data)) else []


def _names_a_file(item: Any) -> bool:
    """A mistyped name counts too, so that it is reported and not read as a text.

    A web address may well be a text to classify, so it is fetched only if it names a data file.
    """
    if not is_path(item):
        return False
    name = os.fspath(item)
    if name.startswith(("http://", "https://")):
        path = PurePath(name.partition("?")[0])
        return bool(FORMATS[format_of(path)].reader) or path.suffix in (
            ".txt",
            ".zip",
            *COMPRESSIONS,
        )
    return os.path.lexists(name) or bool(_FILE_NAME.fullmatch(name))


def validation_of(valid: Data, reading: ReadOptions) -> "DataSource":
    """Data in one argument, which may be a pair of texts and labels."""
    is_pair = isinstance(valid, tuple) and len(valid) == 2 and not is_path(valid[0])
    data, labels = valid if is_pair else (valid, None)
    return source_of(data, labels, replace(reading, labels_file=None, weight_column=None), "valid")


def reading_of(keywords: Mapping[str, Any], columns: Sequence[str] = ()) -> ReadOptions:
    """For a call whose only further keywords are the reading options. The rest is the model's."""
    reading = ReadOptions.take_from(others := dict(keywords))
    if others:
        raise UserError(f"{next(iter(others))!r} is not an option here. See docs/python.md.")
    return replace(reading, model_columns=columns) if columns else reading


def examples_for(model: "Classifier", keywords: Mapping[str, Any]) -> ReadOptions:
    """`reading_of`, for labelled data that a model is measured on."""
    reading = reading_of(keywords, model.text_columns)
    return replace(
        reading,
        model_labels=frozenset(model.labels),
        task=model.task,
    )
