"""The cache of a teacher's outputs gives the right rows, whatever has become of its file."""

import os
import random
import stat
import zlib

import numpy as np
import pytest

from fasttext_app.teaching.cache import VARIABLE, OutputCache
from fasttext_app.teaching.folders import fingerprint

TEXTS = [f"text {number}" for number in range(200)]


def embeddings(texts):
    return np.float32([list(zlib.crc32(text.encode()).to_bytes(4)) * 4 for text in texts])


def texts_computed(cache=None):
    """The texts that the cache lacks. All rows must come back right."""
    computed = []

    def compute(texts):
        computed.extend(texts)
        return embeddings(texts)

    found = (cache or OutputCache("teacher", "<f2")).outputs(TEXTS, compute, lambda count: None)
    np.testing.assert_array_equal(found, embeddings(TEXTS))
    return computed


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))
    assert len(texts_computed()) == len(TEXTS)
    [path] = (tmp_path / "cache").iterdir()
    return path


@pytest.mark.skipif(os.name != "posix", reason="it reads POSIX permissions")
def test_only_its_owner_can_read_it(cache_file):
    assert stat.S_IMODE(cache_file.stat().st_mode) == 0o600
    assert stat.S_IMODE(cache_file.parent.stat().st_mode) == 0o700


def test_only_a_damaged_row_is_made_again(cache_file):
    row = embeddings(["text 7"]).astype("<f2").tobytes()
    cache_file.write_bytes(cache_file.read_bytes().replace(row, b"\xff\x7f" + row[2:]))
    assert texts_computed() == ["text 7"]
    assert texts_computed() == []


def test_a_file_that_is_no_database_is_started_again(cache_file):
    cache_file.write_bytes(b"rubbish" * 1000)
    assert len(texts_computed()) == len(TEXTS)
    assert texts_computed() == []


def test_two_bad_bytes_anywhere_change_no_output(cache_file):
    content = cache_file.read_bytes()
    chance = random.Random(0)
    schema = content.index(b"tableoutputs")
    places = [*range(16, 112, 4), *range(schema - 8, schema + 96, 4), *range(4096, 4112, 2)]
    for place in places + chance.sample(range(len(content)), 40):
        cache_file.write_bytes(content[:place] + chance.randbytes(2) + content[place + 2 :])
        texts_computed()


@pytest.mark.parametrize("home", ["cannot be written", "is unknown"])
def test_without_a_home_it_lasts_for_the_run(home, tmp_path, monkeypatch):
    def find_home():
        if home == "is unknown":
            raise RuntimeError("Could not determine home directory.")
        return tmp_path / "file"

    (tmp_path / "file").touch()
    monkeypatch.delenv(VARIABLE)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("pathlib.Path.home", find_home)
    cache = OutputCache("teacher", "<f2")
    assert len(texts_computed(cache)) == len(TEXTS)
    assert texts_computed(cache) == []


def test_a_teacher_changes_with_its_model_files_alone(tmp_path):
    names = ["config.json", "model.safetensors", "vocab.txt", "bpe.codes", "1_Pooling/config.json"]
    others = ["README.md", "README.txt", "LICENSE", "plot.png", ".git/index", ".cache/a.json"]
    seen = {fingerprint(tmp_path)}
    for name in names + others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
        seen.add(fingerprint(tmp_path))
    assert len(seen) == 1 + len(names)
    (tmp_path / "model.safetensors").write_text("22")
    assert fingerprint(tmp_path) not in seen
