"""The summed rows of words that were seen lately. Threads share them, and read without a lock.

A word is found by its spelling, and not by its hash alone, so no text can change another's scores.

The cache only grows, and starts again when it is full. Each reader skips the words that came after
it began. A text's words are added in order, whether they were kept or not, so no float depends on
the cache.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.tokens import Spans
from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import aligned_zeros
from fasttext_app.native.memory import zeros
from fasttext_app.native.simd import LANES

MAX_BYTES = 120_000_000  # A full cache starts again, and the frequent words soon come back.
LONGEST_WORD = 32  # In bytes. A longer word is seldom repeated, and is not kept.
_CELLS = LONGEST_WORD // 8  # Of 64 bits, in a spelling.
_SLOTS_PER_WORD = 4  # At least.
_WORDS_AHEAD = 48  # How far ahead to prefetch.
_WORDS_AT_ONCE = 128  # They are searched for together, so that their cache misses overlap.
_FACTORS = np.array(  # Odd numbers, for hashing a spelling's cells.
    [0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)
# For each size of word, `_CELLS` masks that keep its bytes and clear those after it.
_MASKS = np.tril(np.full((LONGEST_WORD + 1, LONGEST_WORD), 255, np.uint8), -1).view("<u8").ravel()

Spelling = tuple[Any, Any, Any, Any]  # Its cells.


class Spellings(NamedTuple):
    """A hash table of words. Those from `size` on may be half written, so readers skip them."""

    size: int
    slots: Out[np.int32]  # A word's number plus one, or 0.
    cells: Out[np.uint64]  # Each word's bytes, and then zeros. No word has a zero byte.

    @classmethod
    def empty(cls, capacity: int, slots: NDArray[np.int32]) -> "Spellings":
        cells = aligned_zeros(capacity, 2 * _CELLS)
        return cls(0, slots, cells.reshape(-1).view(np.uint64))


class Sums(NamedTuple):
    """For each word, the sum of its table rows, and how many of its ids count in a mean."""

    cells: Out[np.float32]
    counts: Out[np.int32]


class Found(NamedTuple):
    """What the cache has of some texts' words."""

    numbers: NDArray[np.int32]  # Each word's number in `kept`, or `~number` for one in `missing`.
    kept: Sums
    missing: Spellings
    firsts: NDArray[np.int64]  # Where each missing word first comes.
    repeats: NDArray[np.bool_]  # Whether it comes again.


class WordCache:
    _content: tuple[Spellings, Sums]  # Replaced whole, so that a reader sees a matching pair.

    def __init__(self, width: int) -> None:
        self._width = width
        self._padded_width = width + -width % (2 * LANES if width <= 2 * LANES else 4 * LANES)
        # Slots double as they fill. While they do, there are up to three times as many as needed.
        word_bytes = 4 * self._padded_width + LONGEST_WORD + 4 + 3 * 4 * _SLOTS_PER_WORD
        self._capacity = MAX_BYTES // word_bytes
        self._writing = threading.Lock()
        self._clear()

    def find(self, words: Spans) -> Found:
        spellings, sums = self._content
        numbers = np.empty(len(words.starts), np.int32)
        absent = np.empty(len(words.starts), np.int64)
        count = _find(words, spellings, numbers, absent)
        missing = Spellings.empty(count, _no_slots(count))
        repeats = np.zeros(count, np.bool_)
        size = _number_missing(words, absent[:count], missing, numbers, repeats)
        return Found(numbers, sums, missing._replace(size=size), absent[:size], repeats[:size])

    def add_up(
        self, words: Spans, found: Found, vectors: np.ndarray, counts: np.ndarray
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Each text's sum and count, given those of the missing words, which are then kept.

        A text's words are added in order, so the floats do not depend on what was missing.
        """
        if self._width != self._padded_width:
            vectors = np.pad(vectors, ((0, 0), (0, self._padded_width - self._width)))
        fresh = Sums(vectors.reshape(-1), counts.astype(np.int32))
        texts = len(words.offsets) - 1
        sums = np.empty((texts, self._padded_width), np.float32)
        totals = np.empty(texts, np.int64)
        _add_words(found.numbers, words.offsets, found.kept, fresh, sums.reshape(-1), totals)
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
    return zeros(1 << (_SLOTS_PER_WORD * words).bit_length(), np.int32)


@inline
def _spelling(data: In[np.uint8], start: int, size: int) -> Spelling:
    """The cells of a word of at most `LONGEST_WORD` bytes. It reads that many."""
    at = np.uint64(_CELLS * size)
    return (
        simd.read_uint64(data, start) & _MASKS[at],
        simd.read_uint64(data, start + 8) & _MASKS[at + np.uint64(1)],
        simd.read_uint64(data, start + 16) & _MASKS[at + np.uint64(2)],
        simd.read_uint64(data, start + 24) & _MASKS[at + np.uint64(3)],
    )


@inline
def _spelling_of(cells: In[np.uint64], word: int) -> Spelling:
    at = _CELLS * np.int64(word)
    return (
        simd.read_uint64(cells, at),
        simd.read_uint64(cells, at + 1),
        simd.read_uint64(cells, at + 2),
        simd.read_uint64(cells, at + 3),
    )


@inline
def _write_spelling(cells: Out[np.uint64], word: int, spelling: Spelling) -> None:
    for cell in range(_CELLS):
        cells[np.uint64(_CELLS * word + cell)] = spelling[cell]


@inline
def _are_same(first: Spelling, second: Spelling) -> bool:
    a, b, c, d = first
    return not (a ^ second[0]) | (b ^ second[1]) | (c ^ second[2]) | (d ^ second[3])


@inline
def _can_keep(words: Spans, i: int) -> bool:
    start = words.starts[np.uint64(i)]
    size = words.stops[np.uint64(i)] - start
    return size <= LONGEST_WORD and start + LONGEST_WORD <= len(words.data)


@inline
def _word_spelling(words: Spans, i: int) -> Spelling:
    """The cells of word `i`, or zeros if it cannot be kept."""
    if not _can_keep(words, i):
        zero = np.uint64(0)
        return zero, zero, zero, zero
    start = int(np.int64(words.starts[np.uint64(i)]))
    return _spelling(words.data, start, words.stops[np.uint64(i)] - start)


@inline
def _first_slot(table: Spellings, spelling: Spelling) -> int:
    a, b, c, d = spelling
    mixed = a * _FACTORS[0] + b * _FACTORS[1] + c * _FACTORS[2] + d * _FACTORS[3]
    return int(np.int64(simd.high_product(mixed, len(table.slots))))


@inline
def _search(table: Spellings, size: int, spelling: Spelling) -> tuple[int, int]:
    """The word's number among the first `size`, or -1. Also the slot where the search ended."""
    slot = _first_slot(table, spelling)
    while True:
        word = table.slots[np.uint64(slot)] - 1
        if np.uint64(word) >= np.uint64(size):
            return -1, slot
        if _are_same(_spelling_of(table.cells, word), spelling):
            return word, slot
        slot = (slot + 1) & (len(table.slots) - 1)


@inline
def _guess(words: Spans, first: int, table: Spellings, guesses: Out[np.int32]) -> None:
    """Guess that each word from `first` on is the one in the slot that its hash gives."""
    starts, stops = words.starts[first:], words.stops[first:]
    for i in range(len(guesses)):
        size = stops[i] - starts[i]
        if size <= 16:  # The compiler drops the work on the cells that are zero.
            a, b, _, _ = _spelling(words.data, starts[i], size)
            slot = _first_slot(table, (a, b, np.uint64(0), np.uint64(0)))
        else:
            slot = _first_slot(table, _spelling(words.data, starts[i], min(size, LONGEST_WORD)))
        simd.prefetch(table.slots, slot)
        guesses[i] = slot
    for i in range(len(guesses)):
        guesses[i] = table.slots[np.uint64(guesses[i])] - 1
        simd.prefetch(table.cells, _CELLS * guesses[i])


@inline
def _is_spelled(words: Spans, i: int, table: Spellings, word: int) -> bool:
    """Whether a guess is right. There must be `LONGEST_WORD` bytes from the word's start on."""
    start = words.starts[np.uint64(i)]
    size = words.stops[np.uint64(i)] - start
    if np.uint64(word) >= np.uint64(table.size):
        return False
    kept = _spelling_of(table.cells, word)
    if size < 16:  # Two cells hold the word and a zero after it, so they decide.
        a, b, _, _ = _spelling(words.data, start, size)
        return not (a ^ kept[0]) | (b ^ kept[1])
    return size <= LONGEST_WORD and _are_same(kept, _spelling(words.data, start, size))


@kernel
def _find(words: Spans, table: Spellings, numbers: Out[np.int32], absent: Out[np.int64]) -> int:
    """Number the words that the table has. List the others, and return how many they are."""
    count = 0
    for first in range(0, len(numbers), _WORDS_AT_ONCE):
        run = numbers[first : first + _WORDS_AT_ONCE]
        has_room = words.starts[first + len(run) - 1] + LONGEST_WORD <= len(words.data)
        if has_room:
            _guess(words, first, table, run)
        for i in range(len(run)):
            if not (has_room and _is_spelled(words, first + i, table, run[i])):
                run[i] = _search(table, table.size, _word_spelling(words, first + i))[0]
                absent[np.uint64(count)] = first + i
                count += run[i] < 0
    return count


@kernel
def _number_missing(
    words: Spans,
    absent: Out[np.int64],
    table: Spellings,
    numbers: Out[np.int32],
    repeats: Out[np.bool_],
) -> int:
    """Put the absent words in an empty table, and return how many distinct ones they are.

    `absent` is left with the first place of each. A word that cannot be kept is always new.
    """
    size = 0
    for i in absent:
        spelling = _word_spelling(words, i)
        word, slot = _search(table, size, spelling)
        if word < 0:
            word = size
            _write_spelling(table.cells, word, spelling)
            if spelling[0]:
                table.slots[slot] = word + 1
            absent[word] = i
            size += 1
        else:
            repeats[word] = True
        numbers[i] = ~word
    return size


@inline
def _prefetch_slot(table: Spellings, cells: In[np.uint64], word: int) -> None:
    simd.prefetch(table.slots, _first_slot(table, _spelling_of(cells, word)))


@kernel
def _fill_slots(table: Spellings) -> None:
    for word in range(table.size):
        _prefetch_slot(table, table.cells, min(word + _WORDS_AHEAD, table.size - 1))
        slot = _search(table, word, _spelling_of(table.cells, word))[1]
        table.slots[slot] = word + 1


@kernel
def _append(
    words: Spellings, chosen: In[np.int64], fresh: Sums, width: int, table: Spellings, sums: Sums
) -> int:
    """Add the chosen words that the table still lacks, and return its new size."""
    size = table.size
    for n, word in enumerate(chosen):
        _prefetch_slot(table, words.cells, chosen[min(n + _WORDS_AHEAD, len(chosen) - 1)])
        spelling = _spelling_of(words.cells, word)
        known, slot = _search(table, size, spelling)
        if spelling[0] and known < 0:
            _write_spelling(table.cells, size, spelling)
            for j in range(0, width, LANES):
                simd.store(sums.cells, size * width + j, simd.load(fresh.cells, word * width + j))
            sums.counts[size] = fresh.counts[word]
            table.slots[slot] = size + 1
            size += 1
    return size


@inline
def _add_columns(
    numbers: In[np.int32],
    start: int,
    stop: int,
    kept: Sums,
    fresh: Sums,
    width: int,
    column: int,
    vectors: int,
) -> Any:
    """The sums of 2 or 4 vectors of one text's words, from this column on, and of their counts."""
    a = b = c = d = simd.splat(0.0)
    total = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        later = numbers[min(i + np.uint64(_WORDS_AHEAD), np.uint64(len(numbers) - 1))]
        for line in range(0, vectors, 2):
            simd.prefetch(kept.cells, later * width + column + line * LANES)
        word = np.int64(numbers[i])
        sums = kept
        if word < 0:
            sums = fresh
            word = ~word
        total += sums.counts[np.uint64(word)]
        at = word * width + column
        a = a + simd.load(sums.cells, at)
        b = b + simd.load(sums.cells, at + LANES)
        if vectors > 2:
            c = c + simd.load(sums.cells, at + 2 * LANES)
            d = d + simd.load(sums.cells, at + 3 * LANES)
    return (a, b, c, d), total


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
        words = numbers, offsets[text], offsets[text + 1], kept, fresh
        for column in range(0, width, 4 * LANES):
            if width == 2 * LANES:  # With constants, this compiles to a shorter loop.
                found, totals[text] = _add_columns(*words, 2 * LANES, 0, 2)
            else:
                found, totals[text] = _add_columns(*words, width, column, 4)
            for n in range(min(4, width // LANES)):
                simd.store(sums, text * width + column + n * LANES, found[n])
