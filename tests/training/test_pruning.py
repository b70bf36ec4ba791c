import json
import shutil
from dataclasses import replace

import numpy as np

import fasttext_app
from fasttext_app.data.batch import DatasetStats
from fasttext_app.training import finalize
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of


def stats_of(examples, labels):
    return replace(DatasetStats.empty().padded(labels), examples=examples)


def rows_of(model):
    return model.info()["tables"][0][0]


def test_the_stored_size_grows_with_the_examples_and_labels_between_two_bounds():
    shapes = (10, 2), (10**5, 200), (10**5, 2000), (10**6, 200), (10**9, 2000)
    least, *between, most = (finalize.stored_rows(stats_of(*shape), 1, 0) for shape in shapes)
    assert least == finalize.MIN_STORED_BYTES and most == finalize.MAX_STORED_BYTES
    assert least < between[0] < between[1] < between[2] < most


def test_the_commonest_ids_are_trained(monkeypatch):
    frequencies, ids = np.array([0, 2, 5, 2, 1, 9, 2]), np.arange(1, 7, dtype=np.int32)
    assert finalize.trained_ids(ids, frequencies, stats_of(9, 2), 8).tolist() == ids.tolist()
    monkeypatch.setattr(finalize, "MAX_STORED_BYTES", 2 * 16)
    assert finalize.trained_ids(ids, frequencies, stats_of(9, 2), 8).tolist() == [1, 2, 3, 5]


def test_a_little_more_data_does_not_shrink_a_large_model(monkeypatch, tmp_path):
    (first := fasttext_app.train(TRAIN, calibrate=False)).save(tmp_path / "first")
    monkeypatch.setattr(finalize, "MIN_STORED_BYTES", 1600)
    monkeypatch.setattr(finalize, "_SIZE_COEFFICIENT", 1)
    assert rows_of(fasttext_app.train(TEST, calibrate=False)) == 100
    assert rows_of(fasttext_app.train(TEST, calibrate=False, prune=False)) > 1000
    assert rows_of(fasttext_app.train(TEST, init=tmp_path / "first")) == rows_of(first)


def test_two_labels_store_two_columns_and_can_gain_a_third_label(tmp_path):
    texts, labels = examples_of(TRAIN)
    two = ["billing" if label == "billing" else "other" for label in labels]
    fasttext_app.train(texts, two, dim=100).save(tmp_path / "two")
    model = fasttext_app.load(tmp_path / "two")
    assert classifier_of(model).tables[0].shape[1] == 2 and model.embed("card").shape == (100,)
    assert model.evaluate(texts, two).precision_at_k > 0.95
    more = fasttext_app.train(TRAIN, init=tmp_path / "two")
    assert more.evaluate(TRAIN).precision_at_k > 0.95


def test_the_first_releases_wider_run_on_two_labels_ends_as_it_would_have(tmp_path):
    saved = shutil.copytree(FIXTURES / "two-labels-run-v1", tmp_path / "run")
    expected = json.loads((saved / "expected.json").read_text("utf-8"))
    texts, labels = examples_of(FIXTURES / "runs-v1/train.txt")
    two = [str(label < "d") for label in labels]
    for _ in range(2):  # The second time, from the checkpoint as this release rewrote it.
        model = fasttext_app.train(texts, two, checkpoint=saved, **expected["settings"])
        np.testing.assert_allclose(model.embed(texts[:3]), expected["vectors"], atol=2e-3)
