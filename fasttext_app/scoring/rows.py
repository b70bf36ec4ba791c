"""What the steps of a job see of a batch of rows, whatever the shard's format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch, no_labels
from fasttext_app.io.field_columns import batch_with
from fasttext_app.io.fields import Field as ModelField
from fasttext_app.io.fields import joined
from fasttext_app.io.table import Field
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

NO_GROUP = ""  # The group of a row with no value, and of every row if a step has no `by`.


class StepFields(NamedTuple):
    """The fields of a shard that one step reads."""

    texts: list[Field]
    names: str  # Of the texts' fields, for a message.
    group: Field | None
    inputs: Mapping[ModelField, list[Field]]  # Where each of the model's fields is.


@frozen
class Rows:
    shard: PurePath  # Its place under the output folder.
    origin: str
    fields: Sequence[StepFields]  # For each step.
    lines: NDArray[np.int64]  # They rise.
    cells: Mapping[Field, pa.LargeStringArray]  # Of every field that a step reads. None is null.
    labels: Mapping[str, pa.Array] = field(default_factory=dict)  # Those of earlier steps.
    # What `by_line` left of a field. It is null in a row that lost no line.
    rewritten: Mapping[Field, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def batch(self, step: int) -> Batch:
        """The texts that this step's model reads."""
        found = {
            own: joined([self.cells[each] for each in places])
            for own, places in self.fields[step].inputs.items()
        }
        return batch_with(found, self.origin, self.lines)

    def select(self, chosen: NDArray[np.bool_]) -> "Rows":
        if chosen.all():
            return self
        mask = arrow.from_numpy(chosen)

        def filtered(columns: Mapping[Any, pa.Array]) -> dict[Any, pa.Array]:
            return {key: pc.filter(column, mask) for key, column in columns.items()}

        return replace(
            self,
            lines=self.lines[chosen],
            cells=filtered(self.cells),
            labels=filtered(self.labels),
            rewritten=filtered(self.rewritten),
        )

    def with_texts(self, name: Field, texts: pa.Array) -> "Rows":
        """The rows with this field rewritten, wherever `texts` is not null."""
        cells = {**self.cells, name: pc.coalesce(texts, self.cells[name])}
        rewritten = {**self.rewritten, name: pc.coalesce(texts, self.rewritten.get(name, texts))}
        return replace(self, cells=cells, rewritten=rewritten)


class Groups(NamedTuple):
    names: list[str]
    numbers: np.ndarray  # Each row's place in `names`.

    @classmethod
    def of(cls, values: pa.Array) -> "Groups":
        encoded = pc.dictionary_encode(pc.coalesce(values, arrow.string(NO_GROUP)))
        return cls(encoded.dictionary.to_pylist(), arrow.to_numpy(encoded.indices))

    @classmethod
    def one(cls, rows: int) -> "Groups":
        return cls([NO_GROUP], np.zeros(rows, np.int32))

    def take(self, rows: np.ndarray) -> "Groups":
        return Groups(self.names, self.numbers[rows])

    def look_up(self, table: Mapping[str, Any], default: Any) -> np.ndarray:
        """For each row, its group's entry."""
        return np.array([table.get(name, default) for name in self.names] or [default])[
            self.numbers
        ]

    def members(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each group that has rows, with their places."""
        sizes = np.bincount(self.numbers, minlength=len(self.names))
        order = np.argsort(self.numbers, kind="stable")
        offsets = arrow.offsets_of(sizes)
        for number in np.flatnonzero(sizes):
            yield self.names[number], order[offsets[number] : offsets[number + 1]]


class Output(NamedTuple):
    """What to write of a batch. Each column has a cell for every row, written or not."""

    written: NDArray[np.bool_]
    columns: Mapping[str, pa.Array]  # The new ones: strings or doubles, with nulls.
    texts: Mapping[Field, pa.Array]  # As `Rows.rewritten`.


class Lines:
    """The lines to judge are those that are not blank."""

    def __init__(self, texts: Batch) -> None:
        lists = pc.split_pattern(texts.texts, "\n")  # Even an empty text has a line.
        self._texts = texts
        self._lines = lists.flatten()
        self._offsets = arrow.to_numpy(lists.offsets)
        self._judged = ~replace(texts, texts=self._lines).blank()

    def batches(self, size: int) -> Iterator[Batch]:
        """Those to judge, from `size` lines at a time. Each has the number of its text's row."""
        for start in range(0, max(len(self._lines), 1), size):
            judged = self._judged[start : start + size]
            lines = self._lines[start : start + size].filter(arrow.from_numpy(judged))
            rows = np.searchsorted(self._offsets, start + np.flatnonzero(judged), "right") - 1
            yield Batch(lines, no_labels(len(lines)), self._texts.origin, self._texts.lines[rows])

    def passing(self, passed: NDArray[np.bool_]) -> tuple[pa.Array, NDArray[np.bool_]]:
        """Each text without the lines that failed, and whether it has a line that passed.

        Blank lines go with the line before them. A text that loses a line also loses any line
        breaks at its ends. One that loses none is null.
        """
        firsts = self._offsets[:-1]
        failed = np.zeros_like(self._judged)
        failed[self._judged] = ~passed
        leads = self._judged.copy()
        leads[firsts] = True
        kept = ~failed[leads][leads.cumsum(dtype=np.int32) - 1]
        lines = self._lines.filter(arrow.from_numpy(kept))
        lists = arrow.lists(lines, arrow.offsets_of(kept)[self._offsets])
        texts = pc.ascii_trim(pc.binary_join(lists, arrow.string("\n")), "\r\n")
        changed, left = (np.logical_or.reduceat(x, firsts) for x in (failed, kept & self._judged))
        return arrow.only_where(texts, arrow.from_numpy(changed)), left
