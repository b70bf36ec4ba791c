"""The one decision rule, for the commands, Python, the server, `score` and the estimators."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import ArgumentTypeError, UserError, option
from fasttext_app.features.labels import find_label
from fasttext_app.io.batch import Batch
from fasttext_app.model.classifier import Calibration, Classifier
from fasttext_app.model.head import Floats, reaching
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged, weights_of

FAIR_PROBABILITY = 0.5  # Under `precision`, an answer must be likelier right than wrong.


class Best(NamedTuple):
    """Each text's likeliest label. A text with no answer has the label -1 and the value -inf."""

    labels: NDArray[np.int32]
    values: Floats  # Probabilities, or a regression's numbers.
    is_given: NDArray[np.bool_]  # Whether the label passes the threshold that applies to it.


class Predictor:
    """Decides which labels a text gets.

    By default that is what suits the model's task: the best label, or those that pass the model's
    fitted thresholds. A multi-label model also gives its best label, unless it may give none.

    A text in which the model knows nothing gets no label, unless `k` alone asks for a ranking.
    A regression gives its one label, with the value as its weight.

    Args:
        k: The most labels to give, or -1 for all. It takes the place of the fitted thresholds.
        threshold: The least probability. Without `k`, a multi-label model gives all that reach it.
        precision: Sets the threshold from the calibration, for one label.
        labels: The only ones to choose from.
    """

    __slots__ = ("_own_thresholds", "abstains", "among", "k", "keeps_best", "model", "threshold")

    def __init__(
        self,
        model: Classifier,
        k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        self.model = model
        self.k = 1 if k is None else k
        self.threshold = 0.0 if threshold is None else threshold
        check_ranking(self.k, self.threshold)
        self.threshold = float(self.threshold)
        self.abstains = k is None or self.threshold > 0 or precision is not None
        self.keeps_best = False
        self.among: np.ndarray | None = None
        self._own_thresholds: Floats | None = None
        if model.task.numeric:
            if self.k != 1 or self.threshold or precision is not None or labels:
                raise UserError(
                    "This model gives a number, not labels. Leave out k, threshold, precision and "
                    "label."
                )
            self.threshold = -np.inf
        elif precision is not None:
            if self.k != 1 or threshold is not None or labels:
                raise UserError("precision chooses the threshold, for one label. Give it alone.")
            self.threshold = _threshold_for(model.calibration, precision)
        elif k is None and threshold is not None:
            self.k = -1 if model.task.max_labels > 1 else 1
        elif k is None and model.thresholds is not None:
            self.k = model.task.max_labels
            self.keeps_best = model.task.min_labels > 0
            self.threshold, highest = model.threshold_range
            if highest > self.threshold:  # Otherwise the one threshold does it all.
                self._own_thresholds = model.thresholds
        if labels:
            chosen = [find_label(model.labels, name, model.label_prefix) for name in labels]
            self.among = np.unique(np.array(chosen, np.int32))

    def rank(self, ids: Ragged) -> Ragged:
        """Each text's label numbers, weighted by their probabilities."""
        return self._trimmed(self.model.rank(ids, *self._rule()))

    def predict(self, batch: Batch) -> Ragged:
        """`rank` for texts. A blank text gets no labels."""
        return self._trimmed(self.model.predict(batch, *self._rule()))

    def predict_one(self, text: str) -> tuple[list[int], list[float]]:
        """`predict` for one text, with little overhead: label numbers and their probabilities."""
        labels, values = self.model.predict_one(text, *self._rule())
        if (thresholds := self._own_thresholds) is None:
            return labels, values
        kept = [
            place
            for place, label in enumerate(labels)
            if values[place] >= thresholds[label] or (self.keeps_best and place == 0)
        ]
        return [labels[place] for place in kept], [values[place] for place in kept]

    def best(self, batch: Batch) -> Best:
        """For `score`, which ranks texts by the best label's probability, however low that is."""
        model = self.model
        if self.among is None:
            ranked = model.predict(batch, 1, -np.inf, abstains=self.abstains)
        else:  # A model that never abstains gives a named label's probability for a blank text too.
            ids = model.encoder.encode(batch.texts)
            ranked = model.rank(ids, 1, -np.inf, self.among, abstains=self.abstains)
        answered = ranked.lengths() > 0
        labels = np.full(len(batch), -1, np.int32)
        labels[answered] = ranked.values
        values = np.full(len(batch), -np.inf, np.float32)
        values[answered] = weights_of(ranked)
        if self.keeps_best:
            return Best(labels, values, answered)
        fitted = self._own_thresholds
        least = np.float32(self.threshold) if fitted is None else fitted[labels]
        return Best(labels, values, answered & (values >= least))

    def write(
        self, batches: Iterable[Batch], stream: BinaryIO, form: str, threads: int | None
    ) -> None:
        """Write a row for each row, in bounded memory, and at once if a reader may be waiting."""
        from fasttext_app.io.outputs import Formatter, ValueFormatter

        kind = ValueFormatter if self.model.task.numeric else Formatter
        formatter, threads = kind(self.model.labels, form, self.k), thread_count(threads)

        def formatted(batch: Batch) -> tuple[Any, list[str]]:
            return formatter.format(self.predict(batch), batch.kept), list(batch.kept)

        parts = ordered_map(formatted, filter(len, batches), threads, lambda batch: batch.awaited)
        formatter.write(parts, stream)

    def _rule(self) -> tuple[int, float, np.ndarray | None, bool, bool]:
        return self.k, self.threshold, self.among, self.keeps_best, self.abstains

    def _trimmed(self, ranked: Ragged) -> Ragged:
        if self._own_thresholds is None:
            return ranked
        return reaching(ranked, self._own_thresholds[ranked.values], self.keeps_best)


def check_ranking(k: int, threshold: float) -> None:
    # The plain type comes first: an abstract one takes a tenth of the time of labelling a text.
    if not (is_whole := isinstance(k, (int, numbers.Integral))) or (k < 1 and k != -1):
        error = UserError if is_whole else ArgumentTypeError
        raise error(f"k must be 1 or more, or -1 for every label, not {k!r}.")
    if not (is_real := hasattr(threshold, "__float__")) or not 0 <= threshold <= 1:
        error = UserError if is_real else ArgumentTypeError
        raise error(f"threshold must be a probability from 0 to 1, not {threshold!r}.")


def _threshold_for(calibration: Calibration | None, precision: float) -> float:
    """The lowest probability whose answers reached this precision in validation.

    The precision is a mean, in which sure answers make up for hopeless ones. So there is a floor.
    """
    if not (is_real := hasattr(precision, "__float__")) or not 0 < precision <= 1:
        error = UserError if is_real else ArgumentTypeError
        raise error(f"precision must be a fraction such as 0.95, not {precision!r}.")
    if calibration is None or not calibration.cuts:
        raise UserError(
            "The model is not calibrated, so it cannot aim at a precision. Train it again, on 20 "
            f"examples or more and without {option(calibrate=False)}."
        )
    pairs = zip(calibration.cuts, calibration.precisions, strict=True)
    cuts = [threshold for threshold, reached in pairs if reached >= precision]
    if not cuts:
        best = int(1000 * max(calibration.precisions, default=0)) / 1000
        raise UserError(
            f"The model never reaches a precision of {precision:g} on its {calibration.examples:,} "
            f"held-out examples. Ask for {best:g} or less, or train on more data."
        )
    return max(min(cuts), min(FAIR_PROBABILITY, float(precision)))
