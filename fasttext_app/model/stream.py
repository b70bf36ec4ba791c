"""Labelling a stream of batches, in order and in bounded memory."""

from collections.abc import Iterable
from typing import BinaryIO

from fasttext_app.model.classifier import Classifier, check_ranking
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.sources.batch import Batch
from fasttext_app.sources.outputs import Formatter


def write_predictions(
    classifier: Classifier,
    batches: Iterable[Batch],
    stream: BinaryIO,
    form: str,
    k: int,
    threshold: float,
    threads: int | None,
) -> None:
    """Write a row for each row, as soon as someone may be waiting for it."""
    check_ranking(k, threshold)
    formatter = Formatter(classifier.labels, form)

    def answer(batch: Batch) -> memoryview:
        return formatter.lines(classifier.predict(batch, k, threshold))

    for lines in ordered_map(answer, batches, thread_count(threads), lambda batch: batch.awaited):
        stream.write(lines)
        stream.flush()
