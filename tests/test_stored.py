"""What users stored must open, and score the same, in every later release. Never edit a fixture."""

import io
import json
import os
import pickle
import shutil

import numpy as np
import pytest

import fasttext_app
from tests.helpers import FIXTURES, change_defaults, classifier_of

EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))
IMPORTED = json.loads((FIXTURES / "imported.json").read_text("utf-8"))
COMPRESSED = json.loads((FIXTURES / "compressed.json").read_text("utf-8"))
RUNS = json.loads((FIXTURES / "runs-v1/expected.json").read_text("utf-8"))
PICKLED = json.loads((FIXTURES / "pickled.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED["probabilities"])
def test_a_stored_model_gives_its_stored_scores(name):
    model = fasttext_app.load(FIXTURES / name, verify=True)
    found = model.probabilities(EXPECTED["texts"])
    np.testing.assert_allclose(found, EXPECTED["probabilities"][name], atol=1e-5)


@pytest.mark.parametrize("name", IMPORTED["probabilities"])
def test_a_stored_import_gives_fasttexts_scores(name):
    found = fasttext_app.load(FIXTURES / name, verify=True).probabilities(IMPORTED["texts"])
    np.testing.assert_allclose(found, IMPORTED["probabilities"][name], atol=2e-5)


def test_a_stored_compressed_model_gives_its_stored_scores():
    model = fasttext_app.load(FIXTURES / "compressed-v3.safetensors", verify=True)
    found = model.probabilities(COMPRESSED["texts"])
    np.testing.assert_allclose(found, COMPRESSED["probabilities"], atol=1e-5)


def test_a_stored_folder_and_config_train():
    model = fasttext_app.train(FIXTURES / "prepared-v1", config=FIXTURES / "config-v1.toml")
    assert model.predict("My parcel is late").labels == ["delivery"]
    stored = fasttext_app.load(FIXTURES / "model-v1.safetensors")
    assert stored.evaluate(FIXTURES / "prepared-v1").precision_at_k == 1


def test_a_stored_folder_of_soft_targets_teaches_its_probabilities():
    # So few rows would have their probabilities shrunk by calibration.
    settings = {"margin": False, "epochs": 100, "lr": 0.5, "calibrate": False}
    model = fasttext_app.train(FIXTURES / "prepared-soft-v3", **settings)
    assert model.labels == ["delivery", "billing"]
    found = model.probabilities(["charged twice", "parcel late", "wrong address"])
    np.testing.assert_allclose(found[:, 0], [0.25, 1, 0.875], atol=0.04)


def test_a_stored_calibration_still_chooses_labels():
    model = fasttext_app.load(FIXTURES / "calibrated-v2.safetensors", verify=True)
    assert sorted(model.predict("green car").labels) == ["car", "green"]
    assert len(model.predict("green car", precision=0.9).labels) == 1


def test_a_stored_scoring_job_carries_on(tmp_path):
    job = shutil.copytree(FIXTURES / "score-v1", tmp_path / "job")
    for shard in (job / "in").iterdir():
        os.utime(shard, ns=(0, 0))
    (job / "out/a.jsonl").write_text("complete")
    model = FIXTURES / "model-v1.safetensors"
    counts = fasttext_app.score(model, job / "in", job / "out", label="delivery", keep_top=0.5)
    assert counts.kept + counts.dropped == 4 and (job / "out/b.jsonl").exists()
    assert (job / "out/a.jsonl").read_text() == "complete"


def test_a_stored_scoring_job_by_line_carries_on(tmp_path):
    job = shutil.copytree(FIXTURES / "score-v2", tmp_path / "job")
    for shard in job.glob("*/*.jsonl"):
        os.utime(shard, ns=(0, 0))
    paths = FIXTURES / "model-v1.safetensors", job / "in", job / "out"
    counts = fasttext_app.score(*paths, label="delivery", keep_top=0.5, by_line=True)
    assert (counts.kept, counts.dropped) == (2, 2) and not (job / "out/a.jsonl").stat().st_mtime
    assert json.loads((job / "out/b.jsonl").read_text())["text"] == "my parcel is late"


def test_a_stored_scoring_job_keeps_to_its_last_label(tmp_path):
    job = shutil.copytree(FIXTURES / "score-v1", tmp_path / "job")
    for shard in (job / "in").iterdir():
        os.utime(shard, ns=(0, 0))
    paths = FIXTURES / "model-v1.safetensors", job / "in"
    labels = sorted(fasttext_app.load(paths[0]).labels, key="delivery".__eq__)
    with pytest.raises(fasttext_app.UserError, match="another `label`"):
        fasttext_app.score(*paths, job / "out", label=labels[::-1], keep_top=0.5)
    with pytest.raises(fasttext_app.UserError, match=r"another `label` \(delivery\)"):
        fasttext_app.score(*paths, job / "out", label=labels, keep_top=0.5)
    fasttext_app.score(*paths, job / "out", label="delivery", keep_top=0.5)
    assert (job / "out/b.jsonl").exists()


def test_a_stored_scoring_job_may_have_a_field_that_would_now_clash(tmp_path):
    job = shutil.copytree(FIXTURES / "score-v1", tmp_path / "job")
    (job / "in/b.jsonl").write_text('{"text": "my parcel is late", "Label": 1}'.ljust(50))
    for shard in (job / "in").iterdir():
        os.utime(shard, ns=(0, 0))
    model = FIXTURES / "model-v1.safetensors"
    fasttext_app.score(model, job / "in", job / "out", label="delivery", keep_top=0.5)
    assert (job / "out/b.jsonl").exists()


def test_a_stored_checkpoint_carries_on(tmp_path):
    saved, reports = shutil.copytree(FIXTURES / "checkpoint-v1", tmp_path / "saved"), []
    folder, settings = FIXTURES / "prepared-v1", {"valid": FIXTURES / "prepared-v1", "threads": 1}
    settings["calibrate"] = False
    model = fasttext_app.train(folder, checkpoint=saved, progress=reports.append, **settings)
    assert reports[0].epoch == 3
    expected = json.loads((FIXTURES / "checkpoint-v1.json").read_text("utf-8"))["probabilities"]
    np.testing.assert_allclose(model.probabilities(EXPECTED["texts"]), expected, atol=1e-3)


def test_a_stored_folder_with_statistics_streams():
    model = fasttext_app.train(FIXTURES / "prepared-counted-v1", memory="1MB")
    assert model.evaluate(FIXTURES / "prepared-counted-v1").precision_at_k == 1


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_ends_as_it_would_have_under_other_defaults(name, tmp_path, monkeypatch):
    saved, reports = shutil.copytree(FIXTURES / "runs-v1" / name, tmp_path / name), []
    settings = RUNS[name]["settings"] | {"checkpoint": saved, "progress": reports.append}
    if "init" in settings:
        settings["init"] = FIXTURES / settings["init"]
    change_defaults(monkeypatch)
    for _ in range(2):  # The second time, from the checkpoint as this release rewrote it.
        model = fasttext_app.train(FIXTURES / "runs-v1/train.txt", **settings)
        found = model.probabilities(EXPECTED["texts"])
        np.testing.assert_allclose(found, RUNS[name]["probabilities"], atol=1e-3)
    assert reports[0].done == RUNS[name]["first_report"]


def test_stored_pickles_give_their_stored_scores():
    model, estimator = (
        pickle.loads((FIXTURES / f"{name}-v2.pickle").read_bytes())
        for name in ("model", "estimator")
    )
    texts = EXPECTED["texts"]
    np.testing.assert_allclose(model.probabilities(texts), PICKLED["model"], atol=1e-5)
    np.testing.assert_allclose(estimator.predict_proba(texts), PICKLED["estimator"], atol=1e-5)
    assert estimator.classes_.tolist() == PICKLED["classes"]


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.startswith("numpy") or name == "_FastText"
        return super().find_class(module, name)


def test_stored_fasttext_pickles_give_their_stored_scores_and_pickle_again():
    expected = json.loads((FIXTURES / "compat-pickled.json").read_text("utf-8"))
    stored, texts = pickle.loads((FIXTURES / "compat-v1.pickle").read_bytes()), expected["texts"]
    for models in (stored, PublicUnpickler(io.BytesIO(pickle.dumps(stored))).load()):
        for name, wanted in expected["models"].items():
            labels, probabilities = models[name].predict(texts, k=2)
            assert labels == wanted["labels"]
            found, vector = np.hstack(probabilities), models[name].get_sentence_vector(texts[0])
            np.testing.assert_allclose(found, np.hstack(wanted["probabilities"]), atol=1e-5)
            np.testing.assert_allclose(vector, wanted["vector"], rtol=1e-6, atol=1e-5)
        assert models["quantized"].is_quantized() and models["trained"].lr == 0.7
        assert models["trained"].get_line("@unknown parcel") == (["parcel", "</s>"], [])


def test_a_stored_model_keeps_its_columns_task_width_and_invisible_characters():
    folder = FIXTURES / "columns-v4"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    model = fasttext_app.load(folder / "model-v4.safetensors", verify=True)
    found = model.probabilities(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-5)
    np.testing.assert_array_equal(found[0], model.probabilities("My parcel is late"))
    assert model.info()["text_columns"] == ["subject", "body"] and model.embed("x").shape == (100,)
    assert classifier_of(model).task.name == "multi_label"
    assert model.evaluate(folder / "train.csv") == model.evaluate(folder / "prepared-v2")


def test_a_stored_regression_and_its_folder_keep_their_values():
    folder = FIXTURES / "targets-v4"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    stored = fasttext_app.load(folder / "regression.safetensors")
    found = [each.value for each in stored.predict(expected["texts"])]
    assert found == pytest.approx(expected["values"], abs=1e-4)
    assert stored.evaluate(folder / "prepared").mae == pytest.approx(expected["mae"], abs=1e-4)
    assert fasttext_app.train(folder / "prepared").evaluate(folder / "prepared").pearson > 0.95


def test_a_stored_model_keeps_its_calibration_and_may_give_no_label():
    folder = FIXTURES / "targets-v4"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    stored, texts = fasttext_app.load(folder / "optional.safetensors"), expected["texts"]
    np.testing.assert_allclose(stored.probabilities(texts), expected["probabilities"], atol=1e-5)
    assert [each.labels for each in stored.predict(texts)] == [["good"], ["bad"], []]


def test_a_stored_version_2_folder_and_checkpoint_carry_on(tmp_path, monkeypatch):
    folder, reports = shutil.copytree(FIXTURES / "columns-v4", tmp_path / "copy"), []
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    settings = expected["settings"] | {"checkpoint": folder / "checkpoint-v2"}
    change_defaults(monkeypatch)
    model = fasttext_app.train(folder / "prepared-v2", progress=reports.append, **settings)
    assert reports[0].epoch == 3 and model.info()["text_columns"] == ["subject", "body"]
    # Calibration follows the release that ends the run, so the vectors are compared.
    whole = fasttext_app.load(folder / "model-v4.safetensors")
    found, wanted = (each.embed(expected["texts"]) for each in (model, whole))
    np.testing.assert_allclose(found, wanted, atol=1e-3)
