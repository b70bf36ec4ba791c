"""The commands that make one model file from another: compress and export."""

from pathlib import Path
from typing import Annotated

from typer import Option

import fasttext_app
from fasttext_app.cli import groups, options


@groups.takes(reading=groups.EXAMPLES)
def compress(
    model: options.ModelFile,
    out: options.NewModel,
    size: Annotated[
        str | None,
        Option("--size", metavar="SIZE", help="The most that the file may take, such as 1MB."),
    ] = None,
    valid: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="Labelled text, to compare and calibrate on. Repeatable."),
    ] = None,
    max_loss: Annotated[
        float,
        Option(metavar="POINTS", help="Refuse to lose more accuracy than this, out of 100."),
    ] = 5.0,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Make a model small, by folding, pruning and quantising it."""
    from fasttext_app.cli import display

    loaded = fasttext_app.load(model, verify=verify)
    small = loaded.compress(size, valid or None, max_loss, out=out, threads=threads, **reading)
    assert small.compression
    display.print_compression(small.compression)


def export(
    model: options.ModelFile,
    out: Annotated[
        Path,
        Option(
            metavar="FILE",
            help="Ends with .safetensors (our format), .onnx, .bin (fastText's) or .vec (word "
            "vectors).",
        ),
    ],
    threads: options.Threads = None,
    verify: options.Verify = True,
) -> None:
    """Convert a model to ONNX, or to or from fastText's format, or write its word vectors."""
    fasttext_app.load(model, verify=verify).export(out, threads=threads)
