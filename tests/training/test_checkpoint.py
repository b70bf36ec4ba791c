import os
import signal
import subprocess
import sys

import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.training import checkpoint
from tests.helpers import APP, TEST, TRAIN, change_defaults, examples_of, succeeds
from tests.helpers import run as run_process

# The command, but with a signal to itself just after it has begun its third save, or epoch.
SIGNALLED = """
import os, sys, threading
from fasttext_app.cli import main
from fasttext_app.model import container
from fasttext_app.training.solvers.sgd_loop import TrainingLoop

place, number = sys.argv.pop(1), int(sys.argv.pop(1))
owner, name = (container, "write") if place == "save" else (TrainingLoop, "train_round")
usual, calls = getattr(owner, name), []

def signalling(*arguments):
    usual(*arguments)
    if threading.current_thread() is not threading.main_thread():  # A fold, beside the run.
        return
    calls.append(name)
    if len(calls) == 3:
        os.kill(os.getpid(), number)

setattr(owner, name, signalling)
main()
"""


class Stop(Exception):
    pass


def stopping_after(count):
    reports = []

    def progress(report):
        reports.append(report)
        if len(reports) > count:
            raise Stop

    return progress


def content(model, tmp_path):
    model.save(tmp_path / "model")
    return (tmp_path / "model").read_bytes()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"memory": "1MB", "epochs": 2},
        {"engine": "torch", "batch_size": 16},
        {"loss": "ns", "ngram_dim": 8, "epochs": 0, "steps": 700},
        {"valid": TEST, "epochs": 9, "patience": 2, "refit": True},
    ],
    ids=["plain", "streamed", "adagrad", "sampled", "validated"],
)
def test_a_run_that_is_stopped_again_and_again_gives_the_same_file(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("fasttext_app.training.solvers.sgd._CHUNK_WORK", 4e5)
    settings, stops = settings | {"threads": 1, "buckets": 5000}, 0
    expected = content(fasttext_app.train(TRAIN, **settings), tmp_path)
    settings |= {"checkpoint": tmp_path / "saved", "checkpoint_seconds": 0}
    while True:
        try:
            model = fasttext_app.train(TRAIN, progress=stopping_after(3 + 4 * stops), **settings)
            break
        except Stop:
            stops += 1
    assert stops >= 2 and content(model, tmp_path) == expected
    finished = fasttext_app.train(TRAIN, progress=stopping_after(0), **settings)
    assert content(finished, tmp_path) == expected


@pytest.mark.parametrize(
    ("place", "number", "done"),
    [("epoch", signal.SIGINT, 60), ("epoch", signal.SIGTERM, 60), ("save", signal.SIGKILL, 40)],
)
def test_the_same_command_carries_on_after_a_signal(place, number, done, model_file, tmp_path):
    command = ["train", TRAIN, "--out", tmp_path / "model", "--checkpoint", tmp_path / "saved"]
    command += ["--checkpoint-seconds", 0] * (place == "save")
    stopped = run_process(place, int(number), *command, app=[sys.executable, "-c", SIGNALLED])
    assert stopped.returncode in (-number, 128 + number) and "Traceback" not in stopped.stderr
    assert not (tmp_path / "model").exists()
    assert len(os.listdir(tmp_path / "saved")) == (2 if place == "save" else 1)  # noqa: PTH208
    assert f"training is {done}% done" in succeeds(*command).stderr
    assert (tmp_path / "model").read_bytes() == model_file.read_bytes()
    assert [path.name for path in (tmp_path / "saved").iterdir()] == [checkpoint.FILE]


def test_another_runs_checkpoint_is_refused_with_the_difference(tmp_path, model_file):
    texts, labels = examples_of(TRAIN)
    fasttext_app.train(texts, labels, checkpoint=tmp_path)
    others = {
        "lr = 1.0, not 0.5": (texts, labels, {"lr": 0.5}),
        "char_ngrams = 2-5, not 0": (texts, labels, {"char_ngrams": 0}),
        "steps = none, not 10": (texts, labels, {"steps": 10}),
        "examples = 256, not 255": (texts[1:], labels[1:], {}),
        "the data's fingerprint": (texts, labels[::-1], {}),
        "the labels' checksum": (texts, [[labels[0], own] for own in labels], {}),
        "`valid` = none, not data": (texts, labels, {"valid": TEST}),
        "`init`": (texts, labels, {"init": model_file}),
    }
    for difference, (*data, settings) in others.items():
        with pytest.raises(UserError, match=f"from another run.*{difference}"):
            fasttext_app.train(*data, checkpoint=tmp_path, **settings)


@pytest.mark.parametrize(
    "settings", [{"calibrate": False}, {"valid": 0.2, "refit": True, "lr": 0.2}]
)
def test_a_run_resumes_as_it_began_whatever_the_defaults_become(settings, tmp_path, monkeypatch):
    """The folds that calibrate it are new runs, which follow the new rules for table rows."""
    unsaved = settings | {"threads": 1}
    expected = content(fasttext_app.train(TRAIN, **unsaved), tmp_path)
    settings = unsaved | {"checkpoint": tmp_path / "saved", "checkpoint_seconds": 0}
    with pytest.raises(Stop):
        fasttext_app.train(
            TRAIN, progress=stopping_after(6 if "refit" in settings else 2), **settings
        )
    change_defaults(monkeypatch)
    assert content(fasttext_app.train(TRAIN, **settings), tmp_path) == expected
    assert content(fasttext_app.train(TRAIN, **unsaved), tmp_path) != expected


def test_a_refit_that_had_not_begun_keeps_the_first_runs_epochs(tmp_path, monkeypatch):
    settings = {"threads": 1, "valid": 0.2, "refit": True}
    expected = content(fasttext_app.train(TRAIN, **settings), tmp_path)
    settings |= {"checkpoint": tmp_path / "saved", "checkpoint_seconds": 0}
    with pytest.raises(Stop):
        fasttext_app.train(TRAIN, progress=stopping_after(2), **settings)
    assert not (tmp_path / "saved" / checkpoint.REFIT_FILE).exists()
    monkeypatch.setattr("fasttext_app.training.defaults.EPOCHS", 3)
    assert content(fasttext_app.train(TRAIN, **settings), tmp_path) == expected


def test_a_setting_that_was_given_must_be_given_again(tmp_path):
    fasttext_app.train(TRAIN, checkpoint=tmp_path, lr=0.5, valid=0.2)
    with pytest.raises(UserError, match=r"another run.*lr = 0\.5, not 1\.0"):
        fasttext_app.train(TRAIN, checkpoint=tmp_path, valid=0.2)
    with pytest.raises(UserError, match=r"another run.*share of `valid` = 0\.2, not 0\.3"):
        fasttext_app.train(TRAIN, checkpoint=tmp_path, lr=0.5, valid=0.3)


def test_other_weights_are_other_data(tmp_path):
    def train(weights):
        table = pa.table({"text": ["x", "y"], "label": ["a", "b"], "w": weights})
        fasttext_app.train(table, weight_column="w", checkpoint=tmp_path)

    train([1, 2])
    with pytest.raises(UserError, match="the data's fingerprint"):
        train([2, 1])


def test_a_run_outlives_the_reader_of_its_log(tmp_path):
    command = [*APP, "train", TRAIN, "--valid", TEST, "--out", tmp_path / "m"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert process.returncode == 0 and (tmp_path / "m").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x55"])
def test_a_damaged_checkpoint_is_named(tmp_path, damage):
    fasttext_app.train(TRAIN, checkpoint=tmp_path)
    path = tmp_path / checkpoint.FILE
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=f"{checkpoint.FILE} is damaged"):
        fasttext_app.train(TRAIN, checkpoint=tmp_path)


def test_a_newer_checkpoint_asks_for_an_upgrade(tmp_path, monkeypatch):
    fasttext_app.train(TRAIN, checkpoint=tmp_path)
    monkeypatch.setattr(checkpoint.file, "VERSION", 0)
    with pytest.raises(UserError, match="Upgrade"):
        fasttext_app.train(TRAIN, checkpoint=tmp_path)
