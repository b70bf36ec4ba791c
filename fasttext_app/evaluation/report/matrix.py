"""The report's confusion matrix."""

from collections import Counter

from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.evaluation.report.markup import Places, label_link, label_name, safe, scrolling

MATRIX_LABELS = 30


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
