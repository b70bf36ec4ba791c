"""The report's tables of what to set: each row has a flag, and what it gives on these texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.evaluation.details import Details, Outcome
from fasttext_app.evaluation.metrics import MIN_EXAMPLES, share
from fasttext_app.evaluation.report.markup import percent
from fasttext_app.evaluation.report.plots import value_format
from fasttext_app.evaluation.tables import FLAG
from fasttext_app.evaluation.text_table import Cell, TextTable
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.predictor import Predictor

USUAL_PRECISIONS = 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99
# What the page has a row ready for. One that is typed is rounded up to the next of these.
ALL_PRECISIONS = tuple(n / 1000 for n in range(1, 1001))
_SHARES_KEPT = 0.9, 0.75, 0.5, 0.25, 0.1, 0.05
_NO_FLAG = "none needed"


class _Advice(NamedTuple):
    aim: float
    flag: str = ""
    outcome: Outcome | None = None  # `None` is out of reach.
    threshold: float | None = None


def by_threshold(
    model: Classifier, details: Details, aims: Sequence[float] = USUAL_PRECISIONS
) -> TextTable:
    """The lowest threshold that gives each precision on these texts."""
    k = model.task.max_labels
    curve = details.ranked
    start = f"--k {-1 if len(model.labels) <= k else k} " if k > 1 else ""
    if k > 1 and not details.has_several:  # A second label could only be wrong.
        curve = details.best
        start = "--k 1 "
    precisions = curve.correct / curve.answers.clip(1)
    rows = []
    for aim in aims:
        answers = curve.answers[(precisions >= aim) & (curve.answers >= MIN_EXAMPLES)]
        if not len(answers):
            rows.append(_Advice(aim))
            continue
        # Of thresholds that give the same answers, the highest is the safest.
        threshold = float(curve.thresholds[np.argmax(curve.answers == answers.max())])
        if answers.max() == curve.answers[-1] and not start:  # With `--k`, 0 asks for a ranking.
            threshold = 0.0
        flag = f"{start}--threshold {threshold:f}"
        rows.append(_Advice(aim, flag, details.outcome(curve, threshold), threshold))
    return _table("With a threshold", rows, details, with_recall=curve is details.ranked and k > 1)


def by_calibration(
    model: Classifier, details: Details, aims: Sequence[float] = USUAL_PRECISIONS
) -> TextTable:
    """What `--precision` gives. Its thresholds were fitted in training, on other texts."""
    rows = []
    if model.calibration and model.calibration.cuts:
        for aim in aims:
            try:
                rule = Predictor(model, precision=aim).rule
            except UserError:
                rows.append(_Advice(aim))
                break
            if rule.least_sureness:
                outcome = details.outcome_by_sureness(rule.least_sureness)
            else:
                outcome = details.outcome(details.best, rule.threshold)
            rows.append(_Advice(aim, f"--precision {aim}", outcome, rule.threshold))
    return _table("With the model's calibration", rows, details, with_threshold=True)


def by_value(points: np.ndarray) -> TextTable:
    """`points` has a true and a predicted value in each row."""
    (true, predicted) = points.T
    written = value_format(points)
    rows = {}
    for cut in map(written, np.quantile(predicted, 1 - np.array(_SHARES_KEPT))):
        if (kept := predicted >= float(cut)).any():
            mean = written(true[kept].mean(dtype=float))
            rows[kept.sum()] = f"{kept.mean():.1%}", f"--keep-above {cut}", mean
    header = ["texts kept", FLAG, "their mean true value"]
    return TextTable("With a threshold", header, list(rows.values()))


def _table(
    title: str,
    advice: list[_Advice],
    details: Details,
    with_recall: bool = False,
    with_threshold: bool = False,
) -> TextTable:
    """Of aims with the same outcome, only the highest is listed. It ends at one out of reach."""
    texts = details.best.total
    label_free = details.label_free.total
    header = ["aim", FLAG, "coverage", "precision"]
    if with_recall:
        header.append("recall")
    if label_free:
        header.append("label-free flagged")
    if with_threshold:
        header.append("threshold")
    rows: list[list[Cell]] = []
    previous = None
    for aim, flag, outcome, threshold in advice:
        if outcome is None:
            reason = "too few texts" if texts < MIN_EXAMPLES else "out of reach"
            rows.append([_aim(aim), reason, *[""] * (len(header) - 2)])
            break
        if _is_as_good(details.by_default, outcome):
            flag = _NO_FLAG
            outcome = details.by_default
            threshold = None
        shares = [share(outcome.answered, texts), share(outcome.correct, outcome.answers)]
        if with_recall:
            shares.append(share(outcome.correct, details.true_labels))
        if label_free:
            shares.append(outcome.flagged / label_free)
        if previous == (outcome, threshold):
            rows.pop()
        previous = outcome, threshold
        rows.append([_aim(aim), flag, *map(percent, shares)])
        if with_threshold:
            rows[-1].append("" if threshold is None else f"{threshold:f}")
    return TextTable(title, header, rows)


def _aim(precision: float) -> str:
    return f"{100 * precision:g}%"


def _is_as_good(first: Outcome, second: Outcome) -> bool:
    """Whether it is at least as precise, and gives at least as many right labels."""
    is_as_precise = share(first.correct, first.answers) >= share(second.correct, second.answers)
    return is_as_precise and first.correct >= second.correct
