"""From a teacher's outputs to each label's probability."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fasttext_app.config import Config
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.splits import dataset_keys, folds
from fasttext_app.errors import UserError, require
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.vectors import unit
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, row_numbers, weights_of
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.targets import Labels, Values
from fasttext_app.tasks.task import Task
from fasttext_app.teaching.teachers import Floats
from fasttext_app.training.example_weights import in_copies
from fasttext_app.training.fit import fit, fit_fold
from fasttext_app.training.job import TrainingJob

INVERSE_PENALTY = 30  # scikit-learn's C, for vectors of unit length.
NEIGHBOURS = 10
NEIGHBOURS_SHARE = 0.5
PROPAGATION_ROUNDS = 5
_STACKING_EXAMPLES = 2000  # Folds are added until they have held out so many.
_NAME_ROUNDS = 3
_SIMILARITY_SCALE = 50  # Turns cosine similarities into logits.
_ROWS_AT_ONCE = 1024


class Labeller:
    """Turns a teacher's outputs into labels.

    A classifier's own probabilities. The subclasses are for teachers that give embeddings.
    """

    def __init__(self, labels: list[str], task: Task) -> None:
        self.labels = labels
        self.task = task
        self.multi_label = task.has_thresholds

    def probabilities(self, texts: list[str], outputs: Floats) -> Floats:
        """Of each text by itself. For a regression, the values."""
        return self.task.activated(outputs)

    def teacher_scores(self, texts: list[str], outputs: Floats) -> Floats:
        """By the teacher alone. They rank the labels, or are a regression's values."""
        return self.probabilities(texts, outputs)

    def label_pool(self, texts: list[str], outputs: Floats) -> Floats:
        """Of a random sample of the pool, whose texts may inform one another."""
        return self.probabilities(texts, outputs)


class LinearHead(Labeller):
    """Logistic regression on the embeddings, stacked with a model of ours on the same rows.

    The two are weighted by their out-of-fold scores, so a teacher that is no help counts little.
    """

    _penalty = 1 / INVERSE_PENALTY

    def __init__(self, dataset: EncodedDataset, outputs: Floats, config: Config) -> None:
        """`outputs` has the teacher's for each example, in order."""
        job = TrainingJob(config, quiet=True).uncalibrated()
        task = job.initializer.task(dataset.stats, job.initializer.settings(config, dataset))
        super().__init__(dataset.label_names, task)
        # The head learns standardised targets.
        self._scale, self._shift = dataset.stats.targets.scale_and_shift()
        self._vectors = self._inputs(outputs)
        keys = dataset_keys(dataset)
        self._targets = np.concatenate([self._dense(batch.targets) for batch in dataset.batches()])
        weights = [batch.weights() for batch in in_copies(dataset).batches()]
        self._weights = np.concatenate(weights)[:, None]

        held_rows = []
        scores = []
        for fold in folds(dataset, config.training.seed):
            held = np.isin(keys, fold.keys)
            model, validation = fit_fold(dataset, fold, job)
            ours = np.concatenate(
                [self._scores(model, batch.ids) for batch in validation.batches()]
            )
            scores.append(np.stack([self._regression(~held)(self._vectors[held]), ours], axis=-1))
            held_rows += np.flatnonzero(held).tolist()
            if len(held_rows) >= _STACKING_EXAMPLES:
                break
        self._stacking = np.array([1, 0.3, 0], np.float32)  # The teacher's weight, ours, a shift.
        if held_rows:
            self._stack(np.concatenate(scores), held_rows)
        self._teacher_scores = self._regression(np.ones(len(keys), np.bool_))
        self._model = fit(dataset, job).model

    def probabilities(self, texts: list[str], outputs: Floats) -> Floats:
        ours = self._scores(self._model, self._model.encoder.encode(arrow.strings(texts)))
        first, second, shift = self._stacking
        scores = first * self._teacher_scores(self._inputs(outputs)) + second * ours + shift
        return self.task.activated(scores * self._scale + self._shift)

    def teacher_scores(self, texts: list[str], outputs: Floats) -> Floats:
        return self._teacher_scores(self._inputs(outputs)) * self._scale + self._shift

    def label_pool(self, texts: list[str], outputs: Floats) -> Floats:
        """With label propagation. The labelled rows take part, except those of little weight."""
        rows = self._weights[:, 0] >= 0.5
        probabilities = np.concatenate([self.probabilities(texts, outputs), self._targets[rows]])
        neighbours = _neighbours(np.concatenate([unit(outputs.copy()), self._vectors[rows]]))
        trust = self._stacking[0].clip(0) / (self._stacking[:2].clip(0).sum() or 1)
        return _propagated(probabilities, neighbours, min(NEIGHBOURS_SHARE, trust))[: len(texts)]

    def _inputs(self, outputs: Floats) -> Floats:
        return unit(outputs.copy()) if outputs.shape[1] > 1 else outputs

    def _scores(self, model: Classifier, ids: Ragged) -> Floats:
        return (model.scores(ids) - self._shift) / self._scale

    def _losses(self, targets: Floats, found: Floats) -> Floats:
        losses = -targets * np.log(found + 1e-12)
        return losses - (1 - targets) * np.log(1 - found + 1e-12) if self.multi_label else losses

    def _dense(self, targets: Any) -> Floats:
        dense = np.zeros((len(targets), len(self.labels)), np.float32)
        dense[row_numbers(targets), targets.values] = weights_of(targets)
        return dense if self.multi_label else dense / dense.sum(axis=1, keepdims=True).clip(1e-9)

    def _regression(self, rows: np.ndarray) -> Callable[[Floats], Floats]:
        mean = self._vectors[rows].mean(axis=0)
        inputs = np.pad(self._vectors[rows] - mean, ((0, 0), (0, 1)), constant_values=1)
        start = np.zeros((inputs.shape[1], len(self.labels)), np.float32)
        penalty = np.full((len(start), 1), self._penalty, np.float32)
        penalty[-1] = 1e-3  # The intercept.
        layer = (lambda weights: inputs @ weights), (lambda errors: inputs.T @ errors)
        weights = self._fit(*layer, rows, start, penalty)
        return lambda vectors: (vectors - mean) @ weights[:-1] + weights[-1]

    def _stack(self, scores: Floats, rows: list[int]) -> None:
        """`scores` is examples × labels × the two models."""
        inputs = np.pad(scores, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        layer = (lambda weights: inputs @ weights), (lambda errors: np.tensordot(errors, inputs))
        self._stacking = self._fit(*layer, rows, self._stacking, np.float32(1))

    def _fit(
        self, forward: Callable, backward: Callable, rows: Any, start: Floats, penalty: Any
    ) -> Floats:
        """Minimise the loss by L-BFGS, with an L2 penalty on the distance from `start`."""
        targets = self._targets[rows]
        weights = self._weights[rows]

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            change = flat.reshape(start.shape).astype(np.float32)
            found = self.task.activated(forward(start + change))
            losses = self._losses(targets, found)
            loss = (penalty * change**2).sum(dtype=float) / 2 + (weights * losses).sum(dtype=float)
            return loss, (backward(weights * (found - targets)) + penalty * change).ravel().astype(
                float
            )

        minimize = require("scipy.optimize", "A teacher", extra="teacher").minimize
        options = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": 60}}
        change = minimize(loss_and_gradient, np.zeros(start.size), **options).x
        return start + change.reshape(start.shape).astype(np.float32)


class ValueHead(LinearHead):
    """Ridge regression in place of the logistic one."""

    _penalty = 1.0

    def label_pool(self, texts: list[str], outputs: Floats) -> Floats:
        return self.probabilities(texts, outputs)

    def _losses(self, targets: Floats, found: Floats) -> Floats:
        return np.square(found - targets) / np.float32(2)

    def _dense(self, targets: Any) -> Floats:
        return ((targets.numbers[:, None] - self._shift) / self._scale).astype(np.float32)


HEADS: dict[type, type[LinearHead]] = {Labels: LinearHead, Values: ValueHead}  # By type of target.


class NameMatcher(Labeller):
    """Gives a text the label whose prototype is nearest.

    A prototype starts as the embedding of the label's name. The first sample of the pool moves it
    towards the texts that it attracts, as in k-means.
    """

    def __init__(self, labels: list[str], outputs: Floats) -> None:
        super().__init__(labels, SINGLE_LABEL)
        for row in np.flatnonzero(~outputs.any(axis=1)):
            raise UserError(
                f"The teacher knows no word of the label {labels[row]!r}. Describe it in other "
                "words, or name another teacher."
            )
        self._names = self._prototypes = unit(outputs.copy())
        self._bias = np.zeros(len(labels), np.float32)
        self._is_fitted = False

    def probabilities(self, texts: list[str], outputs: Floats) -> Floats:
        similarities = unit(outputs.copy()) @ self._prototypes.T
        return self.task.activated(_SIMILARITY_SCALE * similarities + self._bias)

    def label_pool(self, texts: list[str], outputs: Floats) -> Floats:
        vectors = unit(outputs.copy())
        neighbours = _neighbours(vectors)
        if not self._is_fitted:
            for _ in range(_NAME_ROUNDS):
                self._balance(texts, vectors)
                shares = _propagated(self.probabilities(texts, vectors), neighbours, 0.7) ** 2
                self._prototypes = unit(unit(shares.T @ vectors) + 0.5 * self._names)
            self._balance(texts, vectors)
        self._is_fitted = True
        return _propagated(self.probabilities(texts, vectors), neighbours, 0.7)

    def _balance(self, texts: list[str], vectors: Floats) -> None:
        """One Sinkhorn step: a name that is near to every text must not take them all."""
        self._bias[:] = 0
        self._bias -= np.log(self.probabilities(texts, vectors).mean(axis=0) + 1e-6)


def _neighbours(vectors: Floats) -> np.ndarray:
    """For each unit vector, the nearest others. A small pool has too few to say anything."""
    count = min(NEIGHBOURS, len(vectors) // 100)
    found = np.empty((len(vectors), count), np.int64)
    if not count:
        return found
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        similarities = vectors[start : start + _ROWS_AT_ONCE] @ vectors.T
        rows = np.arange(len(similarities))
        similarities[rows, start + rows] = -np.inf
        for column in range(count):  # For so few, this is quicker than a partition.
            found[start + rows, column] = nearest = similarities.argmax(axis=1)
            similarities[rows, nearest] = -np.inf
    return found


def _propagated(own: Floats, neighbours: np.ndarray, share: float) -> Floats:
    """Label propagation: mix each text's own probabilities with the mean of its neighbours'."""
    mixed = own
    count = neighbours.shape[1]
    if not count:
        return own.astype(np.float32)
    for _ in range(PROPAGATION_ROUNDS):
        mixed = (1 - share) * own + share / count * sum(mixed[column] for column in neighbours.T)
    return mixed.astype(np.float32)
