"""Serving over HTTP. This process is the client, on bare sockets so that it costs little."""

import asyncio
import itertools
import json
import re
import socket
import subprocess
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

import fasttext_app
from benchmarks.harness import OURS, Failed
from benchmarks.parts.accuracy import trained
from benchmarks.sets.texts import examples
from fasttext_app.serving.schemas import MAX_BODY_BYTES, MAX_LABELS, MAX_TEXT_LENGTH, MAX_TEXTS

CONNECTIONS = 8
SECONDS = 2
BATCH = 100
SMALL_CLIENTS, LARGE_CLIENTS, CROWD_SECONDS = 170, 30, 15
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@contextmanager
def running(model):
    """The server's process and port."""
    with subprocess.Popen([*OURS, "serve", model, "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            yield server, int(server.stdout.readline().rpartition(b":")[2])
        finally:
            server.terminate()


def post(texts, k=1):
    body = json.dumps({"texts": texts, "k": k}).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


def posts(texts, size):
    return [post(texts[at : at + size]) for at in range(0, len(texts) - size + 1, size)]


def converse(port, requests, end):
    """The statuses that one connection gets, asking again as soon as it is answered."""
    statuses = []
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as answers:
        for request in itertools.cycle(requests):
            if time.perf_counter() > end:
                return statuses
            link.sendall(request)
            head = b"".join(itertools.takewhile(bytes.strip, answers))
            answers.read(int(re.search(rb"content-length: (\d+)", head)[1]))
            statuses.append(int(head.split()[1]))


def load(port, requests, statuses):
    """Requests answered a second. Their statuses are added to the count."""
    start = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        links = [pool.submit(converse, port, requests, start + SECONDS) for _ in range(CONNECTIONS)]
    answered = [status for link in links for status in link.result()]
    statuses.update(answered)
    return len(answered) / (time.perf_counter() - start)


def serving(bench):
    """serve, loaded from a second process on loopback"""
    model = trained(bench, "banking77")[1]
    texts = examples(bench.split("banking77", "test"))[1]
    kinds, statuses = ([HEALTH], posts(texts, 1), posts(texts, BATCH)), Counter()
    with running(model) as (_, port):
        rounds = [[load(port, kind, statuses) for kind in kinds] for _ in range(bench.repeats)]
    health, single, batches = map(max, zip(*rounds, strict=True))
    note = f"{single:,.0f} and {health:,.0f} requests a second"
    bench.target("single texts over /health", single / health, note)
    note = f"{BATCH * batches:,.0f} texts a second"
    bench.target(f"batches of {BATCH} over single texts", BATCH * batches / single, note)
    note = f"of {statuses.total():,} requests"
    bench.check("errors", statuses.total() - statuses[200], at_most=0, note=note)


def largest(texts, labels):
    """The texts and `k` of requests at each limit: most texts, longest texts and most labels."""
    words = re.sub(r"[^\w ]", "", " ".join(texts), flags=re.ASCII)
    prose = words * (MAX_BODY_BYTES // len(words) + 1)

    def cut(count, length):
        return [prose[n * length : (n + 1) * length] for n in range(count)]

    return [
        (cut(MAX_TEXTS, MAX_BODY_BYTES // MAX_TEXTS - 4), 1),
        (cut(MAX_BODY_BYTES // MAX_TEXT_LENGTH, MAX_TEXT_LENGTH), 1),
        (cut(min(MAX_LABELS // labels, MAX_TEXTS), 40), -1),
    ]


async def ask(link, request):
    """The status and the CRC of the answer."""
    reader, writer = link
    for start in range(0, len(request), 2**18):
        writer.write(request[start : start + 2**18])
        await writer.drain()
    head = await reader.readuntil(b"\r\n\r\n")
    length, crc = int(re.search(rb"content-length: (\d+)", head)[1]), 0
    for start in range(0, length, 2**16):
        crc = zlib.crc32(await reader.readexactly(min(2**16, length - start)), crc)
    return int(head.split()[1]), crc


def checked(port, model, texts, k):
    """A request, and the CRC of the idle server's answer, whose labels must be the library's."""
    link = HTTPConnection("127.0.0.1", port)
    link.request("POST", "/predict", json.dumps({"texts": texts, "k": k}))
    answer = link.getresponse().read()
    link.close()
    rows = json.loads(answer)["predictions"]
    if [row["labels"][0] for row in rows] != [each.label for each in model.predict(texts)]:
        raise Failed("The server's labels are not the library's.")
    return post(texts, k), zlib.crc32(answer)


async def client(port, cases, end, outcomes, seconds):
    """Ask again as soon as an answer has come, or a second after a 503."""
    link = await asyncio.open_connection("127.0.0.1", port)
    for request, expected in itertools.cycle(cases):
        if (start := time.perf_counter()) > end:
            break
        try:
            async with asyncio.timeout(300):
                status, crc = await ask(link, request)
        except (OSError, EOFError):
            outcomes["lost"] += 1
            break
        seconds.append(time.perf_counter() - start)
        outcomes["busy" if status == 503 else "right" if crc == expected else "wrong"] += 1
        if status == 503:
            await asyncio.sleep(1)
    link[1].close()


def clients(port, cases_of_each):
    """Their outcomes, and each request's seconds."""
    outcomes, seconds, end = Counter(), [], time.perf_counter() + CROWD_SECONDS

    async def together():
        await asyncio.gather(*(client(port, own, end, outcomes, seconds) for own in cases_of_each))

    asyncio.run(together())
    return outcomes, seconds


def crowd(bench):
    """serve, with 200 clients at once, of which 30 send the largest requests

    The event loop answers the small requests. It shares the GIL with the threads that work on the
    largest ones, and the clients run on the same two cores.
    """
    path = trained(bench, "banking77")[1]
    model, texts = fasttext_app.load(path), examples(bench.split("banking77", "test"))[1]
    with running(path) as (server, port):
        small = [checked(port, model, [text], 1) for text in texts[::10]]
        large = [checked(port, model, *each) for each in largest(texts, len(model.labels))]
        groups = (
            [small[n:] + small[:n] for n in range(SMALL_CLIENTS)],
            [[large[n % len(large)]] for n in range(LARGE_CLIENTS)],
        )
        with ProcessPoolExecutor(2) as pool:  # Or each group would slow the other's reading.
            (of_small, seconds), (of_large, _) = pool.map(clients, [port] * 2, groups)
        status = Path(f"/proc/{server.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    median, slowest = 1000 * np.percentile(seconds, [50, 99])
    both = of_small + of_large
    note = f"the model's file has {path.stat().st_size / 1e6:.0f} MB"
    bench.check("peak memory, MB", peak, at_most=1000, note=note)
    bench.target("small requests' 99th percentile, ms", slowest, f"the median is {median:.0f} ms")
    bench.check(
        "small requests refused", of_small["busy"], at_most=0, note=f"of {of_small.total():,}"
    )
    faults = both["wrong"] + both["lost"]
    bench.check("wrong or lost answers", faults, at_most=0, note=f"of {both.total():,}")
    note = f"and {of_large['busy']:,} told to try again"
    bench.check("largest requests answered", of_large["right"], at_least=10, note=note)
