import logging
import sys

import pytest

from fasttext_app.cli import console
from fasttext_app.training.callbacks import Progress

log = logging.getLogger("fasttext_app")


def shown(written):
    """The lines that stay on a terminal, where a carriage return goes back to overwrite a line."""
    lines = []
    for line in written.split("\n"):
        lines.append("")
        for part in line.split("\r"):
            lines[-1] = part + lines[-1][len(part) :]
    return [line.strip() for line in lines if line.strip()]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_run_leaves_one_line_between_the_notices(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    console.configure_logging()
    with console.progress_bar() as observe:
        observe(Progress(10, 100, 1, 0.5, 1.0))
        log.info("During.")
        observe(Progress(100, 100, 5, 0.1, 0.0))
        observe(Progress(100, 100, 5, 0.1, 0.0))
        log.info("Calibrated.")
    written = capsys.readouterr().err
    during, bar, after = shown(written)
    assert (during, after) == ("During.", "Calibrated.")
    assert bar.startswith("100%") and "epoch 5" in bar and written.count("100%") == 1
    assert ("\r" in written) == is_terminal


def test_a_log_gets_a_line_every_30_seconds(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr("fasttext_app.cli.console.time.monotonic", lambda: now)
    console.configure_logging()
    with console.byte_bar() as update:
        for now in range(0, 101, 10):
            update(now, 100)
    assert [line.split()[0] for line in shown(capsys.readouterr().err)] == [
        "30%",
        "60%",
        "90%",
        "100%",
    ]
