"""A fast text classifier. The names in `__all__` are the public interface; the rest may change."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fasttext_app.api import Model, Prediction, check, load, prepare, train, tune
    from fasttext_app.api.lookup import lookup
    from fasttext_app.api.score import score
    from fasttext_app.errors import UserError
    from fasttext_app.evaluation.metrics import Evaluation
    from fasttext_app.ragged import Ragged
    from fasttext_app.scoring.record import ScoreCounts

__all__ = [
    "Evaluation",
    "Model",
    "Prediction",
    "Ragged",
    "ScoreCounts",
    "UserError",
    "check",
    "load",
    "lookup",
    "prepare",
    "score",
    "train",
    "tune",
]

_HOMES = {
    "Evaluation": "evaluation.metrics",
    "Ragged": "ragged",
    "ScoreCounts": "scoring.record",
    "UserError": "errors",
    "lookup": "api.lookup",
    "score": "api.score",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fasttext-app --help` loads no compiler."""
    if name == "__version__":
        from importlib import metadata

        from fasttext_app.errors import package_name

        return metadata.version(package_name())
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
