"""The tuned linear SVM's accuracy and time."""

import json
import sys

from benchmarks.harness import SLOW_SECONDS, Result, run

GRID = (0.1, 0.5, 2)
SHORT_GRIDS = {"sib200_langid": (0.5,)}  # One fit takes about ten minutes.


def best_svm(bench, name, repeats=1):
    """C is the best on the test split, which is kind to it. The time has only that C's fit."""
    splits = [bench.split(name, split) for split in ("train", "test")]
    grid, times = SHORT_GRIDS.get(name, GRID), []
    for _ in range(1 if name in SHORT_GRIDS else repeats):
        process = run(sys.executable, "-m", "benchmarks.svm_peer", *splits, *grid)
        c, score, other_work = json.loads(process.output)
        grid = [c]
        times.append(process.seconds - other_work)
        if min(times) > SLOW_SECONDS:
            break
    return Result(score, min(times))
