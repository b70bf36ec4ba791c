"""The types of `**keywords` in the public functions, for editors and type checkers.

Tests hold them to `config.py` and `io/options.py`. `None` always means the default.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

from fasttext_app.storage.files import PathLike

Auto = Literal["auto"] | None
Combiner = Literal["sum", "mean", "sqrtn"] | None
ClassWeights = Literal["none", "balanced"] | None
Solver = Literal["sgd", "dual", "blend"] | Auto
Lengths = str | int | tuple[int, int] | list[int] | None


class TextKeywords(TypedDict, total=False):
    """How to read texts: for `predict`, `probabilities` and `embed`."""

    input_format: str | None
    text_column: str | int | Sequence[str | int] | None
    category_column: str | int | Sequence[str | int] | None
    number_column: str | int | Sequence[str | int] | None
    no_header: bool | None
    delimiter: str | None
    quote: str | None
    escape: str | None
    sheet: str | int | None
    encoding: str | None


class ExampleKeywords(TextKeywords, total=False):
    """How to read labelled texts: for `evaluate` and `compress`."""

    label_column: str | int | Sequence[str | int] | None
    parent_column: str | int | Sequence[str | int] | None
    tree_separator: str | None
    empty_means_none: bool | None
    skip_empty: bool | None
    skip_label: str | float | Sequence[str | float] | None
    none_label: str | float | Sequence[str | float] | None
    labels_as_written: bool | None
    label_separator: str | None
    labels_file: PathLike | None


class PrepareKeywords(ExampleKeywords, total=False):
    tokenizer: Literal["unicode", "fasttext", "sentencepiece"] | None
    vocab_size: int | None
    tokenizer_model: PathLike | None
    normalize: bool | None
    lowercase: bool | None
    strip_invisible: bool | Auto
    max_words: int | None
    min_word_count: int | None
    hide_rare_words: bool | None
    oov_buckets: int | None
    word_ngrams: int | None
    char_ngrams: Lengths
    char_ngram_bytes: int | Auto
    separate_fields: bool | Auto
    buckets: int | None
    loss: str | None
    seed: int | None
    threads: int | None
    memory: str | float | None


class _ModelKeywords(PrepareKeywords, total=False):
    weighting: Literal["tfidf", "count"] | None
    combiner: Combiner
    separate_chars: bool | None
    ngram_dim: int | None
    ngram_combiner: Combiner
    dim: int | Auto
    solver: Solver
    negatives: int | None
    margin: bool | Auto
    relevance: bool | Auto
    bias: bool | None
    epochs: int | Auto
    lr: float | Auto
    output_lr_scale: float | Auto
    optimizer: Literal["sgd", "adagrad"] | Auto
    batch_size: int | Auto
    class_weights: ClassWeights
    metric: Literal["precision", "macro_f1"] | Auto
    patience: int | None
    calibrate: bool | Auto
    shortlist: bool | None
    prune: bool | None
    device: Literal["cpu", "cuda"] | Auto
    engine: Literal["numba", "torch", "triton"] | Auto
    steps: int | Auto


class TrainKeywords(_ModelKeywords, total=False):
    """`init` and `precision` are named parameters of `train`."""

    weight_column: str | int | None
    seconds: float | Auto
    checkpoint_seconds: float | Auto
    merge_every: int | Auto


class CheckKeywords(_ModelKeywords, total=False):
    init: Literal["zeros", "uniform"] | None
    precision: Literal["float16", "float32"] | None


class TuneKeywords(CheckKeywords, total=False):
    """`seconds` is a named parameter of `tune`."""

    weight_column: str | int | None
