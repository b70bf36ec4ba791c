"""The same code on either library. It runs in ours, and in the peer's own environment."""

import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np


def texts_of(path):
    return [line.partition(" ")[2] for line in Path(path).read_text("utf-8").split("\n")[:-1]]


def train(library, path, prefix, settings):
    """Write PREFIX.bin and PREFIX.ftz. Under ten threads would leave the table uninitialised."""
    model = library.train_supervised(path, thread=12, verbose=0, **json.loads(settings))
    model.save_model(f"{prefix}.bin")
    model.quantize(cutoff=5000, qnorm=True, dsub=4)
    model.save_model(f"{prefix}.ftz")


def probabilities(library, path, *models):
    """Write texts × labels beside `path` for each model, in turn, as LIBRARY-N.npy."""
    texts = texts_of(path)
    for number, model in enumerate(map(library.load_model, models)):
        places = {label: place for place, label in enumerate(model.labels)}
        matrix = np.zeros((len(texts), len(places)), np.float32)
        for row, text in zip(matrix, texts, strict=True):
            for probability, label in model.f.predict(f"{text}\n", -1, 0.0, "strict"):
                row[places[label]] = probability
        np.save(Path(path).with_name(f"{library.__name__}-{number}.npy"), matrix)


def bulk(library, model, path, clock="perf_counter"):
    """Print the seconds that a list of texts takes."""
    model, texts = library.load_model(model), texts_of(path)
    now = getattr(time, clock)
    model.predict(texts[:100])
    start = now()
    model.predict(texts)
    print(now() - start)


def single(library, model, path):
    """Print the microseconds that a call takes."""
    model, texts, rounds = library.load_model(model), texts_of(path), []
    try:
        model.predict(texts[0])
    except ValueError:  # fastText 0.9.3 takes only lists under NumPy 2.
        texts = [[text] for text in texts]
    for _ in range(5):
        start = time.perf_counter()
        for text in texts:
            model.predict(text)
        rounds.append(time.perf_counter() - start)
    print(1e6 * min(rounds) / len(texts))


def hold(library, model, path):
    """Label a file as a worker would, say so, and stay until standard input closes."""
    model = library.load_model(model)
    with Path(path).open(encoding="utf-8", newline="\n") as lines:
        while batch := lines.readlines(100_000):
            model.predict([line.rstrip("\n") for line in batch])
    print("done", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (train, probabilities, bulk, single, hold)}
    jobs[sys.argv[2]](importlib.import_module(sys.argv[1]), *sys.argv[3:])
