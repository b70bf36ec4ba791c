"""What a close look at a model on labelled data finds."""

from dataclasses import asdict, dataclass
from typing import Any

from fasttext_app.evaluation.confidence import Bin, Point
from fasttext_app.evaluation.metrics import Evaluation


@dataclass(frozen=True)
class Confusion:
    """The best label was `predicted`, and wrong, for `count` texts that have the label `true`."""

    true: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Mistake:
    text: str
    true: list[str]
    predicted: str
    probability: float
    origin: str
    line: int


@dataclass(frozen=True)
class Change:
    """A label's F1 under two models."""

    label: str
    old: float
    new: float


@dataclass(frozen=True)
class Comparison:
    old: Evaluation
    fixed: int  # The texts whose best label was wrong and is now right,
    broken: int  # and the reverse.
    better: list[Change]  # The largest change first.
    worse: list[Change]

    @classmethod
    def of(cls, old: Evaluation, new: Evaluation, fixed: int, broken: int) -> "Comparison":
        shared = [name for name in new.labels if name in old.labels]  # The rest have an F1 of 0.
        changes = [Change(name, old.labels[name].f1, new.labels[name].f1) for name in shared]
        changes.sort(key=lambda change: -abs(change.new - change.old))
        better = [change for change in changes if change.new > change.old]
        worse = [change for change in changes if change.new < change.old]
        return cls(old, fixed, broken, better, worse)


@dataclass(frozen=True)
class Findings:
    """Only the two kinds of `Evaluation` depend on a threshold. The rest is about best labels."""

    scores: Evaluation
    fitted: Evaluation | None  # At the model's own thresholds, if it has them.
    expected_calibration_error: float
    calibration: list[Bin]
    precision_coverage: list[Point]
    confusions: list[Confusion]  # The commonest first.
    hits: dict[str, int]  # How often each label was the best one, and right.
    mistakes: list[Mistake]  # The surest first. A prepared folder has no texts, and so none.
    against: Comparison | None

    def milestones(self) -> list[Point]:
        """A few points of `precision_coverage`, from every text down to half of them."""
        reaching = (
            [point for point in self.precision_coverage if point.coverage >= coverage]
            for coverage in (1, 0.95, 0.9, 0.8, 0.7, 0.5)
        )
        return list(dict.fromkeys(points[0] for points in reaching if points))

    def at_fitted(self) -> dict[str, float]:
        if not (own := self.fitted):
            return {}
        overall = {"precision": own.precision_at_k, "recall": own.recall_at_k, "f1": own.micro_f1}
        return overall | {"macro_f1": own.macro_f1}

    def summary(self) -> dict[str, Any]:
        """As plain values, without any texts."""
        summary = asdict(self.scores) | {
            "expected_calibration_error": self.expected_calibration_error,
            "precision_coverage": [asdict(point) for point in self.precision_coverage],
            "confusions": [asdict(confusion) for confusion in self.confusions],
        }
        if self.fitted:
            summary["fitted_thresholds"] = self.at_fitted()
        if self.against:
            summary["against"] = asdict(self.against)
        return summary
