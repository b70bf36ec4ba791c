"""The summed rows of words that were seen lately. Threads share them, and read without a lock.

A word is found by its spelling, and not by its hash alone, so no text can change another's scores.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.tokens import Tokens
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import aligned_zeros
from fasttext_app.native.simd import LANES

MAX_BYTES = 120_000_000  # A full cache starts again, and the frequent words soon come back.
LONGEST_WORD = 32  # In bytes. A longer word is seldom repeated, and is not kept.
_CELLS = LONGEST_WORD // 8  # Of 64 bits, in a spelling.
_COLUMNS = 2 * LANES  # So many are summed at once. A row is padded to a multiple of it.
_SLOTS_PER_WORD = 4  # At least.
_AHEAD = 16  # In new words, for prefetching.
# For each size of word, which bits of its cells are its own.
_MASKS = np.tril(np.full((LONGEST_WORD + 1, LONGEST_WORD), 255, np.uint8), -1).view("<u8").ravel()


class Spellings(NamedTuple):
    """A hash table of words. Those from `size` on may be half written, so readers skip them."""

    size: int
    slots: Out[np.int32]  # A word's number plus one, or 0.
    keys: Out[np.int64]
    cells: Out[np.uint64]  # Each word's bytes, and then zeros. No word has a zero byte.

    @classmethod
    def empty(cls, capacity: int, slots: NDArray[np.int32]) -> "Spellings":
        return cls(0, slots, np.empty(capacity, np.int64), np.empty(_CELLS * capacity, np.uint64))


class Sums(NamedTuple):
    """For each word, the sum of its table rows, and how many of its ids count in a mean."""

    cells: Out[np.float32]
    counts: Out[np.int32]


class Found(NamedTuple):
    """What the cache has of some tokens."""

    numbers: NDArray[np.int32]  # A token's word in `kept`, or else `~` its word in `missing`.
    kept: Sums
    missing: Spellings
    firsts: NDArray[np.int64]  # The first token of each missing word.
    repeats: NDArray[np.bool_]  # Whether it has another.


class WordCache:
    _content: tuple[Spellings, Sums]  # Replaced whole, so that a reader sees a matching pair.

    def __init__(self, width: int) -> None:
        self._width = width
        self._padded_width = width + -width % _COLUMNS
        # Slots double as they fill. While they do, there are up to three times as many as needed.
        word_bytes = 4 * self._padded_width + LONGEST_WORD + 12 + 3 * 4 * _SLOTS_PER_WORD
        self._capacity = MAX_BYTES // word_bytes
        self._writing = threading.Lock()
        self._clear()

    def find(self, tokens: Tokens) -> Found:
        spellings, sums = self._content
        numbers = np.empty(len(tokens.keys), np.int32)
        absent = np.empty(len(tokens.keys), np.int64)
        count = _find(tokens, spellings, numbers, absent)
        missing = Spellings.empty(count, _no_slots(count))
        repeats = np.zeros(count, np.bool_)
        size = _number_missing(tokens, absent[:count], missing, numbers, repeats)
        return Found(numbers, sums, missing._replace(size=size), absent[:size], repeats[:size])

    def add_up(
        self, tokens: Tokens, found: Found, vectors: np.ndarray, counts: np.ndarray
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Each text's sum and count, given those of the missing words, which are then kept.

        A text's words are added in order, so the floats do not depend on what was missing.
        """
        if self._width != self._padded_width:
            vectors = np.pad(vectors, ((0, 0), (0, self._padded_width - self._width)))
        fresh = Sums(vectors.reshape(-1), counts.astype(np.int32))
        texts = len(tokens.offsets) - 1
        sums = np.empty((texts, self._padded_width), np.float32)
        totals = np.empty(texts, np.int64)
        _add_words(found.numbers, tokens.offsets, found.kept, fresh, sums.reshape(-1), totals)
        # No thread waits for the lock, so a child process that inherits it locked cannot hang.
        if found.missing.size and self._writing.acquire(blocking=False):
            try:
                self._keep(found, fresh)
            except BaseException:  # After a Ctrl-C, slots may be taken that `size` does not count.
                self._clear()
                raise
            finally:
                self._writing.release()
        return sums[:, : self._width], totals

    def _keep(self, found: Found, fresh: Sums) -> None:
        """The second half of the cache is for words that came twice in one call."""
        is_roomy = 2 * self._content[0].size < self._capacity
        chosen = np.flatnonzero(found.repeats | is_roomy)[: self._capacity]
        if self._content[0].size + len(chosen) > self._capacity:
            self._clear()
        spellings, sums = self._content
        if _SLOTS_PER_WORD * (spellings.size + len(chosen)) > len(spellings.slots):
            spellings = spellings._replace(slots=_no_slots(spellings.size + len(chosen)))
            _fill_slots(spellings)
        size = _append(found.missing, chosen, fresh, self._padded_width, spellings, sums)
        self._content = spellings._replace(size=size), sums

    def _clear(self) -> None:
        """Readers keep the old arrays. The new ones take memory only as they are written."""
        cells = aligned_zeros(self._capacity, self._padded_width).reshape(-1)
        sums = Sums(cells, np.empty(self._capacity, np.int32))
        self._content = Spellings.empty(self._capacity, _no_slots(0)), sums


def _no_slots(words: int) -> NDArray[np.int32]:
    return np.zeros(1 << (_SLOTS_PER_WORD * words).bit_length(), np.int32)


@inline
def _spelling(data: In[np.uint8], start: int, size: int) -> tuple[int, int, int, int]:
    """The cells of a word of at most `LONGEST_WORD` bytes. It reads that many."""
    at = np.uint64(_CELLS * size)
    return (
        simd.read_uint64(data, start) & _MASKS[at],
        simd.read_uint64(data, start + 8) & _MASKS[at + np.uint64(1)],
        simd.read_uint64(data, start + 16) & _MASKS[at + np.uint64(2)],
        simd.read_uint64(data, start + 24) & _MASKS[at + np.uint64(3)],
    )


@inline
def _spelling_of(cells: In[np.uint64], word: int) -> tuple[int, int, int, int]:
    at = _CELLS * np.int64(word)
    return (
        simd.read_uint64(cells, at),
        simd.read_uint64(cells, at + 1),
        simd.read_uint64(cells, at + 2),
        simd.read_uint64(cells, at + 3),
    )


@inline
def _can_keep(tokens: Tokens, i: int) -> bool:
    start = tokens.starts[np.uint64(i)]
    size = tokens.stops[np.uint64(i)] - start
    return size <= LONGEST_WORD and start + LONGEST_WORD <= len(tokens.data)


@inline
def _token_spelling(tokens: Tokens, i: int) -> tuple[int, int, int, int]:
    start = int(np.int64(tokens.starts[np.uint64(i)]))
    return _spelling(tokens.data, start, tokens.stops[np.uint64(i)] - start)


@inline
def _prefetch_slot(table: Spellings, key: int) -> None:
    simd.prefetch(table.slots, (key >> 32) & (len(table.slots) - 1))


@inline
def _search(
    table: Spellings, size: int, key: int, spelling: tuple[int, int, int, int]
) -> tuple[int, int]:
    """The word's number among the first `size`, or -1. Also the slot where the search ended."""
    mask = len(table.slots) - 1
    slot = (key >> 32) & mask
    while True:
        word = table.slots[np.uint64(slot)] - 1
        if np.uint64(word) >= np.uint64(size):
            return -1, slot
        a, b, c, d = _spelling_of(table.cells, word)
        if not (a ^ spelling[0]) | (b ^ spelling[1]) | (c ^ spelling[2]) | (d ^ spelling[3]):
            return word, slot
        slot = (slot + 1) & mask


@inline
def _write_word(table: Spellings, word: int, key: int, spelling: tuple[int, int, int, int]) -> None:
    table.keys[word] = key
    for cell in range(_CELLS):
        table.cells[_CELLS * word + cell] = spelling[cell]


@kernel
def _find(tokens: Tokens, table: Spellings, numbers: Out[np.int32], absent: Out[np.int64]) -> int:
    """Number the tokens that the table has. List the others, and return how many they are."""
    keys = tokens.keys
    mask = len(table.slots) - 1
    count = 0
    for i in range(len(keys)):
        if i + 64 < len(keys):
            _prefetch_slot(table, keys[np.uint64(i + 64)])
            coming = table.slots[np.uint64((keys[np.uint64(i + 24)] >> 32) & mask)]
            simd.prefetch(table.cells, _CELLS * (coming - 1))
        word = -1
        if _can_keep(tokens, i):
            word = _search(table, table.size, keys[i], _token_spelling(tokens, i))[0]
        numbers[i] = word
        absent[np.uint64(count)] = i
        count += word < 0
    return count


@kernel
def _number_missing(
    tokens: Tokens,
    absent: Out[np.int64],
    table: Spellings,
    numbers: Out[np.int32],
    repeats: Out[np.bool_],
) -> int:
    """Put the absent tokens' words in an empty table, and return how many they are.

    `absent` is left with the first token of each. A word that cannot be kept is spelled as zeros.
    """
    size = 0
    for n in range(len(absent)):
        _prefetch_slot(table, tokens.keys[absent[min(n + _AHEAD, len(absent) - 1)]])
        i = absent[n]
        word = -1
        if _can_keep(tokens, i):
            spelling = _token_spelling(tokens, i)
            word, slot = _search(table, size, tokens.keys[i], spelling)
            if word < 0:
                _write_word(table, size, tokens.keys[i], spelling)
                table.slots[slot] = size + 1
        else:
            table.cells[_CELLS * size] = 0
        if word < 0:
            word = size
            absent[size] = i
            size += 1
        else:
            repeats[word] = True
        numbers[i] = ~word
    return size


@kernel
def _fill_slots(table: Spellings) -> None:
    for word in range(table.size):
        _prefetch_slot(table, table.keys[min(word + _AHEAD, table.size - 1)])
        slot = _search(table, word, table.keys[word], _spelling_of(table.cells, word))[1]
        table.slots[slot] = word + 1


@kernel
def _append(
    words: Spellings, chosen: In[np.int64], fresh: Sums, width: int, table: Spellings, sums: Sums
) -> int:
    """Add the chosen words that the table still lacks, and return its new size."""
    size = table.size
    for n, word in enumerate(chosen):
        _prefetch_slot(table, words.keys[chosen[min(n + _AHEAD, len(chosen) - 1)]])
        if not words.cells[_CELLS * word]:
            continue
        spelling = _spelling_of(words.cells, word)
        known, slot = _search(table, size, words.keys[word], spelling)
        if known < 0:
            _write_word(table, size, words.keys[word], spelling)
            for j in range(0, width, LANES):
                simd.store(sums.cells, size * width + j, simd.load(fresh.cells, word * width + j))
            sums.counts[size] = fresh.counts[word]
            table.slots[slot] = size + 1
            size += 1
    return size


@kernel
def _add_words(
    numbers: In[np.int32],
    offsets: In[np.int64],
    kept: Sums,
    fresh: Sums,
    sums: Out[np.float32],
    totals: Out[np.int64],
) -> None:
    for text in range(len(totals)):
        width = len(sums) // len(totals)
        words = numbers[offsets[text] : offsets[text + 1]]
        total = 0
        for word in words:
            simd.prefetch(kept.cells, word * width)
            total += kept.counts[np.uint64(word)] if word >= 0 else fresh.counts[np.uint64(~word)]
        totals[text] = total
        for j in range(0, width, _COLUMNS):
            left = right = simd.splat(0.0)
            for word in words:
                cells = kept.cells if word >= 0 else fresh.cells
                at = (word if word >= 0 else ~word) * width + j
                left = left + simd.load(cells, at)
                right = right + simd.load(cells, at + LANES)
            simd.store(sums, text * width + j, left)
            simd.store(sums, text * width + j + LANES, right)
