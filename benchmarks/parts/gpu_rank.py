"""One rank of `make gpu-check`'s job. The first prints the later epochs' seconds, and P@1."""

import json
import os
import sys
import time

import benchmarks.parts.gpu  # noqa: F401  It ends the job if the fused engine is given up.
import fasttext_app


def main(folder, test, settings):
    ends = {}  # The first epoch also compiles and loads.
    model = fasttext_app.train(
        folder,
        distributed=True,
        progress=lambda progress: ends.update({progress.epoch: time.perf_counter()}),
        **json.loads(settings),
    )
    if os.environ["RANK"] == "0":
        print(max(ends.values()) - ends[1], 100 * model.evaluate(test).precision_at_k)


main(*sys.argv[1:])
