"""The settings under which a model computes what fastText computes."""

from dataclasses import asdict
from typing import Any, Protocol

from fasttext_app.config import Bags, Features, Training
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.tasks.losses import LOSSES

CLASSIC: dict[str, Any] = {
    "tokenizer": "fasttext",
    "normalize": False,
    "lowercase": False,
    "strip_invisible": False,
    "oov_buckets": 0,
    "char_ngram_bytes": 0,
    "weighting": "count",
    "combiner": "mean",
    "separate_chars": False,
    "ngram_dim": 0,
    "bias": False,
}


class HasSettings(Protocol):
    @property
    def encoder(self) -> Encoder: ...
    @property
    def tfidf(self) -> TfidfTransform: ...
    @property
    def training(self) -> Training: ...


def departures(model: HasSettings) -> dict[str, Any]:
    """The model's settings that fastText has no counterpart of."""
    return departs(model.encoder.settings, model.tfidf.settings, model.training)


def departs(features: Features, bags: Bags, training: Training) -> dict[str, Any]:
    settings = asdict(features) | asdict(bags) | asdict(training)
    settings["separate_chars"] &= any(settings["char_ngrams"] or ())
    settings["char_ngram_bytes"] = features.char_ngram_bytes or 0
    found = {name: settings[name] for name, value in CLASSIC.items() if settings[name] != value}
    if training.loss and not LOSSES[training.loss].is_classic:
        found["loss"] = training.loss
    return found
