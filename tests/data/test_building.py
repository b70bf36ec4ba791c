import numpy as np
import pytest

from fasttext_app.features.encoder import KINDS, Encoder
from fasttext_app.features.tfidf import FrequencyCounter
from fasttext_app.features.tokens import as_tokens
from fasttext_app.features.vocabulary import TokenCounter
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, concatenate, row_range
from tests.helpers import TRAIN, dataset_of, examples_of


@pytest.mark.parametrize("tokenizer", ["unicode", "fasttext"])
@pytest.mark.parametrize("chars", [0, "2-4"])
def test_tokens_kept_from_the_first_pass_give_the_encoders_ids(monkeypatch, tokenizer, chars):
    texts, labels = examples_of(TRAIN)
    monkeypatch.setattr("fasttext_app.io.batch.BATCH_BYTES", 500)
    monkeypatch.setattr("fasttext_app.native.arena.SMALLEST_KEPT", 100)
    with monkeypatch.context() as patch:
        patch.delattr(Encoder, "encode_normalized")
        settings = {"tokenizer": tokenizer, "word_ngrams": 3, "min_word_count": 3}
        dataset = dataset_of(texts, labels, char_ngrams=chars, **settings)
    ids = concatenate([batch.ids for batch in dataset.batches()])
    assert len(dataset.segments) > 3
    assert ids.to_lists() == dataset.encoder.encode(arrow.strings(texts)).to_lists()


def test_words_are_in_falling_order_of_any_count_and_equals_keep_theirs():
    counter, counts = TokenCounter(10), [3, 65_535, 70_000, 3, 10**10, 65_534, 70_000]
    counter.add(as_tokens(arrow.strings([*"abcdefg"])), np.array(counts))
    assert counter.commonest()[0].to_pylist() == [*"ecgbfad"]


@pytest.mark.parametrize("texts_a_batch", [30_000, 65_535, 150_000])
def test_more_texts_than_a_counter_holds_are_counted(texts_a_batch):
    texts = np.random.default_rng(0).integers(4, size=(150_000, KINDS), dtype=np.int32)
    texts[:, 0] = 4
    ids, counter = Ragged(texts.ravel(), np.arange(texts.size + 1)), FrequencyCounter(6, KINDS)
    for start in range(0, len(ids), KINDS * texts_a_batch):
        counter.add(row_range(ids, start, start + KINDS * texts_a_batch))
    assert counter.total().tolist() == [(texts == n).any(axis=1).sum() for n in range(6)]
