"""fastText's files, code and commands, run here and by fastText."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Failed, run
from benchmarks.parts.speed import WORKLOADS

LIBRARIES = ("fasttext_app.compat", "fasttext")
PUBLISHED = ("lid.176.ftz", "cooking.model.bin", "fastrtext_classification.bin")
SMALL = {"dim": 16, "bucket": 50_000, "wordNgrams": 2, "minn": 2, "maxn": 4, "epoch": 10, "lr": 1}


def workers(bench):
    """Our command and the peer's, each to be followed by a job."""
    ours = [*bench.program("either"), LIBRARIES[0]]
    return [list(map(str, command)) for command in (ours, bench.peer(module="either"))]


def best_figures(bench, *job):
    return [float(bench.best(*worker, *job).output) for worker in workers(bench)]


def every(step, source, target):
    target.write_bytes(
        b"".join(line + b"\n" for line in source.read_bytes().split(b"\n")[:-1:step])
    )
    return target


def same_scores(bench):
    """fastText's models: differences from its probabilities, on text in 200 languages

    The models are three published ones, and one for each loss, plain and quantised. Under `ova` and
    `ns` fastText reads its sigmoid from a table, so a rounding can move a score by a whole step.
    """
    train = every(20, bench.split("sib200_langid", "train"), bench.scratch / "few.txt")
    test = every(20, bench.split("sib200_langid", "test"), bench.scratch / "scripts.txt")
    models = [bench.data / "models" / name for name in PUBLISHED]
    for loss in ("softmax", "hs", "ova", "ns"):
        settings = json.dumps({**SMALL, "loss": loss})
        run(*workers(bench)[1], "train", train, bench.scratch / loss, settings)
        models += [bench.scratch / f"{loss}.{ending}" for ending in ("bin", "ftz")]
    for worker in workers(bench):
        run(*worker, "probabilities", test, *models)

    results = {}
    for number, model in enumerate(models):
        ours, theirs = (np.load(bench.scratch / f"{name}-{number}.npy") for name in LIBRARIES)
        errors, stepped = abs(ours - theirs), model.stem in ("ova", "ns")
        allowed = 0.008 if stepped else 1e-4
        bench.check(f"{model.name}: largest, in 1e-4", 1e4 * errors.max(), at_most=1e4 * allowed)
        if stepped:
            bench.check(f"{model.name}: % within 1e-4", 100 * (errors < 1e-4).mean(), at_least=99.9)
        our_best, their_best = (own > own.max(axis=1)[:, None] - 1e-6 for own in (ours, theirs))
        others = ~(our_best & their_best).any(axis=1)
        bench.check(f"{model.name}: other top labels", others.sum(), at_most=0)
        results[model.name] = {
            "stepped": stepped,
            "texts": len(ours),
            "largest": float(errors.max()),
            "share_over_1e-4": float((errors >= 1e-4).mean()),
            "other_top_labels": int(others.sum()),
        }
    return results


def classic(bench):
    """`classic supervised` at fastText's default settings, on two threads"""
    ours, theirs = bench.scratch / "classic", bench.scratch / "theirs.bin"
    for name in ("cooking", "imdb"):
        train, test = (bench.split(name, split) for split in ("train", "test"))
        our_time, their_time = bench.race(
            [*OURS, "classic", "supervised", "-input", train, "-output", ours, "-thread", 2],
            bench.peer("train", train, theirs, json.dumps({"thread": 2})),
        )
        note = f"{our_time:.1f} s with the .vec, against {their_time:.1f} s without"
        bench.target(f"{name}: times as fast", their_time / our_time, note)
        our_score, their_score = (
            float(run(*bench.peer("test", model, test)).output) for model in (f"{ours}.bin", theirs)
        )
        bench.check(f"{name}: P@1", our_score, at_least=their_score - 1)


def imported_speed(bench):
    """`predict` from Python, without start-up"""
    lid, cooking = (bench.data / "models" / name for name in PUBLISHED[:2])
    ours, theirs = best_figures(bench, "bulk", lid, bench.split("sib200_langid", "train"))
    note = f"{ours:.2f} s against {theirs:.2f} s"
    bench.target("lid.176.ftz, a list: times as fast", theirs / ours, note)
    for model in (lid, cooking, bench.data / "models" / PUBLISHED[2]):
        ours, theirs = best_figures(bench, "single", model, bench.split("banking77", "test"))
        note = f"{ours:.1f} µs against {theirs:.1f} µs"
        bench.target(f"{model.name}: a call over theirs", ours / theirs, note)


def shared_memory(bench):
    """Four workers on workload A's model"""
    theirs, ours = bench.scratch / "theirs.bin", bench.scratch / "exported.safetensors"
    train, test = (bench.split(WORKLOADS["A"].data, split) for split in ("train", "test"))
    brief = WORKLOADS["A"]._replace(epochs=1)  # The model's size does not depend on the epochs.
    run(*bench.peer("train", train, theirs, brief.fasttext_settings()))
    run(*OURS, "export", theirs, "--out", ours)
    run(*OURS, "predict", ours, "--text", "Compiling is not what is measured.")
    our_mb, their_mb = (
        megabytes_of_four([*worker, "hold", model, test])
        for worker, model in zip(workers(bench), (ours, theirs), strict=True)
    )
    note = f"{our_mb:.0f} MB against {their_mb:.0f} MB"
    bench.check("PSS over fastText's", our_mb / their_mb, at_most=0.25, note=note)


def megabytes_of_four(command):
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        if not all(process.stdout.readline() for process in processes):
            raise Failed(f"{command} failed.")
        reports = (Path(f"/proc/{own.pid}/smaps_rollup").read_text() for own in processes)
        return sum(int(re.search(r"Pss:\s*(\d+)", report)[1]) for report in reports) * 1024 / 1e6
