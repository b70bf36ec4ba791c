"""Where a trained model scores texts."""

import logging

import numpy as np

from fasttext_app.config import Runtime
from fasttext_app.engines.choice import require_gpu
from fasttext_app.engines.interface import TORCH_LOSSES
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.heads import STEPS
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged

log = logging.getLogger(__name__)

_INSTEAD = "The model is scored on the CPU instead."


def on_device(classifier: Classifier, device: str | None) -> Classifier:
    """A classifier with the same answers. Only `"cuda"` takes a GPU, or imports torch."""
    if Runtime(device=device).device != "cuda":
        return classifier
    require_gpu("--device cuda", "Use --device cpu.")
    return with_kernels(classifier, "cuda")


def with_kernels(classifier: Classifier, device: str) -> Classifier:
    """The GPU's classifier, if it can hold this model and agrees with it on a few texts."""
    if obstacle := _obstacle(classifier):
        log.warning(f"The GPU cannot score a model with {obstacle}. {_INSTEAD}")
        return classifier
    from fasttext_app.engines.cuda.trial import compare, passes

    moved = classifier

    def trial() -> None:
        nonlocal moved
        from fasttext_app.engines.cuda.classifier import DeviceClassifier

        moved, ids = DeviceClassifier.of(classifier, device), _some_texts(classifier)
        compare([moved.probabilities(ids)], [classifier.probabilities(ids)])

    return moved if passes(trial, _INSTEAD) else classifier


def _obstacle(model: Classifier) -> str | None:
    if model.training.loss not in TORCH_LOSSES:
        return f"the {model.training.loss} loss"
    for table in model.folded or model.tables:
        if not isinstance(table, np.ndarray) or table.dtype not in (np.float16, np.float32):
            return "compressed tables"
    return "fastText's stepped sigmoid" if model.head == STEPS else None


def _some_texts(model: Classifier) -> Ragged:
    """The ids of a few texts made of the model's commonest words."""
    words = model.encoder.vocabulary.words[:200].cast("large_binary").to_pylist()
    texts = [b" ".join(words[:count]).decode(errors="replace") for count in (0, 1, 10, 200)]
    return model.encoder.encode(arrow.strings(texts))
