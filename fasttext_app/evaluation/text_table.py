"""A small table of words and figures, for a terminal, a page or a notebook."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fasttext_app.errors import printable

Cell = str | int | float


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def figure(value: float) -> str:
    """With four decimals, unless those would hide a regression's small errors."""
    return f"{value:.3e}" if 0 < abs(value) < 5e-5 else f"{value:.4f}"


def written(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,}" if isinstance(cell, int) else figure(cell)


def for_notebook(tables: Iterable[TextTable], notes: Iterable[str] = ()) -> str:
    """HTML in which users' text stays text. The classes keep MathJax from reading `$`."""
    parts = [f"<p>{_safe(note)}</p>" for note in notes]
    for table in tables:
        if not table.rows:
            continue
        sides = ["left" if isinstance(cell, str) else "right" for cell in table.rows[0]]
        head = _row("th", table.header, sides) if table.header else ""
        body = "".join(_row("td", row, sides) for row in table.rows)
        caption = f"<caption>{_safe(table.title)}</caption>"
        parts.append(f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(tag: str, cells: Sequence[Cell], sides: Sequence[str]) -> str:
    pairs = zip(map(written, cells), sides, strict=True)
    tagged = (f'<{tag} style="text-align:{side}">{_safe(text)}</{tag}>' for text, side in pairs)
    return f"<tr>{''.join(tagged)}</tr>"


def _safe(text: str) -> str:
    from html import escape  # Training prints these tables as text, and need not import it.

    return escape(printable(text))
