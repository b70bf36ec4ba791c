"""Refusing an input that holds both training data and held-out data."""

import fnmatch
import os
import re
import shlex
import string
from pathlib import PurePath

from fasttext_app.errors import UserError, names_flags, option, printable
from fasttext_app.storage.archives import ZipEntry
from fasttext_app.storage.input_file import InputFile

_SPLIT_WORDS = {
    "train": re.compile(r"train(ing|val)?(set|data)?"),
    "valid": re.compile(r"(valid|validation|val|dev|devel)(set|data)?"),
    "test": re.compile(r"(test|testing|devtest|eval|holdout|heldout)(set|data)?"),
}
_NAMES_SHOWN = 5


def check_one_split(origin: str, named: list[tuple[InputFile, PurePath]], prefix: str) -> None:
    """Refuse the input `origin` if it mixes splits, and give the commands that keep them apart.

    Each file comes with the part of its relative path that may name its split. If no file is named
    for training, only a split's bare name counts, as in `test.csv` but not `blood_test.csv`.
    `prefix` goes before each path in the commands, as `LABEL=` does.
    """
    names = {name for _, name in named}
    shared = len(PurePath(os.path.commonpath(list(names))).parts)
    splits = {name: _split_of(name, shared) for name in names}
    found: dict[str | None, dict[PurePath, InputFile]] = {}
    for file, name in named:
        split, top = splits[name]
        found.setdefault(split, {}).setdefault(top, file)
    held_out = [*found.get("valid", ()), *found.get("test", ())]
    has_bare_name = any(_split_of_word(top.name.partition(".")[0].lower()) for top in held_out)
    if not held_out or not ("train" in found or (None in found and has_bare_name)):
        return

    to_type = {
        split: [_name_to_type(file, top) for top, file in tops.items()]
        for split, tops in found.items()
    }

    def arguments(split: str | None) -> list[str]:
        others = [name for other, names in to_type.items() if other != split for name in names]
        return [prefix + name for name in _as_glob(to_type.get(split, []), others)]

    training = arguments("train" if "train" in found else None)
    steps = _steps(training, arguments("valid"), arguments("test"))
    shown = [top.as_posix() for top in held_out[:_NAMES_SHOWN]]
    if len(held_out) > _NAMES_SHOWN:
        shown.append(f"and {len(held_out) - _NAMES_SHOWN:,} more")
    raise UserError(
        f"{origin} has held-out data beside the training data: {printable(', '.join(shown))}. A "
        "model must not be measured on what it has learned, so name each split apart:\n"
        + "".join(f"  {printable(step)}\n" for step in steps)
        + "To read them together on purpose, name each one, or each label's folder as LABEL=PATH."
    )


def _steps(train: list[str], valid: list[str], test: list[str]) -> list[str]:
    """The commands, or the lines of Python, that train on one split and evaluate on another."""
    validation = [option(valid=valid)] if valid else []
    if names_flags():
        model = "model.safetensors"
        words = ["fasttext-app train", shlex.join(train), *validation, option(out=model)]
        steps = [" ".join(words), shlex.join(["fasttext-app", "evaluate", model, *test])]
    else:
        arguments = ", ".join([option(data=train), *validation])
        steps = [f"model = fasttext_app.train({arguments})", f"model.evaluate({option(data=test)})"]
    return steps if test else steps[:1]


def split_named(name: str) -> str | None:
    """One of train, valid and test, if a word of the name says so. `train_test_split` is none."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    splits = {_split_of_word(word.lower()) for word in words}
    if splits >= {"train", "test"}:
        return None
    return next((split for split in _SPLIT_WORDS if split in splits), None)


def _split_of_word(word: str) -> str | None:
    return next((split for split, words in _SPLIT_WORDS.items() if words.fullmatch(word)), None)


def _split_of(name: PurePath, start: int) -> tuple[str | None, PurePath]:
    """The split that the first telling step from `start` names, and the path up to that step."""
    for depth in range(start, len(name.parts)):
        if split := split_named(name.parts[depth]):
            return split, PurePath(*name.parts[: depth + 1])
    return None, name


def _name_to_type(file: InputFile, top: PurePath) -> str:
    """The input that names `top`, which is the file or one of its folders."""
    levels = len(file.relative.parts) - len(top.parts)
    place = file.place
    if isinstance(file, ZipEntry):
        steps = file.name.parts
        if levels < len(steps):
            return f"zip://{'/'.join(steps[: len(steps) - levels])}::{place}"
        levels -= len(steps) - 1
    for _ in range(levels):
        place = place.parent
    return str(place)


def _as_glob(names: list[str], others: list[str]) -> list[str]:
    """One glob for all the names, if it matches none of the `others`.

    It is short for many shards, and it keeps the labels of folders, as in `*/train.csv`.
    """
    paths = [name.replace(os.sep, "/").split("/") for name in names]
    if len(names) < 2 or len(set(map(len, paths))) > 1:
        return names
    pattern = "/".join(_glob_step(steps) for steps in zip(*paths, strict=True))
    if fnmatch.filter(others, pattern) or "*" in pattern.partition("::")[2]:
        return names
    return [pattern]


def _glob_step(names: tuple[str, ...]) -> str:
    if len(set(names)) == 1:
        return names[0]
    start = os.path.commonprefix(names)  # noqa: RUF071
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]  # noqa: RUF071
    return f"{start.rstrip(string.digits)}*{end.lstrip(string.digits)}"
