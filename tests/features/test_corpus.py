from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.features.labels import MAX_LABELS
from fasttext_app.features.tokens import tokenize
from fasttext_app.features.vocabulary import Tally, Vocabulary
from fasttext_app.native import arrow
from fasttext_app.ragged import concatenate
from tests.helpers import TRAIN, corpus_of, examples_of


@given(
    st.lists(st.lists(st.text("abé", min_size=1, max_size=3)), max_size=5),
    st.integers(1, 30),
    st.integers(1, 2),
)
def test_the_vocabulary_is_the_commonest_words(batches, size, least):
    tally = Tally(size)
    for words in batches:
        tally.add(tokenize(arrow.strings([" ".join(words)]), "unicode"))
    vocabulary = Vocabulary(tally.commonest(least, size)[0])
    counts = Counter(word for words in batches for word in words)
    expected = [word for word, count in counts.most_common(size) if count >= least]
    assert Vocabulary.from_lines(vocabulary.to_lines()).words.to_pylist() == expected


@pytest.mark.parametrize("rare", ["w{}", "w{}" + "x" * 500], ids=["short", "long"])
def test_an_endless_vocabulary_keeps_its_common_words_in_bounded_memory(monkeypatch, rare):
    monkeypatch.setattr("fasttext_app.features.vocabulary.FEWEST_REMEMBERED", 1)
    tally = Tally(100)
    for batch in range(300):
        common = ["early"] * 3 if batch < 150 else ["late"] * 2
        words = [*common, *(rare.format(f"{batch}x{n}") for n in range(5))]
        tally.add(tokenize(arrow.strings([" ".join(words)]), "unicode"))
        held = tally.commonest(1)[0]
        assert len(held) <= 200 and len(arrow.to_bytes(held)[0]) <= 200 * 33
    words, counts = tally.commonest(2)
    assert dict(zip(words.to_pylist(), counts, strict=True)) == {"early": 450, "late": 300}


def test_ids_are_the_same_at_any_thread_count():
    texts, labels = examples_of(TRAIN)
    texts = [f"{text} w{number % 7001}" for number, text in enumerate(texts * 300)]
    one, many = (corpus_of(texts, labels * 300, threads=n) for n in (1, 5))
    assert len(one.parts) > 2
    assert one.encoder.matches(many.encoder)
    assert (concatenate(one.parts).values == concatenate(many.parts).values).all()
    assert (one.frequencies == many.frequencies).all()


def test_labels_are_commonest_first_and_once_a_text():
    corpus = corpus_of(["x", "y"], [["é", "b", "b"], "e\u0301"])
    assert corpus.label_names == ["é", "b"]
    assert corpus.labels.to_lists() == [[0, 1], [0]]


@pytest.mark.parametrize(("words", "expected"), [(10, (2, 5)), (200, (0, 0))])
def test_only_short_texts_get_character_ngrams(words, expected):
    corpus = corpus_of(["word " * words] * 2, ["a", "b"])
    assert corpus.encoder.settings.char_ngrams == expected


def test_too_many_labels_are_refused():
    with pytest.raises(UserError, match="over 100,000 different labels"):
        corpus_of(["x"] * (MAX_LABELS + 1), range(MAX_LABELS + 1))
