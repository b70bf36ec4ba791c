"""The loop's texts as the rows of a file: making them, and reading them back."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.io.batch import Batch
from fasttext_app.io.columns import is_usual
from fasttext_app.io.formats import FORMATS
from fasttext_app.io.inputs import read_table
from fasttext_app.io.options import ColumnName, ReadOptions
from fasttext_app.io.questions import CHOSEN_BY, GUESS, LABEL, MODEL_LABELLED_BY, TEXT, Row, cell_of
from fasttext_app.io.table import Table
from fasttext_app.io.table_reader import TableReader
from fasttext_app.labelling.loop import Loop
from fasttext_app.labelling.sample import Answer, Item, items_of, renamed
from fasttext_app.storage.listing import one_file
from fasttext_app.storage.outputs import Kind
from fasttext_app.tasks.task import Question
from fasttext_app.teaching.pool import copy_keys

log = logging.getLogger(__name__)

_OURS = (GUESS, LABEL, CHOSEN_BY, MODEL_LABELLED_BY)


def suggestions(loop: Loop, count: int) -> list[dict[str, Any]]:
    """The rows to label next, the most useful first, each with a guess and an empty label."""
    guesses = loop.learn({})
    places = loop.choose({}, guesses, count)
    if len(places) < count:
        log.info(f"Only {len(places):,} texts are left to label.")
    rows = [row_of(loop.items[at], guesses.best(at) if guesses else None, None) for at in places]
    names = names_of(rows)
    return [{name: row.get(name) for name in names} for row in rows]


def row_of(item: Item, guess: Answer | None, answer: Answer | None) -> dict[str, Any]:
    """The pool's columns, then ours. One of the pool's that would be taken for ours is renamed."""
    columns = renamed(item.columns, lambda name: is_usual(name, _OURS))
    return columns | {GUESS: cell_of(guess), LABEL: cell_of(answer)}


def model_labelled_rows(loop: Loop, answers: Mapping[int, Answer], model: str) -> list[Row]:
    """The guess is the answer too, so that a reviewer's change to the label shows."""
    return [
        row_of(loop.items[place], answer, answer) | {MODEL_LABELLED_BY: model}
        for place, answer in answers.items()
    ]


def answered(
    pool: Iterable[Batch],
    loop: Loop,
    answers: Mapping[int, Answer],
    beside: Iterable[Batch],
    question: Question,
) -> Iterator[Batch]:
    """The pool's answered rows as examples. Each gets the mean of any weights in `beside`."""
    weights = [batch.weights for batch in beside if batch.weights is not None]
    weight = np.concatenate(weights).mean() if weights else None
    waiting = {loop.items[place].key: answer for place, answer in answers.items()}
    wanted = np.array(list(waiting), np.uint64)
    for batch in filter(len, pool):
        keys = copy_keys(batch)
        is_answered = np.zeros(len(batch), np.bool_)
        given: list[Any] = []
        for row in np.flatnonzero(np.isin(keys, wanted)):
            if (answer := waiting.pop(int(keys[row]), None)) is not None:  # Only the first copy.
                is_answered[row] = True
                given.append(answer)
        if not given:
            continue
        batch = replace(batch.select(is_answered), kept={}, has_labels=True, as_written=True)
        if weight is not None:
            batch = replace(batch, weights=np.full(len(batch), weight, np.float32))
        yield replace(batch, **question.batch_fields(given))


def without_ours(item: Item) -> Item:
    """A row that was read back, as it was in the pool."""
    columns = {name: cell for name, cell in item.columns.items() if name not in _OURS}
    return item._replace(columns=columns, answer=None)


def names_of(rows: Sequence[Row]) -> list[str]:
    """Every column that some row has, with ours last."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if name not in _OURS] + [name for name in _OURS if name in names]


def for_our_files(reading: ReadOptions) -> ReadOptions:
    """The options that describe the pool's layout do not describe a file that was made from it."""
    layout = ["input_format", "no_header", "delimiter", "quote", "escape", "encoding"]
    if TEXT not in reading.text_column:  # The file then has the whole text in one column.
        layout.append("text_column")
    return replace(reading, **{name: getattr(ReadOptions, name) for name in layout})


def read_items(path: Path, form: str, text_column: Sequence[ColumnName] = ()) -> list[Item]:
    """Every row of a file that has a text and a label column, with all of its columns."""
    reader = TableReader(
        for_our_files(ReadOptions(text_column=text_column, keep_all=True)), quiet=True
    )
    with _table_in(path, form) as table:
        return list(items_of(reader.batches(table, labels=True)))


def has_columns(path: Path, form: str, *names: str) -> bool:
    if not (path.is_file() and FORMATS[form].reader):
        return False
    try:
        with _table_in(path, form) as table:
            return set(names) <= set(table.names)
    except UserError:
        return False


def unanswered_kind(form: str) -> Kind:
    """Suggestions replace only those that nobody has begun to fill in."""

    def is_unanswered(path: Path) -> bool:
        if not has_columns(path, form, GUESS, LABEL):
            return False
        return all(item.answer is None for item in read_items(path, form))

    return Kind("a file of suggestions with every label empty", is_unanswered)


def unreviewed_kind(form: str) -> Kind:
    """A language model's answers replace only those that nobody has corrected."""

    def is_unreviewed(path: Path) -> bool:
        if not has_columns(path, form, GUESS, LABEL, MODEL_LABELLED_BY):
            return False
        return all(item.columns[GUESS] == item.columns[LABEL] for item in read_items(path, form))

    return Kind("a file of a language model's uncorrected answers", is_unreviewed)


@contextmanager
def _table_in(path: Path, form: str) -> Iterator[Table]:
    file = one_file(path)
    with file.opened(FORMATS[form].seeks) as stream:
        yield read_table(FORMATS[form], stream, file.origin, ReadOptions())
