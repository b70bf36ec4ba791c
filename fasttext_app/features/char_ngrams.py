"""fastText's hashed character n-grams, computed for a vector of characters at once.

A loop over each word's n-grams would mispredict a branch for most of them. So a text's words are
joined as `<one><two>`, n-grams of every length are hashed from every character, and those that run
past a `>` are left out. As in fastText, any continuation byte belongs to the character before it.
"""

from typing import Any

import numpy as np

from fasttext_app.config import MAX_CHAR_NGRAM
from fasttext_app.features.tokens import FNV_PRIME, FNV_START
from fasttext_app.native import integers, simd
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, inline

_INSIDE, _OPENS, _CLOSES = range(3)  # A character's kind: of a word, or the `<` or `>` around it.
_KIND_BITS = 2
_NO_NGRAM = 2**32 - 1
_BYTES_PER_COPY = 4 * simd.LANES  # The bytes of a word that are copied at once.
# How far a vector may reach past the last character.
_PADDING = 2 * WIDTH + MAX_CHAR_NGRAM + _BYTES_PER_COPY
_MOST_ROWS = 1 << (MAX_CHAR_NGRAM - 1).bit_length()  # The lengths, rounded up to a power of two.
_FOUND_CELLS = 2 * WIDTH * _MOST_ROWS  # A vector for each length of n-gram, and room to reorder.


def scratch_cells(size: int, words: int) -> int:
    """The size of the scratch that `write_char_ngrams` needs for a text of this size."""
    return _FOUND_CELLS + 3 * (size + 2 * words + _PADDING)


@inline
def _mark_words(
    data: In[np.uint8],
    starts: In[np.int32],
    stops: In[np.int32],
    joined: In[np.bool_],
    marked: Out[np.uint8],
    kinds: Out[np.uint8],
) -> int:
    """Copy each word between `<` and `>`, and return the size. Joined tokens are one word."""
    size = first = 0
    for last in range(len(starts)):
        if last + 1 < len(starts) and joined[last + 1]:
            continue
        at = np.int64(starts[np.uint64(first)])
        stop = stops[last]
        first = last + 1
        marked[np.uint64(size)] = ord("<")
        kinds[np.uint64(size)] = _OPENS
        size += 1
        while at < stop:
            if at + _BYTES_PER_COPY <= len(data):
                simd.store(marked, size, simd.load(data, at))
                step = min(stop - at, _BYTES_PER_COPY)
            else:
                marked[size] = data[at]
                step = 1
            simd.store(kinds, size, simd.splat(_INSIDE))
            at = at + step
            size = size + step
        marked[np.uint64(size)] = ord(">")
        kinds[np.uint64(size)] = _CLOSES
        size += 1
    return size


@inline
def _list_characters(
    marked: In[np.uint8],
    kinds: In[np.uint8],
    size: int,
    edges: Out[np.uint32],
    heads: Out[np.uint32],
) -> int:
    """Return their count. `edges` gets their starts with their kinds, and then empty characters.

    `heads` gets their first four bytes.
    """
    count = 0
    for at in range(0, size, WIDTH):
        places = integers.lane_numbers() + at
        is_first = (integers.load_bytes(marked, at) & 0xC0 != 0x80) & (places < size)
        cells = places << _KIND_BITS | integers.load_bytes(kinds, at)
        count = integers.append(edges, count, cells, is_first)
    for at in range(count, count + WIDTH + MAX_CHAR_NGRAM, WIDTH):
        integers.store(edges, at, integers.splat(size << _KIND_BITS | _CLOSES))
    for at in range(0, count, WIDTH):
        integers.store(heads, at, integers.gather(marked, integers.load(edges, at) >> _KIND_BITS))
    return count


@inline
def _hashed(states: Any, heads: Any) -> Any:
    """One step of FNV-1a in each lane, over its lowest byte."""
    return (states ^ integers.signed_byte(heads)) * FNV_PRIME


@inline
def _hashed_rest(states: Any, heads: Any, starts: Any, sizes: Any, marked: In[np.uint8]) -> Any:
    """Hash each character's bytes after the first. Only what is not UTF-8 has over four."""
    for place in range(1, 4):
        states = integers.select(sizes > place, _hashed(states, heads >> 8 * place), states)
    place = 4
    while sizes > place:
        found = integers.gather(marked, starts + integers.smaller(sizes, place))
        states = integers.select(sizes > place, _hashed(states, found), states)
        place += 1
    return states


@inline
def _remainders(values: Any, divisor: int, inverse: int) -> Any:
    """Barrett's reduction, since vectors cannot divide. `inverse` is `(2**32 - 1) // divisor`."""
    rest = values - integers.high_product(values, inverse) * divisor
    return integers.smaller(rest, rest - divisor)


@inline
def _transpose(found: Out[np.uint32], rows: int) -> int:
    """Reorder the first `rows` vectors by lane, and return where they now start.

    `rows` is a power of two. Each round interleaves the first half with the second.
    """
    size = WIDTH * rows
    source = 0
    while rows > 1:
        target = size - source
        for at in range(0, size // 2, WIDTH):
            first = integers.load(found, source + at)
            second = integers.load(found, source + size // 2 + at)
            integers.store_pairs(found, target + 2 * at, first, second)
        source = target
        rows //= 2
    return source


@inline
def write_char_ngrams(
    data: In[np.uint8],
    starts: In[np.int32],
    stops: In[np.int32],
    joined: In[np.bool_],
    shortest: int,
    longest: int,
    first_bucket: int,
    buckets: int,
    scratch: Out[np.uint32],
    ids: Out[np.int32],
    used: int,
) -> int:
    """Append one text's ids, by start and then by length. Return the new `used`.

    `ids` must have room for a vector more.
    """
    room = (len(scratch) - _FOUND_CELLS) // 3
    found, edges, heads = scratch[3 * room :], scratch[:room], scratch[room : 2 * room]
    marked = scratch[2 * room :].view(np.uint8)
    size = _mark_words(data, starts, stops, joined, marked, marked[room:])
    count = _list_characters(marked, marked[room:], size, edges, heads)
    inverse = 0xFFFFFFFF // buckets
    lengths = longest - shortest + 1
    rows = 1
    while rows < lengths:
        rows *= 2
    for first in range(0, count, WIDTH):
        states = integers.splat(FNV_START)
        closed = integers.splat(0)
        for last in range(longest):
            cells = integers.load(edges, first + last)
            head = integers.load(heads, first + last)
            states = _hashed(states, head)
            if count < size:
                at = cells >> _KIND_BITS
                after = integers.load(edges, first + last + 1) >> _KIND_BITS
                states = _hashed_rest(states, head, at, after - at, marked)
            if last + 1 >= shortest:
                barred = closed if last else cells & (_OPENS | _CLOSES)  # A lone `<` or `>` too.
                ngrams = _remainders(states, buckets, inverse) + first_bucket
                row = WIDTH * (last + 1 - shortest)
                integers.store(found, row, integers.select(barred != 0, _NO_NGRAM, ngrams))
            closed = closed | cells & _CLOSES
        for row in range(lengths, rows):
            integers.store(found, WIDTH * row, integers.splat(_NO_NGRAM))
        start = _transpose(found, rows)
        for row in range(rows):
            ngrams = integers.load(found, start + WIDTH * row)
            used = integers.append(ids, used, ngrams, ngrams != _NO_NGRAM)
    return used
