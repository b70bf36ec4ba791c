"""Slow clients, too many clients, and a model file that changes."""

import hashlib
import json
import select
import shutil
import socket
import sys
import threading
import time
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPResponse, IncompleteRead

import httpx
import pytest
from fastapi import HTTPException

import fasttext_app
from fasttext_app.serving.limits import Quota
from fasttext_app.serving.server import snapshot
from tests.helpers import FIXTURES, TEST, examples_of, shared

SMALL_LIMITS = """
from fasttext_app.serving import connection, limits
connection.MAX_CONNECTIONS, connection.CLIENT_SECONDS = 12, {seconds}
limits.MAX_REQUESTS, limits.MAX_BYTES_IN, limits.MAX_BYTES_OUT = 4, 2**20, 2**20
limits.READING_SECONDS = 0.2
import sys, time, types
sys.modules["uvloop"] = types.ModuleType("uvloop")  # The server fails if it takes this loop.
from fasttext_app.serving.handler import Handler
def explain(self, request, explain=Handler.explain):
    time.sleep(2 * connection.CLIENT_SECONDS)
    return explain(self, request)
Handler.explain = explain
from fasttext_app.cli import main; main()
"""
SMALL = b'{"texts": ["late parcel"]}'
LARGE = SMALL.ljust(2**20)
WIDE = json.dumps({"texts": ["a"] * 100_000, "k": -1}).encode()  # Its answer fills any socket.


class Client:
    def __init__(self, url, stack):
        self.address, self._stack = ("127.0.0.1", int(url.rpartition(":")[2])), stack

    def send(self, data=b""):
        link = self._stack.enter_context(socket.socket())
        link.settimeout(30)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        link.connect(self.address)
        link.sendall(data)
        return link

    def begin(self, length, body=b""):
        return self.send(head(length) + body)

    def ask(self, body=None, route="/predict", **headers):
        link = HTTPConnection(*self.address, timeout=30)
        link.request("POST" if body else "GET", route, body, {"Connection": "close", **headers})
        with link.getresponse() as answer:
            answer.content = answer.read()
        return answer

    def until(self, status, body):
        deadline = time.monotonic() + 30
        while (answer := self.ask(body)).status != status:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return answer

    def assert_busy(self, body, reason):
        answer = self.until(503, body)
        assert answer.getheader("Retry-After") == "1" and reason in answer.content.decode()
        assert self.ask(route="/health").status == self.ask(route="/info").status == 200


def head(length):
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def answer_on(link):
    answer = HTTPResponse(link)
    answer.begin()
    return answer


@pytest.fixture(scope="module")
def urls(start, model_file):
    apps = ([sys.executable, "-c", SMALL_LIMITS.format(seconds=each)] for each in (60, 0.5))
    return [start(model_file, app)[1] for app in apps]


@pytest.fixture
def client(urls):
    with ExitStack() as stack:
        yield Client(urls[0], stack)
    Client(urls[0], stack).until(200, LARGE)  # Every share has been given back.


@pytest.fixture
def hasty(urls):
    """The client of a server that waits half a second."""
    with ExitStack() as stack:
        yield Client(urls[1], stack)


def test_too_many_requests_get_503(client):
    stalled = [client.begin(len(SMALL)) for _ in range(4)]
    client.assert_busy(SMALL, "4 requests")
    stalled[0].sendall(SMALL)
    assert answer_on(stalled[0]).status == client.ask(SMALL).status == 200


def test_too_many_bytes_in_get_503_but_small_requests_are_served(client):
    client.begin(len(LARGE), LARGE[:-1])
    client.assert_busy(LARGE * 8, "bytes of requests")  # Sent whole before the answer is read.
    assert answer_on(client.begin(len(LARGE))).status == 503
    assert client.ask(iter([LARGE])).status == 503  # Chunked.
    assert client.ask(SMALL).status == client.ask(iter([SMALL])).status == 200


def test_unread_answers_get_others_503_and_arrive_whole(client):
    unread = answer_on(client.begin(len(WIDE), WIDE))
    client.assert_busy(LARGE, "unread answers")
    assert client.ask(SMALL).status == 200
    assert len(json.load(unread)["predictions"]) == 100_000


def test_work_waits_a_while_for_answers_to_be_read():
    quota = Quota(10, "bytes")
    with ExitStack() as held:
        held.enter_context(quota.share(10))
        with pytest.raises(HTTPException):
            quota.check(0.01)
        threading.Timer(0.05, held.close).start()
        quota.check(30)


def test_a_connection_past_the_limit_closes_an_idle_one(client):
    idle = [client.send() for _ in range(12)]
    assert client.ask(route="/health").status == 200
    assert select.select(idle, [], [], 30)[0][0].recv(1) == b""


def test_clients_that_stall_are_cut_off(hasty):
    silent, in_headers, in_body = hasty.send(), hasty.send(head(9)[:-9]), hasty.begin(9, b"{")
    unread = answer_on(hasty.begin(len(WIDE), WIDE))
    assert silent.recv(1) == in_headers.recv(1) == b""
    answer = answer_on(in_body)
    assert answer.status == 408 and "too slowly" in json.load(answer)["detail"]
    hasty.until(200, LARGE)  # There is room again, so the unread answer has been dropped.
    with pytest.raises((IncompleteRead, ConnectionError)):
        unread.read()


def test_a_trickle_is_cut_off_but_a_steady_upload_is_not(hasty):
    steady, trickle = hasty.begin(len(LARGE)), hasty.begin(1000)
    for start in range(0, len(LARGE), 2**16):
        steady.sendall(LARGE[start : start + 2**16])
        if not (is_cut_off := select.select([trickle], [], [], 0)[0]):
            trickle.sendall(b" ")
        time.sleep(0.06)
    assert answer_on(steady).status == 200
    assert is_cut_off or select.select([trickle], [], [], 0.3)[0]


def test_time_spent_waiting_for_the_server_does_not_count(hasty):
    assert hasty.ask(b'{"text": "late"}', "/explain").status == 200


def test_overwriting_the_file_changes_neither_the_answers_nor_the_info(
    start, model, model_file, tmp_path
):
    served = shutil.copy(model_file, tmp_path / "served")
    process, url = start(served)
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:

        def answers():
            asked = [{"texts": texts, "k": -1} for texts in (["late"], examples_of(TEST)[0] * 3)]
            found = [client.post("/predict", json=each) for each in asked]
            found += [client.post("/explain", json={"text": "late"}), client.get("/info")]
            return [each.raise_for_status().json() for each in found]

        before, content = answers(), model_file.read_bytes()
        checksum = hashlib.sha256(content).hexdigest()
        assert before[-1] == {"task": "single_label", "labels": model.labels, "checksum": checksum}
        for other in (
            bytes(len(content)),
            (FIXTURES / "pruned-hs-v2.safetensors").read_bytes(),
            b"",
        ):
            served.write_bytes(other)
            assert answers() == before
    assert process.poll() is None


@pytest.mark.parametrize(
    "name", ["compressed-v3", "imported-ova-v2", "pruned-hs-v2", "lid.176.ftz"]
)
def test_a_snapshot_of_any_kind_of_model_answers_as_its_file_did(tmp_path, name):
    path = shared(f"models/{name}") if "." in name else FIXTURES / f"{name}.safetensors"
    copy, texts = shutil.copy(path, tmp_path / "model"), examples_of(TEST)[0]
    kept = snapshot(copy, lambda path: fasttext_app.load(path, clean="lowercase"))[0]
    with copy.open("rb+") as file:
        file.write(bytes(path.stat().st_size))
    model = fasttext_app.load(path, clean="lowercase")
    assert kept.predict(texts, k=3) == model.predict(texts, k=3)
    assert kept.predict(texts[0].upper()) == model.predict(texts[0].upper())


def test_a_file_that_changes_while_it_loads_is_refused(tmp_path, model, model_file):
    def load(path):
        path.write_bytes(b"another")
        return model

    with pytest.raises(fasttext_app.UserError, match="changed while it was loading"):
        snapshot(shutil.copy(model_file, tmp_path / "model"), load)
