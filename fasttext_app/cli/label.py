"""The commands that get labels for texts that have none: suggest and label."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fasttext_app
from fasttext_app.cli import console, groups, options

Pool = Annotated[
    list[str],
    Argument(
        metavar="POOL...",
        help="Files, folders, globs or URLs of texts, or - for standard input.",
        parser=options.InputName,
        show_default=False,
    ),
]
Labelled = Annotated[
    list[str] | None,
    Option(metavar="INPUT", help="Rows that have labels already. Repeatable."),
]
Teacher = Annotated[
    str | None,
    Option(metavar="MODEL", help="A model that knows which texts are alike, as `train` takes it."),
]
LabelNames = Annotated[
    Path | None,
    Option(metavar="FILE", help="The labels, one a line with an optional description."),
]


@groups.takes(reading=groups.EXAMPLES, settings=groups.CHOOSING)
def suggest(
    pool: Pool,
    labelled: Labelled = None,
    count: Annotated[int, Option(metavar="N", help="How many rows to write.")] = 40,
    out: options.OutputFile = None,
    format: options.OutputFormat = None,
    teacher: Teacher = None,
    label_names: LabelNames = None,
    loss: Annotated[
        str | None, options.setting("regression reads each label as a number.", "NAME", "Input")
    ] = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Write the rows that are most worth labelling next, with an empty label to fill in."""
    with console.results() as stream, console.progress_bar() as progress:
        fasttext_app.suggest(
            pool,
            labelled=labelled or None,
            count=count,
            out=out or stream,
            format=format,
            teacher=teacher,
            label_names=label_names,
            loss=loss,
            progress=progress,
            **reading,
            **settings,
        )


@groups.takes(reading=groups.EXAMPLES, settings=groups.CHOOSING)
def label(
    pool: Pool,
    out: Annotated[
        Path,
        Option(metavar="FILE", help="The answers' file. If it exists, the work carries on."),
    ],
    label_names: LabelNames = None,
    teacher: Teacher = None,
    labelled: Labelled = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    allow_host: options.AllowHost = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Label texts in a browser, while a model learns and chooses the next ones."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # For a server, this is a normal end.
    with console.progress_bar() as progress:
        fasttext_app.label(
            pool,
            out=out,
            labelled=labelled or None,
            label_names=label_names,
            teacher=teacher,
            host=host,
            port=port,
            allow_host=allow_host,
            progress=progress,
            ready=lambda url: print(f"Serving on {url}", flush=True),
            **reading,
            **settings,
        )
