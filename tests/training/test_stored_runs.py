"""Stored checkpoints: of the newest version, and of taught runs that cannot be made again."""

import json
import shutil

import numpy as np
import pytest

import fasttext_app
from tests.helpers import FIXTURES

DATA = FIXTURES / "release-0.1.0"
RELEASED = json.loads((DATA / "expected.json").read_text("utf-8"))
TEXTS = RELEASED["texts"]
TAUGHT = {
    "pool": {"unlabelled": ["where is my parcel now", "the card was charged again"]},
    "share": {"valid": 0.2},
}


def test_a_version_3_checkpoint_ends_as_an_unbroken_run_did(tmp_path, monkeypatch):
    expected = json.loads((FIXTURES / "checkpoint-v3/expected.json").read_text("utf-8"))
    saved = shutil.copytree(FIXTURES / "checkpoint-v3/run", tmp_path / "run")
    monkeypatch.chdir(DATA)
    reports = []
    model = fasttext_app.train(checkpoint=saved, progress=reports.append, **expected["settings"])
    assert reports[0].epoch == 3
    np.testing.assert_allclose(model.probabilities(TEXTS), expected["probabilities"], atol=2e-3)


@pytest.mark.parametrize("name", TAUGHT)
def test_a_taught_run_of_version_2_finishes_and_another_run_is_refused(name, tmp_path, monkeypatch):
    saved = shutil.copytree(FIXTURES / "taught-runs-v2" / name, tmp_path / name)
    monkeypatch.chdir(DATA)
    settings = RELEASED["runs"]["teacher"]["settings"] | TAUGHT[name]
    with pytest.raises(fasttext_app.UserError, match=r"another run.*lr"):
        fasttext_app.train(checkpoint=saved, lr=0.123, **settings)
    released = (saved / "checkpoint.safetensors").read_bytes()
    first, again = (fasttext_app.train(checkpoint=saved, **settings) for _ in range(2))
    assert (saved / "earlier-checkpoint.safetensors").read_bytes() == released
    assert first.evaluate(settings["data"]).precision_at_k > 0.9
    np.testing.assert_array_equal(first.probabilities(TEXTS), again.probabilities(TEXTS))
