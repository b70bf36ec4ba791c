"""A model's stored rule for answering "none of these".

    sureness = the best label's probability × the known share ** power

The known share is the part of a text's squared TF-IDF weight that is on ids with a table row. With
many labels a stray text gets a low probability. With few it cannot, and its known share gives it
away. In the product, whichever of the two varies more decides.

A power of 2 is near the best, with two labels or with a hundred.
"""

import copy

import numpy as np

from fasttext_app.features.bags import Plan
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.frozen import frozen
from fasttext_app.model.backend import slices
from fasttext_app.model.head import Floats
from fasttext_app.ragged import Ragged, weights_of

MAX_POWER = 4.0
_TEXTS_AT_ONCE = 1024


@frozen
class Rejection:
    power: float
    least_sureness: float  # A text that is less sure gets no label.
    share: float  # Of the held-out texts that have a label, those that are rejected.
    strays: int  # The held-out texts with no label that it was fitted to.
    precision: float | None = None  # What `predict` aims at when it is given no `k` or threshold.
    ranks: bool = False  # Whether the cuts for a precision are made in sureness, as for strays.

    def __post_init__(self) -> None:
        shares = self.least_sureness, self.share, self.power / MAX_POWER, self.precision or 0
        if not all(0 <= each <= 1 for each in shares) or self.strays < 0:
            raise ValueError("its rule for rejecting texts is inconsistent")

    def summary(self) -> str:
        parts = []
        if self.least_sureness:
            parts.append(f"gives no label to {self.share:.1%} of held-out texts that have one")
        if self.precision:
            parts.append(f"aims at a precision of {self.precision:g}")
        fitted = f", fitted to {self.strays:,} stray texts" if self.strays else ""
        return (" and ".join(parts) or "rejects no text") + fitted


def sureness(probabilities: Floats, known_shares: Floats, power: float) -> Floats:
    return probabilities * known_shares ** np.float32(power)


def known_weight_shares(tfidf: TfidfTransform, ids: Ragged) -> Floats:
    """Each text's known share: the mean of its bags' shares, by the squares of their weights."""
    # At unit length, the squares of the weights that have a row add up to a bag's share.
    unit = copy.copy(tfidf)
    unit.plans = [
        Plan.of(
            [bag._replace(combiner="sqrtn") for bag in tfidf.bags_of(table)],
            tfidf.stride,
            plan.first_row,
        )
        for table, plan in enumerate(tfidf.plans)
    ]
    known = np.concatenate(
        [
            sum(_summed_squares(bags) for bags in unit.transform(part))
            for part in slices(ids, tfidf.stride, _TEXTS_AT_ONCE)
        ]
    )
    has_ids = ids.lengths().reshape(-1, tfidf.stride) > 0
    whole = sum(bag.weight**2 * has_ids[:, bag.runs].any(axis=1) for bag in tfidf.bags)
    return (known / np.maximum(whole, 1e-30)).clip(0, 1).astype(np.float32)


def _summed_squares(bags: Ragged) -> np.ndarray:
    totals = np.append(0, np.cumsum(np.square(weights_of(bags)), dtype=np.float64))
    return np.diff(totals[bags.offsets])
