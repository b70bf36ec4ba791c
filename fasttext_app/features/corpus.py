"""A labelled data set as ids, in memory: what `prepare` writes and `train` learns from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features, filled
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import COLUMNS, Encoder
from fasttext_app.features.labels import LabelIndex, distinct, warn_of_odd_labels
from fasttext_app.features.pieces import Pieces
from fasttext_app.features.tokens import normalize, tokenize
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.features.weights import document_frequencies
from fasttext_app.native import arrow
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, concatenate, take
from fasttext_app.sources.batch import Batch

SHORT_TEXT_BYTES = 400  # Longer texts have enough words to do without character n-grams.

Part = tuple[Ragged, Ragged]  # Some texts' ids, and their label numbers.


@dataclass(frozen=True)
class Corpus:
    encoder: Encoder
    parts: list[Ragged]  # The texts' ids, a batch at a time.
    labels: Ragged  # Every text's label numbers.
    label_names: list[str]
    frequencies: NDArray[np.int64]  # For each id, the number of texts that have it.
    weights: NDArray[np.float32] | None = None  # How much each text counts in training.

    def __len__(self) -> int:
        return len(self.labels)


def build_corpus(
    batches: Iterable[Batch], settings: Features, threads: int, pieces: Pieces | None = None
) -> Corpus:
    """Learn the vocabulary, the labels and any pieces that are not given, and encode the texts."""
    texts, labels, names, origin, weights = _collect(batches, settings, LabelIndex(), threads)
    check_trainable(labels, names, origin)
    warn_of_odd_labels(labels, names)
    mean_bytes = sum(len(arrow.to_bytes(part)[0]) for part in texts) / len(labels)
    settings = filled(settings, char_ngrams=(2, 5) if mean_bytes < SHORT_TEXT_BYTES else (0, 0))
    if settings.tokenizer == "sentencepiece":
        pieces = pieces or Pieces.train(texts, settings.vocab_size)
        texts = list(ordered_map(pieces.split, texts, threads))
    tokens = ordered_map(lambda part: tokenize(part, settings.tokenizer), texts, threads)
    encoder = Encoder(settings, Vocabulary.count(tokens, settings), pieces)
    corpus = _encode(encoder, texts, *_commonest_first(labels, names), threads)
    return replace(corpus, weights=weights)


def corpus_like(
    batches: Iterable[Batch], encoder: Encoder, label_names: list[str], threads: int
) -> Corpus:
    """Encode labelled batches with existing features. New labels follow the existing ones."""
    texts, labels, names, *_ = _collect(batches, encoder.settings, LabelIndex(label_names), threads)
    if encoder.pieces:
        texts = list(ordered_map(encoder.pieces.split, texts, threads))
    return _encode(encoder, texts, labels, names, threads)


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
    frequencies = corpus.frequencies - _frequencies(corpus, parts, threads)
    labels = take(corpus.labels, np.flatnonzero(~held))
    weights = None if corpus.weights is None else corpus.weights[~held]
    return Corpus(corpus.encoder, rest, labels, corpus.label_names, frequencies, weights), parts


def extended(corpus: Corpus, parts: list[Part], label_names: list[str], threads: int) -> Corpus:
    """The corpus with more texts, which weigh as much as its average one."""
    labels, weights = concatenate([corpus.labels, *(own for _, own in parts)]), corpus.weights
    if weights is not None:
        weights = np.pad(weights, (0, len(labels) - len(weights)), "mean")
    frequencies = corpus.frequencies + _frequencies(corpus, parts, threads)
    all_ids = [*corpus.parts, *(ids for ids, _ in parts)]
    return Corpus(corpus.encoder, all_ids, labels, label_names, frequencies, weights)


def _frequencies(corpus: Corpus, parts: list[Part], threads: int) -> NDArray[np.int64]:
    if not parts:
        return np.zeros_like(corpus.frequencies)
    return document_frequencies([ids for ids, _ in parts], corpus.encoder.id_count, threads)


def check_trainable(labels: Ragged, names: list[str], origin: str) -> None:
    if labels.values.min() == labels.values.max():
        raise UserError(
            f"Every example in {origin} has the one label {names[labels.values[0]]!r}. "
            "A classifier needs at least two labels: add examples of another."
        )


def _collect(
    batches: Iterable[Batch], settings: Features, index: LabelIndex, threads: int
) -> tuple[list[pa.LargeStringArray], Ragged, list[str], str, NDArray[np.float32] | None]:
    """Normalised texts, label numbers, label names, what to call the inputs, and any weights."""
    texts, labels, origins, weights = [], [], [], []
    for part, batch in ordered_map(lambda b: (normalize(b.texts, settings), b), batches, threads):
        texts.append(part)
        labels.append(index.encode(batch.labels))
        origins.append(batch.origin)
        if batch.weights is not None:
            weights.append(batch.weights)
    origin, joined = ", ".join([*dict.fromkeys(origins)][:5]), concatenate(labels)
    return texts, joined, index.names, origin, np.concatenate(weights) if weights else None


def _commonest_first(labels: Ragged, names: list[str]) -> tuple[Ragged, list[str]]:
    counts = np.bincount(labels.values)
    order = sorted(range(len(names)), key=lambda number: (-counts[number], names[number]))
    renumbered = np.argsort(order).astype(np.int32)[labels.values]
    return distinct(Ragged(renumbered, labels.offsets)), [names[number] for number in order]


def _encode(
    encoder: Encoder,
    texts: list[pa.LargeStringArray],
    labels: Ragged,
    names: list[str],
    threads: int,
) -> Corpus:
    parts = list(ordered_map(encoder.encode_normalized, texts, threads))
    frequencies = document_frequencies(parts, encoder.id_count, threads)
    return Corpus(encoder, parts, labels, names, frequencies)
