"""Evaluations and models as tables, which the terminal, the page and a notebook show."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import singledispatch
from typing import Any

from fasttext_app.config import show
from fasttext_app.evaluation.drift import DriftEvaluation
from fasttext_app.evaluation.metrics import (
    BaseEvaluation,
    Evaluation,
    LabelChange,
    ValueEvaluation,
)
from fasttext_app.evaluation.text_table import TextTable, figure
from fasttext_app.model.rejection import Rejection

FLAG = "flag to type"  # The heading of a column.
_LABELS_SHOWN = 20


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


def levels(evaluation: Evaluation) -> TextTable:
    header = ["level", "precision", "recall", "macro F1", "examples"]
    if not (tree := evaluation.tree):
        return TextTable("Levels", header, [])
    rows = [(str(level), *astuple(scores)) for level, scores in enumerate(tree.levels, 1)]
    answers = (
        f"{tree.answered:.1%} of texts are answered at some level, {tree.precision:.1%} rightly"
    )
    return TextTable(f"Levels: {answers}" if evaluation.threshold else "Levels", header, rows)


def fitted(evaluation: Evaluation) -> TextTable:
    rows = [astuple(replace(scores, labels={}))[:4]] if (scores := evaluation.predicted) else []
    rule = "at the fitted thresholds" if evaluation.fitted_thresholds else "the best label alone"
    if evaluation.answers and not evaluation.answers.aim:
        rule = "by the model's stored rule"
    header = ["precision", "recall", "micro F1", "macro F1"]
    if evaluation.leading_labels() is evaluation.labels:
        detail = "" if evaluation.answers else f": {rule}"
        return TextTable(f"What predict gives with no flags{detail}", header, rows)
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
    return [
        levels(evaluation),
        fitted(evaluation),
        weakest,
        confusions(evaluation, most),
        coverage(evaluation),
    ]


@breakdown.register
def _beside_held_out(evaluation: DriftEvaluation, most: int) -> list[TextTable]:
    shifts = {"sureness": evaluation.sureness, "known words": evaluation.known_words}
    rows = [(name, each.held_out, each.now) for name, each in shifts.items()]
    found = [TextTable("Beside the held-out texts", ["mean", "held out", "now"], rows)]
    if mix := evaluation.mix:
        title = f"Mix of labels: {mix.moved:.0%} moved, where chance moves {mix.by_chance:.0%}"
        rows = [astuple(change) for change in mix.labels[:most]]
        found.append(TextTable(title, ["label", "held out", "now"], rows))
    return found


def comparison(evaluation: BaseEvaluation, most: int | None = None) -> list[TextTable]:
    if not (against := evaluation.against):
        return []

    def by_label(how: str, changes: list[LabelChange]) -> TextTable:
        header = ["label", "old", "new", "change", "texts", "fixed", "broken"]
        rows = [
            (it.label, it.old, it.new, it.new - it.old, it.support, it.fixed, it.broken)
            for it in changes[:most]
        ]
        return TextTable(f"Labels with a {how} F1: {len(changes):,}", header, rows)

    old = against.old.headline()
    new = evaluation.headline()
    counts = evaluation.CHANGES
    title = f"Against the old model: {against.fixed:,} {counts[0]}, {against.broken:,} {counts[1]}"
    overall = [(name, old[name], new[name], new[name] - old[name]) for name in new if name in old]
    return [
        TextTable(title, ["metric", "old", "new", "change"], overall[:most]),
        by_label("better", against.better),
        by_label("worse", against.worse),
    ]


def model_table(info: Mapping[str, Any]) -> TextTable:
    """From `Model.info()`."""
    labels = info["labels"]
    names = ", ".join(labels if len(labels) <= _LABELS_SHOWN else [*labels[:_LABELS_SHOWN], "…"])
    rows = {"labels": f"{len(labels):,}: {names}" if labels else f"none: it gives {info['gives']}"}
    card = info["card"] or {}
    rows |= held_out_rows(info)
    if card:
        rows["trained on"] = f"{card['examples']:,} examples, fingerprint {card['fingerprint']}"
    optional = {
        "text column": ", ".join(info["text_columns"]),
        "fields": ", ".join(f"{field['name']} ({field['kind']})" for field in info["fields"]),
        "label column": ", ".join(card.get("label_columns", ())),
        "teacher": card.get("teacher"),
        "trained by": card and f"fasttext-app {card['version']}",
    }
    rows |= {name: text for name, text in optional.items() if text}
    rows["words"] = f"{info['words']:,}"
    rows["tables"] = ", ".join(f"{height:,} × {width}" for height, width in info["tables"])
    shown = {"calibrated": info["calibrated"], "folded": info["folded"], **info["settings"]}
    rows |= {name: show(value) for name, value in shown.items() if value is not None}
    return TextTable("Model", (), list(rows.items()))


def held_out_rows(info: Mapping[str, Any]) -> dict[str, str]:
    """From `Model.info()`: the card's score and any stored rule, in words, under titles."""
    held_out = info["card"] and info["card"]["held_out"]
    rule = {"stored rule": Rejection(**info["rejection"]).summary()} if info["rejection"] else {}
    if not held_out:
        return rule
    value = figure(held_out["value"])
    margin = figure(held_out["margin"])
    score = f"{value} ± {margin} on {held_out['examples']:,} examples"
    if held_out["trained_share"] < 1:
        score += f", after training on {held_out['trained_share']:.0%} of the rows"
    rows = {f"held-out {held_out['metric']}": score}
    if held_out["baseline"] is not None:
        answer = "the commonest label" if info["labels"] else "the mean"
        rows["baseline"] = f"{figure(held_out['baseline'])}, by giving every text {answer}"
    if weakest := held_out["weakest"]:
        rows["weakest labels"] = ", ".join(f"{it['label']} (F1 {it['f1']:.2f})" for it in weakest)
    return rows | rule
