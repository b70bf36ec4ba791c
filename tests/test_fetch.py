import functools
import hashlib
import http.server
import re
import threading

import pytest

from fasttext_app import UserError
from tests.helpers import shared, unpacked
from tools.fetch import CATALOGUE, fetch

ARCHIVE = "cooking/cooking.stackexchange.tar.gz"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize("download", [False, True])
def test_cooking_is_split_as_in_the_tutorial(tmp_path, server, download):
    (tmp_path / "served/a.tar.gz").symlink_to(shared(ARCHIVE))
    fetch("cooking", tmp_path / "out", f"{server}/a.tar.gz" if download else str(shared(ARCHIVE)))
    for split in ("train.txt", "test.txt"):
        paths = tmp_path / "out" / split, unpacked(f"cooking/{split}", tmp_path)
        ours, published = (sorted(map(bytes.split, p.read_bytes().splitlines())) for p in paths)
        assert ours == published


@pytest.mark.parametrize(("name", "message"), [("cut", "checksum"), ("absent", "404")])
def test_a_broken_download_leaves_nothing(tmp_path, server, name, message):
    (tmp_path / "served/cut").write_bytes(b"\x1f\x8b")
    with pytest.raises(UserError, match=message):
        fetch("cooking", tmp_path / "out", f"{server}/{name}")
    assert not (tmp_path / "out").exists()


def test_banking77_becomes_lines(tmp_path):
    fetch("banking77", tmp_path, str(shared("banking77")))
    lines = (tmp_path / "train.txt").read_text("utf-8").splitlines()
    assert (
        len(lines) == 10_003 and lines[0] == "__label__card_arrival I am still waiting on my card?"
    )


def test_ag_news_gets_its_label_names_once_both_files_are_sound(tmp_path, server):
    content = b'"4","A title","And, ""more"""\n"1","Other","news"\n'
    checksum = f'"md5:{hashlib.md5(content).hexdigest()}"'
    catalogue = tmp_path / "catalogue.toml"
    catalogue.write_text(re.sub(r'"md5:\w+"', checksum, CATALOGUE.read_text()))
    (tmp_path / "served/train.csv").write_bytes(content)
    with pytest.raises(UserError, match=r"test\.csv"):
        fetch("ag_news", tmp_path / "out", f"{server}/", catalogue)
    assert not (tmp_path / "out").exists()

    (tmp_path / "served/test.csv").write_bytes(content)
    fetch("ag_news", tmp_path / "out", f"{server}/", catalogue)
    expected = '__label__Sci/Tech A title And, "more"\n__label__World Other news\n'
    assert (tmp_path / "out/test.txt").read_text() == expected
