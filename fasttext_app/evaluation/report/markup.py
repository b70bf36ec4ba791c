"""Parts of the report as HTML. All users' text goes through `safe`."""

import html
import json
import re
from collections.abc import Iterable, Mapping
from itertools import takewhile

from fasttext_app.errors import printable
from fasttext_app.evaluation import tables
from fasttext_app.evaluation.text_table import Cell, TextTable, written

_LABEL_COLUMNS = "label", "true label", "taken for"
_SEPARATOR = re.compile(r"[/\\]")

Places = Mapping[str, int]  # Each label's place in the page's list of labels.


def safe(text: str) -> str:
    return html.escape(printable(text))


def script_data(data: object) -> str:
    """JSON that is safe inside a script element."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def percent(share: float) -> str:
    """How the page writes every share and score of a classifier."""
    return f"{share:.1%}"


def in_percent(table: TextTable) -> TextTable:
    def cell(heading: str, value: Cell) -> Cell:
        if not isinstance(value, float):
            return value
        return f"{value:+.1%}" if heading == "change" else percent(value)

    return table._replace(rows=[list(map(cell, table.header, row)) for row in table.rows])


class FileNames:
    """Names files without the folders that all the inputs share, which may be private."""

    def __init__(self, origins: Iterable[str]) -> None:
        folders = [_SEPARATOR.split(origin)[:-1] for origin in origins]
        levels = zip(*folders, strict=False)
        self._shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))

    def of(self, origin: str, line: int | None = None) -> str:
        parts = _SEPARATOR.split(origin)
        name = "/".join(parts[self._shared :] or parts[-1:])
        return name if line is None else f"{name}, line {line}"


def label_name(name: str) -> str:
    """A long name breaks between its words."""
    return "<bdi>" + re.sub("([_/])", r"\1<wbr>", safe(name)) + "</bdi>"


def label_link(name: str, places: Places) -> str:
    if name not in places:
        return label_name(name)
    return f'<a href="#label-{places[name]}">{label_name(name)}</a>'


def section(table: TextTable, note: str = "", places: Places | None = None) -> str:
    """A section of the page. `note` is HTML."""
    if not table.rows:
        return ""

    def cell(column: int, value: Cell) -> str:
        heading = table.header[column]
        text = written(value)
        if heading in _LABEL_COLUMNS:
            content = label_link(text, places or {})
        elif text.startswith("--"):  # A line may break between two flags.
            content = f"<code><span>{safe(text).replace(' --', '</span> <span>--')}</span></code>"
        else:
            content = safe(text)
        if column:
            return f'<td class="{kinds[column]}">{content}</td>'
        return f'<th scope="row" class="{kinds[column]}">{content}</th>'

    texts = *_LABEL_COLUMNS, tables.FLAG, "metric", "text that"
    kinds = ["name" if heading in texts else "number" for heading in table.header]
    header = "".join(
        f'<th scope="col" class="{kind}">{heading}</th>'
        for heading, kind in zip(table.header, kinds, strict=True)
    )
    rows = "".join(f"<tr>{''.join(map(cell, range(len(row)), row))}</tr>\n" for row in table.rows)
    content = f'<table class="list"><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>'
    note = note and f'<p class="note">{note}</p>'
    return f"<section><h3>{table.title}</h3>{note}{scrolling(table.title, content)}</section>"


def scrolling(title: str, content: str) -> str:
    """A box that scrolls. It takes the focus, so that the arrow keys work."""
    return f'<div class="scroll" role="region" aria-label="{title}" tabindex="0">{content}</div>'
