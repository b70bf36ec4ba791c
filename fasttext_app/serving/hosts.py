"""Refusing requests for other host names, which is the defence against DNS rebinding.

A web page can point its own name at this machine, and its scripts may then read the answers. The
browser still sends that name as the `Host`.
"""

import ipaddress
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fasttext_app.errors import UserError, option

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.*-]+))(?::\d*)?")


class HostCheck:
    """Passes on requests for loopback, for the server's own address, and for the allowed names."""

    def __init__(self, app: ASGIApp, own_name: str, allowed: Sequence[str]) -> None:
        self._app = app
        detail = (
            f"This server does not answer for that Host. Start it with {option(allow_host='NAME')}."
        )
        self._refusal = JSONResponse({"detail": detail}, 400)
        self._patterns = ["localhost", own_name.lower()]
        for host in allowed:
            name = _name_in(host)
            if not name:
                raise UserError(
                    f"{option('allow_host')} takes a host name such as api.example.com, not "
                    f"{host!r}."
                )
            self._patterns.append(name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = Headers(scope=scope).get("host")
        # Only HTTP/1.0 may leave the header out. Health checks do, but no browser does.
        if host is None or self._allows(_name_in(host), scope["server"][0]):
            await self._app(scope, receive, send)
        else:
            await self._refusal(scope, receive, send)

    def _allows(self, name: str, own_address: str) -> bool:
        if name == own_address or any(fnmatchcase(name, each) for each in self._patterns):
            return True
        try:
            return ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


def _name_in(host: str) -> str:
    """The name or address, without a port or a final dot. It is empty if `host` is malformed."""
    match = _HOST.fullmatch(host.lower())
    if not match:
        return ""
    return (match["ipv6"] or match["name"]).removesuffix(".")
