from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.engines.interface import State
from fasttext_app.engines.pytorch import BagClassifier
from fasttext_app.io.memory import read_memory
from fasttext_app.model import backend as module
from fasttext_app.native import arrow
from fasttext_app.tasks.task import Rule
from tests.helpers import TEST, TRAIN, classifier_of, examples_of

TEXTS = examples_of(TEST)[0]


@pytest.mark.parametrize(
    ("settings", "folded"),
    [
        ({}, False),
        ({"dim": 5, "loss": "ova"}, False),
        ({"dim": 20}, False),
        ({"dim": 20, "init": "uniform"}, True),
        ({"dim": 20, "init": "uniform", "precision": "float32"}, True),
        ({"dim": 16, "ngram_dim": 19}, True),
        ({"dim": 9, "ngram_dim": 3}, False),
    ],
)
def test_probabilities_match_the_pytorch_model(settings, folded):
    model = classifier_of(fasttext_app.train(TRAIN, **settings))
    ids = model.encoder.encode(arrow.strings(TEXTS))
    tables = tuple(table.astype(np.float32) for table in model.tables)
    bags = [
        (own.values.astype(int), own.offsets, own.weights) for own in model.tfidf.transform(ids)
    ]
    reference = BagClassifier(State(tables, model.head.weight, model.head.bias))
    scores = reference([tuple(map(torch.tensor, own)) for own in bags]).detach()
    expected = scores.sigmoid() if model.training.loss == "ova" else scores.softmax(1)
    assert bool(model.folded) == folded
    np.testing.assert_allclose(replace(model, folded=()).probabilities(ids), expected, atol=1e-5)
    np.testing.assert_allclose(model.probabilities(ids), expected, atol=1e-3)


@pytest.mark.parametrize(("k", "threshold"), [(1, 0), (5, 0), (5, 0.03), (40, 0.02), (-1, 0)])
def test_ranking_matches_a_sort(monkeypatch, k, threshold):
    monkeypatch.setattr(module, "FLOATS_AT_ONCE", 500)
    model = fasttext_app.train(TEXTS, [number % 50 for number in range(len(TEXTS))])
    for row, found in zip(
        model.probabilities(TEXTS), model.predict(TEXTS, k, threshold), strict=True
    ):
        best = np.argsort(-row, kind="stable")[: k if k > 0 else None]
        best = best[row[best] >= threshold]
        assert found.labels == [model.labels[number] for number in best]
        assert found.probabilities == row[best].tolist()


def assert_one_is_as_a_batch(model, text, k, threshold):
    labels, probabilities = model.predict_one(text, Rule(k, threshold))
    expected = model.predict(next(read_memory([text])), Rule(k, threshold))
    assert labels == expected.values.tolist()
    assert probabilities == pytest.approx(expected.weights.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"dim": 5, "loss": "ova", "char_ngrams": "1-6", "word_ngrams": 4},
        {"dim": 16, "ngram_dim": 19},
        {"dim": 9, "ngram_dim": 3, "precision": "float32"},
        {"config": "fasttext", "buckets": 500},
        {"tokenizer": "sentencepiece", "vocab_size": 400},
    ],
)
def test_one_text_is_labelled_as_in_a_batch(settings):
    model = classifier_of(fasttext_app.train(TRAIN, **settings))
    odd = [
        "",
        " \u3000",
        "a",
        "!?.",
        "ＬＡＴＥ 包裹 ΟΔΟΣ",
        "__label__x card\n</s> late",
        "late " * 4000,
    ]
    for text in [*TEXTS[:20], *odd]:
        for k, threshold in [(1, 0.0), (3, 0.1), (-1, 0.0)]:
            assert_one_is_as_a_batch(model, text, k, threshold)


@given(text=st.text(max_size=60))
def test_any_one_text_is_labelled_as_in_a_batch(model, text):
    assert_one_is_as_a_batch(classifier_of(model), text, 1, 0.0)


def test_one_text_that_is_not_unicode_is_refused(model):
    with pytest.raises(UserError, match="not valid"):
        classifier_of(model).predict_one("late \ud800", Rule(1, 0.0))


def test_threads_share_the_one_text_path(model):
    def label(text):
        return classifier_of(model).predict_one(text * 20, Rule(3, 0.0))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(label, TEXTS * 10)) == [label(text) for text in TEXTS] * 10
