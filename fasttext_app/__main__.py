"""The process of the `fasttext-app` command: what makes it start and end quickly."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def start() -> None:
    gc.set_threshold(1_000_000)  # Imports make many objects. Collecting them slows start-up.
    atexit.register(_end_at_once)  # The first to be registered is the last to run.
    succeeded = False
    try:
        _run()
    except SystemExit as ending:
        succeeded = not ending.code
        raise
    finally:
        if not succeeded:
            atexit.unregister(_end_at_once)


def _run() -> None:
    from fasttext_app.cli import main

    main()


# CPython maps memory for its frames 16 KB at a time, and unmaps it when they return. Imports
# crossed such an edge 1,800 times. Under a large frame, it maps one block with room for them all.
_run.__code__ = _run.__code__.replace(co_stacksize=2**14)


def _end_at_once() -> None:
    """Skip freeing each object and unloading each library. Threads and exit handlers are done."""
    with suppress(OSError):  # Python's own exit then reports it.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)


if __name__ == "__main__":
    start()
