"""The file that the page's answers go to. Each is on disk when `add` returns.

It has the pool's columns, then `model_guess`, `label` and `chosen_by`. No label is `[]`, several
are a list, and a skipped text's label is blank.
"""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from fasttext_app.errors import UserError, option
from fasttext_app.io.columns import TEXT_NAMES, is_usual
from fasttext_app.io.formats import format_of
from fasttext_app.io.options import ColumnName
from fasttext_app.io.questions import GUESS, LABEL, TEXT, write_rows
from fasttext_app.labelling.rows import has_columns, names_of, read_items
from fasttext_app.labelling.sample import Item
from fasttext_app.storage.files import is_stream, replacing
from fasttext_app.storage.outputs import Kind
from fasttext_app.storage.permissions import Readers

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl"}  # Rows can be added at their ends.


class AnswerFile:
    """A new row is appended. Any other change writes the file beside itself, and renames it.

    If another program changes the file, it is read again before the next write.
    """

    def __init__(
        self, path: Path, readers: Readers, text_column: Sequence[ColumnName] = ()
    ) -> None:
        if path.suffix.lower() not in _FORMATS or is_stream(path):
            raise UserError(
                f"Answers cannot be added to {path} one at a time. Give {option('out')} a file "
                f"whose name ends in {', '.join(_FORMATS)}."
            )
        self.path = path
        self.items: list[Item] = []
        self._form = format_of(path)
        self._readers = readers
        self._text_column = text_column
        self._version: tuple[int, ...] | None = None  # Of the file, as `items` has it.
        self._names: list[str] = []  # Its columns, if it is as this object wrote it.
        Kind("a file of labelled texts", self._holds_answers).check(path)
        self.refresh()

    def refresh(self) -> bool:
        """Whether the file had changed. If it has gone, the next write makes it again."""
        version = self._current_version()
        if version == self._version:
            return False
        if version:
            self.items = read_items(self.path, self._form, self._text_column)
        self._version = version
        self._names = []
        return True

    def add(self, item: Item) -> None:
        """It takes the place of any earlier row of the same text."""
        others = self._without(item.key)
        is_new = len(others) == len(self.items)
        if others and _text_names(others[0]) != _text_names(item):  # They are from two pools.
            is_new &= TEXT in others[0].columns
            *others, item = map(_with_text, [*others, item])
        if not is_new or not item.columns.keys() <= set(self._names):
            self._rewrite([*others, item])
        else:
            self._append(item)

    def remove(self, key: int) -> None:
        self._rewrite(self._without(key))

    def _without(self, key: int) -> list[Item]:
        return [item for item in self.items if item.key != key]

    def _append(self, item: Item) -> None:
        line = io.BytesIO()
        write_rows([item.columns], self._names, self._form, line, header=False)
        try:
            with self.path.open("ab", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                try:
                    if file.write(line.getvalue()) < line.tell():
                        raise OSError("the disk is full")
                    os.fsync(file)
                except OSError:
                    file.truncate(size)
                    raise
        except OSError as error:
            raise UserError(
                f"Could not write {self.path}: {error.strerror or error}. Check the free space, "
                "close any program that has it open, and answer again."
            ) from error
        self.items.append(item)
        self._version = self._current_version()

    def _rewrite(self, items: list[Item]) -> None:
        rows = [item.columns for item in items]
        names = names_of(rows or [item.columns for item in self.items])
        with replacing(self.path, readers=self._readers) as draft, draft.open("wb") as file:
            write_rows(rows, names, self._form, file)
        self.items = items
        self._names = names
        self._version = self._current_version()

    def _holds_answers(self, path: Path) -> bool:
        """A file of predictions has a `label` too, with a probability beside it."""
        is_predicted = has_columns(path, self._form, "probability")
        has_label = has_columns(path, self._form, LABEL)
        return has_label and (has_columns(path, self._form, GUESS) or not is_predicted)

    def _current_version(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else None


def _text_names(item: Item) -> set[str]:
    return {name for name in item.columns if is_usual(name, TEXT_NAMES)}


def _with_text(item: Item) -> Item:
    return item._replace(columns={TEXT: item.text, **item.columns})
