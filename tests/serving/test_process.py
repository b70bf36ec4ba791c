import json
import socket
import sys
from http.client import HTTPConnection

import httpx
import pytest
from fastapi.testclient import TestClient

from fasttext_app import serve
from fasttext_app.errors import UserError
from fasttext_app.serving.schemas import MAX_BODY_BYTES
from tests.helpers import run

MAIN = "from fasttext_app.cli import main; main()"
BODY = b'{"texts": ["late parcel"]}'
NO_KERNEL_LOADS_ONCE_RUNNING = """
import uvicorn
from fasttext_app.native import jit
def run(server, sockets, run=uvicorn.Server.run):
    del jit._Code
    run(server, sockets)
uvicorn.Server.run = run
"""
PROXY = "--allow-host", "API.example.com:443", "--allow-host", "*.internal"
SHORT_GRACE = "from fasttext_app.serving import server; server.GRACE_SECONDS = 2; "


@pytest.fixture(scope="module")
def url(start, model_file):
    return start(model_file, [sys.executable, "-c", NO_KERNEL_LOADS_ONCE_RUNNING + MAIN], PROXY)[1]


def begin(url, *header):
    """A request that has sent only its headers."""
    link = HTTPConnection(url.removeprefix("http://"), timeout=30)
    link.putrequest("POST", "/predict")
    link.putheader(*header)
    link.endheaders()
    return link


def test_it_listens_on_loopback_with_its_kernels_loaded(url):
    assert url.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=url, trust_env=False) as client:
        for texts in (["Café"], ["Ａ 😀", ""] * 100, ["long " * 10_000]):
            for k in (1, 2, -1):
                assert client.post("/predict", json={"texts": texts, "k": k}).is_success
        assert client.post("/explain", json={"text": "Ａ café"}).is_success


@pytest.mark.parametrize("route", ["/predict", "/health", "/"])
def test_only_its_own_host_names_are_answered(url, route):
    def status(host):
        method = "POST" if route == "/predict" else "GET"
        return client.request(method, route, content=BODY, headers={"Host": host}).status_code

    own = "localhost", "LOCALHOST.:80", "127.0.0.1:9", "[::1]:8000", "api.example.com", "a.internal"
    others = "example.com", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", ""
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert [status(host) for host in own] == [200] * len(own)
        assert [status(host) for host in others] == [400] * len(others)
        assert "--allow-host" in client.get(route, headers={"Host": "a"}).json()["detail"]


def test_loopback_checks_the_host_by_default(model, monkeypatch):
    statuses = []

    def ask(server, sockets):
        for host in ("localhost", "example.com"):
            client = TestClient(server.config.app, base_url="http://127.0.0.1")
            statuses.append(client.get("/health", headers={"Host": host}).status_code)

    monkeypatch.setattr("uvicorn.Server.run", ask)
    monkeypatch.setattr("gc.freeze", lambda: None)
    serve(model, port=0, threads=1)
    assert statuses == [200, 400]
    with pytest.raises(UserError, match="`allow_host` takes a host name"):
        serve(model, port=0, ready=pytest.fail, allow_host="https://example.com/")


def test_an_oversized_body_is_refused_before_it_ends(url):
    declared = begin(url, "Content-Length", MAX_BODY_BYTES + 1)
    chunked = begin(url, "Transfer-Encoding", "chunked")
    chunked.send(b"%x\r\n" % (2 * MAX_BODY_BYTES) + b" " * (MAX_BODY_BYTES + 1))
    for answer in (declared.getresponse(), chunked.getresponse()):
        assert answer.status == 413 and f"{MAX_BODY_BYTES:,}" in json.load(answer)["detail"]
    largest = begin(url, "Content-Length", MAX_BODY_BYTES)
    largest.send(BODY.ljust(MAX_BODY_BYTES))
    assert largest.getresponse().status == 200


def test_sigterm_finishes_requests_but_does_not_wait_for_ever(start, model_file):
    process, url = start(model_file, [sys.executable, "-c", SHORT_GRACE + MAIN])
    links = [begin(url, "Content-Length", len(BODY)) for _ in range(4)]
    finishing, leaving, _stalled, idle = links
    leaving.close()
    idle.send(BODY)
    idle.getresponse().read()
    process.terminate()
    assert idle.sock.recv(1) == b""  # The server has begun to stop.
    finishing.send(BODY)
    assert json.load(finishing.getresponse())["predictions"][0]["labels"] == ["delivery"]
    assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 0


@pytest.mark.parametrize(("host", "cause"), [("127.0.0.1", "in use"), ("a..b", "idna")])
def test_an_address_that_cannot_be_had_is_refused(model, host, cause):
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(UserError, match=f"{cause}.*`port`"):
        serve(model, host=host, port=taken.getsockname()[1], ready=pytest.fail)


def test_a_missing_extra_is_named(model_file):
    slim = "import sys; sys.modules.update(fastapi=None); " + MAIN
    result = run("serve", model_file, app=[sys.executable, "-c", slim])
    assert result.stderr.startswith("Error: Serving needs fastapi") and "[serve]" in result.stderr
