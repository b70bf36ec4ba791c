"""The rules for an output: it replaces no input and no file of another kind, and leaks no data."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from fasttext_app.errors import UserError, option
from fasttext_app.frozen import frozen
from fasttext_app.storage.files import check_writable, is_stream
from fasttext_app.storage.permissions import EVERYONE, Readers

_HEAD_BYTES = 4096


@frozen
class Kind:
    """A kind of output file, which may replace only an empty file or one of its own kind."""

    name: str  # As in "the file is not ...".
    recognises: Callable[[Path], bool]
    keyword: str = ""  # The option that names it, if the user may not have given that.
    other_formats: Mapping[str, str] = field(default_factory=dict)  # Their names, by extension.

    def check(self, target: Path | None) -> None:
        """Refuse a target that cannot be written, is named for another format, or holds one."""
        if target is None:
            return
        check_writable(target)
        if other := self.other_formats.get(target.suffix.lower()):
            raise UserError(
                f"{target} is named as {other}, but would be {self.name}. Name it "
                f"{target.stem}.safetensors, and convert that with `export`."
            )
        if is_stream(target) or not target.is_file() or not target.stat().st_size:
            return
        remedy = "Name another output, or remove it."
        if self.keyword:
            remedy = f"Name another with {option(self.keyword)}."
        if not os.access(target, os.R_OK):
            raise UserError(f"{target} cannot be read, and would be lost. {remedy}")
        if not self.recognises(target):
            raise UserError(f"{target} is not {self.name}, and would be lost. {remedy}")


def starts_with(pattern: bytes) -> Callable[[Path], bool]:
    """A test of a file's first bytes against a regular expression."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL))

    return recognises


MODEL = Kind(
    "a fasttext-app model",
    starts_with(rb'.{8}\{"__metadata__":\{"fasttext_app":'),
    other_formats={
        ".bin": "a fastText model",
        ".ftz": "a fastText model",
        ".vec": "word vectors",
        ".onnx": "ONNX",
    },
)
FASTTEXT_MODEL = Kind("a fastText model", starts_with(rb"\xba\x16\x4f\x2f"))
ONNX_MODEL = Kind("an ONNX model", starts_with(rb"\x08[\x01-\x20]"))  # The format's version.
WORD_VECTORS = Kind("a file of word vectors", starts_with(rb"\d+ \d+\r?\n"))
REPORT = Kind("a report", starts_with(rb"<!doctype html>.*<title>Evaluation report</title>"))
TUNED_SETTINGS = Kind(
    "from `tune`",
    starts_with(rb"# Found by fasttext-app tune\."),
    "config_out",
)


def check_outputs(targets: Iterable[Path | None], inputs: Iterable[object]) -> None:
    """Refuse, before any work is done, outputs that would overwrite an input or each other."""
    outputs = list(filter(None, targets))
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UserError(f"{outputs[0]} is named for two outputs. Give each a name of its own.")
    for output in outputs:
        check_writable(output)
    existing = {_identity(output): output for output in outputs if output.is_file()}
    if not existing:
        return
    for name, file in _files_of(inputs):
        with suppress(OSError):  # The reader reports a missing input.
            if lost := existing.get(_identity(file)):
                place = f", in the folder {name}" if Path(name).is_dir() else ""
                raise UserError(
                    f"{lost} is also an input{place}, and would be lost. Name another output."
                )


def readers_of(inputs: Iterable[object]) -> Readers:
    """Who may read all of these inputs, and so may read what is made from them."""
    readers = EVERYONE
    for _, file in _files_of(inputs):
        with suppress(OSError):  # The reader reports a missing input.
            readers &= Readers.of(file)
    return readers


def _files_of(inputs: Iterable[object]) -> Iterator[tuple[str, Path | int]]:
    """Each input's name with each of its files on this disk, and with itself if it is a folder.

    Standard input is given as its descriptor. An item that is no name, such as `None`, is skipped.
    """
    from fasttext_app.storage.listing import local_files  # Late, since `--help` imports this.
    from fasttext_app.storage.places import STDIN

    names = (os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike))
    for name in filter(None, names):
        if os.path.isdir(name):  # noqa: PTH112  # `Path` raises for a name that is too long.
            yield name, Path(name)
        for file in local_files(name):
            yield name, 0 if str(file) == STDIN else file


def _identity(file: Path | int) -> tuple[int, int]:
    """A key that is the same for every link to a file, spelling of its name, and descriptor."""
    status = os.stat(file)  # noqa: PTH116
    return status.st_dev, status.st_ino
