"""One step's model: its labels and scores for a batch of texts, and their columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.features.labels import find_label
from fasttext_app.io.batch import BATCH_BYTES, Batch, sized
from fasttext_app.io.fields import TEXT
from fasttext_app.model.classic import departures
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.file import Arrays, Description, pack, unpack
from fasttext_app.model.predictor import Predictor
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import row_numbers, weights_of
from fasttext_app.scoring.recipe import Step
from fasttext_app.scoring.shards import BLOCKS_AT_ONCE
from fasttext_app.scoring.thresholds import OTHER_LABELS
from fasttext_app.tasks.task import Rule

ROWS_AT_ONCE = 2**14  # Each row needs a vector and scores, however short its text is.


class Scores(NamedTuple):
    """Texts × ranks. Where there is no answer, the label is -1 and the value is -inf."""

    labels: NDArray[np.int32]
    values: NDArray[np.float64]  # The shortest decimals that tell 32-bit numbers apart, as written.


class BatchScorer:
    """Gives each text the likeliest of the step's labels, or of all, with their probabilities.

    A regression gives its value.
    """

    def __init__(self, classifier: Classifier, step: Step) -> None:
        self.classifier = classifier
        self._step = step
        if step.k > 1 or step.has_table:
            classifier.task.require_labels(
                f"This model gives {classifier.task.gives}, not labels. Leave out {option('k')}, "
                "and give each threshold as one number."
            )
        # A stored precision is a threshold, so a step that asks for scores sets it aside.
        has_precision = classifier.rejection and classifier.rejection.precision
        threshold = 0.0 if has_precision and (step.label or step.filters) else None
        self._predictor = Predictor(classifier, threshold=threshold, labels=step.label)
        among = self._predictor.rule.among
        self._ranks = min(step.k, len(classifier.labels if among is None else among))
        self._ranker = Predictor(classifier, labels=step.label)
        self._ranker.rule = Rule(self._ranks, -np.inf, abstains=True, among=among)
        self._lists_ids = bool(departures(classifier))  # Or else it adds up the sums of words.
        self._strings = arrow.strings(self._predictor.names)
        self._above = self._thresholds("keep_above")
        self._below = self._thresholds("keep_below")

    def __reduce__(self) -> tuple[object, ...]:
        """It pickles with the whole model, for a machine that lacks the file."""
        return _unpickle, (pack(self.classifier), self.classifier.encoder.cleaners, self._step)

    @property
    def label_field(self) -> str | None:
        return f"{self._step.prefix}label" if "label" in self.classifier.task.columns else None

    def columns(self, scores: Scores | None = None) -> dict[str, pa.Array]:
        """The new fields of the rows. With no scores they are empty, which shows their types."""
        scores = scores or self._no_scores(0)
        task = self.classifier.task
        columns = {}
        for rank in range(self._ranks):
            labels = scores.labels[:, rank]
            answered = arrow.from_numpy(labels >= 0)
            suffix = f"_{rank + 1}" if rank else ""
            found = task.best_columns(self._strings, labels, scores.values[:, rank])
            for name, cells in zip(task.columns, found, strict=True):
                columns[self._step.prefix + name + suffix] = arrow.only_where(cells, answered)
        return columns

    def names(self, labels: NDArray[np.int32]) -> pa.Array:
        names = pc.take(self._strings, arrow.from_numpy(labels.clip(0)))
        return arrow.only_where(names, arrow.from_numpy(labels >= 0))

    def scores(self, batch: Batch, judged: bool) -> Scores:
        """A model that may give no label does so, unless labels are named, ranked or `judged`."""
        scores = self._no_scores(len(batch))
        values = scores.values.astype(np.float32)
        for start, part in self._parts(batch):
            if self._step.k == 1:
                best = self._predictor.best(part)
                is_forced = judged or self._step.label
                rows = slice(start, start + len(part))
                labels = best.labels if is_forced else np.where(best.is_given, best.labels, -1)
                scores.labels[rows, 0] = labels
                values[rows, 0] = best.values
                continue
            ranked = self._ranker.predict(part)
            texts = row_numbers(ranked)
            places = start + texts, np.arange(len(texts)) - ranked.offsets[texts]
            scores.labels[places] = ranked.values
            values[places] = weights_of(ranked)
        shortest = pc.cast(pc.cast(arrow.from_numpy(values.ravel()), pa.string()), pa.float64())
        return scores._replace(values=arrow.to_numpy(shortest).reshape(values.shape))

    def passes(self, batch: Batch, scores: Scores) -> NDArray[np.bool_]:
        """Which texts `keep_above` and `keep_below` keep. One with no answer passes neither."""
        labels = scores.labels[:, 0]
        values = scores.values[:, 0]
        passed = labels >= 0
        if isinstance(self._above, float):
            passed &= values >= self._above
        elif self._above is not None and self.classifier.task.max_labels == 1:
            passed &= values >= self._above[labels]
        elif self._above is not None:
            passed &= self._any_reaches(batch, self._above)
        if isinstance(self._below, float):
            passed &= values < self._below
        elif self._below is not None:
            passed &= ~self._any_reaches(batch, self._below)
        return passed

    def table(self) -> dict[str, float]:
        """Each label that a table of `keep_above` lets pass, with its threshold."""
        if not isinstance(self._above, np.ndarray):
            return {}
        pairs = zip(self._predictor.names, self._above.tolist(), strict=True)
        return {label: threshold for label, threshold in pairs if threshold < np.inf}

    def _any_reaches(self, batch: Batch, thresholds: np.ndarray) -> NDArray[np.bool_]:
        """For each text, whether any label reaches its threshold, be it the likeliest or not."""
        reaches = np.zeros(len(batch), np.bool_)
        predictor = Predictor(
            self.classifier, -1, thresholds.min(initial=1), labels=self._step.label
        )
        for start, part in self._parts(batch):
            ranked = predictor.predict(part)
            reached = weights_of(ranked) >= thresholds[ranked.values].astype(np.float32)
            reaches[start + row_numbers(ranked)[reached]] = True
        return reaches

    def _thresholds(self, key: str) -> float | np.ndarray | None:
        """One number, or one for each label. A label that cannot pass has infinity."""
        given = getattr(self._step, key)
        if not isinstance(given, Mapping):
            low, high = self.classifier.task.score_range
            if given is not None and not low <= given <= high:
                raise UserError(f"{option(key)} must be from {low} to {high}, not {given}.")
            return given
        # In a tree, an ancestor is scored only if it is one of the step's labels.
        labels = self._predictor.names if self._step.label else self.classifier.labels
        thresholds = np.full(len(labels), given.get(OTHER_LABELS, np.inf))
        numbers = {name: number for number, name in enumerate(labels)}
        spellings: dict[int, str] = {}
        for name, threshold in given.items():
            if name == OTHER_LABELS:
                continue
            number = numbers.get(name.removeprefix(self.classifier.label_prefix))
            if number is None and self._step.label:
                number = find_label(labels, name, self.classifier.label_prefix)
            elif number is None:
                remedy = f", or also pass {option('label')} for each node of the table"
                number = self.classifier.label_number(name, remedy)
            if (first := spellings.setdefault(number, name)) != name:
                raise UserError(f"{first!r} and {name!r} are one label. Give it one threshold.")
            thresholds[number] = threshold
        if self._predictor.rule.among is not None:
            thresholds[~np.isin(np.arange(len(labels)), self._predictor.rule.among)] = np.inf
        ancestors = len(self._predictor.names) - len(labels)
        return np.append(thresholds, np.full(ancestors, np.inf))

    def _no_scores(self, texts: int) -> Scores:
        shape = texts, self._ranks
        return Scores(np.full(shape, -1, np.int32), np.full(shape, -np.inf))

    def _parts(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """What the model reads, in parts that need little memory. Each comes with its first row."""
        if count := self._step.first_bytes:
            fields = {
                field: _first_bytes(cells, count) if field.kind == TEXT else cells
                for field, cells in batch.fields.items()
            }
            batch = replace(batch, texts=_first_bytes(batch.texts, count), fields=fields)
        has_chars = any(self.classifier.encoder.settings.char_ngrams or ())
        has_many_ids = has_chars and self._lists_ids
        is_light = not has_many_ids and batch.texts.nbytes < (BLOCKS_AT_ONCE + 1) * BATCH_BYTES
        first = 0
        for part in [batch] if is_light else sized(batch):
            for start in range(0, len(part), ROWS_AT_ONCE):
                yield first + start, part.slice(start, start + ROWS_AT_ONCE)
            first += len(part)


def _first_bytes(texts: pa.LargeStringArray, count: int) -> pa.LargeStringArray:
    """A character that would be cut is left out."""
    data, offsets = arrow.to_bytes(texts)
    is_long = np.diff(offsets) > count
    if not is_long.any():
        return texts
    cuts = offsets[:-1][is_long] + count
    for _ in range(3):  # A character has up to three bytes after its first.
        cuts -= data[cuts] & 0xC0 == 0x80
    stops = offsets[1:].copy()
    stops[is_long] = cuts
    return arrow.substrings(data, offsets[:-1], stops)


def _unpickle(
    packed: tuple[Description, Arrays], cleaners: Sequence[str], step: Step
) -> BatchScorer:
    return BatchScorer(unpack(*packed).cleaning(cleaners), step)
