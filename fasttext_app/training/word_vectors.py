"""Training with pretrained word vectors, which are then folded into the words' table rows.

The weighted sum of a text's word vectors joins its bag, as one more row for each component. Those
rows are a linear map, so applying it to each word's vector gives a plain table with the same
scores. A word that training never saw then has a row too.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.engines.interface import State
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.tokens import END_OF_TEXT, keys_of
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.model.lookup import sum_rows
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, compress, weights_of

# The mean length of a text's summed vectors, where each of its other bags has a length of 1. The
# vectors count most with 10 examples of each label or fewer, and least with 40 or more.
SHORTEST = 0.7
LONGEST = 1.4
FEW_EXAMPLES = 10
MAX_DATA_WORDS = 30_000  # The most words outside the teacher's vocabulary that get vectors.
_SAMPLE = 2000  # The texts that the length is measured on.


class WordVectors(Protocol):
    words: pa.LargeStringArray  # Those that are worth a row even if the data lacks them.
    checksum: int
    width: int

    def __call__(self, words: list[str]) -> NDArray[np.float32]: ...


def with_words(dataset: EncodedDataset, vectors: WordVectors) -> EncodedDataset:
    """The same examples, under a vocabulary that ends with the vectors' other words.

    The data set must have been built with those words as `public`, so that it hashed none of them.
    """
    old = dataset.encoder
    words = _tokens(dataset, vectors)
    new = words.filter(arrow.from_numpy(old.vocabulary.index.find(keys_of(words)) < 0))
    vocabulary = Vocabulary(pa.concat_arrays([old.vocabulary.words, new]))
    first = len(old.vocabulary)

    def moved(batch: EncodedBatch) -> EncodedBatch:
        ids = batch.ids.values + np.int32(len(new)) * (batch.ids.values >= first)
        return replace(batch, ids=Ragged(ids, batch.ids.offsets, batch.ids.weights))

    frequencies = np.insert(dataset.frequencies, first, np.zeros(len(new), np.int32))
    encoder = replace(old, vocabulary=vocabulary)
    return replace(dataset.map(moved), encoder=encoder, frequencies=frequencies)


def ids_with_vectors(dataset: EncodedDataset, vectors: WordVectors) -> NDArray[np.int32]:
    """The ids of the words that get a vector, in rising order."""
    vocabulary = dataset.encoder.vocabulary
    counts = dataset.frequencies[: len(vocabulary)]
    commonest = np.argsort(-counts, kind="stable")[:MAX_DATA_WORDS]
    ids = np.union1d(commonest, vocabulary.index.find(keys_of(_tokens(dataset, vectors))))
    return np.setdiff1d(ids, [-1, vocabulary.place(END_OF_TEXT)]).astype(np.int32)


class VectorFeatures:
    """The vectors of the first table's rows."""

    def __init__(
        self, dataset: EncodedDataset, tfidf: TfidfTransform, vectors: WordVectors
    ) -> None:
        ids = ids_with_vectors(dataset, vectors)
        ids = ids[tfidf.rows_of(ids) >= 0]
        words = dataset.encoder.vocabulary.words.take(arrow.from_numpy(ids)).to_pylist()
        self._vectors = vectors([word.removeprefix("▁") for word in words])  # SentencePiece's mark.
        self._rows = tfidf.rows_of(ids)
        self._height = tfidf.row_bounds[1]
        self._numbers = np.full(self._height, -1, np.int32)
        self._numbers[self._rows] = np.arange(len(ids))
        self.width = self._vectors.shape[1]
        sums = self._sums(tfidf.transform(dataset.sample(_SAMPLE).ids)[0])
        scarcity = (FEW_EXAMPLES * len(dataset.label_names) / len(dataset)) ** 0.5
        self._vectors *= np.clip(LONGEST * scarcity, SHORTEST, LONGEST) / (
            np.linalg.norm(sums, axis=1).mean() or 1
        )

    def append_to(self, bags: Ragged) -> Ragged:
        """Each bag with its summed vector, as the weights of the rows after the table's own."""
        offsets = bags.offsets + self.width * np.arange(len(bags) + 1)
        added = (offsets[1:, None] + np.arange(-self.width, 0)).ravel()
        values = np.empty(offsets[-1], np.int32)
        weights = np.empty(offsets[-1], np.float32)
        is_old = np.ones(offsets[-1], np.bool_)
        is_old[added] = False
        values[is_old] = bags.values
        weights[is_old] = weights_of(bags)
        values[added] = np.tile(self._height + np.arange(self.width), len(bags))
        weights[added] = self._sums(bags).ravel()
        return Ragged(values, offsets, weights)

    def extended(self, state: State) -> State:
        table = np.pad(state.tables[0], ((0, self.width), (0, 0)))
        return replace(state, tables=(table, *state.tables[1:]))

    def folded(self, state: State) -> State:
        table, projection = np.split(state.tables[0], [self._height])
        table = table.copy()
        table[self._rows] += self._vectors @ projection
        return replace(state, tables=(table, *state.tables[1:]))

    def _sums(self, bags: Ragged) -> NDArray[np.float32]:
        numbers = self._numbers[bags.values]
        known = compress(Ragged(numbers, bags.offsets, bags.weights), numbers >= 0)
        return sum_rows(self._vectors, known)


def _tokens(dataset: EncodedDataset, vectors: WordVectors) -> pa.LargeStringArray:
    """The distinct tokens that the vectors' words become under the data set's features."""
    encoder = dataset.encoder
    if encoder.pieces:  # Its tokens are pieces, which the data has.
        return arrow.strings([])
    return Vocabulary.of_texts(vectors.words, encoder.settings).words
