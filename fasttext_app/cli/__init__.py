"""The `fasttext-app` command. Commands parse, call the library and print; only they exit."""

import gc
import os
import shlex
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import fasttext_app
from fasttext_app.cli import (
    classic,
    console,
    convert,
    groups,
    help,
    label,
    options,
    score,
    train,
    understand,
    use,
)
from fasttext_app.errors import MissingOptions, UserError, as_flags, package_name, printable

app = typer.Typer(
    help="Train a text classifier in seconds, and label text with it.",
    cls=help.Program,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Train": (train.train, train.tune, train.check, train.prepare),
    "Label": (label.suggest, label.label),
    "Understand": (understand.evaluate, understand.explain, understand.info),
    "Use": (use.predict, score.score, use.serve, use.embed, use.compile),
    "Convert": (convert.compress, convert.export, classic.classic),
}
_PARSERS: dict[object, type[options.Command]] = {
    score.score: score.ScoreCommand,
    classic.classic: classic.ClassicCommand,
}
for panel, commands in PANELS.items():
    for command in commands:
        parser = _PARSERS.get(command, options.Command)
        register = app.command(command.__name__, rich_help_panel=panel, cls=parser)
        register(groups.takes(common={"quiet": options.Quiet})(command))


def _print_version(given: bool) -> None:
    if given:
        print(package_name(), fasttext_app.__version__)
        raise typer.Exit


@app.callback()
def _flags_before_the_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    quiet: options.Quiet = None,
) -> None:
    """These flags act through their callbacks."""


def main() -> None:
    gc.set_threshold(1_000_000)  # Imports make many objects. Collecting them slows start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on our cores.
    # Exit by an exception, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    console.configure_logging()
    named = [it for it in app.registered_commands if [it.name] == sys.argv[1:2]]
    app.registered_commands = named or app.registered_commands  # Typer is slow to build each.
    try:
        app(prog_name="fasttext-app")
    except MissingOptions as error:
        command = printable(shlex.join(["fasttext-app", *sys.argv[1:]]))
        sys.exit(f"Error: {error} The command is:\n  {command} {as_flags(**error.options)}")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower --dim or --buckets, or use less data.")
    finally:
        gc.freeze()  # Skips the garbage collection at exit.
