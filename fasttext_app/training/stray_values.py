"""A regression's stray values: a few beyond a wide gap, such as 999 among grades of 0 to 4.

Squared error would let them outweigh all the other examples. A skewed target, such as a price, has
large values too, but no wide gap before them.

- A handful are ignored. A model could learn nothing general from so few, even if they are true.
- More are refused if they repeat one number, which is most likely a code for "missing".
- More with many different numbers are a real part of the data, and are kept.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource
from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.training.example_weights import recounted

log = logging.getLogger(__name__)

_WIDE_GAP = 3  # Times the range of the ordinary values.
_MAX_SHARE = 0.25  # Of the examples. More are not stray, however far away they lie.
_MIN_ORDINARY = 15  # Fewer values do not show what is ordinary.
_HANDFUL = 5  # Examples.
_HANDFUL_SHARE = 0.002  # In large data, a handful is this share of the examples.
_MAX_CODES = 3  # Different numbers at one end, such as 997, 998 and 999.
_MIN_REPEATS = 4  # Of a code.
# The gap before a code, times the range of the ordinary values. It depends on how they are spaced.
_CODE_GAP_IF_FINE = 0.5  # Ratings from 1.0 to 5.0.
_CODE_GAP_IF_EVEN = 1  # Grades from 0 to 4.
_CODE_GAP_IF_UNEVEN = 30  # Prices of 1, 10 and 100.
_MISSING = -1  # It is a code even with no gap, if it is the only negative value.
_MIN_TOP_GRADE = 3  # A scale that ends lower, such as -1, 0 and 1, may well include it.


def read_values(data: DataSource, read: Callable[[DataSource], EncodedDataset]) -> EncodedDataset:
    """The data set that `read` makes of a regression's data, with its stray values dealt with."""
    extremes = _Extremes()
    if isinstance(data, PreparedFolder):
        return _without_strays(read(data), lambda _: str(data.path))
    if isinstance(data, Iterator):
        data = map(extremes.noted, data)
    else:
        for batch in data:
            extremes.noted(batch)
    dataset = read(data)
    return dataset if extremes.as_written else _without_strays(dataset, extremes.place)


class _Extremes:
    """Where the lowest and the highest value are."""

    def __init__(self) -> None:
        self._lowest = (np.inf, "")
        self._highest = (-np.inf, "")
        self.as_written = False

    def noted(self, batch: Batch) -> Batch:
        self.as_written |= batch.as_written
        values = batch.probabilities
        if values is not None and len(values) == len(batch) > 0:
            counts = np.ones(len(batch), np.bool_) if batch.weights is None else batch.weights > 0
            low = np.where(counts, values, np.inf).argmin()
            high = np.where(counts, values, -np.inf).argmax()
            if counts[low] and values[low] < self._lowest[0]:
                self._lowest = values[low], f"{batch.origin}, line {batch.lines[low]}"
            if counts[high] and values[high] > self._highest[0]:
                self._highest = values[high], f"{batch.origin}, line {batch.lines[high]}"
        return batch

    def place(self, is_high: bool) -> str:
        return self._highest[1] if is_high else self._lowest[1]


def _without_strays(dataset: EncodedDataset, place: Callable[[bool], str]) -> EncodedDataset:
    """A stray example gets a weight of 0. For validation, it gets the nearest ordinary value."""
    parts = [weights_of(batch.targets)[batch.weights() > 0] for batch in dataset.batches()]
    values = np.sort(np.concatenate([np.empty(0, np.float32), *parts])).astype(np.float64)
    low, high = _count_strays(values)
    if not low + high:
        return dataset
    lowest, highest = values[low], values[-high - 1]
    for count, is_high in ((low, False), (high, True)):
        if not count:
            continue
        extreme = values[-1 if is_high else 0]
        found = (
            f"{place(is_high)}: the value {extreme:.7g} lies apart from the "
            f"others, which run from {lowest:g} to {highest:g}."
        )
        if count > _handful(len(values)):
            raise UserError(
                f"{found} {count:,} rows have such a value. If it stands for a missing value, "
                f"remove those rows, or pass {option(skip_label=f'{extreme:.7g}')}. If it is true, "
                f"train on the raw data with {option(labels_as_written=True)}."
            )
        log.info(f"{found} Ignoring the {count:,} of {len(values):,} rows that have such a value.")

    def changed(batch: EncodedBatch) -> EncodedBatch:
        given = weights_of(batch.targets)
        clipped = given.clip(np.float32(lowest), np.float32(highest))
        targets = Ragged(batch.targets.values, batch.targets.offsets, clipped)
        return replace(batch, targets=targets, sample_weight=batch.weights() * (given == clipped))

    return recounted(dataset.map(changed))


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
