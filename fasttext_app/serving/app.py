"""The routes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from fasttext_app.api import Model
from fasttext_app.errors import UserError
from fasttext_app.evaluation.explain import Explanation
from fasttext_app.serving.answers import Answers
from fasttext_app.serving.bodies import Asked, documented, read
from fasttext_app.serving.messages import Explain, Health, Predict, Predictions

_JSON = "application/json"


def create_app(model: Model, pool: Executor) -> FastAPI:
    """Slow work goes to `pool`, which leaves the event loop free for other requests."""
    answers = Answers(model)
    html = files("fasttext_app.serving").joinpath("page.html").read_bytes()
    app = FastAPI(
        title="fasttext-app",
        version="1",
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )

    async def in_pool(answer: Callable[[Asked], str | bytes], asked: Asked) -> Response:
        content = await asyncio.wrap_future(pool.submit(answer, asked))
        return Response(content, media_type=_JSON)

    @app.post("/predict", response_model=Predictions, **documented(Predict))
    async def predict(request: Request) -> Response:
        """Each text's labels and their probabilities, likeliest first. A blank text gets none."""
        asked = await read(request, Predict)
        if answers.is_quick(asked):
            return Response(answers.predict(asked), media_type=_JSON)
        return await in_pool(answers.predict, asked)

    @app.post("/explain", response_model=Explanation, **documented(Explain))
    async def explain(request: Request) -> Response:
        """Each word's contribution to a label's score. `start` and `stop` count code points."""
        return await in_pool(answers.explain, await read(request, Explain))

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is ready."""
        return Health(status="ok")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(html)

    @app.exception_handler(UserError)
    async def refuse(_: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    return app
