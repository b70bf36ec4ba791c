"""Gathers a model's values beside the true ones, for its task to measure."""

from typing import cast

import numpy as np

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.evaluation.analysis import (
    LONGEST_MISTAKE,
    MAX_MISTAKES,
    ValueAnalysis,
    ValueMistake,
    row_with_fields,
)
from fasttext_app.evaluation.metrics import ValueEvaluation
from fasttext_app.io.batch import Batch
from fasttext_app.model.head import Floats
from fasttext_app.model.predictor import Predictor
from fasttext_app.tasks.regression import Regression
from fasttext_app.tasks.targets import Values


class ValueEvaluator:
    """Any thread may `predict`, but only one may `add`. Ranks need every pair: 8 bytes a row."""

    def __init__(self, predictor: Predictor, *_: object) -> None:
        self._model = predictor.model
        self._task = cast(Regression, self._model.task)
        self._predictor = predictor
        self._pairs: list[Floats] = []
        self._mistakes: list[ValueMistake] = []

    def predict(self, batch: Batch | EncodedBatch) -> Floats:
        ids = self._model.encoder.encode_batch(batch) if isinstance(batch, Batch) else batch.ids
        return self._predictor.rank(ids).numbers

    def add(self, batch: Batch | EncodedBatch, predicted: Floats) -> Floats:
        """Count the predictions, and give each one's error, negated."""
        true = cast(Values, batch.parsed if isinstance(batch, Batch) else batch.targets).numbers
        self._pairs.append(np.column_stack([true, predicted]))
        errors = abs(predicted - true)
        if isinstance(batch, Batch):
            for row in np.argsort(-errors, kind="stable")[:MAX_MISTAKES].tolist():
                text = batch.texts[row].as_py()[:LONGEST_MISTAKE]
                values = float(true[row]), float(predicted[row])
                place = batch.place_of(row)
                self._mistakes.append(
                    ValueMistake(text, *values, *place, row_with_fields(batch, row))
                )
            self._mistakes.sort(key=lambda mistake: -abs(mistake.predicted - mistake.true))
            del self._mistakes[MAX_MISTAKES:]
        return -errors

    def analysis(self) -> ValueAnalysis:
        pairs = np.concatenate(self._pairs)
        evaluation = ValueEvaluation(len(pairs), self._task.figures(*pairs.T))
        return ValueAnalysis(evaluation, pairs, self._mistakes)
