"""Whether texts with no labels are like those that a model was measured on in training.

A difference counts only if it is both beyond chance and large enough to matter. Sureness and known
words count only when they fall, since the held-out texts were often scored by a weaker model.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.metrics import MIN_EXAMPLES, BaseEvaluation, Change
from fasttext_app.features.counted_ids import KINDS, WORDS
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.model.card import Profile, Spread
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, row_numbers, select, weights_of
from fasttext_app.tasks.task import Task

STANDARD_ERRORS = 3  # A smaller difference may be chance.
MIN_FALL = 0.05  # In mean sureness, or in the mean share of known words.
MIN_MOVED = 0.1  # The share of answers that went to other labels, beyond what chance moves.
NO_LABEL = "(no label)"
_LABELS_LISTED = 20
_CHANCE_DRAWS = 100


@frozen
class Shift:
    held_out: float
    now: float
    drifted: bool


@frozen
class Mix:
    moved: float  # The share of answers that would have to change to give the held-out mix.
    by_chance: float  # What two samples of these sizes usually differ by.
    drifted: bool
    labels: list[Change]  # Each label's share of the answers, the largest change first.


@frozen
class DriftEvaluation(BaseEvaluation):
    """Texts with no labels, beside those that were held out in training."""

    examples: int
    drifted: bool  # Whether any of the three below has.
    sureness: Shift  # The mean probability of the answers.
    known_words: Shift  # The mean share of a text's words that the model knows.
    mix: Mix | None  # Of the labels given. A model with the `sampled` loss has none.

    against = None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The texts had no labels, so their evaluation has no {name!r}.")

    def headline(self) -> dict[str, float]:
        return {"sureness": self.sureness.now, "known words": self.known_words.now}

    def curves(self) -> dict[str, float]:
        return {}

    def notes(self) -> list[str]:
        signs = []
        if self.known_words.drifted:
            signs.append("the model knows fewer of their words")
        if self.sureness.drifted:
            signs.append("it is less sure of them" if signs else "the model is less sure of them")
        if self.mix and self.mix.drifted:
            signs.append("they get another mix of labels")
        if signs:
            return [
                f"These texts have drifted: {'; '.join(signs)}. Label some, and evaluate those."
            ]
        if self.examples < MIN_EXAMPLES:
            return [f"These texts are too few to show drift. Give {MIN_EXAMPLES} or more."]
        return ["These texts show no drift from those that were held out in training."]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        verdict = "drifted" if self.drifted else "no drift"
        return f"<Evaluation: {self.examples:,} texts with no labels, {verdict}, {self.summary()}>"


class ProfileCounts:
    """Gathers a `Profile`, a batch at a time. With no labels, it leaves out the answers."""

    def __init__(self, task: Task, thresholds: Sequence[float], label_count: int) -> None:
        self._task = task
        self._thresholds = np.asarray(thresholds, np.float32)
        self._answers = np.zeros(label_count, np.int64)
        self._sums = np.zeros((2, 2))  # Of sureness and of known words, then of their squares.
        self.texts = 0

    def add(self, best: np.ndarray, probabilities: Floats, known_words: Floats) -> None:
        """Each text's likeliest label, that label's probability, and its share of known words."""
        if not self._task.min_labels:  # A low probability is a sure answer of none.
            best = best[probabilities >= self._thresholds[best]]
            probabilities = np.maximum(probabilities, 1 - probabilities)
        if len(self._answers):
            self._answers += np.bincount(best, minlength=len(self._answers))
        values = np.stack([probabilities, known_words]).astype(np.float64)
        self._sums += [values.sum(axis=1), np.square(values).sum(axis=1)]
        self.texts += len(known_words)

    def profile(self) -> Profile:
        means, squares = self._sums / self.texts
        deviations = np.sqrt((squares - means**2).clip(0))
        sureness, known_words = map(Spread, means.round(4).tolist(), deviations.round(4).tolist())
        return Profile(self.texts, sureness, known_words, self._answers.tolist())


def known_shares(model: Classifier, ids: Ragged) -> Floats:
    """For each text, the share of its words that have a table row."""
    stride = model.tfidf.stride
    words = select(ids, np.arange(len(ids)) % KINDS == WORDS)
    texts = row_numbers(words) // (stride // KINDS)
    counts = weights_of(words)
    has_row = model.tfidf.rows_of(words.values) >= 0
    known = np.bincount(texts, counts * has_row, len(ids) // stride)
    totals = np.bincount(texts, counts, len(known))
    return (known / totals.clip(1)).astype(np.float32)


def held_out_profile(model: Classifier) -> Profile | None:
    held_out = model.card and model.card.held_out
    return held_out.profile if held_out else None


def measure_drift(model: Classifier, batches: Iterable[Batch], threads: int) -> DriftEvaluation:
    """The model must have a `held_out_profile`. Blank texts are left out."""
    before = held_out_profile(model)
    assert before

    def measured(batch: Batch) -> tuple[np.ndarray, Floats, Floats]:
        ids = model.encoder.encode_batch(batch.select(~batch.blank()))
        best = model.rank(ids, 1, -np.inf)
        return best.values, weights_of(best), known_shares(model, ids)

    thresholds = [] if model.thresholds is None else model.thresholds.tolist()
    counts = ProfileCounts(model.task, thresholds, len(before.answers))
    for part in ordered_map(measured, filter(len, batches), threads):
        counts.add(*part)
    if not counts.texts:
        raise UserError(f"Every text is blank. Check {option('text_column')}.")
    now = counts.profile()
    sizes = before.texts, now.texts
    sureness = _fall(before.sureness, now.sureness, sizes)
    known_words = _fall(before.known_words, now.known_words, sizes)
    mix = _mix(before, now, [*model.labels, NO_LABEL]) if before.answers else None
    drifted = any(each and each.drifted for each in (sureness, known_words, mix))
    return DriftEvaluation(now.texts, drifted, sureness, known_words, mix)


def _fall(before: Spread, now: Spread, sizes: tuple[int, int]) -> Shift:
    error = math.sqrt(before.deviation**2 / sizes[0] + now.deviation**2 / sizes[1])
    has_fallen = before.mean - now.mean > max(MIN_FALL, STANDARD_ERRORS * error)
    return Shift(before.mean, now.mean, has_fallen and sizes[1] >= MIN_EXAMPLES)


def _mix(before: Profile, now: Profile, names: list[str]) -> Mix:
    """Chance is simulated, since many labels have too few answers for a formula."""
    old, new = (np.array([*it.answers, it.texts - sum(it.answers)]) for it in (before, now))
    pooled = (old + new) / (before.texts + now.texts)
    random = np.random.default_rng(0)

    def sample(texts: int) -> np.ndarray:
        return random.multinomial(texts, pooled) / texts

    chance = [_moved(sample(before.texts), sample(now.texts)) for _ in range(_CHANCE_DRAWS)]
    old = old / before.texts
    new = new / now.texts
    moved = _moved(old, new)
    by_chance = float(np.mean(chance))
    has_moved = moved - by_chance > max(MIN_MOVED, STANDARD_ERRORS * float(np.std(chance)))
    order = np.argsort(-abs(new - old), kind="stable")[:_LABELS_LISTED].tolist()
    changes = [Change(names[at], float(old[at]), float(new[at])) for at in order if pooled[at]]
    return Mix(moved, by_chance, has_moved and now.texts >= MIN_EXAMPLES, changes)


def _moved(old: np.ndarray, new: np.ndarray) -> float:
    """The total variation distance between two lists of shares."""
    return float(abs(new - old).sum() / 2)
