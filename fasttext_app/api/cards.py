"""A model's own record: completing it after training, and training with a model's settings."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fasttext_app.api.arguments import is_path
from fasttext_app.api.frames import typed_labels
from fasttext_app.api.inputs import input_paths
from fasttext_app.api.model import Model, load
from fasttext_app.errors import UserError, option, printable
from fasttext_app.io.formats import format_of
from fasttext_app.io.options import LabelOrigin, ReadOptions
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.file import is_fasttext
from fasttext_app.storage.downloads import is_url
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import MODEL

if TYPE_CHECKING:
    from fasttext_app.training.job import TrainingJob

log = logging.getLogger(__name__)

AGREEMENT = "agreement with the language model"
_CHOSEN_FOR_A_LOSS = (
    "lr", "output_lr_scale", "margin", "relevance", "optimizer", "batch_size", "solver", "metric",
)  # fmt: skip
_CHANGED_FOR_PRIVACY = "hide_rare_words", "oov_buckets"  # Since 0.1.0.


def with_label_origin(
    model: Classifier, reading: ReadOptions, earlier: Classifier | None = None
) -> Classifier:
    """The model, with where its labels were. If the data did not say, `earlier` may."""
    if model.card is None:
        return model
    origin = LabelOrigin((), False)
    if earlier and earlier.card:
        origin = LabelOrigin(tuple(earlier.card.label_columns), earlier.card.labels_are_strings)
    first = reading.label_origins[0] if reading.label_origins else origin
    columns = first.names or origin.columns
    are_strings = first.are_strings and typed_labels(model.labels) is not None
    card = replace(model.card, label_columns=columns, labels_are_strings=are_strings)
    return replace(model, card=card)


def with_agreement(
    model: Classifier, job: "TrainingJob", reading: ReadOptions, valid: object
) -> Classifier:
    """The model, with its held-out score called agreement if that was on model-labelled rows."""
    by_model = any(origin.by_model for origin in reading.label_origins or ())
    if by_model and valid is not None and not isinstance(valid, Real):  # Only its rows count.
        from fasttext_app.io.questions import MODEL_LABELLED_BY
        from fasttext_app.labelling.rows import has_columns

        paths = map(Path, input_paths(valid, None, {}))
        by_model = any(has_columns(path, format_of(path), MODEL_LABELLED_BY) for path in paths)
    is_agreement = by_model or job.validates_on_model_labels
    if not (is_agreement and model.card and model.card.held_out):
        return model
    metric = model.card.held_out.metric
    name = AGREEMENT if metric == "accuracy" else f"{AGREEMENT} ({metric})"
    held_out = replace(model.card.held_out, metric=name)
    return replace(model, card=replace(model.card, held_out=held_out))


def log_held_out(model: Model) -> None:
    from fasttext_app.evaluation.tables import held_out_rows

    for title, text in held_out_rows(model.info()).items():
        log.info(f"{title[0].upper()}{title[1:]}: {printable(text)}.")


def model_in(config: Model | PathLike | None) -> Model | None:
    """The model that `config` is or names. Otherwise it is a TOML file or a recipe."""
    if not is_path(config):
        return config if isinstance(config, Model) else None
    path = Path(config)
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113
    if is_url(config) or (is_readable and (MODEL.recognises(path) or is_fasttext(path))):
        return load(config, verify=False)
    return None


def settings_of(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """The model's settings, overridden by those that are `given`.

    A default width is chosen again, since the new data may have more labels. So is a blend, which
    suits only small data and a new model.
    """
    from fasttext_app.tasks.losses import loss_named
    from fasttext_app.training.defaults import full_rank_dim

    classifier = model._classifier
    if classifier.code_bits:
        raise UserError(
            f"{classifier.origin} is compressed, which changed its settings. Give "
            f"{option('config')} the model that it was made from."
        )
    settings = model.info()["settings"]
    widest = loss_named(settings["loss"]).max_default_dim
    dropped = []
    if settings["dim"] == min(full_rank_dim(len(classifier.labels)), widest):
        dropped.append("dim")
    if settings["solver"] == "blend":
        dropped.append("solver")
    if given.get("loss") not in (None, settings["loss"]):
        dropped += _CHOSEN_FOR_A_LOSS
    if classifier.card is None and settings["tokenizer"] != "fasttext":
        dropped += _CHANGED_FOR_PRIVACY
    kept = {name: value for name, value in settings.items() if name not in dropped}
    return kept | {name: value for name, value in given.items() if value is not None}
