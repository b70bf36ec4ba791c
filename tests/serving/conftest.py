import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

import fasttext_app
from fasttext_app.serving.app import create_app
from tests.helpers import APP

COLOURS = ["red", "blue", "green", "yellow", "purple", "black", "white", "orange"]


@pytest.fixture(scope="session")
def tagger():
    """It gives a text the colours that it names, which may be none."""
    chance = random.Random(0)
    labels = [chance.sample(COLOURS, chance.choice([0, 0, 1, 2, 6])) for _ in range(400)]
    return fasttext_app.train([" ".join(["hello", *own]) for own in labels], labels, threads=1)


@pytest.fixture(scope="session")
def rater():
    texts, values = ["superb film", "a film", "awful film"] * 20, [5, 3, 1] * 20
    return fasttext_app.train(texts, values, loss="regression")


@pytest.fixture(scope="module")
def client_for():
    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        yield lambda model: stack.enter_context(TestClient(create_app(model, pool)))


@pytest.fixture(scope="module")
def start():
    """Runs `serve` on a free port, and gives its process and URL."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def start(model_file, app=APP, flags=()):
        command = [*app, "serve", model_file, "--port", "0", *flags]
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(process.kill)
        return process, process.stdout.readline().split()[-1]

    with ExitStack() as stack:
        yield start
