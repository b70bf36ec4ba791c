"""Normalising texts and cutting them into tokens."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.native import arrow, simd
from fasttext_app.native.characters import (
    LETTER,
    SPACE,
    UNSPACED,
    character_at,
    character_classes,
    is_label,
    next_space,
)
from fasttext_app.native.jit import In, Out, inline, kernel

FNV_START = 2166136261
END_OF_TEXT_HASH = 3617362777  # Of `</s>`, the word that fastText puts after every text.

_END_OF_TEXT = int.from_bytes(b"</s>", "little")


class Tokens(NamedTuple):
    """Token `i` is `data[starts[i]:stops[i]]`, and `offsets` says which tokens a text has."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int32]
    stops: NDArray[np.int32]
    keys: NDArray[np.int64]
    joined: NDArray[np.bool_]  # It continues the previous token, in a script without spaces.
    offsets: NDArray[np.int64]

    def strings(self, which: NDArray[np.int64]) -> pa.LargeStringArray:
        """The chosen tokens, which must be in rising order, as text."""
        edges = np.zeros(2 * len(which) + 1, np.int64)
        edges[1::2], edges[2::2] = self.starts[which], self.stops[which]
        gaps_and_tokens = arrow.from_bytes(self.data, edges)
        return gaps_and_tokens.take(arrow.from_numpy(np.arange(1, 2 * len(which), 2)))


def normalize(texts: pa.LargeStringArray, settings: Features) -> pa.LargeStringArray:
    """NFKC and lower case, as far as the settings ask. ASCII texts take a short cut."""
    if not settings.normalize and not settings.lowercase:
        return texts
    beyond_ascii = pc.invert(pc.string_is_ascii(texts))
    others = texts.filter(beyond_ascii)
    if settings.normalize:
        others = pc.utf8_normalize(others, "NFKC")
    if settings.lowercase:
        texts, others = pc.ascii_lower(texts), pc.utf8_lower(others)
    return pc.replace_with_mask(texts, beyond_ascii, others) if len(others) else texts


def tokenize(texts: pa.LargeStringArray, tokenizer: str) -> Tokens:
    """Cut up texts that are valid UTF-8, and under 2 GB together."""
    classic = tokenizer == "fasttext"
    if classic:
        texts = pc.binary_join_element_wise(texts, arrow.string("</s>"), arrow.string(" "))
    data, text_offsets = arrow.to_bytes(texts)
    starts, stops = np.empty((2, len(data)), np.int32)
    keys, joined = np.empty(len(data), np.int64), np.empty(len(data), np.bool_)
    offsets = np.zeros(len(text_offsets), np.int64)
    classes = character_classes(tokenizer)
    _tokenize(data, text_offsets, classes, classic, starts, stops, keys, joined, offsets)
    used = slice(offsets[-1])
    return Tokens(data, starts[used], stops[used], keys[used], joined[used], offsets)


def keys_of(words: pa.LargeStringArray) -> NDArray[np.int64]:
    """The key that each word has as a token."""
    keys = np.empty(len(words), np.int64)
    _hash_words(*arrow.to_bytes(words), keys)
    return keys


@inline
def fnv_step(state: int, byte: np.uint8) -> int:
    """One step of fastText's hash: FNV-1a over signed bytes. The low 32 bits are the hash."""
    return (state ^ int(np.int8(byte))) * 16777619


@inline
def _key_step(state: int, byte: np.uint8) -> int:
    return (state + int(byte) + 1) * -7046029254386353131 ^ (state >> 29)


@inline
def _key(fnv: int, other: int) -> int:
    """A token's identity: fastText's hash, under 32 bits of another so that none collide."""
    return (other & ~0xFFFFFFFF) | (fnv & 0xFFFFFFFF)


@kernel
def _tokenize(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    classes: In[np.uint8],
    classic: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    keys: Out[np.int64],
    joined: Out[np.bool_],
    offsets: Out[np.int64],
) -> None:
    count = 0
    for text in range(len(text_offsets) - 1):
        at, end = text_offsets[text], text_offsets[text + 1]
        previous = SPACE
        while at < end:
            kind, stop = character_at(data, at, classes)
            if kind == SPACE:
                previous, at = kind, stop
                continue
            if previous == SPACE and is_label(data, at, end):  # A label is never text.
                at = next_space(data, at, end, classes)
                continue
            starts[count] = at
            fnv, other = FNV_START, 0
            while True:
                while at < stop:
                    fnv, other = fnv_step(fnv, data[at]), _key_step(other, data[at])
                    at += 1
                if kind != LETTER or at >= end:
                    break
                following, stop = character_at(data, at, classes)
                if following != LETTER:
                    break
            stops[count], keys[count] = at, _key(fnv, other)
            joined[count] = kind == UNSPACED and previous == UNSPACED
            previous = kind
            count += 1
            if classic and at - starts[count - 1] == 4:  # noqa: SIM102
                if simd.read_uint32(data, at - 4) == _END_OF_TEXT:
                    break
        offsets[text + 1] = count


@kernel
def _hash_words(data: In[np.uint8], offsets: In[np.int64], keys: Out[np.int64]) -> None:
    for word in range(len(keys)):
        fnv, other = FNV_START, 0
        for at in range(offsets[word], offsets[word + 1]):
            fnv, other = fnv_step(fnv, data[at]), _key_step(other, data[at])
        keys[word] = _key(fnv, other)
