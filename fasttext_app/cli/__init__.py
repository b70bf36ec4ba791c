"""The `fasttext-app` command. Commands parse, call the library and print; only they exit."""

import gc
import os
import signal
import sys
from collections.abc import Callable

import typer

from fasttext_app.cli import (
    check,
    classic,
    compress,
    console,
    embed,
    evaluate,
    explain,
    export,
    info,
    predict,
    prepare,
    score,
    serve,
    train,
    tune,
)
from fasttext_app.errors import UserError

app = typer.Typer(
    help="Train a text classifier in seconds, and label text with it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Train": (train.train, tune.tune, check.check, prepare.prepare),
    "Understand": (evaluate.evaluate, explain.explain, info.info),
    "Use": (predict.predict, score.score, serve.serve, embed.embed),
    "Convert": (compress.compress, export.export),
}
for panel, commands in PANELS.items():
    for command in commands:
        kind = score.Command if command is score.score else None
        app.command(rich_help_panel=panel, cls=kind)(command)
app.command(rich_help_panel="Convert", context_settings=classic.CONTEXT)(classic.classic)


def main() -> None:
    # Imports make so many objects that the default collector would slow start-up,
    # and OpenBLAS's idle threads spin on the cores that the kernels need.
    gc.set_threshold(1_000_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Clears any draft.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    console.show_notices()
    try:
        app(prog_name="fasttext-app")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower --dim or --buckets, or use less data.")
    finally:
        gc.freeze()  # Spares a last collection on the way out.
