"""Opening a model of any kind, from any place."""

from dataclasses import replace
from pathlib import Path

from fasttext_app.frozen import frozen
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.storage.downloads import is_url, local_archive, model_on_disk, shown
from fasttext_app.storage.files import InMemory, PathLike, Readable
from fasttext_app.storage.permissions import Readers


@frozen
class SourceFile:
    """The file that a model was loaded from."""

    size: int
    is_fasttext: bool
    path: Path | None = None  # What holds it on this disk, which may be an archive.

    def description(self) -> dict[str, object]:
        return {"bytes": self.size, "format": "fasttext" if self.is_fasttext else "fasttext-app"}


def load_classifier(source: PathLike | InMemory, verify: bool = True) -> Classifier:
    """Open a model from a path, a URL or bytes in memory."""
    return load_with_source(source, verify)[0]


def load_with_source(source: PathLike | InMemory, verify: bool) -> tuple[Classifier, SourceFile]:
    if isinstance(source, InMemory):
        return _opened(source, verify), SourceFile(len(source.content), file.is_fasttext(source))
    with model_on_disk(source) as path:
        classifier = _opened(path, verify)
        classifier = replace(classifier, origin=shown(source), readers=Readers.of(path))
        local = local_archive(str(source)) if is_url(source) else path
        size = path.stat().st_size
        return classifier, SourceFile(size, file.is_fasttext(path), local and local.absolute())


def _opened(source: Readable, verify: bool) -> Classifier:
    if not file.is_fasttext(source):
        return file.load(source, verify)
    from fasttext_app.model.fasttext.convert import open_model

    return open_model(source, verify)[0]
