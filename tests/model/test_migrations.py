"""Only the newest version of the model file is written, and every older one opens as it was."""

import json

import numpy as np
import pytest
import safetensors

import fasttext_app
from fasttext_app.model import file
from tests.helpers import FIXTURES

RELEASED = sorted((FIXTURES / "release-0.1.0/models").glob("*.safetensors"))
TEXTS = ["My par\u00adcel is late", "I was charged twice", "Где моя посылка?"]


def description_of(path):
    with safetensors.safe_open(path, "numpy") as stored:
        return json.loads(stored.metadata()["fasttext_app"])


@pytest.mark.parametrize(
    "path", [*sorted(FIXTURES.glob("*.safetensors")), *RELEASED], ids=lambda path: path.stem
)
def test_an_old_model_is_saved_as_the_newest_version_and_answers_the_same(
    path, model_file, tmp_path
):
    old = fasttext_app.load(path)
    old.save(tmp_path / "new")
    saved, new = description_of(tmp_path / "new"), fasttext_app.load(tmp_path / "new")
    assert saved["version"] == 5 and saved.keys() == description_of(model_file).keys()
    assert not saved["abstains"] and not saved["features"]["hide_rare_words"]
    assert new.info() | {"file": None} == old.info() | {"file": None}
    assert new.predict(TEXTS) == old.predict(TEXTS)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_fingerprint_is_the_one_that_old_checkpoints_hold(path):
    assert file.fingerprint(file.load(path)) == description_of(path)["checksum"]


def test_a_stored_version_5_model_keeps_its_scores_and_abstains():
    expected = json.loads((FIXTURES / "model-v5/expected.json").read_text("utf-8"))
    model, texts = fasttext_app.load(FIXTURES / "model-v5/model.safetensors"), expected["texts"]
    np.testing.assert_allclose(model.probabilities(texts), expected["probabilities"], atol=1e-5)
    assert [each.labels for each in model.predict(texts)] == expected["labels"]
    assert model.info()["task"] == "optional_label"
    assert [bool(each.labels) for each in model.predict(texts[2:4], threshold=0)] == [True, False]


def test_a_stored_version_5_model_keeps_its_card_and_its_rule():
    expected = json.loads((FIXTURES / "model-v5/card.json").read_text("utf-8"))
    model = fasttext_app.load(FIXTURES / "model-v5/card.safetensors")
    assert model.info()["card"].items() >= expected["card"].items()
    assert model.predict_table(expected["texts"])["label"].to_pylist() == expected["labels"]
    drift = model.evaluate(expected["texts"])
    assert [drift.sureness.held_out, drift.known_words.held_out] == expected["held_out_means"]
