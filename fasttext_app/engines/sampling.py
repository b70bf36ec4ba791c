"""How the `hs`, `ns` and `sampled` losses choose the few output rows that a step scores."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.model.tree import paths_of
from fasttext_app.ragged import Ragged, emptied, row_numbers, row_sums, take, weights_of
from fasttext_app.tasks.losses import DRAWN_CANDIDATES, TREE_PATH, loss_named


class Sampler:
    """Draws one of an example's labels at each visit, by their probabilities if they have any.

    `hs` then scores the rows on that label's path through the tree. `ns` scores the label's row,
    and those of some other labels, drawn in proportion to the square roots of their counts.
    """

    def __init__(self, counts: NDArray[np.int64], settings: Training) -> None:
        self._seed = settings.seed
        self._paths = paths_of(counts) if loss_named(settings.loss).sampler == TREE_PATH else None
        self._negatives = settings.negatives if np.count_nonzero(counts) > 1 else 0
        self._edges = np.append(0, np.sqrt(counts).cumsum())

    def draw(self, targets: Ragged, order: NDArray[np.int64], rate: float) -> tuple[Ragged, Ragged]:
        """Each step's output rows, and the places among them whose target is 1.

        The rate is different for every chunk of a run, so it serves as that chunk's seed.
        """
        random = np.random.default_rng([self._seed, *rate.as_integer_ratio(), *order[:1]])
        targets = take(targets, order)
        labels = targets.values[_drawn_places(targets, random)]
        rows = (
            self._with_negatives(labels, random)
            if self._paths is None
            else take(self._paths, labels)
        )
        rows = emptied(rows, row_sums(targets) == 0)
        positives = np.flatnonzero(weights_of(rows))
        places = positives - rows.offsets[row_numbers(rows)[positives]]
        return rows, Ragged(places.astype(np.int32), np.searchsorted(positives, rows.offsets))

    def _with_negatives(self, labels: NDArray[np.int32], random: np.random.Generator) -> Ragged:
        # Inverse-CDF sampling, which skips the interval of the example's own label.
        start, stop = self._edges[labels, None], self._edges[labels + 1, None]
        points = random.random((len(labels), self._negatives)) * (self._edges[-1] - (stop - start))
        points = np.where(points < start, points, points - start + stop)
        negatives = np.searchsorted(self._edges[1:-1], points, "right")
        rows = np.column_stack([labels, negatives]).astype(np.int32)
        is_positive = np.tile(np.arange(rows.shape[1]) == 0, len(rows))
        return Ragged(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1], is_positive)


class CandidateSampler:
    """The labels that a batch scores under a sampled softmax: its own, and some drawn ones.

    They are drawn in proportion to the square roots of their counts. A candidate stands for those
    that were left out, so its score is corrected by minus the logarithm of its chance of being
    one. A text's own labels were certain to be there, so for that text they are not corrected.
    """

    def __init__(self, counts: NDArray[np.int64], seed: int, drawn: int = DRAWN_CANDIDATES) -> None:
        counts = counts.clip(1)
        self._seed = seed
        self.drawn = drawn
        spans = np.sqrt(counts) * (drawn / np.sqrt(counts).sum())
        self._edges = spans.cumsum()[:-1]
        self._undrawn = 1 - spans.clip(max=1)
        self._others_share = 1 - counts / counts.sum()

    def draw(
        self, labels: NDArray[np.int32], rate: float
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """For a batch with these labels: the candidates, rising, and their corrections.

        The rate is different for every step of a run, so it serves as that step's seed.
        """
        random = np.random.default_rng([self._seed, *rate.as_integer_ratio(), *labels[:1]])
        points = np.arange(self.drawn) + random.random()  # Systematic sampling.
        listed = np.sort(np.append(labels, np.searchsorted(self._edges, points).astype(np.int32)))
        candidates = listed[np.append(True, listed[1:] != listed[:-1])]  # `np.unique` is slower.
        missed = self._undrawn[candidates] * self._others_share[candidates] ** len(labels)
        return candidates.astype(np.int32), -np.log1p(-missed).astype(np.float32)


def _drawn_places(targets: Ragged, random: np.random.Generator) -> np.ndarray:
    starts, stops = targets.offsets[:-1], targets.offsets[1:]
    if targets.weights is None:
        return random.integers(starts, stops)
    edges = np.append(0, targets.weights.cumsum(dtype=np.float64))
    points = random.uniform(edges[starts], edges[stops])
    return np.minimum(np.searchsorted(edges, points, "right"), stops) - 1
