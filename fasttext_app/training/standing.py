"""Which run this is, and where it stands."""

import json
from dataclasses import dataclass, field
from typing import Any

from fasttext_app.config import show
from fasttext_app.engines.interface import State

Facts = dict[str, Any]  # What makes a run the one that it is: its data and its settings.


@dataclass
class Position:
    done: int = 0
    loss: float = 0.0  # The sum over this epoch so far.
    seconds: float = 0.0


@dataclass
class Verdicts:
    """What validation has found so far."""

    best_epoch: int = 0
    best_score: float = -1.0
    last_gain: int = 0  # The epoch that first reached that score.


@dataclass
class Standing:
    state: State
    at: Position = field(default_factory=Position)
    verdicts: Verdicts = field(default_factory=Verdicts)
    best: State | None = None
    over: bool = False


def differences(theirs: Facts, ours: Facts) -> str:
    """In words. A fact that only we know of was added after they were stored, and is let be."""

    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return show(tuple(value))
        return "none" if value is None else json.dumps(value).strip('"')

    return "; ".join(
        f"{name} = {shown(value)}, not {shown(ours.get(name))}"
        for name, value in theirs.items()
        if shown(value) != shown(ours.get(name))
    )
