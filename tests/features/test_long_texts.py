"""A text that is encoded in parts has the ids, the rows and the hashes that it has when whole."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fasttext_app.config import COMBINERS, Bags
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.splits import text_keys
from fasttext_app.features import long_texts
from fasttext_app.features.counted_ids import counted, listed
from fasttext_app.features.long_texts import tokens_in_parts
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.tokens import tokenize
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.targets import Labels
from tests.helpers import encoder_for

UNITS = [*"ab _(\t包裹é😀", "the", "__label__", "(__label__x", "</s>", " </s> ", "𐐨", "a𐐨é"]
RUNS = st.builds(str.__mul__, st.sampled_from(UNITS), st.sampled_from([1, 1, 1, 2, 30, 130]))
TEXTS = st.lists(st.lists(RUNS, max_size=25).map("".join), min_size=1, max_size=3)
TOKENIZERS = st.sampled_from(["unicode", "fasttext", "sentencepiece"])
SMALL_PARTS = st.integers(12, 90).map(
    lambda size: patch.multiple(long_texts, PART_BYTES=size, LONGEST_TOKEN=80, LONGEST_TOKENIZED=40)
)


def sorted_rows(ids):
    return [sorted(row) for row in listed(ids).to_lists()]


@given(
    TEXTS,
    TOKENIZERS,
    st.sampled_from([0, (1, 1), (2, 5), (14, 16)]),
    st.sampled_from([0, 0, 5, 200]),
    st.sampled_from([1, 2, 10]),
    SMALL_PARTS,
)
def test_the_parts_have_the_ids_of_the_whole(texts, tokenizer, lengths, start, ngrams, small_parts):
    settings = {"char_ngrams": lengths, "word_ngrams": ngrams, "buckets": 9973}
    settings["char_ngram_bytes"] = start
    encoder, strings = (
        encoder_for(["the", "a"], tokenizer=tokenizer, **settings),
        arrow.strings(texts),
    )
    with small_parts, patch.object(type(encoder), "are_long") as are_long:
        are_long.return_value = np.arange(len(texts)) != 1
        found = encoder.encode_normalized(strings)
    assert sorted_rows(found) == sorted_rows(encoder.encode_normalized(strings))


@given(TEXTS, TOKENIZERS, SMALL_PARTS)
@example(
    ["(__label__x" * 40], "unicode", patch.multiple(long_texts, PART_BYTES=23, LONGEST_TOKENIZED=9)
)
def test_the_parts_have_the_tokens_of_the_whole(texts, tokenizer, small_parts):
    whole = tokenize(arrow.strings(texts), tokenizer)
    with small_parts:
        parts = [part.hashed() for part, _ in tokens_in_parts(arrow.strings(texts), tokenizer)]
    assert [key for part in parts for key in part.keys] == whole.keys.tolist()
    assert [mark for part in parts for mark in part.joined] == whole.joined.tolist()


@given(
    TEXTS,
    st.builds(
        Bags,
        st.sampled_from(["tfidf", "count"]),
        st.sampled_from(COMBINERS),
        st.booleans(),
        st.sampled_from([0, 4]),
        st.sampled_from(COMBINERS),
    ),
    st.sampled_from([0.0, 2.5]),
    st.booleans(),
)
def test_counted_ids_get_the_weights_and_hashes_of_listed_ones(texts, bags, rare_idf, compact):
    encoder = encoder_for(["the", "a"], char_ngrams=(2, 3), buckets=50, oov_buckets=5)
    row_ids = np.arange(0, encoder.id_count, 2, dtype=np.int32)
    idf = np.linspace(1, 5, len(row_ids) * (bags.weighting == "tfidf"), dtype=np.float32)
    tfidf = TfidfTransform(bags, row_ids, idf, rare_idf, encoder, compact)
    ids = encoder.encode(arrow.strings(texts))
    short = counted(ids, encoder.stride, encoder.id_count, 200)
    for found, expected in zip(tfidf.transform(short), tfidf.transform(ids), strict=True):
        assert by_row(found) == pytest.approx(by_row(expected), rel=1e-5)
    labels = Ragged(np.zeros(len(texts), np.int32), np.arange(len(texts) + 1))
    assert (
        EncodedBatch(short, Labels(labels)).fingerprint()
        == EncodedBatch(ids, Labels(labels)).fingerprint()
    )
    np.testing.assert_array_equal(text_keys(short, 3), text_keys(ids, 3))


def by_row(bags):
    totals = {}
    texts = np.arange(len(bags)).repeat(bags.lengths())
    for text, row, weight in zip(texts, bags.values, bags.weights.tolist(), strict=True):
        totals[text, row] = totals.get((text, row), 0) + weight
    return totals
