"""Opening a model file."""

from pathlib import Path

from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier


def load_classifier(path: Path, verify: bool = False) -> Classifier:
    return file.load(path, verify)
