"""Which of a table's columns are an example's fields, and reading their cells into a batch."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch, no_labels
from fasttext_app.io.columns import column_error, find_column
from fasttext_app.io.fields import (
    CATEGORY,
    MAX_FIELDS,
    NUMBER,
    TEXT,
    Cells,
    Field,
    joined,
    misspelt_numbers,
    plain,
)
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import Column, Table, joined_text

TITLE_NAMES = "title", "subject"
_SEVERAL_WORDS = r"\S\s+\S|[\u0e00-\u0eff\u3040-\u9fff]{3}"  # Some scripts lack spaces.
_FEW_VALUES = 20
_NAMES_SHOWN = 12

FieldColumns = dict[Field, list[int]]  # Each field's columns. It usually has one.


def field_columns(
    table: Table, reading: ReadOptions, texts: list[int], taken: Sequence[int] = ()
) -> FieldColumns:
    """The fields of a table whose text is in `texts`. The `taken` columns have other roles.

    A title that `reading.finds_title` adds is only a candidate: see `is_free_text`.
    """
    values = {kind: _value_columns(table, reading, kind) for kind in (CATEGORY, NUMBER)}
    used = [*texts, *taken]
    for kind, columns in values.items():
        for at in columns:
            if at in used:
                problem = f"would have {table.names[at]!r} in two roles"
                raise column_error(table, problem, f"another {option(f'{kind}_column')}")
            used.append(at)

    found: FieldColumns = {}
    title = _title_column(table, reading, used)
    if title is not None:
        found[Field(table.names[title], optional=True)] = [title]
    for at in texts:
        if table.names[at] == "ngrams" and at != texts[0]:  # They are more words of the text.
            list(found.values())[-1].append(at)
        else:
            found[Field(_name_of(table, at))] = [at]
    for kind, columns in values.items():
        found |= {Field(_name_of(table, at), kind): [at] for at in columns}
    if len(found) > MAX_FIELDS:
        raise UserError(f"A model can read {MAX_FIELDS} columns, not {len(found)}. Name fewer.")
    return found


def _name_of(table: Table, at: int) -> str:
    """A column with no name of its own goes by its position."""
    name = table.names[at]
    return name if name and table.names.count(name) == 1 else str(at + 1)


def _value_columns(table: Table, reading: ReadOptions, kind: str) -> list[int]:
    """Those that the user names, and those of the model's that the table has."""
    keyword = f"{kind}_column"
    named = list(dict.fromkeys(find_column(table, it, keyword) for it in getattr(reading, keyword)))
    if reading.model_fields is None:
        return named
    own = [field.name for field in reading.model_fields if field.kind == kind]
    present = [at for name in own if (at := column_called(table, name)) is not None]
    renamed = [at for at in named if at not in present]
    if renamed and len(renamed) != len(own) - len(present):
        known = f"these, in order: {', '.join(map(repr, own))}" if own else "none"
        raise UserError(
            f"{option(keyword)} does not match the model's {kind} columns, which are {known}. "
            "Name each of those, or leave it out."
        )
    return present + renamed


def _title_column(table: Table, reading: ReadOptions, used: list[int]) -> int | None:
    names = [field.name for field in reading.model_fields or () if field.optional]
    if reading.finds_title and not table.header_is_data:
        names += TITLE_NAMES
    found = [at for name in names if (at := column_called(table, name)) is not None]
    return next((at for at in found if at not in used), None)


def column_called(table: Table, name: str) -> int | None:
    """The only one of that name. A position means nothing in another file."""
    for same in (str, plain):
        found = [at for at, other in enumerate(table.names) if same(other) == same(name)]
        if len(found) == 1 and not name.isdecimal():
            return found[0]
    return None


def is_free_text(cells: Column, targets: Sequence[Column], lines: NDArray[np.int64]) -> bool:
    """Whether a column's first rows hold phrases that people wrote.

    A few repeated values, or codes such as file names, may give the label away. With many labels
    such values are many too, so the titles must also vary among the rows of one label.
    """
    pairs = zip(_strings([cells], lines), _strings(targets, lines), strict=True)
    rows = [(re.sub(r"\d+", "0", it.casefold()), label) for it, label in pairs if it.strip()]
    titles = [title for title, _ in rows]
    is_varied = len(set(titles)) >= max(len(rows) / 3, min(_FEW_VALUES, 0.8 * len(rows)))
    labels = len({label for _, label in rows})
    varies_in_a_label = len(set(rows)) - labels >= (len(rows) - labels) / 4
    phrases = sum(bool(re.search(_SEVERAL_WORDS, title)) for title in titles)
    return is_varied and varies_in_a_label and 4 * phrases >= len(lines) > 0


def _strings(columns: Sequence[Column], lines: NDArray[np.int64]) -> list[str]:
    """Each row's cells as one text. All are blank if the columns hold something else."""
    if columns:
        with suppress(UserError):
            return joined_text(list(columns), "", lines).to_pylist()
    return [""] * len(lines)


def batch_of(
    fields: FieldColumns, cells: Mapping[int, Column], origin: str, lines: NDArray[np.int64]
) -> Batch:
    """Rows with no labels. `cells` has the columns by their places."""
    found = {
        field: joined_text([cells[at] for at in columns], origin, lines)
        for field, columns in fields.items()
    }
    return batch_with(found, origin, lines)


def batch_with(found: Cells, origin: str, lines: NDArray[np.int64]) -> Batch:
    """`batch_of`, for cells that are strings already."""
    for field, column in found.items():
        if field.kind == NUMBER and len(wrong := misspelt_numbers(column)):
            problem = not_a_number(field, column[int(wrong[0])].as_py())
            raise UserError(
                f"{origin}, line {lines[wrong[0]]}: {problem} Write it like 1200 or 0.5, or leave "
                "it blank."
            )
    texts = joined([column for field, column in found.items() if field.kind == TEXT])
    batch = Batch(texts, no_labels(len(lines)), origin, lines)
    return replace(batch, fields=found) if len(found) > 1 else batch


def not_a_number(field: Field, cell: str) -> str:
    return f"{field.name!r} holds {cell[:40]!r}, which is not a number."


def from_kept(batch: Batch, fields: Sequence[Field]) -> Batch:
    """The batch with these fields, from the columns that it has kept.

    It is unchanged if it lacks one that is needed, as when the column has another name.
    """
    kept = {plain(name): cells for name, cells in batch.kept.items()}
    present = [field for field in fields if plain(field.name) in kept]
    if not fields or not all(field in present or field.may_be_absent for field in fields):
        return batch
    found = {it: joined_text([kept[plain(it.name)]], batch.origin, batch.lines) for it in present}
    own = batch_with(found, batch.origin, batch.lines)
    return replace(batch, texts=own.texts, fields=own.fields)


def described(fields: FieldColumns, table: Table) -> str:
    """Such as "text from 'title' and 'body', a category from 'country'"."""
    nouns = {TEXT: ("text", "text"), CATEGORY: ("a category", "categories")}
    nouns[NUMBER] = "a number", "numbers"
    parts = []
    for kind, (one, several) in nouns.items():
        names = [table.names[at] for it, own in fields.items() if it.kind == kind for at in own]
        if names:
            parts.append(f"{several if names[1:] else one} from {' and '.join(map(repr, names))}")
    return ", ".join(parts)


def lacking(fields: FieldColumns, reading: ReadOptions) -> str:
    """A sentence that names the model's categories and numbers that the table does not have."""
    names = []
    for kind in (CATEGORY, NUMBER):
        own = [field.name for field in reading.model_fields or () if field.kind == kind]
        found = [plain(field.name) for field in fields if field.kind == kind]
        if len(found) < len(own):
            names += [name for name in own if plain(name) not in found]
    return f" It has no {' or '.join(map(repr, names))}, which the model can use." if names else ""


def unused(table: Table, used: Sequence[int]) -> str:
    """A sentence that lists the other columns, if there are any. Nested ones count as one."""

    def is_inside(name: str, parents: Sequence[str]) -> bool:
        return any(name.startswith(f"{parent}.") for parent in parents)

    read = [table.names[at] for at in used]
    names: list[str] = []
    for at, name in enumerate(table.names):
        is_parent = any(is_inside(other, [name]) for other in read)
        if not (at in used or is_parent or is_inside(name, [*read, *names])):
            names.append(name)
        if len(names) > _NAMES_SHOWN:
            break
    shown = ", ".join(repr(name[:40]) for name in names[:_NAMES_SHOWN])
    more = " and more" if len(names) > _NAMES_SHOWN else ""
    return f" Not used: {shown}{more}." if names else ""
