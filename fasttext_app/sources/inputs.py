"""From the paths that a user names to batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fasttext_app.errors import UserError
from fasttext_app.sources.batch import Batch, labelled
from fasttext_app.sources.lines import read_lines
from fasttext_app.sources.streams import STDIN, name_of, opened


def read_texts(paths: Sequence[Path]) -> Iterator[Batch]:
    """Every row of the inputs, for prediction. A missing input is refused at once."""
    _check_paths(paths)
    return _read(paths, with_labels=False)


def read_examples(paths: Sequence[Path]) -> Iterator[Batch]:
    """The rows with a label and a text, for training and evaluation."""
    _check_paths(paths)
    return labelled(_read(paths, with_labels=True))


def _check_paths(paths: Sequence[Path]) -> None:
    if not paths:
        raise UserError("No input was given. Name a file, or - for standard input.")
    for path in paths:
        if str(path) != STDIN and not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name the files in it.")


def _read(paths: Sequence[Path], with_labels: bool) -> Iterator[Batch]:
    for path in paths:
        with opened(path) as stream:
            yield from read_lines(stream, name_of(path), with_labels)
