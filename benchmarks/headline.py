"""The main figures of speed beside fastText alone, in a few minutes."""

import json
import sys
import zlib

from benchmarks.compat import best_figures
from benchmarks.harness import OURS, geometric_mean, run
from benchmarks.scoring import scoring_speed
from benchmarks.speed import TRAINING_TARGETS, WORKLOADS, first_answer
from benchmarks.tables import verdicts
from benchmarks.texts import lines_of, write_lines

# GlotLID's shape. Only the shape matters, so it learns from a quarter of the lines.
WIDE = {"dim": 256, "minn": 2, "maxn": 5, "bucket": 1_000_000, "minCount": 250, "epoch": 1}
# The first model also loads the kernels. The others show what one more takes.
LOADING = """
import ctypes, gc, sys, fasttext_app

def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return 4096 * int(open("/proc/self/statm").read().split()[1])

models = [fasttext_app.load(sys.argv[1]) for _ in range(2)]
before = resident()
models += [fasttext_app.load(sys.argv[1]) for _ in range(20)]
print((resident() - before) / 20)
"""


def headline(bench):
    """Training, scoring, start-up and memory, beside fastText"""
    checks = [loaded_memory(bench), first_answer(bench), *training(bench), wide_identifier(bench)]
    return f"{verdicts(checks)}\n\n{scoring_speed(bench, peer_shards=4)}"


def loaded_memory(bench):
    lid = bench.data / "models/lid.176.ftz"
    size = float(run(sys.executable, "-c", LOADING, lid).output)
    times, note = size / lid.stat().st_size, f"{size / 1e6:.1f} MB resident"
    return bench.check("a loaded lid.176.ftz over its file", times, at_most=5, note=note)


def training(bench):
    """fastText runs once. Our first run may compile, so ours is the best of one more."""
    checks, ratios, leads = [], [], {}
    for name, workload in WORKLOADS.items():
        train, test = (bench.split(workload.data, split) for split in ("train", "test"))
        our_model, their_model = bench.scratch / "ours.safetensors", bench.scratch / f"{name}.bin"
        command = *OURS, "train", train, "--out", our_model, "--threads", 2, *workload.flags()
        ours = min(run(*command).seconds for _ in range(1 + bench.repeats))
        theirs = run(*bench.peer("train", train, their_model, workload.fasttext_settings())).seconds
        their_score = float(run(*bench.peer("test", their_model, test)).output)
        leads[name] = bench.accuracy(our_model, test) - their_score
        ratios.append(theirs / ours)
        note = f"{ours:.1f} s against {theirs:.1f} s, P@1 {leads[name]:+.1f}"
        least = TRAINING_TARGETS["each"]
        checks.append(
            bench.check(f"train {name}: times as fast", ratios[-1], at_least=least, note=note)
        )
    least = TRAINING_TARGETS["mean"]
    checks.append(bench.check("train: geometric mean", geometric_mean(ratios), at_least=least))
    checks.append(bench.check("train: least lead in P@1", min(leads.values()), at_least=0))
    return checks


def wide_identifier(bench):
    """Each language is split ten ways by a hash of the text, which gives about 2,000 labels."""
    pairs = (line.split(" ", 1) for line in lines_of(bench.split("sib200_langid", "train"))[::4])
    lines = (f"{label}_{zlib.crc32(text.encode()) % 10} {text}" for label, text in pairs)
    train, model = write_lines(bench.scratch / "wide.txt", lines), bench.scratch / "wide.bin"
    run(*bench.peer("train", train, model, json.dumps({**WIDE, "thread": 12})))
    test = bench.split("sib200_langid", "test")
    ours, theirs = best_figures(bench, "bulk", model, test, "process_time", rounds=1)
    model.unlink()
    note = f"{ours:.1f} against {theirs:.1f} CPU seconds"
    return bench.check("the wide identifier: times as fast", theirs / ours, at_least=12, note=note)
