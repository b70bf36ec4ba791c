"""Parts of the report as HTML. All users' text goes through `safe`."""

import html
import re
from collections.abc import Mapping

from fasttext_app.errors import printable
from fasttext_app.evaluation import tables
from fasttext_app.evaluation.text_table import Cell, TextTable, written

_LABEL_COLUMNS = "label", "true label", "taken for"

Places = Mapping[str, int]  # Each label's place in the page's list of labels.


def safe(text: str) -> str:
    return html.escape(printable(text))


def label_name(name: str) -> str:
    """A long name breaks between its words."""
    return "<bdi>" + re.sub("([_/])", r"\1<wbr>", safe(name)) + "</bdi>"


def label_link(name: str, places: Places) -> str:
    if name not in places:
        return label_name(name)
    return f'<a href="#label-{places[name]}">{label_name(name)}</a>'


def section(table: TextTable, note: str = "", places: Places | None = None) -> str:
    """`note` is HTML."""
    if not table.rows:
        return ""

    def cell(column: int, value: Cell) -> str:
        heading, text = table.header[column], written(value)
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
    """It takes the focus, so that the arrow keys scroll it."""
    return f'<div class="scroll" role="region" aria-label="{title}" tabindex="0">{content}</div>'
