"""A model behind HTTP. It needs the `serve` extra."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from fasttext_app.api.arguments import is_path
from fasttext_app.api.model import Model, load
from fasttext_app.errors import UserError, checked, listed, option, require, wrong_type
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.storage.files import PathLike


def serve(
    model: Model | PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_host: str | Sequence[str] | None = None,
    clean: str | Sequence[str] | None = None,
    threads: int | None = None,
    verify: bool = True,
    ready: Callable[[str], None] | None = None,
) -> None:
    """Answer over HTTP until SIGTERM or Ctrl-C, with a page for trying the model in a browser.

    Args:
        model: A model, or its path or URL. It is copied into memory, so its file may then change.
        host: The address to listen on. "0.0.0.0" lets other machines in.
        port: 0 takes any free port.
        allow_host: Also answer requests for these host names, such as a proxy's.
        clean, verify: As for `load`.
        ready: Is called with the server's URL, once that is listening.

    Example:
        >>> serve("model.safetensors", port=8080, ready=print)
    """
    allowed = checked_address(host, port, allow_host, ready)
    from fasttext_app.serving import server

    if isinstance(model, Model):
        cleaners = listed("clean", clean, str, "names")
        copy = server.in_private_memory(Model(model._classifier.cleaning(cleaners)))
        checksum = None
    elif is_path(model):
        with model_on_disk(model) as path:
            copy, checksum = server.snapshot(path, lambda it: load(it, verify=verify, clean=clean))
    else:
        raise wrong_type("model", "a model, a path or a URL", model)
    server.run(copy, host, port, threads, ready or (lambda url: None), checksum, allowed)


def checked_address(host: object, port: Any, allow_host: object, ready: object) -> list[str]:
    """Check the arguments that every server takes, and its packages. Return the allowed hosts."""
    require("fastapi", "Serving", extra="serve")
    require("uvicorn", "Serving", extra="serve")
    checked("host", host, str, "a string")
    if not 0 <= checked("port", port, Integral, "a whole number") <= 65535:
        raise UserError(f"{option('port')} must be from 0 to 65535, not {port}.")
    checked("ready", ready, Callable | None, "a function")
    return listed("allow_host", allow_host, str, "host names")
