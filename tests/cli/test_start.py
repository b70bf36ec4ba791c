"""Start-up and exit: what the common commands leave unimported, and how their process ends."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers import APP, TEST, TRAIN, python, run

START = """
import atexit, json, sys
from fasttext_app.__main__ import start
try:
    start()
finally:
    atexit.register(lambda: print(json.dumps(list(sys.modules))))
"""
SLOW = ["numba", "llvmlite.binding", "pyarrow.compute", "pandas", "torch", "fsspec", "rich", "tqdm"]
ONLY_FOR_TRAINING = ["cli.train", "api.jobs", "data", "training", "engines", "evaluation"]
FULL = Path("/dev/full")


def imported(*arguments):
    """Exit handlers must run, and their output must be written, for this to give anything."""
    modules = json.loads(python(START, *arguments).stdout.splitlines()[-1])
    if "numba" in modules:  # The first run had to compile.
        modules = json.loads(python(START, *arguments).stdout.splitlines()[-1])
    return {name.removeprefix("fasttext_app.") for name in modules}


def test_predicting_one_text(model_file):
    modules = imported("predict", model_file, "--text", "where is my parcel?")
    assert "model.classifier" in modules
    assert not modules & {*SLOW, *ONLY_FOR_TRAINING, "io.inputs", "numpy.random", "hashlib"}


def test_predicting_a_file(model_file):
    assert not imported("predict", model_file, TEST) & {*SLOW, *ONLY_FOR_TRAINING}


def test_training(tmp_path):
    modules = imported("train", TRAIN, "--out", tmp_path / "model.safetensors")
    assert not modules & {*SLOW, "scoring", "teaching", "labelling", "export", "compat", "tuning"}


def test_a_failure_keeps_its_exit_status(tmp_path):
    assert run("info", tmp_path / "absent.safetensors").returncode == 1
    assert run("info", "--no-such-flag").returncode == 2


@pytest.mark.skipif(not FULL.exists(), reason="It needs a device that is full.")
def test_output_that_cannot_be_flushed_is_a_failure():
    with FULL.open("w") as full:
        env = {**os.environ, "PYTHONUNBUFFERED": ""}
        assert subprocess.run([*APP, "--version"], stdout=full, env=env).returncode
