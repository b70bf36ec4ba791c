"""The routes."""

import json
import statistics
import uuid
from concurrent.futures import Executor
from importlib.resources import files
from string import Template
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from fasttext_app.api import Model
from fasttext_app.errors import UserError
from fasttext_app.evaluation.explain import Explanation, can_explain
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.predictor import Predictor
from fasttext_app.serving import schemas
from fasttext_app.serving.exchange import JSON, Endpoint
from fasttext_app.serving.handler import Handler
from fasttext_app.serving.limits import Quotas
from fasttext_app.serving.schemas import ExplainRequest, PredictRequest

_BEST_ONLY = (
    "This model has no thresholds, so it gives only its best label. Train it again with the "
    "default settings to fit them."
)


def create_app(model: Model, pool: Executor, checksum: str | None = None) -> FastAPI:
    """Slow work goes to `pool`, which leaves the event loop free for other requests."""
    handler = Handler(model)
    quotas = Quotas()
    columns = handler.rows.fields if len(handler.rows.fields) > 1 else []
    predicting = Endpoint(
        PredictRequest, handler.predict, pool, quotas, handler.is_quick, has_rows=bool(columns)
    )
    explaining = Endpoint(ExplainRequest, handler.explain, pool, quotas, has_rows=bool(columns))
    about = schemas.Info(task=model.info()["task"], labels=model.labels, checksum=checksum)
    if columns:
        about.fields = [
            schemas.Column(name=it.name, kind=it.kind, optional=it.may_be_absent) for it in columns
        ]
    description = about.model_dump_json(exclude_unset=True).encode()
    html = _page(handler.rows.page_parts())
    page_facts = json.dumps(_page_facts(model._classifier)).encode()
    swagger_ui = _resource("docs.html")
    app = FastAPI(
        title="fasttext-app",
        version="1",
        docs_url=None,  # FastAPI's own page loads whichever Swagger UI is newest.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )

    @app.post("/predict", response_model=schemas.Predictions, **_openapi(PredictRequest))
    async def predict(request: Request) -> Response:
        """Each text's labels and their probabilities, likeliest first, or a regression's value."""
        return await predicting.respond(request)

    @app.post("/explain", response_model=Explanation, **_openapi(ExplainRequest))
    async def explain(request: Request) -> Response:
        """Each word's contribution to a label's score. `start` and `stop` count code points."""
        return await explaining.respond(request)

    @app.get("/info", response_model=schemas.Info)
    async def info() -> Response:
        """Which model is being served."""
        return Response(description, media_type=JSON)

    @app.get("/health")
    async def health() -> schemas.Health:
        """Responds once the model is ready."""
        return schemas.Health(status="ok")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(html)

    @app.get("/page.json", include_in_schema=False)
    async def facts() -> Response:
        return Response(page_facts, media_type=JSON)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(swagger_ui)

    @app.exception_handler(UserError)
    async def error_response(_: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    return app


def _page(parts: dict[str, str]) -> str:
    """The page for trying the model, as one document that loads nothing else."""
    return Template(_resource("page.html")).substitute(
        parts,
        max_labelled=schemas.MAX_TEXT_LENGTH,
        max_explained=schemas.MAX_EXPLAINED_LENGTH,
        style=_resource("page.css"),
        script=_resource("page.js"),
    )


def _page_facts(model: Classifier) -> dict[str, Any]:
    """What the page needs to know of the model. An open page outlives a server, so it asks."""
    thresholds = [] if model.thresholds is None else model.thresholds.tolist()
    if model.rejection and model.rejection.precision:
        thresholds = [Predictor(model).threshold]
    usual = statistics.mode(thresholds) if thresholds else None
    pairs = zip(model.labels, thresholds, strict=False)
    lacks_thresholds = model.task.max_labels > 1 and not thresholds
    why_none = "The model knows none of these words."
    if model.rejects_by_sureness:
        why_none = "The text is too unlike those that the model was trained on."
    if thresholds and not Predictor(model).rule.keeps_best:
        why_none = f"No label reaches its threshold, or {why_none[0].lower()}{why_none[1:]}"
    return {
        "run": uuid.uuid4().hex,  # A new one tells the page that the server has restarted.
        "explains": can_explain(model),
        "normalize": model.encoder.settings.normalize,
        "lowercase": model.encoder.settings.lowercase,
        "threshold": usual,
        "own_thresholds": [pair for pair in pairs if pair[1] != usual],
        "remark": _BEST_ONLY if lacks_thresholds and can_explain(model) else "",
        "why_none": why_none,
    }


def _resource(name: str) -> str:
    return files("fasttext_app.serving").joinpath(name).read_text("utf-8")


def _openapi(schema: type[schemas.RequestBody]) -> dict[str, Any]:
    """The route arguments that document a body which an `Endpoint` reads."""
    content = {JSON: {"schema": schema.model_json_schema()}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {status: {"model": schemas.ErrorResponse} for status in (408, 413, 422, 503)},
    }
