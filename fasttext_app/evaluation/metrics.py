"""The metrics, counted a batch at a time, and the `Evaluation` that holds them."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import asdict, astuple, dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import printable
from fasttext_app.evaluation.text_table import TextTable, figure, for_notebook
from fasttext_app.frozen import frozen
from fasttext_app.ragged import Ragged, row_numbers
from fasttext_app.tasks.statistics import padded_sum
from fasttext_app.tasks.task import Metric

MIN_EXAMPLES = 20  # A precision is not believed on fewer.
_BINS = 15
_LABELS_IN_A_NOTEBOOK = 20
_DETAILS = "R@", "macro F1@"
# Evenly spaced in log-odds, since a good model's probabilities crowd together near 1.
_GRID = (1 / (1 + np.exp(-np.linspace(-16, 16, 4001)))).round(6)
_THRESHOLDS = _GRID[np.diff(_GRID, prepend=-1) > 0]  # `np.unique` would take 15 ms to import.


@frozen
class LabelScore:
    precision: float
    recall: float
    f1: float
    support: int  # The examples that have this label.


@frozen
class Confusion:
    """The best label was `predicted`, and wrong, for `count` texts that have the label `true`."""

    true: str
    predicted: str
    count: int


@frozen
class CoveragePoint:
    threshold: float
    coverage: float  # The share of texts whose best label reaches the threshold,
    precision: float  # and the share of those labels that are right.


class Curve(NamedTuple):
    """How many answers reach each threshold, and how many of those are right. The last is 0."""

    thresholds: NDArray[np.float64]
    answers: NDArray[np.float64]
    correct: NDArray[np.float64]
    total: int  # With those that no threshold gives, because the model knows nothing in the text.

    def at(self, threshold: float) -> tuple[float, float]:
        place = abs(self.thresholds - threshold).argmin()
        return float(self.answers[place]), float(self.correct[place])


@frozen
class ReliabilityBin:
    probability: float  # The mean.
    accuracy: float
    examples: int


@frozen
class PredictedScores:
    """The scores of the labels that `predict` gives when it is asked for no `k` or threshold."""

    precision: float
    recall: float
    micro_f1: float
    macro_f1: float
    label_free: int  # The examples that have no label,
    flagged: float  # and the share of those that were given one.
    labels: dict[str, LabelScore]


@frozen
class AnswerScores:
    """What `predict` gives with a precision, or by the model's stored rule."""

    answered: float  # The share of texts that get a label,
    precision: float  # and the share of those labels that are right.
    strays: int  # The examples that have no label,
    strays_labelled: int  # and those of them that were given one.
    aim: float | None = field(default=None, compare=False)  # The precision that was asked for.


@frozen
class LevelScores:
    """One level of a tree. An answer that falls back above it counts as none."""

    precision: float
    recall: float
    macro_f1: float
    examples: int  # Whose true path reaches this level.


@frozen
class TreeScores:
    """The scores of each text's first answer. An ancestor of the true label is a right answer."""

    levels: list[LevelScores]  # From the top down.
    answered: float  # The share of texts that get an answer at some level,
    precision: float  # and the share of those answers that are right.


@frozen
class Change:
    """A label's F1 under two models."""

    label: str
    old: float
    new: float


@frozen
class BrokenText:
    """A text on which the new model errs about a label, where the old one did not."""

    text: str
    labels: list[str]  # The true ones.
    old: list[str]
    new: list[str]
    file: str
    line: int | None  # A file that is one text has none.


@frozen
class LabelChange(Change):
    support: int
    fixed: int  # The texts on which only the old model misses this label, or gives it wrongly,
    broken: int  # and those on which only the new one does.
    broken_texts: list[BrokenText]  # The first of those.


@frozen
class Comparison:
    old: "Evaluation"
    fixed: int  # The texts whose best label was wrong and is now right,
    broken: int  # and the reverse.
    better: list[LabelChange]  # The largest change first.
    worse: list[LabelChange]


class BaseEvaluation(ABC):
    """What the evaluations of all tasks give, for the code that shows them."""

    examples: int
    against: Comparison | None
    groups: dict[str, Any] | None = None
    CHANGES: ClassVar[tuple[str, str]]  # What to call a comparison's `fixed` and `broken`.

    @abstractmethod
    def headline(self) -> dict[str, float]:
        """The overall scores, under the names that people see. What matters most comes first."""

    def overall(self) -> dict[str, float]:
        """The headline, and the other figures that `evaluate` prints with it."""
        return self.headline()

    def summary(self) -> str:
        """The headline on one line, for a log."""
        shown = [pair for pair in self.headline().items() if not pair[0].startswith(_DETAILS)]
        return ", ".join(f"{name} {figure(value)}" for name, value in shown)

    @abstractmethod
    def curves(self) -> dict[str, float]:
        """The scores to plot against the epochs."""

    def leading_labels(self) -> dict[str, LabelScore]:
        """Each label's scores. With no `k` or threshold, those of what `predict` gives."""
        return {}

    def notes(self) -> list[str]:
        """Sentences to show beside the figures."""
        return []

    def warnings(self) -> list[str]:
        """Sentences about data that does not match the model."""
        return []

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `evaluate --json` prints them."""

    def group_table(self) -> TextTable:
        """The headline of each group."""
        names = list(self.headline())
        rows = []
        for group, scores in (self.groups or {}).items():
            own = scores.headline()
            rows.append([group or "(blank)", scores.examples, *(own.get(it, "") for it in names)])
        return TextTable("By group", ["group", "examples", *names], rows)

    def _repr_html_(self) -> str:
        overall = {"examples": self.examples, **self.overall()}
        scores = sorted(self.leading_labels().items(), key=lambda pair: pair[1].f1)
        rows = [(name, *astuple(score)) for name, score in scores[:_LABELS_IN_A_NOTEBOOK]]
        header = ["label", "precision", "recall", "F1", "examples"]
        tables = [
            TextTable("Evaluation", list(overall), [list(overall.values())]),
            self.group_table(),
            TextTable("Labels, the weakest first", header, rows),
        ]
        return for_notebook(tables, self.notes())


@dataclass(frozen=True)
class Evaluation(BaseEvaluation):
    """A classifier's scores, as fractions. One with nothing to divide by is 0.

    The calibration error, coverage and confusions describe each text's best label, whatever `k`
    and `threshold` are. `==` compares only the fields up to `unseen_labels`. A regression gives a
    `ValueEvaluation`, and its four figures are `None` here. Texts with no labels give a
    `DriftEvaluation`.

    Example:
        >>> scores = model.evaluate("test.csv")
        >>> scores.precision_at_k, scores.labels["billing"].recall, scores.confusions[0]
    """

    examples: int
    k: int
    threshold: float
    precision_at_k: float  # Right predictions over all predictions.
    recall_at_k: float  # Right predictions over all true labels.
    macro_f1: float  # The mean F1 of `labels`.
    labels: dict[str, LabelScore]  # Every label that was true or predicted at least once.
    unseen_labels: dict[str, int]  # Labels that the model lacks, and their examples: all misses.
    # The mean gap between the best label's probability and how often it is right, in 15 bins.
    expected_calibration_error: float = field(default=0.0, compare=False)
    # For up to 100 thresholds, the share of texts that is answered, and of those that is right.
    precision_coverage: tuple[CoveragePoint, ...] = field(default=(), compare=False)
    confusions: tuple[Confusion, ...] = field(default=(), compare=False)  # The commonest first.
    # Precision, recall, F1 and macro F1 at the model's own thresholds, if it has them.
    fitted_thresholds: dict[str, float] | None = field(default=None, compare=False)
    against: Comparison | None = field(default=None, compare=False)
    # The scores of `predict`'s default answers, if a text may get several labels or none.
    predicted: PredictedScores | None = field(default=None, compare=False)
    # Of the examples with no label, if there are any, the share given one at `k` and `threshold`.
    flagged: float | None = field(default=None, compare=False)
    # The texts in which the model knows nothing, if there are any. `predict` gives them no label.
    unknown_texts: int | None = field(default=None, compare=False)
    # With `precision` or a stored rule: the share that is answered, and how often it is right.
    answers: AnswerScores | None = field(default=None, compare=False)
    tree: TreeScores | None = field(default=None, compare=False)  # If the labels are paths.
    groups: "dict[str, Evaluation] | None" = field(default=None, compare=False)  # With `by`.

    CHANGES = "fixed", "broken"
    mae: ClassVar[float | None] = None
    rmse: ClassVar[float | None] = None
    pearson: ClassVar[float | None] = None
    spearman: ClassVar[float | None] = None

    @property
    def micro_f1(self) -> float:
        precision = self.precision_at_k
        recall = self.recall_at_k
        return share(2 * precision * recall, precision + recall)

    def headline(self) -> dict[str, float]:
        at = "all" if self.k == -1 else self.k
        ranked = {f"P@{at}": self.precision_at_k, f"R@{at}": self.recall_at_k}
        if not (predicted := self.predicted):
            return ranked | {"macro F1": self.macro_f1}
        scores = predicted if self._is_default() else self
        leading = {"micro F1": scores.micro_f1, "macro F1": scores.macro_f1}
        if predicted.label_free:
            leading["label-free flagged"] = scores.flagged or 0.0
        if scores is self:
            return leading | ranked
        return leading | ranked | {f"macro F1@{at}": self.macro_f1}

    def overall(self) -> dict[str, float]:
        return self.headline() | {"ECE": self.expected_calibration_error}

    def notes(self) -> list[str]:
        notes = []
        if given := self.answers:
            notes.append(
                f"predict answers {given.answered:.1%} of the texts, with a precision of "
                f"{given.precision:.1%}."
            )
        if given and given.strays:
            notes[0] += (
                f" Of the {given.strays:,} that have no label, {given.strays_labelled:,} get one."
            )
        if count := self.unknown_texts:
            notes.append(
                f"Texts in which the model knows nothing, so predict gives no label: {count:,}"
            )
        return notes

    def warnings(self) -> list[str]:
        if not (unseen := self.unseen_labels):
            return []
        names = printable(", ".join(list(unseen)[:5])) + (", …" if len(unseen) > 5 else "")
        return [
            f"The model never saw {len(unseen):,} of these labels ({names}). "
            f"Each use counts as a miss: {sum(unseen.values()):,} in all."
        ]

    def curves(self) -> dict[str, float]:
        curves = {"precision": self.precision_at_k, "macro_f1": self.macro_f1}
        return curves | {"micro_f1": self.predicted.micro_f1} if self.predicted else curves

    def leading_labels(self) -> dict[str, LabelScore]:
        return self.predicted.labels if self.predicted and self._is_default() else self.labels

    def _is_default(self) -> bool:
        return self.k == 1 and not self.threshold

    def weakest(self) -> list[tuple[str, LabelScore]]:
        """The labels from the lowest F1 up, and of equals the commonest first."""
        scores = self.leading_labels()
        return sorted(scores.items(), key=lambda item: (item[1].f1, -item[1].support))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `evaluate --json` prints them."""

        def without_none(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in pairs if value is not None}

        return asdict(self, dict_factory=without_none)

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {figure(value)}" for name, value in self.headline().items())
        return f"<Evaluation: {self.examples:,} examples, {len(self.labels):,} labels, {scores}>"


@Evaluation.register  # To a user, every result of `evaluate` is one.
@dataclass(frozen=True)
class ValueEvaluation(BaseEvaluation):
    """A regression's scores. Each figure is an attribute: `mae`, `rmse`, `pearson`, `spearman`."""

    examples: int
    figures: dict[Metric, float]
    against: Comparison | None = field(default=None, compare=False)
    groups: "dict[str, ValueEvaluation] | None" = field(default=None, compare=False)  # With `by`.

    CHANGES = "closer", "further"

    def __getattr__(self, name: str) -> float:
        for metric, value in vars(self).get("figures", {}).items():
            if metric.attribute == name:
                return value
        raise AttributeError(f"A regression's evaluation has no {name!r}.")

    def headline(self) -> dict[str, float]:
        return {metric.name: value for metric, value in self.figures.items()}

    def curves(self) -> dict[str, float]:
        return {metric.attribute: value for metric, value in self.figures.items()}

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = {"examples": self.examples, **self.curves()}
        if self.against:
            plain["against"] = vars(self.against) | {"old": self.against.old.to_dict()}
        if self.groups:
            plain["groups"] = {name: scores.to_dict() for name, scores in self.groups.items()}
        return plain

    def __repr__(self) -> str:
        return f"<Evaluation: {self.examples:,} examples, {self.summary()}>"


class LabelCounts:
    """Each label's true positives, predictions and support."""

    def __init__(self) -> None:
        self._examples = 0
        self._counts = [np.zeros(0, np.int64)] * 3

    def add(self, predicted: Ragged, true: Ragged) -> None:
        self._examples += len(true)
        labels = predicted.values[is_correct(predicted, true)], predicted.values, true.values
        self._counts = list(map(padded_sum, self._counts, map(np.bincount, labels)))

    def evaluation(self, names: list[str], known: int, k: int, threshold: float) -> Evaluation:
        """The model has the first `known` of the `names`."""
        counts = np.stack([np.pad(each, (0, len(names) - len(each))) for each in self._counts])
        rows = zip(names, counts.T.tolist(), strict=True)
        scores = {name: _label_score(*row) for name, row in rows if any(row)}
        overall = _label_score(*counts.sum(axis=1).tolist())
        macro_f1 = share(sum(label.f1 for label in scores.values()), len(scores))
        unseen = {name: scores[name].support for name in names[known:] if name in scores}
        figures = overall.precision, overall.recall, macro_f1
        return Evaluation(self._examples, k, threshold, *figures, scores, unseen)


class ConfusionMatrix:
    """How often each true label had each best label. It is sparse."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()  # The true label's number is in the upper half.

    def add(self, best: np.ndarray, true: Ragged, correct: NDArray[np.bool_]) -> None:
        """A right answer is no confusion with its text's other labels."""
        texts = row_numbers(true)
        counted = ~correct[texts] | (true.values == best[texts])
        pairs = true.values.astype(np.int64) << 32 | best[texts]
        distinct, counts = np.unique(pairs[counted], return_counts=True)
        self._counts.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))

    def cells(self, names: list[str]) -> list[Confusion]:
        """The commonest first, with those of the diagonal."""
        cells = [(-n, names[pair >> 32], names[pair % 2**32]) for pair, n in self._counts.items()]
        return [Confusion(true, best, -count) for count, true, best in sorted(cells)]


class Reliability:
    """How often the best label is right at each probability, counted in a fixed number of bins."""

    def __init__(self) -> None:
        self._bins = np.zeros((3, _BINS))  # Examples, right answers, summed probabilities.
        self._fine = np.zeros((2, len(_THRESHOLDS)))  # Examples, right answers.

    def add(
        self,
        probabilities: NDArray[np.float32],
        correct: NDArray[np.bool_],
        known: NDArray[np.bool_] | None = None,
    ) -> None:
        """A label whose text is not `known` is never an answer, so it is on no curve."""
        bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
        fine = np.searchsorted(_THRESHOLDS.astype(np.float32), probabilities, side="right") - 1
        self._bins += [np.bincount(bins, each, _BINS) for each in (None, correct, probabilities)]
        right = correct if known is None else correct & known
        self._fine += [np.bincount(fine, each, len(_THRESHOLDS)) for each in (known, right)]

    @property
    def total(self) -> int:
        return int(self._bins[0].sum())

    def bins(self) -> list[ReliabilityBin]:
        """Those of equal width that have any examples."""
        rows = self._bins.T.tolist()
        return [ReliabilityBin(total / n, correct / n, int(n)) for n, correct, total in rows if n]

    def expected_calibration_error(self) -> float:
        """The mean gap between probability and accuracy."""
        sizes, correct, totals = self._bins
        return share(float(abs(correct - totals).sum()), float(sizes.sum()))

    def curve(self) -> Curve:
        answers, correct = self._fine[:, ::-1].cumsum(axis=1)
        return Curve(_THRESHOLDS[::-1], answers, correct, self.total)

    def precision_coverage(self, points: int = 100, min_examples: int = 1) -> list[CoveragePoint]:
        """From the surest answers to all of them, in about so many equal steps."""
        used = np.flatnonzero(self._fine[0])[::-1]
        if not len(used):
            return []
        answered, correct = self._fine[:, used].cumsum(axis=1)
        steps = (np.arange(1, points + 1) * answered[-1] / points).clip(min_examples, answered[-1])
        curve = np.stack([_THRESHOLDS[used], answered / self.total, correct / answered], axis=1)
        chosen = np.unique(np.searchsorted(answered, steps))
        return [CoveragePoint(*row) for row in curve[chosen].tolist()]


def is_correct(predicted: Ragged, true: Ragged) -> NDArray[np.bool_]:
    """For each predicted label, whether its text has it."""
    pairs = [row_numbers(labels) << 32 | labels.values for labels in (predicted, true)]
    return np.isin(pairs[0], pairs[1])


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _label_score(true_positives: int, predicted: int, support: int) -> LabelScore:
    f1 = share(2 * true_positives, predicted + support)
    return LabelScore(share(true_positives, predicted), share(true_positives, support), f1, support)
