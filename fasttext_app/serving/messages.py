"""The JSON that the server takes and gives. These fields are a public interface."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fasttext_app.api import Prediction

MOST_BYTES = 16 * 2**20
MOST_TEXTS = 100_000
MOST_LABELS = 2_000_000  # In one answer.
LONGEST_TEXT = 2_000_000  # Characters. With character n-grams, each takes some 150 bytes to label.
LONGEST_EXPLAINED = 100_000

Text = Annotated[str, Field(max_length=LONGEST_TEXT)]


class Question(BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    """A misspelt field or a value of the wrong type is refused, not guessed at."""


class Predict(Question):
    model_config = ConfigDict(json_schema_extra={"examples": [{"texts": ["It is late"], "k": 1}]})

    texts: list[Text] = Field(max_length=MOST_TEXTS, fail_fast=True)
    k: int | None = Field(None, description="The most labels to give a text, or -1 for all.")
    threshold: float | None = Field(None, description="Leave out labels less likely than this.")
    precision: float | None = Field(
        None, description="Answer only where validation reached this precision."
    )


class Explain(Question):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "It is late"}]})

    text: str = Field(max_length=LONGEST_EXPLAINED)
    label: str | None = Field(None, max_length=10_000, description="By default, the likeliest.")


class Predictions(BaseModel):
    predictions: list[Prediction]


class Health(BaseModel):
    status: Literal["ok"]


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
