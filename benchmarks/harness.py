"""Timing whole processes, and printing each figure beside its mark."""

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

from benchmarks.targets import TARGETS, Mark

ROOT = Path(__file__).parents[1]
OURS = [sys.executable, "-m", "fasttext_app"]
STOPWATCH = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py")]
LIBRARIES = {"fasttext": "fasttext", "fasttext-turbo": "fasttext", "fasttext-new": "fasttext_new"}
FORKS = tuple(LIBRARIES)[1:]
# With under ten threads fastText leaves part of its table uninitialised. Fresh pages hold zeros.
FRESH_PAGES = "MALLOC_MMAP_THRESHOLD_=131072"
MIN_SECONDS = 3  # A quicker command is repeated until it has run for this long in all.
SLOW_SECONDS = 60  # A command that takes longer is run only once.


@dataclass
class Run:
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float


class Failed(SystemExit):
    """A command that ended badly. Unless it is caught, so do the benchmarks."""


def run(*command):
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


def _compiled_kernels():
    folder = os.environ.get("NUMBA_CACHE_DIR") or ROOT / "fasttext_app/native/__pycache__"
    return set(Path(folder).rglob("*.kernel"))


@dataclass
class Bench:
    data: Path
    scratch: Path
    peers: Path | None = None  # It holds an environment for each peer.
    nltk: Path | None = None
    repeats: int = 1
    part: str = ""  # The one that is running.
    marks: dict[str, float] = field(default_factory=dict)  # That part's figures, by their marks.
    missed: list[str] = field(default_factory=list)  # Targets.
    failed: list[str] = field(default_factory=list)  # Checks.

    def split(self, name, split):
        """The path of a set's split as plain text."""
        path = self.scratch / name / f"{split}.txt"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(lzma.decompress((self.data / name / f"{split}.txt.xz").read_bytes()))
        return path

    def program(self, module, environment=None):
        """The command for a module of `peers/`, in a peer's environment or in this one."""
        python = self.peers / environment / "bin/python" if environment else Path(sys.executable)
        if not python.exists():
            raise Failed(f"{python} does not exist. Run `make .peers/{environment}/ready`.")
        return ["env", f"PYTHONPATH={ROOT}", python, "-m", f"benchmarks.peers.{module}"]

    def peer(self, *arguments, name="fasttext", module="fasttext"):
        """The command for fastText or a fork."""
        command = [*self.program(module, name), LIBRARIES[name], *arguments]
        if name == "fasttext" and arguments[:1] in (("train",), ("trial",)):
            return ["env", FRESH_PAGES, *command]
        return command

    def best(self, *command, before=lambda: None):
        """The quickest run, of those that compiled no kernel. `before` is called before each.

        The runs follow one another, so that the later ones find the command's files in memory.
        """
        runs = []
        while len(runs) < self.repeats or sum(each.seconds for each in runs) < MIN_SECONDS:
            before()
            kernels = _compiled_kernels()
            timed = run(*command)
            if _compiled_kernels() == kernels:
                runs.append(timed)
                if timed.seconds > SLOW_SECONDS:
                    break
        return min(runs, key=lambda each: each.seconds)

    def best_runs(self, *commands):
        return [self.best(*command) for command in commands]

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

    def evaluate(self, model, test, *flags):
        return json.loads(run(*OURS, "evaluate", model, test, "--json", *flags).output)

    def accuracy(self, model, test, *flags):
        return 100 * self.evaluate(model, test, *flags)["precision_at_k"]

    def check(self, what, figure, *, at_least=None, at_most=None, note=""):
        """Print the figure beside its mark. A miss fails the run."""
        if not self._meets(what, figure, Mark(at_least, at_most), "FAILED", note):
            self.failed.append(f"{self.part}: {what}" if self.part else what)

    def target(self, what, figure, note=""):
        """Print the figure beside its mark in `targets.py`. A miss is only reported."""
        mark = TARGETS[self.part][what]
        if not self._meets(what, figure, mark, "missed", note):
            self.missed.append(f"{self.part}: {what} is {figure:.2f}, not {mark}")

    def _meets(self, what, figure, mark, otherwise, note):
        self.marks[what] = float(figure)
        met = mark.is_met(figure)
        print(f"  {what:<52}{figure:>9.2f}  {mark!s:<9}{'met' if met else otherwise:<8}{note}")
        return met
