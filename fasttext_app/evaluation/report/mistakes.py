"""The report's views of mistakes: the confusion matrix, and the texts themselves."""

from collections import Counter

import numpy as np

from fasttext_app.evaluation.analysis import (
    LONGEST_MISTAKE,
    LabelAnalysis,
    Mistake,
    ValueAnalysis,
    ValueMistake,
)
from fasttext_app.evaluation.explain import can_explain, explain
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.evaluation.report.markup import (
    FileNames,
    Places,
    label_link,
    label_name,
    percent,
    safe,
    scrolling,
)
from fasttext_app.evaluation.report.plots import value_format
from fasttext_app.model.classifier import Classifier

_MAX_MARKS = 300  # The most underlined words in one text. A browser is slow to lay out thousands.
_FAINT = 0.1  # A word with less of the largest effect is not underlined.

MATRIX_LABELS = 30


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
    strongest = sorted(range(len(parts)), key=lambda at: -abs(parts[at][1]))[:_MAX_MARKS]
    marks = {at: _mark(*parts[at]) for at in strongest if all(parts[at])}
    return "".join(marks.get(at) or safe(part) for at, (part, _) in enumerate(parts))


def _mark(text: str, strength: float) -> str:
    kind = "for" if strength > 0 else "against"
    if abs(strength) < _FAINT:
        kind += " faint"
    return f'<mark class="{kind}" style="--strength:{abs(strength):.2f}">{safe(text)}</mark>'


def confusion_matrix(evaluation: Evaluation, correct: dict[str, int], places: Places) -> str:
    if not evaluation.confusions:
        return "<p>The best label is right for every text that has one.</p>"
    counts = Counter({(each.true, each.predicted): each.count for each in evaluation.confusions})
    totals = Counter(dict.fromkeys(correct, 0))
    for (true, predicted), count in counts.items():
        totals[true] += count
        totals[predicted] += count
    chosen = set(sorted(totals, key=lambda name: (-totals[name], name))[:MATRIX_LABELS])
    shown = {pair: count for pair, count in counts.items() if chosen.issuperset(pair)}
    # In the order of the commonest confusions, which puts each label beside its partner.
    names = list(dict.fromkeys([name for pair in shown for name in pair] + sorted(chosen)))
    largest = max(shown.values(), default=1)

    def cell(true: str, predicted: str) -> str:
        if true == predicted:
            return f'<td class="right">{correct.get(true, 0):,}</td>'
        if not (count := counts[true, predicted]):
            return "<td></td>"
        look = f'class="wrong" style="--strength:{count / largest:.2f}"'
        return f'<td {look} title="{safe(true)} taken for {safe(predicted)}">{count:,}</td>'

    note = "Each row is a true label, and each column the model's best label."
    if len(names) < len(totals):
        note += (
            f" These are the {len(names)} most confused labels, counting both ways. Among them "
            f"are {sum(shown.values()):,} of the {counts.total():,} confusions."
        )
    legend = (
        '<p class="legend"><span><span class="key right">n</span> right, on the diagonal</span> '
        '<span><span class="key wrong" style="--strength:0">1</span> to '
        f'<span class="key wrong" style="--strength:1">{largest:,}</span> wrong</span></p>'
    )
    header = "".join(f'<th scope="col">{label_name(name)}</th>' for name in names)
    rows = "".join(
        f'<tr><th scope="row">{label_link(true, places)}</th>'
        f"{''.join(cell(true, other) for other in names)}</tr>\n"
        for true in names
    )
    table = (
        f'<table class="matrix"><thead><tr><td></td>{header}</tr></thead>'
        f"<tbody>{rows}</tbody></table>"
    )
    return f'<p class="note">{note}</p>{legend}{scrolling("Confusion matrix", table)}'
