"""An error analysis as one self-contained HTML page.

Like the server's page, it works by keyboard, shows nothing by colour alone, and needs a browser of
2024 or later.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from functools import singledispatch
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from fasttext_app.evaluation import tables
from fasttext_app.evaluation.analysis import Analysis, LabelAnalysis, ValueAnalysis
from fasttext_app.evaluation.details import Details
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.evaluation.report import plots, thresholds
from fasttext_app.evaluation.report.label_view import label_data
from fasttext_app.evaluation.report.markup import (
    FileNames,
    Places,
    in_percent,
    percent,
    safe,
    script_data,
    section,
)
from fasttext_app.evaluation.report.mistakes import (
    confusion_matrix,
    mistake_list,
    value_mistake_list,
)
from fasttext_app.evaluation.text_table import TextTable, written
from fasttext_app.model.classifier import Classifier
from fasttext_app.storage.files import replacing
from fasttext_app.storage.permissions import EVERYONE, Readers

_ROWS = 15
_ROWS_WITHOUT_SCRIPT = 100
_FILES_NAMED = 5
_BEST_ONLY = "<p>These count each text's best label alone, whatever its probability.</p>"
_ONE_OF_SEVERAL = (
    " So a text's other labels count as missed. To score every label above a threshold, evaluate "
    "with <code>--k -1 --threshold 0.3</code>. Training on multi-label data fits thresholds when "
    "it calibrates. <code>predict</code> then uses those."
)
_MEANINGS = {  # By the start of a figure's name.
    "P@": "of the top labels are right",
    "R@": "of the true labels are among them",
    "macro F1": "mean over labels",
    "micro F1": "of all that predict gives",
    "label-free": "of the texts with no label are given one",
    "calibration": "mean gap of probability and accuracy",
}


def write_report(
    path: Path,
    classifier: Classifier,
    analysis: Analysis,
    readers: Readers = EVERYONE,
    against: Classifier | None = None,
) -> None:
    """`analysis` must come from `evaluate` with `for_report`, and with the same `against`."""
    page, style, script = (_resource(f"page.{kind}") for kind in ("html", "css", "js"))
    content = Template(page).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        subject=_subject(classifier, against, analysis.origins),
        body=_body(analysis, classifier),
    )
    with replacing(path, readers=readers) as draft:
        draft.write_text(content, "utf-8", errors="backslashreplace", newline="\n")


def _subject(model: Classifier, against: Classifier | None, origins: Sequence[str]) -> str:
    """Which models and which data the page is about."""
    models = {"Model": model, "Old model": against} if against else {"Model": model}
    names = FileNames(each.origin for each in models.values() if each.origin != Classifier.origin)
    rows = {}
    for role, each in models.items():
        rows[role] = (
            "not from a file" if each.origin == Classifier.origin else names.of(each.origin)
        )
        if card := each.card:
            rows[role] += (
                f", trained on {card.examples:,} examples (fingerprint {card.fingerprint})"
            )
    files = FileNames(origins)
    rows["Data"] = ", ".join(map(files.of, origins[:_FILES_NAMED])) or "a prepared folder"
    if len(origins) > _FILES_NAMED:
        rows["Data"] += f" and {len(origins) - _FILES_NAMED:,} more"
    return "<br>".join(f"{role}: <bdi>{safe(text)}</bdi>" for role, text in rows.items())


@singledispatch
def _body(analysis: Analysis, model: Classifier) -> str:
    raise NotImplementedError(type(analysis))


@_body.register
def _of_labels(analysis: LabelAnalysis, model: Classifier) -> str:
    evaluation = analysis.evaluation
    details = analysis.details
    assert details is not None
    labels = in_percent(tables.labels(evaluation))
    places = {str(row[0]): place for place, row in enumerate(labels.rows)}
    weakest = labels._replace(title="Weakest labels", rows=labels.rows[:_ROWS_WITHOUT_SCRIPT])
    gives_one = evaluation.k == 1 and not (evaluation.threshold or evaluation.fitted_thresholds)
    bins = [astuple(each) for each in analysis.reliability]
    advice = thresholds.by_threshold, thresholds.by_calibration
    every_aim = [table(model, details, thresholds.ALL_PRECISIONS).rows for table in advice]
    return Template(_resource("labels.html")).substitute(
        headline=_headline(evaluation)
        + "".join(f"<p>{safe(note)}</p>" for note in evaluation.notes()),
        overall=("" if gives_one else section(in_percent(tables.fitted(evaluation))))
        + section(
            in_percent(tables.levels(evaluation)), "The rest of this page counts only whole paths."
        )
        + section(_flagged(evaluation, details), "By <code>predict</code> with no flags."),
        comparison=_comparison(map(in_percent, tables.comparison(evaluation)), places),
        rule=_rule(evaluation),
        advice=_ONE_OF_SEVERAL if gives_one and analysis.task.max_labels > 1 else "",
        labels=section(weakest, "Turn on JavaScript to see every label and its errors."),
        label_data=label_data(
            model, evaluation, details.errors, places, FileNames(analysis.origins)
        ),
        best_only="" if gives_one and analysis.task.max_labels == 1 else _BEST_ONLY,
        confusions=section(tables.confusions(evaluation, _ROWS), places=places),
        matrix=confusion_matrix(evaluation, analysis.correct, places),
        by_threshold=section(
            thresholds.by_threshold(model, details),
            "The lowest threshold that reaches each precision on these texts, with "
            f"{thresholds.MIN_EXAMPLES} answers or more. New texts may fall a little short.",
        ),
        by_calibration=section(
            thresholds.by_calibration(model, details),
            "The model chose these thresholds in training, for the best label alone. "
            "The figures are what they give on these texts.",
        ),
        every_aim=script_data(every_aim),
        coverage_plot=plots.coverage_plot(evaluation.precision_coverage),
        coverage=section(in_percent(tables.coverage(evaluation))),
        calibration_plot=plots.reliability_plot(analysis.reliability),
        bins=section(
            in_percent(TextTable("Bins of probability", ["probability", "right", "texts"], bins))
        ),
        mistakes=mistake_list(model, analysis, places),
    )


@_body.register
def _of_values(analysis: ValueAnalysis, model: Classifier) -> str:
    points = analysis.points
    true = points[:, 0].astype(float)
    scores = analysis.evaluation
    meanings = {metric.name: metric.meaning for metric in scores.figures}
    return Template(_resource("values.html")).substitute(
        headline=_cards(
            f"Measured on {scores.examples:,} texts", scores.headline(), meanings, written
        ),
        comparison=_comparison(tables.comparison(scores), {}),
        constant_mae=written(float(abs(true - true.mean()).mean())),
        constant_rmse=written(float(true.std())),
        mean=plots.value_format(points)(true.mean()),
        shown=f"{min(len(points), plots.MAX_POINTS):,}",
        value_plot=plots.value_plot(points),
        ranges=section(_ranges(points)),
        by_value=section(thresholds.by_value(points)) or "<p>The values are all alike.</p>",
        mistakes=value_mistake_list(model, analysis),
    )


def _resource(name: str) -> str:
    return resources.files("fasttext_app.evaluation.report").joinpath(name).read_text("utf-8")


def _headline(scores: Evaluation) -> str:
    figures = scores.headline()
    if scores.k == 1 and not scores.threshold and scores.predicted:
        del figures["macro F1@1"]
        if scores.predicted.label_free:  # They make the model label every text.
            del figures["P@1"], figures["R@1"]
    figures["calibration error"] = scores.expected_calibration_error
    about = f"Measured on {scores.examples:,} texts and {len(scores.leading_labels()):,} labels"
    if scores.unseen_labels:
        about += f", of which the model never saw {len(scores.unseen_labels):,}"
    if scores.threshold:
        about += f", with a threshold of {scores.threshold:g}"
    return _cards(about, figures, _MEANINGS, percent)


def _cards(
    about: str, figures: dict[str, float], meanings: dict[str, str], write: Callable[[float], str]
) -> str:
    cards = []
    for name, value in figures.items():
        meaning = next(text for start, text in meanings.items() if name.startswith(start))
        content = f"{write(value)}<small>{meaning}</small>"
        cards.append(f"<div><dt>{name}</dt><dd>{content}</dd></div>")
    return f"<p>{about}.</p><dl>{''.join(cards)}</dl>"


def _comparison(changes: Iterable[TextTable], places: Places) -> str:
    parts = "".join(section(each, places=places) for each in changes)
    return parts and f'<h2>What changed</h2><div class="columns changes">{parts}</div>'


def _rule(evaluation: Evaluation) -> str:
    """Which predictions the labels' scores and errors are of."""
    if evaluation.answers and evaluation.answers.aim:
        return f"<code>predict --precision {evaluation.answers.aim:g}</code> gives"
    if evaluation.k != 1 or evaluation.threshold:
        flags = f"--k {evaluation.k}"
        if evaluation.threshold:
            flags += f" --threshold {evaluation.threshold:g}"
        return f"<code>predict {flags}</code> gives"
    if evaluation.answers:
        return "<code>predict</code> gives, by the model's stored rule"
    if evaluation.fitted_thresholds:
        return "<code>predict</code> gives, at the model's fitted thresholds"
    return "<code>predict</code> gives: each text's best label"


def _flagged(evaluation: Evaluation, details: Details) -> TextTable:
    """It has rows only if some texts have no label, or are given none."""
    rows = []
    scores = evaluation.predicted
    answered = int(details.by_default.answered)
    if scores and (scores.label_free or answered < evaluation.examples):
        flagged = round(scores.flagged * scores.label_free)
        labelled = evaluation.examples - scores.label_free
        for kind, texts, given in (
            ("has a label", labelled, answered - flagged),
            ("has none", scores.label_free, flagged),
        ):
            if texts:
                rows.append([kind, *(f"{n:,} ({n / texts:.1%})" for n in (given, texts - given))])
    return TextTable("Flagged or not", ["text that", "is given a label", "is given none"], rows)


def _ranges(points: np.ndarray) -> TextTable:
    """A row for each of a few true values. Of many, a row for each range between quantiles."""
    (true, predicted) = points.T.astype(float)
    written = plots.value_format(points)
    if len(starts := np.unique(true)) > _ROWS:
        starts = np.unique(np.quantile(true, [0, 0.05, 0.25, 0.5, 0.75, 0.95], method="lower"))
    groups = np.searchsorted(starts, true, "right") - 1
    rows = []
    for group in range(len(starts)):
        wanted = true[groups == group]
        given = predicted[groups == group]
        ends = dict.fromkeys(map(written, (wanted.min(), wanted.max())))
        figures = wanted.mean(), given.mean(), abs(given - wanted).mean()
        rows.append((" to ".join(ends), f"{len(wanted):,}", *map(written, figures)))
    header = ["true value", "texts", "mean true", "mean predicted", "MAE"]
    return TextTable("Errors by true value", header, rows)
