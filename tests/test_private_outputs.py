"""An output is no more open than its most private data file."""

import os
import shlex
import shutil
import stat
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import compat
from fasttext_app.cli import app
from tests.helpers import TEST, TRAIN, succeeds

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes.")


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch, model_file):
    """An open and a private copy of each input, under the usual umask."""
    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text('{"text": "late parcel"}\n')
    for source, name in ((TRAIN, "txt"), (model_file, "safetensors"), ("rows.jsonl", "jsonl")):
        shutil.copyfile(source, Path(f"open.{name}")).chmod(0o644)
        shutil.copyfile(source, Path(f"private.{name}")).chmod(0o600)
    shutil.copyfile(TEST, Path("held.txt")).chmod(0o600)
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def modes_written_by(command):
    """The modes of the files that it leaves in `out`."""
    CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    return {mode_of(path) for path in Path("out").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "train open.txt private.txt --out out/m --checkpoint out/saved --log-dir out/log",
        "train open.txt --valid held.txt --out out/m --report out/report.html",
        "train open.txt --init private.safetensors --out out/m",
        "tune priv*.txt --seconds 1 --out out/m",
        "prepare private.txt --out out/prepared",
        "evaluate open.safetensors private.txt --report out/report.html",
        "predict open.safetensors private.txt --out out/labels.csv",
        "embed open.safetensors private.txt --out out/vectors.npy",
        "score open.safetensors private.jsonl --out out/scored",
        "compress private.safetensors --out out/m",
        "compress open.safetensors --valid held.txt --out out/m",
        "export private.safetensors --out out/m.safetensors",
        "export private.safetensors --out out/m.onnx",
        "export private.safetensors --out out/m.vec",
        "classic supervised -input private.txt -output out/m -thread 1 -saveOutput",
    ],
)
def test_every_output_of_a_private_file_is_private(command):
    assert modes_written_by(command) == {0o600}


def test_open_data_gives_the_usual_mode_whatever_the_settings_file_has():
    Path("settings.toml").touch(0o600)
    assert modes_written_by("train open.txt --config settings.toml --out out/m") == {0o644}


def test_python_remembers_until_it_saves():
    model = fasttext_app.train("private.txt", calibrate=False)
    Path("private.txt").unlink()
    model.save("saved")
    model.compress().save("small")
    fasttext_app.load("saved").save("again")
    assert {mode_of(name) for name in ("saved", "small", "again")} == {0o600}


def test_python_counts_the_validation_data_of_compress(model):
    model.compress(valid="held.txt").save("small")
    assert mode_of("small") == 0o600


def test_texts_in_memory_are_not_taken_for_files():
    texts = ["held.txt", "*", "my parcel is late", "the app crashes"] * 9
    model = fasttext_app.train("open.txt", teacher="open.safetensors", unlabelled=texts)
    model.save("m")
    assert mode_of("m") == 0o644


def test_a_prepared_folder_passes_its_privacy_on():
    fasttext_app.prepare("private.txt", out="prepared")
    fasttext_app.train("prepared", calibrate=False).save("m")
    assert (mode_of("prepared"), mode_of("m")) == (0o700, 0o600)


def test_fasttexts_interface_remembers_too():
    model = compat.train_supervised("private.txt", thread=1, dim=4)
    model.save_model("m.bin")
    model.save_model("m.safetensors")
    compat.load_model("m.bin").save_model("again.bin")
    fasttext_app.load("m.bin").export("exported.bin")
    modes_written_by("classic quantize -output m")
    names = "m.bin", "m.safetensors", "again.bin", "exported.bin", "m.ftz"
    assert {mode_of(name) for name in names} == {0o600}


@pytest.mark.parametrize(
    ("source", "replaced", "expected"),
    [(0o640, None, 0o640), (0o600, 0o644, 0o600), (0o644, 0o640, 0o640), (0o640, 0o600, 0o600)],
)
def test_neither_the_source_nor_the_replaced_file_is_less_open(source, replaced, expected):
    Path("private.safetensors").chmod(source)
    if replaced:
        Path("m").touch(replaced)
    fasttext_app.load("private.safetensors").save("m")
    assert mode_of("m") == expected


def test_only_a_group_that_may_read_all_the_data_may_read_the_output():
    if os.geteuid():
        pytest.skip("Only root may give a file to any group.")
    for name, group in (("private.txt", 1234), ("held.txt", 4321)):
        os.chown(name, -1, group)
        Path(name).chmod(0o640)
    assert modes_written_by("predict open.safetensors private.txt --out out/a") == {0o640}
    assert Path("out/a").stat().st_gid == 1234
    assert modes_written_by("predict open.safetensors private.txt held.txt --out out/a") == {0o600}


def test_a_private_folder_counts_whatever_its_files_have():
    Path("folder").mkdir(0o700)
    shutil.copy("open.txt", "folder")
    assert modes_written_by("predict open.safetensors folder --out out/a") == {0o600}


def test_standard_input_counts_only_when_it_is_a_file():
    with Path("private.txt").open() as file:
        succeeds("predict", "open.safetensors", "--out", "a", stdin=file)
    succeeds("predict", "open.safetensors", "--out", "b", input="late parcel")
    assert (mode_of("a"), mode_of("b")) == (0o600, 0o644)
