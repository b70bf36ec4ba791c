"""The forms in which Python callers give paths, lists and models."""

import io
import os
from numbers import Integral
from pathlib import Path
from typing import Any, TypeGuard

from fasttext_app.errors import ArgumentTypeError, UserError, checked, option
from fasttext_app.storage.files import InMemory, PathLike


def is_path(item: Any) -> TypeGuard[PathLike]:
    return isinstance(item, str | os.PathLike)


def path_of(argument: str, value: Any) -> Path:
    return Path(checked(argument, value, str | os.PathLike, "a path"))


def count_of(argument: str, value: Any) -> int:
    if checked(argument, value, Integral, "a whole number") < 1:
        raise UserError(f"{option(argument)} must be 1 or more, not {value}.")
    return int(value)


def optional_path(argument: str, value: Any) -> Path | None:
    return None if value is None or value is False else path_of(argument, value)


def model_source(given: Any) -> PathLike | InMemory:
    """A path or a URL as it is, since `Path` would drop a slash. Bytes and files are read."""
    if isinstance(given, bytes | bytearray | memoryview):
        return InMemory("The content given", bytes(given))
    if is_path(given) or not hasattr(given, "read"):
        return checked("path", given, str | os.PathLike, "a path, a URL, bytes or an open file")
    if isinstance(given, io.TextIOBase):
        raise ArgumentTypeError('path is a file that is open for text. Open it with "rb".')
    name = given.name if isinstance(getattr(given, "name", None), str) else "The file given"
    try:
        content = bytes(given.read())
    except (OSError, ValueError) as error:
        raise UserError(f'{name} cannot be read ({error}). Open it with "rb".') from error
    if not content:
        raise UserError(f"{name} is empty, or is at its end. Call seek(0) on it first.")
    return InMemory(name, content)
