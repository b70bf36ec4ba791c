"""The vectors of texts and of words."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import as_tokens
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import Cells
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.lookup import mean_rows
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged


def word_vectors(model: Classifier, words: pa.LargeStringArray) -> NDArray[np.float32]:
    """Each word's own row combined with those of its character n-grams."""
    encoder = model.encoder
    return model.vectors(encoder.encode_tokens(as_tokens(normalize(words, encoder.settings))))


def text_vectors(
    model: Classifier, texts: pa.LargeStringArray, fields: Cells | None = None
) -> NDArray[np.float32]:
    """What the output layer is given or, with no labels, the mean of the unit word vectors."""
    if model.labels:
        return model.vectors(model.encoder.encode(texts, fields))
    split = pc.ascii_split_whitespace(model.encoder.clean(texts))
    coded = split.flatten().dictionary_encode()
    vectors = unit(word_vectors(model, coded.dictionary))
    counted = vectors.any(axis=1) & (np.diff(arrow.to_bytes(coded.dictionary)[1]) > 0)
    words = arrow.to_numpy(coded.indices)
    return mean_rows(vectors, Ragged(words, arrow.to_numpy(split.offsets), counted[words]))


def batch_vectors(
    model: Classifier, batches: Iterable[Batch], threads: int | None
) -> Iterator[NDArray[np.float32]]:
    def of_batch(batch: Batch) -> NDArray[np.float32]:
        return text_vectors(model, batch.texts, batch.fields)

    return ordered_map(of_batch, batches, thread_count(threads))


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale each row to length 1, in place. Zeros stay."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, lengths, out=vectors, where=lengths > 0)
