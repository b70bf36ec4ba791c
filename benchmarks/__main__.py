import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.accuracy import accuracy, engines, unseen
from benchmarks.compat import classic, imported_speed, same_scores, shared_memory
from benchmarks.compression import compression
from benchmarks.formats import formats, pieces
from benchmarks.harness import Bench
from benchmarks.improving import calibration, tuning, tuning_unseen, wrong_labels
from benchmarks.scoring import scoring
from benchmarks.speed import speed, startup

PARTS = {
    part.__name__: part
    for group in (
        (startup, accuracy, engines, unseen, speed),
        (formats, pieces, scoring),
        (calibration, wrong_labels, compression, tuning, tuning_unseen),
        (same_scores, classic, imported_speed, shared_memory),
    )
    for part in group
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="holds SET/{train,test}.txt.xz")
    parser.add_argument("--peer-python", type=Path, required=True, help="a Python with fastText")
    parser.add_argument("--nltk", type=Path, help="the corpora folder of the NLTK data collection")
    parser.add_argument("--repeats", type=int, default=2, help="runs to take the best time of")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder; docs/benchmarks.md says what it holds")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            options.data, Path(scratch), options.peer_python, options.nltk, options.repeats
        )
        for name in options.parts or PARTS:
            print(PARTS[name].__doc__)
            PARTS[name](bench)
    if bench.missed:
        sys.exit(f"Missed: {'; '.join(bench.missed)}")


main()
