import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import Ragged
from fasttext_app.config import COMBINERS, Bags
from fasttext_app.features.tfidf import FrequencyCounter, TfidfTransform
from fasttext_app.native.threads import ordered_map
from tests.helpers import encoder_for

ENCODER = encoder_for(oov_buckets=5, buckets=7)
ROW_IDS, IDF, RARE = [0, 2, 3, 5, 8, 9], [1, 2, 3, 4, 5, 6], 7.0
buckets = st.lists(st.integers(5, 11), max_size=30)
texts = st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=30), buckets, buckets), max_size=4)
bags = st.builds(
    Bags,
    st.sampled_from(["tfidf", "count"]),
    st.sampled_from(COMBINERS),
    st.booleans(),
    st.sampled_from([0, 4]),
    st.sampled_from(COMBINERS),
)


def as_ids(texts):
    ids = Ragged.from_lists([column for text in texts for column in text])
    return Ragged(ids.values.astype(np.int32), ids.offsets)


def transform_for(settings):
    return TfidfTransform(settings, np.int32(ROW_IDS), np.float32(IDF), RARE, ENCODER)


def plain_weights(ids, weighting, combiner):
    idf, weights = dict(zip(ROW_IDS, IDF, strict=True)), Counter(ids)
    if weighting == "tfidf":
        weights = {i: (1 + math.log(count)) * idf.get(i, RARE) for i, count in weights.items()}
    else:
        weights = {i: count * (1 if i in idf else RARE) for i, count in weights.items()}
    divisors = {"sum": 1, "mean": sum(weights.values()), "sqrtn": math.hypot(*weights.values())}
    return [(ROW_IDS.index(i), w / divisors[combiner]) for i, w in weights.items() if i in idf]


@given(texts, bags)
def test_weights_match_a_plain_reference(texts, settings):
    tables = transform_for(settings).transform(as_ids(texts))
    for number, (words, ngrams, chars) in enumerate(texts):
        first = ngrams if settings.ngram_dim else words + ngrams
        groups = [first, chars] if settings.separate_chars else [first + chars]
        plans = [(groups, settings.combiner, 0)]
        if settings.ngram_dim:
            plans = [([words], settings.combiner, 0), (groups, settings.ngram_combiner, 3)]
        for table, (own, combiner, first_row) in zip(tables, plans, strict=True):
            pairs = [p for ids in own for p in plain_weights(ids, settings.weighting, combiner)]
            span = slice(*table.offsets[number : number + 2])
            assert table.values[span].tolist() == [row - first_row for row, _ in pairs]
            assert table.weights[span].tolist() == pytest.approx([w for _, w in pairs], rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "compact"), [(0, False), (9, False), (9, True), (700, False), (1005, False)]
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_fasttexts_shortcuts_give_the_same_bags(rows, compact, shuffled):
    """Few rows share their marks with other ids. With 1,005, every id has a row."""
    chance, encoder = np.random.default_rng(rows), encoder_for(oov_buckets=5, buckets=1000)
    row_ids = chance.permutation(1005)[:rows].astype(np.int32)
    row_ids = row_ids if shuffled and not compact else np.sort(row_ids)
    settings, no_idf = Bags("count", "mean", separate_chars=False), np.empty(0, np.float32)
    tfidf = TfidfTransform(settings, row_ids, no_idf, 0.0, encoder, compact)
    texts = [chance.integers(1005, size=size).tolist() for size in (0, 15, 16, 17, 2000)]
    (bags,) = tfidf.transform(as_ids([([], [], ids) for ids in texts]))
    row_of = {identity: row for row, identity in enumerate(row_ids.tolist())}
    counts = [Counter(row_of[i] for i in ids if i in row_of) for ids in texts]
    assert bags.to_lists() == [list(own) for own in counts]
    expected = [count / own.total() for own in counts for count in own.values()]
    assert bags.weights.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("spread", [3, 400, 200_000])
def test_long_bags_with_missing_rows_match_a_plain_reference(spread, compact):
    """Many ids share a slot of the hash table, or a run of the bitmap."""
    chance, encoder = np.random.default_rng(spread), encoder_for(oov_buckets=0, buckets=spread)
    row_ids = chance.permutation(spread)[: 2 * spread // 3].astype(np.int32)
    idf = chance.uniform(1, 9, len(row_ids)).astype(np.float32)
    settings = Bags(combiner="sum", separate_chars=False)
    texts = [chance.integers(spread, size=size).tolist() for size in (1, 16, 33, 1000, 20_000)]
    tfidf = TfidfTransform(settings, row_ids, idf, RARE, encoder, compact)
    (bags,) = tfidf.transform(as_ids([([], [], ids) for ids in texts]))
    row_of = {identity: row for row, identity in enumerate(row_ids.tolist())}
    counts = [Counter(row_of[i] for i in ids if i in row_of) for ids in texts]
    assert bags.to_lists() == [list(own) for own in counts]
    expected = [(1 + math.log(n)) * idf[row] for own in counts for row, n in own.items()]
    np.testing.assert_allclose(bags.weights, expected, rtol=1e-5)


def test_a_word_repeated_many_times():
    (bags,) = transform_for(Bags(combiner="sum")).transform(as_ids([([2] * 1000, [], [])]))
    assert bags.weights.tolist() == pytest.approx([2 * (1 + math.log(1000))])


@given(st.lists(texts, min_size=1, max_size=3), st.integers(1, 3))
def test_document_frequencies_count_each_text_once(parts, threads):
    expected = Counter(i for part in parts for a, b, c in part for i in {*a, *b, *c})
    counter = FrequencyCounter(12, 3)
    list(ordered_map(counter.add, map(as_ids, parts), threads))
    assert counter.total().tolist() == [expected[i] for i in range(12)]
