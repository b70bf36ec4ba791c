"""Cells to `Values`."""

import re

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError, option
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.tasks.targets import Values
from fasttext_app.tasks.task import Cells

MAX_VALUE = 1e18  # Well inside what 32 bits hold, so that no sum of a model's weights overflows.

_PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
# For each meaning of a comma: the numbers that are written so, and what each mark becomes.
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"), str.maketrans("", "", ",")
_DECIMAL_COMMA = (
    re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?"),
    str.maketrans(",", ".", "."),
)
_UNLIKE = "is not one number, as the others are written"
_WRITE_PLAINLY = "Write every number like 1234.5."


class ValueParser:
    """A comma is a decimal mark or separates thousands, whichever suits every number so far."""

    def __init__(self) -> None:
        self._start("")

    def _start(self, origin: str) -> None:
        self._styles = [_THOUSANDS_COMMA, _DECIMAL_COMMA]
        self._origin = origin
        self._first_point: UserError | None = None

    def __call__(self, batch: Cells) -> Values:
        """Every row of `batch` must have a label."""
        texts = batch.labels.flatten()
        if len(texts) > len(batch.labels) or batch.probabilities is not None:
            row = int(np.diff(arrow.to_numpy(batch.labels.offsets)).argmax())
            raise cell_error(batch, row, "is not one number", "Give each text a single value.")
        if batch.origin != self._origin:
            self._start(batch.origin)
        texts = self._without_commas(pc.replace_substring(texts, "\u2212", "-"), batch)
        is_number = pc.match_substring_regex(texts, f"^{_PLAIN}$")
        values = arrow.to_numpy(pc.if_else(is_number, texts, "nan").cast(pa.float64()))
        for row in np.flatnonzero(~(abs(values) <= MAX_VALUE)).tolist():
            if np.isfinite(values[row]):
                raise cell_error(
                    batch, row, f"is beyond the limit of ±{MAX_VALUE:g}", "Rescale it."
                )
            cell = batch.labels[row][0].as_py()[:60]
            remedy = (
                f"Write it like 3 or -0.25, or check {option('label_column')}. To leave out such "
                f"rows, pass {option(skip_label=cell)}."
            )
            raise cell_error(batch, row, "is not a finite number", remedy)
        return Values(values.astype(np.float32))

    def _without_commas(self, texts: pa.Array, batch: Cells) -> pa.Array:
        """Beside a decimal comma a point separates thousands, so `1.450` is then 1450."""
        commas, points = (_rows_with(texts, mark) for mark in ",.")
        if not commas and self._styles != [_DECIMAL_COMMA]:
            if points and not self._first_point:
                self._first_point = cell_error(batch, points[0], _UNLIKE, _WRITE_PLAINLY)
            return texts
        cells = texts.to_pylist()
        for row in commas:
            self._styles = [each for each in self._styles if each[0].fullmatch(cells[row])]
            if not self._styles:
                raise cell_error(batch, row, _UNLIKE, _WRITE_PLAINLY)
        if len(self._styles) > 1:
            problem = "could have a decimal comma or be thousands"
            raise cell_error(batch, commas[0], problem, _WRITE_PLAINLY)
        (pattern, marks) = self._styles[0]
        has_decimal_comma = self._styles == [_DECIMAL_COMMA]
        if has_decimal_comma and self._first_point:  # It was read as a decimal point.
            raise self._first_point
        for row in sorted({*commas, *points}) if has_decimal_comma else commas:
            if not pattern.fullmatch(cells[row]):
                raise cell_error(batch, row, _UNLIKE, _WRITE_PLAINLY)
            cells[row] = cells[row].translate(marks)
        return arrow.strings(cells)


def _rows_with(texts: pa.Array, mark: str) -> list[int]:
    return np.flatnonzero(arrow.to_numpy(pc.match_substring(texts, mark))).tolist()


def cell_error(batch: Cells, row: int, problem: str, remedy: str) -> UserError:
    cell = ", ".join(batch.labels[row].as_py())[:60]
    return UserError(f"{batch.origin}, line {batch.lines[row]}: {cell!r} {problem}. {remedy}")
