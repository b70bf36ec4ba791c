"""The side of fastText or a fork: `LIBRARY JOB ARGUMENT...`, run in the peer's own environment."""

import importlib
import json
import os
import sys
from pathlib import Path

fasttext = importlib.import_module(sys.argv[1])


def train(path, model, settings):
    fasttext.train_supervised(path, verbose=0, **json.loads(settings)).save_model(model)


def dictionary(path):
    """Only the pass that counts the words: no epoch, next to no table, and nothing saved."""
    fasttext.train_supervised(path, epoch=0, dim=1, bucket=0, thread=2, verbose=0)


def predict(model, path, processes="1"):
    """`predict` uses one core. A second process, forked after loading, takes half the lines."""
    model, lines = fasttext.load_model(model), Path(path).read_text("utf-8").split("\n")[:-1]

    def answers(texts):
        return "".join(f"{a[0]}\t{b[0]}\n" for a, b in zip(*model.predict(texts), strict=True))

    if processes == "1":
        sys.stdout.write(answers(lines))
        return
    half, (reading, writing) = len(lines) // 2, os.pipe()
    if not (child := os.fork()):
        with os.fdopen(writing, "w", encoding="utf-8") as pipe:
            pipe.write(answers(lines[half:]))
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, encoding="utf-8") as pipe:
        sys.stdout.writelines([answers(lines[:half]), pipe.read()])
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def test(model, path):
    print(100 * fasttext.load_model(model).test(path)[1])


def trial(train_path, test_path, settings):
    """Print the P@1 of a model that is not saved."""
    model = fasttext.train_supervised(train_path, verbose=0, **json.loads(settings))
    print(100 * model.test(test_path)[1])


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (train, dictionary, predict, test, trial)}
    jobs[sys.argv[2]](*sys.argv[3:])
