"""Every command finds its inputs in one way: on a disk, by a glob, on a store or over HTTP."""

import functools
import gzip
import os
import shutil
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.api.inputs import texts_of
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.parquet import ParquetReader
from fasttext_app.storage import places
from fasttext_app.storage.listing import local_files
from tests.helpers import TRAIN, python, succeeds
from tests.io.rows import pairs_of, written

TABLE = "text,label\none,x\ntwo,y\n"
ROWS = [("one", ["x"]), ("two", ["y"])]


def examples(*names, **options):
    return pairs_of(read_examples(names, ReadOptions(**options)))


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder, without ranges. It also answers as a proxy, from that same folder."""

    def log_message(self, *_):
        pass

    def send_head(self):
        name = self.path.rpartition("/")[2].partition("?")[0]
        if self.path.startswith("http://"):
            self.path = "/proxied.csv"
        if name[:3].isdecimal():
            return self.send_error(int(name[:3]))
        return super().send_head()

    def copyfile(self, source, target):
        if "cut" in self.path:
            target.write(source.read(len(TABLE) - 6))
        elif "slow" in self.path or "stalled" in self.path:
            for byte in source.read():
                target.write(bytes([byte]))
                time.sleep(0.03 if "slow" in self.path else 0.8)
        else:
            super().copyfile(source, target)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The URL of `tmp_path`."""
    pytest.importorskip("aiohttp")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    handler = functools.partial(Handler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # A client may hang up.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    written(tmp_path / "a.csv", TABLE)
    written(tmp_path / "b.csv.gz", gzip.compress(TABLE.encode()))
    pq.write_table(pa.table({"text": ["one", "two"], "label": ["x", "y"]}), tmp_path / "c.parquet")
    shutil.make_archive(tmp_path / "d", "zip", tmp_path, "c.parquet")
    return tmp_path


@pytest.mark.parametrize("name", ["a.csv", "a.csv?key=1", "b.csv.gz", "c.parquet", "d.zip"])
def test_a_file_over_http(site, folder, name):
    assert examples(f"{site}/{name}") == ROWS


def test_the_commands_take_urls(site, folder, model_file):
    shutil.copy(TRAIN, folder / "rows.txt")
    model = fasttext_app.train(f"{site}/rows.txt", valid=f"{site}/a.csv", epochs=1)
    assert model.evaluate(f"{site}/rows.txt") == model.evaluate(TRAIN)
    assert fasttext_app.score(model_file, f"{site}/d.zip", folder / "out", prefix="p").kept == 2
    assert len(succeeds("predict", model_file, f"{site}/a.csv").stdout.splitlines()) == 2


@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "does not exist"), (403, "answered 403.*login"), (503, "answered 503.*again later")],
)
def test_a_failure_keeps_its_status(site, status, message):
    with pytest.raises(UserError, match=message) as failure:
        examples(f"{site}/{status}.csv?key=secret")
    assert "secret" not in str(failure.value)
    with pytest.raises(UserError, match=message if status != 404 else "404.safetensors"):
        fasttext_app.load(f"{site}/{status}.safetensors")


def test_a_download_may_be_slow_but_not_stalled_or_cut(site, tmp_path, monkeypatch):
    monkeypatch.setattr(places, "_HTTP_SILENCE_SECONDS", 0.5)
    for name in ("slow", "stalled", "cut"):
        written(tmp_path / f"{name}.csv", TABLE)
    assert examples(f"{site}/slow.csv") == ROWS
    for name in ("stalled", "cut"):
        with pytest.raises(UserError, match=f"Cannot read {site}/{name}.*the connection"):
            examples(f"{site}/{name}.csv")


def test_the_proxy_variables_are_obeyed(site, folder, monkeypatch):
    written(folder / "proxied.csv", "text,label\nproxied,x\n")
    monkeypatch.setenv("http_proxy", site)
    assert examples(f"{site}/a.csv") == [("proxied", ["x"])]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert examples(f"{site}/a.csv") == ROWS


def test_web_addresses_in_a_list_of_texts_are_not_fetched(site, folder):
    def texts(*items):
        return [text for text, _ in pairs_of(texts_of(items, ReadOptions(), "unlabelled"))]

    assert texts(f"{site}/403.html") == [f"{site}/403.html"]
    assert texts(f"{site}/a.csv") == ["one", "two"]


def test_a_folder_on_a_store(folder):
    url = f"memory://{folder.name}"
    fsspec.filesystem("memory").put(f"{folder}/", url, recursive=True)
    assert examples(url) == examples(folder) == ROWS * 4
    assert examples(f"z={url}/*.csv") == [("one", ["z"]), ("two", ["z"])]


def test_a_glob_keeps_labels_and_partitions(tmp_path):
    for name in ("ham/1.txt", "ham/2.txt", "spam/3.txt", "spam/3.png"):
        written(tmp_path / "mail" / name, name)
    assert [labels for _, labels in examples(f"{tmp_path}/mail/*/*.txt")] == [
        ["ham"],
        ["ham"],
        ["spam"],
    ]
    file = written(tmp_path / "label=x/a.csv", "text\none\n")
    assert examples(f"{tmp_path}/label=x/*.csv") == examples(f"{tmp_path}/label=*") == ROWS[:1]
    assert local_files(f"y={tmp_path}/label=*") == [file]
    with pytest.raises(UserError, match="No file matches"):
        examples(f"{tmp_path}/*.tsv")


def test_loose_files_beside_the_labels_folders_are_named(tmp_path, caplog):
    for name in ("neg/1.txt", "neg/2.txt", "pos/3.txt", "urls.txt", "bag.feat"):
        written(tmp_path / name, name)
    assert [labels for _, labels in examples(tmp_path)] == [["neg"], ["neg"], ["pos"]]
    assert "bag.feat, urls.txt. The labels are neg, pos" in caplog.text


def test_one_file_in_another_encoding_is_to_be_converted(tmp_path):
    written(tmp_path / "a/1.txt", "café")
    written(tmp_path / "a/2.txt", "café".encode("cp1252"))
    with pytest.raises(UserError, match=r"2\.txt, line 1.*Convert this one file"):
        examples(tmp_path)


def test_local_files_do_not_import_fsspec(folder):
    python(
        "import sys; from fasttext_app.io.inputs import read_texts;"
        f"list(read_texts([{str(folder)!r}])); assert 'fsspec' not in sys.modules"
    )


@pytest.mark.parametrize("short_rows", [0, 5000])
def test_parquet_batches_are_bounded_by_bytes(tmp_path, short_rows):
    texts = ["short"] * short_rows + ["long " * 100_000] * 60
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    with (tmp_path / "a.parquet").open("rb") as file:
        batches = list(ParquetReader(file).batches(512, None))
    assert [text for batch in batches for text in batch["text"].to_pylist()] == texts
    assert len(batches) < 30
    if not short_rows:
        assert max(batch.nbytes for batch in batches) < 2**23
