"""Labels that are given as 0 and 1: in a column for each label, or as a vector in one cell."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import RowLabels
from fasttext_app.io.table import Column, joined_text
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

_WORDS = dict.fromkeys(["true", "t", "yes", "y", "x"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n"], 0.0
)
_BLANK = -1.0

Lines = NDArray[np.int64]


def read_columns(
    columns: Sequence[Column], names: Sequence[str], origin: str, lines: Lines
) -> RowLabels:
    """Read labels from columns of 0 and 1.

    A blank cell beside a filled one is 0. A row of blanks has no answer.
    """
    matrix = np.empty((len(lines), len(names)), np.float32)
    for at, (column, name) in enumerate(zip(columns, names, strict=True)):
        cells = joined_text([column], origin, lines)
        matrix[:, at] = _probabilities(cells)
        for row in np.flatnonzero(np.isnan(matrix[:, at])).tolist():
            raise UserError(
                f"{origin}, line {lines[row]}: the column {name!r} holds "
                f"{cells[row].as_py()[:60]!r}. With several label columns, each cell must be 0 or "
                "1, true or false, yes or no, or a probability, unless all hold labels' names. "
                f"Correct the cell, or name only one column with {option('label_column')}."
            )
    return _labels(matrix, names, (matrix != _BLANK).any(axis=1))


def holds_indicators(column: Column, origin: str, lines: Lines) -> bool:
    """Whether every cell is 0, 1 or blank, and not all are blank."""
    try:
        values = _probabilities(joined_text([column], origin, lines))
    except UserError:  # It holds objects.
        return False
    return bool(np.isin(values, (_BLANK, 0, 1)).all() and (values != _BLANK).any())


def holds_names(column: Column, origin: str, lines: Lines) -> bool | None:
    """Whether most filled cells are neither numbers nor words such as yes. `None` if all blank."""
    cells = joined_text([column], origin, lines)
    values = _probabilities(cells)
    if (values == _BLANK).all():
        return None
    has_letter = arrow.to_numpy(pc.match_substring_regex(cells, r"\pL"))
    return 2 * int((np.isnan(values) & has_letter).sum()) > int((values != _BLANK).sum())


class VectorReader:
    """Tells vectors such as `[0, 1, 0]` from lists of labels' numbers such as `[1]` and `[0, 4]`.

    The first rows decide for all the rest, so that a short last batch is read like the others.
    """

    def __init__(self, known: frozenset[str]) -> None:
        self._least = 3 if known - {"0", "1"} else 2  # For a model of more, `[0, 1]` names two.
        self._width: int | None = None  # 0 if the lists are not vectors.

    def read(self, lists: pa.LargeListArray, origin: str, lines: Lines) -> RowLabels | None:
        """Read lists as vectors, or give `None` if they are not. At least one must have items."""
        if self._width == 0:
            return None
        sizes = np.diff(arrow.to_numpy(lists.offsets))
        items = lists.flatten()
        values = _probabilities(items)
        filled = sizes > 0
        if self._width is None:
            width = int(np.median(sizes[filled]))
            is_word = arrow.to_numpy(pc.match_substring_regex(items, "(?i)^(yes|no|[tfynx])$"))
            fitting = ~np.isnan(values) & ~is_word
            # No list of names has one twice, so a few faulty rows among these are mistakes.
            repeats = width > 2 and (sizes == width).sum() >= 0.9 * filled.sum()
            alike = fitting.all() and (sizes[filled] == width).all() and width >= self._least
            self._width = width if alike or (repeats and fitting.mean() >= 0.99) else 0
            if not self._width:
                return None
        faulty = filled & (sizes != self._width)
        faulty[np.arange(len(sizes)).repeat(sizes)[np.isnan(values)]] = True
        for row in np.flatnonzero(faulty).tolist():
            raise UserError(
                f"{origin}, line {lines[row]}: the other labels are vectors of {self._width} "
                f"numbers from 0 to 1, but this is [{', '.join(lists[row].as_py())[:60]}]. "
                "Correct it, or give every row a list of names."
            )
        matrix = np.zeros((len(sizes), self._width), np.float32)
        matrix[filled] = values.reshape(-1, self._width)
        return _labels(matrix, [str(at) for at in range(self._width)], filled)


def _labels(matrix: NDArray[np.float32], names: Sequence[str], filled: np.ndarray) -> RowLabels:
    present = matrix > 0
    labels = arrow.strings(names).take(arrow.from_numpy(np.nonzero(present)[1].copy()))
    counts = present.sum(axis=1)
    probabilities = matrix[present]
    lists = arrow.lists(labels, arrow.offsets_of(counts))
    return RowLabels(lists, probabilities if (probabilities < 1).any() else None, filled)


def _probabilities(cells: pa.Array) -> NDArray[np.float32]:
    """Parse cells as probabilities.

    `_BLANK` for an empty cell, and NaN for one that is no probability.
    """
    coded = cells.dictionary_encode()
    distinct = np.array(list(map(_probability, coded.dictionary.to_pylist())), np.float32)
    return distinct[arrow.to_numpy(coded.indices)]


def _probability(cell: str) -> float:
    if not (word := cell.strip().lower()):
        return _BLANK
    try:
        value = _WORDS[word] if word in _WORDS else float(word.replace(",", "."))
    except ValueError:
        return np.nan
    return value if 0 <= value <= 1 else np.nan
