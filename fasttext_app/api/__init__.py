"""The Python interface. The commands use it too, so both do the same."""

from fasttext_app.api.jobs import prepare, train, tune
from fasttext_app.api.model import Model, Prediction, load

__all__ = ["Model", "Prediction", "load", "prepare", "train", "tune"]
