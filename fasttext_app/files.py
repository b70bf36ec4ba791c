"""Writing beside a target and renaming, so that a failed run destroys nothing."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fasttext_app.errors import UserError

PathLike = str | os.PathLike[str]


def check_writable(target: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, a place where a file cannot or must not be put."""
    sources = [Path("/dev/stdin") if str(path) == "-" else path for path in inputs if path]
    if target.is_file() and any(path.exists() and path.samefile(target) for path in sources):
        raise UserError(f"{target} is also an input, and would be lost. Name another output.")
    if target.is_dir():
        raise UserError(f"{target} is a folder. Name a file to write.")
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if not _is_stream(target) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"Cannot write {target}: {folder} is not a writable folder.")


def check_outputs(targets: Iterable[Path | None], arguments: Iterable[object]) -> None:
    """`check_writable` for several files. Any of the `arguments` that is a path is an input."""
    inputs = [argument for argument in arguments if isinstance(argument, Path)]
    paths = [target for target in targets if target]
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError(f"{paths[0]} is named for two outputs. Give each a name of its own.")
    for path in paths:
        check_writable(path, inputs)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, which becomes `target` on success."""
    if _is_stream(target):
        yield target
        return
    final = target.resolve()
    draft = final.with_name(f".{final.name}.{os.urandom(4).hex()}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if final.is_dir():
            _swap_folder(draft, final)
        else:
            draft.replace(final)
    except OSError as error:
        raise UserError(
            f"Could not write {target}: {error.strerror or error}. Nothing there was changed. "
            "Check the free space and the permissions."
        ) from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def clear_drafts(target: Path) -> None:
    """Remove what `replacing` left beside `target` in a process that was killed."""
    final = target.resolve()
    for path in [path for path in final.parent.glob(".*") if target_of(path.name) == final.name]:
        if path.suffix == ".old" and not final.exists():  # It was killed between two renames.
            path.rename(final)
        else:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def target_of(draft: str) -> str | None:
    """The target's name, if this is the name of something that `replacing` puts beside one."""
    match = re.fullmatch(r"\.(.+)\.[0-9a-f]{8}\.(partial|old)", draft, re.DOTALL)
    return match[1] if match else None


def _swap_folder(draft: Path, final: Path) -> None:
    old = draft.with_suffix(".old")
    final.rename(old)
    try:
        draft.rename(final)
    except BaseException:
        old.rename(final)
        raise
    shutil.rmtree(old)


def _is_stream(target: Path) -> bool:
    """Devices and pipes are written in place: a rename would replace them with a file."""
    redirected = str(target) in ("/dev/stdout", "/dev/stderr") or target.parent == Path("/dev/fd")
    return redirected or (target.exists() and not target.is_file() and not target.is_dir())
