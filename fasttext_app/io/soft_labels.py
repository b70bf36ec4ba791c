"""Cells of labels that hold an object of labels and probabilities, or spell one out.

The object may be JSON, a Parquet struct or map, a Python dict, or text that spells one. A plain
label or `true` has probability 1. An absent label, null or `false` has 0. They are used so:

- A row counts as multi-label if its sum is over 1.1 or under 0.5.
- `softmax` divides a row by its sum. `ova`, and any loss with a margin, takes each probability as
  its label's target. `hs` and `ns` draw one label by its probability at each step.
- In class weights and label counts, each label counts by its probability.
- In evaluation and calibration, a row's true labels are its likeliest and any other over 0.5. A
  row whose sum is under 0.5 has none.
"""

import ast
import json
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.io.table import Column
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

EXAMPLE = '{"billing": 0.9, "delivery": 0.1}'

_NUMBER = float | Real | Decimal | np.bool_
_OBJECT_START = re.compile(r"\s*\{[^:]*:")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_LABEL_STUDIO_KEYS = ({"choices"}, {"taxonomy"})


class Entries(NamedTuple):
    """An entry for each key of an object. Any other cell is one entry, of probability 1."""

    labels: list[Any]
    probabilities: NDArray[np.float32]
    offsets: NDArray[np.int64]  # Where each row's entries start.


def entries_of(
    cells: Column, origin: str, lines: NDArray[np.int64], may_spell: Callable[[str], bool]
) -> Entries | None:
    """The labels and probabilities in cells that are objects, or `None` if no cell is one.

    A key whose value is null is left out.
    """
    if not _may_hold_objects(cells):
        return None
    if not isinstance(cells, list):
        is_map = pa.types.is_map(cells.type)
        cells = [dict(cell or ()) if is_map else cell for cell in cells.to_pylist()]
    objects = []
    for line, cell in zip(lines.tolist(), cells, strict=True):
        try:
            objects.append(_probabilities_in(cell, may_spell))
        except (ValueError, OverflowError) as error:
            raise UserError(
                f"{origin}, line {line}: {error}. Give each label a number from 0 to 1, as in "
                f"{EXAMPLE}, or name the field that has the labels with {option('label_column')}."
            ) from None
    if objects.count(None) == len(objects):
        return None
    rows = [[(cell, 1)] if own is None else own for cell, own in zip(cells, objects, strict=True)]
    values = np.array([value for row in rows for _, value in row], np.float32)
    offsets = arrow.offsets_of([len(row) for row in rows])
    return Entries([label for row in rows for label, _ in row], abs(values), offsets)  # No -0.


def _may_hold_objects(cells: Column) -> bool:
    try:
        if isinstance(cells, list):
            return "{" in "".join(cells)
        return pc.any(pc.match_substring(cells.cast(pa.large_string()), "{")).as_py()
    except (TypeError, pa.ArrowException):  # They are not all strings.
        return isinstance(cells, list) or isinstance(cells.type, pa.StructType | pa.MapType)


def _probabilities_in(cell: Any, may_spell: Callable[[str], bool]) -> list[tuple[Any, Any]] | None:
    if isinstance(cell, str) and _OBJECT_START.match(cell) and may_spell(cell):
        cell = _parsed(cell.strip())
    elif isinstance(cell, list) and cell and all(map(_is_pair, cell)):  # A map, as pandas gives it.
        cell = dict(cell)
    if not isinstance(cell, Mapping) or cell.keys() in _LABEL_STUDIO_KEYS:
        return None
    pairs = [(label, value) for label, value in cell.items() if value is not None]
    for label, value in pairs:
        if not isinstance(value, _NUMBER) or not 0 <= float(value) <= 1:
            raise ValueError(f"the probability of {label!r} is {value!r:.40}")
    return pairs


def _is_pair(item: Any) -> bool:
    is_two = isinstance(item, tuple | list) and len(item) == 2
    return is_two and isinstance(item[0], str | int) and isinstance(item[1], float)


def _parsed(text: str) -> Any:
    for parse in (json.loads, lambda text: ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text))):
        try:
            return parse(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    raise ValueError(f"{text[:80]!r} is not an object as JSON or Python writes one")
