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
from fasttext_app.native.characters import character_classes, is_label, next_space, wide_point_at
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline, kernel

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

    def spans(self) -> "Spans":
        return Spans(self.data, self.starts, self.stops, self.joined, self.offsets)


class Spans(NamedTuple):
    """`Tokens` that are not hashed."""

    data: In[np.uint8]
    starts: In[np.int32]
    stops: In[np.int32]
    joined: In[np.bool_]
    offsets: In[np.int64]

    def with_keys(self, keys: NDArray[np.int64]) -> Tokens:
        return Tokens(self.data, self.starts, self.stops, keys, self.joined, self.offsets)

    def hashed(self) -> Tokens:
        keys = np.empty(len(self.starts), np.int64)
        hash_tokens(self.data, self.starts, self.stops, keys)
        return self.with_keys(keys)


def tokenize(texts: pa.LargeStringArray, tokenizer: str, keep_labels: bool = False) -> Tokens:
    return split(texts, tokenizer, keep_labels).hashed()


def split(texts: pa.LargeStringArray, tokenizer: str, keep_labels: bool = False) -> Spans:
    """Find the tokens of texts that are under 2 GB together.

    "unicode" needs valid UTF-8. Every other tokenizer splits any bytes at ASCII spaces, and
    "fasttext" also ends each text with its first `</s>`, or adds one.
    """
    classic = tokenizer == "fasttext"
    if classic:
        texts = pc.binary_join_element_wise(texts, arrow.string(END_OF_TEXT), arrow.string(" "))
    data, text_offsets = arrow.to_bytes(texts)
    most = len(data) if tokenizer == "unicode" else len(data) // 2 + len(texts)
    starts, stops = np.empty((2, most), np.int32)
    offsets = np.zeros(len(text_offsets), np.int64)
    if tokenizer == "unicode":
        joined = np.zeros(most, np.bool_)
        classes = character_classes(tokenizer)
        find_tokens(data, text_offsets, classes, keep_labels, starts, stops, joined, offsets)
    else:
        find_words(data, text_offsets, classic, keep_labels, starts, stops, offsets)
        joined = np.zeros(offsets[-1], np.bool_)
    used = slice(offsets[-1])
    return Spans(data, starts[used], stops[used], joined[used], offsets)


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
def find_tokens(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    classes: In[np.uint8],
    keep_labels: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    joined: Out[np.bool_],
    offsets: Out[np.int64],
) -> None:
    """Fill the arrays of `Spans`, 64 bytes at a time. `joined` must start all false.

    Each mask has a bit for each of those bytes. A token is a run of letters, or any other visible
    character. A `last_` variable carries a mask's highest bit to the next 64 bytes.
    """
    started = stopped = 0
    for text in range(len(text_offsets) - 1):
        end = text_offsets[text + 1]
        last_visible = last_letter = last_unspaced = label_stop = 0
        for at in range(text_offsets[text], end + 1, 64):
            visible, letters, leads, trails, underscores = _classify_ascii(data, at, end)
            unspaced = 0
            if leads | trails:
                more_visible, more_letters, unspaced = _classify_others(data, at, leads, classes)
                visible = _spread(visible | more_visible, trails, last_visible)
                letters = _spread(letters | more_letters, trails, last_letter)
                unspaced = _spread(unspaced, trails, last_unspaced)
            openings = 0 if keep_labels else underscores & ~(visible << 1 | last_visible)
            if openings or label_stop > at:
                labels, label_stop = _find_labels(data, at, end, classes, openings, label_stop)
                visible &= ~labels
                letters &= ~labels
                unspaced &= ~labels

            edges = ~(trails | letters & (letters << 1 | last_letter))
            firsts = edges & visible
            joins = firsts & unspaced & (unspaced << 1 | last_unspaced)
            while joins:
                earlier = _before(simd.trailing_zeros(joins))
                joined[np.uint64(started + integers.count(firsts & earlier))] = True
                joins &= ~earlier << 1
            started = _append_places(starts, started, at, firsts)
            stopped = _append_places(stops, stopped, at, edges & (visible << 1 | last_visible))
            last_visible = visible >> 63 & 1
            last_letter = letters >> 63 & 1
            last_unspaced = unspaced >> 63 & 1
        offsets[text + 1] = started


@inline
def _before(place: int) -> int:
    """A mask of the bytes before this place, which is not negative."""
    return ~(-1 << place) if place < 64 else -1


@inline
def _classify_ascii(data: In[np.uint8], at: int, end: int) -> tuple[int, int, int, int, int]:
    """Masks of the 64 bytes from `at` on, as far as `end`.

    They have the visible ASCII, its letters and digits, the first and the later bytes of other
    characters, and each `_`.
    """
    if len(data) < 64:
        visible = letters = leads = trails = underscores = 0
        for i in range(end - at):
            byte = data[np.uint64(at + i)]
            is_letter = (np.uint8((byte | 32) - ord("a")) < 26) | (np.uint8(byte - ord("0")) < 10)
            visible |= int(np.uint8(byte - 33) < 94) << i
            letters |= int(is_letter) << i
            leads |= int(byte >= 0xC0) << i
            trails |= int(byte & 0xC0 == 0x80) << i
            underscores |= int(byte == ord("_")) << i
        return visible, letters, leads, trails, underscores
    first = min(at, len(data) - 64)
    shift = (at - first) & 63
    inside = _before(end - at)
    letters = simd.bytes_between(data, first, ord("a"), ord("z"))
    letters |= simd.bytes_between(data, first, ord("A"), ord("Z"))
    letters |= simd.bytes_between(data, first, ord("0"), ord("9"))
    return (
        simd.bytes_between(data, first, 33, 126) >> shift & inside,
        letters >> shift & inside,
        simd.bytes_between(data, first, 0xC0, 0xFF) >> shift & inside,
        simd.bytes_between(data, first, 0x80, 0xBF) >> shift & inside,
        simd.bytes_between(data, first, ord("_"), ord("_")) >> shift & inside,
    )


@inline
def _classify_others(
    data: In[np.uint8], at: int, leads: int, classes: In[np.uint8]
) -> tuple[int, int, int]:
    """Of the characters that start at `leads`: the visible, the letters and the unspaced."""
    low = high = 0  # The two bits of each one's class.
    left = np.uint64(leads)
    while left:
        place = simd.trailing_zeros(left)
        kind = np.int64(classes[np.uint64(wide_point_at(data, at + place))])
        low |= (kind & 1) << place
        high |= (kind >> 1) << place
        left &= left - np.uint64(1)
    return leads & ~(low & ~high), leads & ~(low | high), low & high


@inline
def _spread(mask: int, trails: int, carried: int) -> int:
    """Extend a mask from the first byte of each character to its others."""
    for _ in range(3):
        mask |= (mask << 1 | carried) & trails
    return mask


@inline
def _find_labels(
    data: In[np.uint8], at: int, end: int, classes: In[np.uint8], openings: int, stop: int
) -> tuple[int, int]:
    """A mask of the labels' bytes, and where the latest label stops.

    Labels may start at `openings`. One that started before `at` runs on to `stop`.
    """
    labels = _before(max(0, stop - at))
    while openings:
        place = simd.trailing_zeros(openings)
        if at + place >= stop and is_label(data, at + place, end):
            stop = next_space(data, at + place, end, classes)
            labels |= _before(stop - at) & ~_before(place)
        openings &= ~_before(place + 1)
    return labels, stop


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


@kernel
def hash_tokens(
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
def find_words(
    data: In[np.uint8],
    text_offsets: In[np.int64],
    classic: bool,
    keep_labels: bool,
    starts: Out[np.int32],
    stops: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """Fill the arrays of `Spans`, finding the edges of 64 bytes' words at a time."""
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
                if classic and stop - start == 4 and simd.read_uint32(data, start) == _END_OF_TEXT:
                    break
        offsets[text + 1] = count


@kernel
def _hash_words(data: In[np.uint8], offsets: In[np.int64], keys: Out[np.int64]) -> None:
    for word in range(len(keys)):
        keys[word] = _key(data, offsets[word], offsets[word + 1])
