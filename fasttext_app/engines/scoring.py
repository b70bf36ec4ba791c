"""Where a trained model scores texts."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from fasttext_app.config import Runtime
from fasttext_app.engines.choice import require_gpu
from fasttext_app.errors import option
from fasttext_app.model.backend import Weighting
from fasttext_app.model.classifier import Classifier
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.losses import STEPPED_SIGMOID, loss_named

log = logging.getLogger(__name__)


def on_device(classifier: Classifier, device: str | None) -> Classifier:
    """A classifier with the same answers. Only `"cuda"` takes a GPU, or imports torch."""
    if Runtime(device=device).device != "cuda":
        return classifier
    require_gpu(option(device="cuda"), f"Use {option(device='cpu')}.")
    return with_kernels(classifier, "cuda")


def with_kernels(classifier: Classifier, device: str) -> Classifier:
    """The model on the GPU's backend, if that can hold it and passes a self-test."""
    from fasttext_app.engines.cuda.device import indexed
    from fasttext_app.engines.cuda.fallback import INSTEAD, GpuOrCpuBackend, passes
    from fasttext_app.engines.cuda.self_test import compare

    if obstacle := _obstacle(classifier):
        log.warning(f"The GPU cannot score a model with {obstacle}. {INSTEAD}")
        return classifier
    moved = replace(classifier, backend_factory=partial(GpuOrCpuBackend, device=indexed(device)))
    backend = moved.backend
    ids = _some_texts(classifier)
    assert isinstance(backend, GpuOrCpuBackend)
    if not (gpu := backend.gpu):
        return classifier

    def self_test() -> None:
        expected = classifier.probabilities(ids)  # First, as its errors name the model.
        compare([gpu.probabilities(ids)], [expected])

    return moved if passes(self_test, INSTEAD) else classifier


def in_training(classifier: Classifier, weighting: Weighting, device: str) -> Classifier:
    """A model whose tables are the fused engine's tensors, which it scores where they are."""
    from fasttext_app.engines.cuda.device import indexed
    from fasttext_app.engines.cuda.fallback import GpuOrCpuBackend

    backend = partial(GpuOrCpuBackend, weighting, device=indexed(device))
    return replace(classifier, backend_factory=lambda _, tables, head: backend(tables, head))


def _obstacle(model: Classifier) -> str | None:
    if "triton" not in loss_named(model.training.loss).engines:
        return f"the {model.training.loss} loss"
    for table in model.folded or model.tables:
        if not isinstance(table, np.ndarray) or table.dtype not in (np.float16, np.float32):
            return "compressed tables"
    return "fastText's stepped sigmoid" if model.head.activation == STEPPED_SIGMOID else None


def _some_texts(model: Classifier) -> Ragged:
    """The ids of a few texts made of the model's commonest words."""
    words = model.encoder.vocabulary.words[:200].cast("large_binary").to_pylist()
    texts = [b" ".join(words[:count]).decode(errors="replace") for count in (0, 1, 10, 200)]
    return model.encoder.encode(arrow.strings(texts))
