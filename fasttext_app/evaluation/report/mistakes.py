"""The report's list of the worst mistakes, with their words highlighted."""

from pathlib import Path

import numpy as np

from fasttext_app.evaluation.analysis import LONGEST_MISTAKE, ErrorAnalysis, Mistake
from fasttext_app.evaluation.explain import can_explain, explain
from fasttext_app.evaluation.report.markup import Places, label_link, safe
from fasttext_app.evaluation.report.plots import value_format
from fasttext_app.model.classifier import Classifier

_MOST_MARKS = 300  # In one text. A browser is slow to lay out many thousands.
_FAINT = 0.1  # A word with less of the largest effect is not underlined.


def mistake_list(model: Classifier, analysis: ErrorAnalysis, places: Places) -> str:
    if not analysis.mistakes:
        has_errors = analysis.evaluation.confusions or model.task.numeric
        reason = "A prepared folder has no texts to show" if has_errors else "There are none"
        return f"<p>{reason}.</p>"
    subject = "the value" if model.task.numeric else "the wrong label's score"
    key = (
        f'Words <mark class="for">raise</mark> or <mark class="against">lower</mark> {subject}. '
        "A deeper colour means a larger effect."
    )
    if not can_explain(model):
        key = "Under the hs loss, words have no share of a score to highlight."
    items = "".join(
        f'<li><p class="text" dir="auto">{_highlighted(model, each)}</p>'
        f'<p class="note">{_verdict(model, each, places)} · '
        f"<bdi>{safe(Path(each.origin).name)}, line {each.line}</bdi></p></li>\n"
        for each in analysis.mistakes
    )
    return f'<p class="note">{key}</p><ol class="mistakes">{items}</ol>'


def _verdict(model: Classifier, mistake: Mistake, places: Places) -> str:
    if model.task.numeric:
        written = value_format(np.array([mistake.probability, float(mistake.true[0])]))
        return f"Predicted {written(mistake.probability)}, but the value is {mistake.true[0]}"
    true = ", ".join(label_link(name, places) for name in mistake.true)
    taken = f"Taken for {label_link(mistake.predicted, places)} at {mistake.probability:.1%}"
    return f"{taken}, but labelled {true}" if true else f"{taken}, but it has no label"


def _highlighted(model: Classifier, mistake: Mistake) -> str:
    if len(mistake.text) == LONGEST_MISTAKE:  # The start alone would not explain the score.
        return safe(mistake.text) + "…"
    if not can_explain(model) or not mistake.text.strip():
        return safe(mistake.text)
    parts = list(explain(model, mistake.text, mistake.predicted).stretches())
    strongest = sorted(range(len(parts)), key=lambda at: -abs(parts[at][1]))[:_MOST_MARKS]
    marks = {at: _mark(*parts[at]) for at in strongest if all(parts[at])}
    return "".join(marks.get(at) or safe(text) for at, (text, _) in enumerate(parts))


def _mark(text: str, strength: float) -> str:
    kind = "for" if strength > 0 else "against"
    if abs(strength) < _FAINT:
        kind += " faint"
    return f'<mark class="{kind}" style="--strength:{abs(strength):.2f}">{safe(text)}</mark>'
