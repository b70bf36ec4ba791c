"""From the cells of one column to each row's labels: names, lists, objects and vectors."""

import ast
import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.io.annotations import labels_in
from fasttext_app.io.batch import RowLabels
from fasttext_app.io.indicators import VectorReader
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.soft_labels import entries_of
from fasttext_app.io.table import Column, string_lists, strings_of, without
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.characters import LABEL_PREFIX

# The closing quote is optional, so that an unclosed one is not scanned again and again.
_LITERAL = r"""u?'(?:[^'\\]|\\.)*'?|u?"(?:[^"\\]|\\.)*"?|-?\d[\d.e+-]*|True|False|None"""
_ITEM = re.compile(rf"np\.\w+\(({_LITERAL})\)|({_LITERAL})")
# Spark and Java print `[billing, urgent]`, and PostgreSQL `{billing,urgent}`.
_BARE_LIST = re.compile(r"\s*(\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\))\s*")
_TUPLE_VECTOR = re.compile(r"\s*\((\s*([01](\.0*)?|True|False)\s*[,)]){2,}\s*")
_BRACKETS = re.compile(r"\[[\s,]*\]|\([\s,]*\)|\{[\s,]*\}")
_EMPTY_LIST = re.compile(r"\s*(\[\s*\]|set\(\))\s*")


class LabelReader:
    """Reads label names from cells.

    `say` logs a message, as `TableReader.say` does.
    """

    def __init__(self, reading: ReadOptions, say: Callable[..., None]) -> None:
        self.reading = reading
        self.say = say
        self._vectors = VectorReader(reading.model_labels)

    def read(
        self, column: Column, origin: str, lines: NDArray[np.int64], spelled_lists: bool = True
    ) -> RowLabels:
        """A string may spell a list or an object if the separator is a comma, or with
        `spelled_lists` and none.
        """
        separator = self.reading.label_separator
        known = self.reading.model_labels
        spelled = separator.strip() == "," if separator else spelled_lists
        column = self.reading.task.cells(column)
        entries = entries_of(column, origin, lines, lambda text: spelled and text not in known)
        if entries is not None:
            self.say(logging.INFO, origin, "reading each object as labels and their probabilities.")
            repeated = lines.repeat(np.diff(entries.offsets))
            names = self._names(entries.labels, origin, repeated, spelled)
            offsets = arrow.to_numpy(names.offsets)
            probabilities = entries.probabilities.repeat(np.diff(offsets))
            labels = RowLabels(arrow.lists(names.values, offsets[entries.offsets]), probabilities)
        else:
            labels = RowLabels(self._names(column, origin, lines, spelled))
            if vectors := self._read_vectors(column, labels.names, origin, lines):
                message = "reading each list as a vector. Its labels are the positions, from 0."
                self.say(logging.INFO, origin, message)
                return vectors
        bare = np.diff(arrow.to_numpy(labels.names.offsets)) == 0
        return labels._replace(says_none=_empty_lists(column, bare)) if bare.any() else labels

    def _names(
        self, column: Column, origin: str, lines: NDArray[np.int64], spelled: bool
    ) -> pa.LargeListArray:
        """Expand lists, split at the separator, and drop outer spaces and any prefix."""
        cells = _string_lists(column, origin, lines)
        separator = self.reading.label_separator
        if spelled:
            cells = self._expand_lists(cells, column)
        names = pc.list_flatten(cells)
        offsets = arrow.to_numpy(cells.offsets)
        offsets = offsets - offsets[0]
        pattern = rf"\Q{separator}\E|" if separator else ""
        pieces = pc.split_pattern_regex(names, rf"{pattern}\s{LABEL_PREFIX}")
        names = pc.list_flatten(pieces)
        offsets = arrow.to_numpy(pieces.offsets)[offsets]
        trimmed = pc.utf8_trim_whitespace(pc.replace_substring(names, "\u00a0", " "))
        empty = np.diff(arrow.to_bytes(trimmed)[1]) == 0
        if arrow.to_numpy(pc.starts_with(trimmed, LABEL_PREFIX)).any():
            trimmed = pc.replace_substring_regex(trimmed, f"^{LABEL_PREFIX}(.)", r"\1")
        return without(arrow.lists(trimmed, offsets.astype(np.int64)), empty)

    def _expand_lists(self, cells: pa.LargeListArray, column: Column) -> pa.LargeListArray:
        """Replace each cell that spells a list with its items. The items of a real list stay."""
        names = pc.list_flatten(cells)
        if not arrow.to_numpy(pc.match_substring_regex(names, r"^\s*([\[({]|set\(\))")).any():
            return cells
        distinct = set(names.unique().to_pylist()) - {""}
        items = {name: _items(name) for name in distinct - self.reading.model_labels}
        whole = [name for name in items if items[name] == [name]]
        if all(map(_TUPLE_VECTOR.fullmatch, distinct)):
            items |= {name: _items(f"[{name.strip()[1:-1]}]") for name in whole}
        elif self.reading.label_separator and all(map(_BARE_LIST.fullmatch, distinct)):
            items |= {name: [name.strip()[1:-1]] for name in whole}
        values = column if isinstance(column, list) else column.to_pylist()
        rows = [
            items.get(value, row) if isinstance(value, str) else row
            for value, row in zip(values, cells.to_pylist(), strict=True)
        ]
        offsets = arrow.offsets_of([len(row) for row in rows])
        return arrow.lists(arrow.strings(list(chain.from_iterable(rows))), offsets)

    def _read_vectors(
        self, column: Column, names: pa.LargeListArray, origin: str, lines: NDArray[np.int64]
    ) -> RowLabels | None:
        """A list may be a vector, and so may a cell that was split, such as `0,1,0`."""
        filled = np.flatnonzero(np.diff(arrow.to_numpy(names.offsets)))
        if not self.reading.task.targets.can_be_several or not len(filled):
            return None
        first = _cells_at(column, filled[:1])[0]
        is_list = not isinstance(first, str) or first.lstrip().startswith("[")
        is_list = is_list or len(names[int(filled[0])]) > 1
        return self._vectors.read(names, origin, lines) if is_list else None


def _string_lists(column: Column, origin: str, lines: NDArray[np.int64]) -> pa.LargeListArray:
    """Lists of names, as multi-label JSON has them, need no look at each item."""
    if isinstance(column, list) and set(map(type, column)) == {list}:
        with suppress(AttributeError, UnicodeError):  # An item is not a valid string.
            names = arrow.strings(list(chain.from_iterable(column)))
            return arrow.lists(names, arrow.offsets_of(list(map(len, column))))
    return string_lists(column, origin, lines, labels_in)


def _cells_at(column: Column, rows: np.ndarray) -> list[Any]:
    """The cells at these positions.

    Arrow's `take` lacks some types, such as the string views of Polars.
    """
    if not isinstance(column, list) and len(rows) == 1:
        return [column[int(rows[0])].as_py()]
    cells = column if isinstance(column, list) else column.to_pylist()
    return [cells[row] for row in rows.tolist()]


def _empty_lists(column: Column, bare: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Of the rows that have no labels, those whose cell is an empty list and not a blank."""

    def is_empty(cell: Any) -> bool:
        if isinstance(cell, str):
            return bool(_EMPTY_LIST.fullmatch(cell))
        cell = labels_in(cell)
        return isinstance(cell, list | tuple | set | frozenset | np.ndarray) and not len(cell)

    empty = bare.copy()
    empty[bare] = list(map(is_empty, _cells_at(column, np.flatnonzero(bare))))
    return empty


def _items(cell: str) -> list[str]:
    """The items of the list that the cell spells, or else the cell itself."""
    text = cell.strip()
    if not text.startswith(("[", "(", "{")):
        return [] if text == "set()" else [cell]
    for parse in (json.loads, _python_list):
        try:
            return strings_of(labels_in(parse(text)))
        except (ValueError, TypeError, SyntaxError, RecursionError):
            continue
    return [cell]


def _python_list(text: str) -> list[object]:
    """Parse item by item, as `literal_eval` would read NumPy's `['a' 'b']` as `['ab']`."""
    if not _BRACKETS.fullmatch(_ITEM.sub("", text)):
        raise ValueError("not a list")
    items = [ast.literal_eval(wrapped or bare) for wrapped, bare in _ITEM.findall(text)]
    if text[0] != "[" and set(map(type, items)) != {str}:
        raise ValueError("a range such as (0, 10) is one label, as are () and {}")
    return items
