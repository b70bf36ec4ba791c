"""Each label's errors, both ways, with example texts. How many are kept is limited."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.evaluation.metrics import is_correct
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, compress, weights_of
from fasttext_app.tasks.classification import MULTI_LABEL
from fasttext_app.tasks.statistics import padded_sum

# The other side of a pair, for a text that has only one kind of error:
NO_LABEL = -1  # It has no label, or is given none.
RIGHT_LABELS = -2  # The labels on that side are all right.
MAX_PARTNERS = 10  # The labels listed as confused with one label, in each direction.
MAX_PAIRS = 80_000
MAX_EXAMPLES = 5  # The texts kept for one pair of labels.
MAX_TEXTS = 20_000
LONGEST_EXAMPLE = 600  # Characters.
MAX_LISTED = 10  # Labels of an example.

Numbers = NDArray[np.int64]


class Example(NamedTuple):
    """The start of a text, and of its lists of labels."""

    text: str
    true: list[int]
    given: list[int]
    probabilities: list[float]
    origin: str
    line: int | None


class Pair(NamedTuple):
    """So many texts were not given their label `true`, and were wrongly given `given`."""

    true: int
    given: int
    texts: int
    examples: list[int]  # Keys of `LabelErrors.examples`, the surest mistake first.


@frozen
class LabelErrors:
    names: list[str]  # Of the label numbers.
    missed: list[int]  # Each label's false negatives,
    wrong: list[int]  # and false positives.
    pairs: list[Pair]
    examples: dict[int, Example]


class ErrorCounts:
    """Where a limit is reached, every label's commonest pair and its first example go last."""

    def __init__(self) -> None:
        none = np.zeros(0, np.int64)
        self._rows = 0
        self._missed = none
        self._wrong = none
        # Every pair so far, in order of key.
        self._keys = none
        self._counts = none
        # The examples that are kept: each one's pair, row and probability.
        self._kept: list[np.ndarray] = [none, none, np.zeros(0, np.float32)]
        self._examples: dict[int, Example] = {}

    def add(self, batch: Batch | EncodedBatch, given: Ragged, true: Ragged) -> None:
        missed = compress(true, ~is_correct(true, given))
        wrong = compress(given, ~is_correct(given, true))
        self._missed = padded_sum(self._missed, np.bincount(missed.values))
        self._wrong = padded_sum(self._wrong, np.bincount(wrong.values))
        keys, rows, probabilities = _pairs(missed, wrong, true, given)
        self._keys, places = np.unique(np.append(self._keys, keys), return_inverse=True)
        counts = np.append(self._counts, np.ones_like(keys))
        self._counts = np.bincount(places, counts).astype(np.int64)
        if isinstance(batch, Batch):
            new = keys, self._rows + rows, probabilities
            self._keep(*map(np.append, self._kept, new))
            self._examples = {
                row: self._examples.get(row) or _example(batch, given, true, row - self._rows)
                for row in np.unique(self._kept[1]).tolist()
            }
        self._rows += len(true)

    def errors(self, names: list[str]) -> LabelErrors:
        examples = defaultdict(list)
        for key, row in zip(self._kept[0].tolist(), self._kept[1].tolist(), strict=True):
            examples[key].append(row)
        ranks = self._ranks()
        order = np.lexsort((-self._counts, ranks))[: min((ranks < MAX_PARTNERS).sum(), MAX_PAIRS)]
        order = order[np.lexsort((order, -self._counts[order]))]
        keys = self._keys[order]
        columns = (each.tolist() for each in (keys, *_labels_of(keys), self._counts[order]))
        pairs = [
            Pair(true, given, count, examples[key])
            for key, true, given, count in zip(*columns, strict=True)
        ]
        missed, wrong = (np.pad(n, (0, len(names) - len(n))) for n in (self._missed, self._wrong))
        return LabelErrors(names, missed.tolist(), wrong.tolist(), pairs, self._examples)

    def _ranks(self) -> Numbers:
        """Each pair's place among those of its two labels: the better of the two."""
        return np.minimum(
            *(
                np.where(labels < 0, MAX_PARTNERS, _ranks_within(labels, self._counts))
                for labels in _labels_of(self._keys)
            )
        )

    def _keep(self, keys: Numbers, rows: Numbers, probabilities: np.ndarray) -> None:
        pairs = np.searchsorted(self._keys, keys)
        of_pair = self._ranks()[pairs]
        in_pair = _ranks_within(keys, probabilities)
        order = np.lexsort((-self._counts[pairs], of_pair + in_pair))
        order = order[((of_pair < MAX_PARTNERS) & (in_pair < MAX_EXAMPLES))[order]]
        order = order[: 2 * MAX_PAIRS]
        firsts = np.sort(np.unique(rows[order], return_index=True)[1])
        order = order[np.isin(rows[order], rows[order][firsts[:MAX_TEXTS]])]
        self._kept = [keys[order], rows[order], probabilities[order]]


def _pairs(
    missed: Ragged, wrong: Ragged, true: Ragged, given: Ragged
) -> tuple[Numbers, Numbers, np.ndarray]:
    """Each missed label with each wrong one: the pair's key, its row and the probability."""
    # With `--k -1` nearly every label is wrong, so only the likeliest are paired.
    misses = missed.lengths()
    wrongs = np.minimum(wrong.lengths(), MULTI_LABEL.max_labels)
    sizes = misses.clip(1) * wrongs.clip(1) * (misses + wrongs > 0)
    rows = np.repeat(np.arange(len(sizes)), sizes)
    miss, mistake = np.divmod(np.arange(len(rows)) - offsets_of(sizes)[rows], wrongs.clip(1)[rows])

    def side(errors: Ragged, labels: Ragged, within: Numbers) -> Numbers:
        found = np.pad(errors.values, (0, 1))[errors.offsets[rows] + within]
        none = np.where(labels.lengths(), RIGHT_LABELS, NO_LABEL)[rows]
        return np.where(errors.lengths()[rows], found, none).astype(np.int64) - RIGHT_LABELS

    probabilities = np.pad(weights_of(wrong), (0, 1))[wrong.offsets[rows] + mistake]
    keys = side(missed, true, miss) << 32 | side(wrong, given, mistake)
    return keys, rows, probabilities * (wrongs[rows] > 0)


def _labels_of(keys: Numbers) -> tuple[Numbers, Numbers]:
    return (keys >> 32) + RIGHT_LABELS, keys % 2**32 + RIGHT_LABELS


def _ranks_within(groups: Numbers, values: np.ndarray) -> Numbers:
    """Each value's place in its group, from 0 for the largest. Of equals the earlier is first."""
    order = np.lexsort((-values, groups))
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _example(batch: Batch, given: Ragged, true: Ragged, row: int) -> Example:
    def listed(values: np.ndarray, offsets: Numbers) -> list:
        return values[offsets[row] : offsets[row + 1]][:MAX_LISTED].tolist()

    return Example(
        batch.texts[row].as_py()[: LONGEST_EXAMPLE + 1],
        listed(true.values, true.offsets),
        listed(given.values, given.offsets),
        listed(weights_of(given), given.offsets),
        *batch.place_of(row),
    )
