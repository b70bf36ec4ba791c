"""The batch of texts that every source yields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.io.fields import TEXT, Cells, are_blank
from fasttext_app.native import arrow
from fasttext_app.tasks.targets import Targets

BATCH_BYTES = 2**20  # Smaller batches contend for the GIL. Larger ones cause page faults.
MAX_TEXT_BYTES = 2**24

Rows = slice | NDArray[np.bool_]


@frozen
class Batch:
    texts: pa.LargeStringArray  # Each row's whole text: its text fields, joined.
    labels: pa.LargeListArray  # Each row's label names, without `__label__`.
    origin: str  # What to call the input in a message.
    lines: NDArray[np.int64]  # Each row's number in its input, from 1.
    awaited: bool = False  # No more input is ready, so the output should be flushed.
    kept: Mapping[str, Any] = field(default_factory=dict)  # Columns to copy to the output.
    has_labels: bool = True  # The input has a place for labels, even if these rows have none.
    weights: NDArray[np.float32] | None = None  # How much each row counts in training.
    text_columns: tuple[str, ...] = ()  # The names of the columns that the texts came from.
    probabilities: NDArray[np.float32] | None = None  # One for each of `labels.flatten()`.
    parsed: Targets | None = None  # What the task's parser made of `labels`, which are then empty.
    says_none: NDArray[np.bool_] | None = None  # The rows whose labels are empty, not missing.
    rejected: NDArray[np.bool_] | None = None  # The rows whose label an annotator said is wrong.
    from_lines: bool = False  # The rows were read as fastText's lines, for their labels.
    null_partition: bool = False  # The path says that the label is null, so all may be blank.
    as_written: bool = False  # The user says that the values are right, however they look.
    are_questions: bool = False  # The loop chose these rows, so a blank label is only unanswered.
    labels_picked: bool = False  # They were picked from a list, and so cannot be misread.
    fields: Cells = field(default_factory=dict)  # Each one alone, if the rows have several.
    documents: Sequence[str] = ()  # If each text is a file: the files that `lines` numbers.

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def inline_labels(self) -> bool:
        """Whether the labels were words of the text, and not a cell or a folder's name."""
        return self.from_lines and self.has_labels

    def place_of(self, row: int) -> tuple[str, int | None]:
        """The row's file and its line. A file that is one text has no line."""
        line = int(self.lines[row])
        return (self.documents[line - 1], None) if self.documents else (self.origin, line)

    def blank(self) -> NDArray[np.bool_]:
        return are_blank(self.texts)

    def label_counts(self) -> NDArray[np.int64]:
        return np.diff(arrow.to_numpy(self.labels.offsets))

    def select(self, rows: NDArray[np.bool_]) -> "Batch":
        mask = arrow.from_numpy(rows)
        texts = self.texts.filter(mask)
        labels = self.labels.filter(mask)
        weights = None if self.weights is None else self.weights[rows]
        kept = {
            name: list(compress(column, rows)) if isinstance(column, list) else column.filter(mask)
            for name, column in self.kept.items()
        }
        lines = self.lines[rows]
        chosen = replace(self, texts=texts, labels=labels, lines=lines, kept=kept, weights=weights)
        fields = {field: cells.filter(mask) for field, cells in self.fields.items()}
        return self.carried_to(replace(chosen, fields=fields), rows)

    def slice(self, start: int, stop: int) -> "Batch":
        """It shares this batch's memory."""
        rows = slice(start, min(stop, len(self)))
        part = replace(
            self,
            texts=self.texts[rows],
            labels=self.labels[rows],
            lines=self.lines[rows],
            kept={name: column[rows] for name, column in self.kept.items()},
            weights=None if self.weights is None else self.weights[rows],
            fields={field: cells[rows] for field, cells in self.fields.items()},
        )
        return self.carried_to(part, rows)

    def carried_to(self, part: "Batch", rows: Rows) -> "Batch":
        """`part`, which is these rows, with all that is known of their labels."""
        says_none = None if self.says_none is None else self.says_none[rows]
        rejected = None if self.rejected is None else self.rejected[rows]
        probabilities = self.probabilities_of(rows)
        if self.parsed is not None:
            part = replace(part, parsed=self.parsed.take(np.arange(len(self))[rows]))
        return replace(part, probabilities=probabilities, says_none=says_none, rejected=rejected)

    def with_labels(self, labels: "RowLabels") -> "Batch":
        names, probabilities, says_none = labels
        return replace(self, labels=names, probabilities=probabilities, says_none=says_none)

    def probabilities_of(self, rows: Rows) -> NDArray[np.float32] | None:
        if self.probabilities is None:
            return None
        offsets = arrow.to_numpy(self.labels.offsets)
        if isinstance(rows, slice):
            return self.probabilities[slice(*offsets[[rows.start, rows.stop]] - offsets[0])]
        return self.probabilities[rows.repeat(np.diff(offsets))]


class RowLabels(NamedTuple):
    """What a reader finds in the cells of labels. The fields are those of `Batch`."""

    names: pa.LargeListArray
    probabilities: NDArray[np.float32] | None = None
    says_none: NDArray[np.bool_] | None = None


def no_labels(rows: int) -> pa.LargeListArray:
    return arrow.lists(arrow.strings([]), np.zeros(rows + 1, np.int64))


def empty_batch(origin: str) -> Batch:
    return Batch(arrow.strings([]), no_labels(0), origin, np.empty(0, np.int64))


def sized(batch: Batch) -> Iterator[Batch]:
    """The same rows in at least one batch, each of about `BATCH_BYTES`. Refuses too long a text."""
    offsets = arrow.to_bytes(batch.texts)[1]
    for own, cells in batch.fields.items():
        if own.kind != TEXT:
            offsets = offsets + arrow.to_bytes(cells)[1]
    lengths = np.diff(offsets)
    if lengths.max(initial=0) > MAX_TEXT_BYTES:
        raise too_long(batch.origin, batch.lines[lengths.argmax()])
    edges = (np.flatnonzero(np.diff(offsets[:-1] // BATCH_BYTES)) + 1).tolist()
    yield from map(batch.slice, [0, *edges], [*edges, len(batch)])


def too_long(origin: str, line: int) -> UserError:
    return UserError(
        f"{origin}, line {line}: the text is over the limit of {MAX_TEXT_BYTES >> 20} MB. "
        "Put each example on a line of its own, or shorten it."
    )
