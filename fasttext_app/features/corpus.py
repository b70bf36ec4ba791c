"""A labelled data set as ids, in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.features.census import Census, Part, example_weights, fingerprints
from fasttext_app.features.encoder import COLUMNS, Encoder
from fasttext_app.features.intake import Intake
from fasttext_app.features.weights import Frequencies, document_frequencies
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, concatenate, row_range, take


@dataclass(frozen=True)
class Corpus:
    encoder: Encoder
    parts: list[Ragged]  # The texts' ids, a batch at a time.
    labels: Ragged  # Every text's label numbers, each with the text's weight if it has one.
    label_names: list[str]
    frequencies: NDArray[np.int64]  # For each id, the number of texts that have it.

    @classmethod
    def of(cls, intake: Intake) -> "Corpus":
        frequencies = Frequencies(intake.encoder.id_count)
        ids, labels = zip(*intake.encoded(frequencies, False, lambda part: part), strict=True)
        return cls(
            intake.encoder, list(ids), concatenate(labels), intake.label_names, frequencies.total()
        )

    @property
    def census(self) -> Census:
        ids = sum(len(part.values) for part in self.parts)
        return Census.of(self.labels, ids, len(self.label_names))

    @property
    def fingerprint(self) -> int:
        return sum(int(fingerprints(*part).sum()) for part in self.labelled_parts()) % 2**32

    def labelled_parts(self) -> list[Part]:
        starts = offsets_of([len(ids) // COLUMNS for ids in self.parts])
        return [
            (ids, row_range(self.labels, start, stop))
            for ids, start, stop in zip(self.parts, starts, starts[1:], strict=False)
        ]

    def mapped(self, change: Callable[[Part], Part]) -> "Corpus":
        ids, labels = zip(*map(change, self.labelled_parts()), strict=True)
        return replace(self, parts=list(ids), labels=concatenate(labels))

    def __len__(self) -> int:
        return len(self.labels)


def split(corpus: Corpus, held: NDArray[np.bool_], threads: int) -> tuple[Corpus, list[Part]]:
    """The corpus without the `held` texts, and those texts."""
    rest, parts, start = [], [], 0
    for ids in corpus.parts:
        own = held[start : start + len(ids) // COLUMNS]
        rest.append(take(ids, np.flatnonzero(~own.repeat(COLUMNS))))
        if own.any():
            labels = take(corpus.labels, start + np.flatnonzero(own))
            parts.append((take(ids, np.flatnonzero(own.repeat(COLUMNS))), labels))
        start += len(own)
    counted = document_frequencies([ids for ids, _ in parts], corpus.encoder.id_count, threads)
    labels = take(corpus.labels, np.flatnonzero(~held))
    frequencies = corpus.frequencies - counted
    return Corpus(corpus.encoder, rest, labels, corpus.label_names, frequencies), parts


def extended(corpus: Corpus, parts: list[Part], label_names: list[str], threads: int) -> Corpus:
    """The corpus with more texts."""
    more_ids, more = [ids for ids, _ in parts], concatenate([labels for _, labels in parts])
    if corpus.labels.weights is not None:  # They weigh as much as its average one.
        usual = np.full(len(more.values), example_weights(corpus.labels).mean())
        more = Ragged(more.values, more.offsets, usual)
    counted = document_frequencies(more_ids, corpus.encoder.id_count, threads)
    labels, frequencies = concatenate([corpus.labels, more]), corpus.frequencies + counted
    return Corpus(corpus.encoder, [*corpus.parts, *more_ids], labels, label_names, frequencies)
