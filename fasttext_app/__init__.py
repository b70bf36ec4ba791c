"""A fast text classifier. The names in `__all__` are the public interface; the rest may change."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fasttext_app.api import Compression, Model, Prediction, load
    from fasttext_app.api.jobs import check, prepare, train, tune
    from fasttext_app.api.labelling import suggest
    from fasttext_app.api.lookup import lookup
    from fasttext_app.api.score import score
    from fasttext_app.errors import UserError
    from fasttext_app.evaluation.explain import Explanation
    from fasttext_app.evaluation.metrics import Evaluation
    from fasttext_app.native.ahead import compile_kernels
    from fasttext_app.ragged import Ragged
    from fasttext_app.scoring.counts import ScoreCounts
    from fasttext_app.serving import serve
    from fasttext_app.serving.label import label
    from fasttext_app.training.callbacks import Progress
    from fasttext_app.tuning.check import DataCheck

__version__ = "0.2.0"

__all__ = [
    "Compression",
    "DataCheck",
    "Evaluation",
    "Explanation",
    "Model",
    "Prediction",
    "Progress",
    "Ragged",
    "ScoreCounts",
    "UserError",
    "check",
    "compile_kernels",
    "label",
    "load",
    "lookup",
    "prepare",
    "score",
    "serve",
    "suggest",
    "train",
    "tune",
]

_HOMES = {
    "DataCheck": "tuning.check",
    "Evaluation": "evaluation.metrics",
    "Explanation": "evaluation.explain",
    "Progress": "training.callbacks",
    "Ragged": "ragged",
    "ScoreCounts": "scoring.counts",
    "UserError": "errors",
    "check": "api.jobs",
    "compile_kernels": "native.ahead",
    "label": "serving.label",
    "lookup": "api.lookup",
    "prepare": "api.jobs",
    "score": "api.score",
    "serve": "serving",
    "suggest": "api.labelling",
    "train": "api.jobs",
    "tune": "api.jobs",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fasttext-app --help` loads no compiler."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
