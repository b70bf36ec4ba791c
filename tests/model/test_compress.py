import pickle
import re

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import fasttext_app
from fasttext_app.cli.convert import compress
from fasttext_app.errors import UserError
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.model import file, packing
from fasttext_app.native import arrow
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of, unpacked

TEXTS = examples_of(TEST)[0]


@pytest.fixture(scope="module")
def small(model):
    return model.compress("12KB", max_loss=100)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "ova", "ngram_dim": 12},
        {"loss": "hs", "weighting": "count"},
        {"tokenizer": "sentencepiece", "vocab_size": 400},
    ],
)
def test_it_fits_and_scores_the_same_from_its_file(tmp_path, settings):
    model = fasttext_app.train(TRAIN, **settings)
    small = model.compress(30_000, valid=TEST)
    small.save(tmp_path / "m")
    assert 20_000 < (tmp_path / "m").stat().st_size <= 30_000
    assert small.evaluate(TEST).precision_at_k > model.evaluate(TEST).precision_at_k - 0.05
    expected = small.probabilities(TEXTS)
    for copy in (fasttext_app.load(tmp_path / "m", verify=True), pickle.loads(pickle.dumps(small))):
        assert copy.info()["calibrated"]
        np.testing.assert_array_equal(copy.probabilities(TEXTS), expected)
        singly = [copy.predict(text).probabilities[0] for text in TEXTS]
        np.testing.assert_allclose(singly, expected.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("name", ["classic-v1", "two-tables-v1", "pruned-hs-v2", "imported-ova-v2"])
def test_with_room_it_keeps_the_probabilities(name):
    model = fasttext_app.load(FIXTURES / f"{name}.safetensors")
    found = model.compress("10MB").probabilities(TEXTS)
    np.testing.assert_allclose(found, model.probabilities(TEXTS), atol=0.02)


def test_it_is_small_in_memory(small):
    model = classifier_of(small)
    index = model.encoder.vocabulary.index
    arrays = model.tfidf.index.entries, *model.tables, model.head.weight, index.keys, index.slots
    assert sum(array.nbytes for array in arrays) <= 3 * 12_000


def test_a_dropped_word_takes_no_other_row():
    model = fasttext_app.train(
        TRAIN, min_word_count=3, oov_buckets=1, word_ngrams=1, char_ngrams=0, calibrate=False
    )
    small = model.compress(2_400, max_loss=100)
    assert 0 < small.info()["words"] == small.info()["tables"][0][0] < model.info()["words"]
    np.testing.assert_array_equal(small.probabilities("zzz"), small.probabilities(""))


def test_compact_entries_weigh_as_the_full_ones_do(model):
    encoder, full = classifier_of(model).encoder, classifier_of(model).tfidf
    compact = TfidfTransform(
        full.settings, full.row_ids, full.idf, full.rare_idf, encoder, compact=True
    )
    ids = encoder.encode(arrow.strings(TEXTS))
    np.testing.assert_array_equal(compact.rows_of(ids.values), full.rows_of(ids.values))
    (found,), (expected,) = compact.transform(ids), full.transform(ids)
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_allclose(found.weights, expected.weights, rtol=1e-6)


def test_far_apart_ids_are_packed_exactly():
    ids = np.cumsum([0, 1, 65533, 65534, 65535, 65536, 131068, 131069, 10**8], dtype=np.int32)
    arrays = {"row_ids": ids, "idf": np.ones(9, "f4"), "table.0": np.ones((9, 3), "f2")}
    np.testing.assert_array_equal(
        packing.unpacked(packing.packed(arrays, 5), 5, [3])["row_ids"], ids
    )


@pytest.mark.parametrize("name", ["id_gaps", "idf_codes", "idf_levels", "codes.0", "scales.0"])
def test_a_short_array_is_refused(small, name):
    description, arrays = file.pack(classifier_of(small))
    with pytest.raises((ValueError, LookupError)):
        file.unpack(description, arrays | {name: arrays[name][:-1]})


def test_it_keeps_thresholds_and_promises_no_more_precision():
    texts, labels = examples_of(TRAIN)
    model = fasttext_app.train(texts, [[own, "any"] for own in labels], threads=1)
    whole, small = classifier_of(model).calibration, classifier_of(model.compress()).calibration
    assert small.thresholds == whole.thresholds != []
    assert 0.9 * whole.precisions[-1] < small.precisions[-1] <= whole.precisions[-1] + 1e-4


@pytest.mark.parametrize("valid", [None, TEST])
def test_heavy_damage_is_refused_unless_it_is_accepted(model, valid):
    with pytest.raises(UserError, match=r"would lose [\d.]+ points.*max.loss") as caught:
        model.compress(4_500, valid)
    small = model.compress(4_500, valid, max_loss=int(re.findall(r"\d+", str(caught.value))[-1]))
    assert small.evaluate(TEST).precision_at_k < model.evaluate(TEST).precision_at_k - 0.05


def test_the_estimate_and_the_precision_hold_on_real_texts(tmp_path):
    train, test = (unpacked(f"banking77/{name}.txt", tmp_path) for name in ("train", "test"))
    model = fasttext_app.train(train, threads=1)
    with pytest.raises(UserError, match="would lose"):
        model.compress("20KB")
    texts, labels = examples_of(test)
    for small in (model.compress("500KB"), model.compress("60KB", max_loss=100)):
        answers = zip(small.predict(texts, precision=0.95), labels, strict=True)
        assert np.mean([each.labels[0] == own for each, own in answers if each.labels]) > 0.94


def test_it_hashes_the_rare_words_that_a_model_spells(tmp_path):
    texts, labels = examples_of(TRAIN)
    texts[0] += " hunter2xyzzy"
    model = fasttext_app.train(texts, labels, hide_rare_words=False, oov_buckets=1000)
    small = model.compress("10MB")
    small.save(tmp_path / "small")
    assert b"hunter2" not in (tmp_path / "small").read_bytes()
    np.testing.assert_allclose(
        small.probabilities("hunter2xyzzy"), model.probabilities("hunter2xyzzy"), atol=0.01
    )


@pytest.mark.parametrize(
    ("size", "message"), [(500, "cannot fit"), ("tiny", "such as"), (0, "such")]
)
def test_an_impossible_size(model, size, message):
    with pytest.raises(UserError, match=message):
        model.compress(size)


def test_the_command_compares_the_models(model_file, tmp_path):
    app, out = typer.Typer(), tmp_path / "small"
    app.command()(compress)
    words = [model_file, "--out", out, "--size", "15kb", "--valid", TEST]
    lines = (
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout.split("\n")
    )
    assert lines[1].endswith(f"{out.stat().st_size:,}")
    scores = [fasttext_app.load(path).evaluate(TEST).precision_at_k for path in (model_file, out)]
    assert lines[2].split() == ["P@1", *(f"{score:.4f}" for score in scores)]


def test_too_little_validation_data_keeps_the_calibration(model):
    small = model.compress(valid=(TEXTS[:5], ["bug"] * 5))
    assert classifier_of(small).calibration == classifier_of(model.compress()).calibration
