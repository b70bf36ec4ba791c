import argparse
import inspect
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import render, store
from benchmarks.harness import Bench, Failed
from benchmarks.parts.catalogue import IN_DOCS, PARTS


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default those in the docs"
    )
    parser.add_argument("--data", type=Path, required=True, help="holds SET/{train,test}.txt.xz")
    parser.add_argument("--peers", type=Path, required=True, help="holds each peer's environment")
    parser.add_argument("--nltk", type=Path, help="the corpora folder of the NLTK data collection")
    parser.add_argument("--repeats", type=int, default=1, help="runs to take the best time of")
    parser.add_argument(
        "--write-docs", action="store_true", help="store the figures, and render the docs' tables"
    )
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder; docs/benchmarks.md says what it holds")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}; there are {', '.join(PARTS)}")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return options


def measure(bench, name, write_docs):
    """Run a part. If it crashes, that counts as a failed check, and the other parts still run."""
    bench.part = name
    bench.marks = {}
    print(f"{name}: {inspect.getdoc(PARTS[name]).splitlines()[0]}")
    started = time.monotonic()
    try:
        figures = PARTS[name](bench)
    except (Exception, Failed) as error:
        print(error if isinstance(error, Failed) else traceback.format_exc(), file=sys.stderr)
        bench.failed.append(f"{name} did not finish")
        return
    if write_docs and name in IN_DOCS:
        store.save_figures(name, figures, bench.marks)
    print(f"  {name} took {time.monotonic() - started:.0f} s.\n")


def main():
    options = parse_arguments()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data, Path(scratch), options.peers, options.nltk, options.repeats)
        bench.warm_up()
        for name in options.parts or IN_DOCS:
            measure(bench, name, options.write_docs)
    if bench.missed:
        print("Missed targets:", *bench.missed, sep="\n  ")
    if options.write_docs:
        try:
            render.write_docs()
        except ValueError as error:
            bench.failed.append(f"the docs were not rendered: {error}")
    if bench.failed:
        sys.exit("\n  ".join(["Failed checks:", *bench.failed]))


if __name__ == "__main__":
    main()
