"""A regression's stray values: a few beyond a wide gap, such as 999 among grades of 0 to 4.

Squared error would let them outweigh all the other examples. A skewed target, such as a price, has
large values too, but no wide gap before them.

- A handful are ignored. A model could learn nothing general from so few, even if they are true.
- More are refused if they repeat one number, which is most likely a code for "missing".
- More with many different numbers are a real part of the data, and are kept.
"""

import logging

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.tasks.targets import Values

log = logging.getLogger(__name__)

_WIDE_GAP = 3  # A gap is wide if it is this many times the range of the ordinary values.
_MAX_SHARE = 0.25  # A larger share of the examples is never stray, however far away it lies.
_MIN_ORDINARY = 15  # Fewer values do not show what is ordinary.
_HANDFUL = 5  # This many examples count as a handful.
_HANDFUL_SHARE = 0.002  # In large data, a handful is this share of the examples.
_MAX_CODES = 3  # Different numbers at one end, such as 997, 998 and 999.
_MIN_REPEATS = 4  # A value must occur this often to be taken for a code.
# The gap before a code, times the range of the ordinary values. It depends on how they are spaced.
_CODE_GAP_IF_FINE = 0.5  # Ratings from 1.0 to 5.0.
_CODE_GAP_IF_EVEN = 1  # Grades from 0 to 4.
_CODE_GAP_IF_UNEVEN = 30  # Prices of 1, 10 and 100.
_MISSING = -1  # It is a code even with no gap, if it is the only negative value.
_MIN_TOP_GRADE = 3  # A scale that ends lower, such as -1, 0 and 1, may well include it.


class StrayValues:
    """A regression's `Screen`."""

    def __init__(self) -> None:
        self._lowest = (np.inf, "")  # The value, and where it is.
        self._highest = (-np.inf, "")
        self._ordinary = (-np.inf, np.inf)

    def note(
        self, targets: Values, weights: NDArray[np.float32] | None, origin: str, lines: np.ndarray
    ) -> None:
        values = targets.numbers
        if weights is not None:
            values = values[weights > 0]
            lines = lines[weights > 0]
        if not len(values):
            return
        if values.min() < self._lowest[0]:
            self._lowest = values.min(), f"{origin}, line {lines[values.argmin()]}"
        if values.max() > self._highest[0]:
            self._highest = values.max(), f"{origin}, line {lines[values.argmax()]}"

    def fit(self, targets: Values, origin: str) -> bool:
        values = np.sort(targets.numbers).astype(np.float64)
        low, high = _count_strays(values)
        if not low + high:
            return False
        lowest, highest = self._ordinary = values[low], values[-high - 1]
        ends = (low, values[0], self._lowest[1]), (high, values[-1], self._highest[1])
        for count, extreme, place in ends:
            if not count:
                continue
            found = (
                f"{place or origin}: the value {extreme:.7g} lies apart from the "
                f"others, which run from {lowest:g} to {highest:g}."
            )
            if count > _handful(len(values)):
                raise UserError(
                    f"{found} {count:,} rows have such a value. If it stands for a missing value, "
                    f"remove those rows, or pass {option(skip_label=f'{extreme:.7g}')}. If it is "
                    f"true, train on the raw data with {option(labels_as_written=True)}."
                )
            log.info(
                f"{found} Ignoring the {count:,} of {len(values):,} rows that have such a value."
            )
        return True

    def corrected(self, targets: Values) -> tuple[Values, NDArray[np.bool_]]:
        """A stray example is validated by the nearest ordinary value."""
        lowest, highest = self._ordinary
        clipped = targets.numbers.clip(np.float32(lowest), np.float32(highest))
        return Values(clipped), clipped == targets.numbers


def _handful(examples: int) -> float:
    return max(_HANDFUL, _HANDFUL_SHARE * examples)


def _count_strays(rising: NDArray[np.float64]) -> tuple[int, int]:
    """How many of the lowest values are stray, and how many of the highest."""
    # Strays at one end widen the range, which would hide those at the other. So each guess at the
    # low ones is tried: none, or all that lie below one of the widest gaps.
    gaps = np.diff(rising[: int(_MAX_SHARE * len(rising)) + 1])
    widest = np.flatnonzero(gaps)[np.argsort(-gaps[gaps > 0])[:_MAX_CODES]]
    for guess in sorted([0, *(widest + 1).tolist()], reverse=True):
        high = _count_beyond_gap(rising[guess:], len(rising))
        low = _count_beyond_gap(-rising[: len(rising) - high][::-1], len(rising))
        if low >= guess:
            break
    ordinary = rising[low : len(rising) - high]
    negative = ordinary[ordinary < 0]
    is_code = (negative == _MISSING).all() and ordinary.max(initial=0) >= _MIN_TOP_GRADE
    if is_code and _MIN_REPEATS <= len(negative) <= _MAX_SHARE * len(rising):
        low += len(negative)
    return low, high


def _count_beyond_gap(rising: NDArray[np.float64], examples: int) -> int:
    """How many of the highest values are stray."""
    values, counts = np.unique(rising, return_counts=True)
    # Each of these arrays has an entry for each gap between two values.
    gaps = np.diff(values)
    ranges = values[:-1] - values[:1]
    below = counts.cumsum()[:-1]
    above = len(rising) - below
    different_above = np.arange(len(gaps), 0, -1)
    widest_below = np.append(0, np.maximum.accumulate(gaps))[:-1]

    code_gaps = np.select(
        [10 * widest_below <= ranges, 3 * widest_below <= ranges],
        [_CODE_GAP_IF_FINE, _CODE_GAP_IF_EVEN],
        _CODE_GAP_IF_UNEVEN,
    )
    are_codes = (different_above <= _MAX_CODES) & (above >= _MIN_REPEATS * different_above)
    is_stray = are_codes & (gaps > code_gaps * ranges)
    is_stray |= (above <= _handful(examples)) & (gaps > _WIDE_GAP * ranges)
    is_stray &= (ranges > 0) & (below >= _MIN_ORDINARY) & (above <= _MAX_SHARE * examples)
    return int(above[is_stray].max(initial=0))
