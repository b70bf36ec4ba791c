from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.errors import UserError
from fasttext_app.storage.outputs import check_outputs, readers_of
from fasttext_app.storage.permissions import EVERYONE


@groups.takes(reading=groups.TEXTS)
def predict(
    model: options.ModelFile,
    inputs: options.Texts = None,
    text: Annotated[list[str] | None, Option(help="A text to label. Repeatable.")] = None,
    k: Annotated[int | None, options.K] = None,
    threshold: Annotated[float | None, options.THRESHOLD] = None,
    precision: Annotated[
        float | None,
        Option(metavar="P", help="Answer only where held-out examples reached this precision."),
    ] = None,
    label: Annotated[
        list[str] | None, Option(help="Choose only among these labels. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="tsv, csv, jsonl or parquet. By default the extension of --out, or tsv.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this column to the output. Repeatable."),
    ] = None,
    clean: options.Clean = None,
    device: options.Device = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Label texts: one row of labels and probabilities for each row of input."""
    from fasttext_app.api import load
    from fasttext_app.api.arguments import reading_of
    from fasttext_app.io.inputs import read_texts
    from fasttext_app.io.memory import read_memory
    from fasttext_app.io.outputs import output_format
    from fasttext_app.io.prediction_files import predictions_kind
    from fasttext_app.model.predictor import Predictor

    if text and (inputs or keep):
        raise UserError("--text takes the place of input files and their columns. Give one.")
    inputs = inputs or ["-"]
    check_outputs([out], [model, *inputs])
    form = output_format(form, out)
    classifier = load(model, verify=verify, device=device, clean=clean)._classifier
    predictions_kind(classifier.labels, keep).check(out)
    how = reading_of({**reading, "keep": keep}, classifier.text_columns)
    batches = read_memory(text) if text else read_texts(inputs, how)
    predictor = Predictor(classifier, k, threshold, precision, label or ())
    readers = readers_of(inputs) if out and not text else EVERYONE
    with console.results(out, readers) as stream:
        predictor.write(batches, stream, form, threads)
