"""Accuracy, time and peak memory beside an earlier commit. It fails if one has become worse.

The two take turns, so that a machine whose speed drifts slows both. Each command runs
twice, and up to twice more while a figure looks worse. On one set, worse is a mean accuracy that is
lower by the test split's standard error or 0.3 point, a best time that is longer by 15 percent plus
0.05 seconds, or a least peak that is higher by 10 percent plus 10 MB. Over five sets or more, it is
also a mean P@1 that is lower by 0.25 point, or times that are longer by 8 percent.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import ROOT, Bench, geometric_mean, run
from benchmarks.sets.texts import examples, lines_of, write_lines

LAST_RELEASE = "5e5ff54"  # 0.1.0
CHECKOUTS = ROOT / ".bench-base"  # Kept between runs, for their compiled kernels.

ROUNDS = 2
EXTRA_ROUNDS = 2  # While a figure looks worse, in case that is noise.
SLOW_ROUND_SECONDS = 20  # A part whose rounds take longer gets only one extra.
POINTS_OF_NOISE = {  # About the standard error of each test split, and at least 0.3.
    "zh_waimai": 0.6,
    "banking77": 0.5,
    "clinc150": 0.4,
    "cooking": 0.8,
    "goemotions": 0.7,
    "emobank": 2.0,
    "imdb": 0.3,
    "sib200_langid": 0.3,
    "tib_subjects": 0.5,
}
TIB_ROWS = 20_000  # Enough for the sampled loss and a shortlist, in a fraction of the time.
# Noise cancels in a mean, so the means of this many sets or more get tighter limits.
MIN_SETS_FOR_MEANS = 5
MEAN_POINTS_OF_NOISE = 0.25
MAX_MEAN_TIME_RATIO = 1.08


class Side(NamedTuple):
    """A checkout, and a scratch folder of its own."""

    checkout: Path
    folder: Path

    @property
    def app(self):
        # -P keeps the current folder's package from standing in for the checkout's.
        return ["env", f"PYTHONPATH={self.checkout}", sys.executable, "-P", "-m", "fasttext_app"]


class Comparison(NamedTuple):
    what: str
    unit: str  # "points", "s" or "MB".
    now: float
    base: float
    limit: float

    @property
    def is_worse(self):
        return self.now < self.limit if self.unit == "points" else self.now > self.limit


def costs(what, measured):
    return {(what, "s"): measured.seconds, (what, "MB"): measured.peak_mb}


def train_and_predict(bench, name):
    """A function that measures one side once: `train` with no flags, `predict` and `evaluate`."""
    if name == "emobank":
        train, test = (bench.data / name / f"{split}.csv" for split in ("train", "test"))
        reading = ["--label-column", "valence"]
        training = [*reading, "--loss", "regression"]
        what, metric = "Pearson", "pearson"
    else:
        train, test = (bench.split(name, split) for split in ("train", "test"))
        reading = training = []
        what, metric = "P@1", "precision_at_k"
    if name == "tib_subjects":
        train = write_lines(train.with_stem("first-rows"), lines_of(train)[:TIB_ROWS])

    def measure(side):
        model = side.folder / f"{name}.safetensors"
        figures = costs("train", run(*side.app, "train", train, "--out", model, *training))
        figures |= costs("predict", run(*side.app, "predict", model, test))
        scores = json.loads(run(*side.app, "evaluate", model, test, "--json", *reading).output)
        return {(what, "points"): 100 * scores[metric]} | figures

    return measure


def score(bench):
    """The same for `score`, on four shards of imdb's test texts, as JSON Lines and as Parquet."""
    texts = examples(bench.split("imdb", "test"))[1]
    table = pa.table({"id": range(len(texts)), "text": texts})
    lines = [json.dumps(row) for row in table.to_pylist()]
    for kind in ("jsonl", "parquet"):
        (bench.scratch / kind).mkdir(exist_ok=True)
    for shard in range(4):
        write_lines(bench.scratch / f"jsonl/{shard}.jsonl", lines)
        pq.write_table(table, bench.scratch / f"parquet/{shard}.parquet")

    def measure(side):
        model = side.folder / "imdb.safetensors"
        if not model.exists():
            run(*side.app, "train", bench.split("imdb", "train"), "--out", model)
        figures = {}
        for kind in ("jsonl", "parquet"):
            out = side.folder / "scored"
            scoring = run(*side.app, "score", model, bench.scratch / kind, "--out", out)
            figures |= costs(kind, scoring)
            shutil.rmtree(out)
        return figures

    return measure


PARTS = {name: partial(train_and_predict, name=name) for name in POINTS_OF_NOISE} | {"score": score}


def compared(part, now, base):
    """From each side's rounds. Accuracy is the mean, and a cost is the least."""
    comparisons = []
    for what, unit in now[0]:
        summary = mean if unit == "points" else min
        ours, theirs = (summary(each[what, unit] for each in rounds) for rounds in (now, base))
        if unit == "points":
            limit = theirs - POINTS_OF_NOISE[part]
        elif unit == "s":
            limit = 1.15 * theirs + 0.05
        else:
            limit = 1.1 * theirs + 10
        comparisons.append(Comparison(f"{part}: {what}", unit, ours, theirs, limit))
    return comparisons


def take_turns(part, measure, now, base):
    rounds = {now: [], base: []}
    order = [base, now]
    for number in range(1, ROUNDS + EXTRA_ROUNDS + 1):
        for side in order:
            rounds[side].append(measure(side))
        order.reverse()
        comparisons = compared(part, rounds[now], rounds[base])
        if number >= ROUNDS and not any(each.is_worse for each in comparisons):
            break
        seconds = sum(each.now + each.base for each in comparisons if each.unit == "s")
        if number > ROUNDS and seconds > SLOW_ROUND_SECONDS:
            break
    return comparisons


def means(comparisons):
    """A small loss on every set is a loss, though no set shows it alone."""
    points = [each for each in comparisons if each.what.endswith("P@1")]
    if len(points) < MIN_SETS_FOR_MEANS:
        return []
    now = mean(each.now for each in points)
    base = mean(each.base for each in points)
    found = [Comparison("mean P@1", "points", now, base, base - MEAN_POINTS_OF_NOISE)]
    for what in ("train", "predict"):
        times = [each for each in comparisons if each.what.endswith(what) and each.unit == "s"]
        now = geometric_mean([each.now for each in times])
        base = geometric_mean([each.base for each in times])
        limit = MAX_MEAN_TIME_RATIO * base
        found.append(Comparison(f"geometric mean: {what}", "s", now, base, limit))
    return found


def check(bench, comparisons):
    for each in comparisons:
        bound = {"at_least" if each.unit == "points" else "at_most": each.limit}
        bench.check(f"{each.what}, {each.unit}", each.now, note=f"base {each.base:.2f}", **bound)


def checked_out(revision):
    """A folder with the files of that commit."""
    git = ["git", "-C", ROOT]
    find = [*git, "rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.run(find, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not commit:
        sys.exit(f"This clone has no commit {revision}. Fetch it, or name another as the base.")
    folder = CHECKOUTS / commit
    if not folder.exists():
        CHECKOUTS.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=CHECKOUTS))
        archive = subprocess.check_output([*git, "archive", commit])
        subprocess.run(["tar", "-x", "-C", draft], input=archive, check=True)
        draft.rename(folder)
    return folder


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quick", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="holds SET/{train,test}.txt.xz")
    parser.add_argument(
        "--base", default=LAST_RELEASE, help="a commit; by default the last release"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}; there are {', '.join(PARTS)}")
    parts = options.parts or list(PARTS)
    for part in parts:
        folder = options.data / ("imdb" if part == "score" else part)
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder; docs/benchmarks.md says what --data holds")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data, Path(scratch))
        now = Side(ROOT, bench.scratch / "now")
        base = Side(checked_out(options.base), bench.scratch / "base")
        print(f"The working tree beside {options.base}, on two cores")
        for side in (now, base):
            side.folder.mkdir()
            bench.warm_up(side.app, side.checkout)
        comparisons = []
        for part in parts:
            found = take_turns(part, PARTS[part](bench), now, base)
            check(bench, found)
            comparisons += found
        check(bench, means(comparisons))
    if bench.failed:
        sys.exit(f"Worse than {options.base}: {'; '.join(bench.failed)}")


if __name__ == "__main__":
    main()
