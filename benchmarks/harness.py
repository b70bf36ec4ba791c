"""Timing whole processes, and printing each figure beside its target."""

import compileall
import json
import lzma
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
OURS = [sys.executable, "-m", "fasttext_app"]
PEER_SCRIPT = Path(__file__).with_name("fasttext_peer.py")
STOPWATCH = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py")]
LIBRARIES = {"fasttext": "fasttext", "fasttext-turbo": "fasttext", "fasttext-new": "fasttext_new"}
FORKS = tuple(LIBRARIES)[1:]
SLOW_SECONDS = 60  # A command that takes longer is run only once.


@dataclass
class Run:
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float


class Result(NamedTuple):
    score: float
    seconds: float


class Failed(SystemExit):
    """A command that ended badly. Unless it is caught, so do the benchmarks."""


def run(*command):
    """With under ten threads fastText leaves part of its table uninitialised, and sometimes fails.

    It then starts again, with a fresh clock.
    """
    for _ in range(4 if PEER_SCRIPT in command else 0):
        try:
            return _timed(command)
        except Failed as failure:
            print(failure, file=sys.stderr)
    return _timed(command)


def _timed(command):
    command, scratch = list(map(str, command)), tempfile.NamedTemporaryFile
    os.sync()  # Or this command would pay for writing out the last one's files.
    with scratch() as out, scratch() as errors, scratch() as report:
        subprocess.run([*STOPWATCH, report.name, *command], stdout=out, stderr=errors)
        seconds, cpu, kilobytes, status = map(float, report.read().split() or (0, 0, 0, 1))
        out.seek(0), errors.seek(0)
        if status:
            reason = errors.read().decode(errors="replace")
            raise Failed(f"{command} failed with status {status:.0f}:\n{reason}")
        return Run(seconds, kilobytes * 1024 / 1e6, out.read().decode(), cpu)


def geometric_mean(values):
    return math.prod(values) ** (1 / len(values))


@dataclass
class Bench:
    data: Path
    scratch: Path
    peer_python: Path | None = None
    nltk: Path | None = None
    repeats: int = 1
    docs: Path | None = None  # The folder to write tables and the plot in, if any.
    missed: list[str] = field(default_factory=list)

    def split(self, name, split):
        """The path of a set's split as plain text."""
        path = self.scratch / name / f"{split}.txt"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(lzma.decompress((self.data / name / f"{split}.txt.xz").read_bytes()))
        return path

    def peer(self, *arguments, name="fasttext"):
        """The command for fastText or a fork. Their environments are in one folder."""
        python = self.peer_python.parents[2] / name / "bin/python"
        if not python.exists():
            sys.exit(f"{python} does not exist. `make bench` builds the peers.")
        return [python, PEER_SCRIPT, LIBRARIES[name], *arguments]

    def best_runs(self, *commands, may_fail=()):
        """Each command's quickest run, or None for one of `may_fail` that never finished.

        A command's runs follow one another, so that the later ones find its files in memory.
        """
        runs = [[] for _ in commands]
        for command, own in zip(commands, runs, strict=True):
            for _ in range(self.repeats):
                try:
                    if not own or own[0].seconds <= SLOW_SECONDS:
                        own.append(run(*command))
                except Failed as failure:
                    if command not in may_fail:
                        raise
                    print(failure, file=sys.stderr)
        return [min(own, key=lambda each: each.seconds, default=None) for own in runs]

    def race(self, *commands):
        """Each command's best time."""
        return [best.seconds for best in self.best_runs(*commands)]

    def warm_up(self, app=OURS, checkout=ROOT):
        """Compile the bytecode, as pip does, and the kernels, so that no race pays for that."""
        compileall.compile_dir(checkout / "fasttext_app", quiet=1)
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        sample = folder / "sample.txt"
        model = folder / "model.safetensors"
        sample.write_text("".join(f"__label__{n % 2} word{n % 4} text\n" for n in range(100)))
        run(*app, "prepare", sample, "--out", folder / "prepared")
        for data in (sample, folder / "prepared"):
            run(*app, "train", data, "--out", model)
        run(*app, "predict", model, sample)

    def accuracy(self, model, test):
        scores = json.loads(run(*OURS, "evaluate", model, test, "--json").output)
        return 100 * scores["precision_at_k"]

    def check(self, what, figure, *, at_least=None, at_most=None, note=""):
        """Print the figure beside its target, and return the same as a table's row."""
        met = figure >= at_least if at_most is None else figure <= at_most
        target = f"≥ {at_least:.4g}" if at_most is None else f"≤ {at_most:.4g}"
        result = "met" if met else "MISSED"
        print(f"  {what:<46}{figure:>9.2f}  {target:<8}{result:<8}{note}")
        if not met:
            self.missed.append(what)
        return what, f"{figure:.2f}", target, result, note
