"""The one decision rule, for the commands, Python, the server, `score` and the estimators."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.labels import find_label
from fasttext_app.io.batch import Batch
from fasttext_app.model.backend import FLOATS_AT_ONCE, slices
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.nodes import Nodes, Paths
from fasttext_app.tasks.task import Prediction, Rule


class Best(NamedTuple):
    """Each text's highest output. A text with no answer has the number -1 and the value -inf."""

    labels: NDArray[np.int32]
    values: Floats  # What `score` ranks by. `Task.best_columns` makes the answers.
    is_given: NDArray[np.bool_]  # Whether the label passes the threshold that applies to it.


class Predictor:
    """Gives texts their answers, by the `Rule` that the model's task makes of the arguments.

    By default that is what suits the model's task: the best label, or those that pass the model's
    fitted thresholds. A multi-label model also gives its best label, unless it may give none.

    A text gets no label if the model knows nothing in it, or its stored rule rejects it, unless `k`
    alone asks for a ranking. A stored precision applies when no `k` or threshold is given.

    In a tree, an answer under the threshold falls back to its deepest ancestor that reaches it.

    Args:
        k: The most labels to give, or -1 for all. It takes the place of the fitted thresholds.
        threshold: The least probability. Without `k`, a multi-label model gives all that reach it.
        precision: Sets the threshold from the calibration, for one label.
        labels: The only ones to choose from.
    """

    __slots__ = ("model", "rule")

    def __init__(
        self,
        model: Classifier,
        k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        self.model = model
        self.rule = model.task.rule(model, k, threshold, precision, labels)
        if labels:
            chosen = [find_label(self.names, name, model.label_prefix) for name in labels]
            self.rule.among = np.unique(np.array(chosen, np.int32))

    @property
    def names(self) -> list[str]:
        """Of all that it can answer, by number: the model's labels, and then their ancestors."""
        return self.model.nodes.names if self.model.nodes else self.model.labels

    @property
    def k(self) -> int:
        return self.rule.k

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    def rank(self, ids: Ragged) -> Any:
        """Each text's answers, as the task's type of `Targets`."""
        if self.model.nodes:
            return self._paths(self.model.nodes, ids)
        return self.model.task.answers(self.model.given(ids, self.rule))

    def predict(self, batch: Batch) -> Any:
        """`rank` for texts. A blank text gets no labels."""
        model = self.model
        if not model.nodes:
            return model.task.answers(model.predict(batch, self.rule))
        batch = replace(batch, texts=model.encoder.clean(batch.texts))
        ids = model.encoder.encode_cleaned(batch.texts, batch.fields)
        return self._paths(model.nodes, ids).without(batch.blank())

    def predict_one(self, text: str) -> Prediction:
        """`predict` for one text, with little overhead."""
        model = self.model
        if model.nodes:
            from fasttext_app.io.memory import read_memory

            return model.task.predictions(self.predict(next(read_memory([text]))), self.names)[0]
        numbers, values = model.predict_one(text, self.rule)
        return model.task.one_prediction([model.labels[number] for number in numbers], values)

    def best(self, batch: Batch) -> Best:
        """For `score`, which ranks texts by the best label's probability, however low that is."""
        model = self.model
        if model.nodes or self.rule.least_sureness:
            return self.best_of(self.predict(batch))
        rule = Rule(1, -np.inf, self.rule.abstains, among=self.rule.among)
        if rule.among is None:
            return self.best_of(model.predict(batch, rule))
        # A model that never abstains gives a named label's probability for a blank text too.
        batch = replace(batch, texts=model.encoder.clean(batch.texts))
        return self.best_of(model.predict_cleaned(batch, rule))

    def best_of(self, ranked: Ragged) -> Best:
        """From at most one output for each text."""
        answered = ranked.lengths() > 0
        labels = np.full(len(ranked), -1, np.int32)
        labels[answered] = ranked.values
        values = np.full(len(ranked), -np.inf, np.float32)
        values[answered] = weights_of(ranked)
        if self.rule.keeps_best:
            return Best(labels, values, answered)
        fitted = self.rule.own_thresholds
        least = np.float32(self.threshold) if fitted is None else fitted[labels]
        return Best(labels, values, answered & (values >= least))

    def write(
        self, batches: Iterable[Batch], stream: BinaryIO, form: str, threads: int | None
    ) -> None:
        """Write a row for each row, in bounded memory, and at once if a reader may be waiting."""
        from fasttext_app.io.outputs import formatter_for

        formatter = formatter_for(self.model.task, self.names, form, self.k)
        threads = thread_count(threads)

        def formatted(batch: Batch) -> tuple[Any, list[str]]:
            return formatter.format(self.predict(batch), batch.kept), list(batch.kept)

        parts = ordered_map(formatted, filter(len, batches), threads, lambda batch: batch.awaited)
        formatter.write(parts, stream)

    def _paths(self, nodes: Nodes, ids: Ragged) -> Paths:
        model = self.model
        parts = slices(ids, model.tfidf.stride, FLOATS_AT_ONCE // len(model.labels))
        rule = self.k, self.threshold, self.rule.among
        paths = Paths.joined([nodes.rank(model.probabilities(part), *rule) for part in parts])
        return paths.without(~model.accepts(ids)) if self.rule.abstains else paths
