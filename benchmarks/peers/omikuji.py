"""Omikuji's side of the benchmarks: `train TEXT FOLDER`, or `predict FOLDER TEXT ANSWERS`.

It has its default settings and two cores, on TF-IDF of the words and bigrams that two texts have.
"""

import multiprocessing
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import omikuji
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.sets.texts import examples, write_lines

CORES = 2


def pairs(features):
    """Each row as Omikuji takes it."""
    for start, stop in zip(features.indptr, features.indptr[1:], strict=False):
        yield zip(
            features.indices[start:stop].tolist(), features.data[start:stop].tolist(), strict=True
        )


def train(source, folder):
    labels, texts = examples(source)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, dtype=np.float32)
    features = vectorizer.fit_transform(texts).sorted_indices()
    names = sorted({name for own in labels for name in own})
    numbers = {name: str(number) for number, name in enumerate(names)}
    lines = [f"{len(texts)} {features.shape[1]} {len(names)}"]
    for own, row in zip(labels, pairs(features), strict=True):
        cells = (f"{column}:{value:.5f}" for column, value in row)
        lines.append(" ".join([",".join(numbers[name] for name in own), *cells]))
    with tempfile.TemporaryDirectory() as scratch:
        data = write_lines(Path(scratch, "data.txt"), lines)
        omikuji.Model.train_on_data(str(data), n_threads=CORES).save(str(folder))
    (folder / "text.pickle").write_bytes(pickle.dumps((vectorizer, names)))


def predict(folder, source, answers):
    """Its interface takes one text at a time, so forked processes share the model and the texts."""
    vectorizer, names = pickle.loads((folder / "text.pickle").read_bytes())
    model, texts = omikuji.Model.load(str(folder)), examples(source)[1]
    model.densify_weights(n_threads=CORES)  # As its command does. It is much slower without.
    context, size = multiprocessing.get_context("fork"), -(-len(texts) // CORES)

    def label(start, queue):
        model.init_prediction_thread_pool(1)
        rows = pairs(vectorizer.transform(texts[start : start + size]))
        queue.put([names[model.predict(row, top_k=1)[0][0]] for row in rows])

    queues = {start: context.SimpleQueue() for start in range(0, len(texts), size)}
    for arguments in queues.items():
        context.Process(target=label, args=arguments).start()
    write_lines(answers, [name for queue in queues.values() for name in queue.get()])


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*map(Path, sys.argv[2:]))
