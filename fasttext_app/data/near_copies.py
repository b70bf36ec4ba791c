"""Finding near copies: texts that differ by a ticket number, a date, a name or a signature.

A text's sketch holds its rarest words and word n-grams. Two texts are near copies if their sketches
have a high Jaccard similarity, with each id weighted by its idf. So a footer that many texts have
counts for little. So do numbers and very rare words, which are masked: no n-gram with one is used.
MinHash proposes the pairs to compare, so the time is linear in the data.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.features.encoder import CHARS, KINDS, NGRAMS
from fasttext_app.native import arrow
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.memory import zeros
from fasttext_app.ragged import Ragged

SKETCH_IDS = 24
LARGEST_GROUP = 200  # A text with more near copies is so common that new data will have it too.
_MIN_TEXTS = 3  # A word in fewer texts is masked.
_BANDS = 12  # Each is one chance for a pair to be proposed.
_HASHES_PER_BAND = 2
_COMPARISONS = 4  # In each band, the most earlier texts that a text is compared with.
# Two large groups need a closer pair to join. Otherwise paraphrases would chain into one group.
_LARGE_GROUP = 6
_LARGE_GROUP_SIMILARITY = 0.7

# A sketch is a row of int32. It has a code for each id, in rising order.
# A code has the id's commonness in its high bits, and its hash in the low bits.
_LEVELS = 127  # The highest commonness, which is the scaled logarithm of an id's frequency.
_MASKED_LEVEL = 115  # A masked word weighs about a tenth of the rarest ids.
_HASH_BITS = 24
_USUAL_FREQUENCIES = 2**12  # A frequency under this gets its level from a table.

# Two texts can share a word or two by chance. That counts only if they have little else.
_ENOUGH_SHARED = 1.5 * _LEVELS
_LITTLE_ELSE = 0.75


class _Listed(NamedTuple):
    """Scratch for the ids that one text's sketch is chosen from."""

    ids: Out[np.int32]
    levels: Out[np.int32]
    histogram: Out[np.int32]  # Of the levels.


class Sketcher:
    """Makes sketches by the frequencies of a data set's ids."""

    def __init__(self, dataset: EncodedDataset) -> None:
        frequencies = dataset.frequencies
        encoder = dataset.encoder
        self._levels = zeros(len(frequencies), np.uint8)  # Level 0 marks what is masked.
        usual = _levels_of(np.arange(min(_USUAL_FREQUENCIES, len(dataset) + 1)), len(dataset))
        _look_up(usual, frequencies.astype(np.int32, copy=False), self._levels)
        others = np.flatnonzero(frequencies >= len(usual))
        self._levels[others] = _levels_of(frequencies[others], len(dataset))
        self._levels[: encoder.first_bucket] *= frequencies[: encoder.first_bucket] >= _MIN_TEXTS
        letters, offsets = arrow.to_bytes(encoder.vocabulary.words)
        initials = np.append(letters, np.uint8(0))[offsets[:-1]]
        self._levels[np.flatnonzero((initials >= ord("0")) & (initials <= ord("9")))] = 0
        self._stride = encoder.stride
        self._longest = encoder.settings.word_ngrams
        self._common_level = _LEVELS * math.log(LARGEST_GROUP) / math.log(max(len(dataset), 2))

    def __call__(self, ids: Ragged) -> Ragged:
        count = len(ids) // self._stride
        sizes = np.diff(ids.offsets[:: self._stride])
        values = np.empty(int(sizes.clip(max=SKETCH_IDS).sum()), np.int32)
        offsets = np.zeros(count + 1, np.int64)
        listed_ids, listed_levels = np.empty((2, sizes.max(initial=0)), np.int32)
        listed = _Listed(listed_ids, listed_levels, np.empty(_LEVELS, np.int32))
        shape = self._stride, self._longest
        _sketch(ids.values, ids.offsets, *shape, self._levels, listed, values, offsets)
        return Ragged(values[: offsets[-1]], offsets)

    def draws(self, sketches: Ragged, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """A number from 0 to 1 for each text, to sample by. Near copies are likely to share it.

        A text with no rare id may have any number of near copies, so its own key gives its number.
        """
        rarest = np.append(sketches.values, 0)[sketches.offsets[:-1]] >> _HASH_BITS
        has_rare_id = (sketches.lengths() > 0) & (rarest <= self._common_level)
        return np.where(has_rare_id, _buckets(sketches, 0) / 2.0**31, keys / 2.0**64)


def _levels_of(frequencies: np.ndarray, texts: int) -> NDArray[np.uint8]:
    levels = _LEVELS * np.log(frequencies.clip(1)) / math.log(max(texts, 2))
    return levels.round().clip(1, _LEVELS - 1).astype(np.uint8) * (frequencies > 1)


def groups_of(
    sketches: Ragged, order: NDArray[np.int64], similarity: float, largest: int
) -> NDArray[np.int32]:
    """For each sketch in `order`, the place in `order` of the first sketch of its group.

    Near copies of near copies are in one group, which stops growing at `largest` members.
    """
    parents = np.arange(len(order), dtype=np.int32)
    sizes = np.ones(len(order), np.int32)
    latest = np.empty(1 << (2 * len(order)).bit_length(), np.int32)
    previous = np.empty(len(order), np.int32)
    rows = sketches.values, sketches.offsets, order
    for band in range(_BANDS):
        buckets = _buckets(sketches, band)[order]
        latest.fill(-1)
        _join(*rows, buckets, similarity, largest, latest, previous, parents, sizes)
    while not np.array_equal(parents, roots := parents[parents]):
        parents = roots
    return parents


def _buckets(sketches: Ragged, band: int) -> NDArray[np.int32]:
    """A hash of 31 bits for each sketch. Near copies are likely to share it."""
    buckets = np.empty(len(sketches), np.int32)
    _hash_bands(sketches.values, sketches.offsets, band, buckets)
    return buckets


@kernel
def _look_up(table: In[np.uint8], places: In[np.int32], out: Out[np.uint8]) -> None:
    """`table.take(places, mode="clip")`. NumPy would first copy the places to 64 bits."""
    for i in range(len(places)):
        out[i] = table[np.uint64(min(max(places[i], 0), len(table) - 1))]


@inline
def _mixed(value: int | np.integer, seed: int | np.integer) -> np.int64:
    """A hash of 31 bits."""
    mixed = np.uint64(np.int64(value) + (seed << 32) + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(mixed >> np.uint64(33))


@inline
def _weight(code: int) -> int:
    return _LEVELS - (code >> _HASH_BITS)


@inline
def _insert(sketch: Out[np.int32], size: int, level: int, id_: int) -> int:
    """Keep the lowest distinct codes, in rising order. Return how many there now are."""
    code = np.int64(level) << _HASH_BITS | _mixed(id_, 0) & (1 << _HASH_BITS) - 1
    if size == SKETCH_IDS and code >= sketch[size - 1]:
        return size
    at = size
    while at and sketch[at - 1] > code:
        at -= 1
    if at and sketch[at - 1] == code:
        return size
    size = min(size + 1, SKETCH_IDS)
    for i in range(size - 1, at, -1):
        sketch[i] = sketch[i - 1]
    sketch[at] = code
    return size


@inline
def _list_field(
    words: In[np.int32],
    ngrams: In[np.int32],
    levels: In[np.uint8],
    longest: int,
    listed: _Listed,
    first: int,
) -> int:
    """List one field's ids from `first` on, and return the stop. Level 0 leaves an id out."""
    word_levels = listed.levels[first:]
    ngram_levels = word_levels[len(words) :]
    for i in range(len(words)):
        listed.ids[np.uint64(first + i)] = words[i]
        word_levels[i] = levels[np.uint32(words[i])]
    for i in range(len(ngrams)):
        listed.ids[np.uint64(first + len(words) + i)] = ngrams[i]
        ngram_levels[i] = levels[np.uint32(ngrams[i])]

    # N-grams are listed by first word, and then by length. If some words have no id, they cannot
    # be matched to theirs.
    most = min(longest, len(words)) - 1
    if len(ngrams) == _ngrams_before(len(words), len(words), most):
        for masked in range(len(words)):
            if not word_levels[masked]:
                for start in range(max(0, masked - most), masked + 1):
                    at = _ngrams_before(start, len(words), most)
                    for last in range(max(masked, start + 1), min(start + most + 1, len(words))):
                        ngram_levels[at + last - start - 1] = 0
    for i in range(len(words)):
        word_levels[i] = word_levels[i] if word_levels[i] else _MASKED_LEVEL
    return first + len(words) + len(ngrams)


@inline
def _ngrams_before(word: int, words: int, most: int) -> int:
    """How many n-grams start before this word. All but the last few words start `most` each."""
    short = max(0, word - (words - most))
    return word * most - short * (short + 1) // 2


@inline
def _last_level(levels: In[np.int32], histogram: Out[np.int32]) -> int:
    """A level up to which there are likely to be enough distinct ids for a sketch."""
    if len(levels) <= 2 * SKETCH_IDS:
        return _LEVELS
    for level in range(_LEVELS):
        histogram[level] = 0
    for level in levels:
        histogram[np.uint32(level)] += 1
    count = 0
    for level in range(1, _LEVELS):
        count += histogram[level]
        if count >= SKETCH_IDS + SKETCH_IDS // 4:
            return level
    return _LEVELS


@kernel
def _sketch(
    ids: In[np.int32],
    id_offsets: In[np.int64],
    stride: int,
    longest: int,
    levels: In[np.uint8],
    listed: _Listed,
    values: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """Write each text's sketch. Inserting is slow, so common ids are tried only if it has room."""
    for text in range(len(offsets) - 1):
        count = 0
        for run in range(stride * text, stride * (text + 1), KINDS):
            words = ids[id_offsets[run] : id_offsets[run + NGRAMS]]
            ngrams = ids[id_offsets[run + NGRAMS] : id_offsets[run + CHARS]]
            count = _list_field(words, ngrams, levels, longest, listed, count)
        own_levels = listed.levels[:count]
        last = _last_level(own_levels, listed.histogram)
        sketch = values[offsets[text] :]
        size = 0
        for low, high in ((0, last), (last, _LEVELS)):
            if size == SKETCH_IDS or low == high:
                break
            for i in range(count):
                if np.uint32(own_levels[i] - low - 1) < high - low:
                    size = _insert(sketch, size, own_levels[i], listed.ids[i])
        offsets[text + 1] = offsets[text] + size


@kernel
def _hash_bands(
    values: In[np.int32], offsets: In[np.int64], band: int, buckets: Out[np.int32]
) -> None:
    """A bucket is a hash of the band's MinHashes. Rare ids are the likeliest to be the minimum."""
    for text in range(len(buckets)):
        bucket = np.int64(0)
        for seed in range(band * _HASHES_PER_BAND, (band + 1) * _HASHES_PER_BAND):
            factor = np.uint32(2 * _mixed(seed, 1) + 1)
            least = np.uint32(2**32 - 1)
            for i in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
                if values[i] >> _HASH_BITS == _MASKED_LEVEL:
                    continue
                hashed = np.uint32(np.uint32(values[i]) * factor) >> np.uint32(8)
                least = min(least, np.uint32(hashed * np.uint32(values[i] >> _HASH_BITS)))
            bucket = _mixed(least, bucket)
        buckets[text] = bucket


@inline
def _similarity(values: In[np.int32], offsets: In[np.int64], one: int, other: int) -> float:
    """The similarity of two sketches.

    A full sketch says nothing of commoner ids, so the comparison ends where it does.
    """
    i, i_stop = offsets[one], offsets[one + 1]
    j, j_stop = offsets[other], offsets[other + 1]
    i_is_full = i_stop - i == SKETCH_IDS
    j_is_full = j_stop - j == SKETCH_IDS
    both = either = 0
    while i < i_stop and j < j_stop:
        first, second = values[i], values[j]
        weight = _weight(min(first, second))
        either += weight
        both += weight if first == second else 0
        i += first <= second
        j += second <= first
    if not (i == i_stop and i_is_full) and not (j == j_stop and j_is_full):
        for code in values[i:i_stop]:
            either += _weight(code)
        for code in values[j:j_stop]:
            either += _weight(code)
    if both < _ENOUGH_SHARED and both < _LITTLE_ELSE * either:
        return 0.0
    return both / max(either, 1)


@inline
def _root(parents: Out[np.int32], place: int) -> int:
    while parents[place] != place:
        parents[place] = parents[parents[place]]
        place = parents[place]
    return place


@kernel
def _join(
    values: In[np.int32],
    offsets: In[np.int64],
    order: In[np.int64],
    buckets: In[np.int32],
    similarity: float,
    largest: int,
    latest: Out[np.int32],
    previous: Out[np.int32],
    parents: Out[np.int32],
    sizes: Out[np.int32],
) -> None:
    """Union-find. `latest` is a hash table of buckets, and `previous` chains each one's texts."""
    for place, text in enumerate(order):
        slot = buckets[place] & (len(latest) - 1)
        earlier = previous[place] = latest[slot]
        latest[slot] = place
        for _ in range(_COMPARISONS):
            if earlier < 0:
                break
            if buckets[earlier] == buckets[place]:
                one, other = _root(parents, place), _root(parents, earlier)
                may_join = one != other and sizes[one] + sizes[other] <= largest
                needed = similarity
                if min(sizes[one], sizes[other]) >= _LARGE_GROUP:
                    needed = max(similarity, _LARGE_GROUP_SIMILARITY)
                if may_join and _similarity(values, offsets, text, order[earlier]) >= needed:
                    parents[max(one, other)] = min(one, other)
                    sizes[min(one, other)] += sizes[max(one, other)]
            earlier = previous[earlier]
