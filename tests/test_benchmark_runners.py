"""What fails `bench` and `bench-quick`, and that `bench` and `gpu-check` lose no figure."""

import sys

import pytest

from benchmarks import __main__ as runner
from benchmarks import gpu, harness, quick, render, store
from benchmarks.targets import TARGETS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

USUAL = {("P@1", "points"): 92.0, ("train", "s"): 2.0, ("train", "MB"): 400.0}


def test_every_target_belongs_to_a_part():
    assert TARGETS.keys() <= runner.PARTS.keys()


@pytest.fixture
def run_bench(tmp_path, monkeypatch):
    """A function that runs `python -m benchmarks` with stand-ins for these parts."""
    monkeypatch.setattr(store, "FIGURES", tmp_path / "figures.json")
    monkeypatch.setattr(render, "write_docs", lambda: None)
    monkeypatch.setattr(harness.Bench, "warm_up", lambda _: None)
    monkeypatch.setattr("os.sched_setaffinity", lambda *_: None)

    def run(**parts):
        for name, part in parts.items():
            part.__doc__ = name
            monkeypatch.setitem(runner.PARTS, name, part)
        folders = ["--data", str(tmp_path), "--peers", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", ["benchmarks", *parts, *folders, "--write-docs"])
        runner.main()

    return run


def test_a_missed_target_is_reported_and_does_not_fail(run_bench, capsys):
    run_bench(compression=lambda bench: bench.target("imdb: points lost", 5))
    assert "Missed targets:\n  compression: imdb: points lost is 5.00" in capsys.readouterr().out


def test_a_failed_check_and_a_crash_fail_the_run_after_the_other_parts(run_bench):
    with pytest.raises(SystemExit, match=r"startup did not finish\s+speed: lead"):
        run_bench(
            startup=lambda bench: harness.run("false"),
            speed=lambda bench: bench.check("lead", -1, at_least=0),
            compression=lambda bench: {"mb": 1},
        )
    stored = store.read(store.FIGURES)
    assert [*stored] == ["speed", "compression"] and stored["compression"]["figures"] == {"mb": 1}


def test_a_run_that_compiles_is_not_timed(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(harness, "MIN_SECONDS", 0)
    script = 'if test -e "$0"; then sleep 0.1; echo warm; else touch "$0"; fi'
    best = harness.Bench(tmp_path, tmp_path).best("sh", "-c", script, tmp_path / "new.kernel")
    assert best.output == "warm\n"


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
