"""The losses that ask only a few output rows about an example, each a yes-or-no question."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.model.tree import paths_of
from fasttext_app.ragged import Ragged, row_numbers, take, weights_of

SAMPLED_LOSSES = ("hs", "ns")


class Sampler:
    """Draws one of an example's labels at each visit.

    `hs` then asks the rows on that label's path through the tree. `ns` asks the label's own row,
    and those of some other labels, drawn in proportion to the square roots of their counts.
    """

    def __init__(self, counts: NDArray[np.int64], settings: Training) -> None:
        self._seed = settings.seed
        self._paths = paths_of(counts) if settings.loss == "hs" else None
        self._negatives = settings.negatives if np.count_nonzero(counts) > 1 else 0
        self._edges = np.append(0, np.sqrt(counts).cumsum())

    def draw(self, own: Ragged, order: NDArray[np.int64], rate: float) -> tuple[Ragged, Ragged]:
        """From the examples' `own` labels: each step's rows to ask, and those whose answer is yes.

        The rate is different for every chunk of a run, so it serves as that chunk's seed.
        """
        random = np.random.default_rng([self._seed, *rate.as_integer_ratio(), *order[:1]])
        labels = own.values[random.integers(own.offsets[order], own.offsets[order + 1])]
        asked = (
            self._with_rivals(labels, random) if self._paths is None else take(self._paths, labels)
        )
        yes = np.flatnonzero(weights_of(asked))
        places = yes - asked.offsets[row_numbers(asked)[yes]]
        return asked, Ragged(places.astype(np.int32), np.searchsorted(yes, asked.offsets))

    def _with_rivals(self, labels: NDArray[np.int32], random: np.random.Generator) -> Ragged:
        # Each label has a stretch of a line. Points fall anywhere but on the example's own.
        start, stop = self._edges[labels, None], self._edges[labels + 1, None]
        points = random.random((len(labels), self._negatives)) * (self._edges[-1] - (stop - start))
        points = np.where(points < start, points, points - start + stop)
        rivals = np.searchsorted(self._edges[1:-1], points, "right")
        rows = np.column_stack([labels, rivals]).astype(np.int32)
        answers = np.tile(np.arange(rows.shape[1]) == 0, len(rows))
        return Ragged(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1], answers)
