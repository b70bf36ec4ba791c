"""Fields: the columns of a table that a model reads, each with ids of its own."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.frozen import frozen
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc

TEXT, CATEGORY, NUMBER = FIELD_KINDS = "text", "category", "number"
MAX_FIELDS = 256
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ASCII_BLANK = r"^[\x00- ]*$"  # An ONNX graph can test the same.
_MISSING = r"(?i)^(|-|\?|na|n/a|#n/a|nan|null|none|\\n)$"


@frozen
class Field:
    name: str  # Its column's.
    kind: str = TEXT
    optional: bool = False  # A title that nobody asked for. Where it is blank, the text stands in.
    # Training sets the rest.
    main: bool = False  # The one text field whose common words are spelled in the vocabulary.
    weight: float = 1.0  # What its bags are multiplied by.
    edges: tuple[float, ...] = ()  # Between a number's bins, rising.

    @property
    def may_be_absent(self) -> bool:
        return self.optional or self.kind != TEXT


Cells = Mapping[Field, pa.LargeStringArray]  # Some rows of each field. A missing value is blank.


def plain(name: str | int) -> str:
    """A column's name, whatever its case and its separators."""
    return re.sub(r"[\s_-]+", "_", str(name).strip()).casefold()


def stored_fields(descriptions: Sequence[dict[str, Any]]) -> tuple[Field, ...]:
    """The fields that a file describes. Raises `ValueError` or its kin."""
    fields = tuple(
        Field(**{**each, "weight": float(each["weight"]), "edges": (*map(float, each["edges"]),)})
        for each in descriptions
    )
    for field in fields:
        field.name.encode()  # JSON can spell half of a surrogate pair.
        edges = np.array(field.edges)
        has_bins = np.isfinite(edges).all() and (np.diff(edges) > 0).all()
        if not (field.kind in FIELD_KINDS and 0 < field.weight < 1e3 and has_bins):
            raise ValueError(f"its field {field.name!r} is inconsistent")
    has_one_main = [field.kind for field in fields if field.main] == [TEXT]
    if fields and not (has_one_main and len(fields) <= MAX_FIELDS):
        raise ValueError("its fields are inconsistent")
    return fields


def cells_for(
    fields: Sequence[Field], texts: pa.LargeStringArray, given: Cells
) -> list[pa.LargeStringArray]:
    """Each of a model's fields' cells, from a batch's `texts` and the fields that it was `given`.

    The whole text fills a text field that is not given. Any other field is then blank.
    """
    asked_for = [cells for it, cells in given.items() if it.kind == TEXT and not it.optional]
    if any(field.optional for field in given):
        texts = joined(asked_for)
    found: dict[Field, pa.LargeStringArray] = {}
    for kind in FIELD_KINDS:
        own = [field for field in fields if field.kind == kind]
        if kind != TEXT or len(own) > 1:
            found |= _matched(own, {it: cells for it, cells in given.items() if it.kind == kind})
    blank = arrow.from_bytes(b"", np.zeros(len(texts) + 1, np.int64))
    columns = []
    for field in fields:
        cells = found.get(field, texts if field.kind == TEXT else blank)
        if field.optional and field in found:
            cells = pc.if_else(pc.match_substring_regex(cells, _ASCII_BLANK), texts, cells)
        columns.append(cells)
    return columns


def _matched(fields: Sequence[Field], given: Cells) -> Cells:
    """By name, and then by order. No text matches if some of what is given would be left over."""
    left = dict(given)
    found = {}
    for same in (str, plain):
        for field in fields:
            namesakes = [other for other in left if same(other.name) == same(field.name)]
            if namesakes and field not in found:
                found[field] = left.pop(namesakes[0])
    unmatched = [field for field in fields if field not in found]
    if len(left) != len(unmatched):  # A title that the model has no field for is passed over.
        left = {field: cells for field, cells in left.items() if not field.optional}
        unmatched = [field for field in unmatched if not field.optional]
    if left and len(left) != len(unmatched):
        return {field: cells for field, cells in found.items() if field.kind != TEXT}
    return found | dict(zip(unmatched, left.values(), strict=False))


def joined(columns: Sequence[pa.LargeStringArray]) -> pa.LargeStringArray:
    """Each row's cells, with spaces between them."""
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*columns, arrow.string(" "))


def are_blank(cells: pa.LargeStringArray) -> NDArray[np.bool_]:
    data, offsets = arrow.to_bytes(cells)
    empty = np.diff(offsets) == 0
    firsts = data[offsets[:-1][~empty]]
    if ((firsts > ord(" ")) & (firsts < 0x80)).all():  # Arrow is slow to build its table of spaces.
        return empty
    return empty | arrow.to_numpy(pc.utf8_is_space(cells))


def numbers_of(cells: pa.LargeStringArray) -> NDArray[np.float64]:
    """NaN stands for a cell that is not a finite number."""
    cells = pc.utf8_trim_whitespace(cells)
    is_number = pc.match_substring_regex(cells, _NUMBER)
    numbers = np.full(len(cells), math.nan)
    numbers[arrow.to_numpy(is_number)] = arrow.to_numpy(cells.filter(is_number).cast(pa.float64()))
    return np.where(np.isfinite(numbers), numbers, math.nan)


def misspelt_numbers(cells: pa.LargeStringArray) -> NDArray[np.int64]:
    """The rows that are neither a number nor a usual way to say that it is missing."""
    is_missing = pc.match_substring_regex(pc.utf8_trim_whitespace(cells), _MISSING)
    return np.flatnonzero(np.isnan(numbers_of(cells)) & ~arrow.to_numpy(is_missing))
