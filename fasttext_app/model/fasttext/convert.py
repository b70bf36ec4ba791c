"""Between fastText's model file and a `Classifier`."""

import mmap
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fasttext_app.config import Config, show
from fasttext_app.errors import UserError, option
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.features.tokens import END_OF_TEXT
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.model.backend import hidden_limit
from fasttext_app.model.classic import CLASSIC, departures
from fasttext_app.model.classifier import Classifier, ProductCodes
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.codec import SUPERVISED, Entries, Header, ModelFile
from fasttext_app.model.head import Head
from fasttext_app.model.tables import folding_pays, is_sparse, largest_cell, store
from fasttext_app.native import arrow
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.native.linear import aligned_zeros
from fasttext_app.native.memory import content_of, mapping_of
from fasttext_app.native.threads import thread_count
from fasttext_app.storage.files import Readable
from fasttext_app.tasks.choice import implied_task
from fasttext_app.tasks.classification import task_of_data
from fasttext_app.tasks.losses import loss_named

MAX_WORDS = 30_000_000


def open_model(path: Readable, verify: bool = True) -> tuple[Classifier, ModelFile]:
    """Map a `.bin` or `.ftz` into memory. It has no checksum, so `verify` checks its weights."""
    try:
        content = content_of(path)
        stored = codec.parse(content)
        mapping = mapping_of(content)
        model = replace(to_classifier(stored), origin=str(path))
        largest = [largest_cell(table) for table in model.folded]
        if verify:
            is_mapped = model.tables[0] is stored.input
            largest.append(largest_cell(model.tables[0], mapping if is_mapped else None))
        limit = hidden_limit(model.head)
        if not all(cell < limit for cell in (0, *largest)):
            raise ValueError("a weight is not a number, or is so large that a score would not be")
    except OSError as error:
        raise UserError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except UserError as error:
        raise UserError(f"{path} is damaged, or beyond fasttext-app's limits: {error}") from error
    except ValueError as error:
        raise UserError(
            f"{path} is a damaged fastText model ({error}). Copy or download it again."
        ) from error
    if (model.folded or model.product_codes) and mapping is not None:
        mapping.madvise(mmap.MADV_DONTNEED)  # Loading read the table. Predicting will not.
    return model, stored


def config_of(header: Header, **others: Any) -> Config:
    """Translate fastText's settings to ours."""
    shortest = max(header.minn, 1)
    if not header.bucket and (header.wordNgrams > 1 or shortest <= header.maxn):
        raise UserError("bucket must be above 0 for word or character n-grams.")
    return Config.load(
        **CLASSIC,
        max_words=MAX_WORDS,
        min_word_count=max(header.minCount, 1),
        word_ngrams=max(header.wordNgrams, 1),
        char_ngrams=(shortest, header.maxn) if shortest <= header.maxn else 0,
        buckets=header.bucket or 1,
        dim=header.dim,
        loss=codec.LOSS_NAMES[header.loss],
        negatives=header.neg,
        init="uniform",
        epochs=max(header.epoch, 1),
        output_lr_scale=1.0,
        prune=False,
        precision="float32",
        **others,
    )


def to_classifier(stored: ModelFile) -> Classifier:
    config = config_of(stored.header)
    kept = stored.kept_buckets
    encoder = Encoder(config.features, Vocabulary.of_distinct(stored.words.names))
    table = codec.dense(stored.input)
    row_ids = np.arange(len(table), dtype=np.int32)
    if kept is not None:
        row_ids[encoder.first_bucket :] = encoder.first_bucket + kept
    compact = is_sparse(len(row_ids), encoder.id_count, few_ids=0)  # An `.ftz` is to be small.
    codes = None
    if isinstance(matrix := stored.input, codec.Quantized):
        codes = ProductCodes(table, matrix.codes, matrix.centroids, matrix.lengths)
    no_idf = np.empty(0, np.float32)
    rare_idf = 1.0 if kept is None else 0.0  # A pruned id does not count.
    tfidf = TfidfTransform(config.bags, row_ids, no_idf, rare_idf, encoder, compact)

    count = len(stored.labels.names) if stored.header.model == SUPERVISED else 0
    prefix, labels = split_prefix(Vocabulary.of_distinct(stored.labels.names[:count]).words)
    output = aligned_zeros(count, table.shape[1])
    output[:] = codec.dense(stored.output)[:count]
    folded = []
    if folding_pays(count, table.shape[1]):
        rows = np.arange(len(table))
        folded.append(store(table, rows, output.reshape(-1), count, False, thread_count(None)))
    counts = stored.labels.counts[:count]
    loss = loss_named(config.training.loss)
    task = implied_task(config.training.loss, False)
    if (end := encoder.vocabulary.place(END_OF_TEXT)) >= 0 and not loss.multi_label:
        lines = int(stored.words.counts[end])
        task = task_of_data(lines, max(0, int(counts.sum()) - lines)) if lines > 1 else task
    return Classifier(
        encoder,
        tfidf,
        labels,
        config.training,
        tables=(table,),
        head=Head(output, np.zeros(count, np.float32), loss.activation, counts, stepped=True),
        folded=(*folded,),
        task=task,
        label_prefix=prefix,
        product_codes=codes,
    )


def split_prefix(labels: pa.LargeStringArray) -> tuple[str, list[str]]:
    """Separate the prefix from the labels' names.

    The file does not store its label prefix, so only the default prefix is removed.
    """
    names = decoded(labels, "backslashreplace")
    prefix = LABEL_PREFIX if all(name.startswith(LABEL_PREFIX) for name in names) else ""
    return prefix, [name.removeprefix(prefix) for name in names]


def decoded(names: pa.LargeStringArray, errors: str) -> list[str]:
    return [name.decode(errors=errors) for name in names.view(pa.large_binary()).to_pylist()]


def dictionary_of(model: Classifier) -> tuple[Entries, Entries]:
    """The words and the labels. A count that the model does not keep is given as 1."""
    words = model.encoder.vocabulary.words
    labels = arrow.strings([model.label_prefix + name for name in model.labels])
    if (counts := model.head.label_counts) is None:
        counts = np.ones(len(labels), np.int64)
    return Entries(words, np.ones(len(words), np.int64)), Entries(labels, counts)


def header_of(model: Classifier) -> Header:
    """The nearest of fastText's settings. A loss that it lacks is given as softmax."""
    features = model.encoder.settings
    training = model.training
    shortest, longest = features.char_ngrams or (0, 0)
    return Header(
        dim=model.width,
        ws=5,
        epoch=training.epochs or 1,
        minCount=features.min_word_count,
        neg=training.negatives,
        wordNgrams=features.word_ngrams,
        loss=codec.LOSS_NUMBERS.get(str(training.loss), codec.LOSS_NUMBERS["softmax"]),
        model=SUPERVISED,
        bucket=features.buckets if features.word_ngrams > 1 or longest else 0,
        minn=shortest,
        maxn=longest,
        lrUpdateRate=100,
        t=1e-4,
    )


def to_file(model: Classifier) -> ModelFile:
    _check_classic(model)
    model = model.widened()
    header = header_of(model)
    tfidf = model.tfidf
    table = model.tables[0]
    height = model.encoder.first_bucket + header.bucket
    if table.dtype != np.float32 or not np.array_equal(tfidf.row_ids[:height], np.arange(height)):
        table = np.zeros((model.encoder.id_count, header.dim), np.float32)
        table[tfidf.row_ids] = model.tables[0]
    words, labels = dictionary_of(model)
    tokens = int(words.counts.sum() + labels.counts.sum())
    return ModelFile(header, words, labels, tokens, None, table[:height], model.head.weight)


def _check_classic(model: Classifier) -> None:
    model.task.require_labels("fastText cannot run a regression. Use .safetensors or .onnx.")
    if model.encoder.fields:
        raise UserError("fastText cannot run a model with fields. Use .safetensors or .onnx.")
    if settings := departures(model):
        found = ", ".join(f"{name} = {show(value)}" for name, value in settings.items())
        needed = ", ".join(f"{name} = {show(CLASSIC[name])}" for name in settings)
        raise UserError(
            f"fastText cannot run a model with {found}. Train with {needed}, as "
            f"`fasttext-app classic supervised` and {option(config='fasttext')} do."
        )
    characters = set("".join(model.labels))
    faults = {
        "it is unsupervised, and only its word vectors were kept": not model.labels,
        "fastText has no trees of labels": model.nodes,
        "it was pruned, which only a .ftz can express": not model.tfidf.rare_idf,
        "fastText would not follow its rule for rejecting texts": model.rejection,
        "a label holds a null character or a line break": characters & {"\0", "\n"},
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise UserError(f"The model cannot be a .bin: {fault}. Use .safetensors or .vec.")
