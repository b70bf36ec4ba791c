"""The benchmarks import, `bench-quick` tells a loss from noise, and `gpu-check` loses no figure."""

import importlib
import pkgutil
import sys

import pytest

import benchmarks
from benchmarks import gpu, quick

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

USUAL = {("P@1", "points"): 92.0, ("train", "s"): 2.0, ("train", "MB"): 400.0}


def test_the_benchmarks_import():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        # The others run as they are imported, or in a peer's environment.
        if not module.name.endswith(("_peer", "_worker")) and not module.name.startswith("gpu_"):
            importlib.import_module(f"benchmarks.{module.name}")


def worse(*changes):
    """The units that come out worse if our rounds have these changes, and the order of turns."""
    turns = []

    def measure(side):
        turns.append(side)
        return USUAL | (changes[turns.count("now") - 1] if side == "now" else {})

    comparisons = quick.take_turns("banking77", measure, "now", "base")
    return [each.unit for each in comparisons if each.is_worse], turns


def test_the_two_commits_take_turns_and_small_changes_pass():
    small = {("P@1", "points"): 91.8, ("train", "s"): 2.2, ("train", "MB"): 420.0}
    assert worse(small, small) == ([], ["base", "now", "now", "base"])


@pytest.mark.parametrize(("key", "figure"), list(zip(USUAL, (91.0, 2.6, 480.0), strict=True)))
def test_a_lasting_loss_fails(key, figure):
    assert worse(*[{key: figure}] * 4)[0] == [key[1]]


def test_a_passing_slowness_does_not():
    slow = {("train", "s"): 3.0}
    assert worse(slow, slow, {})[0] == []


def test_a_small_loss_on_every_set_fails():
    base = USUAL | {("predict", "s"): 1.0}
    now = base | {("P@1", "points"): 91.72, ("train", "s"): 2.2}
    each = [
        found for name in quick.POINTS_OF_NOISE for found in quick.compared(name, [now], [base])
    ]
    assert not any(found.is_worse for found in each)
    assert [found.is_worse for found in quick.means(each)] == [True, True, False]


def test_gpu_check_outlasts_a_crash_a_hang_and_missing_data(tmp_path, monkeypatch):
    log = tmp_path / "log"
    programs = {
        "ranking": "import os; print('figure 1'); os._exit(3)",
        "bandwidth": "import time; print('figure 2'); time.sleep(60)",
        "test_lookup": f"assert 'figure 2' in open({str(log)!r}).read()",
    }

    def command_for(part, *_):
        limit = 1 if part == "bandwidth" else 60
        monkeypatch.setattr(gpu, "INTERRUPT_SECONDS", limit)
        monkeypatch.setattr(gpu, "KILL_SECONDS", limit + 1)
        return [sys.executable, "-S", "-c", programs[part]]

    monkeypatch.setattr(gpu, "command_for", command_for)
    monkeypatch.setattr(gpu, "machine", lambda _: "a machine")
    monkeypatch.setenv("TRITON_INTERPRET", "")  # So that it is put back.
    flags = ["--data", str(tmp_path), "--log", str(log)]
    monkeypatch.setattr(sys, "argv", ["gpu", "accuracy", *programs, *flags])
    with pytest.raises(SystemExit, match="1"):
        gpu.main()
    lines = log.read_text().splitlines()
    assert {"figure 1", "figure 2"} <= set(lines)
    assert lines[-1] == "accuracy had no data; ranking failed; bandwidth ran out of time"
