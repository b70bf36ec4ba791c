"""Telling an earlier file of predictions from a data set, which has the same extensions."""

import csv
import json
import re
from collections.abc import Collection, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from fasttext_app.storage.compression import through_compression
from fasttext_app.storage.outputs import Kind

_LINES_READ = 200
_MAX_LINE_BYTES = 2**24
_LABEL_COLUMNS = re.compile(r"(predicted_)*(labels|label(_\d+)?)\n(predicted_)*probabilit\w+")
_PATH_COLUMN = re.compile(r"(predicted_)*path_probabilities")
_VALUE_COLUMN = re.compile(r"(predicted_)*value")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_PROBABILITY = re.compile(r"[01]|0\.\d+|\d(\.\d+)?e-\d+")
_ONE_WORD = re.compile(r"[!-~]{1,64}")


def predictions_kind(labels: Collection[str], keep: Sequence[object]) -> Kind:
    """What a model with these labels may write over, when it copies the columns in `keep`."""
    recognises = partial(_holds_predictions, labels=frozenset(labels), kept=len(keep))
    return Kind("a file of predictions", recognises)


def _holds_predictions(path: Path, labels: Collection[str], kept: int) -> bool:
    """Whether a file holds predictions.

    Only its content counts, since `--format` and a shell's `>` give any format any name.
    """
    try:
        with path.open("rb") as file, through_compression(file, path, "rb") as stream:
            if stream.peek(4).startswith(b"PAR1"):
                import pyarrow.parquet as pq

                return _are_predicted(pq.read_schema(stream).names, kept)
            start = islice(iter(partial(stream.readline, _MAX_LINE_BYTES), b""), _LINES_READ)
            lines = [line.decode(errors="replace") for line in start]
        if not lines:
            return True
        if lines[0].startswith('{"'):
            return _are_predicted(list(json.loads(lines[0])), kept)
        headers = (next(csv.reader(lines, delimiter=delimiter)) for delimiter in ",\t")
        if any(_are_predicted(names, kept) for names in headers):
            return True
        return _are_plain_rows([row for row in csv.reader(lines, delimiter="\t") if row], labels)
    except Exception:  # Each decompressor and parser has errors of its own.
        return False


def _are_predicted(columns: list[str], kept: int) -> bool:
    """Whether these are the columns of predictions.

    A data set may end with a column named `value` too, so the columns before it are counted.
    """
    if columns and _VALUE_COLUMN.fullmatch(columns[-1]):
        return len(columns) <= kept + 1 or columns[-1] != "value"
    if columns and _PATH_COLUMN.fullmatch(columns[-1]):
        return True
    return bool(_LABEL_COLUMNS.fullmatch("\n".join(columns[-2:])))


def _are_plain_rows(rows: list[list[str]], labels: Collection[str]) -> bool:
    """Rows with no header: a regression's values, or labels that alternate with probabilities."""
    if not rows:
        return True
    if all(len(row) == 1 and _NUMBER.fullmatch(row[0]) for row in rows):
        return any("." in row[0] for row in rows)  # Whole numbers are a file of labels.
    names = {name.removeprefix("'") for row in rows for name in row[::2]}
    numbers = {number for row in rows for number in row[1::2]}
    if any(len(row) % 2 for row in rows) or not all(map(_PROBABILITY.fullmatch, numbers)):
        return False
    unknown = [name for name in names if name not in labels]
    # Another model's labels are told from texts by being words, and by their fractions.
    return not unknown or (all(map(_ONE_WORD.fullmatch, unknown)) and not numbers <= {"0", "1"})
