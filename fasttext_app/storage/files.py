"""Which files an input names, and writing so that neither they nor an old output can be lost."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fasttext_app.errors import UserError
from fasttext_app.storage.drafts import clear_drafts, drafting
from fasttext_app.storage.permissions import EVERYONE, Readers

PathLike = str | os.PathLike[str]

_NOT_DATA = re.compile(
    r"""\..* | ~\$.* | thumbs\.db | desktop\.ini | __macosx
    | (readme|licen[cs]e) (\.(md|txt|rst|html|pdf))? | dataset_infos?\.json
    | _rejected  # Written by `score`. The names below are written by Spark, Hadoop and Delta.
    | _(success|temporary|logs|metadata|common_metadata|spark_metadata|(committed|started)_.*)
    | _(delta_log|delta_index|change_data|symlink_format_manifest) | deletion_vector_.*\.bin
    | .*\._copying_ | .*_\$folder\$""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True, repr=False)
class InMemory:
    """A file's content, which can be opened and named as a `Path` can."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.content)


Readable = Path | InMemory


def split_label(path: Path) -> tuple[str | None, Path]:
    """Take `LABEL=PATH` apart, unless a file has that very name."""
    label, equals, rest = str(path).partition("=")
    if equals and rest and not path.exists():
        return label, Path(rest).expanduser()
    return None, path


def files_under(folder: Path) -> list[Path]:
    """In order of name, without hidden files and those that describe the data."""
    files = []
    for path in sorted(folder.iterdir()):
        if is_data(path.name, is_folder := path.is_dir()):
            files += files_under(path) if is_folder else [path]
    return files


def is_data(name: str, is_folder: bool) -> bool:
    """A folder such as `license` may be named for a label."""
    return not _NOT_DATA.fullmatch(name) or (is_folder and name[0].isalpha())


def check_outputs(targets: Iterable[Path | None], arguments: Iterable[object]) -> None:
    """Refuse, before any work is done, outputs that would overwrite an input or each other.

    Each of the `arguments` that is a `Path` is an input: a file, a folder, `LABEL=PATH` or `-`.
    """
    outputs = list(filter(None, targets))
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UserError(f"{outputs[0]} is named for two outputs. Give each a name of its own.")
    for output in outputs:
        check_writable(output)
    existing = {_identity(output): output for output in outputs if output.is_file()}
    if not existing:
        return
    for _, path in (split_label(each) for each in arguments if isinstance(each, Path)):
        for file in files_under(path) if path.is_dir() else [path]:
            if lost := existing.get(_input_identity(file)):
                place = f", in the folder {path}" if path.is_dir() else ""
                raise UserError(
                    f"{lost} is also an input{place}, and would be lost. Name another output."
                )


def check_writable(target: Path) -> None:
    """Refuse, before any work is done, a place where a file cannot be put."""
    _refuse_url(target)
    if target.is_dir():
        raise UserError(f"{target} is a folder. Name a file to write.")
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if not is_stream(target) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"Cannot write {target}: {folder} is not a writable folder.")


def _refuse_url(target: Path) -> None:
    """A `Path` makes `s3://a` the local folder `s3:`. The rest of a URL may hold credentials."""
    if scheme := re.match(r"([a-z][\w+:]+):/", target.as_posix()):
        raise UserError(
            f"This output cannot be a URL ({scheme[1]}://…). Name a local path, and upload what "
            "is written there."
        )


def _identity(file: Path | int) -> tuple[int, ...]:
    """The same for every link to a file, every spelling of its name, and its descriptors."""
    status = os.stat(file)  # noqa: PTH116
    return status.st_dev, status.st_ino


def _input_identity(file: Path) -> tuple[int, ...]:
    """`-` is the file that standard input was redirected from. Empty if there is no such file."""
    with suppress(OSError, ValueError):
        return _identity(0 if str(file) == "-" else file)
    return ()


@contextmanager
def replacing(target: Path, clear: bool = True, readers: Readers = EVERYONE) -> Iterator[Path]:
    """Yield a path to write a file or folder at, which becomes `target` on success.

    `clear` first removes the drafts of killed runs, for which it lists the target's folder.
    The result has the permissions of what it replaces, or the usual ones, cut down to `readers`.
    """
    _refuse_url(target)
    if is_stream(target):
        yield target
        return
    final = target.resolve()
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        if clear:
            clear_drafts(final)
        with drafting(final, readers) as draft:
            yield draft
    except OSError as error:
        raise UserError(
            f"Could not write {target}: {error.strerror or error}. Nothing there was changed. "
            "Check the free space and the permissions."
        ) from error


def is_stream(target: Path) -> bool:
    """Devices and pipes are written in place: a rename would replace them with a file."""
    redirected = str(target) in ("/dev/stdout", "/dev/stderr") or target.parent == Path("/dev/fd")
    return redirected or (target.exists() and not target.is_file() and not target.is_dir())
