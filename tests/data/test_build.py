from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.config import Features
from fasttext_app.features.labels import MAX_LABELS
from fasttext_app.features.tokens import tokenize
from fasttext_app.features.vocabulary import TokenCounter, Vocabulary
from fasttext_app.native import arrow
from fasttext_app.ragged import concatenate
from tests.helpers import TRAIN, dataset_of, examples_of


@given(
    st.lists(st.lists(st.text("abé", min_size=1, max_size=3)), max_size=5),
    st.integers(1, 30),
    st.integers(1, 2),
)
def test_the_vocabulary_is_the_commonest_words(batches, size, least):
    counter = TokenCounter(size)
    for words in batches:
        counter.add(tokenize(arrow.strings([" ".join(words)]), "unicode"))
    vocabulary = counter.vocabulary(
        Features(min_word_count=least, max_words=size, hide_rare_words=False)
    )
    counts = Counter(word for words in batches for word in words)
    expected = [word for word, count in counts.most_common(size) if count >= least]
    assert Vocabulary.from_lines(vocabulary.to_lines()).words.to_pylist() == expected


@pytest.mark.parametrize("rare", ["w{}", "w{}" + "x" * 500], ids=["short", "long"])
def test_an_endless_vocabulary_keeps_its_common_words_in_bounded_memory(monkeypatch, rare):
    monkeypatch.setattr("fasttext_app.features.vocabulary.FEWEST_REMEMBERED", 1)
    counter = TokenCounter(100)
    for batch in range(300):
        common = ["early"] * 3 if batch < 150 else ["late"] * 2
        words = [*common, *(rare.format(f"{batch}x{n}") for n in range(5))]
        counter.add(tokenize(arrow.strings([" ".join(words)]), "unicode"))
        held = counter.commonest()[0]
        assert len(held) <= 200 and len(arrow.to_bytes(held)[0]) <= 200 * 33
    words, counts = counter.commonest()
    repeated = {word: n for word, n in zip(words.to_pylist(), counts, strict=True) if n > 1}
    assert repeated == {"early": 450, "late": 300}


def test_ids_are_the_same_at_any_thread_count():
    texts, labels = examples_of(TRAIN)
    texts = [f"{text} w{number % 7001}" for number, text in enumerate(texts * 300)]
    one, many = (dataset_of(texts, labels * 300, threads=n) for n in (1, 5))
    assert len(one.segments) > 2
    assert one.encoder.matches(many.encoder)
    ids = [concatenate([batch.ids for batch in each.batches()]).values for each in (one, many)]
    assert (ids[0] == ids[1]).all()
    assert (one.frequencies == many.frequencies).all()


def test_labels_are_commonest_first_and_once_a_text():
    dataset = dataset_of(["x", "y"], [["é", "b", "b"], "e\u0301"])
    assert dataset.label_names == ["é", "b"]
    assert next(dataset.batches()).targets.to_lists() == [[0, 1], [0]]


@pytest.mark.parametrize(
    ("words", "texts", "expected"),
    [
        (10, 2, ((2, 5), 0)),
        (200, 2, ((2, 5), 1000)),
        (81, 4000, ((2, 5), 500)),
        (81, 8002, ((0, 0), 0)),
    ],
)
def test_more_long_texts_get_character_ngrams_from_a_shorter_start(words, texts, expected):
    settings = dataset_of(["word " * words] * texts, ["a", "b"] * (texts // 2)).encoder.settings
    assert (settings.char_ngrams, settings.char_ngram_bytes) == expected


@pytest.mark.parametrize(("usual", "odd", "expected"), [(10, 300_000, 0), (81, 1, 1000)])
def test_a_few_odd_rows_do_not_change_that(usual, odd, expected):
    dataset = dataset_of(["word " * usual] * 97 + ["word " * odd] * 3, ["a", "b"] * 50)
    assert dataset.encoder.settings.char_ngram_bytes == expected


def test_too_many_labels_are_refused():
    with pytest.raises(UserError, match="over 100,000 different labels"):
        dataset_of(["x"] * (MAX_LABELS + 1), range(MAX_LABELS + 1))
