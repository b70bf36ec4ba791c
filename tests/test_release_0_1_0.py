"""Everything that release 0.1.0 could write opens, and scores or carries on as it did then."""

import json
import os
import pickle
import shutil
import tomllib

import numpy as np
import pytest

import fasttext_app
from tests.helpers import FIXTURES

FOLDER = FIXTURES / "release-0.1.0"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
TEXTS = EXPECTED["texts"]
TAGS = {"label_column": "tags", "label_separator": ";"}


def assert_scores(model, expected, tolerance=1e-5):
    if "values" in expected:
        values = [each.value for each in model.predict(TEXTS)]
        np.testing.assert_allclose(values, expected["values"], atol=tolerance)
    else:
        assert model.labels == expected["labels"]
        found = model.probabilities(TEXTS)
        np.testing.assert_allclose(found, expected["probabilities"], atol=tolerance)


def stored_model(name):
    return fasttext_app.load(FOLDER / f"models/{name}.safetensors")


def unpickled(name):
    return pickle.loads((FOLDER / f"pickles/{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_keeps_its_scores_also_when_saved_again(name, tmp_path):
    model = stored_model(name)
    assert_scores(model, EXPECTED["models"][name])
    model.save(tmp_path / "again.safetensors")
    assert_scores(fasttext_app.load(tmp_path / "again.safetensors"), EXPECTED["models"][name])


@pytest.mark.parametrize("name", ["default", "thresholds", "regression"])
def test_a_pickled_model_keeps_its_scores_also_when_pickled_again(name):
    model = unpickled("models")[name]
    assert_scores(model, EXPECTED["models"][name])
    assert_scores(pickle.loads(pickle.dumps(model)), EXPECTED["models"][name])


@pytest.mark.parametrize("name", ["names", "numbers", "matrix"])
def test_a_pickled_classifier_keeps_its_classes_and_answers(name):
    expected = EXPECTED["estimators"][name]
    stored = unpickled("estimators")[name]
    for estimator in (stored, pickle.loads(pickle.dumps(stored))):
        assert estimator.classes_.tolist() == expected["classes"]
        assert estimator.predict(TEXTS).tolist() == expected["predict"]
        found = estimator.predict_proba(TEXTS)
        np.testing.assert_allclose(found, expected["probabilities"], atol=1e-5)
        assert estimator.get_params()["buckets"] == 200


def test_a_pickled_regressor_keeps_its_values():
    estimator = unpickled("estimators")["regressor"]
    expected = EXPECTED["estimators"]["regressor"]["predict"]
    np.testing.assert_allclose(estimator.predict(TEXTS), expected, atol=1e-5)
    assert estimator.get_params()["buckets"] == 200


@pytest.mark.parametrize("name", EXPECTED["compat"])
def test_a_pickled_fasttext_model_keeps_its_answers(name):
    model = unpickled("compat")[name]
    labels, probabilities = model.predict(TEXTS, k=2)
    assert labels == EXPECTED["compat"][name]["labels"]
    np.testing.assert_allclose(probabilities, EXPECTED["compat"][name]["probabilities"], atol=1e-5)
    assert model.is_quantized() == (name == "quantized")


def test_a_prepared_folder_of_several_labels_scores_as_its_text_does():
    model = stored_model("multi-label")
    from_text = model.evaluate(FOLDER / "valid.csv", **TAGS)
    from_folder = model.evaluate(FOLDER / "prepared/multi-label")
    assert from_folder.examples == 60
    assert from_folder.precision_at_k == pytest.approx(from_text.precision_at_k)
    assert from_folder.recall_at_k == pytest.approx(from_text.recall_at_k)


def test_a_prepared_folder_of_values_scores_as_its_text_does():
    model = stored_model("regression")
    from_text = model.evaluate(FOLDER / "valid.csv", label_column="value")
    assert model.evaluate(FOLDER / "prepared/regression").mae == pytest.approx(from_text.mae)


def assert_same_but_for_calibration(model, expected):
    """Calibration follows the release that ends the run. Under softmax it is one scale."""
    assert model.labels == expected["labels"]
    found, stored = model.probabilities(TEXTS), np.array(expected["probabilities"])
    np.testing.assert_array_equal(found.argmax(axis=1), stored.argmax(axis=1))
    if model.info()["settings"]["loss"] == "softmax":
        found, stored = (np.log(each / each[:, :1]).ravel() for each in (found, stored))
        scale = found @ stored / (stored @ stored)
        assert 0.5 < scale < 2
        np.testing.assert_allclose(found, scale * stored, atol=0.02)


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_an_interrupted_run_ends_as_it_would_have(name, tmp_path, monkeypatch):
    expected = EXPECTED["runs"][name]
    saved = shutil.copytree(FOLDER / "runs" / name, tmp_path / name)
    monkeypatch.chdir(FOLDER)
    reports = []
    for _ in range(2):  # The second time, from the checkpoint as this release rewrote it.
        model = fasttext_app.train(
            checkpoint=saved, progress=reports.append, **expected["settings"]
        )
        first_report = next(report.done for report in reports if report.epoch)
        assert first_report == expected["first_report"]
        np.testing.assert_allclose(model.embed(TEXTS)[:, :8], expected["vectors"], atol=2e-3)
        if "values" in expected:
            assert_scores(model, expected, tolerance=2e-3)
        else:
            assert_same_but_for_calibration(model, expected)


@pytest.mark.parametrize("name", EXPECTED["jobs"])
def test_a_half_done_scoring_job_ends_as_it_would_have(name, tmp_path):
    expected = EXPECTED["jobs"][name]
    inputs = shutil.copytree(FOLDER / "score/in", tmp_path / "in")
    out = shutil.copytree(FOLDER / "score" / name, tmp_path / "out")
    for shard in inputs.iterdir():  # Git keeps no times, and the job's record holds them.
        os.utime(shard, ns=(0, 0))
    _, written_at = json.loads((out / ".score/done/a.jsonl.json").read_text())["output"]
    os.utime(out / "a.jsonl", ns=(written_at, written_at))
    model = FOLDER / f"models/{expected['model']}.safetensors"
    fasttext_app.score(model, inputs, out, **expected["options"])
    rows = [json.loads(line) for line in (out / "b.jsonl").read_text().splitlines()]
    assert rows == [pytest.approx(row, abs=1e-5) for row in expected["rows"]]
    assert (out / "a.jsonl").stat().st_mtime_ns == written_at


def test_a_tuned_config_trains_with_its_settings():
    settings = tomllib.loads((FOLDER / "tuned.toml").read_text("utf-8"))
    reports = []
    model = fasttext_app.train(
        FOLDER / "train.csv", config=FOLDER / "tuned.toml", calibrate=False, progress=reports.append
    )
    assert reports[-1].epoch == settings["epochs"]
    assert model.evaluate(FOLDER / "valid.csv").precision_at_k > 0.7
