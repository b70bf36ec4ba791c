import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.accuracy import (
    accuracy,
    accuracy_few,
    accuracy_nltk,
    accuracy_unseen,
    engines,
    fasttext_nltk,
)
from benchmarks.compat import classic, imported_speed, same_scores, shared_memory
from benchmarks.compression import compression
from benchmarks.formats import formats, pieces
from benchmarks.growth import growth
from benchmarks.harness import Bench
from benchmarks.headline import headline
from benchmarks.improving import calibration, tuning, tuning_nltk, wrong_labels
from benchmarks.kernels import kernels
from benchmarks.labelling import labelling, labelling_page
from benchmarks.large import large
from benchmarks.limits import limits
from benchmarks.many_labels import many_labels
from benchmarks.onnx_export import onnx_agreement, onnx_speed
from benchmarks.probabilities import moderation, probabilities, regression
from benchmarks.rejecting import rejecting
from benchmarks.report import large_report
from benchmarks.scale import scale
from benchmarks.scoring import scoring, scoring_speed
from benchmarks.serving import crowd, serving
from benchmarks.shipping import shipping
from benchmarks.small_sets import accuracy_small
from benchmarks.speed import speed, startup
from benchmarks.tables import rewrite
from benchmarks.teaching import teaching
from benchmarks.trees import trees

DOCS = Path(__file__).parents[1] / "docs"
PARTS = {
    part.__name__: part
    for group in (
        (startup, accuracy, accuracy_nltk, accuracy_few, accuracy_unseen, accuracy_small),
        (engines, fasttext_nltk),
        (headline, speed, scoring_speed, many_labels, large, kernels, growth, scale),
        (teaching, labelling, labelling_page, formats, pieces, scoring, serving, crowd),
        (moderation, rejecting, regression, probabilities, trees),
        (calibration, wrong_labels, compression, tuning, tuning_nltk),
        (same_scores, classic, imported_speed, shared_memory),
        (limits, large_report, onnx_agreement, onnx_speed, shipping),
    )
    for part in group
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="holds SET/{train,test}.txt.xz")
    parser.add_argument("--peers", type=Path, required=True, help="holds each peer's environment")
    parser.add_argument("--nltk", type=Path, help="the corpora folder of the NLTK data collection")
    parser.add_argument("--repeats", type=int, default=2, help="runs to take the best time of")
    parser.add_argument("--write-docs", action="store_true", help="rewrite these parts' tables")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder; docs/benchmarks.md says what it holds")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    python, docs = options.peers / "fasttext/bin/python", DOCS if options.write_docs else None
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data, Path(scratch), python, options.nltk, options.repeats, docs)
        bench.warm_up()
        for name in options.parts or PARTS:
            print(PARTS[name].__doc__)
            if tables := PARTS[name](bench):
                print(f"\n{tables}\n")
                if docs:
                    rewrite(docs / "benchmarks.md", name, tables)
    if bench.missed:
        sys.exit(f"Missed: {'; '.join(bench.missed)}")


if __name__ == "__main__":
    main()
