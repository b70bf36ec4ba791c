import gzip
import json
import shutil
import sys

import pytest

from fasttext_app.cli import app
from tests.helpers import ROOT, TEST, TRAIN, python, run, succeeds

LOADED = """
import sys
from fasttext_app.cli import main
try:
    main()
finally:
    print("loaded:", sorted({"llvmlite", "tfrecord", "torch"} & set(sys.modules)))
"""


def test_the_four_steps(tmp_path):
    train, test, model = tmp_path / "train", tmp_path / "test", tmp_path / "new/m.safetensors"
    succeeds("prepare", TRAIN, "--out", train, "--shards", 2)
    succeeds("prepare", "-", "--out", test, "--like", train, input=TEST.read_text())
    training = python(LOADED, "train", train, "--out", model, "--valid", test, "--epochs", 4)
    assert training.stdout == "loaded: ['llvmlite']\n"
    for part in ("on cpu with the numba engine", "loss", "lr", "Epoch 4: validation P@1"):
        assert part in training.stderr

    scores = json.loads(succeeds("evaluate", model, test, "--json").stdout)
    assert {"recall_at_k", "macro_f1"} < set(scores) and scores["examples"] == 64
    assert set(scores["labels"]["bug"]) == {"precision", "recall", "f1", "support"}
    assert f"P@1       {scores['precision_at_k']:.4f}" in succeeds("evaluate", model, TEST).stdout

    succeeds("predict", model, TEST, "--out", tmp_path / "p.jsonl")
    rows = map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines())
    pairs = zip(rows, TEST.read_text().splitlines(), strict=True)
    right = sum(line.startswith(f"__label__{row['labels'][0]} ") for row, line in pairs)
    assert right / 64 == scores["precision_at_k"]
    assert "checksum correct" in succeeds("info", model, "--verify").stdout


def test_help_is_light():
    for command in [[], *([each.callback.__name__] for each in app.registered_commands)]:
        assert python(LOADED, *command, "--help").stdout.endswith("loaded: []\n")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "in.txt does not exist"),
        ("", [], "in.txt is empty"),
        ("__label__a x\n__label__a y\n", [], "in.txt has the one label 'a'"),
        (TRAIN.read_text(), ["--dim", 0], "dim must be"),
        (TRAIN.read_text(), ["--config", ROOT / "pyproject.toml"], "is not a setting"),
        (TRAIN.read_text(), ["--device", "cuda"], "needs a GPU"),
        (TRAIN.read_text(), ["--lr", 1e25], "diverged"),
    ],
    ids=["missing", "empty", "one label", "setting", "config", "cuda", "diverged"],
)
def test_a_refused_run_leaves_the_old_model(tmp_path, model_file, content, flags, message):
    if content is not None:
        (tmp_path / "in.txt").write_text(content)
    shutil.copy(model_file, tmp_path / "model")
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    result = run("train", "in.txt", "--out", "model", *flags, cwd=tmp_path, env=no_gpu)
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "model").read_bytes() == model_file.read_bytes()


def test_a_full_disk_leaves_the_old_model(tmp_path, model_file):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))" + LOADED
    shutil.copy(model_file, tmp_path / "model")
    result = run("train", TRAIN, "--out", tmp_path / "model", app=[sys.executable, "-c", limited])
    assert result.returncode == 1 and "Could not write" in result.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [model_file.read_bytes()]


def test_a_table_through_every_command(tmp_path):
    rows = [line.removeprefix("__label__").split(" ", 1) for line in TRAIN.read_text().splitlines()]
    content = "".join(f"{n}\t{label}\t{text}\n" for n, (label, text) in enumerate(rows))
    (tmp_path / "in.tsv").write_text(content)
    texts = "--no-header", "--text-column", 3
    labelled = *texts, "--label-column", 2
    succeeds("prepare", "in.tsv", *labelled, "--out", "records", cwd=tmp_path)
    piped = "-", "--input-format", "tsv"
    succeeds("train", *piped, *labelled, "--out", "m", input=content, cwd=tmp_path)
    assert "P@1       1.0000" in succeeds("evaluate", "m", "in.tsv", *labelled, cwd=tmp_path).stdout
    succeeds("predict", "m", "in.tsv", *texts, "--keep", 1, "--out", "p.csv.gz", cwd=tmp_path)
    found = gzip.decompress((tmp_path / "p.csv.gz").read_bytes()).decode().splitlines()
    assert found[0] == "1,label,probability" and found[-1].startswith(f"255,{rows[-1][0]},0.")
