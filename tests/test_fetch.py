import functools
import http.server
import threading

import pytest

from fasttext_app import UserError
from tests.helpers import shared, unpacked
from tools.fetch import fetch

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
