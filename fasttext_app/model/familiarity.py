"""Whether a model knows anything in a text, beyond punctuation and hash collisions.

A word of the vocabulary settles it. Otherwise the evidence is in the hashed ids of the text's words
and character n-grams. A foreign text's ids fall on buckets at random, and a familiar text's fall on
those that were common in training. So each id has a likelihood ratio:

    ratio = its bucket's frequency in training / the mean frequency of a bucket

A text with `n` distinct such ids is known if the product of `1 + ratio / n` passes a bar. Chance
alone keeps the mean of that product under `e`, however long the text and however full the buckets.
"""

import math
import string

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.encoder import CHARS, COLUMNS, NGRAMS, WORDS, Encoder
from fasttext_app.features.tfidf import TfidfTransform, search_entries
from fasttext_app.native import arrow, simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged

BAR = 100.0  # For a text with few ids it is lower: 1 + n².
# A model of many scripts spreads its n-grams thinly, so a word that it knows gives weak evidence.
THIN_BAR = 3.0
_WEAK_RATIO = 10
_THIN_SHARE = 1 / 3  # Of the n-grams in training, those with a weak ratio.
# So does a model of Korean. Hangul has thousands of syllables, so most of a word's n-grams are new.
_HANGUL_SHARE = 0.01  # Of the commonest words.
_COMMONEST_WORDS = 10_000
_HANGUL_FIRST_BYTES = 0xEA, 0xED  # In UTF-8.

_GENERAL_PUNCTUATION = [chr(point) for point in (*range(0x2010, 0x2028), *range(0x2030, 0x205F))]
_PUNCTUATION = [
    *string.punctuation,
    *_GENERAL_PUNCTUATION,
    *"¡¿«»·、。〈〉《》「」『』【】〜・،؛؟।॥",
]


class Familiarity:
    """An id's ratio is `exp(-idf)` times the scale of its kind. With no row it is 0."""

    def __init__(self, encoder: Encoder, tfidf: TfidfTransform) -> None:
        settings, row_ids = encoder.settings, tfidf.row_ids
        has_idf = len(tfidf.idf) > 0
        frequencies = np.exp(-tfidf.idf) if has_idf else np.ones(len(row_ids), np.float32)
        is_ngram = row_ids >= encoder.first_bucket
        ngrams = frequencies[is_ngram]
        words = frequencies[~is_ngram & (row_ids >= len(encoder.vocabulary))]
        self.word_scale = settings.oov_buckets / float(words.sum() or 1)
        self.ngram_scale = settings.buckets / float(ngrams.sum() or 1)
        weak = ngrams @ (ngrams < _WEAK_RATIO / self.ngram_scale)
        is_thin = weak > _THIN_SHARE * ngrams.sum() or _has_hangul(encoder)
        self.bar = THIN_BAR if is_thin and any(settings.char_ngrams or ()) else BAR
        marks = _punctuation_ids(encoder)
        self.punctuation = marks[tfidf.rows_of(marks) >= 0]
        self.limits = np.array([self.word_scale, self.ngram_scale, self.bar], np.float32)
        self._ranges = len(encoder.vocabulary), encoder.first_bucket
        self._rows = tfidf.entries, tfidf.shift, has_idf

    def knows(self, ids: Ragged) -> NDArray[np.bool_]:
        """For each text."""
        known = np.empty(len(ids) // COLUMNS, np.bool_)
        model = *self._ranges, *self._rows, self.punctuation, self.limits
        longest = int(np.diff(ids.offsets[::COLUMNS]).max(initial=1))
        slots = np.empty(4 * longest, np.int32)
        mark_known(ids.values, ids.offsets, *model, slots, known)
        return known


def _has_hangul(encoder: Encoder) -> bool:
    data, offsets = arrow.to_bytes(encoder.vocabulary.words[:_COMMONEST_WORDS])
    firsts = data[offsets[:-1][np.diff(offsets) > 0]]
    lowest, highest = _HANGUL_FIRST_BYTES
    return bool(((firsts >= lowest) & (firsts <= highest)).sum() > _HANGUL_SHARE * len(firsts))


def _punctuation_ids(encoder: Encoder) -> NDArray[np.int32]:
    """The ids of punctuation marks and of their character n-grams, in rising order."""
    marks = list(_PUNCTUATION)
    if encoder.pieces:  # A mark is another piece after a space than after anything else.
        marks += [mark * 2 for mark in marks]
    ids = encoder.encode_cleaned(arrow.strings([" ".join(marks)]))
    words, _, chars = np.split(ids.values, ids.offsets[1:-1])
    return np.array(sorted({*words.tolist(), *chars.tolist()}), np.int32)


@inline
def _is_among(rising: In[np.int32], identity: int) -> bool:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        if rising[middle] < identity:
            low = middle + 1
        else:
            high = middle
    return low < len(rising) and rising[low] == identity


@inline
def _add_distinct(ids: In[np.int32], slots: Out[np.int32]) -> int:
    """Add to a hash set whose size is a power of two. Return how many were new."""
    added = 0
    for identity in ids:
        slot = (identity * 2654435761 >> 16) & (len(slots) - 1)
        while slots[slot] >= 0 and slots[slot] != identity:
            slot = (slot + 1) & (len(slots) - 1)
        added += slots[slot] < 0
        slots[slot] = identity
    return added


@inline
def _idf_place(entries: In[np.int32], shift: int, punctuation: In[np.int32], identity: int) -> int:
    """Where in `entries` the id's idf is, or -1 if it has no row or is punctuation's."""
    if shift:
        row, place = search_entries(entries, shift, identity)
    else:
        row, place = entries[2 * identity] - 1, 2 * identity + 1
    return -1 if row < 0 or _is_among(punctuation, identity) else place


@kernel
def mark_known(
    ids: In[np.int32],
    offsets: In[np.int64],
    word_count: int,
    first_bucket: int,
    entries: In[np.int32],
    shift: int,
    has_idf: bool,
    punctuation: In[np.int32],
    limits: In[np.float32],
    slots: Out[np.int32],
    known: Out[np.bool_],
) -> None:
    """`slots` is scratch, with four cells for each id of the longest text.

    Most texts are settled by their first word. Word n-grams add nothing to their words.
    """
    for text in range(len(known)):
        bounds = offsets[COLUMNS * text : COLUMNS * text + COLUMNS + 1]
        words = ids[bounds[WORDS] : bounds[NGRAMS]]
        chars = ids[bounds[CHARS] : bounds[COLUMNS]]
        known[text] = False
        for identity in words:
            if identity < word_count and _idf_place(entries, shift, punctuation, identity) >= 0:
                known[text] = True
                break
        if known[text]:
            continue

        size = 1
        while size < 2 * (len(words) + len(chars)):
            size *= 2
        distinct = slots[:size]
        for slot in range(size):
            distinct[slot] = -1
        count = _add_distinct(words, distinct) + _add_distinct(chars, distinct)
        bar = min(1 + float(count) * count, float(limits[2]))
        evidence = 1.0
        for identity in distinct:
            place = _idf_place(entries, shift, punctuation, identity) if identity >= 0 else -1
            if place < 0:
                continue
            ratio = float(limits[0] if identity < first_bucket else limits[1])
            if has_idf:
                ratio *= math.exp(-simd.read_float(entries, place))
            evidence *= 1 + ratio / count
            if evidence > bar:
                known[text] = True
                break
