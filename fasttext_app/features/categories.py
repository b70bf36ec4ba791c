"""The ids of categories and numbers. A missing value has none, and no value is ever spelled."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.features.counted_ids import KINDS, WORDS
from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import keys_of, tokenize
from fasttext_app.features.vocabulary import MIN_TEXTS
from fasttext_app.io.fields import Field, numbers_of
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged

MAX_BINS = 16
POINT_ZERO = b".0"
_BINS_PER_WINDOW = 4  # A number's ids span a quarter of the bins.


def category_ids(cells: pa.LargeStringArray, settings: Features, buckets: int) -> Ragged:
    """One id for each cell: a hash of its normalised text, without the spaces around it.

    A final `.0` is dropped too: pandas writes the code 7 as `7.0` if its column has a gap.
    """
    tokens = tokenize(normalize(cells, settings), "unicode")
    present = np.diff(tokens.offsets) > 0
    starts = tokens.starts[tokens.offsets[:-1][present]]
    stops = tokens.stops[tokens.offsets[1:][present] - 1]
    longer = np.flatnonzero(stops - starts > 2)
    endings = tokens.data[stops[longer, None] + np.arange(-2, 0)]
    stops[longer[(endings == list(POINT_ZERO)).all(axis=1)]] -= 2
    keys = keys_of(arrow.substrings(tokens.data, starts, stops))
    return _as_words((keys & 0xFFFFFFFF) % buckets, present.astype(np.int64))


def number_ids(cells: pa.LargeStringArray, field: Field) -> Ragged:
    """A window of ids that starts at the number's bin, so that near numbers share some."""
    numbers = numbers_of(cells)
    present = ~np.isnan(numbers)
    bins = np.searchsorted(field.edges, numbers[present], "right")
    size = window(field)
    return _as_words((bins[:, None] + np.arange(size)).ravel(), size * present)


def window(field: Field) -> int:
    return max(1, (len(field.edges) + 1) // _BINS_PER_WINDOW)


def number_id_count(field: Field) -> int:
    return len(field.edges) + window(field)


def bin_edges(numbers: NDArray[np.float64]) -> tuple[float, ...]:
    """Edges that share these numbers about evenly between bins.

    A model stores them. So each is the roundest number that has the same few examples near it,
    and gives no rare value away.
    """
    ordered = np.sort(numbers[~np.isnan(numbers)])
    edges = set()
    for number in range(1, MAX_BINS):
        at = len(ordered) * number // MAX_BINS
        if not MIN_TEXTS <= at <= len(ordered) - MIN_TEXTS:
            continue
        low, high = ordered[at - MIN_TEXTS], ordered[at + MIN_TEXTS - 1]
        if low < high:
            edges.add(_roundest(float(low), float(high)))
            continue
        # A common value gets a bin of its own.
        below, above = ordered[ordered < low], ordered[ordered > high]
        if len(below) >= MIN_TEXTS:
            edges.add(_roundest(float(below[-MIN_TEXTS]), float(low)))
        if len(above) >= MIN_TEXTS:
            edges.add(_roundest(float(high), float(above[MIN_TEXTS - 1])))
    return tuple(sorted(edges))


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is over `low` and at most `high`."""
    middle = low / 2 + high / 2
    first_digit = -math.floor(math.log10(max(abs(low), abs(high))))
    for digits in range(first_digit, first_digit + 17):
        if low < (edge := round(middle, digits)) <= high:
            return edge
    return high


def _as_words(ids: np.ndarray, counts: NDArray[np.int64]) -> Ragged:
    lengths = np.zeros((len(counts), KINDS), np.int64)
    lengths[:, WORDS] = counts
    return Ragged(ids.astype(np.int32), arrow.offsets_of(lengths.ravel()))
