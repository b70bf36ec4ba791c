"""The GPU's targets. `benchmarks.gpu` starts a process of this module for each.

Times leave out compiling and loading. The CPU engine and the GPU's host code get the same cores.
"""

import copy
import json
import logging
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import fasttext_app
from benchmarks.gpu import DATA_SETS
from benchmarks.harness import Bench, run
from benchmarks.parts.scale import torchrun
from benchmarks.sets.texts import repeated
from fasttext_app.api import Model
from fasttext_app.config import Config, Runtime
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.sources import open_source, training_dataset
from fasttext_app.engines.choice import start_engine
from fasttext_app.engines.interface import Examples
from fasttext_app.engines.pytorch import BagClassifier
from fasttext_app.engines.scoring import with_kernels
from fasttext_app.io.options import ReadOptions
from fasttext_app.native.threads import thread_count
from fasttext_app.ragged import Ragged, concatenate, row_range, take
from fasttext_app.training import defaults
from fasttext_app.training.initialization import Initializer
from fasttext_app.training.loader import Collator

THREADS = thread_count(None)


class Scale(NamedTuple):
    device: str
    lines: int | None  # Of each data file.
    settings: dict
    copies: int  # Of imdb.
    steps: int
    table_rows: int
    bags: int


FULL = Scale("cuda", None, {}, 10, 96, 2**23, 2**16)
REHEARSAL = Scale("cpu", 6, {"batch_size": 1, "epochs": 1, "char_ngrams": 0}, 1, 2, 64, 2)


class StopOnFallback(logging.Handler):
    """Another engine's figures must never pass for the fused one's."""

    def emit(self, record):
        sys.exit(record.getMessage())


logging.getLogger("fasttext_app.engines").addHandler(StopOnFallback(logging.WARNING))


def data_file(bench, scale, name, split):
    path = bench.split(name, split)
    if scale.lines is None:
        return path
    lines, few = path.read_bytes().splitlines(), path.with_suffix(".few")
    spread = islice(lines[:: max(1, len(lines) // scale.lines)], scale.lines)
    few.write_bytes(b"\n".join(b" ".join(line.split()[:8]) for line in spread))
    return few


def seconds(work, device):
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    finish()
    start = time.perf_counter()
    work()
    finish()
    return time.perf_counter() - start


def accuracy(bench, scale):
    """P@1, trained and scored on the GPU, beside the CPU engine"""
    settings = scale.settings | {"threads": THREADS}
    for name in DATA_SETS["accuracy"]:
        train, test = (data_file(bench, scale, name, split) for split in ("train", "test"))
        cpu = fasttext_app.train(train, engine="numba", **settings)
        fused = fasttext_app.train(train, engine="triton", device=scale.device, **settings)
        fused = Model(with_kernels(fused._classifier, scale.device))
        ours, theirs = (100 * model.evaluate(test).precision_at_k for model in (fused, cpu))
        bench.check(name, ours, at_least=theirs - 0.5, note=f"CPU engine {theirs:.2f}")


class Problem:
    """Copies of imdb at dimension 100, with bigrams.

    The start is uniform, because from zeros two labels would be trained in only 8 columns.
    """

    def __init__(self, path, scale):
        flags = {"dim": 100, "word_ngrams": 2, "char_ngrams": 0, "init": "uniform", "lr": 0.1}
        config = Config.load(None, **scale.settings | flags, prune=False)
        dataset, start = training_dataset(open_source([path], ReadOptions()), config), Initializer()
        self._stats, self._settings = dataset.stats, start.settings(config, dataset)
        tfidf = start.tfidf(
            dataset, config.bags, start.row_ids(dataset, config.bags, self._settings)
        )
        self.state = start.weights(dataset, tfidf, self._settings)
        collate = Collator(tfidf, self._stats, self._settings)
        once = collate(EncodedBatch.concatenate([*dataset.batches()]))
        bags, labels = (concatenate([own] * scale.copies) for own in (*once.bags, once.labels))
        self.examples = Examples((bags,), labels, np.tile(once.weights, scale.copies))
        self.order = np.random.default_rng(0).permutation(len(self.examples))
        self.batch_size = self.settings("triton").batch_size

    def settings(self, engine):
        return defaults.for_engine(self._settings, engine, len(self.examples))

    def engine(self, name, device, **changes):
        runtime = Runtime(device, name, THREADS)
        settings = replace(self.settings(name), **changes)
        state = copy.deepcopy(self.state)
        return start_engine(runtime, settings, state, self._stats.label_counts)

    def time_buffers(self, device, buffers, **changes):
        """The fused engine's seconds for a second pass over these."""
        engine = self.engine("triton", device, **changes)

        def epoch():
            for examples in buffers:
                engine.train(examples, np.arange(len(examples)), 0.1, 0.1)

        epoch()
        return seconds(epoch, device)

    def time(self, name, device, order):
        """The seconds that an engine takes to start, and then to train on `order`."""
        started, engine = time.perf_counter(), self.engine(name, device)
        float(engine.train(self.examples, order[:2], 0.0, 0.0))
        starting = time.perf_counter() - started
        return starting, seconds(lambda: engine.train(self.examples, order, 0.1, 0.0), device)

    def time_stock(self, device, order):
        """`EmbeddingBag` and torch's sparse Adagrad, with every batch already on the device."""
        model = BagClassifier(copy.deepcopy(self.state)).to(device)
        optimizer, batches = torch.optim.Adagrad(model.parameters(), lr=0.1), []
        for texts in np.split(order, range(self.batch_size, len(order), self.batch_size)):
            bags, labels = take(self.examples.bags[0], texts), self.examples.labels
            first_labels = labels.values[labels.offsets[texts]].astype(np.int64)
            arrays = bags.values.astype(np.int64), bags.offsets, bags.weights, first_labels
            batches.append([torch.tensor(array, device=device) for array in arrays])

        def train(batches):
            for *bags, labels in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model([bags]), labels, reduction="sum").backward()
                optimizer.step()

        train(batches[:3])
        return seconds(lambda: train(batches), device)


def training(bench, scale):
    """Training on imdb ×10, dimension 100, bigrams"""
    problem, device = Problem(data_file(bench, scale, "imdb", "train"), scale), scale.device
    some = problem.order[: scale.steps * problem.batch_size]
    ours, stock = problem.time("triton", device, some)[1], problem.time_stock(device, some)
    our_step, stock_step = (1e6 * each / scale.steps for each in (ours, stock))
    note = f"{our_step:.0f} µs against {stock_step:.0f} µs, batch {problem.batch_size}"
    bench.check("steps, times as fast as EmbeddingBag", stock / ours, at_least=5, note=note)

    starting, ours = problem.time("triton", device, problem.order)
    _, cpu = problem.time("numba", "cpu", problem.order)
    note = f"{ours:.3f} s, after {starting:.1f} s to load, against {cpu:.2f} s"
    bench.check(
        f"an epoch, times as fast as {THREADS} CPU threads", cpu / ours, at_least=20, note=note
    )


def uneven_work(bench, scale):
    """The same training in shuffle buffers, and with one long text in each large batch"""
    problem, device = Problem(data_file(bench, scale, "imdb", "train"), scale), scale.device
    whole, size = problem.examples, 8 * problem.batch_size if scale is FULL else 3
    [bags], labels = whole.bags, whole.labels
    spans = [(at, at + size) for at in range(0, len(whole), size)]
    buffers = [
        Examples((row_range(bags, *span),), row_range(labels, *span), whole.weights[slice(*span)])
        for span in spans
    ]
    held, streamed = (problem.time_buffers(device, each) for each in ([whole], buffers))
    note = f"{streamed:.3f} s in {len(buffers)} buffers against {held:.3f} s"
    bench.check("streamed speed over resident", held / streamed, at_least=0.25, note=note)

    batch = 4096 if scale is FULL else 4
    places = np.arange(len(bags.offsets))  # A batch's first text takes the ids of a quarter of it.
    moved = np.where(
        places % batch, np.maximum(places, places // batch * batch + batch // 4), places
    )
    skewed = Ragged(bags.values, bags.offsets[moved.clip(max=len(bags))], bags.weights)
    even, uneven = (
        problem.time_buffers(device, [replace(whole, bags=(each,))], batch_size=batch)
        for each in (bags, skewed)
    )
    note = f"{uneven:.3f} s against {even:.3f} s"
    bench.check("speed with long texts over without", even / uneven, at_least=0.7, note=note)


def ranking(bench, scale):
    """The top 5 of 32,768 labels"""
    from fasttext_app.engines.cuda.backend import _best

    probabilities = torch.rand(max(1, scale.bags // 128), 2**15, device=scale.device)

    def second_time(work):
        work()
        return seconds(work, scale.device)

    ours = second_time(lambda: _best(probabilities, 5, 0, keeps_best=False))
    sorting = second_time(lambda: probabilities.sort(stable=True))
    note = f"{1e3 * ours:.2f} ms against {1e3 * sorting:.2f} ms"
    bench.check("times as fast as a sort", sorting / ours, at_least=1.5, note=note)


def many_labels(bench, scale):
    """The sampled softmax on tib_subjects, beside the CPU engine"""
    train, test = (data_file(bench, scale, "tib_subjects", split) for split in ("train", "test"))
    settings = scale.settings | {"loss": "sampled", "calibrate": False, "threads": THREADS}
    models = []

    def seconds_to_train(**where):
        return seconds(
            lambda: models.append(fasttext_app.train(train, **settings | where)), scale.device
        )

    fused = {"engine": "triton", "device": scale.device}
    for where in ({"engine": "numba"}, fused):  # Both compile before they are timed.
        seconds_to_train(**where, steps=2)
    cpu = seconds_to_train(engine="numba")
    gpu = seconds_to_train(**fused)
    on_gpu = Model(with_kernels(models[-1]._classifier, scale.device))
    ours, theirs = (100 * model.evaluate(test).precision_at_k for model in (on_gpu, models[-2]))
    bench.check("P@1", ours, at_least=theirs - 1, note=f"CPU engine {theirs:.2f}")
    note = f"{gpu:.1f} s against {cpu:.1f} s, from raw text"
    bench.check(f"times as fast as {THREADS} CPU threads", cpu / gpu, at_least=2, note=note)


def ranks(bench, scale):
    """Two GPUs beside one, on imdb ×10 at dimension 100"""
    if scale.device == "cuda" and torch.cuda.device_count() < 2:
        print("  Not measured: there is only one GPU.")
        return
    train, test = (data_file(bench, scale, "imdb", split) for split in ("train", "test"))
    folder, settings = bench.scratch / "prepared", scale.settings | {"epochs": 3, "dim": 100}
    fasttext_app.prepare(repeated(train, scale.copies), out=folder, char_ngrams=0)
    settings |= {"init": "uniform", "engine": "triton", "device": scale.device}
    jobs = (
        run(*torchrun(count, "benchmarks.parts.gpu_rank"), folder, test, json.dumps(settings))
        for count in (1, 2)
    )
    (one, its_score), (two, score) = (map(float, job.output.split()[-2:]) for job in jobs)
    bench.check("times as fast", one / two, at_least=1.3, note=f"{two:.2f} s against {one:.2f} s")
    bench.check("P@1", score, at_least=its_score - 0.5, note=f"one GPU {its_score:.2f}")


def bandwidth(bench, scale):
    """The lookup kernel, on a table far larger than the cache"""
    # Triton may be imported only once its interpreter has been turned on or off.
    from fasttext_app.engines.cuda.sums import sum_bags
    from fasttext_app.engines.cuda.tiles import sent_lanes

    table = torch.rand(scale.table_rows, 128, device=scale.device)
    rows = np.random.default_rng(0).integers(0, len(table), 64 * scale.bags, np.int32)
    bags = sent_lanes(Ragged(rows, np.arange(0, len(rows) + 1, 64)), table)
    twin = torch.empty_like(table)

    def gigabytes_a_second(size, work):
        def repeat():
            for _ in range(scale.steps):
                work()

        work()
        return scale.steps * size / 1e9 / seconds(repeat, scale.device)

    ours = gigabytes_a_second(len(rows) * table[0].nbytes, lambda: sum_bags([table], [bags]))
    limit = gigabytes_a_second(2 * table.nbytes, lambda: twin.copy_(table))  # Read and written.
    note = f"{ours:.0f} GB/s against {limit:.0f} GB/s"
    bench.check("share of the copy bandwidth", ours / limit, at_least=0.5, note=note)


PARTS = (accuracy, training, uneven_work, ranking, many_labels, ranks, bandwidth)


def main(name, data, size):
    logging.basicConfig(format="%(message)s")
    [part] = (each for each in PARTS if each.__name__ == name)
    print(part.__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(data), Path(scratch))
        part(bench, {"full": FULL, "rehearsal": REHEARSAL}[size])
    if bench.failed and size == "full":
        sys.exit(f"Missed: {'; '.join(bench.failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
