"""The Python interface. The commands use it too, so both do the same."""

from fasttext_app.api.model import Compression, Model, Prediction, load

__all__ = ["Compression", "Model", "Prediction", "load"]
