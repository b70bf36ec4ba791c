"""The processes that train one model. This is a team of one, and `ranks.py` has the other kind."""

from collections.abc import Callable
from typing import Any, TypeVar

from fasttext_app.engines.interface import Engine

Value = TypeVar("Value")


class Team:
    """Every member makes the same calls, in the same order."""

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share_of(self, count: int) -> tuple[int, int]:
        """Where this member's examples start and stop.

        All have as many, so that they pause together, and a few examples may be in two shares.
        """
        start = count * self.rank // self.size
        return start, start + -(-count // self.size)

    def highest(self, *values: float) -> list[float]:
        """The highest that any member has of each."""
        return list(values)

    def from_leader(self, make: Callable[[], Value]) -> Value:
        return make()

    def check_same(self, facts: dict[str, Any]) -> None:
        """Refuse members that were given different jobs."""

    def merger(self, engine: Engine) -> Callable[[], None]:
        """What gives every member's engine all that the others have learned since the last call."""
        return lambda: None
