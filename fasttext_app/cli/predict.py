from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fasttext_app.cli import console, options
from fasttext_app.errors import UserError
from fasttext_app.files import check_writable


def predict(
    model: options.ModelFile,
    inputs: Annotated[
        list[Path] | None,
        Argument(metavar="[INPUT...]", help="Files with a text a line. By default standard input."),
    ] = None,
    text: Annotated[list[str] | None, Option(help="A text to label. May be repeated.")] = None,
    k: options.K = 1,
    threshold: options.Threshold = 0.0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
    form: Annotated[
        str | None,
        Option("--format", metavar="tsv|jsonl", help="By default --out's extension, or tsv."),
    ] = None,
    threads: options.Threads = None,
) -> None:
    """Label texts: one row of labels and probabilities for each row of input."""
    from fasttext_app.loading import load_classifier
    from fasttext_app.model.stream import write_predictions
    from fasttext_app.sources.inputs import read_texts
    from fasttext_app.sources.memory import read_memory

    if text and inputs:
        raise UserError("Give input files or --text, not both.")
    if out:
        check_writable(out, [model, *(inputs or [])])
    form = form or ("jsonl" if out and out.suffix.lower() == ".jsonl" else "tsv")
    batches = read_memory(text) if text else read_texts(inputs or [Path("-")])
    classifier = load_classifier(model)
    with console.results(out) as stream:
        write_predictions(classifier, batches, stream, form, k, threshold, threads)
