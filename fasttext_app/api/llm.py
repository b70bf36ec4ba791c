"""The arguments of `train` that concern a language model."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from fasttext_app.api.arguments import count_of
from fasttext_app.api.inputs import texts_of
from fasttext_app.api.teaching import TeacherArguments
from fasttext_app.errors import UserError, checked, option
from fasttext_app.frozen import frozen
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.compression import writing

if TYPE_CHECKING:
    from fasttext_app.data.sources import DataSource
    from fasttext_app.training.job import TrainingJob

log = logging.getLogger(__name__)

DEFAULT_ROWS = 1000


@frozen
class LlmArguments:
    """Each field is the argument of `train` that has its name."""

    llm: str | None
    llm_model: str | None
    llm_rows: int | None
    llm_key_env: str | None
    llm_out: Path | None
    instructions: Path | None

    def check(self, teaching: TeacherArguments, reports_on_share: bool) -> None:
        """Refuse what is missing, before any text is read."""
        if self.llm is None:
            given = [name for name, value in vars(self).items() if value is not None]
            if given:
                raise UserError(
                    f"{option(given[0])} needs {option('llm')}, the address of a chat server, such "
                    "as http://localhost:8080/v1."
                )
            return
        for name in ("llm", "llm_model", "llm_key_env"):
            checked(name, getattr(self, name), str | None, "a string")
        if not self.llm_model or teaching.unlabelled is None:
            raise UserError(
                f"{option('llm')} needs {option('llm_model')}, the model's name on that server, "
                f"and {option('unlabelled')}, the texts to ask it about."
            )
        if reports_on_share:
            raise UserError(
                "A report on model-labelled rows would show agreement as if it were accuracy. Give "
                f"{option('valid')} a file that people labelled, or leave out {option('report')}."
            )
        if self.llm_out:
            from fasttext_app.io.outputs import output_format
            from fasttext_app.labelling.rows import unreviewed_kind

            unreviewed_kind(output_format(None, self.llm_out)).check(self.llm_out)

    def applied(
        self,
        data: "DataSource | None",
        valid: "DataSource | float | None",
        job: "TrainingJob",
        reading: ReadOptions,
        teaching: TeacherArguments,
    ) -> "tuple[DataSource, DataSource | float | None, TrainingJob]":
        """As `TeacherArguments.applied`, with the language model's answers among the data."""
        if self.llm is None or self.llm_model is None:
            return teaching.applied(data, valid, job, reading)
        from fasttext_app.data.sources import Replay
        from fasttext_app.io.outputs import output_format
        from fasttext_app.io.questions import write_rows
        from fasttext_app.labelling.chat import ChatServer
        from fasttext_app.labelling.llm import Prompt, model_labelled
        from fasttext_app.labelling.loop import Loop
        from fasttext_app.labelling.rows import answered, model_labelled_rows, names_of
        from fasttext_app.teaching.teach import kept, with_teacher

        count = count_of("llm_rows", DEFAULT_ROWS if self.llm_rows is None else self.llm_rows)
        server = ChatServer(self.llm, self.llm_model, self.llm_key_env)
        names = teaching.descriptions(reading.encoding)
        rubric = self._rubric(reading.encoding)
        reading.task.check_question(bool(names), bool(rubric.strip()), data is not None)
        teacher = teaching.opened(job.config.runtime)
        rows = kept(data)
        held = None if isinstance(valid, float) else kept(valid)
        how = replace(teaching.pool_reading(reading, rows is not None), keep_all=bool(self.llm_out))
        pool = Replay(texts_of(teaching.unlabelled, how, "unlabelled"))

        loop = Loop(
            pool,
            rows or (),
            names,
            teacher,
            questions=count,
            excluded=held or (),
            seed=job.config.training.seed,
            progress=job.progress,
        )
        prompt = Prompt(loop, rubric, reading.task)
        answers = model_labelled(loop, server, prompt, count, job.progress)
        if self.llm_out:
            saved = model_labelled_rows(loop, answers, self.llm_model)
            with writing(self.llm_out, job.readers) as stream:
                write_rows(saved, names_of(saved), output_format(None, self.llm_out), stream)
            log.info(f"Wrote {len(saved):,} model-labelled rows to {self.llm_out}.")

        examples = chain(rows or (), answered(pool, loop, answers, rows or (), prompt.question))
        job = replace(job, validates_on_model_labels=held is None)
        if not teacher:
            return examples, held or valid, job
        job = replace(job, teacher_name=teaching.name())
        rest = iter(pool) if len(answers) < len(loop.items) else None
        if teacher.labels:  # A classifier has its own.
            names = {}
        return with_teacher(examples, held or valid, job, teacher, rest, names)

    def _rubric(self, encoding: str) -> str:
        try:
            return self.instructions.read_text(encoding) if self.instructions else ""
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot read {self.instructions}: {getattr(error, 'strerror', None) or error}. "
                f"{option('instructions')} takes a text file."
            ) from None
