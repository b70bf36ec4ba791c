"""The classification exports of Label Studio, doccano and Prodigy, known by their columns."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.io.questions import GUESS, LABEL
from fasttext_app.io.table import Column, Table

_STUDIO_COLUMNS = {
    "id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement",
    "history", "reviews",
}  # fmt: skip
_DOCCANO_SEPARATOR = re.compile("(?<=.)#(?=[^#])")  # It leaves the label `C#` whole.
_ANSWERS = ("accept", "reject", "ignore")


class Export(NamedTuple):
    """What the names of a table's columns show about the tool that wrote it."""

    texts: list[str] | None = None  # The columns that may hold the text. `None`: no tool says.
    labels: list[str] | None = None
    separator: re.Pattern[str] | None = None  # What stands between the labels in a cell.
    answer: str | None = None  # The column that says whether a row's label was accepted.
    empty_is_blank: bool = False  # The tool writes `[]` for a row that nobody has annotated.


def export_of(table: Table) -> Export:
    names = table.names
    present = set(table.names)
    if {"data", "annotations"} <= present and (texts := _inside(names, "data.")):  # Label Studio.
        return Export(texts, _inside(names, "annotations."))
    if {"annotator", "annotation_id", "lead_time"} <= present:  # Its CSV, TSV and JSON-MIN.
        others = [name for name in names if name not in _STUDIO_COLUMNS and "." not in name]
        if GUESS in others:  # Our own file was imported.
            others.remove(GUESS)
            if LABEL in others:
                return Export(others, [LABEL])
        # JSON-MIN has the task's data before `id`, and the answers after it.
        later = names[names.index("id") :] if table.syntax == "json" and "id" in present else []
        return Export(others, [name for name in others if name in later] or others)
    separator = _DOCCANO_SEPARATOR if table.syntax == "csv" else None
    if {"id", "text", "label", "Comments"} <= present:  # doccano.
        return Export(separator=separator, empty_is_blank=True)
    if present == {"id", "data", "label"}:  # Older versions of doccano.
        return Export(texts=["data"], separator=separator, empty_is_blank=True)
    if "answer" in present and table.syntax == "json":  # Prodigy, if `answers_in` agrees.
        chose = {"accept", "options"} <= present or ("accept" in present and "label" not in present)
        return Export(labels=["accept"] if chose else None, answer="answer")
    return Export()


def _inside(names: Sequence[str], prefix: str) -> list[str]:
    return [name for name in names if name.startswith(prefix)]


def answers_in(column: Column) -> NDArray[np.str_] | None:
    """Each row's `accept`, `reject` or `ignore`, or `None` if the column is not Prodigy's."""
    cells = column if isinstance(column, list) else column.to_pylist()
    words = [str(cell).strip().lower() for cell in cells]
    usual = sum(word in _ANSWERS for word in words)
    other = sum(word not in ("", "none", "nan") for word in words) - usual
    if other and other >= usual:
        return None
    return np.array([word if word in _ANSWERS else "accept" for word in words])


def split_labels(cells: list[str], separator: re.Pattern[str], whole: Container[str]) -> Column:
    """A cell that is split becomes a list."""
    return [
        separator.split(cell) if cell not in whole and separator.search(cell) else cell
        for cell in cells
    ]


def labels_in(cell: Any) -> Any:
    """A cell of labels, with Label Studio's `{"choices": [...]}` and taxonomies unwrapped."""
    if isinstance(cell, list):
        for item in cell:
            if isinstance(item, list) and list(map(type, item)) == [int, int, str]:
                raise TypeError(f"{item} marks a span of the text. Give labels for the whole text.")
        return list(map(labels_in, cell))
    if isinstance(cell, dict) and cell.keys() == {"choices"}:
        return cell["choices"]
    if isinstance(cell, dict) and cell.keys() == {"taxonomy"}:
        return ["/".join(path) for path in cell["taxonomy"]]
    return cell


def with_choices(row: dict[str, Any]) -> dict[str, Any]:
    """A Label Studio task whose `annotations` map each question to its labels. Other rows stay.

    Skipped annotations do not count. Ground truth wins, then the majority, then the latest.
    """
    annotations = row.get("annotations", row.get("completions"))
    if not isinstance(annotations, list) or not isinstance(row.get("data"), dict):
        return row
    try:
        done = [each for each in annotations if not each.get("was_cancelled", each.get("skipped"))]
        votes: dict[str, Counter[tuple[str, ...]]] = {}
        for annotation in reversed([each for each in done if each.get("ground_truth")] or done):
            for result in annotation["result"]:
                value = result.get("value", {})
                if value.keys() in ({"choices"}, {"taxonomy"}):  # Those of a span have more keys.
                    question = str(result.get("from_name", "choices"))
                    votes.setdefault(question, Counter())[tuple(sorted(labels_in(value)))] += 1
    except (AttributeError, KeyError, TypeError):  # Another program's `annotations`.
        return row
    chosen = {question: list(count.most_common(1)[0][0]) for question, count in votes.items()}
    return row | {"annotations": chosen}
