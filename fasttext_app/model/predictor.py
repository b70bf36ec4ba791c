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
from fasttext_app.model.head import Floats, reaching
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged, emptied, weights_of
from fasttext_app.tasks.nodes import Nodes, Paths
from fasttext_app.tasks.targets import Targets
from fasttext_app.tasks.task import Prediction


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

    __slots__ = ("among", "model", "rule")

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
        self.among: np.ndarray | None = None
        if labels:
            chosen = [find_label(self.names, name, model.label_prefix) for name in labels]
            self.among = np.unique(np.array(chosen, np.int32))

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
        if least := self.rule.least_sureness:
            ranked = self.model.rank(ids, self.k, self.threshold, self.among)
            accepted = self.model.accepts(ids, ranked if self.among is None else None, least)
            return self._answers(emptied(ranked, ~accepted))
        return self._answers(self.model.rank(ids, *self._arguments()))

    def predict(self, batch: Batch) -> Any:
        """`rank` for texts. A blank text gets no labels."""
        if self._needs_ids:
            encoder = self.model.encoder
            batch = replace(batch, texts=encoder.clean(batch.texts))
            answers = self.rank(encoder.encode_cleaned(batch.texts, batch.fields))
            if isinstance(answers, Paths):
                return answers.without(batch.blank())
            return self._answers(emptied(answers, batch.blank()))
        return self._answers(self.model.predict(batch, *self._arguments()))

    def predict_one(self, text: str) -> Prediction:
        """`predict` for one text, with little overhead."""
        model = self.model
        if self._needs_ids:
            from fasttext_app.io.memory import read_memory

            return model.task.predictions(self.predict(next(read_memory([text]))), self.names)[0]
        numbers, values = model.predict_one(text, *self._arguments())
        if (thresholds := self.rule.own_thresholds) is not None:
            kept = [
                place
                for place, number in enumerate(numbers)
                if values[place] >= thresholds[number] or (self.rule.keeps_best and place == 0)
            ]
            numbers = [numbers[place] for place in kept]
            values = [values[place] for place in kept]
        return model.task.one_prediction([model.labels[number] for number in numbers], values)

    def best(self, batch: Batch) -> Best:
        """For `score`, which ranks texts by the best label's probability, however low that is."""
        model = self.model
        if self._needs_ids:
            ranked = self.predict(batch)
        elif self.among is None:
            ranked = model.predict(batch, 1, -np.inf, abstains=self.rule.abstains)
        else:  # A model that never abstains gives a named label's probability for a blank text too.
            batch = replace(batch, texts=model.encoder.clean(batch.texts))
            ranked = model.rank_cleaned(batch, 1, -np.inf, self.among, abstains=self.rule.abstains)
        return self.best_of(ranked)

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

    @property
    def _needs_ids(self) -> bool:
        """Whether only `rank` can apply the rule, and not the model's own ways to label texts."""
        return bool(self.model.nodes or self.rule.least_sureness)

    def _arguments(self) -> tuple[int, float, np.ndarray | None, bool, bool]:
        rule = self.rule
        return rule.k, rule.threshold, self.among, rule.keeps_best, rule.abstains

    def _paths(self, nodes: Nodes, ids: Ragged) -> Paths:
        model = self.model
        parts = slices(ids, model.tfidf.stride, FLOATS_AT_ONCE // len(model.labels))
        rule = self.k, self.threshold, self.among
        paths = Paths.joined([nodes.rank(model.probabilities(part), *rule) for part in parts])
        return paths.without(~model.accepts(ids)) if self.rule.abstains else paths

    def _answers(self, given: Ragged) -> Targets:
        if (thresholds := self.rule.own_thresholds) is not None:
            given = reaching(given, thresholds[given.values], self.rule.keeps_best)
        return self.model.task.answers(given)
