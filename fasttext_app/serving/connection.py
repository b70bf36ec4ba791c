"""uvicorn's HTTP connection, with the limits on slow clients and on buffers that it lacks.

No public option times out headers or an unread answer, sets a least rate, or makes room for a new
connection. This subclass uses uvicorn's internals, so `pyproject.toml` caps uvicorn's version.
"""

import asyncio
import json
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 2000
CLIENT_SECONDS = 20.0
CLIENT_BYTES_PER_SECOND = 100_000
_CHUNK_BYTES = 2**16
_LARGEST_READ = 2**21
_CHECKS_PER_TIMEOUT = 20


class Connection(H11Protocol, asyncio.BufferedProtocol):
    """Cuts off a client that stalls, or that stays under `CLIENT_BYTES_PER_SECOND`.

    A client has `CLIENT_SECONDS` of credit. Time that the server spends waiting for it uses the
    credit up, and each byte that it sends or reads earns some back.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._app = self.app
        self.app = self._run
        self._received = 0  # Of the current body.
        self._seconds_left = CLIENT_SECONDS
        self._timer = self.loop.call_later(CLIENT_SECONDS / _CHECKS_PER_TIMEOUT, self._check)
        if len(self.connections) > MAX_CONNECTIONS:
            self._make_room()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        del self.app  # It is a reference cycle, which would keep the buffers.
        super().connection_lost(error)

    def get_buffer(self, _: int) -> bytearray:
        """Reads are small, since any client may fill one. They grow for a body that was let in."""
        if not self._is_receiving():
            self._received = 0
        self._buffer = bytearray(min(max(self._received, _CHUNK_BYTES), _LARGEST_READ))
        return self._buffer

    def buffer_updated(self, size: int) -> None:
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer
        self._received += size
        self._earn(size)
        self.data_received(data)

    async def _run(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_in_chunks(message: dict[str, Any]) -> None:
            """`send` copies all that it is given, and waits for the client only before that."""
            body = message.get("body", b"")
            start = 0
            while len(body) - start > _CHUNK_BYTES:
                await send(
                    message | {"body": body[start : start + _CHUNK_BYTES], "more_body": True}
                )
                self._earn(_CHUNK_BYTES)
                start += _CHUNK_BYTES
            await send(message | {"body": body[start:]} if start else message)
            self._earn(len(body) - start)
            if not message.get("more_body"):  # An answer has begun or ended.
                self._seconds_left = CLIENT_SECONDS

        await self._app(scope, receive, send_in_chunks)

    def _earn(self, size: int) -> None:
        self._seconds_left = min(
            self._seconds_left + size / CLIENT_BYTES_PER_SECOND, CLIENT_SECONDS
        )

    def _check(self) -> None:
        interval = CLIENT_SECONDS / _CHECKS_PER_TIMEOUT
        if not self._is_working():
            self._seconds_left -= interval
        if self._seconds_left > 0:
            self._timer = self.loop.call_later(interval, self._check)
        else:
            self._cut_off()

    def _is_receiving(self) -> bool:
        return self.conn.our_state is h11.SEND_RESPONSE and self.conn.their_state is h11.SEND_BODY

    def _is_working(self) -> bool:
        """Whether the client is waiting for the server, and not the server for the client."""
        return (
            self.conn.our_state is h11.SEND_RESPONSE
            and self.conn.their_state is not h11.SEND_BODY
            and not self.transport.get_write_buffer_size()
        )

    def _make_room(self) -> None:
        """Close the connection that is nearest to timing out, so that `/health` gets through."""
        others = [
            each
            for each in self.connections
            if isinstance(each, Connection) and each is not self and not each.transport.is_closing()
        ]
        if len(others) >= MAX_CONNECTIONS:
            min(others, key=lambda each: (each._is_working(), each._seconds_left))._cut_off()

    def _cut_off(self) -> None:
        if self._is_receiving():
            body = json.dumps({"detail": "The body came too slowly. Send it again."}).encode()
            self.transport.write(
                b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\n"
                b"connection: close\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
            )
        self.transport.abort()  # `close` would wait for the client to read what is buffered.
