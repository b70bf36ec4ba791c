"""Whether a model knows anything in a text, beyond punctuation and hash collisions.

A word of the vocabulary settles it. Otherwise the evidence is in the hashed ids of the text's words
and character n-grams. A foreign text's ids fall on buckets at random, and a familiar text's fall on
those that were common in training. So each id has a likelihood ratio:

    ratio = its bucket's frequency in training / the mean frequency of a bucket

A text with `n` distinct such ids is known if the product of `1 + ratio / n` passes a bar. Chance
alone keeps the mean of that product under `e`, however long the text and however full the buckets.

A model with several text fields knows an example if it knows any of them.

Chance cannot be ruled out. A foreign text gets a label more often from a model with few buckets, or
from one of Chinese, whose n-grams are spread more thinly.
"""

import math
import string
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.encoder import CHARS, KINDS, NGRAMS, WORDS, Encoder
from fasttext_app.features.row_index import RowIndex, find_row
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.io.fields import TEXT
from fasttext_app.native import arrow, simd
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged

# The product of ratios that a known text must pass. For a text with few ids it is 1 + n².
BAR = 100.0
# A model of many scripts spreads its n-grams thinly, so a word that it knows gives weak evidence.
THIN_BAR = 3.0
_WEAK_RATIO = 10
_THIN_SHARE = 1 / 3  # The share of the training n-grams that have a weak ratio in such a model.
# So does a model of Korean. Hangul has thousands of syllables, so most of a word's n-grams are new.
_HANGUL_SHARE = 0.01  # The share of the commonest words that are Hangul in such a model.
_COMMONEST_WORDS = 10_000
_HANGUL_FIRST_BYTES = 0xEA, 0xED  # In UTF-8.

_GENERAL_PUNCTUATION = [chr(point) for point in (*range(0x2010, 0x2028), *range(0x2030, 0x205F))]
_PUNCTUATION = [
    *string.punctuation,
    *_GENERAL_PUNCTUATION,
    *"¡¿«»·、。〈〉《》「」『』【】〜・،؛؟।॥",
]


class Evidence(NamedTuple):
    """What shows whether the model knows a text field.

    What one text field's ids say. A ratio is `exp(-idf)` times the scale of the id's kind.
    """

    stride: int
    first_run: int
    word_count: int  # The lower ids are words of the vocabulary.
    first_bucket: int
    punctuation: In[np.int32]  # Rising. These ids say nothing, like those with no row.
    word_scale: float
    ngram_scale: float
    bar: float


NO_EVIDENCE = Evidence(KINDS, 0, 0, 0, np.empty(0, np.int32), 0.0, 0.0, 0.0)


class Familiarity:
    def __init__(self, encoder: Encoder, tfidf: TfidfTransform) -> None:
        self._tfidf = tfidf
        has_hangul = _has_hangul(encoder)
        self.fields = [_evidence(encoder, tfidf, 0, 0, has_hangul)]  # One for each text field.
        for number, block in enumerate(encoder.blocks, 1):
            if block.field.kind == TEXT:
                place = KINDS * number, block.first_id
                self.fields.append(_evidence(block.encoder, tfidf, *place, has_hangul))

    def knows(self, ids: Ragged) -> NDArray[np.bool_]:
        """For each example, whether the model knows enough of it to answer."""
        stride = self._tfidf.stride
        known = np.zeros(len(ids) // stride, np.bool_)
        longest = int(np.diff(ids.offsets[::stride]).max(initial=1))
        slots = np.empty(4 * longest, np.int32)
        for evidence in self.fields:
            mark_known(ids.values, ids.offsets, evidence, self._tfidf.index, slots, known)
        return known


def _evidence(
    encoder: Encoder, tfidf: TfidfTransform, first_run: int, first_id: int, has_hangul: bool
) -> Evidence:
    """For the field whose ids are those of `encoder`'s main one, plus `first_id`."""
    settings = encoder.settings
    ids = tfidf.row_ids - np.int32(first_id)
    frequencies = np.exp(-tfidf.idf) if len(tfidf.idf) else np.ones(len(ids), np.float32)
    is_word = ids < encoder.first_bucket
    words = frequencies[is_word & (ids >= len(encoder.vocabulary))]
    ngrams = frequencies[~is_word & (ids < encoder.main_id_count)]
    word_scale = settings.oov_buckets / float(words.sum() or 1)
    ngram_scale = settings.buckets / float(ngrams.sum() or 1)
    weak = ngrams @ (ngrams < _WEAK_RATIO / ngram_scale)
    is_thin = weak > _THIN_SHARE * ngrams.sum() or has_hangul
    marks = _punctuation_ids(encoder) + np.int32(first_id)
    return Evidence(
        tfidf.stride,
        first_run,
        len(encoder.vocabulary),
        first_id + encoder.first_bucket,
        marks[tfidf.rows_of(marks) >= 0],
        word_scale,
        ngram_scale,
        THIN_BAR if is_thin and any(settings.char_ngrams or ()) else BAR,
    )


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
    words, _, chars = np.split(ids.values, ids.offsets[1:])[:KINDS]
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
def _idf_place(index: RowIndex, punctuation: In[np.int32], identity: int) -> int:
    """Where in the entries the id's idf is, or -1 if it has no row or is punctuation's."""
    row, place = find_row(index, identity)
    return -1 if row < 0 or _is_among(punctuation, identity) else place


@kernel
def mark_known(
    ids: In[np.int32],
    offsets: In[np.int64],
    field: Evidence,
    index: RowIndex,
    slots: Out[np.int32],
    known: Out[np.bool_],
) -> None:
    """Set `known` for more texts. `slots` has four cells for each id of the longest text.

    Most texts are settled by their first word. Word n-grams add nothing to their words.
    """
    for text in range(len(known)):
        if known[text]:
            continue
        bounds = offsets[field.stride * text + field.first_run :]
        words = ids[bounds[WORDS] : bounds[NGRAMS]]
        chars = ids[bounds[CHARS] : bounds[KINDS]]
        for identity in words:
            if identity < field.word_count and _idf_place(index, field.punctuation, identity) >= 0:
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
        bar = min(1 + float(count) * count, float(field.bar))
        evidence = 1.0
        for identity in distinct:
            place = _idf_place(index, field.punctuation, identity) if identity >= 0 else -1
            if place < 0:
                continue
            ratio = float(field.word_scale if identity < field.first_bucket else field.ngram_scale)
            if index.uses_idf:
                ratio *= math.exp(-simd.read_float(index.entries, place))
            evidence *= 1 + ratio / count
            if evidence > bar:
                known[text] = True
                break
