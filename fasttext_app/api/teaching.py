"""The arguments of `train` and `tune` that concern a teacher."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fasttext_app.api.arguments import is_path, path_of
from fasttext_app.api.inputs import Data, text_paths, texts_of
from fasttext_app.config import Runtime
from fasttext_app.errors import UserError, checked, listed, option
from fasttext_app.frozen import frozen
from fasttext_app.io.fields import CATEGORY, NUMBER, Field
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.files import PathLike

if TYPE_CHECKING:
    from fasttext_app.data.sources import DataSource
    from fasttext_app.teaching.teachers import Teacher
    from fasttext_app.training.job import TrainingJob

LabelNames = PathLike | Sequence[str] | Mapping[Any, str]


@frozen
class TeacherArguments:
    teacher: PathLike | None
    unlabelled: Data | None
    label_names: LabelNames | None

    def paths(self) -> list[str]:
        """The files that a student learns from. It spells the words of a teacher's one file."""
        paths = text_paths(self.unlabelled)
        if is_path(self.label_names):
            paths.append(self.label_names)
        if is_path(self.teacher) and os.path.isfile(self.teacher):  # noqa: PTH113
            paths.append(self.teacher)
        return [os.fspath(path) for path in paths]

    def applied(
        self,
        data: "DataSource | None",
        valid: "DataSource | float | None",
        job: "TrainingJob",
        reading: ReadOptions,
    ) -> "tuple[DataSource, DataSource | float | None, TrainingJob]":
        """The data, the validation data and the job, with the teacher if there is one."""
        if self.teacher is None:
            if self.unlabelled is not None or self.label_names is not None:
                raise UserError(
                    f"{option('unlabelled')} and {option('label_names')} need {option('teacher')}, "
                    f"such as sentence-transformers/all-MiniLM-L6-v2, or {option('llm')}."
                )
            assert data is not None
            return data, valid, job
        from fasttext_app.teaching.teach import with_teacher

        job = replace(job, teacher_name=self.name())
        descriptions = self.descriptions(reading.encoding)
        pool = None
        if self.unlabelled is not None:
            how = self.pool_reading(reading, has_data=data is not None)
            pool = texts_of(self.unlabelled, how, "unlabelled")
        teacher = self.opened(job.config.runtime)
        assert teacher
        return with_teacher(data, valid, job, teacher, pool, descriptions)

    def name(self) -> str:
        return os.fspath(checked("teacher", self.teacher, str | os.PathLike, "a name or a path"))

    def opened(self, runtime: Runtime) -> "Teacher | None":
        if self.teacher is None:
            return None
        from fasttext_app.teaching.teachers import open_teacher

        return open_teacher(self.name(), runtime)

    def descriptions(self, encoding: str) -> dict[str, str]:
        from fasttext_app.io.label_names import described, read_label_names

        names = self.label_names
        if names is None:
            return {}
        if is_path(names):
            return read_label_names(path_of("label_names", names), encoding)
        if isinstance(names, Mapping):
            return described(names, "label_names")
        given = listed("label_names", names, str, "a path, a list or a dictionary")
        return described([(each, "") for each in given], "label_names")

    def pool_reading(self, reading: ReadOptions, has_data: bool) -> ReadOptions:
        reading = replace(reading, label_column=(), labels_file=None, weight_column=None)
        if has_data:  # The pool need not have the labelled rows' columns.
            columns = [column for column in reading.text_column if isinstance(column, str)]
            named = {CATEGORY: reading.category_column, NUMBER: reading.number_column}
            fields = [Field(str(name), kind) for kind, names in named.items() for name in names]
            reading = replace(
                reading,
                text_column=(),
                category_column=(),
                number_column=(),
                model_columns=columns or reading.model_columns,
                model_fields=reading.model_fields or fields,
            )
        return reading
