"""The exceptions for a mistake that a user can put right, and the wording of their remedies."""

import importlib
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# Control characters, and those that turn the writing direction of whatever follows.
_CONTROLS = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"

# What a parser may raise for a damaged file. Too deep a nesting gives a `RecursionError`.
PARSING_ERRORS = (ValueError, LookupError, TypeError, ArithmeticError, RecursionError)

_MAIN = "fasttext-app"
_SLIM = "fasttext-app-slim"

# Every other flag is its keyword with dashes.
_IRREGULAR_FLAGS = {"data": "INPUT", "labels_file": "--labels"}
_names_flags = False  # It is the same for every thread, since workers word errors too.


class UserError(ValueError):
    """Bad input or an impossible setting. The message names the cause and the remedy."""


class ArgumentTypeError(UserError, TypeError):
    """An argument of a wrong type. The message names the argument."""


class MissingPackage(UserError):
    """The input is sound, but a package that it needs is not installed."""


class MissingOptions(UserError):
    """The same call would work with `options`. The command line shows the whole command."""

    def __init__(self, message: str, **options: object) -> None:
        super().__init__(message)
        self.options = options


def option(name: str = "", /, **values: object) -> str:
    """For a message: an option's name, or options with values, as the user would type them.

    Call it where the message is made, not in a constant. A list is a repeated flag.

        call                       in Python            in a command
        option("label_column")     `label_column`       --label-column
        option(loss="regression")  loss="regression"    --loss regression
        option(calibrate=False)    calibrate=False      --no-calibrate
    """
    if _names_flags:
        return _flag(name) if name else as_flags(**values)
    keywords = (f"{keyword}={_literal(value)}" for keyword, value in values.items())
    return f"`{name}`" if name else ", ".join(keywords)


@contextmanager
def naming_flags(wanted: bool = True) -> Iterator[None]:
    """Inside this block, messages name flags instead of keywords."""
    global _names_flags
    before = _names_flags
    _names_flags = wanted
    try:
        yield
    finally:
        _names_flags = before


def names_flags() -> bool:
    return _names_flags


def as_flags(**values: object) -> str:
    """These options as the words of a shell command."""
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(_flag(name if value else f"no_{name}"))
            continue
        for item in value if isinstance(value, list) else [value]:
            words += [_flag(name), _shell_word(str(item))]
    return " ".join(words)


def _flag(name: str) -> str:
    return _IRREGULAR_FLAGS.get(name, f"--{name.replace('_', '-')}")


def _shell_word(text: str) -> str:
    if not re.search(_CONTROLS, text):
        return shlex.quote(text)
    escaped = _spelled_out(text.replace("\\", "\\\\").replace("'", "\\'"))
    return f"$'{escaped}'"


def _literal(value: object) -> str:
    if isinstance(value, list):
        items = ", ".join(map(_literal, value))
        return items if len(value) == 1 else f"[{items}]"
    if isinstance(value, str) and '"' not in value:
        return _spelled_out(json.dumps(value, ensure_ascii=False))
    return repr(value)


def wrong_type(argument: str, wanted: str, value: object) -> ArgumentTypeError:
    """The error to raise when `argument` is given `value`. `wanted` is such as "a string"."""
    name = type(value).__name__
    given = {"dict": "a dictionary", "NoneType": "None"}.get(name, name)
    return ArgumentTypeError(f"{argument} must be {wanted}, not {given}.")


def checked(argument: str, value: Any, kinds: Any, wanted: str) -> Any:
    """`value`, if it is an instance of `kinds`."""
    if not isinstance(value, kinds):
        raise wrong_type(argument, wanted, value)
    return value


def listed(argument: str, value: Any, kinds: Any, wanted: str) -> Any:
    """One item, several or `None`, as a list."""
    if value is None:
        return []
    single = isinstance(value, str | bytes) or not hasattr(value, "__iter__")
    return [checked(argument, item, kinds, wanted) for item in ([value] if single else value)]


def require(package: str, purpose: str, extra: str = "") -> ModuleType:
    """Import a package that a slim install leaves out, or say how to get it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        wanted = _requirement_for(extra) if extra else package
        raise MissingPackage(
            f"{purpose} needs {package}, which did not load ({error}). "
            f"Install it with: pip install {wanted}"
        ) from error


def package_name() -> str:
    """The installed package that holds this code: the main one, or the slim one."""
    from importlib.metadata import distributions  # Late, since it is slow to import.

    is_slim = any(distributions(name=_SLIM)) and not any(distributions(name=_MAIN))
    return _SLIM if is_slim else _MAIN


def _requirement_for(extra: str) -> str:
    """What follows `pip install`. The slim package may have come as a wheel, with no clone."""
    from importlib.metadata import requires

    if package_name() == _MAIN:
        return f'".[{extra}]", in a clone of {_MAIN}'
    parts = (each.partition(";") for each in requires(_SLIM) or ())
    return " ".join(f'"{name}"' for name, _, marker in parts if extra in re.split("['\"]", marker))


def first_line(error: Exception) -> str:
    """Of another library's message, to quote in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def printable(text: str) -> str:
    """On one line, with any other control character spelled out, as in `\\x1b`."""
    return _spelled_out(re.sub("[\t\n\r]", " ", text))


def _spelled_out(text: str) -> str:
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text)
