"""What compressing costs a model, estimated with no data.

Both models answer made-up texts, and the whole model's probabilities stand in for the truth.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.export.compression.probes import probes_for
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.predictor import Predictor
from fasttext_app.ragged import Ragged, row_numbers, weights_of
from fasttext_app.tasks.targets import Labels, Values

CURVE_POINTS = 100  # A whole curve of precisions would take the room of hundreds of rows.
RANKS = 32  # A label outside the uncompressed model's top 32 counts as wrong.
# Real texts hinge on fewer words than made-up ones do. On validation sets, P@1 falls by up to
# about this share of the fall in the best label's probability.
LOSS_PER_CONFIDENCE = 0.5
# The assumed correlation of a regression's values with the true ones. Models do not store it.
USUAL_CORRELATION = 0.5


class Answers(NamedTuple):
    """A model's best label for each made-up text."""

    confidence: NDArray[np.float32]  # The label's probability, by that model.
    merit: NDArray[np.float64]  # Its probability by the whole model: the chance that it is right.

    def precisions(self, cuts: NDArray[np.float64]) -> NDArray[np.float64]:
        """The mean merit of the answers at or above each cut."""
        order = np.argsort(-self.confidence)
        counts = np.searchsorted(-self.confidence[order], -cuts, "right").clip(1)
        return np.cumsum(self.merit[order])[counts - 1] / counts


def damage_estimator(model: Classifier) -> "LabelDamage | ValueDamage":
    kinds: dict[type, Any] = {Labels: LabelDamage, Values: ValueDamage}
    return kinds[model.task.targets](model)


class ValueDamage:
    """Compares the values of a model's compressed forms with its own."""

    def __init__(self, model: Classifier) -> None:
        self._probes = probes_for(model, are_topical=False)
        self._before = self._values(model)

    def loss(self, small: Classifier) -> float:
        """The likely fall in the correlation with the true values."""
        if not self._before.std():
            return 0.0
        after = self._values(small)
        agreement = np.corrcoef(self._before, after)[0, 1] if after.std() else 0
        return float(USUAL_CORRELATION * (1 - agreement))

    def calibration(self, small: Classifier) -> None:
        return None

    def _values(self, model: Classifier) -> np.ndarray:
        return model.scores(self._probes.encode(model.encoder))[:, 0]


class LabelDamage:
    """Compares the labels of a model's compressed forms with its own."""

    def __init__(self, model: Classifier) -> None:
        self._model = model
        self._probes = probes_for(model)
        self._ids = self._probes.encode(model.encoder)
        self._truth = model.rank(self._ids, RANKS, -np.inf)

    def loss(self, small: Classifier) -> float:
        """The likely fall in P@1 or micro F1, as a fraction."""
        whole = self._answers(self._model)
        answers = self._answers(small)
        doubt = whole.confidence.mean() - answers.confidence.mean()
        losses = [0, whole.merit.mean() - answers.merit.mean(), LOSS_PER_CONFIDENCE * doubt]
        if small.thresholds is not None:
            losses.append(self._micro_f1(self._model) - self._micro_f1(small))
        return float(max(losses))

    def calibration(self, small: Classifier) -> Calibration | None:
        """The whole model's, with precisions lowered so that `small` should reach them too."""
        calibration = self._model.calibration
        if calibration is None or not calibration.cuts:
            return calibration
        kept = np.unique(np.linspace(0, len(calibration.cuts) - 1, CURVE_POINTS, dtype=int))
        cuts = np.array(calibration.cuts)[kept]
        seen = self._answers(self._model).precisions(cuts) - self._answers(small).precisions(cuts)
        # New mistakes are mostly unsure answers, so a high cut keeps them out.
        fall = np.maximum(seen, self.loss(small) * (1 - cuts))
        precisions = (np.array(calibration.precisions)[kept] - fall).clip(0, 1)
        return replace(
            calibration,
            cuts=(np.ceil(cuts * 1e5) / 1e5).tolist(),
            precisions=precisions.round(4).tolist(),
        )

    def _answers(self, model: Classifier) -> Answers:
        best = model.rank(self._probes.encode(model.encoder), 1, -np.inf)
        return Answers(weights_of(best), self._merits(best))

    def _micro_f1(self, model: Classifier) -> float:
        given = Predictor(model).rank(self._probes.encode(model.encoder))
        expected = weights_of(self._truth).sum()
        return float(2 * self._merits(given).sum() / (len(given.values) + expected or 1))

    def _merits(self, given: Ragged) -> NDArray[np.float64]:
        """For each text, the sum of the whole model's probabilities of the given labels."""
        count = len(self._model.labels)
        texts = row_numbers(self._truth)
        pairs = row_numbers(given) * count + given.values
        is_given = np.isin(texts * count + self._truth.values, pairs)
        return np.bincount(texts, weights_of(self._truth) * is_given, len(given)).astype(np.float64)
