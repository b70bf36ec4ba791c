"""Opening a model file, ours or fastText's."""

from pathlib import Path

from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier


def load_classifier(path: Path, verify: bool = False) -> Classifier:
    if not file.is_fasttext(path):
        return file.load(path, verify)
    from fasttext_app.compat.convert import open_model

    return open_model(path, verify)[0]
