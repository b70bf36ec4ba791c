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

from fasttext_app.features.counted_ids import KINDS, NGRAMS
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.long_texts import text_runs
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.tokens import Spans, as_tokens, split
from fasttext_app.model.backend import check_finite, hidden_limit, pooled, texts_at_once
from fasttext_app.model.head import Floats, Head
from fasttext_app.model.lookup import sum_rows
from fasttext_app.model.short_words import ShortWords
from fasttext_app.model.word_cache import WordCache
from fasttext_app.native import arrow
from fasttext_app.native.linear import aligned_zeros
from fasttext_app.ragged import Ragged, concatenate, take

LONGEST_TEXT = 2**15  # In bytes. A longer text's repeats are counted, which rounds less.
_BYTES_AT_ONCE = 2**23
_BYTES_TIMES_WIDTH = 2**25  # Bounds the memory for the sums of a part's new words.
_LEAST_WIDTH = 16  # The ids of new words take memory too, however narrow their sums are.

Summed = tuple[Floats, NDArray[np.int64]]  # For each text, its rows' sum and the mean's divisor.


class WordSums:
    """Scores texts with a `WordCache` or with `ShortWords`. Threads may share it."""

    def __init__(
        self, encoder: Encoder, tfidf: TfidfTransform, table: np.ndarray, head: Head
    ) -> None:
        self._encoder = encoder
        self._tfidf = tfidf
        self._table = table
        self._head = head
        self._limit = hidden_limit(head)
        self._most_texts = texts_at_once(head)
        settings = encoder.settings
        self._word_encoder = replace(encoder, settings=replace(settings, word_ngrams=1))
        self._ngram_encoder = replace(encoder, settings=replace(settings, char_ngrams=(0, 0)))
        has_chars = any(settings.char_ngrams or ())  # Without them, a word has one row at most.
        self._words = WordCache(table.shape[1]) if has_chars else ShortWords(encoder)
        width = max(table.shape[1], _LEAST_WIDTH)
        self._most_bytes = _BYTES_TIMES_WIDTH // width if has_chars else _BYTES_AT_ONCE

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
                sums, counts = self._summed(part)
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

    def _summed(self, texts: pa.LargeStringArray) -> Summed:
        if isinstance(self._words, ShortWords):
            return self._sum_ids(self._words.encode(texts), 1)
        words = split(texts, "fasttext")
        sums, counts = self._sum_words(self._words, words)
        if self._encoder.settings.word_ngrams == 1:
            return sums, counts
        ids = self._ngram_encoder.encode_tokens(words.hashed())
        ngram_sums, ngram_counts = self._sum_ids(take(ids, np.arange(NGRAMS, len(ids), KINDS)), 1)
        return sums + ngram_sums, counts + ngram_counts

    def _sum_words(self, cache: WordCache, words: Spans) -> Summed:
        found = cache.find(words)
        edges = words.starts[found.firsts], words.stops[found.firsts]
        ids = self._word_encoder.encode_tokens(as_tokens(arrow.substrings(words.data, *edges)))
        return cache.add_up(words, found, *self._sum_ids(ids, KINDS))

    def _sum_ids(self, ids: Ragged, stride: int) -> Summed:
        """Each text has `stride` runs of ids."""
        ids = Ragged(ids.values, np.ascontiguousarray(ids.offsets[::stride]))
        rows = self._tfidf.listed_rows(ids)
        counted = ids if self._tfidf.rare_idf else rows
        return sum_rows(self._table, rows), counted.lengths()
