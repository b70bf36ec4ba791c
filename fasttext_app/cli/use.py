"""The commands that put a model to work: predict, serve, embed and compile."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import fasttext_app
from fasttext_app.cli import console, groups, options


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
    out: options.OutputFile = None,
    format: options.OutputFormat = None,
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
    if not (text or inputs):
        inputs = ["-"]
    loaded = fasttext_app.load(model, verify=verify, device=device, clean=clean)
    with console.results() as stream:
        loaded.predict_file(
            inputs or None,
            out=out or stream,
            text=text or None,
            format=format,
            keep=keep,
            k=k,
            threshold=threshold,
            precision=precision,
            label=label or None,
            threads=threads,
            **reading,
        )


def serve(
    model: options.ModelFile,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    allow_host: options.AllowHost = None,
    clean: options.Clean = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
) -> None:
    """Answer over HTTP, with a page for trying the model in a browser."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # For a server, this is a normal end.
    fasttext_app.serve(
        model,
        host=host,
        port=port,
        allow_host=allow_host,
        clean=clean,
        threads=threads,
        verify=verify,
        ready=lambda url: print(f"Serving on {url}", flush=True),
    )


@groups.takes(reading=groups.TEXTS)
def embed(
    model: options.ModelFile,
    out: Annotated[Path, Option(metavar="FILE", help="The .npy or .parquet file to write.")],
    inputs: options.Texts = None,
    clean: options.Clean = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Write a vector for each row of input, in order."""
    loaded = fasttext_app.load(model, verify=verify, clean=clean)
    loaded.embed_file(inputs or ["-"], out=out, threads=threads, **reading)


def compile(
    portable: Annotated[
        bool,
        Option("--portable", help="For any processor of this architecture, as an image needs."),
    ] = False,
) -> None:
    """Compile every CPU kernel now, so that no later command has to."""
    fasttext_app.compile_kernels(portable)
