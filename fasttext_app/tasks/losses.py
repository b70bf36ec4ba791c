"""The table of losses. Other modules read an entry's fields, and never compare its name.

A new loss is an entry here. A new gradient also needs its code in each engine that the entry lists,
and a new activation needs its code in `model/head.py`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from fasttext_app.errors import UserError, option
from fasttext_app.frozen import frozen

# Activations: how the head turns scores into probabilities.
SOFTMAX, SIGMOID, STEPPED_SIGMOID, TREE, IDENTITY = range(5)
# Objectives: the gradients that the engines' kernels compute.
CROSS_ENTROPY, BINARY_CROSS_ENTROPY, MODIFIED_HUBER, SQUARED_ERROR = range(4)
# Samplers: how a step chooses the few output rows that it scores.
TREE_PATH = "tree path"
NEGATIVES = "negatives"
CANDIDATES = "candidates"
DRAWN_CANDIDATES = 1024  # For each batch, besides its own labels.


@frozen
class Margin:
    """How a loss trains with the `margin` setting, which makes its objective `MODIFIED_HUBER`.

    Both functions take the number of labels.
    """

    is_default: Callable[[int], bool]
    score_scale: Callable[[int], float]  # Scores stay near ±2. Times this, they are fair logits.


@frozen
class Rates:
    """The default learning rates of a loss that has one way of learning."""

    one_bag: float
    two_bags: float
    uniform_init: float


@frozen
class Loss:
    name: str
    activation: int
    objective: int
    task: str = "single_label"  # The task that it trains, or a variant of which the data chooses.
    engines: tuple[str, ...] = ("numba", "torch", "triton")
    sampler: str | None = None
    margin: Margin | None = None
    max_default_dim: int = 256
    multi_label: bool = False  # Whether choosing it implies that a text can have several labels.
    starts_at_prior: bool = False  # Whether the bias starts at each label's log-odds, or at zero.
    # Multiplies the tables' gradients. Under Adagrad it lengthens only the steps of rare ids.
    table_gain: float = 1.0
    rates: Rates | None = None  # Without them, `training/defaults.py` has the rules.
    max_lr: float = 8.0  # That `tune` tries.
    is_classic: bool = True  # Whether fastText can run its models.
    has_classes: bool = True  # Whether the `class_weights` and `metric` settings apply.

    @property
    def is_bounded(self) -> bool:
        """Whether the gradient has a bound, and fades once an example is right."""
        return self.objective != SQUARED_ERROR

    @property
    def has_logits(self) -> bool:
        """Whether the scores are logits, whose size 16 bits can hold. Others have any scale."""
        return self.activation != IDENTITY

    @property
    def batched(self) -> bool:
        """Whether every engine trains it in batches, by Adagrad."""
        return self.sampler == CANDIDATES

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse the settings that do not go with this loss."""
        if settings.get("margin") is True and not self.margin:
            names = " and ".join(name for name, entry in LOSSES.items() if entry.margin)
            raise UserError(f"margin works with the {names} losses only. Leave it out.")
        is_balanced = settings.get("class_weights") == "balanced"
        if not self.has_classes and (is_balanced or settings.get("metric") not in (None, "auto")):
            raise UserError(
                f"A regression has no classes. Leave out {option('class_weights')} and "
                f"{option('metric')}."
            )

    def suits_margin(self, label_count: int) -> bool:
        return bool(self.margin and self.margin.is_default(label_count))

    def kernel_code(self, margin: bool | None) -> int:
        return MODIFIED_HUBER if margin else self.objective

    def rows_per_step(self, label_count: int, negatives: int) -> int:
        """About how many output rows one example is scored against."""
        if self.sampler == TREE_PATH:
            return label_count.bit_length()
        if self.sampler == CANDIDATES:
            return min(label_count, 2 * DRAWN_CANDIDATES)
        return negatives + 1 if self.sampler == NEGATIVES else label_count

    def initial_bias(self, margin: bool | None, positives: float, examples: int) -> float:
        """For a label that `positives` of the `examples` have."""
        if margin:
            return 4 * positives / examples - 2
        if self.batched:  # Most labels are too rare for their biases to learn their frequencies.
            return 0.75 * math.log(max(positives, 0.1))
        if self.starts_at_prior:
            return math.log((positives + 0.5) / (examples - positives + 0.5))
        return 0.0


# Many competing labels do best under cross-entropy. A few overfit less with a margin.
_ENTRIES = (
    Loss(
        "softmax",
        SOFTMAX,
        CROSS_ENTROPY,
        margin=Margin(lambda labels: labels <= 20, lambda labels: 0.6 + 0.4 * math.log(labels)),
    ),
    Loss(
        "ova",
        SIGMOID,
        BINARY_CROSS_ENTROPY,
        margin=Margin(lambda _: True, lambda _: 2.5),
        max_default_dim=512,  # Labels that share a fixed output's directions disturb one another.
        multi_label=True,
        starts_at_prior=True,
    ),
    Loss("sampled", SOFTMAX, CROSS_ENTROPY, sampler=CANDIDATES, table_gain=4.0),
    Loss("hs", TREE, BINARY_CROSS_ENTROPY, engines=("numba",), sampler=TREE_PATH),
    Loss("ns", SIGMOID, BINARY_CROSS_ENTROPY, engines=("numba",), sampler=NEGATIVES),
    Loss(
        "regression",
        IDENTITY,
        SQUARED_ERROR,
        task="regression",
        max_default_dim=1,
        # Squared error never stops pulling, so it fits noise sooner than a margin does.
        rates=Rates(one_bag=0.3, two_bags=0.15, uniform_init=0.05),
        max_lr=1.0,
        is_classic=False,
        has_classes=False,
    ),
)
LOSSES = {loss.name: loss for loss in _ENTRIES}


def loss_named(name: str | None) -> Loss:
    """The entry for settings whose loss has been chosen."""
    assert name is not None
    return LOSSES[name]
