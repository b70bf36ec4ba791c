"""Memory follows the work, not the largest size that the settings allow."""

import tracemalloc
import unicodedata
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError, compat
from fasttext_app.config import Features
from fasttext_app.features import counted_ids
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.model import file
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.convert import open_model
from fasttext_app.native import arrow
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of

TEXTS = examples_of(TEST)[0]


def peak_of(job):
    """The most bytes that Python and NumPy reserve at once, whether or not they are touched."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def long_text(size):
    words = np.random.default_rng(0).choice(" ".join(TEXTS).split(), size // 5)
    return " ".join(words)[:size]


@pytest.mark.parametrize("text", [lambda: long_text(3_000_000), lambda: "\ufdfa" * 100_000])
def test_a_long_text_is_labelled_in_little_memory(model, text):
    text = text()
    assert peak_of(lambda: model.predict(text)) < 100e6


def test_a_long_text_trains_and_scores_as_it_would_with_its_ids_listed(tmp_path, monkeypatch):
    texts, labels = examples_of(TRAIN)
    texts[3], settings = long_text(20_000), {"threads": 1, "buckets": 5000}

    def answers():
        first = fasttext_app.train(texts, labels, valid=0.2, **settings)
        first.save(tmp_path / "first")
        fasttext_app.prepare(texts, labels, out=tmp_path / "folder", **settings)
        prepared = fasttext_app.train(tmp_path / "folder", threads=1)
        continued = fasttext_app.train(texts, labels, init=tmp_path / "first", threads=1)
        return [model.probabilities(texts[:6]) for model in (first, prepared, continued)]

    expected, counted = answers(), Mock(wraps=counted_ids.merged)
    monkeypatch.setattr("fasttext_app.features.encoder.MAX_LISTED_IDS", 50_000)
    monkeypatch.setattr(counted_ids.counted, "__defaults__", (50_000,))
    monkeypatch.setattr("fasttext_app.features.tfidf.merged", counted)
    np.testing.assert_allclose(answers(), expected, atol=2e-3)
    assert counted.called


def test_a_long_line_scores_the_same_in_fasttexts_interface(monkeypatch):
    model = compat.train_supervised(TRAIN, dim=4, bucket=500, wordNgrams=2, maxn=3, verbose=0)
    text, counted = long_text(20_000), Mock(wraps=counted_ids.merged)
    expected = model.get_sentence_vector(text)
    monkeypatch.setattr("fasttext_app.features.tfidf.MAX_LISTED_IDS", 1000)
    monkeypatch.setattr("fasttext_app.features.tfidf.merged", counted)
    np.testing.assert_allclose(model.get_sentence_vector(text), expected, atol=1e-6)
    assert counted.called


def test_one_long_text_does_not_fill_the_table(model, monkeypatch):
    texts, labels = examples_of(TRAIN)
    texts[3] = " ".join(f"w{number}" for number in range(50_000))
    monkeypatch.setattr("fasttext_app.training.defaults.ONE_TEXT_BYTES", 10**6)
    pruned, whole = (
        fasttext_app.train(texts, labels, prune=prune).info()["tables"][0][0]
        for prune in (True, False)
    )
    assert pruned == pytest.approx(model.info()["tables"][0][0], rel=0.02) and whole > 100_000


def test_sentencepiece_gives_a_long_text_the_same_pieces_in_parts(monkeypatch):
    pieces = SentencePieceTokenizer.train([arrow.strings(TEXTS)], Features(vocab_size=400))
    texts = arrow.strings(["a short one", long_text(3000), "", "包" * 100])
    *expected, unspaced = pieces.split(texts).to_pylist()
    monkeypatch.setattr("fasttext_app.features.sentencepiece.PART_BYTES", 100)
    *found, cut = pieces.split(texts).to_pylist()
    assert found == expected and cut.replace("▁ ", "") == unspaced.replace("▁ ", "")


def test_a_run_of_combining_marks_never_reaches_pythons_normalisation(model, monkeypatch):
    """That takes quadratic time. `benchmarks/parts/limits.py` times ours."""
    marks, usual = "a" + "\u0301\u0316" * 60_000, unicodedata.normalize

    def normalize(form, text):
        assert len(text) <= 1000
        return usual(form, text)

    monkeypatch.setattr(unicodedata, "normalize", normalize)
    assert model.predict(marks, k=1).labels and len(model.explain(marks).tokens) == 1
    assert marks in fasttext_app.train([marks, "b"], [marks, "other"]).labels


def test_a_models_memory_follows_its_rows(model, tmp_path):
    description, arrays = file.pack(classifier_of(model))
    description["features"]["buckets"] = 100_000_000
    file.save(file.unpack(description, arrays), tmp_path / "model")
    model.predict(TEXTS)
    assert peak_of(lambda: fasttext_app.load(tmp_path / "model").predict(TEXTS)) < 50e6


def test_a_pruned_fasttext_models_memory_follows_its_rows(tmp_path):
    model = compat.train_supervised(TRAIN, dim=4, bucket=500, wordNgrams=2, verbose=0)
    model.quantize(cutoff=400)
    model.save_model(tmp_path / "model.ftz")
    stored = open_model(tmp_path / "model.ftz")[1]
    stored = replace(stored, header=stored.header._replace(bucket=100_000_000))
    codec.write(stored, tmp_path / "model.ftz")
    assert peak_of(lambda: fasttext_app.load(tmp_path / "model.ftz")) < 50e6


@pytest.mark.parametrize("name", ["model-v1", "two-tables-v1", "pruned-hs-v2"])
def test_a_searched_index_gives_the_same_scores(name, monkeypatch):
    """With the rows of each table reversed, since fastText does not keep its own in order."""
    model = fasttext_app.load(FIXTURES / f"{name}.safetensors")
    description, arrays = file.pack(classifier_of(model))
    order = np.concatenate(
        [
            rows[::-1]
            for rows in np.split(
                np.arange(len(arrays["row_ids"])), classifier_of(model).tfidf.row_bounds[1:-1]
            )
        ]
    )
    for key, array in arrays.items():
        if key in ("row_ids", "idf") and len(array):
            arrays[key] = array[order]
        elif key.startswith(("table", "folded")):
            arrays[key] = array[::-1].copy()
    monkeypatch.setattr(file, "is_sparse", lambda *_: True)
    searched = fasttext_app.Model(file.unpack(description, arrays))
    assert classifier_of(searched).tfidf.index.shift
    np.testing.assert_array_equal(searched.probabilities(TEXTS), model.probabilities(TEXTS))
    np.testing.assert_array_equal(searched.embed(TEXTS), model.embed(TEXTS))


def test_a_searched_index_gives_fasttexts_pruned_model_the_same_scores(tmp_path, monkeypatch):
    model = compat.train_supervised(TRAIN, dim=4, bucket=500, wordNgrams=2, verbose=0)
    model.quantize(cutoff=400)
    model.save_model(str(tmp_path / "sorted.ftz"))
    stored = codec.parse((tmp_path / "sorted.ftz").read_bytes())
    stored = replace(stored, kept_buckets=stored.kept_buckets[::-1])
    codec.write(stored, tmp_path / "model.ftz")
    answers = []
    for searched in (False, True):
        monkeypatch.setattr(
            "fasttext_app.model.fasttext.convert.is_sparse", Mock(return_value=searched)
        )
        loaded = compat.load_model(tmp_path / "model.ftz")
        rows = [loaded.get_input_vector(row) for row in (0, 200, 399)]
        vectors = fasttext_app.load(tmp_path / "model.ftz").embed(TEXTS)
        answers.append((vectors, rows, loaded.predict(list(TEXTS) * 40)))
    np.testing.assert_equal(*answers)


def test_too_large_a_classic_table_is_refused_before_anything_is_made(monkeypatch):
    def train():
        with pytest.raises(UserError, match="would take 1638 GB"):
            compat.train_supervised(TRAIN, bucket=100_000_000, dim=4096, wordNgrams=2)

    monkeypatch.setattr("fasttext_app.native.memory.machine_bytes", lambda: 10**11)
    assert peak_of(train) < 50e6
