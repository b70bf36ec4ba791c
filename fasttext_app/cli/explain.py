import json
import os
import sys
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
    as_json: options.Json = False,
) -> None:
    """Show each word's share of a text's score, or the words that speak most for a label."""
    from fasttext_app.evaluation.explain import explain, strongest_words
    from fasttext_app.evaluation.terminal import explanation_text, words_text
    from fasttext_app.loading import load_classifier

    if text is not None:
        found = explain(load_classifier(model), text, label)
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        shown = json.dumps(asdict(found)) if as_json else explanation_text(found, colour)
    elif label is not None:
        words = strongest_words(load_classifier(model), label, top)
        rows = [{"text": word, "contribution": contribution} for word, contribution in words]
        shown = json.dumps({"label": label, "words": rows}) if as_json else words_text(label, words)
    else:
        raise UserError("Say what to explain: --text, --label or both.")
    with console.results(None) as stream:
        stream.write(f"{shown}\n".encode())
