import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import fasttext_app
from fasttext_app import UserError
from tests.helpers import classifier_of


def rewritten(source, target, arrays=lambda _: {}, **changes):
    with safetensors.safe_open(source, "numpy") as file:
        description = json.loads(file.metadata()["fasttext_app"]) | changes
    stored = safetensors.numpy.load_file(source)
    metadata = {"fasttext_app": json.dumps(description)}
    safetensors.numpy.save_file(stored | arrays(stored), target, metadata)
    return target


def test_a_loaded_model_is_mapped_and_pickles_without_its_file(model, model_file, tmp_path):
    loaded = fasttext_app.load(shutil.copy(model_file, tmp_path / "model"))
    table = classifier_of(loaded).tables[0]
    assert not table.flags.owndata and not table.flags.writeable
    pickled = pickle.dumps(loaded)
    (tmp_path / "model").unlink()
    assert pickle.loads(pickled).predict("my card", k=3) == model.predict("my card", k=3)


def test_a_model_can_be_saved_over_its_own_file(model_file, tmp_path):
    fasttext_app.load(shutil.copy(model_file, tmp_path / "model")).save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == model_file.read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:100],
        lambda content: content[:-1],
        lambda content: b"__label__a some text\n" * 10,
        lambda content: safetensors.numpy.save({"weight": np.zeros(3)}),
    ],
)
def test_a_cut_or_foreign_file_is_named(model_file, tmp_path, damage):
    (tmp_path / "bad").write_bytes(damage(model_file.read_bytes()))
    with pytest.raises(UserError, match="bad is not a fasttext-app model"):
        fasttext_app.load(tmp_path / "bad")


@pytest.mark.parametrize(
    "changes",
    [
        {"arrays": lambda stored: {"row_ids": stored["row_ids"] + 10**7}},
        {"arrays": lambda stored: {"row_ids": -stored["row_ids"]}},
        {"arrays": lambda stored: {"table.0": stored["table.0"][:-1]}},
        {"arrays": lambda stored: {"idf": stored["idf"][:5]}},
        {"arrays": lambda stored: {"output": stored["output"].astype(np.float16)}},
        {"arrays": lambda stored: {"vocabulary": np.frombuffer(b"\xff\n", np.uint8)}},
        {"labels": ["only"]},
        {"features": {"buckets": 0}},
        {"training": None},
        {
            "training": {"dim": 8, "loss": "hs"},
            "arrays": lambda _: {"label_counts": np.ones(2, "i8")},
        },
        {"label_prefix": 5},
        {"label_prefix": "\ud800"},
        {"rare_idf": 10**400},
        {"rare_idf": float("nan")},
        {"arrays": lambda stored: {"label_countz": stored["label_counts"]}},
    ],
)
def test_inconsistent_contents_never_reach_a_kernel(model_file, tmp_path, changes):
    with pytest.raises(UserError, match=r"bad .* is damaged"):
        fasttext_app.load(rewritten(model_file, tmp_path / "bad", **changes), verify=False)


def test_a_changed_weight_is_noticed_unless_that_is_turned_off(model_file, tmp_path):
    changed = rewritten(model_file, tmp_path / "m", lambda stored: {"bias": stored["bias"] + 1})
    with pytest.raises(UserError, match="checksum"):
        fasttext_app.load(changed)
    assert fasttext_app.load(changed, verify=False).predict("my card").labels


def test_a_newer_format_asks_for_an_upgrade(model_file, tmp_path):
    with pytest.raises(UserError, match="Upgrade"):
        fasttext_app.load(rewritten(model_file, tmp_path / "m", version=99))
