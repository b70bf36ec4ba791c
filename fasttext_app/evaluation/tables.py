"""The findings as tables, which the terminal and the page both show."""

from collections.abc import Sequence
from typing import NamedTuple

from fasttext_app.evaluation.findings import Change, Findings

Cell = str | int | float


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def written(cell: Cell) -> str:
    return (
        cell if isinstance(cell, str) else f"{cell:,}" if isinstance(cell, int) else f"{cell:.4f}"
    )


def labels(findings: Findings, most: int | None = None) -> Table:
    """Every label, or the `most` weakest of those with any error."""
    scores = findings.scores.weakest()
    if most is not None:
        scores = [(name, own) for name, own in scores[:most] if own.f1 < 1]
    rows = [(name, own.precision, own.recall, own.f1, own.support) for name, own in scores]
    title = "Labels" if most is None else "Weakest labels"
    return Table(title, ["label", "precision", "recall", "F1", "examples"], rows)


def confusions(findings: Findings, most: int) -> Table:
    rows = [(each.true, each.predicted, each.count) for each in findings.confusions[:most]]
    return Table("Commonest confusions", ["true label", "taken for", "texts"], rows)


def coverage(findings: Findings) -> Table:
    rows = [(at.coverage, at.precision, f"{at.threshold:.6f}") for at in findings.milestones()]
    return Table("Precision against coverage", ["coverage", "precision", "threshold"], rows)


def fitted(findings: Findings) -> Table:
    rows = [list(findings.at_fitted().values())] if findings.fitted else []
    return Table("At the fitted thresholds", ["precision", "recall", "F1", "macro F1"], rows)


def comparison(findings: Findings, most: int) -> list[Table]:
    if not (against := findings.against):
        return []

    def table(title: str, subject: str, changes: list[Change]) -> Table:
        rows = [(each.label, each.old, each.new, each.new - each.old) for each in changes[:most]]
        return Table(title, [subject, "old", "new", "change"], rows)

    old, new = against.old.headline(), findings.scores.headline()
    title = f"Against the old model: {against.fixed:,} fixed, {against.broken:,} broken"
    return [
        table(title, "metric", [Change(name, old[name], new[name]) for name in new]),
        table(f"Labels with a better F1: {len(against.better):,}", "label", against.better),
        table(f"Labels with a worse F1: {len(against.worse):,}", "label", against.worse),
    ]
