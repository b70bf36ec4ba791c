"""Files of texts to label, as `suggest`, `label` and a language model's run write them.

They are known by their column `model_guess`. In them a blank label is a row that nobody has
answered, and a cell that was guarded against a spreadsheet is read back as it was.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from fasttext_app.io.outputs import Formatter, Kept, to_json
from fasttext_app.io.table import Chunk, Table
from fasttext_app.ragged import Ragged

TEXT = "text"
GUESS = "model_guess"
LABEL = "label"
CHOSEN_BY = "chosen_by"  # The page's file has it: `model`, or `chance`.
MODEL_LABELLED_BY = "model_labelled_by"  # A language model's file has its name there.

_GUARDED = re.compile(r"'+(\s*[=+\-@]|[\t\r])")  # What `spreadsheet_cells` makes of a formula.

Row = Mapping[str, Any]


def are_questions(table: Table) -> bool:
    """Whether a table is a file of texts that were chosen for labelling.

    Label Studio's JSON has the imported columns under `data`.
    """
    return GUESS in table.names or f"data.{GUESS}" in table.names


def are_picked(table: Table) -> bool:
    """Whether its labels were picked from a list, and so cannot have been mistyped."""
    return CHOSEN_BY in table.names or MODEL_LABELLED_BY in table.names


def as_written(table: Table) -> Table:
    """A table of questions, without what a spreadsheet needed and what Label Studio left over."""
    if table.syntax == "csv":
        table = _unguarded(table)
    if "annotation_id" in table.names and LABEL in table.names:
        table = _without_unused_label(table)
    return table


def _unguarded(table: Table) -> Table:
    def read(wanted: list[int]) -> Iterator[Chunk]:
        for chunk in table.read(wanted):
            columns = [
                [cell[1:] if _GUARDED.match(cell) else cell for cell in column]
                for column in chunk.columns
            ]
            yield chunk._replace(columns=columns)

    return replace(table, read=read)


def _without_unused_label(table: Table) -> Table:
    """Label Studio exports the empty `label` that it was given, beside its question's column."""
    chunks = table.read(list(range(len(table.names))))
    if (first := next(chunks, None)) is None:
        return replace(table, read=lambda _: iter(()))
    places = list(range(len(table.names)))
    label = table.names.index(LABEL)
    cells = first.columns[label]
    if not any(cells if isinstance(cells, list) else cells.to_pylist()):
        places.remove(label)

    def read(wanted: list[int]) -> Iterator[Chunk]:
        for chunk in chain([first], chunks):
            yield chunk._replace(columns=[chunk.columns[places[at]] for at in wanted], absent=None)

    return replace(table, names=[table.names[at] for at in places], read=read)


def cell_of(answer: Sequence[str] | float | None) -> str | list[str] | float | None:
    """A row's labels as one cell.

    One label is its name, unless that would be read as a list. None is an empty list.
    """
    if answer is None or isinstance(answer, float):
        return answer
    if len(answer) == 1 and not answer[0].startswith(("[", "(", "{", "set()")):
        return answer[0]
    return list(answer)


class _RowFormatter(Formatter):
    """The kept columns, with no predictions after them."""

    def _predicted(self, predictions: Ragged, kept: Kept) -> list[pa.Array]:
        return []

    def _added_names(self) -> list[str]:
        return []


def write_rows(
    rows: Sequence[Row], names: Sequence[str], form: str, stream: BinaryIO, header: bool = True
) -> None:
    """Write these columns of `rows`, in one of the formats of predictions."""

    def guarded(cell: Any) -> Any:
        """A cell that already looks guarded gets a further mark, for reading to take off."""
        looks_guarded = isinstance(cell, str) and _GUARDED.match(cell)
        return f"'{cell}" if looks_guarded and form in ("csv", "tsv") else cell

    formatter = _RowFormatter([], form, 1)
    columns = {name: [guarded(row.get(name)) for row in rows] for name in names}
    if form == "parquet":  # A column has one type, so lists are spelled out.
        for name in {GUESS, LABEL} & set(names):
            columns[name] = [to_json(it) if isinstance(it, list) else it for it in columns[name]]
    part = formatter.format(Ragged.from_lists([]), columns)
    if header:
        formatter.write([(part, names)], stream)
    else:
        stream.write(part)
