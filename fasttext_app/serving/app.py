"""The routes."""

from concurrent.futures import Executor
from importlib.resources import files
from string import Template
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from fasttext_app.api import Model
from fasttext_app.errors import UserError
from fasttext_app.evaluation.explain import Explanation
from fasttext_app.serving import schemas
from fasttext_app.serving.exchange import JSON, Endpoint
from fasttext_app.serving.handler import Handler
from fasttext_app.serving.limits import Quotas
from fasttext_app.serving.schemas import ExplainRequest, PredictRequest

_BEST_ONLY = (
    '<p class="note">This model has no thresholds, so it gives only its best label. Train it '
    "again with the default settings to fit them.</p>"
)


def create_app(model: Model, pool: Executor, checksum: str | None = None) -> FastAPI:
    """Slow work goes to `pool`, which leaves the event loop free for other requests."""
    handler = Handler(model)
    quotas = Quotas()
    predicting = Endpoint(PredictRequest, handler.predict, pool, quotas, handler.is_quick)
    explaining = Endpoint(ExplainRequest, handler.explain, pool, quotas)
    about = schemas.Info(task=model.info()["task"], labels=model.labels, checksum=checksum)
    description = about.model_dump_json().encode()
    classifier = model._classifier
    html = _page(classifier.task.max_labels > 1 and classifier.thresholds is None)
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

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(swagger_ui)

    @app.exception_handler(UserError)
    async def error_response(_: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    return app


def _page(lacks_thresholds: bool) -> str:
    """The page for trying the model, as one document that loads nothing else."""
    return Template(_resource("page.html")).substitute(
        max_labelled=schemas.MAX_TEXT_LENGTH,
        max_explained=schemas.MAX_EXPLAINED_LENGTH,
        style=_resource("page.css"),
        script=_resource("page.js"),
        note=_BEST_ONLY if lacks_thresholds else "",
    )


def _resource(name: str) -> str:
    return files("fasttext_app.serving").joinpath(name).read_text("utf-8")


def _openapi(schema: type[schemas.RequestBody]) -> dict[str, Any]:
    """The route arguments that document a body which an `Endpoint` reads."""
    content = {JSON: {"schema": schema.model_json_schema()}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {status: {"model": schemas.ErrorResponse} for status in (408, 413, 422, 503)},
    }
