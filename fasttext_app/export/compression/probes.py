"""Texts that are made up from a model, to stand in for data like that which it learned from.

Idf says how common each word and word n-gram is, and the scores say which labels it goes with.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.export.compression.importance import frequencies
from fasttext_app.features.counted_ids import CHARS, KINDS, NGRAMS, WORDS, interleaved
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tokens import END_OF_TEXT, as_tokens
from fasttext_app.io.fields import TEXT
from fasttext_app.model.classifier import Classifier
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import Ragged, row_numbers, weights_of

TEXTS = 2000
MAX_IDS = 20_000  # Texts are made of the commonest words, and as many n-grams.
MAX_LENGTH = 200  # In words.
USUAL_LENGTH = 15  # For a model with no idf, which does not know the length of its texts.
USUAL_ACCURACY = 0.8  # For a model with no calibration.
LABELS_PER_ID = 8  # An id goes with its likeliest labels.
TOPICAL_SHARES = (1.0, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05)
_CHAR_SHARE = 0.75  # Of a text's ids, about so many are character n-grams.


class Probes(NamedTuple):
    texts: pa.LargeStringArray  # Normalised. Their words are in no meaningful order.
    buckets: NDArray[np.int32]  # These stand in for the texts' word n-grams. -1 is none.
    others: tuple[Ragged, ...] = ()  # Each further field's ids, from the start of its block.

    def encode(self, encoder: Encoder) -> Ragged:
        """The texts' ids, by the model's encoder or one that differs only in its vocabulary."""
        main = replace(encoder, fields=()) if self.others else encoder
        ids = main.encode_normalized(self.texts)
        places = np.flatnonzero(row_numbers(ids) % main.stride == NGRAMS)
        is_replaced = self.buckets >= 0
        ids.values[places[is_replaced]] = encoder.first_bucket + self.buckets[is_replaced]
        if not self.others:
            return ids
        pairs = zip(encoder.blocks, self.others, strict=True)
        others = [Ragged(own.values + np.int32(it.first_id), own.offsets) for it, own in pairs]
        return interleaved([ids, *others])


class _Urn:
    """Draws items as often as texts have them, or as often as one label's texts do.

    P(item | label) is proportional to P(item) × P(label | item).
    """

    def __init__(self, model: Classifier, alone: Ragged, shares: NDArray[np.float64]) -> None:
        """`alone` has the ids of a text of each item, and `shares` says how common each is."""
        self._shares = shares / shares.sum()
        ranked = model.rank(alone, LABELS_PER_ID, -np.inf)
        items = row_numbers(ranked)
        probabilities = weights_of(ranked).clip(0, 1)
        self._listed = np.bincount(items, probabilities, len(shares))
        masses = self._shares[items] * probabilities / self._listed.clip(1)[items]
        order = np.argsort(ranked.values, kind="stable")
        self._items = items[order]
        self._ends = np.cumsum(masses[order])
        self.label_masses = np.bincount(ranked.values, masses, len(model.labels))

    def draw(self, labels: np.ndarray, topical: float, random: np.random.Generator) -> np.ndarray:
        """An item for each of `labels`. At most the `topical` share of them depend on it."""
        general = random.choice(len(self._shares), len(labels), p=self._shares)
        masses = self.label_masses[labels]
        places = np.cumsum(self.label_masses)[labels] - masses * random.random(len(labels))
        own = self._items[np.searchsorted(self._ends[:-1], places)]
        is_topical = random.random(len(labels)) < topical * self._listed[general].clip(max=1)
        return np.where(is_topical & (masses > 0), own, general)


class _OtherField:
    """Makes up the ids of a field that has no vocabulary."""

    def __init__(self, model: Classifier, number: int) -> None:
        block = model.encoder.blocks[number]
        row_ids = model.tfidf.row_ids
        is_own = (row_ids >= block.first_id) & (row_ids < block.first_id + block.size)
        ids, shares = _commonest(model, is_own)
        self._ids = ids - np.int32(block.first_id)
        self._urn = None
        self._lengths = np.zeros(KINDS)  # The mean of each run.
        if not len(ids):
            return
        self._urn = _Urn(model, _each_alone(ids, model.encoder, KINDS * (number + 1)), shares)
        length = min(max(shares.sum(), 1), MAX_LENGTH) if len(model.tfidf.idf) else USUAL_LENGTH
        has_chars = block.field.kind == TEXT and any(block.encoder.settings.char_ngrams or ())
        self._lengths[CHARS] = _CHAR_SHARE * length if has_chars else 0
        self._lengths[WORDS] = length - self._lengths[CHARS]

    def made_up(self, labels: np.ndarray, topical: float, random: np.random.Generator) -> Ragged:
        lengths = random.poisson(self._lengths, (len(labels), KINDS))
        ids = self._ids
        if self._urn:
            ids = ids[self._urn.draw(labels.repeat(lengths.sum(axis=1)), topical, random)]
        return Ragged(ids, arrow.offsets_of(lengths.ravel()))


def _each_alone(ids: NDArray[np.int32], encoder: Encoder, run: int) -> Ragged:
    """An example for each id, which has only that id, in this run."""
    is_listed = np.arange(encoder.stride * len(ids)) % encoder.stride == run
    return Ragged(ids, arrow.offsets_of(is_listed))


def probes_for(model: Classifier, are_topical: bool = True) -> Probes:
    """Texts that are about one label each, and no easier for the model than real ones."""
    encoder = model.encoder
    tfidf = model.tfidf
    is_word = tfidf.row_ids < len(encoder.vocabulary)
    is_word &= tfidf.row_ids != encoder.vocabulary.place(END_OF_TEXT)
    if not is_word.any():
        return Probes(arrow.strings([""]), np.empty(0, np.int32))
    ids, word_shares = _commonest(model, is_word)
    words = encoder.vocabulary.words.take(arrow.from_numpy(ids))
    alone = encoder.encode_tokens(as_tokens(words))
    word_urn = _Urn(model, alone, word_shares)
    length = word_shares.sum() if len(tfidf.idf) else USUAL_LENGTH

    # The buckets that no word's character n-grams fall in are taken for word n-grams.
    is_ngram = (tfidf.row_ids >= encoder.first_bucket) & ~np.isin(tfidf.row_ids, alone.values)
    is_ngram &= tfidf.row_ids < encoder.main_id_count
    fields = [_OtherField(model, number) for number in range(len(encoder.blocks))]
    ngram_urn = None
    if is_ngram.any() and len(tfidf.idf) and encoder.settings.word_ngrams > 1:
        ngrams, ngram_shares = _commonest(model, is_ngram)
        ngram_urn = _Urn(model, _each_alone(ngrams, encoder, NGRAMS), ngram_shares)
        known_share = ngram_shares.sum() / (length * (encoder.settings.word_ngrams - 1))

    def made_up(topical: float) -> Probes:
        random = np.random.default_rng(0)
        masses = word_urn.label_masses + 1e-12
        labels = random.choice(len(masses), TEXTS, p=masses / masses.sum())
        lengths = random.poisson(min(length, MAX_LENGTH), TEXTS).clip(1)
        drawn = word_urn.draw(labels.repeat(lengths), topical, random)
        chosen = words.take(arrow.from_numpy(drawn))
        texts = pc.binary_join(arrow.lists(chosen, arrow.offsets_of(lengths)), arrow.string(" "))
        others = tuple(field.made_up(labels, topical, random) for field in fields)
        labels = labels.repeat(encoder.encode_normalized(texts).lengths()[NGRAMS :: encoder.stride])
        buckets = np.full(len(labels), -1, np.int32)
        if ngram_urn:
            is_known = random.random(len(labels)) < known_share
            drawn = ngram_urn.draw(labels[is_known], topical, random)
            buckets[is_known] = ngrams[drawn] - encoder.first_bucket
        return Probes(texts, buckets, others)

    if not are_topical:
        return made_up(0)
    precisions = model.calibration.precisions if model.calibration else []
    accuracy = precisions[-1] if precisions else USUAL_ACCURACY
    for topical in TOPICAL_SHARES:
        probes = made_up(topical)
        if weights_of(model.rank(probes.encode(encoder), 1, -np.inf)).mean() <= accuracy:
            break
    return probes


def _commonest(
    model: Classifier, chosen: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Of the chosen rows: the commonest ids, and the share of new texts that would have each."""
    tfidf = model.tfidf
    ids = tfidf.row_ids[chosen]
    if len(tfidf.idf):  # An id of just one training text is unlikely to come again.
        shares = (frequencies(tfidf.idf[chosen]) - np.exp(1 - tfidf.rare_idf)).clip(1e-9)
    else:  # Zipf's law stands in, since a vocabulary has its commonest words first.
        shares = 1 / (ids + 1)
    commonest = np.argsort(-shares, kind="stable")[:MAX_IDS]
    return ids[commonest], shares[commonest].astype(np.float64)
