"""What the check of labels keeps of a stream of examples: each label's first row, and counts."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import printable
from fasttext_app.io.batch import Batch
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.spellings import match_key
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

ROWS_SHOWN = 3

_FILLERS = ("NONE", "None", "none", "N/A", "n/a", "-")  # What people put in an unused place.
_SAMPLE_ROWS = 200  # From each batch of fastText lines, until there are `_MAX_SAMPLE`.
_MAX_SAMPLE = 600
_MAX_RANGES = 200
_TEXT_SHOWN = 60


class Row(NamedTuple):
    origin: str
    line: int
    labels: list[str]
    text: str

    def __str__(self) -> str:
        labels = ", ".join(repr(name[:100]) for name in self.labels[:5]) or "no label"
        text = repr(self.text[:_TEXT_SHOWN])
        return f"{printable(self.origin)}, line {self.line}: {labels} for {text}"


def rows_at(batch: Batch, places: NDArray[np.int64]) -> list[Row]:
    chosen = arrow.from_numpy(places)
    labels = pc.take(batch.labels, chosen).to_pylist()
    texts = pc.take(batch.texts, chosen).to_pylist()
    rows = zip(batch.lines[places].tolist(), labels, texts, strict=True)
    return [Row(batch.origin, *row) for row in rows]


class _FirstRows(NamedTuple):
    """The rows of one batch in which some labels first occur. Few ever become a `Row`."""

    names: pa.Array
    origin: str
    lines: NDArray[np.int64]
    texts: pa.Array


class Tally:
    """Counts what the check of the labels needs.

    `add` each batch, and only then read the properties.
    """

    def __init__(self, reading: ReadOptions) -> None:
        self.reading = reading
        self.rows = 0
        self.uses = 0  # How many labels the rows have in all.
        self.inline = False  # All the rows are fastText lines.
        self.are_questions = False  # Some rows were chosen to differ, so few labels may repeat.
        self.labels_picked = False  # Every label was picked from a list.
        self.sample: list[Row] = []  # Of fastText lines.
        self.beside_others: dict[str, Row] = {}  # Fillers that share a row with another label.
        self.pairs: dict[tuple[str, ...], Row] = {}  # Empty unless every row has two labels.
        self.repeats: list[Row] = []  # The first rows that have one label in two columns.
        self.repeat_count = 0
        self.open_quotes: list[Row] = []  # The first lines whose quote runs into the next line.
        self.open_quote_count = 0
        self.unlabelled_runs = 0  # How often a line with no label follows a labelled one.
        self._names = arrow.strings([])
        self._firsts: list[_FirstRows] = []

    def add(self, batch: Batch) -> None:
        """Count a batch. Every row of it has a text."""
        names = pc.list_flatten(batch.labels)
        counts = batch.label_counts()
        self.inline = batch.inline_labels and (self.inline or not self.rows)
        self.are_questions |= batch.are_questions
        self.labels_picked = batch.labels_picked and (self.labels_picked or not self.rows)
        self._add_names(batch, names)
        if batch.inline_labels:
            self._add_lines(batch, counts)
        elif counts.max() > 1:
            self._add_lists(batch, names, counts)
        if (counts != 2).any():
            self.pairs.clear()
        self.rows += len(batch)
        self.uses += len(names)

    def _add_names(self, batch: Batch, names: pa.Array) -> None:
        is_new = pc.invert(pc.is_in(names, self._names))
        if not is_new.true_count:
            return
        coded = pc.dictionary_encode(pc.filter(names, is_new))
        highest = np.maximum.accumulate(arrow.to_numpy(coded.indices))  # It rises at a new name.
        firsts = np.flatnonzero(np.diff(highest, prepend=-1))
        new_rows = pc.filter(pc.list_parent_indices(batch.labels), is_new)
        rows = pc.take(new_rows, arrow.from_numpy(firsts))
        texts = pc.utf8_slice_codeunits(pc.take(batch.texts, rows), 0, _TEXT_SHOWN)
        lines = batch.lines[arrow.to_numpy(rows)]
        self._firsts.append(_FirstRows(coded.dictionary, batch.origin, lines, texts))
        self._names = pa.concat_arrays([self._names, coded.dictionary])

    def _add_lines(self, batch: Batch, counts: NDArray[np.int64]) -> None:
        labelled = np.flatnonzero(counts)
        if len(self.sample) < _MAX_SAMPLE:
            self.sample += rows_at(batch, labelled[:: len(labelled) // _SAMPLE_ROWS + 1])

    def add_gaps(self, batch: Batch, unlabelled: NDArray[np.bool_]) -> None:
        """Look at the fastText lines that stand just before one with no label."""
        before = np.flatnonzero(~unlabelled[:-1] & unlabelled[1:])
        texts = pc.take(batch.texts, arrow.from_numpy(before))
        is_open = arrow.to_numpy(pc.match_substring_regex(texts, r'^\s*"([^"]|"")*$'))
        self.unlabelled_runs += len(before)
        self.open_quote_count += int(is_open.sum())
        self.open_quotes += rows_at(batch, before[is_open][: ROWS_SHOWN - len(self.open_quotes)])

    def _add_lists(self, batch: Batch, names: pa.Array, counts: NDArray[np.int64]) -> None:
        coded = pc.dictionary_encode(names)
        codes = arrow.to_numpy(coded.indices)
        rows = np.arange(len(batch)).repeat(counts)
        if len(self.reading.label_column) > 1:
            keys = np.sort(rows << 32 | codes)
            repeats = np.unique(keys[1:][keys[1:] == keys[:-1]] >> 32)
            self.repeat_count += len(repeats)
            self.repeats += rows_at(batch, repeats[: ROWS_SHOWN - len(self.repeats)])

        if batch.probabilities is None:  # An object of probabilities names every class.
            fillers = pc.indices_nonzero(pc.is_in(coded.dictionary, arrow.strings(_FILLERS)))
            for code in fillers.to_pylist():
                for row in rows_at(batch, rows[(codes == code) & (counts[rows] > 1)][:1]):
                    self.beside_others.setdefault(coded.dictionary[code].as_py(), row)

        if (counts == 2).all() and (self.pairs or not self.rows):
            firsts = np.unique(codes.reshape(-1, 2), axis=0, return_index=True)[1]
            for row in rows_at(batch, firsts[: _MAX_RANGES + 1]):
                self.pairs.setdefault(tuple(row.labels), row)
            if len(self.pairs) > _MAX_RANGES:
                self.pairs.clear()

    @cached_property
    def names(self) -> list[str]:
        """The labels of these rows, in the order in which they first occur."""
        return self._names.to_pylist()

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.reading.model_labels) | (self.reading.labels_read or set())

    @cached_property
    def new(self) -> list[str]:
        """The labels that neither the model nor an earlier input has, in any spelling."""
        if not self._known:
            return self.names
        unknown = [name for name in self.names if name not in self._known]
        keys = set(map(match_key, self._known)) if unknown else set()
        return [name for name in unknown if match_key(name) not in keys]

    @cached_property
    def all(self) -> list[str]:
        """The known labels, then the new ones."""
        return sorted(self._known) + self.new

    @cached_property
    def characters(self) -> set[str]:
        """The characters that occur in the new labels."""
        return set("".join(self.new))

    def has(self, character: str) -> bool:
        """Whether some new label has this character. It is a quick test before a slow one."""
        return character in self.characters

    def rows_of(self, names: Iterable[str]) -> list[Row]:
        """The first row of each of the first few of these labels."""
        wanted = set(names)
        rows: list[Row] = []
        for first in self._firsts:
            for at, name in enumerate(first.names.to_pylist()):
                if name in wanted and len(rows) < ROWS_SHOWN:
                    text = first.texts[at].as_py()
                    rows.append(Row(first.origin, int(first.lines[at]), [name], text))
        return rows
