"""The pool holds each text once, and gives the same samples whenever it is asked."""

import logging

import numpy as np
import pytest

import fasttext_app
from fasttext_app.config import Runtime
from fasttext_app.io.memory import read_memory
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.teaching.labellers import Labeller
from fasttext_app.teaching.pool import Pool, copy_keys
from fasttext_app.teaching.teachers import open_teacher


@pytest.fixture
def vec(tmp_path):
    (tmp_path / "words.vec").write_text("4 2\ndog 1 0\ncat 1 0.3\ncar 0 1\nbus 0.3 1\n")
    return tmp_path / "words.vec"


def batches_of(texts):
    return list(read_memory(texts, ["label"] * len(texts)))


def texts_of(pool, vec, samples=None):
    teacher = open_teacher(str(vec), Runtime())
    batches = pool.labelled(teacher, Labeller(["a", "v"], SINGLE_LABEL), lambda _: None, samples)
    return [text for batch in batches for text in batch.texts.to_pylist()]


def test_copies_count_once_across_files(vec, caplog):
    batches = batches_of(["a dog", "A  dog", "a car", "a bus"]) + batches_of(["a car", "dog a"])
    [labelled] = batches_of(["a bus"])
    with caplog.at_level(logging.INFO, "fasttext_app"):
        pool = Pool(batches, copy_keys(labelled), 0)
    assert sorted(texts_of(pool, vec)) == ["a car", "a dog", "dog a"]
    assert "3 texts, without 1 copies of labelled or validation texts and 2 repeats" in caplog.text


def test_copies_in_the_pool_do_not_change_the_model(vec):
    pool = [f"{word} {number}" for word in ("cat", "bus") for number in range(100)]
    how = {"teacher": vec, "label_names": ["dog", "car"], "threads": 1}
    once = fasttext_app.train(unlabelled=pool, **how)
    repeated = fasttext_app.train(unlabelled=pool + pool[:1] * 150, **how)
    np.testing.assert_array_equal(repeated.probabilities(pool), once.probabilities(pool))


def test_the_first_samples_can_be_labelled_again(vec, monkeypatch):
    monkeypatch.setattr("fasttext_app.teaching.pool.SAMPLE_TEXTS", 40)
    texts = [f"dog {number}" for number in range(90)]
    pool = Pool(batches_of(texts), np.empty(0, np.uint64), 0)
    whole = texts_of(pool, vec)
    assert sorted(whole) == sorted(texts) and whole != texts
    assert texts_of(pool, vec, 2) == whole[:60] and texts_of(pool, vec) == whole
    assert [pool.size_of(samples) for samples in (1, 2, 9, None)] == [30, 60, 90, 90]
