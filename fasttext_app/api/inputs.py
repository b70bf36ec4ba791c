"""Turning the data arguments of a call into batches: paths, tables, or texts and labels."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from fasttext_app.api.arguments import is_path
from fasttext_app.errors import UserError, listed, option, wrong_type
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import plain
from fasttext_app.io.formats import FORMATS, format_of
from fasttext_app.io.memory import is_table, read_labelled_frame, read_memory
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.compression import COMPRESSIONS
from fasttext_app.tasks.tree import with_tree

if TYPE_CHECKING:
    from fasttext_app.data.sources import DataSource
    from fasttext_app.model.classifier import Classifier

Data = Any  # A path, a list of paths, a table, or texts.
_DATA = "paths, a table, or a list of texts and a list of labels"
_FILE_NAME = re.compile(r"\S+\.\w{2,8}|\w+://\S+|\S+/\*+")  # With an extension, a URL, or a glob.
_MAX_ROW_CELLS = 1000  # A longer series is a column.
_OTHER_DATA_SUFFIXES = (".txt", ".zip", *COMPRESSIONS)


def input_paths(data: Data, labels: Any, keywords: Mapping[str, Any], *others: Any) -> list[str]:
    """Every path that a call reads, so that no output overwrites one. With labels, data is text."""
    arguments = [keywords.get("labels_file"), keywords.get("tokenizer_model"), *others]
    if labels is None:
        arguments.insert(0, data)
    paths = []
    for argument in arguments:
        items = argument if isinstance(argument, list | tuple) else [argument]
        paths += [os.fspath(item) for item in items if is_path(item)]
    return paths


def source_of(data: Any, labels: Any, reading: ReadOptions, argument: str = "data") -> "DataSource":
    """Labelled examples: paths, a table, or texts with their `labels`."""
    from fasttext_app.data.sources import open_source
    from fasttext_app.io.examples import labelled

    if isinstance(data, dict) and not is_table(data):
        raise wrong_type(argument, "a table or one split of a data set", data)
    if labels is not None:
        if is_path(data) or is_path(labels):
            raise UserError("Give paths alone, or a list of texts and a list of labels.")
        if reading.parent_column:
            raise UserError(
                "parent_column names a table's column. Give a table, or write each label as a "
                "path and pass tree_separator."
            )
        return labelled(read_memory(data, labels, reading, argument), reading)
    if is_table(data):
        return labelled(read_labelled_frame(data, reading), reading)
    paths = listed(argument, [None] if data is None else data, str | os.PathLike, _DATA)
    if _are_prose(paths):
        raise UserError(f"Give {_DATA}.")
    return open_source(paths, reading)


def examples_or_texts(data: Data, reading: ReadOptions) -> "tuple[DataSource, bool]":
    """`source_of` for data that may have no labels at all, and whether it has any.

    The first rows decide, so that standard input is read only once.
    """
    from fasttext_app.data.prepared import is_prepared
    from fasttext_app.io.examples import labelled, lacks_labels
    from fasttext_app.io.inputs import read_rows

    optional = replace(reading, labels_optional=True)
    if isinstance(data, dict) or data is None or reading.speaks_of_labels:
        return source_of(data, None, reading), True
    if is_table(data):
        rows = read_labelled_frame(data, optional)
    elif hasattr(data, "__array__"):  # A series or an array.
        return read_memory(data, None, reading, "data"), False
    else:
        paths = listed("data", data, str | os.PathLike, _DATA)
        if _are_prose(paths):
            return read_memory(paths, None, reading, "data"), False
        if any(is_prepared(Path(path)) for path in paths):
            return source_of(paths, None, reading), True
        rows = read_rows(paths, optional)
    head = []
    for batch in rows:
        head.append(batch)
        if len(batch):
            break
    if head and len(head[-1]) and lacks_labels(head[-1]):
        return _without_labels(chain(head, rows)), False
    return labelled(chain(head, rows), reading), True


def _without_labels(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        if (counts := batch.label_counts()).any():
            raise UserError(
                f"{batch.origin}, line {batch.lines[counts.argmax()]}: this text has a label, but "
                f"the first ones have none. To measure the labelled texts, pass "
                f"{option(skip_empty=True)}."
            )
        yield batch


def _are_prose(items: Sequence[Any]) -> bool:
    """Whether these are texts, and not the names of inputs."""
    has_spaces = len(items) > 1 and any(type(item) is str and " " in item for item in items)
    return has_spaces and not any(map(os.path.exists, items))


def validation_of(valid: Data, reading: ReadOptions) -> "DataSource":
    """Data in one argument, which may be a pair of texts and labels."""
    is_pair = isinstance(valid, tuple) and len(valid) == 2 and not is_path(valid[0])
    data, labels = valid if is_pair else (valid, None)
    if is_pair:
        reading = replace(reading, parent_column=())
    return source_of(data, labels, replace(reading, labels_file=None, weight_column=None), "valid")


def validation_or_share(valid: Any, reading: ReadOptions) -> "DataSource | float | None":
    if valid is None:
        return None
    if not isinstance(valid, Real):
        return validation_of(valid, reading)
    share = float(valid)
    if not 0 < share < 1:
        raise UserError(
            f"{option('valid')} must be a path or a share between 0 and 1, not {share:g}."
        )
    return share


def texts_of(data: Data, reading: ReadOptions, argument: str) -> Iterator[Batch]:
    """Texts without labels: paths, a table, or the texts themselves."""
    if paths := text_paths(data):
        return texts_in(paths, reading, argument)
    return read_memory(data, None, reading, argument)


def texts_in(inputs: Data, reading: ReadOptions, argument: str) -> Iterator[Batch]:
    """The texts of a table, or of inputs. Every string is taken for the name of one."""
    from fasttext_app.io.inputs import read_texts

    if is_table(inputs):
        return read_memory(inputs, None, reading, argument)
    paths = listed(argument, inputs, str | os.PathLike, "a path")
    for folder in filter(os.path.isdir, paths):
        from fasttext_app.data.prepared import is_prepared

        if is_prepared(Path(folder)):
            raise UserError(
                f"{folder} is a prepared folder, which has no texts. Give the raw data."
            )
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
        return bool(FORMATS[format_of(path)].reader) or path.suffix in _OTHER_DATA_SUFFIXES
    return os.path.lexists(name) or bool(_FILE_NAME.fullmatch(name))


def as_row(texts: Any, model: "Classifier") -> Any:
    """A row of a pandas frame as a dictionary, so that its cells are not taken for texts.

    It is a series whose index has the model's text columns. Anything else is returned as it is.
    """
    is_series = getattr(texts, "ndim", None) == 1 and hasattr(texts, "to_dict")
    if not is_series or len(texts) > _MAX_ROW_CELLS:
        return texts
    names = set(map(plain, texts.index))
    is_row = names.issuperset(map(plain, model.text_columns or ["text"]))
    return texts.to_dict() if is_row else texts


def reading_of(keywords: Mapping[str, Any], model: "Classifier | None" = None) -> ReadOptions:
    """For a call whose only further keywords are the reading options. The rest is the model's."""
    others = dict(keywords)
    reading = ReadOptions.take_from(others)
    if others:
        raise UserError(f"{next(iter(others))!r} is not an option here. See docs/python.md.")
    if model is None:
        return reading
    return replace(reading, model_columns=model.text_columns, model_fields=model.encoder.fields)


def examples_for(model: "Classifier", keywords: Mapping[str, Any]) -> ReadOptions:
    """`reading_of`, for labelled data that a model is measured on."""
    reading = reading_of(keywords, model)
    if with_tree(model.task, reading.tree_separator, ()) != model.task or (
        reading.parent_column and not model.nodes
    ):
        raise UserError(
            "The model was not trained on such a tree of labels. Leave out "
            f"{option('tree_separator') if reading.tree_separator else option('parent_column')}."
        )
    columns = model.card.label_columns if model.card else ()
    labels = frozenset(model.labels)
    return replace(reading, model_labels=labels, model_label_columns=columns, task=model.task)
