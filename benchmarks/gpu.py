"""The kernels' tests on a GPU, then the GPU's targets. It installs and downloads nothing.

Each part has a process of its own, because a fault on a GPU spoils the rest of its process.
It is stopped within eight minutes. A part that fails, runs out of time or lacks its data does not
stop the rest, and the exit status is then 1. Every line is added to the log as it comes.

Beforehand, on any machine, `--pack FOLDER` copies the data into .gpu-data/, to take along with the
checkout. FOLDER holds SET/train.txt.xz and SET/test.txt.xz for banking77, imdb, sib200_langid and
tib_subjects. The tests, `ranking` and `bandwidth` need no data. The marks are for one H100, and
stand in benchmarks/parts/gpu.py.
"""

import argparse
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import ROOT

PACKED = ROOT / ".gpu-data"
MAX_PACKED_MB = 50
INTERRUPT_SECONDS = 450  # A part is then stopped as by Ctrl-C, so that pytest lists its failures.
KILL_SECONDS = 470
PACKAGES = ("torch", "triton", "numba", "llvmlite", "numpy", "pyarrow")

TESTS = {
    "test_lookup": "tests/kernels/test_lookup.py",
    "test_engine": "tests/kernels/test_engine.py",
    "test_classifier": "tests/kernels/test_classifier.py",
    "test_contention": "tests/gpu",
}
DATA_SETS = {  # What each function of `parts/gpu.py` reads.
    "accuracy": ("banking77", "imdb", "sib200_langid"),
    "training": ("imdb",),
    "uneven_work": ("imdb",),
    "ranking": (),
    "many_labels": ("tib_subjects",),
    "ranks": ("imdb",),
    "bandwidth": (),
}
PARTS = [*TESTS, *DATA_SETS]


def files_of(parts):
    """The data files that these parts read, relative to the data's folder."""
    names = sorted({name for part in parts for name in DATA_SETS.get(part, ())})
    return [Path(name, f"{split}.txt.xz") for name in names for split in ("train", "test")]


def pack(source, target):
    files = files_of(PARTS)
    for file in files:
        if not (source / file).is_file():
            sys.exit(f"{source / file} is missing. --help says what the folder holds.")
    megabytes = sum((source / file).stat().st_size for file in files) / 1e6
    if megabytes > MAX_PACKED_MB:
        sys.exit(f"The data takes {megabytes:.0f} MB, over {MAX_PACKED_MB}. Compress it by xz -9.")
    for file in files:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / file, target / file)
    print(f"Packed {megabytes:.1f} MB into {target}.")


def command_for(part, data, rehearse):
    if part in TESTS:
        # The tests' conftest.py needs packages that a GPU machine may lack.
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest", TESTS[part]]
    size = "rehearsal" if rehearse else "full"
    return [sys.executable, "-m", "benchmarks.parts.gpu", part, data, size]


def run_part(command, report):
    """Report each line that the command prints as it comes, and return how it ended."""
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    )

    def stop(how):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, how)

    interrupt = threading.Timer(INTERRUPT_SECONDS, stop, [signal.SIGINT])
    kill = threading.Timer(KILL_SECONDS, stop, [signal.SIGKILL])
    started = time.monotonic()
    interrupt.start()
    kill.start()
    try:
        for line in process.stdout:
            report(line.rstrip("\n"))
        status = process.wait()
    finally:
        interrupt.cancel()
        kill.cancel()
        stop(signal.SIGKILL)
        process.stdout.close()
    if time.monotonic() - started >= INTERRUPT_SECONDS:
        return "ran out of time"
    return "failed" if status else "passed"


def machine(rehearse):
    """What the figures were measured on."""
    import torch

    if rehearse:
        gpus = "A rehearsal, in which no figure counts"
    elif torch.cuda.is_available():
        gpus = f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"
    else:
        sys.exit("This check needs a GPU, and torch finds none. `make kernel-check` needs none.")
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed.get(name, 'absent')}" for name in PACKAGES)
    return f"{gpus}; {len(os.sched_getaffinity(0))} cores; {versions}"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, default=PACKED, help="holds SET/{train,test}.txt.xz")
    parser.add_argument("--pack", type=Path, metavar="FOLDER", help="only copy its data to --data")
    parser.add_argument(
        "--log", type=Path, default=ROOT / "gpu-check.log", help="the output is added to this file"
    )
    parser.add_argument("--cores", type=int, help="for the CPU and the GPU alike; by default all")
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, on toy sizes, and judge nothing"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}; there are {', '.join(PARTS)}")
    if options.cores is not None and options.cores < 1:
        parser.error("--cores must be 1 or more")
    return options


def main():
    options = parse_arguments()
    data = options.data.resolve()
    if options.pack:
        pack(options.pack, data)
        return
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    os.environ["TRITON_INTERPRET"] = "1" if options.rehearse else "0"
    heading = machine(options.rehearse)
    options.log.parent.mkdir(parents=True, exist_ok=True)

    def report(line):
        with options.log.open("a", encoding="utf-8") as log:
            print(line, file=log)
        print(line, flush=True)

    report(heading)
    problems = []
    for part in options.parts or PARTS:
        report(f"== {part}")
        started = time.monotonic()
        if missing := [file for file in files_of([part]) if not (data / file).is_file()]:
            report(f"{data / missing[0]} is missing. --pack FOLDER copies the data there.")
            ending = "had no data"
        else:
            ending = run_part(command_for(part, data, options.rehearse), report)
        report(f"== {part} {ending}, after {time.monotonic() - started:.0f} s")
        if ending != "passed":
            problems.append(f"{part} {ending}")
    report("; ".join(problems) or "Every part passed.")
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
