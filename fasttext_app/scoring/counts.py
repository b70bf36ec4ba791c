"""How many rows a job kept and dropped, by step and by group."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fasttext_app.errors import UserError, option

MAX_GROUPS = 100_000  # Each has a place in memory, and in the record of every shard.


@dataclass
class GroupCounts:
    """What a step did with the rows of one group."""

    kept: int = 0
    dropped: int = 0
    threshold: float | None = None  # From `keep_top`, or from a table of `keep_above`.


@dataclass
class StepCounts:
    """What a step did with the rows that reached it."""

    name: str = ""
    kept: int = 0
    dropped: int = 0
    threshold: float | None = None  # The one that `keep_top` found, if there are no groups.
    by: str | None = None  # The column whose values are the groups.
    groups: dict[str, GroupCounts] = field(default_factory=dict)  # "" has the rows with no value.

    def add(self, other: "StepCounts") -> None:
        self.kept += other.kept
        self.dropped += other.dropped
        for name, counts in other.groups.items():
            group = self.groups.setdefault(name, GroupCounts(threshold=counts.threshold))
            group.kept += counts.kept
            group.dropped += counts.dropped
        check_group_count(len(self.groups))


@dataclass
class ScoreCounts:
    """What `score` did with a corpus."""

    kept: int = 0  # Rows that were written.
    dropped: int = 0  # Rows that a step dropped.
    rejected: int = 0  # Malformed rows.
    damaged: int = 0  # Shards that could not be read to the end.
    steps: list[StepCounts] = field(default_factory=list, compare=False)  # By step and by group.

    def add(self, other: "ScoreCounts") -> None:
        """Count the rows of another part of the same job too."""
        self.kept += other.kept
        self.dropped += other.dropped
        self.rejected += other.rejected
        self.damaged += other.damaged
        for step in other.steps[len(self.steps) :]:
            self.steps.append(replace(step, kept=0, dropped=0, groups={}))
        for own, step in zip(self.steps, other.steps, strict=False):
            own.add(step)

    def __add__(self, other: "ScoreCounts") -> "ScoreCounts":
        total = ScoreCounts()
        total.add(self)
        total.add(other)
        return total

    def to_dict(self) -> dict[str, Any]:
        """What `score --json` prints."""
        return asdict(self)


def check_group_count(count: int) -> None:
    if count > MAX_GROUPS:
        raise UserError(
            f"The rows fall into over {MAX_GROUPS:,} groups. Give {option('by')} a column with "
            "fewer values."
        )
