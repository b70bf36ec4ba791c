"""The `fasttext-app` command. Commands parse, call the library and print; only they exit."""

import importlib
import os
import shlex
import signal
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

import fasttext_app
from fasttext_app.cli import console, groups, help, options
from fasttext_app.errors import MissingOptions, UserError, as_flags, package_name, printable

# Each command's panel in `--help`, and its module, which may have its own `Command` class.
COMMANDS = {
    "train": ("Train", "train"),
    "tune": ("Train", "train"),
    "check": ("Train", "train"),
    "prepare": ("Train", "train"),
    "suggest": ("Label", "label"),
    "label": ("Label", "label"),
    "evaluate": ("Understand", "understand"),
    "explain": ("Understand", "understand"),
    "info": ("Understand", "understand"),
    "predict": ("Use", "use"),
    "score": ("Use", "score"),
    "serve": ("Use", "use"),
    "embed": ("Use", "use"),
    "compile": ("Use", "use"),
    "compress": ("Convert", "convert"),
    "export": ("Convert", "convert"),
    "classic": ("Convert", "classic"),
}


def main() -> None:
    """Run the command line, and exit."""
    words = sys.argv[1:]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on our cores.
    # Exit by an exception, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    console.configure_logging()
    named = [word for word in words[:1] if word in COMMANDS]  # Typer is slow to build each.
    try:
        application(named or COMMANDS)(prog_name="fasttext-app")
    except MissingOptions as error:
        command = printable(shlex.join(["fasttext-app", *words]))
        sys.exit(f"Error: {error} The command is:\n  {command} {as_flags(**error.options)}")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower --dim or --buckets, or use less data.")


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Train a text classifier in seconds, and label text with it.",
        cls=help.Program,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_flags_before_the_command)
    for name in names:
        panel, home = COMMANDS[name]
        module = importlib.import_module(f"fasttext_app.cli.{home}")
        parser = getattr(module, "Command", options.Command)
        register = app.command(name, rich_help_panel=panel, cls=parser)
        register(groups.takes(common={"quiet": options.Quiet})(getattr(module, name)))
    return app


def __getattr__(name: str) -> typer.Typer:
    """`app` has every command. It is made on demand, because `main` needs only one."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return application()


def _print_version(given: bool) -> None:
    if given:
        print(package_name(), fasttext_app.__version__)
        raise typer.Exit


def _flags_before_the_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    quiet: options.Quiet = None,
) -> None:
    """These flags act through their callbacks."""
