"""The output layer: from a text's vector to scores, probabilities and the best labels."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.frozen import frozen
from fasttext_app.model.panels import multiply_panels, panels_of
from fasttext_app.model.tree import children_of
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, inline, kernel, nested
from fasttext_app.native.linear import sigmoid, softmax
from fasttext_app.ragged import Ragged, compress, weights_of
from fasttext_app.tasks.losses import IDENTITY, SIGMOID, SOFTMAX, STEPPED_SIGMOID, TREE

if TYPE_CHECKING:
    from fasttext_app.model.shortlist import Shortlist

NUDGE = 1e-5  # fastText adds this to a probability before taking its logarithm.
ODDS_CEILING = 1.001  # A share's odds are share / (this - share), so rounding near 1 is harmless.
MAX_ODDS = 8, 1e9  # The largest power and factor. They keep odds within 32 bits.
_STEPS = (1 / (1 + np.exp(-np.linspace(-8, 8, 513)))).astype(np.float32)
_LARGEST_INSERTION_K = 32  # Beyond this, sorting every label is the quicker way to rank them.
_LABELS_AT_ONCE = 32  # Most such runs have no label that wins a place, and are skipped.

Floats = NDArray[np.float32]


@frozen
class Head:
    """A linear layer and an activation. `hidden` is always texts × the layer's width."""

    weight: Floats  # Labels × width. With no columns, `hidden` holds scores already.
    bias: Floats
    trained_activation: int
    label_counts: NDArray[np.int64] | None = None  # In training. They shape the tree, if any.
    stepped: bool = False  # Whether a sigmoid is read from fastText's lookup table.
    # Calibration multiplied the scores by the first and added the second. A warm start undoes it.
    rescaling: tuple[float, float] = (1.0, 0.0)
    # A knee and a slope. Before a sigmoid, a score under the knee falls by the slope times the gap.
    bend: tuple[float, float] = (0.0, 0.0)
    clusters: NDArray[np.int32] | None = None  # Each label's, if a text scores only a shortlist.
    # A power and a factor for a softmax's odds, so that several of a text's labels can be likely.
    odds: tuple[float, float] | None = None

    @cached_property
    def shortlist(self) -> "Shortlist | None":
        if self.clusters is None:
            return None
        from fasttext_app.model.shortlist import Shortlist

        return Shortlist(self.weight, self.bias, self.clusters)

    @cached_property
    def panels(self) -> Floats:
        """The layer as `classify` takes it. It is empty if the weight has no columns."""
        return panels_of(self.weight, self.bias) if self.weight.size else np.empty(0, np.float32)

    @cached_property
    def activation(self) -> int:
        is_stepped = self.stepped and self.trained_activation == SIGMOID
        return STEPPED_SIGMOID if is_stepped else self.trained_activation

    @cached_property
    def children(self) -> NDArray[np.int32]:
        """The tree of hierarchical softmax, or nothing."""
        if self.activation != TREE or self.label_counts is None:
            return np.empty(0, np.int32)
        return children_of(self.label_counts)

    def with_shortlist(self, hidden: Floats, threads: int) -> "Head":
        """With a shortlist, if one suits this sample of the training texts."""
        from fasttext_app.model.shortlist import clusters_of

        assert self.label_counts is not None
        clusters = clusters_of(self.weight, self.bias, self.label_counts, hidden, threads)
        return replace(self, clusters=clusters)

    def without_weight(self) -> "Head":
        """The head for tables that have been multiplied by the weight."""
        return replace(self, weight=np.empty((len(self.bias), 0), np.float32), clusters=None)

    def scores(self, hidden: Floats) -> Floats:
        return self._forward(hidden, IDENTITY)

    def probabilities(self, hidden: Floats) -> Floats:
        probabilities = self._forward(hidden, self.activation)
        return with_odds(probabilities, *self.odds) if self.odds else probabilities

    def top_k(
        self,
        hidden: Floats,
        k: int,
        threshold: float,
        among: np.ndarray | None,
        keeps_best: bool = False,
    ) -> Ragged:
        """Each text's likeliest labels, of all or of those `among`, weighted by probability.

        With `keeps_best`, a text gets its best label even if that is under the threshold.
        """
        if not self.odds:
            return self._ranked(hidden, k, threshold, among, keeps_best)
        # Slightly fewer labels reach the threshold than reach this share.
        share = 0.999 * _share_at(threshold, *self.odds)
        best = self._ranked(hidden, k, share, among, keeps_best)
        best = Ragged(best.values, best.offsets, with_odds(weights_of(best), *self.odds))
        return reaching(best, np.float32(threshold), keeps_best)

    def _ranked(
        self, hidden: Floats, k: int, threshold: float, among: np.ndarray | None, keeps_best: bool
    ) -> Ragged:
        if self.shortlist and self.shortlist.holds_best(k, among):
            return _top_of_each(self.shortlist.probabilities(hidden), k, threshold, keeps_best)
        probabilities = self._forward(hidden, self.activation)
        last_wins = self.activation == STEPPED_SIGMOID  # Steps tie often: do as fastText does.
        if among is None:
            return _top_k(probabilities, k, threshold, keeps_best, last_wins)
        best = _top_k(probabilities.take(among, axis=1), k, threshold, keeps_best, last_wins)
        return Ragged(among[best.values], best.offsets, best.weights)

    def _forward(self, hidden: Floats, activation: int) -> Floats:
        if self.shortlist:
            plain = replace(self.without_weight(), bias=np.zeros_like(self.bias))
            scores = self.shortlist.scores(hidden)
            return scores if activation == IDENTITY else plain._forward(scores, activation)
        result = np.empty((len(hidden), len(self.bias)), np.float32)
        layer = self.panels, self.bias
        classify(hidden.ravel(), *layer, activation, *self.bend, result.reshape(-1))
        if activation in (STEPPED_SIGMOID, TREE):
            reach = np.empty(2 * len(self.bias), np.float32)
            complete(activation, self.children, reach, result.reshape(-1))
        return result


def with_odds(shares: Any, power: float, factor: float) -> Any:
    """Platt scaling of a softmax's log-odds. `shares` is an array or a tensor."""
    odds = factor * (shares / (ODDS_CEILING - shares)) ** power
    return odds / (1 + odds)


def _share_at(probability: float, power: float, factor: float) -> float:
    """The inverse of `with_odds`. Near 1, where that rounds, it errs low."""
    probability = min(max(probability, 0.0), 0.999)
    if not probability:
        return 0.0
    log_ratio = math.log(probability / (1 - probability) / factor) / power
    return ODDS_CEILING / (1 + math.exp(min(-log_ratio, 700)))


def reaching(ranked: Ragged, thresholds: Floats | np.float32, keeps_best: bool) -> Ragged:
    """The labels that reach their thresholds. With `keeps_best`, also each text's first."""
    kept = weights_of(ranked) >= thresholds
    if keeps_best:
        kept[ranked.offsets[:-1][ranked.lengths() > 0]] = True
    return compress(ranked, kept)


def _top_k(
    probabilities: Floats, k: int, threshold: float, keeps_best: bool, last_wins: bool
) -> Ragged:
    """Of equally likely labels the first comes first, or with `last_wins` the last."""
    texts, count = probabilities.shape
    if k > _LARGEST_INSERTION_K and threshold > 0:  # No text needs more places than this.
        passing = (probabilities >= np.float32(threshold)).sum(axis=1)
        k = min(k, int(passing.max(initial=1)))
    if k > _LARGEST_INSERTION_K:
        order = np.arange(count, dtype=np.int32)[:: -1 if last_wins else 1]
        labels = order[np.argsort(-probabilities[:, order], kind="stable")[:, :k]]
        values = np.take_along_axis(probabilities, labels, axis=1)
        kept = values >= np.float32(threshold)
        kept[:, 0] |= keeps_best
        return Ragged(labels[kept], offsets_of(kept.sum(axis=1)), values[kept])
    labels = np.empty(texts * k, np.int32)
    values = np.empty(texts * k, np.float32)
    offsets = np.zeros(texts + 1, np.int64)
    rule = k, threshold, keeps_best, last_wins
    insert_best(probabilities.reshape(-1), count, *rule, labels, values, offsets)
    return Ragged(labels[: offsets[-1]], offsets, values[: offsets[-1]])


def _top_of_each(labels: Ragged, k: int, threshold: float, keeps_best: bool) -> Ragged:
    """`_top_k` for texts that each have their own labels, weighted by probability."""
    best = np.empty(len(labels) * k, np.int32)
    values = np.empty(len(labels) * k, np.float32)
    offsets = np.zeros(len(labels) + 1, np.int64)
    given = labels.values, weights_of(labels), labels.offsets
    _insert_best_of_each(*given, k, threshold, keeps_best, best, values, offsets)
    return Ragged(best[: offsets[-1]], offsets, values[: offsets[-1]])


@inline
def _stepped_sigmoid(scores: Out[np.float32]) -> None:
    """fastText's table: 32 steps to a unit from -8 to 8, and exactly 0 or 1 beyond."""
    for i, score in enumerate(scores):
        if abs(score) <= 8:
            scores[i] = _STEPS[int((score + np.float32(8)) * 32)]
        elif abs(score) > 8:  # A NaN stays one.
            scores[i] = score > 0


@inline
def _descend(scores: Out[np.float32], children: In[np.int32], reach: Out[np.float32]) -> None:
    """Hierarchical softmax: multiply the branch probabilities from the root down to each label."""
    count = len(scores)
    nudge = np.float32(NUDGE)
    reach[2 * count - 2] = 1
    for row in range(count - 2, -1, -1):
        yes = scores[np.uint64(row)]
        no = max(np.float32(1) - yes, np.float32(0))
        parent = reach[np.uint64(count + row)]
        reach[np.uint64(children[np.uint64(2 * row)])] = parent * (no + nudge)
        reach[np.uint64(children[np.uint64(2 * row + 1)])] = parent * (yes + nudge)
    for label in range(count):
        scores[label] = reach[label]


@kernel
def classify(
    hidden: In[np.float32],
    panels: In[np.float32],
    bias: In[np.float32],
    activation: int,
    knee: float,
    slope: float,
    probabilities: Out[np.float32],
) -> None:
    """Turn hidden vectors into the labels' probabilities.

    With no `panels`, the hidden vectors are scores already.

    `STEPPED_SIGMOID` and `TREE` need `complete` next. It is apart so that others never compile it.
    """
    count = len(bias)
    if len(panels):
        multiply_panels(probabilities, panels, hidden, count)
    for text in range(len(probabilities) // count):
        scores = probabilities[text * count : (text + 1) * count]
        if not len(panels):
            for label in range(count):
                scores[label] = hidden[text * count + label] + bias[label]
        if slope and activation == SIGMOID:
            for label in range(count):
                gap = min(scores[label] - np.float32(knee), np.float32(0))
                scores[label] += np.float32(slope) * gap
        if activation == SOFTMAX:
            softmax(scores)
        elif activation in (SIGMOID, TREE):
            sigmoid(scores)


@kernel
def complete(
    activation: int, children: In[np.int32], reach: Out[np.float32], probabilities: Out[np.float32]
) -> None:
    """`reach` is scratch, with two cells a label."""
    count = len(reach) // 2
    if activation == STEPPED_SIGMOID:
        _stepped_sigmoid(probabilities)
    elif activation == TREE:
        for start in range(0, len(probabilities), count):
            _descend(probabilities[start : start + count], children, reach)


@inline
def _any_wins(values: In[np.float32], at: int, bar: np.float32, threshold: float) -> bool:
    """For a run of labels. It compiles to vector instructions."""
    wins = False
    for i in range(_LABELS_AT_ONCE):
        value = values[np.uint64(at + i)]
        wins |= (not value <= bar) & (value >= threshold)
    return wins


@kernel
def insert_best(
    probabilities: In[np.float32],
    count: int,
    k: int,
    threshold: float,
    keeps_best: bool,
    last_wins: bool,
    labels: Out[np.int32],
    values: Out[np.float32],
    offsets: Out[np.int64],
) -> None:
    for text in range(len(offsets) - 1):
        first = end = offsets[text]
        # The last place's value. While a place is free it is NaN, which no value is at or under.
        bar = np.float32(np.nan)
        turn = 0
        while turn < count:
            if not turn % _LABELS_AT_ONCE and turn + _LABELS_AT_ONCE <= count:
                run = text * count + (count - turn - _LABELS_AT_ONCE if last_wins else turn)
                if not _any_wins(probabilities, run, bar, threshold):
                    turn += _LABELS_AT_ONCE
                    continue
            label = count - 1 - turn if last_wins else turn
            turn += 1
            value = probabilities[np.uint64(text * count + label)]
            if not value <= bar and value >= threshold:
                end = min(end + 1, first + k)
                at = end - 1
                while at > first and value > values[at - 1]:
                    labels[at], values[at] = labels[at - 1], values[at - 1]
                    at -= 1
                labels[at] = label
                values[at] = value
                if end == first + k:
                    bar = values[end - 1]
        if keeps_best and end == first:
            for turn in range(count):
                label = count - 1 - turn if last_wins else turn
                value = probabilities[text * count + label]
                if value >= 0 and (end == first or value > values[first]):
                    labels[first] = label
                    values[first] = value
                    end = first + 1
        offsets[text + 1] = end


_insert_best = nested(insert_best)


@kernel
def _insert_best_of_each(
    labels: In[np.int32],
    probabilities: In[np.float32],
    starts: In[np.int64],
    k: int,
    threshold: float,
    keeps_best: bool,
    best: Out[np.int32],
    values: Out[np.float32],
    offsets: Out[np.int64],
) -> None:
    for text in range(len(starts) - 1):
        own = probabilities[starts[text] : starts[text + 1]]
        ends = offsets[text : text + 2]
        _insert_best(own, len(own), k, threshold, keeps_best, False, best, values, ends)
        for i in range(offsets[text], offsets[text + 1]):
            best[i] = labels[starts[text] + best[i]]
