import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fasttext_app.config import Config, Features
from fasttext_app.data.sources import training_dataset
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.io.memory import read_memory
from fasttext_app.native import arrow

ROOT = Path(__file__).parent.parent
TRAIN, TEST = ROOT / "data/sample/train.txt", ROOT / "data/sample/test.txt"
FIXTURES = ROOT / "tests/fixtures"
SHARED = Path(os.environ.get("DATA", ROOT.parent / "shared/data"))
APP = [sys.executable, "-m", "fasttext_app"]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the public data file {name} is not in {SHARED}")
    return SHARED / name


def unpacked(name, folder):
    path = folder / name.replace("/", "-")
    path.write_bytes(lzma.decompress(shared(f"{name}.xz").read_bytes()))
    return path


def examples_of(path):
    """The texts and labels of a file that has one label a line."""
    rows = [line.split(" ", 1) for line in path.read_text("utf-8").splitlines()]
    return [text for _, text in rows], [label.removeprefix("__label__") for label, _ in rows]


def classifier_of(model):
    """The `Classifier` of a `Model`, for tests of the layers under the public interface."""
    return model._classifier


def dataset_of(texts, labels, **settings):
    return training_dataset(read_memory(texts, labels), Config.load(**settings))


def change_defaults(monkeypatch):
    """As a later release might: other epochs, rows, n-grams and hold-out."""
    monkeypatch.setattr("fasttext_app.training.defaults.EPOCHS", 3)
    monkeypatch.setattr("fasttext_app.training.defaults.ALL_IDS_BYTES", 1000)
    monkeypatch.setattr("fasttext_app.data.build.SHORT_TEXT_BYTES", 1)
    monkeypatch.setattr("fasttext_app.data.splits.MAX_HELD_OUT", 5)


def encoder_for(words=(), **settings):
    return Encoder(Features(**{"char_ngrams": 0, **settings}), Vocabulary(arrow.strings(words)))


def run(*arguments, app=APP, env=None, **options):
    command = [*app, *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, env=environment, **options)


def succeeds(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def python(code, *arguments, **options):
    return succeeds(*arguments, app=[sys.executable, "-c", code], **options)
