"""Regression: a text has a number."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.losses import Loss
from fasttext_app.tasks.questions import GradeQuestion
from fasttext_app.tasks.statistics import ValueStats
from fasttext_app.tasks.stray_values import StrayValues
from fasttext_app.tasks.targets import Values
from fasttext_app.tasks.task import Floats, Metric, Parser, Prediction, Question, Rule, Screen, Task
from fasttext_app.tasks.value_parser import ValueParser

MAE = Metric("MAE", "mae", greater_is_better=False, meaning="mean absolute error")
RMSE = Metric("RMSE", "rmse", greater_is_better=False, meaning="root mean squared error")
PEARSON = Metric("Pearson", "pearson", meaning="correlation of the values")
SPEARMAN = Metric("Spearman", "spearman", meaning="correlation of their ranks")


@dataclass(frozen=True, eq=False)
class ValuePrediction(Prediction):
    value: float | None = None

    def __repr__(self) -> str:
        return f"Prediction(value={self.value})"


class Regression(Task):
    """The model has one output, which is the value."""

    name = "regression"
    default_loss = "regression"
    targets = Values
    gives = "a number"
    metrics: ClassVar = {None: RMSE}
    abstains = False
    calibrates = False
    columns: ClassVar = {"value": pa.float64()}
    score_range = -math.inf, math.inf
    prediction = ValuePrediction
    fields = ("value",)
    tensor_name = "value"

    def cells(self, column: Any) -> Any:
        """A NaN is spelled out, as it would otherwise pass for a blank cell."""
        if not isinstance(column, list):
            is_float = pa.types.is_floating(column.type)
            return column.cast(pa.float64()).cast(pa.large_string()) if is_float else column
        floats = float | np.floating
        return ["NaN" if isinstance(cell, floats) and math.isnan(cell) else cell for cell in column]

    def parser(self) -> Parser:
        return ValueParser()

    def screen(self) -> Screen | None:
        return StrayValues()

    def for_data(self, stats: ValueStats, loss: Loss | None = None) -> Task:
        return self

    def suits(self, loss: Loss, output_count: int) -> bool:
        return loss.task == self.name and output_count == 1

    def check_teacher(self, output_count: int, has_rows: bool, has_label_names: bool) -> None:
        if has_label_names or not (has_rows or output_count == 1):
            raise UserError(
                "A regression learns from rows with values, or from a teacher that gives one "
                f"score. Give such rows as {option('data')}, and leave out "
                f"{option('label_names')}."
            )

    def check_question(self, has_names: bool, has_rubric: bool, has_rows: bool) -> None:
        if has_names or not has_rubric:
            raise UserError(
                "To grade texts, a language model needs a scale, and no labels. Describe the scale "
                f"in a file for {option('instructions')}, and leave out {option('label_names')}."
            )

    def question(self, names: Mapping[str, str], known: Sequence[Any]) -> Question:
        return GradeQuestion()

    def activated(self, scores: Floats) -> Floats:
        return scores

    def soft_targets(self, outputs: Floats) -> Values:
        return Values(outputs[:, 0].astype(np.float32))

    def score_of(self, scores: Floats, true: Values) -> float:
        return self.figures(true.numbers, self.decided(scores[:, 0]))[self.metrics[None]]

    def rule(
        self,
        model: Any,
        k: int | None,
        threshold: float | None,
        precision: float | None,
        labels: Sequence[str],
    ) -> Rule:
        if k not in (None, 1) or threshold or precision is not None or labels:
            raise UserError(
                f"This model gives {self.gives}, not labels. Leave out k, threshold, precision "
                "and label."
            )
        return Rule(1, -math.inf, False)

    def decided(self, outputs: np.ndarray) -> np.ndarray:
        """The answer for each output of the model. Every way of predicting passes through it."""
        return outputs

    def answers(self, given: Ragged) -> Values:
        numbers = np.full(len(given), np.nan, np.float32)
        numbers[given.lengths() > 0] = self.decided(weights_of(given))
        return Values(numbers)

    def figures(self, true: np.ndarray, predicted: np.ndarray) -> dict[Metric, float]:
        """All that an evaluation shows, in order."""
        true = true.astype(np.float64)
        predicted = predicted.astype(np.float64)
        return {
            MAE: float(abs(predicted - true).mean()),
            RMSE: float(np.sqrt(np.square(predicted - true).mean())),
            PEARSON: _correlation(true, predicted),
            SPEARMAN: _correlation(_ranks(true), _ranks(predicted)),
        }

    def labels(self, outputs: Sequence[str]) -> list[str]:
        return []

    def probability(self, output: float) -> None:
        return None

    def one_prediction(self, names: list[str], outputs: list[float]) -> Prediction:
        if not outputs:
            return ValuePrediction([], [])
        return _prediction(self.decided(np.array(outputs, np.float32))[0])

    def predictions(self, answers: Values, names: Sequence[str]) -> list[Prediction]:
        return list(map(_prediction, answers.numbers))

    def best_columns(
        self, names: pa.Array, best: NDArray[np.int32], scores: np.ndarray
    ) -> list[pa.Array]:
        return [arrow.from_numpy(self.decided(scores))]

    def tensor_shape(self, output_count: int) -> list[int]:
        return []


REGRESSION = Regression()


def _prediction(number: np.floating) -> Prediction:
    """With the shortest decimals that give the same 32 bits."""
    return ValuePrediction([], [], None if math.isnan(number) else float(str(number)))


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Pearson's correlation, or 0 if either side is constant."""
    first, second = first - first.mean(), second - second.mean()
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.clip(first @ second / lengths, -1, 1)) if lengths else 0.0


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The rank of each value. Equal values share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (sizes.cumsum() - sizes / 2)[groups]
