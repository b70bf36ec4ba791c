"""Opening a model of any kind, from any place."""

from collections.abc import Sequence
from dataclasses import replace

from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.storage.downloads import model_on_disk, shown
from fasttext_app.storage.files import InMemory, PathLike, Readable
from fasttext_app.storage.permissions import Readers


def load_classifier(
    source: PathLike | InMemory,
    verify: bool = True,
    clean: Sequence[str] | None = None,
) -> Classifier:
    """`source` may be a URL."""
    if isinstance(source, InMemory):
        classifier = _opened(source, verify)
    else:
        with model_on_disk(source) as path:
            classifier = _opened(path, verify)
            classifier = replace(classifier, origin=shown(source), readers=Readers.of(path))
    return classifier.cleaning(clean or ())


def _opened(source: Readable, verify: bool) -> Classifier:
    if not file.is_fasttext(source):
        return file.load(source, verify)
    from fasttext_app.model.fasttext.convert import open_model

    return open_model(source, verify)[0]
