"""Text to vectors for a model like fastText's, whose vector is the plain mean of its ids' rows.

No id's weight depends on its text. So repeats need not be counted, and the rows of a word and of
its character n-grams have one sum, which `word_cache.py` keeps. The vectors are those of `pooled`,
but for rounding.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.features.counted_ids import KINDS
from fasttext_app.features.encoder import Encoder, write_word_ngrams
from fasttext_app.features.long_texts import text_runs
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.tokens import Words, as_tokens, fasttext_words
from fasttext_app.model.backend import check_finite, hidden_limit, pooled, texts_at_once
from fasttext_app.model.head import Floats, Head
from fasttext_app.model.lookup import sum_rows
from fasttext_app.model.word_cache import Totals, WordCache
from fasttext_app.native import arrow
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.linear import aligned_zeros
from fasttext_app.ragged import Ragged, concatenate

LONGEST_TEXT = 2**15  # In bytes. A longer text's repeats are counted, which rounds less.
_BYTES_AT_ONCE = 2**20
_BYTES_TIMES_WIDTH = 2**25  # Bounds the memory for the sums of a part's new words.

Summed = tuple[Floats, NDArray[np.int64]]  # For each text, its rows' sum and the mean's divisor.


class WordSums:
    """Threads may share it."""

    def __init__(
        self, encoder: Encoder, tfidf: TfidfTransform, table: np.ndarray, head: Head
    ) -> None:
        self._encoder = encoder
        self._tfidf = tfidf
        self._table = table
        self._head = head
        self._limit = hidden_limit(head)
        self._most_texts = texts_at_once(head)
        self._most_bytes = min(_BYTES_AT_ONCE, _BYTES_TIMES_WIDTH // table.shape[1])
        settings = encoder.settings
        self._word_encoder = replace(encoder, settings=replace(settings, word_ngrams=1))
        self._cache = WordCache(table.shape[1])

    def top_k(
        self,
        texts: pa.LargeStringArray,
        k: int,
        threshold: float,
        among: np.ndarray | None,
        keeps_best: bool,
    ) -> Ragged:
        """`Backend.top_k`, for one or more cleaned texts."""
        rule = k, threshold, among, keeps_best
        parts = [self._head.top_k(hidden, *rule) for hidden in self._vectors(texts)]
        return parts[0] if len(parts) == 1 else concatenate(parts)

    def _vectors(self, texts: pa.LargeStringArray) -> Iterator[Floats]:
        """In parts. A text's vector does not depend on the other texts."""
        sizes = np.diff(arrow.to_bytes(texts)[1])
        for run, is_long in text_runs(texts, sizes > LONGEST_TEXT):
            if is_long:
                ids = self._encoder.encode_cleaned(run)
                yield pooled(self._tfidf, (self._table,), ids, self._limit)[0]
                continue
            for part in self._parts(run):
                sums, counts = self._summed(fasttext_words(part))
                means = aligned_zeros(*sums.shape)
                np.divide(sums, counts.clip(1).astype(np.float32)[:, None], out=means)
                check_finite(means, self._limit)
                yield means

    def _parts(self, texts: pa.LargeStringArray) -> Iterator[pa.LargeStringArray]:
        starts = arrow.to_bytes(texts)[1][:-1]
        is_full = np.diff(starts // self._most_bytes) > 0
        for first, last in pairwise([0, *np.flatnonzero(is_full) + 1, len(texts)]):
            for start in range(first, last, self._most_texts):
                yield texts[start : min(start + self._most_texts, last)]

    def _summed(self, words: Words) -> Summed:
        found = self._cache.find(words)
        edges = words.starts[found.firsts], words.stops[found.firsts]
        missing = as_tokens(arrow.substrings(words.data, *edges))
        ids = self._word_encoder.encode_tokens(missing)
        summed = self._sum_ids(Ragged(ids.values, ids.offsets[::KINDS].copy()))
        totals = Totals(*summed, missing.keys.astype(np.int32))
        sums, counts, hashes = self._cache.add_up(words, found, totals)
        if self._encoder.settings.word_ngrams == 1:
            return sums, counts
        ngram_sums, ngram_counts = self._sum_ids(self._ngrams(hashes, words.offsets))
        return sums + ngram_sums, counts + ngram_counts

    def _ngrams(self, hashes: NDArray[np.int32], word_offsets: NDArray[np.int64]) -> Ragged:
        settings = self._encoder.settings
        ids = np.empty((settings.word_ngrams - 1) * len(hashes), np.int32)
        offsets = np.zeros_like(word_offsets)
        shape = settings.word_ngrams, self._encoder.first_bucket, settings.buckets
        _write_ngrams(hashes, word_offsets, *shape, ids, offsets)
        return Ragged(ids[: offsets[-1]], offsets)

    def _sum_ids(self, ids: Ragged) -> Summed:
        rows = self._tfidf.listed_rows(ids)
        counted = ids if self._tfidf.rare_idf else rows
        return sum_rows(self._table, rows), counted.lengths()


@kernel
def _write_ngrams(
    hashes: In[np.int32],
    word_offsets: In[np.int64],
    longest: int,
    first_bucket: int,
    buckets: int,
    ids: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    for text in range(len(offsets) - 1):
        own = hashes[word_offsets[text] : word_offsets[text + 1]]
        offsets[text + 1] = write_word_ngrams(
            own, longest, first_bucket, buckets, ids, offsets[text]
        )
