"""A model behind HTTP. It needs the `serve` extra."""

from fasttext_app.errors import require

require("fastapi", "Serving", extra="serve")
require("uvicorn", "Serving", extra="serve")
