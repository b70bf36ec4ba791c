"""Joining the cells of a row's parent columns and its label into one path."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch, RowLabels
from fasttext_app.io.columns import column_error, find_column, plain
from fasttext_app.io.label_cells import LabelReader
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.spellings import match_key
from fasttext_app.io.table import Column, Table
from fasttext_app.native import arrow
from fasttext_app.tasks.nodes import path_of
from fasttext_app.tasks.task import Task
from fasttext_app.tasks.tree import with_tree


def parent_columns(table: Table, reading: ReadOptions) -> list[int]:
    """Those that the user names, else those that a model was trained on, if the table has them."""
    names = reading.parent_column
    if not names and reading.task.parent_columns:
        present = set(map(plain, table.names))
        if present.issuperset(map(plain, reading.task.parent_columns)):
            names = reading.task.parent_columns
    return [find_column(table, name, "parent_column") for name in names]


def check_levels(table: Table, parents: list[int], labels: list[int], texts: list[int]) -> None:
    if parents and (len(labels) != 1 or len({*parents, *labels, *texts}) <= len(parents + texts)):
        raise column_error(
            table,
            "needs one column of its own for each level of the tree",
            f"{option('parent_column')} for each upper level, and {option('label_column')} for the "
            "lowest",
        )


def with_parents(batch: Batch, columns: Sequence[Column], reader: LabelReader) -> Batch:
    """`batch` with whole paths for labels. A row whose last cells are blank has a shorter path."""
    reading = reader.reading
    tree = with_tree(reading.task, reading.tree_separator, reading.parent_column)
    if not tree.has_levels:
        return batch
    if not columns:
        _check_whole(batch, tree, reading)
        return batch
    levels = [reader.read(column, batch.origin, batch.lines) for column in columns]
    levels.append(RowLabels(batch.labels, batch.probabilities))
    codes, names = zip(*(_coded(level, batch) for level in levels), strict=True)
    combinations, firsts, places = np.unique(
        np.column_stack(codes), axis=0, return_index=True, return_inverse=True
    )
    labels = [""] * len(firsts)
    for number in np.argsort(firsts).tolist():  # So an error names the first line that has it.
        cells = [own[code] for own, code in zip(names, combinations[number], strict=True)]
        place = f"{batch.origin}, line {batch.lines[firsts[number]]}"
        labels[number] = _joined(cells, tree.separator, place)
    places = places.ravel()
    is_filled = np.array(list(map(bool, labels)), np.bool_)[places]
    paths = arrow.strings(labels).take(arrow.from_numpy(places[is_filled]))
    lists = arrow.lists(paths, arrow.offsets_of(is_filled.astype(np.int64)))
    return batch.with_labels(RowLabels(lists, None, batch.says_none))


def _coded(level: RowLabels, batch: Batch) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of names. The first name is blank."""
    counts = np.diff(arrow.to_numpy(level.names.offsets))
    if counts.max(initial=0) > 1:
        raise UserError(
            f"{batch.origin}, line {batch.lines[np.argmax(counts > 1)]}: a cell has several "
            "labels, but a tree gives each text one path. Keep one label in each cell."
        )
    coded: pa.DictionaryArray = level.names.flatten().dictionary_encode()
    codes = np.zeros(len(counts), np.int64)
    codes[counts > 0] = arrow.to_numpy(coded.indices) + 1
    # Tools write a number as 1 or as 1.0, and within a path the two would no longer match.
    return codes, ["", *map(match_key, coded.dictionary.to_pylist())]


def _joined(cells: list[str], separator: str, place: str) -> str:
    names = list(filter(None, cells))
    if names != cells[: len(names)]:
        raise UserError(
            f"{place}: {names[-1]!r} stands under a blank level. Fill that in, or remove the row."
        )
    label = separator.join(names)
    if names and list(path_of(label, separator)) != names:
        raise UserError(
            f"{place}: the path {label!r} could be read in two ways, as a name holds "
            f"{separator!r}. Pass {option('tree_separator')} with a mark that no name holds."
        )
    return label


def _check_whole(batch: Batch, tree: Task, reading: ReadOptions) -> None:
    """Without the parent columns that a model was trained on, labels must be whole paths."""
    names = batch.labels.flatten().unique().to_pylist() if tree.parent_columns else []
    if names and not any(tree.separator in name or name in reading.model_labels for name in names):
        raise UserError(
            f"{batch.origin} has labels such as {names[0]!r}, but not the model's parent "
            f"{' and '.join(map(repr, tree.parent_columns))}. Pass {option('parent_column')} for "
            f"each upper level, or write whole paths, with {tree.separator!r} between the levels."
        )
