"""Scoring a corpus."""

import json

from benchmarks.accuracy import trained
from benchmarks.harness import OURS, run


def scoring(bench):
    """Peak memory of score"""
    model = trained(bench, "imdb")[1]
    lines = bench.split("imdb", "test").read_text("utf-8").split("\n")[:-1]
    content = "".join(json.dumps({"text": line.split(" ", 1)[1]}) + "\n" for line in lines)
    runs = []
    for times in (1, 10):
        shard = bench.scratch / f"corpus{times}.jsonl"
        with shard.open("w") as stream:
            stream.writelines([content] * times)
        runs.append(run(*OURS, "score", model, shard, "--out", bench.scratch / f"scored{times}"))
    rate = 10 * len(content) / 1e6 / runs[1].seconds
    note = f"{runs[1].peak_mb:.0f} MB at peak, {rate:.0f} MB of input a second"
    bench.check("imdb ×10 over imdb", runs[1].peak_mb / runs[0].peak_mb, at_most=1.2, note=note)
