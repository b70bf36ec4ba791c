"""How long a run lasts, how it is cut up, and its learning rate along the way."""

import math
from dataclasses import dataclass

from fasttext_app.config import Runtime, Training


@dataclass(frozen=True)
class Schedule:
    """Places in a run are counts of the examples done, over all epochs."""

    epoch: int  # The examples in one.
    total: float  # Infinite if only time ends the run.
    seconds: float
    lr: float
    chunk: int  # The most examples that an engine is given at once.
    round: int  # The most between pauses, at which all work so far is done.

    def share(self, done: int, seconds: float) -> float:
        """How far the run is towards whichever bound it will reach first."""
        return min(1.0, max(done / self.total, seconds / self.seconds))

    def rate(self, done: int, seconds: float) -> float:
        return self.lr * (1 - self.share(done, seconds))

    def epoch_of(self, done: int) -> int:
        """The epoch of the last example that was done, from 1."""
        return -(-done // self.epoch)

    def next_stop(self, done: int, every: int) -> int:
        """The next multiple of `every` within the epoch, or the end of the epoch or the run."""
        seen = done % self.epoch
        return int(min(done + every - seen % every, done + self.epoch - seen, self.total))


def total_examples(settings: Training, runtime: Runtime, epoch: int) -> float:
    by_epochs = settings.epochs * epoch if settings.epochs else math.inf
    return min(by_epochs, (runtime.steps or math.inf) * (settings.batch_size or 1))
