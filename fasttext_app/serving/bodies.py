"""Reading a request's body, whatever type it claims.

FastAPI's own reader lets lone surrogates through, and quotes the whole input in its refusals.
"""

import codecs
import json
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from fasttext_app.errors import UserError
from fasttext_app.serving.messages import MOST_BYTES, Question, Refusal

Asked = TypeVar("Asked", bound=Question)


async def read(request: Request, kind: type[Asked]) -> Asked:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect:
        raise UserError("The body was cut short. Send it again.") from None
    try:
        return kind.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise UserError(_complaint(error, kind)) from None


def documented(kind: type[Question]) -> dict[str, Any]:
    """The arguments that tell OpenAPI about a route which calls `read`."""
    content = {"application/json": {"schema": kind.model_json_schema()}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {413: {"model": Refusal}, 422: {"model": Refusal}},
    }


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise HTTPException(413, f"The body is over {MOST_BYTES:,} bytes. Send less at a time.")


def _complaint(error: ValidationError, kind: type[Question]) -> str:
    first = error.errors(include_url=False, include_input=False)[0]
    place = ".".join(map(str, first["loc"])) or "body"
    example = json.dumps(kind.model_json_schema()["examples"][0])
    return f"{place:.100}: {first['msg']}. Send UTF-8 JSON such as {example}."
