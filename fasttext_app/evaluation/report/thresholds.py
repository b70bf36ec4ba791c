"""The report's tables of what to set: each row has a flag, and what it gives on these texts."""

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.evaluation.details import Details
from fasttext_app.evaluation.metrics import MIN_EXAMPLES, Curve, share
from fasttext_app.evaluation.report.plots import value_format
from fasttext_app.evaluation.tables import FLAG
from fasttext_app.evaluation.text_table import TextTable
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.predictor import Predictor

USUAL_PRECISIONS = 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99
_SHARES_KEPT = 0.9, 0.75, 0.5, 0.25, 0.1, 0.05


def by_threshold(model: Classifier, details: Details) -> TextTable:
    """The lowest threshold that gives each usual precision on these texts."""
    curve, k = details.ranked, model.task.max_labels
    start = "" if k == 1 else f"--k {-1 if len(model.labels) <= k else k} "
    precisions = curve.correct / curve.answers.clip(1)
    rows = []
    for aim in USUAL_PRECISIONS:
        reaching = (precisions >= aim) & (curve.answers >= MIN_EXAMPLES)
        # Of thresholds that give the same answers, the highest is the safest.
        answers = curve.answers[reaching].max(initial=0)
        threshold = float(curve.thresholds[np.argmax(curve.answers == answers)])
        if answers == curve.answers[-1] and reaching.any():
            threshold = 0.0
        flag = f"{start}--threshold {threshold:f}" if threshold else start.strip() or "none needed"
        rows.append((aim, flag, threshold if answers else None))
    return _table("With a threshold", rows, details, curve, with_recall=k > 1)


def by_calibration(model: Classifier, details: Details) -> TextTable:
    """What `--precision` gives. Its thresholds were fitted in training, on other texts."""
    rows: list[tuple[float, str, float | None]] = []
    for aim in USUAL_PRECISIONS if model.calibration and model.calibration.cuts else ():
        try:
            rows.append((aim, f"--precision {aim}", Predictor(model, precision=aim).threshold))
        except UserError:
            rows.append((aim, "", None))
    return _table("With the model's calibration", rows, details, details.best, with_threshold=True)


def by_value(points: np.ndarray) -> TextTable:
    """`points` has a true and a predicted value in each row."""
    (true, predicted), written = points.T, value_format(points)
    rows = {}
    for cut in map(written, np.quantile(predicted, 1 - np.array(_SHARES_KEPT))):
        if (kept := predicted >= float(cut)).any():
            mean = written(true[kept].mean(dtype=float))
            rows[kept.sum()] = f"{kept.mean():.1%}", f"--keep-above {cut}", mean
    header = ["texts kept", FLAG, "their mean true value"]
    return TextTable("With a threshold", header, list(rows.values()))


def _table(
    title: str,
    aims: list[tuple[float, str, float | None]],
    details: Details,
    curve: Curve,
    with_recall: bool = False,
    with_threshold: bool = False,
) -> TextTable:
    """Of aims with the same threshold, only the highest is listed. `None` is out of reach."""
    texts, label_free = details.best.total, details.label_free.total
    header = ["aim", FLAG, "coverage", "precision"]
    if with_recall:
        header.append("recall")
    if label_free:
        header.append("label-free flagged")
    if with_threshold:
        header.append("threshold")
    rows: dict[float | None, list[str]] = {}
    for aim, flag, threshold in aims:
        if threshold is None:
            reason = "too few texts" if texts < MIN_EXAMPLES else "out of reach"
            rows[threshold] = [f"{aim:.0%}", reason, *[""] * (len(header) - 2)]
            break
        answers, correct = curve.at(threshold)
        shares = [share(details.best.at(threshold)[0], texts), share(correct, answers)]
        if with_recall:
            shares.append(share(correct, details.true_labels))
        if label_free:
            shares.append(details.label_free.at(threshold)[0] / label_free)
        rows[threshold] = [f"{aim:.0%}", flag, *(f"{n:.1%}" for n in shares)]
        if with_threshold:
            rows[threshold].append(f"{threshold:.4f}")
    return TextTable(title, header, list(rows.values()))
