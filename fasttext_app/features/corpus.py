"""A labelled data set as ids, in memory: what `prepare` writes and `train` learns from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features, filled
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.labels import LabelIndex, distinct, warn_of_odd_labels
from fasttext_app.features.pieces import Pieces
from fasttext_app.features.tokens import normalize, tokenize
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.features.weights import document_frequencies
from fasttext_app.native import arrow
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, concatenate
from fasttext_app.sources.batch import Batch

SHORT_TEXT_BYTES = 400  # Longer texts have enough words to do without character n-grams.


@dataclass(frozen=True)
class Corpus:
    encoder: Encoder
    parts: list[Ragged]  # The texts' ids, a batch at a time.
    labels: Ragged  # Every text's label numbers.
    label_names: list[str]
    frequencies: NDArray[np.int64]  # For each id, the number of texts that have it.

    def __len__(self) -> int:
        return len(self.labels)


def build_corpus(
    batches: Iterable[Batch], settings: Features, threads: int, pieces: Pieces | None = None
) -> Corpus:
    """Learn the vocabulary, the labels and any pieces that are not given, and encode the texts."""
    texts, labels, names, origin = _collect(batches, settings, LabelIndex(), threads)
    check_trainable(labels, names, origin)
    warn_of_odd_labels(labels, names)
    mean_bytes = sum(len(arrow.to_bytes(part)[0]) for part in texts) / len(labels)
    settings = filled(settings, char_ngrams=(2, 5) if mean_bytes < SHORT_TEXT_BYTES else (0, 0))
    if settings.tokenizer == "sentencepiece":
        pieces = pieces or Pieces.train(texts, settings.vocab_size)
        texts = list(ordered_map(pieces.split, texts, threads))
    tokens = ordered_map(lambda part: tokenize(part, settings.tokenizer), texts, threads)
    encoder = Encoder(settings, Vocabulary.count(tokens, settings), pieces)
    return _encode(encoder, texts, *_commonest_first(labels, names), threads)


def corpus_like(
    batches: Iterable[Batch], encoder: Encoder, label_names: list[str], threads: int
) -> Corpus:
    """Encode labelled batches with existing features. New labels follow the existing ones."""
    texts, labels, names, _ = _collect(batches, encoder.settings, LabelIndex(label_names), threads)
    if encoder.pieces:
        texts = list(ordered_map(encoder.pieces.split, texts, threads))
    return _encode(encoder, texts, labels, names, threads)


def check_trainable(labels: Ragged, names: list[str], origin: str) -> None:
    if labels.values.min() == labels.values.max():
        raise UserError(
            f"Every example in {origin} has the one label {names[labels.values[0]]!r}. "
            "A classifier needs at least two labels: add examples of another."
        )


def _collect(
    batches: Iterable[Batch], settings: Features, index: LabelIndex, threads: int
) -> tuple[list[pa.LargeStringArray], Ragged, list[str], str]:
    """Normalised texts, label numbers, label names, and what to call the inputs."""
    texts, labels, origins = [], [], []
    for part, batch in ordered_map(lambda b: (normalize(b.texts, settings), b), batches, threads):
        texts.append(part)
        labels.append(index.encode(batch.labels))
        origins.append(batch.origin)
    return texts, concatenate(labels), index.names, ", ".join(dict.fromkeys(origins))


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
