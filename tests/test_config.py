import tomllib
from dataclasses import replace

import numpy as np
import pytest

from fasttext_app import UserError
from fasttext_app.config import NAMES, RECIPES, Config
from tests.helpers import ROOT


def test_a_flag_beats_the_file_which_beats_the_defaults(tmp_path):
    (tmp_path / "c.toml").write_text('\ufeffdim = 4\nepochs = 3\nchar_ngrams = "3-4"\n', "utf-8")
    config = Config.load(tmp_path / "c.toml", dim=16, epochs=None)
    assert (config.training.dim, config.training.epochs, config.training.seed) == (16, 3, 0)
    assert config.features.char_ngrams == (3, 4)


def test_the_default_file_spells_out_the_defaults():
    path = RECIPES / "default.toml"
    assert replace(Config.load(path), given=frozenset()) == Config.load()
    assert set(NAMES) - set(tomllib.loads(path.read_text())) == {
        "device",
        "engine",
        "threads",
        "tokenizer_model",
        *("memory", "steps", "seconds", "checkpoint_seconds", "merge_every"),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [("epoch = 3", "c.toml: 'epoch' is not a setting. Did you mean 'epochs'"), ("dim =", "line 1")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "c.toml").write_text(content + "\n")
    with pytest.raises(UserError, match=message):
        Config.load(tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dim", 0),
        ("dim", 2.5),
        ("dim", True),
        ("epochs", -1),
        ("lr", 0),
        ("lr", float("nan")),
        ("loss", "hinged"),
        ("bias", 1),
        ("char_ngrams", "5-2"),
        ("char_ngrams", "0-3"),
        ("buckets", 2**40),
        ("threads", 0),
    ],
)
def test_impossible_settings_are_refused(name, value):
    with pytest.raises(UserError, match=f"{name} must be"):
        Config.load(**{name: value})


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("value", [b"1", {}, np.array([1, 2]), 1j], ids=lambda x: type(x).__name__)
def test_a_wrong_type_is_a_type_error_that_names_the_setting(name, value):
    with pytest.raises(TypeError, match=f"^{name} must be") as caught:
        Config.load(**{name: value})
    assert isinstance(caught.value, UserError)


@pytest.mark.parametrize(
    ("settings", "wrong_type"),
    [
        *(({name: value}, True) for name, value in (("dim", "8"), ("lr", True), ("bias", "no"))),
        *(({name: value}, False) for name, value in (("dim", 0), ("loss", "x"), ("memory", 4))),
    ],
)
def test_a_wrong_value_is_not_a_wrong_type(settings, wrong_type):
    with pytest.raises(UserError) as caught:
        Config.load(**settings)
    assert isinstance(caught.value, TypeError) == wrong_type


def test_numpy_scalars_are_plain_values():
    given = {"dim": np.int8(8), "lr": np.float32(2), "bias": np.False_, "char_ngrams": np.int64(3)}
    assert (
        Config.load(**given).to_toml() == 'char_ngrams = "3-3"\ndim = 8\nbias = false\nlr = 2.0\n'
    )


@pytest.mark.parametrize("name", ["default", "fasttext", "langid", "sentencepiece", "two-tables"])
def test_a_recipe_is_found_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()  # A folder of that name, such as a clone of fastText, is no config.
    expected = Config.load(RECIPES / f"{name}.toml")
    assert expected.given and f"| `{name}` |" in (ROOT / "docs/settings.md").read_text("utf-8")
    for spelling in (name, ROOT / f"configs/{name}.toml"):
        assert Config.load(spelling) == expected


@pytest.mark.parametrize("path", ["langid", "configs/langid.toml"])
def test_a_file_beats_a_recipe(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").mkdir()
    (tmp_path / path).write_text("dim = 3")
    assert Config.load(path).given == {"dim"}


@pytest.mark.parametrize(
    "name", ["langids", "", "langid.toml", "mine/langid", "configs/langid.toml"]
)
def test_an_unknown_name_lists_the_recipes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="default, fasttext, langid, sentencepiece, two-tables"):
        Config.load(name)
