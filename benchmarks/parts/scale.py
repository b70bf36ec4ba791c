"""Data beyond memory, several ranks, and carrying on from a model.

Streaming writes the ids to disk, and reads them in every epoch. `--init` gets the second half of a
shuffled training split, and is compared with the first half alone.
"""

import random
import socket
import sys

from benchmarks.harness import OURS, run
from benchmarks.sets.texts import lines_of, repeated, write_lines

FEW, MORE, MANY = 3, 10, 30  # Copies of imdb.
BUDGET_MB = 1000
NEW_WORDS = 40  # A line. Even the fewest copies then overflow the vocabulary.


def scale(bench):
    """Streaming, preparing, two ranks and --init"""
    streaming(bench)
    preparing(bench)
    ranks(bench)
    continuing(bench)


def streaming(bench):
    imdb, model = bench.split("imdb", "train"), bench.scratch / "model.safetensors"
    training = *OURS, "train", "--no-calibrate", "--out", model  # Calibrating slows ×3 most.
    held, streamed = bench.best_runs(
        [*training, repeated(imdb, FEW)],
        [*training, repeated(imdb, MANY), "--memory", f"{BUDGET_MB}MB"],
    )
    name, model_mb = f"imdb ×{MANY} in {BUDGET_MB} MB", model.stat().st_size / 1e6
    most, note = BUDGET_MB + model_mb, f"a model of {model_mb:.0f} MB"
    bench.check(f"{name}: peak MB", streamed.peak_mb, at_most=most, note=note)
    ratio = (streamed.seconds / MANY) / (held.seconds / FEW)
    note = f"{streamed.seconds:.1f} s and {held.seconds:.1f} s"
    bench.target("streaming: time a byte over that in memory", ratio, note)


def with_new_words(path, copies):
    """Each line of each copy gains words that no other line has."""
    endings = ["", *(f"x{number}" for number in range(NEW_WORDS))]
    lines = (line + f" w{row}".join(endings) for row, line in enumerate(lines_of(path) * copies))
    return write_lines(path.with_stem("endless"), lines)


def preparing(bench):
    imdb, folder = bench.split("imdb", "train"), bench.scratch / "prepared"
    for name, make in (("imdb", repeated), ("endless words", with_new_words)):
        few, more = (
            run(*OURS, "prepare", make(imdb, copies), "--out", folder).peak_mb
            for copies in (FEW, MORE)
        )
        what, note = f"prepare, {name}: peak ×{MORE} over ×{FEW}", f"{more:.0f} and {few:.0f} MB"
        bench.check(what, more / few, at_most=1.2, note=note)


def torchrun(ranks, module):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-m", "torch.distributed.run"]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", port]
    return [*launcher, "--nproc-per-node", ranks, *meeting, "-m", module]


def ranks(bench):
    folder = bench.scratch / "prepared"
    for name in ("banking77", "imdb"):
        run(*OURS, "prepare", bench.split(name, "train"), "--out", folder)
        one = score_after(bench, name, "one", *OURS, "train", folder)
        two = score_after(bench, name, "two", *torchrun(2, "fasttext_app"), "train", folder)
        what, note = f"{name}: P@1, two ranks from one", f"{two:.2f} and {one:.2f}"
        bench.check(what, abs(two - one), at_most=0.5, note=note)


def continuing(bench):
    name, start = "banking77", bench.scratch / "first.safetensors"
    lines = lines_of(bench.split(name, "train"))
    random.Random(0).shuffle(lines)
    old = write_lines(bench.scratch / "old.txt", lines[: len(lines) // 2])
    new = write_lines(bench.scratch / "new.txt", lines[len(lines) // 2 :])
    before = score_after(bench, name, start.stem, *OURS, "train", old)
    after = score_after(bench, name, "both", *OURS, "train", new, "--init", start)
    what, note = f"{name}: P@1 gained by --init", f"{before:.2f} to {after:.2f}"
    bench.target(what, after - before, note)


def score_after(bench, name, stem, *training):
    model = bench.scratch / f"{stem}.safetensors"
    run(*training, "--out", model)
    return bench.accuracy(model, bench.split(name, "test"))
