"""The steps of a scoring job, from a recipe's file or from `score`'s own options."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from fasttext_app.errors import UserError, checked, listed, naming_flags, option, wrong_type
from fasttext_app.features.cleaning import TOKENIZING_CLEANERS
from fasttext_app.frozen import frozen
from fasttext_app.io.streams import read_text
from fasttext_app.scoring.thresholds import Threshold, read_thresholds, threshold_of
from fasttext_app.storage.downloads import is_url, shown
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.places import Place

_PATH = (str, os.PathLike)
_STEP_HEADER = re.compile(r"\s*\[\[\s*step\s*\]\]")
_JOB_OPTIONS = (
    "out", "dropped", "keep", "on_error", "seed", "threads", "part", "ray", "verify", "no_header",
    "delimiter", "quote", "escape", "encoding",
)  # fmt: skip


@frozen
class Step:
    """One model, and the rows to keep by its scores. The fields are `score`'s options."""

    model: PathLike
    name: str
    text_column: Sequence[str] = ()
    category_column: Sequence[str] = ()
    number_column: Sequence[str] = ()
    label: Sequence[str] = ()
    keep_above: Threshold | None = None
    keep_below: Threshold | None = None
    keep_top: float | None = None  # A fraction.
    any_label: bool = False
    by: str | None = None
    at_most: int | None = None
    by_line: bool = False
    k: int = 1
    first_bytes: int | None = None
    prefix: str = ""
    clean: Sequence[str] = ()
    origin: str = ""  # Where a recipe has this step.

    def __post_init__(self) -> None:
        for name in ("keep_above", "keep_below"):
            if getattr(self, name) is not None and self.keep_top is not None:
                raise UserError(f"Give {option(name)} or {option('keep_top')}, not both.")
        above = self.keep_above
        below = self.keep_below
        if isinstance(above, Real) and isinstance(below, Real) and below <= above:
            raise UserError(
                f"No score is at least {above} and under {below}. Make {option('keep_below')} "
                f"greater than {option('keep_above')}."
            )
        if self.keep_top is not None and not 0 < self.keep_top <= 1:
            raise UserError(f"{option('keep_top')} must be a share such as 10% or 0.1.")
        for name in ("at_most", "k", "first_bytes"):
            if (number := getattr(self, name)) is not None and number < 1:
                raise UserError(f"{option(name)} must be 1 or more, not {number}.")
        if self.any_label and self.label:
            raise UserError(f"Give {option('label')} or {option(any_label=True)}, not both.")
        if self.by_line and not self.filters:
            raise UserError(
                f"{option('by_line')} keeps the lines that pass. Give {option('keep_above')}, "
                f"{option('keep_below')} or {option('keep_top')}."
            )

    @property
    def filters(self) -> list[str]:
        """Its options that judge a text by its score."""
        names = "keep_above", "keep_below", "keep_top"
        return [name for name in names if getattr(self, name) is not None]

    @property
    def has_table(self) -> bool:
        return isinstance(self.keep_above, Mapping) or isinstance(self.keep_below, Mapping)


STEP_KEYS = [each.name for each in fields(Step) if each.name != "origin"]


@contextmanager
def blaming(origin: str) -> Iterator[None]:
    """An error in the block names this place in a recipe, and keys rather than flags."""
    if not origin:
        yield
        return
    try:
        with naming_flags(False):
            yield
    except UserError as error:
        error.args = (f"{origin}: {error}",)
        raise


def step_of(values: Mapping[str, Any], folder: Place | None = None, origin: str = "") -> Step:
    """Check the types of a step's options. Paths that are not absolute start from `folder`."""

    def located(name: PathLike) -> PathLike:
        name = name if is_url(name) else os.path.expanduser(name)  # noqa: PTH111
        if folder is None or is_url(name) or Path(name).is_absolute():
            return name
        place = folder / name
        return place.url if place.protocol else place.path

    def cleaner(name: str) -> str:
        kind, _, file = name.partition("=")
        return f"{kind}={located(file)}" if kind in TOKENIZING_CLEANERS and file else name

    def columns(key: str) -> list[Any]:
        return listed(key, values.get(key), str | int, "names")

    def threshold(key: str) -> Threshold | None:
        if isinstance(value := values.get(key), _PATH):
            return read_thresholds(located(value))
        return None if value is None else threshold_of(key, value)

    def number(key: str, kind: type, wanted: str, default: Any = None) -> Any:
        if (value := values.get(key, default)) is default:
            return default
        if isinstance(checked(key, value, kind, wanted), bool):
            raise wrong_type(key, wanted, value)
        return int(value) if kind is Integral else float(value)

    model = located(checked("model", values.get("model"), _PATH, "the path of a saved model"))
    prefix = checked("prefix", values.get("prefix", ""), str, "a string")
    name = checked("name", values.get("name", ""), str, "a string")
    by = checked("by", values.get("by"), str | int | None, "the name of a column")
    return Step(
        model=model,
        name=name or prefix.rstrip("_") or Path(shown(model)).stem,
        text_column=columns("text_column"),
        category_column=columns("category_column"),
        number_column=columns("number_column"),
        label=[str(each) for each in listed("label", values.get("label"), str | Real, "labels")],
        keep_above=threshold("keep_above"),
        keep_below=threshold("keep_below"),
        keep_top=number("keep_top", Real, "a share such as 0.1"),
        any_label=checked("any_label", values.get("any_label", False), bool, "true or false"),
        by=None if by is None else str(by),
        at_most=number("at_most", Integral, "a whole number"),
        by_line=checked("by_line", values.get("by_line", False), bool, "true or false"),
        k=number("k", Integral, "a whole number", 1),
        first_bytes=number("first_bytes", Integral, "a whole number"),
        prefix=prefix,
        clean=[cleaner(each) for each in listed("clean", values.get("clean"), str, "names")],
        origin=origin,
    )


def steps_of(recipe: PathLike | Sequence[Mapping[str, Any]], text_column: Any) -> list[Step]:
    """From a TOML file, or a list of dictionaries. `text_column` is for steps that name none."""
    if isinstance(recipe, _PATH):
        folder = Place.of(recipe).parent
        tables, origins = _read(recipe)
    else:
        folder = None
        tables = checked("recipe", recipe, list | tuple, "a path, or a list of dictionaries")
        origins = [f"recipe, step {number}" for number in range(1, len(tables) + 1)]
    if not tables:
        raise UserError("The recipe has no steps. Give at least one.")
    steps = []
    for table, origin in zip(tables, origins, strict=True):
        with blaming(origin):
            steps.append(step_of({"text_column": text_column} | _options(table), folder, origin))
    return steps


def _read(path: PathLike) -> tuple[list[Any], list[str]]:
    """A file's steps, and what to call each in a message."""
    source = read_text(path)
    try:
        content = tomllib.loads(source)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{shown(path)} is not valid TOML: {error}. Put text in straight quotes, and a path "
            "with backslashes in single ones."
        ) from None
    tables = content.pop("step", None)
    if content or not tables or not isinstance(tables, list):
        found = f"has {next(iter(content))!r} outside a step" if content else "lists no steps"
        raise UserError(
            f"{shown(path)} {found}. Start each step with the line [[step]]. Give the options "
            f"of the whole job, such as {option('keep')}, beside {option('recipe')}."
        )
    lines = [at for at, line in enumerate(source.split("\n"), 1) if _STEP_HEADER.match(line)]
    if len(lines) != len(tables):  # They are written inline.
        return tables, [f"{shown(path)}, step {at}" for at in range(1, len(tables) + 1)]
    return tables, [f"{shown(path)}, step {at} (line {line})" for at, line in enumerate(lines, 1)]


def _options(table: Any) -> dict[str, Any]:
    """A step's keys may be spelled as the flags are, and its share as 10%."""
    values = {}
    for spelling, value in checked("a step", table, Mapping, "a dictionary").items():
        key = str(spelling).replace("-", "_")
        if key in _JOB_OPTIONS:
            raise UserError(f"{key} is for the whole job. Give it to `score`, beside the recipe.")
        if key not in STEP_KEYS:
            nearest = difflib.get_close_matches(key.lower(), STEP_KEYS, 1)
            advice = f"Write {nearest[0]}" if nearest else f"The keys are {', '.join(STEP_KEYS)}"
            raise UserError(f"a step has no key {spelling!r}. {advice}.")
        if key in values:
            raise UserError(f"{key} is given twice. Remove one.")
        values[key] = value
    if "model" not in values:
        raise UserError('the step has no model. Add one, such as model = "quality.bin".')
    if isinstance(share := values.get("keep_top"), str):
        with suppress(ValueError):
            values["keep_top"] = float(share.removesuffix("%")) / (100 if "%" in share else 1)
    return values
