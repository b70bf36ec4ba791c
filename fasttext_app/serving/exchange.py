"""One request, from its body to the last byte of its answer, within the server's quotas."""

import asyncio
import codecs
import json
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Generic, TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from fasttext_app.errors import UserError
from fasttext_app.serving.limits import (
    READING_SECONDS,
    SMALL_BYTES,
    Quotas,
    check_size,
    check_value_count,
)
from fasttext_app.serving.schemas import MAX_BODY_BYTES, RequestBody

JSON = "application/json"

Body = TypeVar("Body", bound=RequestBody)


class Endpoint(Generic[Body]):
    """`handle` gives the answer's JSON, in parts. It runs in `pool` unless the body `is_quick`."""

    def __init__(
        self,
        schema: type[Body],
        handle: Callable[[Body], list[bytes]],
        pool: Executor,
        quotas: Quotas,
        is_quick: Callable[[Body], bool] = lambda _: False,
        has_rows: bool = False,
    ) -> None:
        self._schema = schema
        self._handle = handle
        self._pool = pool
        self._quotas = quotas
        self._is_quick = is_quick
        self._has_rows = has_rows

    async def respond(self, request: Request) -> Response:
        chunks = request.stream()
        try:
            with ExitStack() as held:
                held.enter_context(self._quotas.requests.share(1))
                return _Answer(await self._answer(request, chunks, held), held.pop_all())
        except HTTPException as error:
            return _Refusal(error, chunks)

    async def _answer(
        self, request: Request, chunks: AsyncIterator[bytes], held: ExitStack
    ) -> list[bytes]:
        """A large body waits for its thread unparsed, which takes least memory."""
        async with self._body(request, chunks) as content:
            if len(content) <= SMALL_BYTES and self._is_quick(body := self._parse(content)):
                parts = self._handle(body)
                held.enter_context(self._quotas.bytes_out.share(sum(map(len, parts))))
                return parts
            return await asyncio.wrap_future(self._pool.submit(self._work, content, held))

    @asynccontextmanager
    async def _body(
        self, request: Request, chunks: AsyncIterator[bytes]
    ) -> AsyncIterator[bytearray]:
        declared = int(request.headers.get("content-length", 0))
        check_size(declared)
        content = bytearray()
        with ExitStack() as held:
            held.callback(content.clear)  # An error's traceback would keep it.
            held.enter_context(self._quotas.bytes_in.share(declared))
            try:
                async for chunk in chunks:
                    content += chunk
                    check_size(len(content))
                    if len(content) > max(declared, SMALL_BYTES):  # A chunked body has no length.
                        declared = MAX_BODY_BYTES
                        held.enter_context(self._quotas.bytes_in.share(declared))
            except ClientDisconnect:
                raise UserError("The body was cut short. Send it again.") from None
            yield content

    def _work(self, content: bytearray, held: ExitStack) -> list[bytes]:
        """The quota is checked first, so that finished work is never thrown away."""
        self._quotas.bytes_out.check(READING_SECONDS)
        body = self._parse(content)
        content.clear()
        parts = self._handle(body)
        held.enter_context(self._quotas.bytes_out.share(sum(map(len, parts)), checked=True))
        return parts

    def _parse(self, content: bytearray) -> Body:
        """Read the body as JSON, whatever its `Content-Type`.

        FastAPI's parser accepts lone surrogates, and quotes the whole input in its errors.
        """
        if content.startswith(codecs.BOM_UTF8):
            del content[: len(codecs.BOM_UTF8)]
        check_value_count(content, self._has_rows)
        try:
            return self._schema.model_validate_json(content)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
        place = [str(step) for step in first["loc"]]
        field = ".".join([*place[:1], *(step for step in place[1:] if step != "text")]) or "body"
        sample = json.dumps(self._schema.model_json_schema()["examples"][0])
        raise UserError(f"{field:.100}: {first['msg']}. Send UTF-8 JSON such as {sample}.")


class _Answer(Response):
    """Keeps its shares of the quotas until the client has taken it, or has gone."""

    def __init__(self, parts: list[bytes], held: ExitStack) -> None:
        super().__init__(headers={"content-length": str(sum(map(len, parts)))}, media_type=JSON)
        self._parts = parts
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            for number, part in enumerate(self._parts, 1):
                more = number < len(self._parts)
                await send({"type": "http.response.body", "body": part, "more_body": more})


class _Refusal(JSONResponse):
    """Is sent at once, but ends only when the rest of the request has been read and dropped.

    If the connection closed sooner, a client that is still sending would see a broken pipe.
    """

    def __init__(self, error: HTTPException, rest: AsyncIterator[bytes]) -> None:
        super().__init__({"detail": error.detail}, error.status_code, error.headers)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = self.status_code
        headers = self.raw_headers
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(ClientDisconnect):
            async for _ in self._rest:
                pass
        await send({"type": "http.response.body"})
