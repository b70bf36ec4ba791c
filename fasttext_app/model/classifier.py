"""A trained model: an encoder, a list of tables and a head."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.errors import UserError
from fasttext_app.features.cleaning import cleaners_named
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.labels import find_label
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import TEXT, Field
from fasttext_app.model.backend import (
    Backend,
    BackendFactory,
    CpuBackend,
    NotFinite,
    Tables,
    hidden_limit,
    pooled,
)
from fasttext_app.model.card import Card
from fasttext_app.model.classic import departures
from fasttext_app.model.familiarity import Familiarity
from fasttext_app.model.head import Floats, Head, reaching
from fasttext_app.model.rejection import Rejection, known_weight_shares, sureness
from fasttext_app.model.tables import largest_cell, scaled
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.ragged import Ragged, emptied, weights_of
from fasttext_app.storage.permissions import EVERYONE, Readers
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.nodes import Nodes
from fasttext_app.tasks.task import Rule, Task

if TYPE_CHECKING:
    from fasttext_app.model.single import SingleText
    from fasttext_app.model.word_sums import WordSums

Result = TypeVar("Result")


@frozen
class Calibration:
    """What held-out examples say about the probabilities. The scaling itself is in the weights."""

    examples: int  # How many it was fitted on.
    # Probabilities of the best label, in falling order. With `Rejection.ranks`, its sureness.
    cuts: list[float]
    precisions: list[float]  # The precision of the answers at or above each cut.
    thresholds: list[float]  # Each label's, if labels are given by thresholds. Otherwise empty.
    rejection: Rejection | None = None  # The precisions are of the texts that it accepts.

    def __post_init__(self) -> None:
        shares = np.array([*self.cuts, *self.precisions, *self.thresholds], float)
        if len(self.cuts) != len(self.precisions) or not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError("its calibration is inconsistent")


@frozen
class ProductCodes:
    """How an `.ftz` stored a table."""

    table: np.ndarray
    codes: np.ndarray  # For each slice of a row, the number of its centroid.
    centroids: list[np.ndarray]  # For each slice.
    lengths: tuple[np.ndarray, np.ndarray] | None  # Of the rows: their codes, and the centroids.


@frozen
class Classifier:
    """`scores = concatenate(sums of each table's rows) @ head.weight.T + head.bias`

    One with no labels comes from an unsupervised fastText model, and gives only vectors.
    """

    encoder: Encoder
    tfidf: TfidfTransform
    labels: list[str]
    training: Training
    tables: Tables  # A single table may be narrower than `dim`: its other columns are zero.
    head: Head
    folded: Tables = ()  # Each table times its part of the head's weight: the same scores.
    task: Task = SINGLE_LABEL
    label_prefix: str = LABEL_PREFIX  # What fastText's files and interface put before `labels`.
    calibration: Calibration | None = None
    code_bits: int = 0  # If compressed, what a cell of `tables` takes in the file.
    text_columns: tuple[str, ...] = ()  # The names of the columns that it was trained on.
    backend_factory: BackendFactory = CpuBackend
    origin: str = "The model"  # What to call it in a message: its file, if it has one.
    product_codes: ProductCodes | None = None  # They keep an ONNX file as small as the `.ftz`.
    abstains: bool = True  # False if it was stored before models abstained: see `familiarity`.
    readers: Readers = EVERYONE  # Who may read its data, and so any file that it is written to.
    card: Card | None = None  # fastText's models and those of 0.1.0 have none.

    @property
    def width(self) -> int:
        """The length of a text's vector."""
        return sum(self.tfidf.settings.widths(self.training.dim or 0))

    @property
    def columns(self) -> list[Field]:
        """What it reads of a table. A model that joins text columns has one for each of them."""
        fields = self.encoder.fields
        values = [field for field in fields if field.kind != TEXT]
        if len(fields) - len(values) > 1:
            return list(fields)
        return [*map(Field, self.text_columns), *values] if self.text_columns else []

    def label_number(self, name: str, remedy: str = "") -> int:
        """Of a label in any of its spellings. `remedy` is offered for a branch of a tree."""
        if self.nodes and name in self.nodes.names[len(self.labels) :]:
            path = self.task.levels(name)
            under = next(it for it in self.labels if self.task.levels(it)[: len(path)] == path)
            raise UserError(
                f"{name!r} is a branch of the tree. Name a whole label, such as {under!r}{remedy}."
            )
        return find_label(self.labels, name, self.label_prefix)

    @cached_property
    def nodes(self) -> Nodes | None:
        """The tree of its labels, if they are paths. `rank` and `predict` take no notice of it."""
        return self.task.nodes(self.labels)

    @cached_property
    def thresholds(self) -> Floats | None:
        """Each label's, if labels are given by thresholds. A model that may give none has them."""
        if self.calibration and self.calibration.thresholds:
            return np.array(self.calibration.thresholds, np.float32)
        return None if self.task.min_labels else np.full(len(self.labels), 0.5, np.float32)

    @property
    def rejection(self) -> Rejection | None:
        return self.calibration.rejection if self.calibration else None

    @cached_property
    def rejects_by_sureness(self) -> bool:
        return bool(self.rejection and (self.rejection.least_sureness or self.rejection.ranks))

    @cached_property
    def threshold_range(self) -> tuple[float, float]:
        """The lowest and the highest of `thresholds`."""
        assert self.thresholds is not None
        return float(self.thresholds.min()), float(self.thresholds.max())

    @cached_property
    def familiarity(self) -> Familiarity | None:
        """`None` if it answers every text, as a regression and a model like fastText's do."""
        if not self.abstains or not self.task.abstains or not departures(self):
            return None
        return Familiarity(self.encoder, self.tfidf)

    @cached_property
    def backend(self) -> Backend:
        return self.backend_factory(self.tfidf, *self.layers())

    def layers(self) -> tuple[Tables, Head]:
        """The tables and the head that prediction uses."""
        if not self.labels:
            raise UserError(
                "This is an unsupervised model: it has word vectors but no labels, so it cannot "
                "classify. Use it to embed texts, or name a supervised model."
            )
        if self.folded:
            return self.folded, self.head.without_weight()
        return self.tables, self.head

    def vectors(self, ids: Ragged) -> Floats:
        """The texts' vectors, with the shape (texts, `width`)."""
        sums = self._finite(pooled, self.tfidf, self.tables, ids)
        return _padded(np.concatenate(sums, axis=1), self.width)

    def scores(self, ids: Ragged) -> Floats:
        """The scores before the activation, with the shape (texts, labels)."""
        return self._finite(self.backend.scores, ids)

    def probabilities(self, ids: Ragged) -> Floats:
        """The probabilities, with the shape (texts, labels)."""
        return self._finite(self.backend.probabilities, ids)

    def knows(self, ids: Ragged) -> NDArray[np.bool_]:
        """For each text, whether the model knows enough of it to give it a label."""
        if self.familiarity is None:
            return np.ones(len(ids) // self.tfidf.stride, np.bool_)
        return self.familiarity.knows(ids)

    def sureness(self, ids: Ragged, ranked: Ragged | None = None) -> Floats:
        """Each text's, by the stored rule. `ranked` saves ranking the labels again.

        A text that has no label in `ranked` may get any value.
        """
        assert self.rejection
        if ranked is None:
            ranked = self.rank(ids, 1, -np.inf)
        best = np.append(weights_of(ranked), np.float32(0))[ranked.offsets[:-1]]
        return sureness(best, known_weight_shares(self.tfidf, ids), self.rejection.power)

    def accepts(
        self, ids: Ragged, ranked: Ragged | None = None, least_sureness: float = 0.0
    ) -> NDArray[np.bool_]:
        """For each text, whether the model `knows` it and its stored rule does not reject it."""
        known = self.knows(ids)
        if not (self.rejection and self.rejects_by_sureness):
            return known
        least = max(least_sureness, self.rejection.least_sureness)
        return known & (self.sureness(ids, ranked) >= np.float32(least))

    def rank(self, ids: Ragged, k: int, threshold: float) -> Ragged:
        """Each text's likeliest labels, weighted by probability."""
        return self.given(ids, Rule(k, threshold))

    def given(self, ids: Ragged, rule: Rule) -> Ragged:
        """The labels that the rule gives each text, weighted by probability."""
        ranked = self._top_k(self.backend.top_k, ids, rule)
        if rule.abstains:
            best = ranked if rule.among is None else None
            ranked = emptied(ranked, ~self.accepts(ids, best, rule.least_sureness))
        return _reaching_own_thresholds(ranked, rule)

    def predict(self, batch: Batch, rule: Rule) -> Ragged:
        """`given` for texts. A blank text gets no labels."""
        batch = replace(batch, texts=self.encoder.clean(batch.texts))
        return emptied(self.predict_cleaned(batch, rule), batch.blank())

    def predict_cleaned(self, batch: Batch, rule: Rule) -> Ragged:
        """`given` for texts that have been through the encoder's `clean`, blank or not."""
        needs_ids = batch.fields or (rule.abstains and self.rejects_by_sureness)
        if len(batch) and not needs_ids and self._word_sums:
            ranked = self._top_k(self._word_sums.top_k, batch.texts, rule)
            return _reaching_own_thresholds(ranked, rule)
        return self.given(self.encoder.encode_cleaned(batch.texts, batch.fields), rule)

    def predict_one(self, text: str, rule: Rule) -> tuple[list[int], list[float]]:
        """`predict` for one text, with little overhead: label numbers and their probabilities."""
        is_plain = self.head.clusters is None and not self.head.odds
        if rule.among is None and is_plain and not (rule.abstains and self.rejects_by_sureness):
            k = self._limit(rule.k)
            answer = self._single.predict(text, k, rule.threshold, rule.keeps_best, rule.abstains)
            if answer is not None:
                return _one_reaching_own_thresholds(*answer, rule)
        from fasttext_app.io.memory import read_memory

        ranked = self.predict(next(read_memory([text])), rule)
        return ranked.values.tolist(), weights_of(ranked).tolist()

    def check_weights(self) -> None:
        """Read every table, for a job that would not notice a score that is not finite."""
        limit = hidden_limit(self.head)
        if not all(largest_cell(table) < limit for table in (*self.tables, *self.folded)):
            raise self._not_finite()

    def rescaled(self, scale: float, shift: float) -> "Classifier":
        """The model whose scores are `scale` times these, plus `shift`."""
        if (scale, shift) == (1, 0):
            return self
        weight = self.head.weight * np.float32(scale)
        bias = self.head.bias * scale + shift
        head = replace(self.head, weight=weight, bias=bias.astype(np.float32))
        folded = tuple(scaled(table, scale) for table in self.folded)
        return replace(self, head=head, folded=folded, calibration=None)

    def cleaning(self, names: Sequence[str]) -> "Classifier":
        """The model that applies these cleaners to each text first."""
        if not names:
            return self
        return replace(self, encoder=replace(self.encoder, cleaners=cleaners_named(names)))

    def widened(self) -> "Classifier":
        """The same model with all `dim` columns in its table, as fastText's interface needs."""
        if self.head.weight.shape[1] == self.width:
            return self
        head = replace(self.head, weight=_padded(self.head.weight, self.width))
        return replace(self, tables=(_padded(self.tables[0], self.width),), head=head)

    @cached_property
    def _single(self) -> "SingleText":
        from fasttext_app.model.single import SingleText

        return SingleText(self.encoder, self.tfidf, *self.layers(), self.familiarity)

    @cached_property
    def _word_sums(self) -> "WordSums | None":
        if self.backend_factory is not CpuBackend or self.encoder.fields or departures(self):
            return None
        from fasttext_app.model.word_sums import WordSums

        (table,), head = self.layers()
        return WordSums(self.encoder, self.tfidf, table, head)

    def _top_k(self, top_k: Callable[..., Ragged], texts: Any, rule: Rule) -> Ragged:
        k = self._limit(rule.k)
        return self._finite(top_k, texts, k, rule.threshold, rule.among, rule.keeps_best)

    def _finite(self, compute: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return compute(*arguments)
        except NotFinite:
            raise self._not_finite() from None

    def _not_finite(self) -> NotFinite:
        return NotFinite(
            f"{self.origin} is damaged: it gives a score that is not finite. "
            "Copy, download or train it again."
        )

    def _limit(self, k: int) -> int:
        return len(self.labels) if k == -1 else min(int(k), len(self.labels))


def _reaching_own_thresholds(ranked: Ragged, rule: Rule) -> Ragged:
    if rule.own_thresholds is None:
        return ranked
    return reaching(ranked, rule.own_thresholds[ranked.values], rule.keeps_best)


def _one_reaching_own_thresholds(
    numbers: list[int], values: list[float], rule: Rule
) -> tuple[list[int], list[float]]:
    if rule.own_thresholds is None:
        return numbers, values
    kept = [
        place
        for place, number in enumerate(numbers)
        if values[place] >= rule.own_thresholds[number] or (rule.keeps_best and place == 0)
    ]
    return [numbers[place] for place in kept], [values[place] for place in kept]


def _padded(matrix: np.ndarray, width: int) -> np.ndarray:
    missing = width - matrix.shape[1]
    return np.pad(matrix, ((0, 0), (0, missing))) if missing else matrix
