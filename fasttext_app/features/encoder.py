"""Tokens to ids: words, hashed word n-grams and hashed character n-grams.

All ids share one range: the vocabulary, the out-of-vocabulary buckets, and the n-gram buckets.
Those are the main field's, and their hashes are fastText's, bit for bit. Each other field then has
a block of its own, in which everything is hashed. `counted_ids.py` gives the form of a batch's ids.

A change of vocabulary then moves all those ids alike, as it does the buckets.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.features.categories import category_ids, number_id_count, number_ids
from fasttext_app.features.char_ngrams import scratch_cells, write_char_ngrams
from fasttext_app.features.cleaning import clean
from fasttext_app.features.counted_ids import (
    CHARS,
    KINDS,
    MAX_LISTED_IDS,
    NGRAMS,
    WORDS,
    interleaved,
    padded,
)
from fasttext_app.features.long_texts import count_ids, text_runs
from fasttext_app.features.normalization import normalize
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.features.token_counts import NumberedTokens
from fasttext_app.features.tokens import END_OF_TEXT_HASH, Spans, Tokens, tokenize
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import CATEGORY, NUMBER, TEXT, Cells, Field, cells_for
from fasttext_app.native import arrow, simd
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged, concatenate

_NO_SPANS = Spans(*(np.empty(0, kind) for kind in ("u1", "i4", "i4", "?", "i8")))
WHOLE_TEXT = Field("", main=True)  # The one field of a model that has no others.
_WORD_BUCKETS = 2**20  # Shared by the text fields other than the main one.
_CATEGORY_BUCKETS = 2**21  # Shared by the category fields.


class Hashing(NamedTuple):
    """How `write_ids` turns a text's tokens into ids."""

    word_count: int
    oov_buckets: int
    word_ngrams: int
    shortest: int  # Of the character n-grams.
    longest: int
    char_bytes: int  # They come from the tokens in so many bytes. With 0, from all.
    buckets: int


class Block(NamedTuple):
    """The ids of a field other than the main one."""

    field: Field
    first_id: int
    size: int
    encoder: "Encoder"  # It has no vocabulary. For a text field, its ids are the block's from 0.

    def encode(self, cells: pa.LargeStringArray) -> Ragged:
        if self.field.kind == CATEGORY:
            ids = category_ids(cells, self.encoder.settings, self.size)
        elif self.field.kind == NUMBER:
            ids = number_ids(cells, self.field)
        else:
            ids = self.encoder.encode(cells)
        ids.values += np.int32(self.first_id)
        return ids


@frozen
class Encoder:
    settings: Features
    vocabulary: Vocabulary
    pieces: SentencePieceTokenizer | None = None  # Under the sentencepiece tokenizer.
    cleaners: tuple[str, ...] = ()  # Chosen when a model is loaded. Its file does not store them.
    fields: tuple[Field, ...] = ()  # In the user's order. With none, an example is one text.

    @cached_property
    def encoded_fields(self) -> list[Field]:
        """The fields in the order of an example's runs of ids. The main one is first."""
        return in_encoded_order(self.fields)

    @property
    def stride(self) -> int:
        """How many runs of ids an example has."""
        return KINDS * len(self.encoded_fields)

    @cached_property
    def blocks(self) -> list[Block]:
        """For each field after the main one. More fields get fewer ids each, to bound memory."""
        others = self.encoded_fields[1:]
        if not others:
            return []
        kinds = [field.kind for field in others]
        texts = max(1, kinds.count(TEXT))
        settings = replace(
            self.settings,
            tokenizer="unicode",
            oov_buckets=_WORD_BUCKETS // texts,
            buckets=-(-self.settings.buckets // texts),
        )
        hasher = Encoder(settings, Vocabulary(arrow.strings([])))
        blocks = []
        first_id = self.main_id_count
        for field in others:
            if field.kind == CATEGORY:
                size = _CATEGORY_BUCKETS // kinds.count(CATEGORY)
            elif field.kind == NUMBER:
                size = number_id_count(field)
            else:
                size = hasher.id_count
            blocks.append(Block(field, first_id, size, hasher))
            first_id += size
        return blocks

    @property
    def first_bucket(self) -> int:
        """The id of n-gram bucket 0."""
        return len(self.vocabulary) + self.settings.oov_buckets

    @property
    def main_id_count(self) -> int:
        return self.first_bucket + self.settings.buckets

    @property
    def id_count(self) -> int:
        return self.main_id_count + sum(block.size for block in self.blocks)

    @property
    def hashing(self) -> Hashing:
        settings = self.settings
        shortest, longest = settings.char_ngrams or (0, 0)
        words = len(self.vocabulary), settings.oov_buckets, settings.word_ngrams
        return Hashing(*words, shortest, longest, settings.char_ngram_bytes or 0, settings.buckets)

    def most_ids(self, tokens: int, size: int, texts: int = 1) -> int:
        """The most ids that so many tokens, in `size` bytes of one field, can have."""
        shortest, longest = self.settings.char_ngrams or (0, 0)
        lengths = longest - shortest + 1 if longest else 0
        characters = size + 2 * tokens  # A word has a mark at each end.
        if start := self.settings.char_ngram_bytes:
            characters = min(characters, 3 * start * texts)
        return tokens * self.settings.word_ngrams + lengths * characters

    def are_long(self, texts: pa.LargeStringArray) -> NDArray[np.bool_]:
        """For each text, whether it may have too many ids to list."""
        return np.diff(arrow.to_bytes(texts)[1]) > MAX_LISTED_IDS // self.most_ids(1, 1)

    def encode(self, texts: pa.LargeStringArray, given: Cells | None = None) -> Ragged:
        """The ids of examples. Plain `texts`, with no fields `given`, fill every text field."""
        return self.encode_cleaned(self.clean(texts), given)

    def encode_batch(self, batch: Batch) -> Ragged:
        return self.encode(batch.texts, batch.fields)

    def clean(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        return clean(texts, self.cleaners) if self.cleaners else texts

    def clean_fields(self, given: Cells) -> Cells:
        return {it: self.clean(cells) if it.kind == TEXT else cells for it, cells in given.items()}

    def encode_cleaned(self, texts: pa.LargeStringArray, given: Cells | None = None) -> Ragged:
        """`encode`, for `texts` that have been through `clean`."""
        main, *others = encoded_cells(self.fields, texts, self.clean_fields(given or {}))
        main = normalize(main, self.settings)
        return self.encode_normalized(self.pieces.split(main) if self.pieces else main, others)

    def encode_normalized(
        self, texts: pa.LargeStringArray, others: Sequence[pa.LargeStringArray] = ()
    ) -> Ragged:
        """For a main field that is normalised, and split into any pieces, already.

        `others` has the raw cells of each block. Without them, those fields get no ids.
        """
        tokenizer = self.settings.tokenizer
        long = self.are_long(texts)
        if not long.any():
            return self._with_others(self._main_ids(tokenize(texts, tokenizer)), others)
        parts = [
            count_ids(arrow.to_bytes(run)[0], self.settings, self._main_ids, self.main_id_count)
            if is_long
            else self._main_ids(tokenize(run, tokenizer))
            for run, is_long in text_runs(texts, long)
        ]
        return self._with_others(parts[0] if len(parts) == 1 else concatenate(parts), others)

    def encode_tokens(self, tokens: Tokens, others: Sequence[pa.LargeStringArray] = ()) -> Ragged:
        """`encode_normalized`, for the main field's tokens."""
        return self._with_others(self._main_ids(tokens), others)

    def encode_numbered(
        self, tokens: NumberedTokens, others: Sequence[pa.LargeStringArray] = ()
    ) -> Ragged:
        """`encode_tokens`, for texts that are not long. Character n-grams need their spans."""
        assert tokens.spans or not any(self.settings.char_ngrams or ())
        spans = tokens.spans or _NO_SPANS._replace(offsets=tokens.offsets)
        keys, word_ids = tokens.spread(self.word_ids(tokens.keys))
        ids = self._ids(spans.with_keys(keys), word_ids)
        return self._with_others(ids, others)

    def _with_others(self, main: Ragged, others: Sequence[pa.LargeStringArray]) -> Ragged:
        if not others:
            return padded(main, self.stride)
        pairs = zip(self.blocks, others, strict=True)
        return interleaved([main, *(block.encode(cells) for block, cells in pairs)])

    def _main_ids(self, tokens: Tokens) -> Ragged:
        return self._ids(tokens, self.vocabulary.index.find(tokens.keys))

    def _ids(self, tokens: Tokens, word_ids: NDArray[np.int32]) -> Ragged:
        texts = len(tokens.offsets) - 1
        ids = np.empty(self.most_ids(len(tokens.keys), len(tokens.data), texts) + WIDTH, np.int32)
        offsets = np.zeros(KINDS * texts + 1, np.int64)
        scratch = np.empty(scratch_cells(len(tokens.data), len(tokens.keys)), np.uint32)
        write_ids(tokens, word_ids, self.hashing, scratch, ids, offsets)
        ids.resize(offsets[-1], refcheck=False)
        return Ragged(ids, offsets)

    def word_ids(self, keys: NDArray[np.int64]) -> NDArray[np.int32]:
        """The id of each word with these keys: its own, or else its bucket's, or else -1."""
        ids = self.vocabulary.index.find(keys)
        if buckets := self.settings.oov_buckets:
            unknown = ids < 0
            ids[unknown] = len(self.vocabulary) + (keys[unknown] & 0xFFFFFFFF) % buckets
        return ids

    def matches(self, other: "Encoder") -> bool:
        """Whether both give every text the same ids."""
        return self.hashes_like(other) and self.vocabulary.words.equals(other.vocabulary.words)

    def hashes_like(self, other: "Encoder") -> bool:
        """Whether both split and hash text alike, so that only their vocabularies may differ."""
        is_split_alike = (self.pieces, self.fields) == (other.pieces, other.fields)
        return is_split_alike and self.settings.encodes_like(other.settings)


def in_encoded_order(fields: Sequence[Field]) -> list[Field]:
    return sorted(fields, key=lambda field: not field.main) or [WHOLE_TEXT]


def encoded_cells(
    fields: Sequence[Field], texts: pa.LargeStringArray, given: Cells
) -> list[pa.LargeStringArray]:
    """`cells_for`, in the order of an example's runs of ids."""
    if not fields and not given:
        return [texts]
    fields = fields or [WHOLE_TEXT]
    cells = dict(zip(fields, cells_for(fields, texts, given), strict=True))
    return [cells[field] for field in in_encoded_order(fields)]


@inline
def write_word_ngrams(
    keys: In[np.int64] | In[np.int32],
    longest: int,
    first_bucket: int,
    buckets: int,
    ids: Out[np.int32],
    count: int,
) -> int:
    """Append the ids of a text's word n-grams, and return the new count of ids.

    Only the low 32 bits of a key count. Barrett's reduction takes the place of a division.
    """
    divisor = np.uint64(buckets)
    inverse = ~np.uint64(0) // divisor
    if longest == 2:  # The usual case takes a few instructions in a loop of its own.
        pairs = ids[count:]
        for i in range(len(keys) - 1):
            state = _extended(_low_half(keys[i]), keys[i + 1])
            pairs[i] = first_bucket + _remainder(state, divisor, inverse)
        return count + max(0, len(keys) - 1)
    for i in range(len(keys) - 1):
        state = _low_half(keys[i])
        for last in range(np.uint64(i + 1), np.uint64(min(i + longest, len(keys)))):
            state = _extended(state, keys[last])
            ids[np.uint64(count)] = first_bucket + _remainder(state, divisor, inverse)
            count += 1
    return count


@inline
def _low_half(key: int) -> np.uint64:
    return np.uint64(np.int64(np.int32(key)))


@inline
def _extended(state: np.uint64, key: int) -> np.uint64:
    return state * np.uint64(116049371) + _low_half(key)


@inline
def _remainder(state: np.uint64, divisor: np.uint64, inverse: np.uint64) -> int:
    rest = np.int64(state - simd.high_product(state, inverse) * divisor) - np.int64(divisor)
    return int(rest + (rest >> 63 & np.int64(divisor)))


@kernel
def write_ids(
    tokens: Tokens,
    word_ids: In[np.int32],
    hashing: Hashing,
    scratch: Out[np.uint32],
    ids: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """One field's ids. `word_ids` has each token's place in the vocabulary, or -1."""
    data, starts, stops, keys, joined, token_offsets = tokens
    word_count, oov_buckets, word_ngrams, shortest, longest, char_bytes, buckets = hashing
    first_bucket = word_count + oov_buckets
    count = 0
    for text in range(len(token_offsets) - 1):
        first, end = token_offsets[text], token_offsets[text + 1]
        for i in range(np.uint64(first), np.uint64(end)):
            word = word_ids[i]
            if oov_buckets and word < 0:
                word = word_count + np.uint32(keys[i]) % np.uint32(oov_buckets)
            ids[np.uint64(count)] = word
            count += word >= 0
        offsets[KINDS * text + WORDS + 1] = count

        if word_ngrams > 1:
            count = write_word_ngrams(
                keys[first:end], word_ngrams, first_bucket, buckets, ids, count
            )
        offsets[KINDS * text + NGRAMS + 1] = count

        if end > first and keys[end - 1] & 0xFFFFFFFF == END_OF_TEXT_HASH:
            end -= 1
        if longest and char_bytes:
            last = first
            while last < end and stops[last] - starts[first] <= char_bytes:
                last += 1
            end = last
        if longest:
            words = data, starts[first:end], stops[first:end], joined[first:end]
            shape = shortest, longest, first_bucket, buckets
            count = write_char_ngrams(*words, *shape, scratch, ids, count)
        offsets[KINDS * text + CHARS + 1] = count
