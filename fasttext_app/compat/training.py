"""Supervised training with fastText's arguments and dictionary, on the one training loop."""

from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fasttext_app.compat.arguments import Arguments
from fasttext_app.compat.reading import Dictionary, read_blocks, tokens_of, with_prefix
from fasttext_app.config import Config, Training
from fasttext_app.data.batch import DatasetStats, EncodedBatch
from fasttext_app.data.dataset import EncodedDataset, Segment
from fasttext_app.engines.interface import State
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.tokens import as_tokens, keys_of
from fasttext_app.features.vocabulary import TokenCounter, Vocabulary
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.fasttext.codec import Entries, Header, ModelFile
from fasttext_app.model.fasttext.convert import MAX_WORDS, config_of, split_prefix, to_classifier
from fasttext_app.model.fasttext.vec import read_vec
from fasttext_app.native import arrow
from fasttext_app.native.memory import check_memory
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import compress
from fasttext_app.tasks.targets import Labels, distinct
from fasttext_app.training.callbacks import Observer
from fasttext_app.training.fit import fit
from fasttext_app.training.initialization import Initializer
from fasttext_app.training.job import TrainingJob


@dataclass
class _PretrainedInitializer(Initializer):
    """fastText's initialisation, but with given vectors in some rows, and optionally an output."""

    rows: np.ndarray | slice
    vectors: np.ndarray
    output: np.ndarray | float = 0.0

    def weights(self, dataset: EncodedDataset, tfidf: TfidfTransform, settings: Training) -> State:
        state = super().weights(dataset, tfidf, settings)
        state.tables[0][self.rows] = self.vectors
        state.output[:] = self.output
        return state


def train(arguments: Arguments, observe: Observer | None = None) -> tuple[Classifier, ModelFile]:
    """The model, and the content of its `.bin`. They share their matrices."""
    header = arguments.header()
    config = _config(header, arguments)
    check_memory(4 * header.bucket * header.dim, "The table", "Lower dim or bucket.")
    pretrained = arrow.strings([])
    vectors = np.empty((0, header.dim), np.float32)
    if arguments.pretrainedVectors:
        pretrained, vectors = read_vec(Path(arguments.pretrainedVectors), header.dim)

    blocks = deque(block.data for block in read_blocks(arguments.input))
    words, labels, token_count = _build_dictionary(blocks, arguments)
    if len(pretrained):
        words = _add_pretrained_words(words, pretrained, arguments.label.encode())
    encoder = Encoder(config.features, Vocabulary(words.names))

    rows = encoder.vocabulary.index.find(keys_of(pretrained))
    initializer = _PretrainedInitializer(rows[rows >= 0], vectors[rows >= 0])
    job = TrainingJob(config, observe, initializer).uncalibrated()
    model = fit(_encode(blocks, encoder, labels, arguments), job).model
    # A reader rebuilds the `hs` tree from the label counts, so store those that training used.
    assert model.head.label_counts is not None
    labels = labels._replace(counts=model.head.label_counts)
    table = model.tables[0][: len(words.names) + header.bucket]
    stored = ModelFile(header, words, labels, token_count, None, table, model.head.weight)
    return replace(model, label_prefix=split_prefix(labels.names)[0]), stored


def retrain(stored: ModelFile, arguments: Arguments, observe: Observer | None) -> ModelFile:
    """Train a pruned model further, with a new schedule. Its buckets must be in rising order."""
    model = to_classifier(stored)
    labels = stored.labels
    config = _config(stored.header._replace(epoch=arguments.epoch), arguments)
    blocks = deque(block.data for block in read_blocks(arguments.input))
    dataset = _encode(blocks, model.encoder, labels, arguments, model.tfidf.row_ids)
    if not len(dataset):
        raise UserError(
            f"{arguments.input} has none of the model's labels. Name its training file."
        )
    initializer = _PretrainedInitializer(slice(None), model.tables[0], model.head.weight)
    trained = fit(dataset, TrainingJob(config, observe, initializer).uncalibrated()).model
    if config.training.loss == "hs":  # As in `train`, the counts must rebuild the tree.
        labels = labels._replace(counts=dataset.stats.label_counts)
    return replace(stored, labels=labels, input=trained.tables[0], output=trained.head.weight)


def _config(header: Header, arguments: Arguments) -> Config:
    return config_of(
        header, lr=arguments.lr, seed=arguments.seed, engine="numba", threads=arguments.threads
    )


def _build_dictionary(blocks: deque[bytes], arguments: Arguments) -> tuple[Entries, Entries, int]:
    """The words, the labels, and the number of tokens."""
    counter = TokenCounter(MAX_WORDS)
    token_count = 0
    for tokens in ordered_map(tokens_of, blocks, arguments.threads):
        counter.add(tokens)
        token_count += len(tokens.keys)
    names, counts = counter.commonest()
    is_label = np.zeros(len(names), np.bool_)
    is_label[with_prefix(as_tokens(names), arguments.label.encode())] = True
    words, labels = (
        Entries(names.filter(arrow.from_numpy(kept)), counts[kept])
        for kept in (
            ~is_label & (counts >= arguments.minCount),
            is_label & (counts >= arguments.minCountLabel),
        )
    )
    if not is_label.any():
        raise UserError(
            f"{arguments.input} has no labels. Start each line with its label, like this: "
            f"{arguments.label}billing I was charged twice"
        )
    if not len(labels.names) or not (len(words.names) or arguments.pretrainedVectors):
        raise UserError(
            f"{arguments.input} has no word or no label that occurs often enough. "
            "Lower minCount or minCountLabel."
        )
    return words, labels, token_count


def _add_pretrained_words(words: Entries, added: pa.LargeStringArray, prefix: bytes) -> Entries:
    """Count each of the `added` words once more, unless it has the label prefix."""
    counter = TokenCounter(MAX_WORDS)
    tokens = as_tokens(added)
    counter.add(as_tokens(words.names), words.counts)
    counter.add(tokens.only(np.delete(np.arange(len(added)), with_prefix(tokens, prefix))))
    return Entries(*counter.commonest())


def _encode(
    blocks: deque[bytes],
    encoder: Encoder,
    labels: Entries,
    arguments: Arguments,
    kept_ids: np.ndarray | None = None,
) -> EncodedDataset:
    """The examples that have a known label. Each block is removed as it is read, to free memory.

    Every id gets a table row, seen or not, as in fastText. A pruned model has only `kept_ids`.
    """
    dictionary = Dictionary(encoder.vocabulary, Vocabulary(labels.names), arguments.label.encode())
    has_row = np.zeros(encoder.id_count, np.int64)  # In place of document frequencies.
    has_row[slice(None) if kept_ids is None else kept_ids] = 1

    def encode(data: bytes) -> EncodedBatch:
        examples = dictionary.examples(tokens_of(data))
        ids = examples.ids(encoder)
        if kept_ids is not None:
            ids = compress(ids, has_row[ids.values] > 0)
        targets = Labels(distinct(examples.labels))
        return EncodedBatch(ids, targets).select(targets.lengths() > 0)

    queue = (blocks.popleft() for _ in range(len(blocks)))
    batches = list(ordered_map(encode, queue, arguments.threads))
    _, names = split_prefix(labels.names)
    stats = DatasetStats.of_all(batches, len(names))
    segments = [Segment.in_memory(batch) for batch in batches]
    return EncodedDataset(encoder, names, tuple(segments), False, has_row, stats, 0)
