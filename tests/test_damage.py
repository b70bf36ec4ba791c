"""Damage that users have met, on every path. `tests/fuzz` has the random kind."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import UserError, compat
from fasttext_app.cli import app
from fasttext_app.model import container, file
from fasttext_app.model.tables import largest_cell
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of

READING = [
    ["predict", "MODEL", TEST],
    ["evaluate", "MODEL", TEST],
    ["explain", "MODEL", "--text", "late parcel"],
    ["embed", "MODEL", TEST, "--out", "out.npy"],
    ["export", "MODEL", "--out", "out.safetensors"],
    ["compress", "MODEL", "--out", "out.safetensors"],
    ["info", "MODEL"],
]
ALWAYS_VERIFYING = [
    ["train", TRAIN, "--init", "MODEL", "--out", "out.safetensors"],
    ["prepare", TRAIN, "--like", "MODEL", "--out", "out"],
    ["classic", "predict", "MODEL", TEST],
    ["score", "MODEL", FIXTURES / "score-v1/in", "--out", "out"],
]


def invoke(words, model):
    arguments = [str(model if word == "MODEL" else word) for word in words]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("words", READING + ALWAYS_VERIFYING, ids=lambda words: words[0])
def test_every_command_verifies_its_model(words, tmp_path, monkeypatch):
    content = bytearray((FIXTURES / "model-v1.safetensors").read_bytes())
    content[content.index(file.load(FIXTURES / "model-v1.safetensors").head.bias.tobytes())] ^= 1
    monkeypatch.chdir(tmp_path)
    Path("bad").write_bytes(content)
    with pytest.raises(UserError, match=r"bad .* fails its checksum"):
        invoke(words, "bad")
    assert not list(tmp_path.glob("out*"))
    if words in READING:
        assert invoke([*words, "--no-verify"], "bad").exit_code == 0


def test_the_server_verifies_its_model(model_file, tmp_path, monkeypatch):
    content, served = model_file.read_bytes(), []
    (tmp_path / "bad").write_bytes(content.replace(b"delivery", b"delivers", 1))
    monkeypatch.setattr("fasttext_app.serving.server.run", lambda model, *_: served.append(model))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(UserError, match="fails its checksum"):
        invoke(["serve", "MODEL"], tmp_path / "bad")
    invoke(["serve", "MODEL", "--no-verify"], tmp_path / "bad")
    assert "delivers" in served[0].labels


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="it reads Linux's page counts")
def test_verifying_leaves_the_file_out_of_memory(tmp_path):
    container.write(tmp_path / "large", "key", {"version": 1}, {"cells": np.ones(2**23, "f4")})
    _, arrays = container.mapped(tmp_path / "large", "key", 1)
    report = Path("/proc/self/smaps").read_text().partition(str(tmp_path / "large"))[2]
    assert int(re.search(r"Rss:\s*(\d+)", report)[1]) < arrays["cells"].nbytes / 1024 / 8


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("cell", [0.0, -3.5, 6e4, -np.inf, np.nan])
def test_the_largest_cell_is_numpys(dtype, cell):
    table = np.random.default_rng(0).normal(size=(37, 5)).astype(dtype)
    table[-1, -1] = cell
    np.testing.assert_equal(largest_cell(table), np.abs(table).max())


@pytest.fixture(scope="module", params=["softmax", "ova", "hs"])
def classic(request, tmp_path_factory):
    """A `.bin` whose table is too narrow to fold, and where that table starts."""
    path = tmp_path_factory.mktemp("classic") / "sound.bin"
    model = compat.train_supervised(TRAIN, dim=4, loss=request.param, verbose=0)
    model.save_model(path)
    return path, path.read_bytes().index(model.get_input_matrix().tobytes())


@pytest.mark.parametrize("cells", [b"\xff" * 64, np.full(16, 3e38, "f4").tobytes()])
def test_fasttexts_weights_are_checked(classic, cells, tmp_path):
    content, (sound, at) = classic[0].read_bytes(), classic
    (bad := tmp_path / "bad.bin").write_bytes(content[:at] + cells + content[at + len(cells) :])
    for load in (fasttext_app.load, compat.load_model):
        load(sound)
        with pytest.raises(UserError, match=r"bad.bin is a damaged .* not a number"):
            load(bad)
    with pytest.raises(UserError, match=r"bad.bin is damaged: .* not finite"):
        fasttext_app.load(bad, verify=False).predict(["late parcel"])


def test_a_score_that_is_not_finite_is_an_error_on_every_path(classic, tmp_path):
    """The first release gave such a table a sound checksum when it exported it."""
    sound, path = classifier_of(fasttext_app.load(classic[0])), tmp_path / "bad.safetensors"
    file.save(replace(sound, tables=(np.full_like(sound.tables[0], np.nan),)), path)
    (tmp_path / "in.jsonl").write_text('{"text": "late parcel"}\n')
    model, theirs = fasttext_app.load(path), compat.load_model(path)
    attempts = [
        lambda: model.predict("late parcel"),
        lambda: model.predict("late parcel", threshold=0.5),
        lambda: model.predict(["late parcel"], label="bug"),
        lambda: model.probabilities("late parcel"),
        lambda: model.embed("late parcel"),
        lambda: model.evaluate(TEST),
        lambda: model.export(tmp_path / "out.bin"),
        lambda: model.compress(),
        lambda: theirs.predict("late parcel"),
        lambda: theirs.test(TEST),
        lambda: theirs.get_word_vector("parcel"),
        lambda: fasttext_app.train(TRAIN, init=path),
        lambda: fasttext_app.score(path, tmp_path / "in.jsonl", tmp_path / "out", label="bug"),
    ]
    if sound.training.loss != "hs":
        attempts.append(lambda: model.explain("late parcel", "bug"))
        attempts.append(lambda: invoke(["explain", "MODEL", "--label", "bug"], path))
    for attempt in attempts:
        with pytest.raises(UserError, match=r"bad.safetensors is damaged: .* not finite"):
            attempt()


@pytest.mark.parametrize(
    ("old", "new"), [('"buckets": 2097152', '"buckets": 2097153'), ('"checksum"', '"checksun"')]
)
def test_a_changed_manifest_is_noticed(prepared, old, new):
    manifest = prepared / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(UserError, match=r"manifest.json is damaged: it has changed"):
        fasttext_app.train(prepared)


def test_a_manifest_may_be_laid_out_again(prepared):
    manifest = prepared / "manifest.json"
    manifest.write_text(json.dumps(dict(reversed(json.loads(manifest.read_text()).items()))))
    assert fasttext_app.train(prepared).labels


def test_deep_nesting_is_damage(tmp_path):
    deep, folder = "[" * 100_000, shutil.copytree(FIXTURES / "prepared-v1", tmp_path / "folder")
    (folder / "manifest.json").write_text(deep)
    (tmp_path / "deep.toml").write_text(f"dim = {deep}")
    safetensors.numpy.save_file({}, tmp_path / "model", {"fasttext_app": deep})
    with pytest.raises(UserError, match=r"manifest.json is damaged"):
        fasttext_app.train(folder)
    with pytest.raises(UserError, match=r"deep.toml is not valid"):
        fasttext_app.train(TRAIN, config=tmp_path / "deep.toml")
    with pytest.raises(UserError, match=r"model is not .* damaged"):
        fasttext_app.load(tmp_path / "model")
