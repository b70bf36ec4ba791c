import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from fasttext_app.serving.app import create_app
from tests.helpers import APP


@pytest.fixture(scope="module")
def client_for():
    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        yield lambda model: stack.enter_context(TestClient(create_app(model, pool)))


@pytest.fixture(scope="module")
def start():
    """Runs `serve` on a free port, and gives its process and URL."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def start(model_file, app=APP):
        command = [*app, "serve", model_file, "--port", "0"]
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(process.kill)
        return process, process.stdout.readline().split()[-1]

    with ExitStack() as stack:
        yield start
