"""An output replaces only a file of its own kind."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import UserError, compat
from fasttext_app.cli import app
from tests.helpers import TRAIN

DATA_SETS = {
    "labelled.csv": b"text,label\nlate parcel,delivery\n",
    "values.csv": b"text,value\nlate parcel,0.5\n",
    "packed.csv.gz": gzip.compress(b"text,label\nlate parcel,delivery\n"),
    "broken.csv.gz": b"\x1f\x8b",
    "binary.tsv": b"great\t1\nawful\t0\n",
    "soft.tsv": b"late parcel\t0.5\n",
    "lines.txt": b"__label__delivery late parcel\n",
    "labels.txt": b"0\n1\n",
    "rows.jsonl": b'{"text": "late parcel", "labels": ["delivery"]}\n',
    "page.html": b"<!doctype html><title>Mine</title>",
}


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch, model_file):
    monkeypatch.chdir(tmp_path)
    shutil.copy(TRAIN, "data.txt")
    shutil.copy(model_file, "model")
    Path("texts.csv").write_text('id,text\n1,\n2,late parcel\n"3\n4",app crash\n')


def run(command):
    assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0


def assert_kept(name, command):
    content = Path(name).read_bytes()
    with pytest.raises(UserError, match=f"{name} is not .*would be lost"):
        run(command)
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize("name", DATA_SETS)
@pytest.mark.parametrize(
    "command",
    [
        "train data.txt --out",
        "tune data.txt --out",
        "tune data.txt --out new --config-out",
        "compress model --out",
        "train data.txt --valid 0.1 --out new --report",
        "evaluate model data.txt --report",
        "predict model texts.csv --out",
    ],
)
def test_a_slipped_glob_destroys_no_data_set(command, name):
    Path(name).write_bytes(DATA_SETS[name])
    assert_kept(name, f"{command} {name}")


def test_other_binary_files_are_kept():
    safetensors.numpy.save_file({"weight": np.zeros(3)}, "other.safetensors")
    pq.write_table(pa.table({"text": ["a"], "label": ["b"]}), "data.parquet")
    np.save("targets.npy", np.arange(3))
    shutil.copy("model", "ours.safetensors")
    assert_kept("other.safetensors", "export model --out other.safetensors")
    assert_kept("ours.safetensors", "predict model texts.csv --out ours.safetensors")
    assert_kept("data.parquet", "predict model texts.csv --out data.parquet")
    assert_kept("data.parquet", "embed model texts.csv --out data.parquet")
    assert_kept("targets.npy", "embed model texts.csv --out targets.npy")
    for name in ("other.bin", "other.onnx", "other.vec"):
        shutil.copy("other.safetensors", name)
    assert_kept("other.onnx", "export model --out other.onnx")
    assert_kept("other.vec", "export model --out other.vec")
    assert_kept("other.bin", "classic supervised -input data.txt -output other")


def test_python_keeps_them_too(model):
    with pytest.raises(UserError, match="is not a fasttext-app model"):
        model.save("texts.csv")
    with pytest.raises(UserError, match="is not a report"):
        model.evaluate("data.txt", report="texts.csv")
    with pytest.raises(UserError, match="is not a report"):
        fasttext_app.train("data.txt", valid=0.1, report="texts.csv")
    with pytest.raises(UserError, match="is not from `tune`"):
        fasttext_app.tune("data.txt", seconds=1, config_out="texts.csv")
    with pytest.raises(UserError, match="is not a fastText model"):
        compat.train_supervised("data.txt", thread=1, dim=4).save_model("texts.csv")


@pytest.mark.parametrize(
    "command",
    [
        "export model --out new.safetensors",
        "export model --out new.onnx",
        "export model --out new.vec",
        "evaluate model data.txt --report new.html",
        "embed model texts.csv --out new.npy",
        "embed model texts.csv --out new.parquet",
        "classic supervised -input data.txt -output new -thread 1 -dim 4 -saveOutput",
    ],
)
def test_the_same_command_runs_again(command):
    run(command)
    run(command)


@pytest.mark.parametrize("ending", ["tsv", "csv", "jsonl", "parquet", "csv.gz", "tsv.zst"])
def test_predictions_replace_any_earlier_predictions(ending):
    texts = ["late parcel", "app crash"] * 9
    fasttext_app.train(texts, ["=late", "crash"] * 9).save("other")
    fasttext_app.train(texts, [-1.5, 200.25] * 9, loss="regression").save("rater")
    Path(f"new.{ending}").touch()
    for model in (
        "model",
        "model --k -1",
        "model --threshold 1",
        "model --keep id --keep text --k 2",
        "other --k 2",
        "rater",
        "rater --keep id",
        "rater --keep id",
    ):
        run(f"predict {model} texts.csv --out new.{ending}")


@pytest.mark.parametrize("name", ["m.bin", "m.FTZ", "m.vec", "m.onnx"])
def test_our_format_under_another_name_is_refused(model, name):
    for command in ("train data.txt", "tune data.txt", "compress model"):
        with pytest.raises(UserError, match=r"Name it m\.safetensors.*export"):
            run(f"{command} --out {name}")
    with pytest.raises(UserError, match="export"):
        model.save(name)
    assert not Path(name).exists()
