"""Scoring a corpus."""

import json

from benchmarks.accuracy import trained
from benchmarks.harness import OURS, run
from benchmarks.texts import examples


def scoring(bench):
    """Peak memory of score"""
    model = trained(bench, "imdb")[1]
    texts = examples(bench.split("imdb", "test"))[1]
    content = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    runs = []
    for times in (1, 10):
        shard = bench.scratch / f"corpus{times}.jsonl"
        with shard.open("w") as stream:
            stream.writelines([content] * times)
        runs.append(run(*OURS, "score", model, shard, "--out", bench.scratch / f"scored{times}"))
    rate = 10 * len(content) / 1e6 / runs[1].seconds
    note = f"{runs[1].peak_mb:.0f} MB at peak, {rate:.0f} MB of input a second"
    bench.check("imdb ×10 over imdb", runs[1].peak_mb / runs[0].peak_mb, at_most=1.2, note=note)
