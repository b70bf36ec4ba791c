"""Each kernel beside its limit, on one thread."""

import timeit
from functools import partial

import numba
import numpy as np

from benchmarks.harness import OURS, run
from benchmarks.speed import WORKLOADS
from benchmarks.tables import table
from benchmarks.texts import examples
from fasttext_app.config import Training
from fasttext_app.engines.cpu import CpuEngine
from fasttext_app.engines.interface import Examples, State
from fasttext_app.features.tokens import tokenize
from fasttext_app.io.batch import BATCH_BYTES
from fasttext_app.model.loading import load_classifier
from fasttext_app.model.lookup import sum_rows
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged

TABLE_BYTES = 2**29  # Far more than a cache holds.
LINE_BYTES = 64
WIDTHS = (16, 64, 256)  # Whole cache lines.
BAGS, BAG_SIZE = 8000, 250


def kernels(bench):
    """Kernels beside their limits"""
    rows = [
        [what, unit, f"{rate:,.0f}", f"{limit:,.0f}", f"{100 * rate / limit:.1f}%"]
        for what, unit, rate, limit in (*row_kernels(), *text_kernels(bench))
    ]
    return table(["kernel", "unit", "rate", "limit", "share"], rows)


def millions_a_second(count, work, *arguments):
    """The best of several calls, of which the first may compile."""
    return count / 1e6 / min(timeit.repeat(partial(work, *arguments), number=1, repeat=4))


@numba.njit
def count_spaces(data):
    count = 0
    for at in range(len(data)):
        count += data[at] == 32
    return count


def row_kernels():
    random, count = np.random.default_rng(0), BAGS * BAG_SIZE
    cells = np.full((TABLE_BYTES + LINE_BYTES) // 4, 0.01, np.float32)
    cells = cells[-cells.ctypes.data % LINE_BYTES // 4 :][: TABLE_BYTES // 4]
    bandwidth = millions_a_second(cells.nbytes, np.max, cells.view(np.uint8))
    # With random labels and a low rate the errors stay large, so every example takes a step.
    labels = Ragged(random.integers(2, size=BAGS, dtype=np.int32), np.arange(BAGS + 1))
    settings = Training(loss="softmax", margin=False, output_lr_scale=0.01)
    for width in WIDTHS:
        rows = cells.reshape(-1, width)
        ids = random.integers(len(rows), size=count, dtype=np.int32)
        weights = np.full(count, BAG_SIZE**-0.5, np.float32)
        bags = Ragged(ids, BAG_SIZE * np.arange(BAGS + 1), weights)
        rate = millions_a_second(count * 4 * width, sum_rows, rows, bags)
        yield f"`sum_rows`, dim {width}", "MB of rows a second", rate, bandwidth

        state = State((rows,), np.eye(2, width, dtype=np.float32), np.zeros(2, np.float32))
        data = Examples((bags,), labels, np.ones(BAGS, np.float32))
        train, order = CpuEngine(state, settings, 1).train, random.permutation(BAGS)
        rate = millions_a_second(count * 4 * width, train, data, order, 0.01, 0.01)
        yield f"`CpuEngine.train`, dim {width}", "MB of rows a second", rate, bandwidth / 2


def rate_over(batches, size, work):
    def each():
        for batch in batches:
            work(batch)

    return millions_a_second(size, each)


def text_kernels(bench):
    model = bench.scratch / "model.safetensors"
    for workload in (WORKLOADS["A"], WORKLOADS["D"]):
        path = bench.split(workload.data, "test")
        run(*OURS, "train", path, "--out", model, *workload._replace(dim=8, epochs=1).flags())
        texts = arrow.strings(examples(path)[1])
        size = len(arrow.to_bytes(texts)[0])
        step = max(1, len(texts) * BATCH_BYTES // size)
        batches = [texts[at : at + step] for at in range(0, len(texts), step)]
        scan = rate_over([arrow.to_bytes(batch)[0] for batch in batches], size, count_spaces)
        for name, work in (
            ("tokenize", partial(tokenize, tokenizer="unicode")),
            ("Encoder.encode", load_classifier(model).encoder.encode),
        ):
            rate = rate_over(batches, size, work)
            yield f"`{name}`, {workload.data}", "MB of text a second", rate, scan
