"""Turning a table's rows into batches."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from fasttext_app.errors import ArgumentTypeError, UserError, option
from fasttext_app.io import questions
from fasttext_app.io.annotations import Export, export_of
from fasttext_app.io.batch import Batch, sized
from fasttext_app.io.columns import (
    TEXT_NAMES,
    column_error,
    find_column,
    is_usual,
    label_columns,
    text_columns,
    unclear_columns,
)
from fasttext_app.io.field_columns import (
    FieldColumns,
    batch_of,
    column_called,
    described,
    field_columns,
    is_free_text,
    lacking,
    unused,
)
from fasttext_app.io.json_documents import are_texts
from fasttext_app.io.label_cells import LabelReader
from fasttext_app.io.label_columns import LabelColumns
from fasttext_app.io.label_paths import check_levels, parent_columns
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import Chunk, Column, Table, holds_strings, joined_text
from fasttext_app.native import arrow

log = logging.getLogger(__name__)

_FIELDS_SHOWN = 10


@dataclass
class TableReader:
    """Reads any number of tables with one set of options, and logs each message only once."""

    reading: ReadOptions
    quiet: bool = False
    _said: set[str] = field(default_factory=set)

    @cached_property
    def labels(self) -> LabelReader:
        return LabelReader(self.reading, self.say)

    def batches(self, table: Table, labels: bool, fallback: bool = False) -> Iterator[Batch]:
        """Yield a table's rows as batches.

        With `fallback`, a table with no label column gives rows that have no labels.
        """
        reading = self.reading
        if not table.names:
            return
        fallback = fallback or reading.labels_optional
        are_questions = questions.are_questions(table)
        are_picked = are_questions and questions.are_picked(table)
        if are_questions:
            table = questions.as_written(table)
        texts = text_columns(table, reading, labelled=labels and not fallback)
        parents = parent_columns(table, reading) if labels else []
        targets = label_columns(table, reading, texts + parents) if labels else []
        if labels and not targets and not fallback:
            raise unclear_columns(table, reading, texts, labelled=True)
        check_levels(table, parents, targets, texts)
        names = [table.names[at] for at in targets]
        kept = _kept_columns(table, reading)
        weight = answer = None
        if reading.weight_column is not None:
            weight = find_column(table, reading.weight_column, "weight_column")
        export = export_of(table) if targets else Export()
        if export.answer and export.answer not in names:
            answer = table.names.index(export.answer)
        taken = [at for at in (*targets, *parents, weight, answer) if at is not None]
        fields = field_columns(table, reading, texts, taken)
        wanted = sorted({*chain(*fields.values()), *kept, *taken})
        chunks = table.read(wanted)
        if reading.finds_title:
            fields, chunks = _with_free_title(fields, chunks, wanted, targets)
        used = tuple(table.names[at] for at in texts)
        choice = described(fields, table)
        if targets:
            role = reading.task.targets.noun
            choice += f", {role} from {', '.join(map(repr, names))}"
        if parents:
            choice += " under " + " and ".join(repr(table.names[at]) for at in parents)
        others = lacking(fields, reading)
        if targets and reading.model_fields is None:
            others = unused(table, [*chain(*fields.values()), *taken])
        self.say(logging.INFO, table.origin, f"taking {choice}.", others)
        by_model = questions.MODEL_LABELLED_BY in table.names
        if targets and by_model:
            note = "its rows are model-labelled, so a score on them is agreement, not accuracy."
            self.say(logging.INFO, table.origin, note)
        if not all(used) or used[0].isdecimal():  # A position means nothing in another file.
            used = ()

        if _has_rival(table, texts, reading):
            chunks = (_blanks_as_absent(chunk, texts[0], wanted) for chunk in chunks)
        labeller = LabelColumns(self.labels, names, export)
        for chunk in _with_text_fields(chunks, table, texts, reading):
            lines = chunk.lines
            origin = chunk.origin or table.origin
            cells = dict(zip(wanted, chunk.columns, strict=True))
            with _naming_inner_fields(table, texts, "text_column"):
                batch = batch_of(fields, cells, origin, lines)
            carried = {table.names[at]: cells[at] for at in kept}
            batch = replace(batch, awaited=chunk.awaited, kept=carried)
            batch = replace(batch, has_labels=bool(targets), text_columns=used)
            batch = replace(batch, are_questions=are_questions, labels_picked=are_picked)
            if weight is not None:
                batch = _weighted(batch, cells[weight])
            if targets:
                are_strings = table.is_typed and holds_strings(cells[targets[0]])
                reading.note_labels(names, are_strings, by_model)
                answers = None if answer is None else cells[answer]
                with _naming_inner_fields(table, targets, "label_column"):
                    upper = [cells[at] for at in parents]
                    batch = labeller.attach(batch, [cells[at] for at in targets], answers, upper)
                is_unchecked = reading.labels_as_written or reading.model_labels
                if reading.task.targets.can_be_several and not is_unchecked:
                    _check_one_text_each(cells[texts[0]], batch)
            yield from sized(batch)

    def say(self, level: int, origin: str, message: str, detail: str = "") -> None:
        if message not in self._said and not self.quiet:
            self._said.add(message)
            log.log(level, f"{origin}: {message}{detail}")


def _with_free_title(
    fields: FieldColumns, chunks: Iterator[Chunk], wanted: list[int], targets: list[int]
) -> tuple[FieldColumns, Iterator[Chunk]]:
    """The fields, less a title that the first rows show not to be free text. And all the chunks."""
    title = next((field for field in fields if field.optional), None)
    if title is None:
        return fields, chunks
    first = list(islice(chunks, 1))

    def is_free(chunk: Chunk) -> bool:
        cells = dict(zip(wanted, chunk.columns, strict=True))
        return is_free_text(cells[fields[title][0]], [cells[at] for at in targets], chunk.lines)

    if not any(map(is_free, first)):
        fields = {field: columns for field, columns in fields.items() if field != title}
    return fields, chain(first, chunks)


def _check_one_text_each(cells: Column, batch: Batch) -> None:
    """Refuse a table with a row for each label, whose list of texts would be joined into one."""
    if len(batch) < 2 or not isinstance(first := _as_python(cells[0]), list):
        return
    labels = batch.labels.flatten()
    if len(batch) == len(labels) == len(labels.unique()) and first[1:] and are_texts(first):
        raise UserError(
            f"{batch.origin}, line {batch.lines[0]}: each label has one row, with a list of "
            "texts. Give each text a row of its own, as pandas's explode does. If each list is "
            f"one text, pass {option(labels_as_written=True)}."
        )


def _as_python(cell: object) -> object:
    return cell.as_py() if isinstance(cell, pa.Scalar) else cell


def _kept_columns(table: Table, reading: ReadOptions) -> list[int]:
    """A nested field is kept as part of its parent."""
    if not reading.keep_all:
        named = [find_column(table, name, reading.keep_keyword) for name in reading.keep]
        others = (column_called(table, name) for name in reading.keep_if_present)
        return named + [at for at in others if at is not None]
    parents = tuple(f"{name}." for name in table.names) if table.syntax != "csv" else ()
    return [at for at, name in enumerate(table.names) if not name.startswith(parents)]


def _has_rival(table: Table, texts: list[int], reading: ReadOptions) -> bool:
    """Whether the user left the text's column open, and another could be it."""
    others = [name for at, name in enumerate(table.names) if at not in texts]
    has_other = any(is_usual(name, TEXT_NAMES) for name in others)
    return has_other and len(texts) == 1 and not reading.text_column


def _blanks_as_absent(chunk: Chunk, text: int, wanted: list[int]) -> Chunk:
    """Mark blank texts as absent.

    Most formats cannot leave a field out, so a text that is elsewhere leaves a blank or null.
    """
    cells = chunk.columns[wanted.index(text)]
    if isinstance(cells, list):
        blank = np.array([cell is None or (isinstance(cell, str) and not cell) for cell in cells])
    else:
        nulls = cells.is_null()
        is_chunked = isinstance(nulls, pa.ChunkedArray)
        blank = arrow.to_numpy(nulls.combine_chunks() if is_chunked else nulls)
    return chunk._replace(absent={text: blank}) if blank.any() else chunk


def _with_text_fields(
    chunks: Iterator[Chunk], table: Table, texts: list[int], reading: ReadOptions
) -> Iterator[Chunk]:
    """The same chunks. Refuses a text field that most rows lack, as they would be read as blank.

    Fields that the user names may each be rare, so long as most rows have one of them.
    """
    groups = [texts] if reading.text_column or not reading.model_columns else [[at] for at in texts]
    rows = 0
    lacking = [0] * len(groups)
    first_line = 0
    held: list[Chunk] = []  # One chunk waits while in doubt, so a small file gives no output.
    for chunk in chunks:
        yield from held
        rows += len(chunk.lines)
        for number, group in enumerate(groups):
            if chunk.absent and chunk.absent.keys() >= set(group):
                absent = np.logical_and.reduce([chunk.absent[at] for at in group])
                lacking[number] += int(absent.sum())
                first_line = first_line or int(chunk.lines[absent][:1].sum())
        held = [chunk] if 2 * max(lacking) > rows and not chunk.awaited else []
        if not held:
            yield chunk
    if count := max(lacking):
        names = " or ".join(repr(table.names[at]) for at in groups[lacking.index(count)])
        problem = f"has no {names} in {count:,} of its {rows:,} rows, from line {first_line}"
        if 2 * count > rows:
            remedy = (
                f"{option('text_column')} for each field that holds the text, or remove those rows"
            )
            raise column_error(table, problem, remedy)
        log.warning(f"{table.origin} {problem}.")
    yield from held


@contextmanager
def _naming_inner_fields(table: Table, columns: list[int], keyword: str) -> Iterator[None]:
    """Where a cell proves to hold objects, the error names their fields."""
    try:
        yield
    except ArgumentTypeError as error:
        parents = tuple(f"{table.names[at]}." for at in columns)
        inner = [name for name in table.names if name.startswith(parents)]
        leaves = [name for name in inner if not any(it.startswith(f"{name}.") for it in inner)]
        if not leaves:
            raise
        choices = " or ".join(option(**{keyword: name}) for name in leaves[:_FIELDS_SHOWN])
        raise ArgumentTypeError(f"{error} Pass {choices}.") from None


def _weighted(batch: Batch, cells: Column) -> Batch:
    weights = np.zeros(len(batch), np.float32)
    texts = joined_text([cells], batch.origin, batch.lines)
    for row, (text, blank) in enumerate(zip(texts.to_pylist(), batch.blank(), strict=True)):
        try:
            weight = 0 if blank else float(text)
        except ValueError:
            weight = -1
        if not 0 <= weight < 1e30:
            raise UserError(
                f"{batch.origin}, line {batch.lines[row]}: the weight {text!r} is not a number of "
                "0 or more. Write it like 2 or 0.5."
            )
        weights[row] = weight
    return replace(batch, weights=weights)
