"""The JSON of requests and responses. These fields are a public interface."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag

from fasttext_app.api import Prediction
from fasttext_app.tasks.tree import PathPrediction

MAX_BODY_BYTES = 16 * 2**20
MAX_TEXTS = 100_000
MAX_LABELS = 2_000_000  # In one response.
MAX_TEXT_LENGTH = 2_000_000  # Characters. Each takes up to about 150 bytes to predict on.
MAX_EXPLAINED_LENGTH = 100_000

Row = dict[str, str | bool | int | float | None]  # One example's fields, by their columns' names.


def _example(max_length: int) -> Any:
    """A text or a row. Which one it is is settled first, so that an error speaks of that one."""

    def check_length(row: Row) -> Row:
        if sum(len(cell) for cell in row.values() if isinstance(cell, str)) > max_length:
            raise ValueError(f"a row should have at most {max_length} characters")
        return row

    text = Annotated[str, Field(max_length=max_length), Tag("text")]
    row = Annotated[Row, AfterValidator(check_length), Tag("row")]
    kind = Discriminator(lambda value: "row" if isinstance(value, dict) else "text")
    return Annotated[text | row, kind]


if TYPE_CHECKING:
    Example = str | Row
    Explained = str | Row
else:
    Example = _example(MAX_TEXT_LENGTH)
    Explained = _example(MAX_EXPLAINED_LENGTH)


class RequestBody(BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    """A misspelt field or a value of the wrong type is refused, not guessed at."""


class PredictRequest(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"texts": ["It is late"], "k": 1}]})

    texts: list[Example] = Field(max_length=MAX_TEXTS, fail_fast=True)
    k: int | None = Field(None, description="The most labels to give a text, or -1 for all.")
    threshold: float | None = Field(None, description="Leave out labels less likely than this.")
    precision: float | None = Field(
        None, description="Answer only where validation reached this precision."
    )


class ExplainRequest(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "It is late"}]})

    text: Explained
    label: str | None = Field(None, max_length=10_000, description="By default, the likeliest.")


class Value(BaseModel):
    value: float | None = Field(description="A regression's number, or null for a blank text.")


class Predictions(BaseModel):
    predictions: list[Prediction] | list[PathPrediction] | list[Value]


class Column(BaseModel):
    name: str
    kind: str = Field(description="text, category or number.")
    optional: bool = Field(description="Whether a row may lack it.")


class Info(BaseModel):
    task: str = Field(
        description="single_label, optional_label, multi_label, optional_labels, tree or "
        "regression."
    )
    labels: list[str]
    checksum: str | None = Field(description="The SHA-256 of the model's file when it was loaded.")
    fields: list[Column] = Field(
        default=[], description="What a row holds, if the model reads several."
    )


class Health(BaseModel):
    status: Literal["ok"]


class ErrorResponse(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
