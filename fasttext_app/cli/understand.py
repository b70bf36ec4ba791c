"""The commands that show what a model does: evaluate, explain and info."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import fasttext_app
from fasttext_app.cli import console, groups, options
from fasttext_app.errors import UserError


@groups.takes(reading=groups.EXAMPLES)
def evaluate(
    model: options.ModelFile,
    inputs: options.Labelled,
    k: Annotated[int | None, options.K] = None,
    threshold: Annotated[float | None, options.THRESHOLD] = None,
    precision: Annotated[
        float | None, Option(metavar="P", help="Score the answers of predict --precision.")
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Also give the scores for each value of this column."),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="OLD",
            help="Show what got better and worse since this model.",
        ),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with plots and mistakes.")
    ] = None,
    as_json: options.Json = False,
    clean: options.Clean = None,
    device: options.Device = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Show where a model is wrong on labelled text, or whether other text has drifted."""
    from fasttext_app.cli import display

    new = fasttext_app.load(model, verify=verify, device=device, clean=clean)
    old = fasttext_app.load(against, verify=verify, device=device, clean=clean) if against else None
    evaluation = new.evaluate(
        list(map(options.InputName, inputs)),
        k=k,
        threshold=threshold,
        precision=precision,
        by=by,
        report=report,
        against=old,
        threads=threads,
        **reading,
    )
    with console.results():
        if as_json:
            print(json.dumps(evaluation.to_dict()))
        else:
            display.print_evaluation(evaluation)


def explain(
    model: options.ModelFile,
    text: Annotated[str | None, Option(help="A text whose label to explain.")] = None,
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="One field of a row to explain. Repeat it for the rest."),
    ] = None,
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

    loaded = fasttext_app.load(model, verify=verify, clean=clean)
    if field and (text is not None or not all("=" in pair for pair in field)):
        raise UserError("Give --text, or else --field NAME=VALUE for each field.")
    example = dict(pair.split("=", 1) for pair in field) if field else text
    if example is not None:
        explanation = loaded.explain(example, label)
        with console.results():
            if as_json:
                print(json.dumps(asdict(explanation)))
            else:
                display.print_explanation(explanation)
        return
    if label is None and len(loaded.labels) > 1:
        raise UserError("Say what to explain: --text, --label or both.")
    words = loaded.strongest_words(label, top)
    subject = label or (loaded.labels or ["value"])[0]
    with console.results():
        if as_json:
            rows = [{"text": word, "contribution": value} for word, value in words]
            print(json.dumps({"label": subject, "words": rows}))
        else:
            display.print_words(subject, words)


def info(
    model: options.ModelFile,
    verify: options.Verify = True,
    as_json: options.Json = False,
) -> None:
    """Show a model's labels, held-out score, data, sizes and settings."""
    details = fasttext_app.load(model, verify=verify).info()
    if as_json:
        print(json.dumps(details))
        return
    from fasttext_app.evaluation.tables import model_table

    size = f"{details['file']['bytes'] / 1e6:.1f} MB"
    if verify:
        size += (
            ", weights finite" if details["file"]["format"] == "fasttext" else ", checksum correct"
        )
    console.print_table([("size", size), *model_table(details).rows], "left", "left")
