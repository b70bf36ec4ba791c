"""Serving over HTTP. This process is the client, on bare sockets so that it costs little."""

import itertools
import json
import re
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.accuracy import trained
from benchmarks.harness import OURS
from benchmarks.tables import verdicts
from benchmarks.texts import examples

CONNECTIONS = 8
SECONDS = 2
BATCH = 100
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def posts(texts, size):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    starts = range(0, len(texts) - size + 1, size)
    bodies = (json.dumps({"texts": texts[at : at + size], "k": 1}).encode() for at in starts)
    return [head % len(body) + body for body in bodies]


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
    with subprocess.Popen([*OURS, "serve", model, "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline().rpartition(b":")[2])
            rounds = [[load(port, kind, statuses) for kind in kinds] for _ in range(bench.repeats)]
        finally:
            server.terminate()
    health, single, batches = map(max, zip(*rounds, strict=True))
    note = f"{single:,.0f} and {health:,.0f} requests a second"
    checks = [bench.check("single texts over /health", single / health, at_least=0.5, note=note)]
    note = f"{BATCH * batches:,.0f} texts a second"
    gain = BATCH * batches / single
    checks += [bench.check(f"batches of {BATCH} over single texts", gain, at_least=15, note=note)]
    note = f"of {statuses.total():,} requests"
    checks += [bench.check("errors", statuses.total() - statuses[200], at_most=0, note=note)]
    return verdicts(checks)
