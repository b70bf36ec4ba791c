"""A list of labels, each with an optional description."""

import csv
import logging
import re
from collections.abc import Iterable, Mapping

from fasttext_app.errors import UserError, printable
from fasttext_app.io.formats import format_of
from fasttext_app.io.streams import read_blocks
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.listing import one_file

log = logging.getLogger(__name__)

_SEPARATOR = re.compile(r"\t|:(?:\s|$)|\s[-–—]\s")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
# A header's names for the two columns, the likeliest first.
_LABEL_HEADINGS = ("label", "labels", "class", "category", "intent", "topic", "tag", "name")
_TEXT_HEADINGS = ("description", "definition", "meaning", "text")


def read_label_names(path: PathLike, encoding: str | None) -> dict[str, str]:
    """A line is a label, then optionally a tab, `: ` or ` - ` and its description. Or it is CSV."""
    file = one_file(path)
    with file.opened() as stream:
        blocks = read_blocks(stream, file.origin, encoding or "utf-8")
        lines = b"".join(block.data for block in blocks).decode().splitlines()
    lines = [line for line in lines if line.strip(",; \t") and not line.startswith(("# ", "sep="))]
    mark = max("\t;,", key=lambda mark: sum(mark in line for line in lines))
    is_listing = any(_SEPARATOR.search(line.split(mark)[0]) for line in lines[-2:])
    if mark == "\t" or (format_of(file.path) == "csv" and not is_listing):
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=mark)]
    else:
        rows = [[line] for line in lines]
    if is_listing or all(len(row) == 1 for row in rows):
        rows = [
            row if row[1:] else _SEPARATOR.split(_BULLET.sub("", row[0]).strip(), 1) for row in rows
        ]
    names = described(_without_header(rows), file.origin)
    shown = printable(", ".join([*names][:20])) + (", …" if len(names) > 20 else ".")
    log.info(f"{file.origin} names {len(names):,} labels: {shown}")
    return names


def _without_header(rows: list[list[str]]) -> list[tuple[str, str]]:
    """Each label and its description. A header chooses the columns, and what is above it goes."""
    for number, row in enumerate(rows[:10]):
        cells = [cell.strip().lower() for cell in row if len(row) > 1 or not number]
        labels = [cells.index(name) for name in _LABEL_HEADINGS if name in cells]
        texts = [cells.index(name) for name in _TEXT_HEADINGS if name in cells]
        # A first cell such as `name` or `text` may be a real label, so it is no proof by itself.
        if any(column > 0 for column in labels + texts) or cells[:1] in (["label"], ["labels"]):
            padded = (row + [""] * len(cells) for row in rows[number + 1 :])
            return [(row[(labels or [0])[0]], row[texts[0]] if texts else "") for row in padded]
    return [(row[0], " ".join(row[1:])) for row in rows]


def described(names: Mapping[str, str] | Iterable[tuple[str, str]], origin: str) -> dict[str, str]:
    """Each label, and the text that stands for it: its name in words, and any description."""
    texts: dict[str, str] = {}
    for name, description in names.items() if isinstance(names, Mapping) else names:
        name = str(name).strip().strip('"').removeprefix(LABEL_PREFIX)
        if not name or name in texts:
            fault = f"the label {name!r} twice" if name else "a description with no label"
            raise UserError(f"{origin} has {fault}. Give each label once, on a line of its own.")
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)
        description = description.strip() if isinstance(description, str) else ""
        is_code = not any(map(str.isalpha, name))
        if is_code and not description:
            raise UserError(f"{origin}: the label {name!r} says nothing. Add a description to it.")
        texts[name] = (
            description if is_code else f"{words}: {description}" if description else words
        )
    if len(texts) < 2:
        raise UserError(f"{origin} must name at least two labels, one on each line.")
    return texts
