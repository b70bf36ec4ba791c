"""An evaluation as tables, which the terminal and the page both show."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import singledispatch
from typing import NamedTuple

from fasttext_app.evaluation.metrics import (
    BaseEvaluation,
    Change,
    Evaluation,
    ValueEvaluation,
    figure,
)

Cell = str | int | float
FLAG = "flag to type"  # The heading of a column.


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def written(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:,}" if isinstance(cell, int) else figure(cell)


def labels(evaluation: Evaluation, most: int | None = None) -> TextTable:
    """Every label, or the `most` weakest of those with any error."""
    scores = evaluation.weakest()
    if most is not None:
        scores = [(name, score) for name, score in scores[:most] if score.f1 < 1]
    rows = [(name, *astuple(score)) for name, score in scores]
    title = "Labels" if most is None else "Weakest labels"
    return TextTable(title, ["label", "precision", "recall", "F1", "examples"], rows)


def confusions(evaluation: Evaluation, most: int) -> TextTable:
    rows = [(each.true, each.predicted, each.count) for each in evaluation.confusions[:most]]
    return TextTable("Commonest confusions", ["true label", "taken for", "texts"], rows)


def coverage(evaluation: Evaluation) -> TextTable:
    """A few points of the curve, from every text that can be answered down to half of all.

    If some texts have no label, the points are around the share that has one.
    """
    coverages = [1, 0.95, 0.9, 0.8, 0.7, 0.5]
    if evaluation.predicted and evaluation.predicted.label_free:
        labelled = 1 - evaluation.predicted.label_free / evaluation.examples
        coverages = [min(1, labelled * times) for times in (2, 1.5, 1, 0.75, 0.5, 0.25)]
    curve = evaluation.precision_coverage
    most = curve[-1].coverage if curve else 0
    reaching = ([at for at in curve if at.coverage >= min(aim, most)] for aim in coverages)
    milestones = dict.fromkeys(points[0] for points in reaching if points)
    rows = [(at.coverage, at.precision, f"{at.threshold:.6f}") for at in milestones]
    return TextTable("Precision against coverage", ["coverage", "precision", "threshold"], rows)


def fitted(evaluation: Evaluation) -> TextTable:
    rows = [astuple(replace(scores, labels={}))[:4]] if (scores := evaluation.predicted) else []
    rule = "at the fitted thresholds" if evaluation.fitted_thresholds else "the best label alone"
    header = ["precision", "recall", "micro F1", "macro F1"]
    if evaluation.leading_labels() is evaluation.labels:
        return TextTable(f"What predict gives with no flags: {rule}", header, rows)
    return TextTable(f"What predict gives: {rule}", header, rows)


@singledispatch
def breakdown(evaluation: BaseEvaluation, most: int) -> list[TextTable]:
    """The tables that follow the overall figures in the terminal."""
    raise NotImplementedError(type(evaluation))


@breakdown.register
def _of_values(evaluation: ValueEvaluation, most: int) -> list[TextTable]:
    return []


@breakdown.register
def _by_label(evaluation: Evaluation, most: int) -> list[TextTable]:
    weakest = labels(evaluation, most)
    return [fitted(evaluation), weakest, confusions(evaluation, most), coverage(evaluation)]


def comparison(evaluation: BaseEvaluation, most: int) -> list[TextTable]:
    if not (against := evaluation.against):
        return []

    def table(title: str, subject: str, changes: list[Change]) -> TextTable:
        rows = [(each.label, each.old, each.new, each.new - each.old) for each in changes[:most]]
        return TextTable(title, [subject, "old", "new", "change"], rows)

    old, new = against.old.headline(), evaluation.headline()
    counts = evaluation.CHANGES
    title = f"Against the old model: {against.fixed:,} {counts[0]}, {against.broken:,} {counts[1]}"
    return [
        table(title, "metric", [Change(name, old[name], new[name]) for name in new if name in old]),
        table(f"Labels with a better F1: {len(against.better):,}", "label", against.better),
        table(f"Labels with a worse F1: {len(against.worse):,}", "label", against.worse),
    ]
