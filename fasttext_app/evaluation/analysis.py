"""What an evaluation finds besides its scores, and the notices about it."""

import logging
from dataclasses import dataclass, field

import numpy as np

from fasttext_app.errors import option, printable
from fasttext_app.evaluation.details import Details
from fasttext_app.evaluation.metrics import Evaluation, ReliabilityBin
from fasttext_app.tasks import Task

log = logging.getLogger(__name__)

MAX_MISTAKES = 25
LONGEST_MISTAKE = 20_000  # Characters. A longer text is truncated.


@dataclass(frozen=True)
class Mistake:
    """For a regression `true` holds the true value, and `probability` is the predicted one."""

    text: str
    true: list[str]
    predicted: str
    probability: float
    origin: str
    line: int


@dataclass(frozen=True)
class ErrorAnalysis:
    """An evaluation, and what else the report shows."""

    evaluation: Evaluation
    task: Task  # Of the data.
    reliability: list[ReliabilityBin]
    correct: dict[str, int]  # How often each label was the best one, and right.
    mistakes: list[Mistake]  # The surest first. Encoded data has no texts, and so none.
    # For a regression, each text's true and predicted value.
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    details: Details | None = None  # Of a classifier, if a report was asked for.

    def log_notices(self) -> None:
        scores = self.evaluation
        warn_of_unseen_labels(scores)
        is_limited = scores.threshold or not scores.fitted_thresholds
        if scores.k == 1 and self.task.max_labels > 1 and is_limited:
            log.info(
                "The data is multi-label, but these scores are for one label a text. Pass "
                f"{option(k=-1)} with {option('threshold')} to measure every label that reaches "
                "it."
            )


def warn_of_unseen_labels(evaluation: Evaluation) -> None:
    if unseen := evaluation.unseen_labels:
        names = printable(", ".join(list(unseen)[:5])) + (", …" if len(unseen) > 5 else "")
        log.warning(
            f"The model never saw {len(unseen):,} of these labels ({names}). "
            f"Each use counts as a miss: {sum(unseen.values()):,} in all."
        )
