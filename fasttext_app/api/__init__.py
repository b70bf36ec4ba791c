"""The Python interface. The commands use it too, so both do the same."""

from fasttext_app.api.jobs import check, prepare, train, tune
from fasttext_app.api.model import Compression, Model, Prediction, load

__all__ = ["Compression", "Model", "Prediction", "check", "load", "prepare", "train", "tune"]
