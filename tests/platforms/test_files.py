"""What differs on Windows. `make platform-check` runs these there, with only the slim package."""

import json
import subprocess
from subprocess import PIPE
from zipfile import ZipFile

import fsspec
import pytest

import fasttext_app
from fasttext_app import compat
from fasttext_app.native.memory import machine_bytes, usual_budget
from fasttext_app.storage.places import Place
from tests.helpers import APP, TEST, TRAIN

SHARDS = ["a.jsonl", "2024/05/b.jsonl"]
ROW = b'{"text": "my parcel is late"}\n'


@pytest.fixture
def saved(tmp_path):
    fasttext_app.train(TRAIN, calibrate=False).save(path := tmp_path / "model.safetensors")
    return path


def test_the_memory_budget_is_half_of_the_machines():
    assert 2**28 < machine_bytes() < 2**46
    assert usual_budget() <= machine_bytes() / 2


def test_a_model_is_saved_over_the_file_that_it_was_loaded_from(saved, tmp_path):
    model = fasttext_app.load(saved)
    model.save(saved)
    assert fasttext_app.load(saved).predict("late parcel") == model.predict("late parcel")

    compat.train_supervised(TRAIN, dim=8, verbose=0).save_model(path := tmp_path / "model.bin")
    classic = compat.load_model(path)
    classic.save_model(path)
    assert compat.load_model(path).test(TEST) == classic.test(TEST)


def test_scoring_on_a_store_keeps_forward_slashes(saved):
    store = fsspec.filesystem("memory")
    store.pipe({f"/slashes/in/{name}": ROW for name in SHARDS})
    store.pipe_file("/slashes/model", saved.read_bytes())
    for _ in range(2):  # The second finds the job complete.
        places = (f"memory://slashes/{name}" for name in ("model", "in", "out"))
        assert fasttext_app.score(*places).kept == len(SHARDS)
    names = store.find("/slashes/out")
    assert {f"/slashes/out/{name}" for name in SHARDS} < set(names)
    assert "\\" not in "".join(names)
    store.rm("/slashes", recursive=True)


@pytest.mark.parametrize("given", ["in", "in/**/*.jsonl", "in.zip"])
def test_scoring_mirrors_folders_on_a_disk(saved, tmp_path, given):
    with ZipFile(tmp_path / "in.zip", "w") as archive:
        for name in SHARDS:
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(ROW)
            archive.writestr(name, ROW)
    fasttext_app.score(saved, tmp_path / given, tmp_path / "out")
    for name in SHARDS:
        assert json.loads((tmp_path / "out" / name).read_bytes())["label"] == "delivery"
    assert Place.of(tmp_path / given).parent == Place.of((tmp_path / given).parent)


def test_a_closed_pipe_ends_prediction_quietly(saved, tmp_path):
    (many := tmp_path / "many.txt").write_bytes(TEST.read_bytes() * 500)
    command = [*APP, "predict", saved, many, "--quiet"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_redirected_input_is_not_overwritten(saved, tmp_path):
    (texts := tmp_path / "texts.tsv").write_bytes(b"late parcel\n")
    with texts.open("rb") as stream:
        command = [*APP, "predict", saved, "--out", texts]
        result = subprocess.run(command, stdin=stream, capture_output=True)
    assert b"is also an input" in result.stderr and texts.read_bytes() == b"late parcel\n"
