"""The arguments of `train` and `tune` that concern a teacher."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fasttext_app.api.arguments import Data, is_path, listed, path_of, text_paths, texts_of
from fasttext_app.errors import UserError, checked, option
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.files import PathLike

if TYPE_CHECKING:
    from fasttext_app.data.sources import DataSource
    from fasttext_app.training.job import TrainingJob

LabelNames = PathLike | Sequence[str] | Mapping[Any, str]


def teaching_paths(
    teacher: PathLike | None, unlabelled: Data | None, label_names: LabelNames | None
) -> list[str]:
    """The files that a student learns from. It spells the words of a teacher that is one file."""
    paths = [] if unlabelled is None else list(text_paths(unlabelled))
    if is_path(label_names):
        paths.append(label_names)
    if is_path(teacher) and os.path.isfile(str(teacher)):  # noqa: PTH113
        paths.append(teacher)
    return [os.fspath(path) for path in paths]


def taught(
    data: "DataSource | None",
    valid: "DataSource | float | None",
    job: "TrainingJob",
    teacher: PathLike | None,
    unlabelled: Data | None,
    label_names: LabelNames | None,
    reading: ReadOptions,
) -> "tuple[DataSource, DataSource | float | None, TrainingJob]":
    """The data, the validation data and the job, with the teacher if there is one."""
    if teacher is None:
        if unlabelled is not None or label_names is not None:
            raise UserError(
                f"{option('unlabelled')} and {option('label_names')} need {option('teacher')}, "
                "such as sentence-transformers/all-MiniLM-L6-v2."
            )
        assert data is not None
        return data, valid, job
    from fasttext_app.io.label_names import described, read_label_names
    from fasttext_app.teaching.teach import with_teacher
    from fasttext_app.teaching.teachers import open_teacher

    name = os.fspath(checked("teacher", teacher, str | os.PathLike, "a name or a path"))
    names = {}
    if is_path(label_names):
        names = read_label_names(path_of("label_names", label_names), reading.encoding)
    elif isinstance(label_names, Mapping):
        names = described(label_names, "label_names")
    elif label_names is not None:
        given = listed("label_names", label_names, str, "a path, a list or a dictionary")
        names = described([(each, "") for each in given], "label_names")
    reading = replace(reading, label_column=(), labels_file=None, weight_column=None)
    if data is not None:  # The pool need not have the labelled rows' columns.
        columns = [column for column in reading.text_column if isinstance(column, str)]
        reading = replace(reading, text_column=(), model_columns=columns or reading.model_columns)
    pool = None if unlabelled is None else texts_of(unlabelled, reading, "unlabelled")
    job = replace(job, teacher_name=name)
    return with_teacher(data, valid, job, open_teacher(name, job.config.runtime), pool, names)
