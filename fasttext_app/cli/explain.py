import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, options
from fasttext_app.errors import UserError


def explain(
    model: options.ModelFile,
    text: Annotated[str | None, Option(help="A text whose label to explain.")] = None,
    label: Annotated[
        str | None, Option(help="The label to explain. Alone, it lists the label's words.")
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many words to list for a label.")] = 20,
    clean: options.Clean = None,
    as_json: options.Json = False,
    verify: options.Verify = True,
) -> None:
    """Show each word's share of a text's score, or the words that speak most for a label."""
    from fasttext_app.cli import display
    from fasttext_app.evaluation.explain import explain, strongest_words
    from fasttext_app.model.loading import load_classifier

    classifier = load_classifier(model, verify, clean=clean)
    if text is None and len(classifier.labels) == 1:
        label = label or classifier.labels[0]  # There is no other output to choose.
    if text is None and label is None:
        raise UserError("Say what to explain: --text, --label or both.")
    with console.results(None):
        if text is not None and as_json:
            print(json.dumps(asdict(explain(classifier, text, label))))
        elif text is not None:
            display.print_explanation(explain(classifier, text, label))
        elif label is not None and as_json:
            words = strongest_words(classifier, label, top)
            rows = [{"text": word, "contribution": value} for word, value in words]
            print(json.dumps({"label": label, "words": rows}))
        elif label is not None:
            display.print_words(label, strongest_words(classifier, label, top))
