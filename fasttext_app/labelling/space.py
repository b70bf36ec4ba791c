"""Which texts are alike: a vector for each, and the groups of near copies."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Bags, Config
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.near_copies import Sketcher, groups_of
from fasttext_app.data.sources import read_dataset
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.io.memory import read_memory
from fasttext_app.model.lookup import sum_rows
from fasttext_app.model.vectors import unit
from fasttext_app.ragged import Ragged, concatenate
from fasttext_app.teaching.teachers import Floats

_WIDTH = 256  # The width of the random projection. A cosine is then off by about 1/16.
_DIRECTIONS = 2**14  # Ids share so many random vectors, by hash.
_COPY_SIMILARITY = 0.85  # Such texts differ by little more than a number or a name.
_ROWS_AT_ONCE = 1024


class Space:
    """Texts as unit vectors around their mean: `embeddings`, or else their projected TF-IDF."""

    def __init__(self, texts: list[str], embeddings: Floats | None, config: Config) -> None:
        dataset, _ = read_dataset(read_memory(texts, ["any"] * len(texts)), config)
        vectors = _projected_tfidf(dataset) if embeddings is None else unit(embeddings.copy())
        self.vectors = unit(vectors - vectors.mean(axis=0))
        sketcher = Sketcher(dataset)
        sketches = concatenate([sketcher(batch.ids) for batch in dataset.batches()])
        # For each text, the place of the first of its near copies.
        self.groups = groups_of(sketches, np.arange(len(texts)), _COPY_SIMILARITY, len(texts))

    def closeness(self, others: Sequence[int]) -> Floats:
        """For each text, its cosine to the nearest of `others`, or 0 if that is more."""
        found = np.zeros(len(self.vectors), np.float32)
        for start in range(0, len(others), _ROWS_AT_ONCE):
            cosines = self.vectors @ self.vectors[others[start : start + _ROWS_AT_ONCE]].T
            np.maximum(found, cosines.max(axis=1), out=found)
        return found

    def nearest(self, place: int, among: NDArray[np.int64], count: int) -> NDArray[np.int64]:
        """At most `count` of the places `among`, the nearest first."""
        cosines = (self.vectors @ self.vectors[place])[among]
        return among[np.argsort(-cosines, kind="stable")[:count]]


def _projected_tfidf(dataset: EncodedDataset) -> Floats:
    """An id that only one text has makes no two texts alike, and is left out."""
    shared = np.flatnonzero(dataset.frequencies > 1).astype(np.int32)
    idf = 1 + np.log((1 + len(dataset)) / (1 + dataset.frequencies[shared]))
    tfidf = TfidfTransform(Bags(), shared, idf.astype(np.float32), 0, dataset.encoder)
    table = np.random.default_rng(0).standard_normal((_DIRECTIONS, _WIDTH), np.float32)
    parts = []
    for batch in dataset.batches():
        (bags,) = tfidf.transform(batch.ids)
        parts.append(sum_rows(table, Ragged(bags.values % _DIRECTIONS, bags.offsets, bags.weights)))
    return unit(np.concatenate(parts))
