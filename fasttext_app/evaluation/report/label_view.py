"""The data from which the page's script draws the table of labels, and each label's errors."""

from fasttext_app.errors import printable
from fasttext_app.evaluation.label_errors import (
    LONGEST_EXAMPLE,
    MAX_LISTED,
    MAX_PARTNERS,
    NO_LABEL,
    RIGHT_LABELS,
    LabelErrors,
)
from fasttext_app.evaluation.metrics import BrokenText, Evaluation
from fasttext_app.evaluation.report.markup import FileNames, Places, script_data
from fasttext_app.model.classifier import Classifier

MAX_CHARACTERS = 3_000_000  # The limit for all the examples together.


def label_data(
    model: Classifier,
    evaluation: Evaluation,
    errors: LabelErrors,
    places: Places,
    file_names: FileNames,
) -> str:
    """JSON for a script element. It has rows of values, which keeps it small."""
    scores = evaluation.leading_labels()
    numbers = {name: number for number, name in enumerate(errors.names)}
    place_of = {numbers[name]: place for name, place in places.items()}
    place_of |= {NO_LABEL: NO_LABEL, RIGHT_LABELS: RIGHT_LABELS}
    thresholds = None if scores is evaluation.labels else model.thresholds
    length = min(LONGEST_EXAMPLE, MAX_CHARACTERS // max(1, len(errors.examples)))
    rows = {row: place for place, row in enumerate(errors.examples)}
    files = list(dict.fromkeys(each.origin for each in errors.examples.values()))
    file_places = {origin: place for place, origin in enumerate(files)}

    def label(name: str) -> list[object]:
        number = numbers[name]
        is_known = number < len(model.labels)
        counts = scores[name].support, errors.missed[number], errors.wrong[number]
        if thresholds is None or not is_known:
            return [printable(name), *counts, int(is_known)]
        return [printable(name), *counts, 1, round(float(thresholds[number]), 6)]

    def broken(each: BrokenText) -> list[object]:
        answers = (list(map(printable, names)) for names in (each.labels, each.old, each.new))
        return [printable(each.text), *answers, printable(file_names.of(each.file, each.line))]

    against = evaluation.against
    changes = [*against.better, *against.worse] if against else []
    data = {
        "labels": list(map(label, places)),
        "pairs": [
            [place_of[true], place_of[given], texts, [rows[row] for row in examples]]
            for true, given, texts, examples in errors.pairs
        ],
        "examples": [
            [
                printable(each.text[:length]) + ("…" if len(each.text) > length else ""),
                [place_of[number] for number in each.true],
                [place_of[number] for number in each.given],
                [round(probability, 3) for probability in each.probabilities],
                file_places[each.origin],
                each.line,
            ]
            for each in errors.examples.values()
        ],
        "changes": [
            [places[it.label], it.old, it.fixed, it.broken, list(map(broken, it.broken_texts))]
            for it in changes
        ],
        "files": [printable(file_names.of(origin)) for origin in files],
        "noLabel": NO_LABEL,
        "maxPartners": MAX_PARTNERS,
        "maxListed": MAX_LISTED,
    }
    return script_data(data)
