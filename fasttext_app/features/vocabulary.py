"""The words that have an id of their own, and the counts that choose them."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import Tokens, as_tokens, keys_of, tokenize
from fasttext_app.native import arrow, simd
from fasttext_app.native import compute as pc
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.memory import zeros

MIN_TEXTS = 3  # Under `hide_rare_words`, the distinct texts that a word needs to be spelled.
FEWEST_REMEMBERED = 900_000
_WORD_BYTES = 32  # Generous for the average word.
_CACHED_SLOTS = 2**17  # This many slots fit in the cache, and spare a small index most collisions.
_PREFETCH_DISTANCE = 48  # How many keys ahead to prefetch.
_VECTOR_BYTES = 4 * simd.LANES
_ONCE = np.empty(0, np.int64)

# Words × `MIN_TEXTS`: the hashes of the first distinct texts that had each word, then zeros.
Witnesses = NDArray[np.int32]


class KeyIndex:
    """Numbers 64-bit keys from zero, in the order in which they are first added."""

    def __init__(self) -> None:
        self.size = 0
        self.keys = np.empty(1, np.int64)
        self.slots = np.full(2, -1, np.int32)  # Open addressing, at most half full.

    def add(self, keys: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Return each key's number, and the places in `keys` at which a new key first appears."""
        if self.size + len(keys) > len(self.keys):
            known = self.keys[: self.size]
            capacity = 1 << (self.size + len(keys)).bit_length()
            slots = max(2 * capacity, min(8 * capacity, _CACHED_SLOTS))
            self.keys = zeros(capacity, np.int64)
            self.slots = zeros(slots, np.int32)
            self.slots.fill(-1)
            self.size = 0
            self.add(known)
        numbers = np.empty(len(keys), np.int32)
        firsts = np.empty(len(keys), np.int64)
        added = _add(self.slots, self.keys, self.size, keys, numbers, firsts)
        self.size += added
        return numbers, firsts[:added]

    def find(self, keys: NDArray[np.int64]) -> NDArray[np.int32]:
        """Each key's number, or -1."""
        numbers = np.empty(len(keys), np.int32)
        find_keys(self.slots, self.keys, keys, numbers)
        return numbers


def text_hashes(keys: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[np.int32]:
    """A hash of each text's tokens, which is never 0. Copies share one, however they are spaced."""
    hashes = np.empty(len(offsets) - 1, np.int32)
    _hash_texts(keys, offsets, hashes)
    return hashes


def no_witnesses(words: int) -> Witnesses:
    return np.zeros((words, MIN_TEXTS), np.int32)


class TokenCounter:
    """How often each token occurs, and whether `MIN_TEXTS` distinct texts have it.

    Its memory is bounded. With twice as many words as are `wanted`, or twice their likely bytes,
    it forgets the rarer half, whose counts start again if they come back.
    """

    def __init__(self, wanted: int) -> None:
        self._wanted = max(wanted, FEWEST_REMEMBERED)
        self._clear()

    def _clear(self) -> None:
        self._index = KeyIndex()
        self._spellings = np.zeros(0, np.uint8)
        self._offsets = np.zeros(1, np.int64)  # Of each word in the spellings.
        self._counts = np.zeros(0, np.int64)
        self._witnesses = no_witnesses(0)

    def add(
        self, tokens: Tokens, times: NDArray[np.int64] = _ONCE, witnesses: Witnesses | None = None
    ) -> None:
        """Count each token once, or so many `times`."""
        earlier = self._index.size
        numbers, firsts = self._index.add(tokens.keys)
        size = self._index.size
        used = int(self._offsets[earlier])
        new_bytes = int((tokens.stops[firsts] - tokens.starts[firsts]).sum())
        self._spellings = _with_room(self._spellings, used, used + new_bytes)
        self._offsets = _with_room(self._offsets, earlier + 1, size + 1)
        self._counts = _with_room(self._counts, earlier, size)
        self._witnesses = _with_room(self._witnesses, earlier, size)
        _spell(tokens, firsts, self._spellings, self._offsets[earlier:])
        added = (no_witnesses(0) if witnesses is None else witnesses).ravel()
        _count(numbers, times, added, self._counts, self._witnesses.ravel())
        if max(size, self._offsets[size] // _WORD_BYTES) > 2 * self._wanted:
            self._forget()

    def commonest(self) -> tuple[pa.LargeStringArray, NDArray[np.int64]]:
        """Every word and its count, commonest first. Equals are in the order of first sight."""
        order = _falling_order(self._counts[: self._index.size])
        return self._spelled(order), self._counts[order]

    def vocabulary(self, settings: Features, known: Sequence["Vocabulary"] = ()) -> "Vocabulary":
        """The words that the settings allow, and any `known` word that occurs, commonest first."""
        size = self._index.size
        keys = self._index.keys[:size]
        counts = self._counts[:size]
        allowed = counts >= settings.min_word_count
        is_known = np.zeros(size, np.bool_)
        for vocabulary in known:
            is_known |= vocabulary.index.find(keys) >= 0
        if settings.hides_rare_words:
            allowed &= self._witnesses[:size, -1] != 0
        order = np.flatnonzero(allowed | is_known)
        if settings.hides_rare_words:  # The order of first sight would spell out sentences.
            order = order[np.argsort(keys[order])]
        order = order[_falling_order(counts[order])]
        fits = allowed[order] & (np.cumsum(allowed[order]) <= settings.max_words)
        return Vocabulary(self._spelled(order[fits | is_known[order]]))

    def _spelled(self, numbers: NDArray[np.int64]) -> pa.LargeStringArray:
        words = arrow.from_bytes(self._spellings, self._offsets[: self._index.size + 1])
        return pc.take(words, arrow.from_numpy(numbers))

    def _forget(self) -> None:
        order = _falling_order(self._counts[: self._index.size])[: self._wanted]
        words = self._spelled(order)
        counts = self._counts[order]
        witnesses = self._witnesses[order]
        kept = np.searchsorted(arrow.to_bytes(words)[1][1:], _WORD_BYTES * self._wanted, "right")
        self._clear()
        self.add(as_tokens(words[: int(kept)]), counts[:kept], witnesses[:kept])


class Vocabulary:
    """Words in the order of their ids."""

    def __init__(self, words: pa.LargeStringArray) -> None:
        self.words = words
        self.index = KeyIndex()
        self.index.add(keys_of(words))

    @classmethod
    def from_lines(cls, data: NDArray[np.uint8], any_bytes: bool = False) -> "Vocabulary":
        """Read `to_lines`' bytes. Raises `ValueError` if they are not distinct UTF-8 words.

        fastText's words need not be UTF-8, which `any_bytes` allows.
        """
        breaks = data == ord("\n")
        ends = np.flatnonzero(breaks)
        words = arrow.from_bytes(data[~breaks], np.append(0, ends - np.arange(len(ends))))
        words.validate(full=not any_bytes)
        return cls.of_distinct(words)

    @classmethod
    def of_distinct(cls, words: pa.LargeStringArray) -> "Vocabulary":
        """A vocabulary of these words.

        Raises `ValueError` if a word is repeated.
        """
        vocabulary = cls(words)
        if vocabulary.index.size != len(words):
            raise ValueError("a word is listed twice")
        return vocabulary

    @classmethod
    def of_texts(cls, texts: pa.LargeStringArray, settings: Features) -> "Vocabulary":
        """The distinct tokens of raw texts, in the order of first sight."""
        tokens = tokenize(normalize(texts, settings), settings.tokenizer)
        return cls(tokens.strings(KeyIndex().add(tokens.keys)[1]))

    def to_lines(self) -> NDArray[np.uint8]:
        """One word a line. No tokeniser lets a line break into a word."""
        data, offsets = arrow.to_bytes(self.words)
        return np.insert(data, offsets[1:], ord("\n"))

    @property
    def keys(self) -> NDArray[np.int64]:
        return self.index.keys[: self.index.size]

    def place(self, word: str) -> int:
        """The word's id, or -1."""
        return int(self.index.find(keys_of(arrow.strings([word])))[0])

    def __len__(self) -> int:
        return len(self.words)


def _with_room(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """The array, or else a longer one with its `used` rows. Rows not yet written take no memory."""
    if needed <= len(array):
        return array
    shape = 3 * needed, *array.shape[1:]
    longer = zeros(math.prod(shape), array.dtype).reshape(shape)
    longer[:used] = array[:used]
    return longer


def _falling_order(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable argsort of the counts, from the largest.

    NumPy sorts 16-bit numbers many times faster, and few counts need more.
    """
    order = np.argsort(~counts.clip(max=0xFFFF).astype(np.uint16), kind="stable")
    large = order[: np.count_nonzero(counts >= 0xFFFF)]
    large[:] = large[np.argsort(-counts[large], kind="stable")]
    return order


@inline
def _slot_of(slots: In[np.int32], known: In[np.int64], keys: In[np.int64], i: int) -> int:
    """The slot that holds `keys[i]`, or the empty one where it belongs."""
    mask = len(slots) - 1
    if i + 2 * _PREFETCH_DISTANCE < len(keys):
        simd.prefetch_far(slots, (keys[np.uint64(i + 2 * _PREFETCH_DISTANCE)] >> 32) & mask)
        simd.prefetch_far(
            known, slots[np.uint64((keys[np.uint64(i + _PREFETCH_DISTANCE)] >> 32) & mask)]
        )
    slot = (keys[i] >> 32) & mask
    while True:  # Whether a key is known is unpredictable, so only a collision branches.
        number = np.int64(slots[np.uint64(slot)])
        is_empty = number >> 63  # All ones, or none.
        if not (known[np.uint64(number & ~is_empty)] ^ keys[i]) & ~is_empty:
            return slot
        slot = (slot + 1) & mask


@kernel
def _add(
    slots: Out[np.int32],
    known: Out[np.int64],
    size: int,
    keys: In[np.int64],
    numbers: Out[np.int32],
    firsts: Out[np.int64],
) -> int:
    added = 0
    for i in range(len(keys)):
        slot = _slot_of(slots, known, keys, i)
        if slots[slot] < 0:
            slots[slot], known[size + added], firsts[added] = size + added, keys[i], i
            added += 1
        numbers[i] = slots[slot]
    return added


@kernel
def find_keys(
    slots: In[np.int32], known: In[np.int64], keys: In[np.int64], numbers: Out[np.int32]
) -> None:
    for i in range(len(keys)):
        numbers[i] = slots[np.uint64(_slot_of(slots, known, keys, i))]


@kernel
def _spell(
    tokens: Tokens, chosen: In[np.int64], spellings: Out[np.uint8], offsets: Out[np.int64]
) -> None:
    """Copy the chosen tokens to `spellings`, from `offsets[0]` on, and note where each stops."""
    used = offsets[0]
    for i, token in enumerate(chosen):
        start = tokens.starts[np.uint64(token)]
        size = tokens.stops[np.uint64(token)] - start
        room = min(len(tokens.data) - start, len(spellings) - used)
        if size <= _VECTOR_BYTES <= room:
            simd.store(spellings, used, simd.load(tokens.data, start))
        else:
            for at in range(size):
                spellings[np.uint64(used + at)] = tokens.data[np.uint64(start + at)]
        used += size
        offsets[i + 1] = used


@kernel
def _count(
    words: In[np.int32],
    times: In[np.int64],
    added: In[np.int32],
    counts: Out[np.int64],
    witnesses: Out[np.int32],
) -> None:
    """Add to the words' counts, once or so many `times`, and to their witnesses any `added`."""
    for i in range(len(words)):
        later = words[np.uint64(min(i + _PREFETCH_DISTANCE, len(words) - 1))]
        simd.prefetch(counts, later)
        counts[np.uint64(words[i])] += times[i] if len(times) else 1
        if len(added):
            simd.prefetch(witnesses, MIN_TEXTS * later)
            for place in range(MIN_TEXTS):  # A zero changes nothing.
                witness(witnesses, words[i], added[np.uint64(MIN_TEXTS * i + place)])


@kernel
def _hash_texts(keys: In[np.int64], offsets: In[np.int64], hashes: Out[np.int32]) -> None:
    for text in range(len(hashes)):
        total = np.uint64(0)
        for i in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            mixed = np.uint64(keys[i]) * np.uint64(0x9E3779B97F4A7C15)
            total += (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        hashes[text] = np.int32(total >> np.uint64(32)) | 1


@inline
def witness(witnesses: Out[np.int32], word: int, text: int) -> None:
    """Note that this text has the word, unless it or enough others are noted already.

    Whether they are is unpredictable, so nothing branches.
    """
    unnoted = np.int64(text)
    for place in range(MIN_TEXTS):
        cell = np.uint64(MIN_TEXTS * np.int64(word) + place)
        noted = simd.choose(witnesses[cell] == 0, unnoted, witnesses[cell])
        witnesses[cell] = noted
        unnoted = simd.choose(noted == unnoted, 0, unnoted)


@kernel
def add_witnesses(
    words: In[np.int32], offsets: In[np.int64], texts: In[np.int32], witnesses: Out[np.int32]
) -> None:
    """Note the first few distinct texts that have each word.

    `texts` has each text's hash, and `offsets` says which of the numbered `words` it has.
    """
    for text in range(len(texts)):
        for i in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            witness(witnesses, words[i], texts[text])
