"""Texts to ids in one pass, for a model like fastText's that has no character n-grams.

Most of a text's words are frequent and short. Their hashes and ids are read from a small table, so
only the other words are hashed and searched for. The ids are those that the encoder gives.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fasttext_app.features.encoder import Encoder, write_word_ngrams
from fasttext_app.features.tokens import END_OF_TEXT, END_OF_TEXT_HASH, find_words, hash_tokens
from fasttext_app.features.vocabulary import find_keys
from fasttext_app.native import arrow, integers, simd
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel, nested
from fasttext_app.ragged import Ragged

_LONGEST_WORD = 8  # In bytes. A spelling is then one number.
_MOST_SLOTS = 2**14  # They take 256 KB, and stay in the cache.
_RUN_BYTES = 2**14  # The text that is handled at once, so that its scratch stays in the cache.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_NO_WORD = ord(" ")  # The spelling in an empty slot.
_MISSED = 2**31 - 1  # In place of an id, for a word that no slot has.
_END_OF_TEXT = int.from_bytes(END_OF_TEXT.encode(), "little")
# `_MASKS[size]` keeps a word's bytes. The last is for longer words: 0 matches no slot.
_MASKS = np.array([256**size - 1 for size in range(_LONGEST_WORD + 1)] + [0], np.uint64)

_find_words = nested(find_words)
_hash_tokens = nested(hash_tokens)
_find_keys = nested(find_keys)


class _Model(NamedTuple):
    slots: In[np.int32]  # Four cells each: two for a spelling, fastText's hash of it, and its id.
    key_slots: In[np.int32]  # The vocabulary's index.
    keys: In[np.int64]
    end_id: int  # Of `</s>`, or -1.
    word_ngrams: int
    first_bucket: int
    buckets: int


class _Scratch(NamedTuple):
    """For the words of a run of texts."""

    offsets: Out[np.int64]
    other_keys: Out[np.int64]  # The other words are those that no slot has.
    starts: Out[np.int32]
    stops: Out[np.int32]
    hashes: Out[np.int32]
    ids: Out[np.int32]
    others: Out[np.int32]  # The other words' places among all the words.
    other_starts: Out[np.int32]
    other_stops: Out[np.int32]
    other_ids: Out[np.int32]


class ShortWords:
    """An encoder with a table of the commonest short words. Threads may share it."""

    def __init__(self, encoder: Encoder) -> None:
        vocabulary = encoder.vocabulary
        slots = np.zeros((min(_MOST_SLOTS, 4 << len(vocabulary).bit_length()), 4), np.int32)
        slots[:, 0] = _NO_WORD
        commonest = arrow.to_bytes(vocabulary.words[: 2 * len(slots)])
        _fill_slots(*commonest, vocabulary.keys, slots.reshape(-1))
        index = vocabulary.index.slots, vocabulary.index.keys, vocabulary.place(END_OF_TEXT)
        ngrams = encoder.settings.word_ngrams, encoder.first_bucket, encoder.settings.buckets
        self._model = _Model(slots.reshape(-1), *index, *ngrams)

    def encode(self, texts: pa.LargeStringArray) -> Ragged:
        """For each text, the ids of its words and then of its word n-grams."""
        data, text_offsets = arrow.to_bytes(texts)
        most_words = len(data) // 2 + 2 * len(texts)
        run_words = min(most_words, _RUN_BYTES + int(np.diff(text_offsets).max(initial=0))) + WIDTH
        cells = np.empty((8, run_words), np.int32)
        scratch = _Scratch(np.zeros_like(text_offsets), np.empty(run_words, np.int64), *cells)
        ids = np.empty(most_words * self._model.word_ngrams + WIDTH, np.int32)
        offsets = np.zeros_like(text_offsets)
        _encode(data, text_offsets, self._model, scratch, ids, offsets)
        return Ragged(ids[: offsets[-1]], offsets)


@inline
def _slot_of(spelling: np.uint64, slots: In[np.int32]) -> int:
    """Where this spelling's slot starts in `slots`: a multiple of four."""
    return int(np.int64(simd.high_product(spelling * _HASH_MULTIPLIER, len(slots)))) & -4


@kernel
def _fill_slots(
    data: In[np.uint8], offsets: In[np.int64], keys: In[np.int64], slots: Out[np.int32]
) -> None:
    """Put the short words in their slots. If two share one, the commoner gets it."""
    for word in range(len(offsets) - 2, -1, -1):
        letters = data[offsets[word] : offsets[word + 1]]
        spelling = np.uint64(0)
        for at, byte in enumerate(letters[:_LONGEST_WORD]):
            spelling |= np.uint64(byte) << np.uint64(8 * at)
        if 0 < len(letters) <= _LONGEST_WORD and letters[-1]:
            at = _slot_of(spelling, slots)
            slots.view(np.uint64)[at // 2] = spelling
            slots[at + 2] = keys[word]
            slots[at + 3] = word


@inline
def _first_lanes(count: int) -> int:
    return (1 << min(count, WIDTH)) - 1


@inline
def _look_up(data: In[np.uint8], count: int, model: _Model, scratch: _Scratch) -> None:
    """Fill in the hashes and the ids of the first `count` words.

    The misses are listed in a loop of their own. A store whose place waited for a slot would, on
    some processors, hold up the loads after it.
    """
    starts, stops = scratch.starts, scratch.stops
    slots = model.slots
    readable = count
    while readable and starts[readable - 1] + _LONGEST_WORD > len(data):
        readable -= 1
        scratch.ids[readable] = _MISSED
    for i in range(readable):
        size = min(np.uint32(stops[i] - starts[i]), np.uint32(_LONGEST_WORD + 1))
        spelling = simd.read_uint64(data, starts[i]) & _MASKS[size]
        at = _slot_of(spelling, slots)
        is_found = simd.read_uint64(slots, at) == spelling
        scratch.hashes[i] = simd.read_uint32(slots, at + 2)
        scratch.ids[i] = simd.choose(is_found, simd.read_uint32(slots, at + 3), _MISSED)
    missed = 0
    for at in range(0, count, WIDTH):
        lanes = (integers.load(scratch.ids, at) == _MISSED) & _first_lanes(count - at)
        missed = integers.append(scratch.others, missed, integers.lane_numbers() + at, lanes)

    others = scratch.others[:missed]
    keys = scratch.other_keys[:missed]
    for n in range(len(others)):
        scratch.other_starts[n] = starts[np.uint64(others[n])]
        scratch.other_stops[n] = stops[np.uint64(others[n])]
    _hash_tokens(data, scratch.other_starts, scratch.other_stops, keys)
    _find_keys(model.key_slots, model.keys, keys, scratch.other_ids)
    for n in range(len(others)):
        scratch.hashes[np.uint64(others[n])] = keys[n]
        scratch.ids[np.uint64(others[n])] = scratch.other_ids[n]


@inline
def _append_text(
    data: In[np.uint8], text: int, model: _Model, scratch: _Scratch, ids: Out[np.int32], used: int
) -> int:
    """Append the ids of one text of the run, which ends with `</s>`. Return the new `used`."""
    first, end = scratch.offsets[text], scratch.offsets[text + 1]
    if end > first and scratch.stops[end - 1] - scratch.starts[end - 1] == len(END_OF_TEXT):
        # A text that spells out its last `</s>` does not get a second.
        end -= simd.read_uint32(data, scratch.starts[end - 1]) == _END_OF_TEXT
    for at in range(first, end, WIDTH):
        words = integers.load(scratch.ids, at)
        used = integers.append(ids, used, words, (words != -1) & _first_lanes(end - at))
    ids[used] = model.end_id
    used += model.end_id >= 0
    if model.word_ngrams > 1:
        next_hash = scratch.hashes[end]  # Its cell is borrowed for `</s>`.
        scratch.hashes[end] = END_OF_TEXT_HASH
        shape = model.word_ngrams, model.first_bucket, model.buckets
        used = write_word_ngrams(scratch.hashes[first : end + 1], *shape, ids, used)
        scratch.hashes[end] = next_hash
    return used


@kernel
def _encode(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    model: _Model,
    scratch: _Scratch,
    ids: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    first = 0
    while first < len(offsets) - 1:
        end = first + 1
        while end < len(offsets) - 1 and text_offsets[end] - text_offsets[first] < _RUN_BYTES:
            end += 1
        run = text_offsets[first : end + 1]
        _find_words(data, run, True, False, scratch.starts, scratch.stops, scratch.offsets)
        _look_up(data, scratch.offsets[end - first], model, scratch)
        for text in range(first, end):
            offsets[text + 1] = _append_text(data, text - first, model, scratch, ids, offsets[text])
        first = end
