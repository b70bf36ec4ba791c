"""The report's list of the worst mistakes, with their words highlighted."""

import numpy as np

from fasttext_app.evaluation.analysis import (
    LONGEST_MISTAKE,
    LabelAnalysis,
    Mistake,
    ValueAnalysis,
    ValueMistake,
)
from fasttext_app.evaluation.explain import can_explain, explain
from fasttext_app.evaluation.report.markup import FileNames, Places, label_link, percent, safe
from fasttext_app.evaluation.report.plots import value_format
from fasttext_app.model.classifier import Classifier

_MOST_MARKS = 300  # In one text. A browser is slow to lay out many thousands.
_FAINT = 0.1  # A word with less of the largest effect is not underlined.


def mistake_list(model: Classifier, analysis: LabelAnalysis, places: Places) -> str:
    if not analysis.mistakes and not analysis.evaluation.confusions:
        return "<p>There are none.</p>"
    files = FileNames(analysis.origins)
    items = [
        _item(model, each, each.predicted, _verdict(each, places), files)
        for each in analysis.mistakes
    ]
    return _listed(model, items, "the wrong label's score")


def value_mistake_list(model: Classifier, analysis: ValueAnalysis) -> str:
    files = FileNames(analysis.origins)
    items = [_item(model, each, None, _value_verdict(each), files) for each in analysis.mistakes]
    return _listed(model, items, "the value")


def _listed(model: Classifier, items: list[str], subject: str) -> str:
    if not items:
        return "<p>A prepared folder has no texts to show.</p>"
    key = (
        f'Words <mark class="for">raise</mark> or <mark class="against">lower</mark> {subject}. '
        "A deeper colour means a larger effect."
    )
    if not can_explain(model):
        key = "Under the hs loss, words have no share of a score to highlight."
    return f'<p class="note">{key}</p><ol class="mistakes">{"".join(items)}</ol>'


def _item(
    model: Classifier,
    mistake: Mistake | ValueMistake,
    label: str | None,
    verdict: str,
    files: FileNames,
) -> str:
    return (
        f'<li><p class="text" dir="auto">{_highlighted(model, mistake, label)}</p>'
        f'<p class="note">{verdict} · '
        f"<bdi>{safe(files.of(mistake.origin, mistake.line))}</bdi></p></li>\n"
    )


def _value_verdict(mistake: ValueMistake) -> str:
    written = value_format(np.array([mistake.predicted, mistake.true]))
    return f"Predicted {written(mistake.predicted)}, but the value is {mistake.true:.6g}"


def _verdict(mistake: Mistake, places: Places) -> str:
    true = ", ".join(label_link(name, places) for name in mistake.true)
    taken = f"Taken for {label_link(mistake.predicted, places)} at {percent(mistake.probability)}"
    return f"{taken}, but labelled {true}" if true else f"{taken}, but it has no label"


def _highlighted(model: Classifier, mistake: Mistake | ValueMistake, label: str | None) -> str:
    text = mistake.text
    if len(text) == LONGEST_MISTAKE:  # The start alone would not explain the score.
        return safe(text) + "…"
    if not can_explain(model) or not text.strip():
        return safe(text)
    parts = list(explain(model, mistake.row or text, label).stretches())
    strongest = sorted(range(len(parts)), key=lambda at: -abs(parts[at][1]))[:_MOST_MARKS]
    marks = {at: _mark(*parts[at]) for at in strongest if all(parts[at])}
    return "".join(marks.get(at) or safe(part) for at, (part, _) in enumerate(parts))


def _mark(text: str, strength: float) -> str:
    kind = "for" if strength > 0 else "against"
    if abs(strength) < _FAINT:
        kind += " faint"
    return f'<mark class="{kind}" style="--strength:{abs(strength):.2f}">{safe(text)}</mark>'
