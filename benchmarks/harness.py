"""Timing whole processes, and printing each figure beside its target."""

import json
import lzma
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

OURS = [sys.executable, "-m", "fasttext_app"]
PEER_SCRIPT = Path(__file__).with_name("fasttext_peer.py")


@dataclass
class Run:
    seconds: float
    peak_mb: float
    output: str


def run(*command):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{process.args} failed:\n{errors.read().decode()}")
        return Run(seconds, usage.ru_maxrss * 1024 / 1e6, out.read().decode())


def geometric_mean(values):
    return math.prod(values) ** (1 / len(values))


@dataclass
class Bench:
    data: Path
    scratch: Path
    peer_python: Path
    nltk: Path | None
    repeats: int
    missed: list[str] = field(default_factory=list)

    def split(self, name, split):
        """The path of a set's split as plain text."""
        path = self.scratch / name / f"{split}.txt"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(lzma.decompress((self.data / name / f"{split}.txt.xz").read_bytes()))
        return path

    def peer(self, *arguments):
        return [self.peer_python, PEER_SCRIPT, *arguments]

    def race(self, *commands):
        """Each command's best time. They take turns, so that a slow minute slows them all."""
        rounds = [[run(*command).seconds for command in commands] for _ in range(self.repeats)]
        return [min(times) for times in zip(*rounds, strict=True)]

    def accuracy(self, model, test):
        scores = json.loads(run(*OURS, "evaluate", model, test, "--json").output)
        return 100 * scores["precision_at_k"]

    def check(self, what, figure, *, at_least=None, at_most=None, note=""):
        met = figure >= at_least if at_most is None else figure <= at_most
        target = f"≥ {at_least:.4g}" if at_most is None else f"≤ {at_most:.4g}"
        print(f"  {what:<46}{figure:>9.2f}  {target:<8}{'met' if met else 'MISSED':<8}{note}")
        self.missed += [] if met else [what]
