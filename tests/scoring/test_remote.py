import io
import os
import shutil
import sys
from zipfile import ZipFile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

from fasttext_app import ScoreCounts, UserError
from tests.scoring.corpus import NAMES, ROWS, contents

URL = "vault://ann:hunter2@bucket"


class Vault(MemoryFileSystem):
    """A store in memory, whose URLs have a login."""

    protocol = "vault"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix(URL))


@pytest.fixture
def store(corpus, monkeypatch):
    fsspec.register_implementation("vault", Vault)
    monkeypatch.setattr(Vault, "store", {})
    monkeypatch.setattr(Vault, "pseudo_dirs", [""])
    vault = fsspec.filesystem("vault")
    for name, content in {**contents(corpus), "_SUCCESS": b"", ".git/x.jsonl": b"x"}.items():
        vault.pipe_file(f"/in/{name}", content)
    return vault


@pytest.fixture
def remote(score, store):
    return lambda **options: score(**{"inputs": [f"{URL}/in/"], "out": f"{URL}/out", **options})


def outputs(store):
    names = [name for name in store.find("/out") if "/.score/" not in name]
    return {name.removeprefix("/out/"): store.cat_file(name) for name in names}


@pytest.mark.parametrize("given", ["in", "in/**", "in/*"])
def test_a_store_gives_what_a_disk_does(score, remote, store, model_file, out, given):
    store.put_file(str(model_file), "/model")
    counts = remote(model=f"{URL}/model", inputs=[f"{URL}/{given}"], label="bug", keep_top=0.5)
    assert counts == score(label="bug", keep_top=0.5) and outputs(store) == contents(out)


def test_a_recipe_on_a_store_gives_what_a_disk_does(
    score, remote, store, model_file, out, tmp_path
):
    store.put_file(str(model_file), "/recipes/topics")
    store.pipe_file("/recipes/least.csv", b"bug,0.9\n*,0.4")
    store.pipe_file(
        "/recipes/steps.toml",
        b'[[step]]\nmodel = "topics"\nkeep_above = "least.csv"\nby = "label"\nat_most = 9',
    )
    options = {"model": None, "recipe": f"{URL}/recipes/steps.toml", "dropped": f"{URL}/dropped"}
    remote(**options, part=(1, 2))
    counts = remote(**options)
    step = {"model": model_file, "keep_above": {"bug": 0.9, "*": 0.4}, "name": "topics"}
    steps = [step | {"by": "label", "at_most": 9}]
    assert score(model=None, recipe=steps, dropped=tmp_path / "d").to_dict() == counts.to_dict()
    assert outputs(store) == contents(out) and counts.dropped
    assert {name: store.cat_file(f"/dropped/{name}") for name in NAMES} == contents(tmp_path / "d")


def test_a_job_on_a_store_carries_on_and_refuses_what_a_disk_would(remote, store):
    remote(part=(0, 2))
    written, time = outputs(store)[NAMES[0]], store.modified(f"/out/{NAMES[2]}")
    store.pipe_file(f"/out/{NAMES[0]}", b"changed")
    assert remote() == ScoreCounts(kept=4 * len(ROWS))
    assert (outputs(store)[NAMES[0]], store.modified(f"/out/{NAMES[2]}")) == (written, time)
    store.pipe_file(f"/in/{NAMES[0]}", b"")
    with pytest.raises(UserError, match="was added, removed or changed"):
        remote()
    with pytest.raises(UserError, match="inside the input"):
        remote(out=f"{URL}/in/scored")
    with pytest.raises(UserError, match="No file matches vault://bucket/in/"):
        remote(inputs=[f"{URL}/in/*.pq"])


def test_a_stopped_shard_is_not_uploaded_and_the_login_is_not_stored(remote, store):
    store.pipe_file("/in/a.jsonl", b'{"text": "a"}\n' * 3 + b"{")
    with pytest.raises(UserError, match=r"^vault://bucket/in/a\.jsonl, line 4"):
        remote()
    assert not outputs(store)
    assert remote(on_error="skip").rejected == 1
    assert b"vault://bucket/in/a.jsonl" in outputs(store)["_rejected/a.jsonl.jsonl"]
    assert not any(b"hunter2" in store.cat_file(name) for name in store.find("/out"))


@pytest.mark.parametrize("name", NAMES)
def test_a_lost_connection_is_not_skipped_as_damage(remote, store, out, monkeypatch, name):
    class Lost(io.BytesIO):
        def read(self, _):
            raise ConnectionResetError("the peer left")

        readinto = read

    monkeypatch.setattr(Vault, "open", lambda _, path, mode, **__: Lost(store.cat_file(path)))
    with pytest.raises(
        UserError, match=rf"^Cannot read vault://bucket/in/{name} .*peer left"
    ) as error:
        remote(inputs=[f"{URL}/in/{name}"], out=out, on_error="skip")
    assert not contents(out) and "credentials" not in str(error.value)


@pytest.mark.parametrize("method", ["info", "ls", "put_file"])
def test_a_refusal_says_what_to_check(remote, monkeypatch, method):
    def refuse(*_, **__):
        raise PermissionError(f"{URL} is closed")

    monkeypatch.setattr(Vault, method, refuse)
    with pytest.raises(UserError, match=r"vault://bucket is closed.*credentials") as refusal:
        remote()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("url", "driver"), [("s3://b/x", "s3fs"), ("gs://b/x", "gcsfs")])
def test_a_missing_driver_is_named(score, monkeypatch, url, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(UserError, match=f"{url} needs a driver.*nstall {driver}"):
        score(inputs=[url])


def test_only_a_url_needs_fsspec(score, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert score().kept == 4 * len(ROWS)
    with pytest.raises(UserError, match="pip install fsspec"):
        score(inputs="memory://in")


def test_parquet_is_fetched_once_from_a_store_that_reads_ahead(remote, store, out, monkeypatch):
    fetched, noise = [], np.random.default_rng(0).bytes
    columns = {name: [noise(2000) for _ in range(2000)] for name in ("left", "right")}
    with store.open("/in/wide.parquet", "wb") as file:
        table = pa.table({**columns, "text": ["late parcel"] * 2000})
        pq.write_table(table, file, use_dictionary=False, write_batch_size=100)
    content = store.cat_file("/in/wide.parquet")

    class ReadAhead(AbstractBufferedFile):  # As the files of s3fs are.
        def _fetch_range(self, start, end):
            fetched.append(len(content[start:end]))
            return content[start:end]

    monkeypatch.setattr(
        Vault, "_open", lambda self, path, **_: ReadAhead(self, path, block_size=50 * 2**20)
    )
    assert remote(inputs=f"{URL}/in/wide.parquet", out=out).kept == 2000
    assert sum(fetched) == len(content)


def test_a_store_with_no_times_is_known_by_its_etags(remote, store, monkeypatch):
    info, etag = Vault.info, {"ETag": "first"}
    monkeypatch.setattr(Vault, "modified", fsspec.AbstractFileSystem.modified)
    monkeypatch.setattr(Vault, "info", lambda *given, **_: info(*given) | etag)
    assert remote() == remote() == ScoreCounts(kept=4 * len(ROWS))
    etag["ETag"] = "second"
    with pytest.raises(UserError, match="was added, removed or changed"):
        remote()


@pytest.mark.parametrize("given", ["{}", "zip://::{}", "zip://**::{}"])
def test_a_zip_gives_what_its_folder_does(score, corpus, out, tmp_path, given):
    archive = shutil.make_archive(tmp_path / "corpus", "zip", corpus)
    assert score(inputs=given.format(archive)) == score(out=tmp_path / "plain")
    assert contents(out) == contents(tmp_path / "plain")


def test_a_changed_entry_of_a_zip_is_noticed(score, tmp_path, out):
    def zipped(text):
        with ZipFile(tmp_path / "corpus.zip", "w") as archive:
            archive.writestr("deep/a.jsonl", f'{{"text": "{text}"}}')
        return f"zip://deep/a.jsonl::{archive.filename}"

    assert score(inputs=zipped("late")) == score(inputs=zipped("late")) == ScoreCounts(kept=1)
    assert list(contents(out)) == ["a.jsonl"]
    with pytest.raises(UserError, match="was added, removed or changed"):
        score(inputs=zipped("lost"))


def test_a_cut_zip_is_not_blamed_on_the_connection(score, corpus, tmp_path):
    archive = shutil.make_archive(tmp_path / "corpus", "zip", corpus)
    os.truncate(archive, 100)
    with pytest.raises(UserError, match=r"corpus\.zip .*Check that the zip is complete"):
        score(inputs=archive)
