"""A step's threshold: one number, or a table that has one for each label."""

import json
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import PurePath
from typing import Any

from fasttext_app.errors import UserError, checked, option
from fasttext_app.io.columns import LABEL_NAMES, is_usual
from fasttext_app.io.formats import FORMATS
from fasttext_app.io.inputs import read_table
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
    """From TOML, a JSON object, or a CSV or TSV."""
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
    file = one_file(path)
    with file.opened() as stream:
        table = read_table(FORMATS[form], stream, file.origin, ReadOptions(no_header=True))
        rows = {
            line: [cell.strip() for cell in cells]
            for chunk in table.read(list(range(len(table.names))))
            for line, *cells in zip(chunk.lines.tolist(), *chunk.columns, strict=True)
            if "".join(cells).strip()
        }
    if not rows:
        return
    header, labels, thresholds = _layout(rows, file.origin)
    for line, cells in rows.items():
        value: str | float = cells[thresholds]
        with suppress(ValueError):
            value = float(cells[thresholds].replace(",", "."))  # No probability has thousands.
        if line > header:
            yield cells[labels], value, f"{file.origin}, line {line}"


def _layout(rows: dict[int, list[str]], origin: str) -> tuple[int, int, int]:
    """The header's line, or 0 if there is none, and the columns of the labels and the thresholds.

    A header may name those columns. Otherwise there must be just the two, in that order.
    """
    used = [at for at, cells in enumerate(zip(*rows.values(), strict=True)) if any(cells)]
    for line, cells in rows.items():
        labels = [at for at in used if is_usual(cells[at], LABEL_NAMES)]
        thresholds = [at for at in used if is_usual(cells[at], ["threshold"])]
        if len(labels) == len(thresholds) == 1:
            return line, labels[0], thresholds[0]
    if len(used) != 2:
        raise UserError(
            f"{origin} does not have two columns. Give each row a label and then its threshold, "
            "or call those columns label and threshold."
        )
    line, cells = next(iter(rows.items()))
    is_header = cells[used[1]] and not any(map(str.isdigit, cells[used[1]]))
    return line if is_header else 0, used[0], used[1]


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
