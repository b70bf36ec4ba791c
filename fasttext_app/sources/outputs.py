"""Predictions as lines of text, built a batch at a time with no Python object per row."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttext_app.errors import UserError
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, weights_of

FORMATS = ("tsv", "jsonl")
_DECIMALS = 6


class Formatter:
    """Takes predictions as label numbers, weighted by their probabilities."""

    def __init__(self, labels: Sequence[str], form: str) -> None:
        if form not in FORMATS:
            raise UserError(f"The format must be one of {', '.join(FORMATS)}, not {form!r}.")
        self._form = form
        quote = _cell if form == "tsv" else json.JSONEncoder(ensure_ascii=False).encode
        self._labels = arrow.strings([quote(label) for label in labels])

    def lines(self, predictions: Ragged) -> memoryview:
        def joined(items: pa.Array, separator: str) -> pa.Array:
            return pc.binary_join(arrow.lists(items, predictions.offsets), arrow.string(separator))

        labels = self._labels.take(arrow.from_numpy(predictions.values))
        rounded = weights_of(predictions).astype(np.float64).round(_DECIMALS)
        numbers = arrow.from_numpy(rounded).cast(pa.large_string())
        if self._form == "tsv":
            rows = _glue(joined(_glue(labels, "\t", numbers), "\t"), "\n")
        else:
            labels, numbers = joined(labels, ", "), joined(numbers, ", ")
            rows = _glue('{"labels": [', labels, '], "probabilities": [', numbers, "]}\n")
        return arrow.to_bytes(rows)[0].data


def _glue(*parts: str | pa.Array) -> pa.Array:
    pieces = [arrow.string(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*pieces)


def _cell(label: str) -> str:
    """A label that stays one cell of text when a spreadsheet opens it."""
    if re.match(r"\s*[=+\-@]", label) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", label):
        label = f"'{label}"
    return '"' + label.replace('"', '""') + '"' if re.search('[\t\r\n"]', label) else label
