"""A step's threshold: one number, or a table that has one for each label."""

import json
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from pathlib import PurePath
from typing import Any

from fasttext_app.errors import UserError, checked, option
from fasttext_app.io.formats import FORMATS
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.streams import read_text
from fasttext_app.storage.downloads import shown
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.listing import one_file

OTHER_LABELS = "*"  # The entry of a table for the labels that it does not name.

Threshold = float | Mapping[str, float]
_Entry = tuple[str, Any, str]  # A label, its threshold, and where they stand.


def threshold_of(key: str, value: Any) -> Threshold:
    """Check a number or a dictionary that was given as the option `key`."""
    if isinstance(value, Mapping):
        return table_of(value.items(), option(key))
    checked(key, value, Real, "a number, a table of labels and numbers, or the path of one")
    if not _is_number(value):
        raise UserError(f"{option(key)} must be a finite number, not {value}.")
    return float(value)


def table_of(pairs: Iterable[tuple[Any, Any]], origin: str) -> dict[str, float]:
    return _table(((str(label), value, origin) for label, value in pairs), origin)


def read_thresholds(path: PathLike) -> dict[str, float]:
    """From TOML, a JSON object, or a CSV or TSV with two columns."""
    origin = shown(path)
    form = PurePath(origin).suffix.lower().removeprefix(".")
    if form in ("csv", "tsv"):
        return _table(_rows(path, form), origin)
    if form not in ("toml", "json"):
        raise UserError(
            f"{origin!r} is no threshold. Give a number such as 0.65, a table of labels and "
            "numbers, or a .toml, .json, .csv or .tsv file that holds one."
        )
    source = read_text(path)
    try:
        if form == "toml":
            pairs = tuple(tomllib.loads(source).items())
        else:
            pairs = json.loads(source, object_pairs_hook=tuple)  # A dictionary would hide repeats.
    except (ValueError, RecursionError) as error:
        raise UserError(f"{origin} is not valid {form.upper()}: {error}. Mend it.") from None
    if not isinstance(pairs, tuple):
        raise UserError(f'{origin} must hold one object, such as {{"de": 0.5, "fr": 0.8}}.')
    return table_of(pairs, origin)


def _rows(path: PathLike, form: str) -> Iterator[_Entry]:
    """A first row with no digit in its second cell is a header."""
    file = one_file(path)
    with file.opened() as stream:
        table = FORMATS[form].read(stream, file.origin, ReadOptions(no_header=True))
        if len(table.names) != 2:
            raise UserError(
                f"{file.origin} starts with a row of {len(table.names)} cells. Give each row a "
                "label and then its threshold, with no title above them."
            )
        rows = [
            (label.strip(), cell.strip(), f"{file.origin}, line {line}")
            for chunk in table.read([0, 1])
            for label, cell, line in zip(*chunk.columns, chunk.lines, strict=True)
            if (label + cell).strip()
        ]
    has_header = rows and rows[0][1] and not any(map(str.isdigit, rows[0][1]))
    for label, cell, where in rows[1:] if has_header else rows:
        try:
            yield label, float(cell.replace(",", ".")), where  # No probability has thousands.
        except ValueError:
            yield label, cell, where


def _table(entries: Iterable[_Entry], origin: str) -> dict[str, float]:
    table = {}
    for label, value, where in entries:
        if isinstance(value, Mapping | tuple):
            raise UserError(
                f"{where}: {label!r} holds a table, not a threshold. List the labels at the top "
                "level, and quote any that has a dot."
            )
        if not _is_number(value) or not 0 <= value <= 1:
            raise UserError(
                f"{where}: the threshold of {label!r} is {value!r:.50}. Give a number from 0 to 1."
            )
        if label in table:
            raise UserError(f"{where}: {label!r} has two thresholds. Remove one.")
        table[label] = float(value)
    if not table:
        raise UserError(f"{origin} has no thresholds. Give each label one.")
    return table


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and abs(value) <= sys.float_info.max
