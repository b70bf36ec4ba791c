"""From a table's label columns to each row's labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fasttext_app.io.annotations import Export, answers_in, split_labels
from fasttext_app.io.batch import Batch, RowLabels
from fasttext_app.io.indicators import holds_indicators, holds_names, read_columns
from fasttext_app.io.label_cells import LabelReader
from fasttext_app.io.label_paths import with_parents
from fasttext_app.io.table import Column
from fasttext_app.native import arrow


class LabelColumns:
    """Reads one table's labels: a column of them, several such, or a column of 0 and 1 for each.

    Args:
        cells: Reads a column whose cells name labels.
        names: The names of the label columns.
        export: What is known of the tool that wrote the table.
    """

    def __init__(self, cells: LabelReader, names: Sequence[str], export: Export) -> None:
        self._cells = cells
        self._names = names
        self._export = export
        self._hold_names: bool | None = None  # The first filled rows decide for all the rest.
        self._has_answers = True

    def attach(
        self,
        batch: Batch,
        columns: Sequence[Column],
        answers: Column | None,
        parents: Sequence[Column] = (),
    ) -> Batch:
        """`batch` with its labels, and without the rows that an annotator passed over.

        `answers` is the column that `Export.answer` names, if there is one. `parents` are the
        upper levels of a tree.
        """
        batch = batch.with_labels(self._read(columns, batch))
        batch = with_parents(batch, parents, self._cells)
        if self._export.empty_is_blank:
            batch = replace(batch, says_none=None)
        if answers is None or not self._has_answers:
            return batch
        words = answers_in(answers)
        if words is None:
            self._has_answers = False
            return batch
        return replace(batch, rejected=words == "reject").select(words != "ignore")

    def _read(self, columns: Sequence[Column], batch: Batch) -> RowLabels:
        origin = batch.origin
        lines = batch.lines
        if self._are_indicators(columns, batch):
            return read_columns(columns, self._names, origin, lines)
        if len(columns) == 1:
            return self._cells.read(self._split(columns[0], origin), origin, lines)
        return _side_by_side([self._cells.read(column, origin, lines) for column in columns])

    def _are_indicators(self, columns: Sequence[Column], batch: Batch) -> bool:
        reading = self._cells.reading
        if len(columns) == 1:
            is_a_label = (
                self._names[0] in reading.model_labels and reading.task.targets.can_be_empty
            )
            return is_a_label and holds_indicators(columns[0], batch.origin, batch.lines)
        if self._hold_names is None:
            kinds = {holds_names(column, batch.origin, batch.lines) for column in columns} - {None}
            self._hold_names = all(kinds) if kinds else None
        return not self._hold_names

    def _split(self, column: Column, origin: str) -> Column:
        """Split the cells as the tool joined them, unless the user names a separator."""
        separator = self._export.separator
        reading = self._cells.reading
        if not separator or reading.label_separator:
            return column
        self._cells.say(logging.INFO, origin, "splitting labels at #, as doccano's CSV joins them.")
        return split_labels(column, separator, reading.model_labels)


def _side_by_side(columns: Sequence[RowLabels]) -> RowLabels:
    """Each row's labels from all the columns."""
    counts = np.array([np.diff(arrow.to_numpy(each.names.offsets)) for each in columns])
    rows = np.concatenate([np.arange(len(each)).repeat(each) for each in counts])
    order = np.argsort(rows, kind="stable")
    names = pa.concat_arrays([each.names.flatten() for each in columns])
    lists = arrow.lists(names.take(arrow.from_numpy(order)), arrow.offsets_of(counts.sum(axis=0)))
    probabilities = np.concatenate(
        [
            np.ones(size, np.float32) if each.probabilities is None else each.probabilities
            for each, size in zip(columns, counts.sum(axis=1), strict=True)
        ]
    )
    says_none = [each.says_none for each in columns if each.says_none is not None]
    return RowLabels(
        lists,
        probabilities[order] if (probabilities < 1).any() else None,
        np.logical_or.reduce(says_none) if says_none else None,
    )
