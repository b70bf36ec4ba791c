"""Evaluations, explanations and data checks on a terminal.

All users' text goes through `printable`.
"""

import os
import sys
from typing import TYPE_CHECKING, Any

from fasttext_app.cli import console
from fasttext_app.errors import printable
from fasttext_app.evaluation import tables
from fasttext_app.evaluation.text_table import TextTable, written

if TYPE_CHECKING:
    from fasttext_app import Compression, DataCheck, Evaluation, Explanation

_ROWS = 5
_LABELS_SHOWN = 5
_COPIES_SHOWN = 4
_TEXT_SHOWN = 80
# For a longer text, the table shows the strongest tokens. `--json` has them all.
_MAX_TOKENS = 1000
# Numbers of the terminal's 256 colours, from pale to strong.
_FOR = 194, 157, 120, 46
_AGAINST = 224, 217, 210, 203


def print_evaluation(evaluation: "Evaluation") -> None:
    figures = evaluation.overall()
    width = max(10, *(len(name) + 2 for name in figures))
    print(f"{'examples':<{width}}{evaluation.examples}")
    for name, value in figures.items():
        print(f"{name:<{width}}{written(value)}")
    for note in evaluation.notes():
        print(f"\n{note}")
    for table in (
        evaluation.group_table(),
        *tables.breakdown(evaluation, _ROWS),
        *tables.comparison(evaluation, _ROWS),
    ):
        if table.rows:
            print()
            _print_table(table)


def print_explanation(explanation: "Explanation") -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    stretches = ((printable(part), strength) for part, strength in explanation.stretches())
    print("".join(_coloured(*each) if coloured else each[0] for each in stretches), end="\n\n")
    rows = [(token.text, token.contribution) for token in explanation.tokens]
    if len(rows) > _MAX_TOKENS:
        rows.sort(key=lambda row: -abs(row[1]))
        others = rows[_MAX_TOKENS:]
        rows[_MAX_TOKENS:] = [(f"({len(others):,} others)", sum(value for _, value in others))]
    rows += [("(bias)", explanation.bias), ("(score)", explanation.score)]
    title = f"value {explanation.score:.6g}"
    if explanation.probability is not None:
        title = f"{explanation.label}, with probability {explanation.probability:.4f}"
    _print_table(TextTable(title, ["word", "contribution"], rows))
    if explanation.fields:
        totals = list(explanation.fields.items())
        _print_table(TextTable("By field", ["field", "contribution"], totals))


def print_words(label: str, words: list[tuple[str, float]]) -> None:
    if words:
        title = f"Words that speak for {label}"
        _print_table(TextTable(title, ["word", "contribution"], words))
    else:
        print(f"No word speaks for {printable(label)}.")


def print_compression(change: "Compression") -> None:
    sizes = f"{change.bytes_before:,}", f"{change.bytes_after:,}"
    rows: list[tuple[str, ...]] = [("", "before", "after"), ("bytes", *sizes)]
    if change.before and change.after:
        old = change.before.headline()
        new = change.after.headline()
        rows += [(name, *map(written, (old[name], new[name]))) for name in old if name in new]
    console.print_table(rows, "left", "right", "right")


def print_check(found: "DataCheck") -> None:
    counts = [f"{printable(name)} ({count:,})" for name, count in found.labels.items()]
    print(f"{found.examples:,} examples, {len(counts):,} labels")
    print(f"  commonest: {', '.join(counts[:_LABELS_SHOWN])}")
    if rarest := counts[_LABELS_SHOWN:][-_LABELS_SHOWN:]:
        print(f"  rarest: {', '.join(rarest)}")
    for title, count, copies in (
        ("Duplicates, rows that repeat a text", found.duplicate_count, found.duplicates),
        ("Conflicts, texts with differing labels", found.conflict_count, found.conflicts),
        ("Overlap, test rows that are in the data", found.overlap_count, found.overlap),
    ):
        if count is not None:
            print(f"\n{title}: {count:,}")
        for rows in copies:
            places = ", ".join(map(_place, rows[:_COPIES_SHOWN]))
            print(f"  {places}{', …' if len(rows) > _COPIES_SHOWN else ''}: {_start(rows[0])}")
    print(f"\nLikeliest wrong labels, by cross-validation:{'' if found.suspects else ' none'}")
    for row in found.suspects:
        print(f"  {_place(row)} looks like {printable(row.suggested)}: {_start(row)}")


def _place(row: Any) -> str:
    place = f"{row.file}:{row.line}"
    labels = printable(", ".join(row.labels))
    return f"{place} ({labels})" if labels else place


def _start(row: Any) -> str:
    """Quoted, so that control characters in it cannot drive the terminal."""
    return repr(row.text[:_TEXT_SHOWN]) + ("…" if len(row.text) > _TEXT_SHOWN else "")


def _coloured(text: str, strength: float) -> str:
    shade = round(abs(strength) * len(_FOR))
    if not shade or not text:
        return text
    return f"\x1b[38;5;16;48;5;{(_FOR if strength > 0 else _AGAINST)[shade - 1]}m{text}\x1b[0m"


def _print_table(table: TextTable) -> None:
    print(printable(table.title))
    sides = ["left" if isinstance(cell, str) else "right" for cell in table.rows[0]]
    rows = (["", *map(written, row)] for row in (table.header, *table.rows))
    console.print_table(rows, "left", *sides)
