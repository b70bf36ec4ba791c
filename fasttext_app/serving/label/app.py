"""The labelling page's routes. Only the page itself may call them."""

from collections.abc import Callable
from concurrent.futures import Executor
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ConfigDict, Field

from fasttext_app.errors import UserError
from fasttext_app.io.outputs import to_json
from fasttext_app.labelling.session import Session
from fasttext_app.serving.exchange import JSON, Endpoint
from fasttext_app.serving.limits import Quotas
from fasttext_app.serving.schemas import RequestBody

_FILES = {"/": "page.html", "/page.css": "page.css", "/page.js": "page.js"}
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
}


class TabRequest(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"tab": "one"}]})

    tab: str = Field(max_length=100)


class AnswerRequest(TabRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"tab": "one", "id": "0" * 16, "labels": ["billing"]}]}
    )

    id: str = Field(pattern="^[0-9a-f]{16}$")
    labels: list[Annotated[str, Field(max_length=1000)]] | None = Field(max_length=1000)


def create_app(session: Session, pool: Executor) -> FastAPI:
    app = FastAPI(openapi_url=None)
    quotas = Quotas()

    def get(path: str, name: str) -> None:
        content = files(__package__).joinpath(name).read_bytes()
        media_type = _MEDIA_TYPES[name.rpartition(".")[2]]

        @app.get(path)
        async def send() -> Response:
            return Response(content, headers=_HEADERS, media_type=media_type)

    def post(path: str, schema: type[RequestBody], handle: Callable[[Any], Any]) -> None:
        endpoint = Endpoint(schema, lambda body: [to_json(handle(body)).encode()], pool, quotas)

        @app.post(path)
        async def respond(request: Request) -> Response:
            _check_origin(request)
            return await endpoint.respond(request)

    for path, name in _FILES.items():
        get(path, name)
    post("/state", TabRequest, lambda body: session.state(body.tab))
    post("/answer", AnswerRequest, lambda it: session.answer(it.tab, int(it.id, 16), it.labels))
    post("/undo", TabRequest, lambda body: session.undo(body.tab))

    @app.exception_handler(UserError)
    async def error_response(_: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    return app


def _check_origin(request: Request) -> None:
    """Refuse a request from another site.

    Another site's page cannot send JSON without leave, which this server never gives.

    Its browser also says where it is from. A proxy may change `Host`, so that is asked second.
    """
    headers = request.headers
    is_json = headers.get("content-type", "").partition(";")[0].strip() == JSON
    if site := headers.get("sec-fetch-site"):
        is_own = site == "same-origin"
    else:
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get(
            "host"
        )
    if not (is_json and is_own):
        raise HTTPException(403, "Only this server's own page may ask that.")
