"""Numbering and counting the tokens of one batch, in one pass while each text is in the cache.

A token's key takes a multiplication for each of its bytes. So tokens are told apart by a quicker
hash, which takes one for 16 bytes, and only the distinct ones get their keys.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.tokens import Spans, Tokens
from fasttext_app.features.vocabulary import MIN_TEXTS, Witnesses, witness
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline, kernel

# Each salt has the byte 0xFF, which UTF-8 never has. So `bytes ^ salt` is never a factor of 0.
_SALTS = np.uint64(0xA0761D6478BD64FF), np.uint64(0xE7037ED1A0B428FF)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NumberedTokens(NamedTuple):
    """What ids are made from, without reading the texts again. Token `i` has `keys[numbers[i]]`."""

    keys: NDArray[np.int64]
    numbers: NDArray[np.int32]
    offsets: NDArray[np.int64]
    spans: Spans | None  # Only character n-grams need them.

    def size(self) -> int:
        """The bytes that it takes, besides the texts'."""
        size = self.keys.nbytes + self.numbers.nbytes + self.offsets.nbytes
        if spans := self.spans:
            size += spans.starts.nbytes + spans.stops.nbytes + spans.joined.nbytes
        return size

    def spread(self, ids: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Each token's key and its id, given an id for each of the `keys`."""
        keys = np.empty(len(self.numbers), np.int64)
        own_ids = np.empty_like(self.numbers)
        _spread(self.numbers, self.keys, ids, keys, own_ids)
        return keys, own_ids


class Counts(NamedTuple):
    distinct: Tokens  # In the order of first sight.
    times: NDArray[np.int64]
    witnesses: Witnesses
    numbers: NDArray[np.int32]  # Each token's place in `distinct`.
    text_hashes: NDArray[np.int32]  # Never 0. Copies share one, however they are spaced.


class _Table(NamedTuple):
    """The distinct tokens so far. A slot holds a token's number plus one, or 0."""

    slots: Out[np.int32]
    hashes: Out[np.int64]
    firsts: Out[np.int32]
    times: Out[np.int64]
    witnesses: Out[np.int32]


def counted(spans: Spans, text_hashes: NDArray[np.int32] | None = None) -> Counts:
    """Count a batch's tokens. A later part of a long text is given the hash of the first."""
    size = len(spans.starts)
    table = _Table(
        np.zeros(1 << (size + size // 2).bit_length(), np.int32),
        np.empty(size, np.int64),
        np.empty(size, np.int32),
        np.empty(size, np.int64),
        np.empty(MIN_TEXTS * size, np.int32),
    )
    if text_hashes is None:
        text_hashes = np.zeros(len(spans.offsets) - 1, np.int32)
    scratch = np.empty(np.diff(spans.offsets).max(initial=0), np.int64)
    numbers = np.empty(size, np.int32)
    found = _count_tokens(spans, table, scratch, text_hashes, numbers)
    firsts = table.firsts[:found]
    edges = spans.starts.take(firsts), spans.stops.take(firsts)
    distinct = Spans(spans.data, *edges, np.zeros(found, np.bool_), np.array([0, found]))
    witnesses = table.witnesses[: MIN_TEXTS * found].reshape(found, MIN_TEXTS).copy()
    return Counts(distinct.hashed(), table.times[:found].copy(), witnesses, numbers, text_hashes)


@inline
def _eight_bytes(data: In[np.uint8], at: int) -> np.uint64:
    """The bytes from `at` on, and zeros past the end of the data."""
    if at + 8 <= len(data):
        return simd.read_uint64(data, at)
    word = np.uint64(0)
    for i in range(len(data) - at):
        word |= np.uint64(data[at + i]) << np.uint64(8 * i)
    return word


@inline
def _folded_product(first: np.uint64, second: np.uint64) -> np.uint64:
    return simd.high_product(first, second) ^ first * second


@inline
def _quick_hash(data: In[np.uint8], start: int, stop: int) -> int:
    """64 bits, in the manner of wyhash. The last two words overlap if the token is short."""
    size = stop - start
    state = np.uint64(size) * _HASH_MULTIPLIER
    while stop - start > 16:
        first = simd.read_uint64(data, start) ^ _SALTS[0]
        second = simd.read_uint64(data, start + 8) ^ _SALTS[1]
        state = state * _HASH_MULTIPLIER + _folded_product(first, second)
        start = min(start + 16, stop - 16)
    unused = np.uint64(8 * max(0, 8 - size) & 63)
    first = _eight_bytes(data, start) << unused
    last = _eight_bytes(data, max(start, stop - 8)) << unused
    return int(np.int64(_folded_product(first ^ _SALTS[0], last ^ _SALTS[1] ^ state)))


@kernel
def _count_tokens(
    spans: Spans,
    table: _Table,
    scratch: Out[np.int64],
    text_hashes: Out[np.int32],
    numbers: Out[np.int32],
) -> int:
    """Number the tokens, and return how many are distinct. A text's hash is set if it is 0."""
    slots, hashes, firsts, times, witnesses = table
    mask = len(slots) - 1
    found = 0
    for text in range(len(text_hashes)):
        first = spans.offsets[text]
        own = numbers[first : spans.offsets[text + 1]]
        starts = spans.starts[first:]
        stops = spans.stops[first:]
        total = np.uint64(0)
        for i in range(len(own)):
            hashed = _quick_hash(spans.data, int(np.int64(starts[i])), int(np.int64(stops[i])))
            simd.prefetch(slots, hashed & mask)
            scratch[i] = hashed
            total += np.uint64(hashed)
        if not text_hashes[text]:
            text_hashes[text] = np.int32(total >> np.uint64(32)) | 1

        for i in range(len(own)):
            hashed = scratch[i]
            slot = hashed & mask
            number = slots[np.uint64(slot)] - 1
            while number >= 0 and hashes[np.uint64(number)] != hashed:
                slot = (slot + 1) & mask
                number = slots[np.uint64(slot)] - 1
            if number < 0:
                number = found
                found += 1
                slots[np.uint64(slot)] = found
                hashes[np.uint64(number)] = hashed
                firsts[np.uint64(number)] = first + i
                times[np.uint64(number)] = 0
                for place in range(MIN_TEXTS):
                    witnesses[np.uint64(MIN_TEXTS * number + place)] = 0
            own[i] = number

        unsettled = 0  # Most words have all their witnesses already.
        for number in own:
            times[np.uint64(number)] += 1
            scratch[np.uint64(unsettled)] = number
            unsettled += witnesses[np.uint64(MIN_TEXTS * number + MIN_TEXTS - 1)] == 0
        for i in range(unsettled):
            witness(witnesses, scratch[i], text_hashes[text])
    return found


@kernel
def _spread(
    numbers: In[np.int32],
    distinct_keys: In[np.int64],
    distinct_ids: In[np.int32],
    keys: Out[np.int64],
    ids: Out[np.int32],
) -> None:
    for i in range(len(numbers)):
        number = np.uint32(numbers[i])
        keys[i] = distinct_keys[number]
        ids[i] = distinct_ids[number]
