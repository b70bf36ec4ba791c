"""Tokens to ids: words, hashed word n-grams and hashed character n-grams.

All ids share one range: the vocabulary, then the out-of-vocabulary buckets, then the n-gram
buckets. A batch's ids are one `Ragged` with `COLUMNS` rows a text, unweighted and with repeats.
The hashes are fastText's, bit for bit.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.features.char_ngrams import scratch_cells, write_char_ngrams
from fasttext_app.features.cleaning import clean
from fasttext_app.features.counted_ids import CHARS, COLUMNS, MOST_LISTED, NGRAMS, WORDS
from fasttext_app.features.long_texts import count_ids, text_runs
from fasttext_app.features.normalization import normalize
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.features.tokens import END_OF_TEXT_HASH, Tokens, tokenize
from fasttext_app.features.vocabulary import NumberedTokens, Vocabulary
from fasttext_app.native import arrow
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged, concatenate

_NO_TOKENS = Tokens(*(np.empty(0, kind) for kind in ("u1", "i4", "i4", "i8", "?", "i8")))


@dataclass(frozen=True)
class Encoder:
    settings: Features
    vocabulary: Vocabulary
    pieces: SentencePieceTokenizer | None = None  # Under the sentencepiece tokenizer.
    cleaners: tuple[str, ...] = ()  # Chosen when a model is loaded. Its file does not store them.

    @property
    def first_bucket(self) -> int:
        """The id of n-gram bucket 0."""
        return len(self.vocabulary) + self.settings.oov_buckets

    @property
    def id_count(self) -> int:
        return self.first_bucket + self.settings.buckets

    @property
    def shape(self) -> tuple[int, int, int, int, int, int]:
        """The numbers that `write_ids` takes."""
        settings = self.settings
        words, lengths = len(self.vocabulary), settings.char_ngrams or (0, 0)
        return words, settings.oov_buckets, settings.word_ngrams, *lengths, settings.buckets

    def most_ids(self, tokens: int, size: int) -> int:
        """The most ids that so many tokens, in `size` bytes, can have."""
        shortest, longest = self.settings.char_ngrams or (0, 0)
        lengths = longest - shortest + 1 if longest else 0
        return tokens * self.settings.word_ngrams + lengths * (size + 2 * tokens)

    def are_long(self, texts: pa.LargeStringArray) -> NDArray[np.bool_]:
        """For each text, whether it may have too many ids to list."""
        return np.diff(arrow.to_bytes(texts)[1]) > MOST_LISTED // self.most_ids(1, 1)

    def encode(self, texts: pa.LargeStringArray) -> Ragged:
        return self.encode_cleaned(self.clean(texts))

    def clean(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        return clean(texts, self.cleaners) if self.cleaners else texts

    def encode_cleaned(self, texts: pa.LargeStringArray) -> Ragged:
        texts = normalize(texts, self.settings)
        return self.encode_normalized(self.pieces.split(texts) if self.pieces else texts)

    def encode_normalized(self, texts: pa.LargeStringArray) -> Ragged:
        """For texts that are normalised, and split into any pieces, already."""
        tokenizer = self.settings.tokenizer
        long = self.are_long(texts)
        if not long.any():
            return self.encode_tokens(tokenize(texts, tokenizer))
        parts = [
            count_ids(arrow.to_bytes(run)[0], tokenizer, self.encode_tokens, self.id_count)
            if is_long
            else self.encode_tokens(tokenize(run, tokenizer))
            for run, is_long in text_runs(texts, long)
        ]
        return parts[0] if len(parts) == 1 else concatenate(parts)

    def encode_tokens(self, tokens: Tokens) -> Ragged:
        return self._ids(tokens, self.vocabulary.index.find(tokens.keys))

    def encode_numbered(self, tokens: NumberedTokens) -> Ragged:
        """For an encoder with no character n-grams, and texts that are not long."""
        assert not any(self.settings.char_ngrams or ())
        keys, word_ids = tokens.found(self.vocabulary.index)
        return self._ids(_NO_TOKENS._replace(keys=keys, offsets=tokens.offsets), word_ids)

    def _ids(self, tokens: Tokens, word_ids: NDArray[np.int32]) -> Ragged:
        ids = np.empty(self.most_ids(len(tokens.keys), len(tokens.data)) + WIDTH, np.int32)
        offsets = np.zeros(COLUMNS * (len(tokens.offsets) - 1) + 1, np.int64)
        scratch = np.empty(scratch_cells(len(tokens.data), len(tokens.keys)), np.uint32)
        write_ids(*tokens, word_ids, *self.shape, scratch, ids, offsets)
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
        return self.settings.encodes_like(other.settings) and self.pieces == other.pieces


@inline
def _write_word_ngrams(
    keys: In[np.int64],
    longest: int,
    first_bucket: int,
    buckets: int,
    ids: Out[np.int32],
    count: int,
) -> int:
    """Return the new count."""
    for i in range(len(keys) - 1):
        state, last, stop = np.uint64(np.int64(np.int32(keys[i]))), i, min(i + longest, len(keys))
        while True:  # The compiler would unroll a `for`, which is slower for the usual one round.
            last += 1
            following = np.uint64(np.int64(np.int32(keys[np.uint64(last)])))
            state = state * np.uint64(116049371) + following
            ids[np.uint64(count)] = first_bucket + np.int64(state % np.uint64(buckets))
            count += 1
            if last + 1 >= stop:
                break
    return count


@kernel
def write_ids(
    data: In[np.uint8],
    starts: In[np.int32],
    stops: In[np.int32],
    keys: In[np.int64],
    joined: In[np.bool_],
    token_offsets: In[np.int64],
    word_ids: In[np.int32],
    word_count: int,
    oov_buckets: int,
    word_ngrams: int,
    shortest: int,
    longest: int,
    buckets: int,
    scratch: Out[np.uint32],
    ids: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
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
        offsets[COLUMNS * text + WORDS + 1] = count

        if word_ngrams > 1:
            count = _write_word_ngrams(
                keys[first:end], word_ngrams, first_bucket, buckets, ids, count
            )
        offsets[COLUMNS * text + NGRAMS + 1] = count

        if end > first and keys[end - 1] & 0xFFFFFFFF == END_OF_TEXT_HASH:
            end -= 1
        if longest:
            words = data, starts[first:end], stops[first:end], joined[first:end]
            shape = shortest, longest, first_bucket, buckets
            count = write_char_ngrams(*words, *shape, scratch, ids, count)
        offsets[COLUMNS * text + CHARS + 1] = count
