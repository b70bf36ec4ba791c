import signal
import sys
from typing import Annotated

from typer import Option

from fasttext_app.cli import options


def serve(
    model: options.ModelFile,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    allow_host: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Also answer requests for this host name, such as a proxy's or *.example.com. "
            "Repeatable.",
        ),
    ] = None,
    clean: options.Clean = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
) -> None:
    """Answer over HTTP, with a page for trying the model in a browser."""
    from fasttext_app.api import load
    from fasttext_app.serving.server import serve, snapshot

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # For a server, this is a normal end.
    sys.setswitchinterval(0.0002)  # How long a thread may hold up the event loop at a time.
    loaded, checksum = snapshot(model, lambda path: load(path, verify=verify, clean=clean))
    serve(loaded, host, port, threads, _announce, checksum, allow_host or ())


def _announce(url: str) -> None:
    print(f"Serving on {url}", flush=True)
