"""What an evaluation finds besides its scores, and the notices about it."""

import logging
from collections.abc import Sequence

import numpy as np

from fasttext_app.errors import option
from fasttext_app.evaluation.details import Details
from fasttext_app.evaluation.metrics import (
    BaseEvaluation,
    Evaluation,
    ReliabilityBin,
    ValueEvaluation,
)
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.tasks.task import Task

log = logging.getLogger(__name__)

MAX_MISTAKES = 25
LONGEST_MISTAKE = 20_000  # Characters. A longer text is truncated.


def row_with_fields(batch: Batch, row: int) -> Batch | None:
    """A copy, for a mistake to keep."""
    return batch.select(np.arange(len(batch)) == row) if batch.fields else None


@frozen
class Mistake:
    text: str
    true: list[str]
    predicted: str
    probability: float
    origin: str
    line: int | None
    row: Batch | None = None  # It alone, if it has several fields.


@frozen
class ValueMistake:
    text: str
    true: float
    predicted: float
    origin: str
    line: int | None
    row: Batch | None = None  # It alone, if it has several fields.


@frozen
class ValueAnalysis:
    """A regression's evaluation, and what else the report shows."""

    evaluation: ValueEvaluation
    points: np.ndarray  # Each text's true and predicted value.
    mistakes: list[ValueMistake]  # The largest first. Encoded data has no texts, and so none.
    origins: Sequence[str] = ()  # The inputs that the texts came from.

    def log_notices(self) -> None:
        log_warnings(self.evaluation)


@frozen
class LabelAnalysis:
    """A classifier's evaluation, and what else the report shows."""

    evaluation: Evaluation
    task: Task  # Of the data.
    reliability: list[ReliabilityBin]
    correct: dict[str, int]  # How often each label was the best one, and right.
    mistakes: list[Mistake]  # The surest first. Encoded data has no texts, and so none.
    details: Details | None = None  # If a report was asked for.
    origins: Sequence[str] = ()  # The inputs that the texts came from.

    def log_notices(self) -> None:
        scores = self.evaluation
        log_warnings(scores)
        is_limited = scores.threshold or not scores.fitted_thresholds
        if scores.k == 1 and self.task.max_labels > 1 and is_limited:
            log.info(
                "The data is multi-label, but these scores are for one label a text. Pass "
                f"{option(k=-1)} with {option('threshold')} to measure every label that reaches "
                "it."
            )


Analysis = LabelAnalysis | ValueAnalysis


def log_warnings(evaluation: BaseEvaluation) -> None:
    for sentence in evaluation.warnings():
        log.warning(sentence)
