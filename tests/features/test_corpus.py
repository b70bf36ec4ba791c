from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.config import Features
from fasttext_app.features.corpus import build_corpus
from fasttext_app.features.labels import MAX_LABELS
from fasttext_app.features.tokens import tokenize
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.native import arrow
from fasttext_app.ragged import concatenate
from fasttext_app.sources.memory import read_memory
from tests.helpers import TRAIN, examples_of


@given(
    st.lists(st.lists(st.text("abé", min_size=1, max_size=3)), max_size=5),
    st.integers(1, 30),
    st.integers(1, 2),
)
def test_the_vocabulary_is_the_commonest_words(batches, size, least):
    tokens = [tokenize(arrow.strings([" ".join(words)]), "unicode") for words in batches]
    vocabulary = Vocabulary.count(tokens, Features(max_words=size, min_word_count=least))
    counts = Counter(word for words in batches for word in words)
    expected = [word for word, count in counts.most_common(size) if count >= least]
    assert Vocabulary.from_lines(vocabulary.to_lines()).words.to_pylist() == expected


def test_ids_are_the_same_at_any_thread_count():
    texts, labels = examples_of(TRAIN)
    texts = [f"{text} w{number % 7001}" for number, text in enumerate(texts * 150)]
    one, many = (build_corpus(read_memory(texts, labels * 150), Features(), n) for n in (1, 5))
    assert len(one.parts) > 2
    assert one.encoder.matches(many.encoder)
    assert (concatenate(one.parts).values == concatenate(many.parts).values).all()
    assert (one.frequencies == many.frequencies).all()


def test_labels_are_commonest_first_and_once_a_text():
    corpus = build_corpus(read_memory(["x", "y"], [["é", "b", "b"], "e\u0301"]), Features(), 1)
    assert corpus.label_names == ["é", "b"]
    assert corpus.labels.to_lists() == [[0, 1], [0]]


@pytest.mark.parametrize(("words", "expected"), [(10, (2, 5)), (200, (0, 0))])
def test_only_short_texts_get_character_ngrams(words, expected):
    corpus = build_corpus(read_memory(["word " * words] * 2, ["a", "b"]), Features(), 1)
    assert corpus.encoder.settings.char_ngrams == expected


def test_too_many_labels_are_refused():
    with pytest.raises(UserError, match="over 100,000 different labels"):
        build_corpus(read_memory(["x"] * (MAX_LABELS + 1), range(MAX_LABELS + 1)), Features(), 1)
