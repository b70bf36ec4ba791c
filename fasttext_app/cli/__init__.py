"""The `fasttext-app` command. Commands parse, call the library and print; only they exit."""

import gc
import os
from typing import Any


def main() -> None:
    gc.set_threshold(1_000_000)  # Imports make many objects. Collecting them slows start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on our cores.
    from fasttext_app.cli.program import run

    try:
        run()
    finally:
        gc.freeze()  # Skips the garbage collection at exit.


def __getattr__(name: str) -> Any:
    """`app` is the Typer application with every command. `main` builds only the one that runs."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fasttext_app.cli.program import application

    return application()
