"""What the training loop asks of an engine. It is given the order and the rates."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.frozen import frozen
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.losses import loss_named

BIAS_LR_SCALE = 0.01  # Every example moves the bias, so it learns slowly.


@frozen
class Examples:
    bags: tuple[Ragged, ...]  # For each table, every example's distinct rows and their weights.
    labels: Ragged  # At least one each. Any weights are their probabilities.
    weights: NDArray[np.float32]  # What each example's loss is multiplied by.
    visits: NDArray[np.int64] | None = None  # How often an epoch has each. By default, once.

    def __len__(self) -> int:
        return len(self.labels)


@frozen
class State:
    """All that training changes. An engine takes its state over, and may change it in place."""

    tables: tuple[NDArray[np.float32], ...]
    output: NDArray[np.float32]
    bias: NDArray[np.float32]
    # Adagrad's sums for the rows of each table, the output and the bias. None at the start.
    accumulators: tuple[NDArray[np.float32], ...] = ()

    def arrays(self) -> tuple[NDArray[np.float32], ...]:
        return *self.tables, self.output, self.bias, *self.accumulators

    def copy(self) -> "State":
        return copy.deepcopy(self)


def adagrad_sums(state: State, settings: Training) -> tuple[NDArray[np.float32], ...]:
    """The accumulators that an engine starts with. SGD has none."""
    if settings.optimizer != "adagrad":
        return ()
    matrices = (*state.tables, state.output, state.bias)
    return state.accumulators or tuple(np.zeros(len(rows), np.float32) for rows in matrices)


def objective_of(settings: Training) -> int:
    return loss_named(settings.loss).kernel_code(settings.margin)


class Engine(Protocol):
    """Minimises the summed cross-entropy. Under softmax, an example's labels share one unit.

    They share it in proportion to their probabilities, and if those are all 0 it takes no step.
    Under any other loss, probability t gives t × the loss for yes + (1 - t) × the loss for no.

    With `margin` the loss is the modified Huber loss of each label: zero for a score beyond ±2
    on the right side, then quadratic, and linear beyond ±2 on the wrong side.

    A regression has one label, whose weight is the value. Its loss is half the squared error.
    """

    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> SupportsFloat:
        """Learn from `order`'s examples, as the rate moves linearly. See `Examples.visits`.

        Return their total loss. An engine may still be at work until that is read with `float`.
        """
        ...

    def state(self) -> State:
        """The state now, from which a new engine would carry on."""
        ...

    def arrays(self) -> Sequence[Any]:
        """The arrays or tensors that hold the state. They may be changed between calls."""
        ...
