"""Runs the app under uvicorn, with a copy of the model that no longer depends on its file."""

import asyncio
import gc
import hashlib
import ipaddress
import logging
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import uvicorn
from starlette.types import ASGIApp

from fasttext_app.api import Model
from fasttext_app.errors import UserError, option
from fasttext_app.model import file
from fasttext_app.native.threads import thread_count
from fasttext_app.serving.app import create_app
from fasttext_app.serving.connection import MAX_CONNECTIONS, Connection
from fasttext_app.serving.hosts import HostCheck

GRACE_SECONDS = 25  # Kubernetes kills a pod 30 seconds after SIGTERM.
_SWITCH_SECONDS = 0.0002  # How long a thread may hold up the event loop at a time.


def run(
    model: Model,
    host: str,
    port: int,
    threads: int | None,
    ready: Callable[[str], None],
    checksum: str | None = None,
    allowed_hosts: Sequence[str] = (),
) -> None:
    """On loopback, or with `allowed_hosts`, a request for any other host name is refused."""
    with listen(host, port) as listener, ThreadPoolExecutor(thread_count(threads)) as pool:
        app: ASGIApp = create_app(model, pool, checksum)
        if allowed_hosts or ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            app = HostCheck(app, host, allowed_hosts)
        run_app(app, listener, ready)


def run_app(app: ASGIApp, listener: socket.socket, ready: Callable[[str], None]) -> None:
    """Call `ready` with the URL. Serve until SIGTERM or SIGINT, and finish open requests."""
    logging.getLogger("uvicorn.error").addFilter(_is_not_a_cancellation)
    _allow_open_files(4 * MAX_CONNECTIONS)  # A burst is accepted before any is closed.
    config = uvicorn.Config(
        app,
        loop="asyncio",  # uvloop would bypass `Connection`'s count of the bytes received.
        http=Connection,
        ws="none",
        lifespan="off",
        access_log=False,
        log_level="warning",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    gc.freeze()  # Or each full collection would stop all requests to visit the libraries.
    ready(_url(listener))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        uvicorn.Server(config).run([listener])
    finally:
        sys.setswitchinterval(interval)


def snapshot(path: Path, load: Callable[[Path], Model]) -> tuple[Model, str]:
    """The model in private memory, and its file's SHA-256.

    A mapped model would change when its file is overwritten, and end the process if that shrinks.
    """
    try:
        before = _version(path)
        model = in_private_memory(load(path))
        with path.open("rb") as stream:
            checksum = hashlib.file_digest(stream, "sha256").hexdigest()
        if _version(path) != before:
            raise UserError(f"{path} changed while it was loading. Start again when it is whole.")
    except OSError as error:
        raise UserError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    return model, checksum


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def in_private_memory(original: Model) -> Model:
    """A folded model's wide tables serve no route. They become zeros, which take no memory."""
    model = original._classifier
    description, arrays = file.pack(model)
    for name, array in arrays.items():
        is_unused = model.folded and name.startswith("table.") and not model.code_bits
        arrays[name] = np.zeros(array.shape, array.dtype) if is_unused else array.copy()
    copy = file.unpack(description, arrays).cleaning(model.encoder.cleaners)
    parts = ("encoder", "tfidf", "tables", "head", "folded")
    return Model(replace(model, **{name: getattr(copy, name) for name in parts}))


def _allow_open_files(count: int) -> None:
    """The usual soft limit is 1,024, or 256 on macOS. At that limit `/health` would not answer."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host!r}, port {port}: {error}. {option('host')} must be an "
            f"address of this machine, and {option('port')} a free port, or 0 for any."
        ) from error
    # Nagle's algorithm would delay each response by 40 ms. asyncio leaves it on for this socket.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    """uvicorn logs how many requests it cancelled at shutdown. Hide the traceback of each."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)
