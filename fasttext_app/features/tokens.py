"""Splitting texts into tokens.

The `unicode` tokenizer splits at spaces. Each punctuation mark and symbol is a token. So is each
character of a script without spaces: Han, kana, Thai, Lao, Khmer, Myanmar and Yi.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.native import arrow, integers, simd
from fasttext_app.native import compute as pc
from fasttext_app.native.characters import (
    LETTER,
    SPACE,
    UNSPACED,
    character_at,
    character_classes,
    is_label,
    next_space,
)
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel, nested

FNV_START = 2166136261
FNV_PRIME = 16777619
END_OF_TEXT = "</s>"  # The word that fastText puts after every text.
END_OF_TEXT_HASH = 3617362777

_HIGH_MULTIPLIER = 0x5851F42D
_MULTIPLIER = np.uint64(_HIGH_MULTIPLIER << 32 | FNV_PRIME)
_END_OF_TEXT = int.from_bytes(END_OF_TEXT.encode(), "little")


class Tokens(NamedTuple):
    """Token `i` is `data[starts[i]:stops[i]]`, and `offsets` says which tokens a text has."""

    data: In[np.uint8]
    starts: In[np.int32]
    stops: In[np.int32]
    keys: In[np.int64]
    joined: In[np.bool_]  # It continues the previous token, in a script without spaces.
    offsets: In[np.int64]

    def strings(self, which: NDArray[np.int64]) -> pa.LargeStringArray:
        """The chosen tokens, which must be in rising order, as text."""
        return arrow.substrings(self.data, self.starts[which], self.stops[which])

    def only(self, which: NDArray[np.int64]) -> "Tokens":
        """The same texts with just the chosen tokens, which must be in rising order."""
        starts = self.starts[which]
        stops = self.stops[which]
        keys = self.keys[which]
        offsets = np.searchsorted(which, self.offsets)
        return Tokens(self.data, starts, stops, keys, self.joined[which], offsets)


class Words(NamedTuple):
    """`Tokens` that were split at spaces, and are not hashed."""

    data: In[np.uint8]
    starts: In[np.int32]
    stops: In[np.int32]
    offsets: In[np.int64]


def fasttext_words(texts: pa.LargeStringArray) -> Words:
    """The words that `tokenize` finds with the "fasttext" tokenizer."""
    data, text_offsets = arrow.to_bytes(_ended(texts))
    starts, stops = np.empty((2, len(data) // 2 + len(texts)), np.int32)
    offsets = np.zeros(len(text_offsets), np.int64)
    _find_words(data, text_offsets, True, False, starts, stops, offsets)
    return Words(data, starts[: offsets[-1]], stops[: offsets[-1]], offsets)


def _ended(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    return pc.binary_join_element_wise(texts, arrow.string(END_OF_TEXT), arrow.string(" "))


def tokenize(texts: pa.LargeStringArray, tokenizer: str, keep_labels: bool = False) -> Tokens:
    """Tokenize texts that are under 2 GB together.

    "unicode" needs valid UTF-8. Every other tokenizer splits any bytes at ASCII spaces, and
    "fasttext" also ends each text with its first `</s>`, or adds one.
    """
    classic = tokenizer == "fasttext"
    if classic:
        texts = _ended(texts)
    data, text_offsets = arrow.to_bytes(texts)
    starts, stops = np.empty((2, len(data)), np.int32)
    keys = np.empty(len(data), np.int64)
    joined = np.empty(len(data), np.bool_)
    offsets = np.zeros(len(text_offsets), np.int64)
    outputs = starts, stops, keys, joined, offsets
    if tokenizer == "unicode":
        write_tokens(data, text_offsets, character_classes(tokenizer), keep_labels, *outputs)
    else:
        split_at_spaces(data, text_offsets, classic, keep_labels, *outputs)
    used = slice(offsets[-1])
    return Tokens(data, starts[used], stops[used], keys[used], joined[used], offsets)


def as_tokens(words: pa.LargeStringArray) -> Tokens:
    """Each word as a text of one token, whatever it holds."""
    data, offsets = arrow.to_bytes(words)
    edges = offsets.astype(np.int32)
    joined = np.zeros(len(words), np.bool_)
    return Tokens(data, edges[:-1], edges[1:], keys_of(words), joined, np.arange(len(offsets)))


def keys_of(words: pa.LargeStringArray) -> NDArray[np.int64]:
    """The key that each word has as a token."""
    keys = np.empty(len(words), np.int64)
    _hash_words(*arrow.to_bytes(words), keys)
    return keys


@inline
def fnv_step(state: int, byte: np.uint8) -> int:
    """One step of FNV-1a over signed bytes, as a token's key.

    The low 32 bits are fastText's hash. With the high ones, a collision is very unlikely.
    """
    mixed = np.uint64(state ^ (int(np.int8(byte)) & 0xFFFFFFFF))
    return int(np.int64(mixed * _MULTIPLIER))  # The compiler assumes that no signed one overflows.


@kernel
def write_tokens(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    classes: In[np.uint8],
    keep_labels: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    keys: Out[np.int64],
    joined: Out[np.bool_],
    offsets: Out[np.int64],
) -> None:
    """Fill the arrays of `Tokens`. The tokens of a run of plain texts are hashed together."""
    count = hashed = 0
    for text in range(len(text_offsets) - 1):
        at, end = text_offsets[text], text_offsets[text + 1]
        plain_count = _split_plain(data, at, end, starts, stops, count)
        count = max(count, plain_count)
        if plain_count < 0 or text + 2 == len(text_offsets):
            _hash_tokens(data, starts[hashed:], stops[hashed:], keys[hashed:count])
            for i in range(hashed, count):
                joined[np.uint64(i)] = False
        if plain_count < 0:
            outputs = starts, stops, keys, joined
            count = hashed = _split_any(data, at, end, classes, keep_labels, *outputs, count)
        offsets[text + 1] = count


@inline
def _split_plain(
    data: In[np.uint8],
    start: int,
    end: int,
    starts: Out[np.int32],
    stops: Out[np.int32],
    count: int,
) -> int:
    """Find the edges of a text's tokens, 64 bytes at a time. Return the new count.

    Return -1 unless the text is ASCII with no `_`, which might start a label.
    """
    stopped = count
    last_letter = 0
    last_symbol = 0
    for at in range(start, end + 1, 64):
        if at + 64 > len(data):
            return -1
        inside = ~(-1 << (end - at)) if end - at < 64 else -1
        visible = simd.bytes_between(data, at, 33, 126) & inside
        others = simd.bytes_between(data, at, 128, 255)
        if (others | simd.bytes_between(data, at, ord("_"), ord("_"))) & inside:
            return -1
        letters = simd.bytes_between(data, at, ord("a"), ord("z"))
        letters |= simd.bytes_between(data, at, ord("A"), ord("Z"))
        letters = (letters | simd.bytes_between(data, at, ord("0"), ord("9"))) & inside
        symbols = visible & ~letters
        after_letters = letters << 1 | last_letter
        last_letter = letters >> 63 & 1
        after_symbols = symbols << 1 | last_symbol
        last_symbol = symbols >> 63 & 1
        count = _append_places(starts, count, at, symbols | letters & ~after_letters)
        stopped = _append_places(stops, stopped, at, after_symbols | after_letters & ~letters)
    return count


@inline
def _split_any(
    data: In[np.uint8],
    at: int,
    end: int,
    classes: In[np.uint8],
    keep_labels: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    keys: Out[np.int64],
    joined: Out[np.bool_],
    first: int,
) -> int:
    """Find the tokens of a text in any script.

    Return the new count. Word ends are unpredictable, so the loop is branchless there.

    Every character writes its token's entries. A space writes the next token's, to be overwritten.
    """
    count = np.uint64(first)
    previous = SPACE
    key = FNV_START
    while at < end:
        if is_label(data, at, end) and previous == SPACE and not keep_labels:
            at = next_space(data, at, end, classes)
            continue
        kind, stop = character_at(data, at, classes)
        while True:  # This character, and then those that need neither of the steps above.
            continues = (kind | previous) == LETTER
            starts[count] = at
            joined[count] = (kind & previous) == UNSPACED
            key = fnv_step(simd.choose(continues, key, FNV_START), data[np.uint64(at)])
            at += 1
            while at < stop:
                key = fnv_step(key, data[np.uint64(at)])
                at += 1
            token = count - np.uint64(continues)
            stops[token] = stop
            keys[token] = key
            count = token + np.uint64(kind != SPACE)
            previous = kind
            byte = data[np.uint64(at)] if at < end else np.uint8(0x80)
            if byte >= 0x80 or byte == ord("_"):
                break
            kind = classes[byte]
            stop = at + 1
    return int(np.int64(count))


@inline
def _classify_bytes(data: In[np.uint8], at: int, end: int) -> tuple[int, int]:
    """Two masks of the 64 bytes from `at` on.

    One has the ASCII spaces, and all from `end` on. The other has at least each `_` and `<`.
    """
    spaces = -1 << (end - at) if end - at < 64 else 0
    if at + 64 <= len(data):
        spaces |= simd.bytes_between(data, at, 0, 0) | simd.bytes_between(data, at, 32, 32)
        signs = simd.bytes_between(data, at, ord("_"), ord("_"))
        signs |= simd.bytes_between(data, at, ord("<"), ord("<"))
        return spaces | simd.bytes_between(data, at, 9, 13), signs
    for i in range(end - at):
        byte = data[np.uint64(at + i)]
        spaces |= int((byte | 32 == 32) | (np.uint8(byte - 9) < 5)) << i
    return spaces, -1


@inline
def _append_places(places: Out[np.int32], count: int, at: int, mask: int) -> int:
    """Append `at` plus the place of each bit. It may also overwrite the cells after them."""
    if count + 64 + WIDTH <= len(places):
        for first in range(0, 64, WIDTH):
            some = integers.lane_numbers() + (at + first)
            count = integers.append(places, count, some, mask >> first)
        return count
    bits = np.uint64(mask)
    while bits:
        places[np.uint64(count)] = at + simd.trailing_zeros(bits)
        count += 1
        bits = bits & (bits - np.uint64(1))
    return count


@inline
def _hash_tokens(
    data: In[np.uint8], starts: In[np.int32], stops: In[np.int32], keys: Out[np.int64]
) -> None:
    """`fnv_step` on a vector of tokens at once, in halves of 32 bits."""
    done = 0
    while done + WIDTH <= len(keys) and stops[done + WIDTH - 1] + 4 <= len(data):
        at = integers.load(starts, done)
        sizes = integers.load(stops, done) - at
        place = 0
        low, high = integers.splat(FNV_START), integers.splat(0)
        while sizes > place:
            found = integers.gather(data, at + integers.smaller(sizes, place))
            for byte in range(4):
                mixed = low ^ integers.signed_byte(found >> 8 * byte)
                within = sizes > place + byte
                carried = integers.high_product(mixed, FNV_PRIME) + mixed * _HIGH_MULTIPLIER
                low = integers.select(within, mixed * FNV_PRIME, low)
                high = integers.select(within, high * FNV_PRIME + carried, high)
            place += 4
        integers.store_pairs(keys, done, low, high)
        done += WIDTH
    for i in range(done, len(keys)):
        keys[i] = _key(data, starts[i], stops[i])


@inline
def _key(data: In[np.uint8], start: int, stop: int) -> int:
    key = FNV_START
    for at in range(np.uint64(start), np.uint64(stop)):
        key = fnv_step(key, data[at])
    return key


@kernel
def _find_words(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    classic: bool,
    keep_labels: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """Fill the arrays of `Words`, finding the edges of 64 bytes' words at a time."""
    count = 0
    for text in range(len(text_offsets) - 1):
        end = text_offsets[text + 1]
        started = count
        stopped = count
        follows_space = 1
        plain = True
        for at in range(text_offsets[text], end + 1, 64):
            spaces, signs = _classify_bytes(data, at, end)
            after_spaces = spaces << 1 | follows_space
            follows_space = spaces >> 63 & 1
            started = _append_places(starts, started, at, after_spaces & ~spaces)
            stopped = _append_places(stops, stopped, at, spaces & ~after_spaces)
            plain &= not signs & after_spaces & ~spaces
            count = stopped if plain else count

        for i in range(count, stopped):  # One of these may be a label or `</s>`.
            start, stop = starts[np.uint64(i)], stops[np.uint64(i)]
            if keep_labels or not is_label(data, start, stop):
                starts[np.uint64(count)] = start
                stops[np.uint64(count)] = stop
                count += 1
                word = simd.read_uint32(data, min(start, len(data) - 4)) if classic else 0
                if word == _END_OF_TEXT and stop - start == 4:
                    break
        offsets[text + 1] = count


_nested_find_words = nested(_find_words)


@kernel
def split_at_spaces(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    classic: bool,
    keep_labels: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    keys: Out[np.int64],
    joined: Out[np.bool_],
    offsets: Out[np.int64],
) -> None:
    """Fill the arrays of `Tokens`."""
    _nested_find_words(data, text_offsets, classic, keep_labels, starts, stops, offsets)
    count = offsets[len(text_offsets) - 1]
    _hash_tokens(data, starts, stops, keys[:count])
    for i in range(count):
        joined[i] = False


@kernel
def _hash_words(data: In[np.uint8], offsets: In[np.int64], keys: Out[np.int64]) -> None:
    for word in range(len(keys)):
        keys[word] = _key(data, offsets[word], offsets[word + 1])
