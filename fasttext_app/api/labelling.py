"""`suggest`, and the arguments that it shares with the labelling page."""

import io
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack

from fasttext_app.api.arguments import count_of, is_path, path_of
from fasttext_app.api.inputs import Data, input_paths, reading_of, texts_of, validation_of
from fasttext_app.api.keywords import ExampleKeywords
from fasttext_app.api.teaching import LabelNames, TeacherArguments
from fasttext_app.config import Config
from fasttext_app.errors import ArgumentTypeError, UserError, checked
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.formats import format_of
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.compression import writing
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import check_outputs, readers_of
from fasttext_app.tasks.choice import task_of_loss

if TYPE_CHECKING:
    from fasttext_app.labelling.loop import Loop
    from fasttext_app.labelling.sample import Item
    from fasttext_app.training.callbacks import Observer

log = logging.getLogger(__name__)


def suggest(
    pool: Data,
    *,
    labelled: Data | None = None,
    count: int = 40,
    out: PathLike | BinaryIO | None = None,
    format: str | None = None,
    teacher: PathLike | None = None,
    label_names: LabelNames | None = None,
    loss: str | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    progress: "Observer | None" = None,
    **reading: Unpack[ExampleKeywords],
) -> list[dict[str, Any]]:
    """The rows of a pool that are most worth labelling next, the most useful first.

    Each has the pool's columns, or `text`, and then `model_guess` and an empty `label`.

    Args:
        pool: Paths, a table or texts, of any size.
        labelled: The rows so far: paths, a table, or a pair of texts and labels.
        count: How many rows to give.
        out: Also write them to this path, or to a file that is open for bytes.
        format: "tsv", "csv", "jsonl" or "parquet". By default the extension of `out`, or "tsv".
        teacher: A model that knows which texts are alike. Give `train` the same one.
        label_names: The labels that there are. Texts are sought for those that have no rows.
        loss: "regression" if the labels are numbers. Rows are then chosen only for variety.
        threads, device: For the teacher.

    Example:
        >>> rows = suggest("pool.txt", labelled=(texts, labels), count=40)
    """
    from fasttext_app.io.outputs import output_format
    from fasttext_app.io.questions import write_rows
    from fasttext_app.labelling.rows import names_of, suggestions, unanswered_kind

    count = count_of("count", count)
    if isinstance(out, io.TextIOBase):
        raise ArgumentTypeError('out is a file that is open for text. Open it with "wb".')
    path = None if out is None or hasattr(out, "write") else path_of("out", out)
    config = Config.load(loss=loss, seed=seed, threads=threads, device=device)
    given = LoopArguments(TeacherArguments(teacher, pool, label_names), labelled, reading, config)
    check_outputs([path], given.paths())
    form = output_format(format, path)
    unanswered_kind(form).check(path)

    rows = suggestions(given.loop(progress, questions=count), count)
    if out is not None:
        opened: Any = writing(path, readers_of(given.paths())) if path else nullcontext(out)
        with opened as stream:
            write_rows(rows, names_of(rows), form, stream)
    if path:
        log.info(f"Wrote {len(rows):,} rows to {path}. Fill in the column `label`.")
    return rows


@frozen
class LoopArguments:
    teaching: TeacherArguments  # The pool is its unlabelled texts.
    labelled: Data | None
    keywords: Mapping[str, Any]  # How to read.
    config: Config

    def paths(self) -> list[str]:
        is_pair = isinstance(self.labelled, tuple) and not all(map(is_path, self.labelled))
        labelled = None if is_pair else self.labelled
        return self.teaching.paths() + input_paths(labelled, None, self.keywords)

    def loop(
        self, progress: "Observer | None", questions: int = 0, asked: "Sequence[Item]" = ()
    ) -> "Loop":
        from fasttext_app.labelling.loop import Loop
        from fasttext_app.labelling.rows import for_our_files

        checked("progress", progress, Callable | None, "a function")
        task = task_of_loss(self.config.training.loss)
        reading = replace(reading_of(self.keywords), task=task)
        has_ours = self._is_labelled_by_us()
        has_others = self.labelled is not None and not has_ours
        pool = self.teaching.pool_reading(reading, has_others)
        return Loop(
            texts_of(self.teaching.unlabelled, replace(pool, keep_all=True), "pool"),
            self._examples(for_our_files(reading) if has_ours else reading),
            self.teaching.descriptions(reading.encoding),
            self.teaching.opened(self.config.runtime),
            questions=questions,
            asked=asked,
            seed=self.config.training.seed,
            progress=progress,
        )

    def _examples(self, reading: ReadOptions) -> Iterable[Batch]:
        from fasttext_app.data.prepared import PreparedFolder
        from fasttext_app.data.sources import open_source

        if self.labelled is None:
            return ()
        if reading.labels_file and is_path(self.labelled):
            source = open_source([self.labelled], reading)
        else:
            source = validation_of(self.labelled, reading)
        if isinstance(source, PreparedFolder):
            raise UserError(
                f"{source.path} is a prepared folder, which has no texts. Give the raw data."
            )
        return source

    def _is_labelled_by_us(self) -> bool:
        """Whether the labelled rows are all in files of questions."""
        from fasttext_app.io.questions import GUESS
        from fasttext_app.labelling.rows import has_columns

        paths = [Path(name) for name in input_paths(self.labelled, None, {})]
        return bool(paths) and all(has_columns(path, format_of(path), GUESS) for path in paths)
