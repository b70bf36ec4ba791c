"""Workload A and `prepare` on many copies of imdb, where start-up no longer counts.

The one-thread run is pinned to one core, because reading has a thread of its own. "Two processes"
is the gain of two such runs side by side, which shows what the second core is worth.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from benchmarks.harness import OURS, run
from benchmarks.parts.speed import WORKLOADS
from benchmarks.sets.texts import repeated

COPIES = 10
ROUNDS = 3  # Of one thread against two, which differ by little more than two runs of either do.


def side_by_side(bench, command):
    """The mean time of two copies of a command that run at once, each on a core of its own."""

    def on(core):
        return run("taskset", "--cpu-list", core, *command).seconds

    with ThreadPoolExecutor(2) as pool:
        return min(mean(pool.map(on, os.sched_getaffinity(0))) for _ in range(bench.repeats))


def large(bench):
    """Times as fast on imdb ×10"""
    workload = WORKLOADS["A"]
    train, test = (repeated(bench.split(workload.data, own), COPIES) for own in ("train", "test"))
    ours, theirs = bench.scratch / "ours.safetensors", bench.scratch / "theirs.bin"
    steps = {
        "train": (
            [train, "--out", ours, *workload.flags()],
            [train, theirs, workload.fasttext_settings()],
        ),
        "predict": ([ours, test], [theirs, test, 2]),
    }
    pinned = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    for step, (our_arguments, their_arguments) in steps.items():
        command = [*OURS, step, *our_arguments, "--threads"]
        rounds = [bench.race([*command, 2], [*pinned, *command, 1]) for _ in range(ROUNDS)]
        two, one = map(min, zip(*rounds, strict=True))
        (peer,) = bench.race(bench.peer(step, *their_arguments))
        note = f"{two:.1f} s against {peer:.1f} s"
        bench.target(f"{step}: times as fast as fastText", peer / two, note)
        limit = 2 * one / side_by_side(bench, [*command, 1])
        note = f"{two:.1f} s against {one:.1f} s; two processes give {limit:.2f}"
        bench.target(f"{step}: two threads over one", one / two, note)

    preparing = [*OURS, "prepare", train, "--out", bench.scratch / "prepared", "--threads", 2]
    two, peer = bench.race(preparing, bench.peer("dictionary", train))
    note = f"{two:.1f} s against {peer:.1f} s"
    bench.target("prepare: times as fast as the dictionary pass", peer / two, note)
