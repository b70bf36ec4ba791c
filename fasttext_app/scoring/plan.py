"""A scoring job's options, its shards, and where each one's output goes."""

import math
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError, option
from fasttext_app.io.formats import format_of
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.files import check_writable
from fasttext_app.storage.input_file import InputFile
from fasttext_app.storage.listing import list_input
from fasttext_app.storage.places import Place
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.task import Task

RECORD, REJECTED = ".score", "_rejected"  # Folders of the output that are not shards.
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # The fractions of its multiples are spread most evenly.
_FORMATS = ("jsonl", "parquet", "csv", "tsv")


@dataclass(frozen=True)
class ScoreOptions:
    text_column: Sequence[str] = ()
    label: Sequence[str] = ()
    keep_above: float | None = None
    keep_top: float | None = None  # A fraction.
    any_label: bool = False
    by_line: bool = False
    keep: Sequence[str] = ()
    prefix: str = ""
    on_error: str = "stop"
    seed: int = 0
    clean: Sequence[str] = ()
    dialect: Mapping[str, Any] = field(default_factory=dict)  # The reading options of a CSV.
    model_columns: Sequence[str] = ()  # The text columns that the model was trained on.
    clash_in_any_case: bool = True  # Spark ignores the letter case of column names.
    task: Task | None = None  # The model's, once that is known.

    def __post_init__(self) -> None:
        if self.keep_above is not None and self.keep_top is not None:
            raise UserError(f"Give {option('keep_above')} or {option('keep_top')}, not both.")
        if self.keep_above is not None and not math.isfinite(self.keep_above):
            raise UserError(
                f"{option('keep_above')} must be a finite number, not {self.keep_above}."
            )
        low, high = self.task.score_range if self.task else (-math.inf, math.inf)
        if self.keep_above is not None and not low <= self.keep_above <= high:
            raise UserError(
                f"{option('keep_above')} must be from {low} to {high}, not {self.keep_above}."
            )
        if self.keep_top is not None and not 0 < self.keep_top <= 1:
            raise UserError(f"{option('keep_top')} must be a share such as 10% or 0.1.")
        if self.any_label and self.label:
            raise UserError(f"Give {option('label')} or {option(any_label=True)}, not both.")
        if self.by_line and not self.filters:
            raise UserError(
                f"{option('by_line')} keeps the lines that pass. Give {option('keep_above')} or "
                f"{option('keep_top')}."
            )
        if self.on_error not in ("stop", "skip"):
            raise UserError(f"{option('on_error')} must be stop or skip, not {self.on_error!r}.")
        if self.seed < 0:
            raise UserError(f"{option('seed')} must be 0 or more, not {self.seed}.")
        self.reading()  # It checks the dialect.

    def reading(self) -> ReadOptions:
        return ReadOptions(
            text_column=self.text_column,
            keep=self.keep,
            model_columns=self.model_columns,
            **self.dialect,
        )

    @property
    def filters(self) -> bool:
        return self.keep_above is not None or self.keep_top is not None

    @property
    def new_columns(self) -> dict[str, pa.DataType]:
        columns = (self.task or SINGLE_LABEL).columns
        return {self.prefix + name: kind for name, kind in columns.items()}

    @property
    def new_fields(self) -> tuple[str, ...]:
        return tuple(self.new_columns)

    def clash(self, names: Iterable[str], kind: str) -> str | None:
        """What to tell the user if one of these names is that of a new field."""
        fold = str.lower if self.clash_in_any_case else str
        for name in names:
            if fold(name) in map(fold, self.new_fields):
                note = "" if name in self.new_fields else ", and Spark ignores letter case"
                return (
                    f"there is a {kind} {name!r} already{note}. Pass {option('prefix')}, such as "
                    f"{option(prefix='model_')}, to rename the new fields."
                )
        return None


@dataclass(frozen=True)
class InputShard:
    source: InputFile
    name: PurePath  # Its place under the output folder.
    size: int
    version: int  # It changes when the file does.


class Cutoff(NamedTuple):
    """Which scores are kept: those over the threshold, and a share of those equal to it."""

    threshold: float
    tie_share: float = 1.0

    def passes(self, values: np.ndarray, lines: np.ndarray, shard: PurePath) -> np.ndarray:
        """Ties are spread evenly over the lines, and fall the same way in every run."""
        draws = (lines + zlib.crc32(os.fsencode(shard.as_posix()))) * _GOLDEN_RATIO % 1
        return (values > self.threshold) | ((values == self.threshold) & (draws < self.tie_share))


def check_part(index: int, count: int) -> None:
    if count < 1:
        raise UserError(f"{option('part')} needs 1 or more parts, not {count}.")
    if not 0 <= index < count:
        raise UserError(
            f"There is no part {index}/{count}: I counts from 0 to {count - 1}. "
            f"If the array counts from 1, subtract 1, or part 0/{count} will never be run."
        )


def plan_shards(inputs: Sequence[Place], out: Place) -> list[InputShard]:
    """The output mirrors the inputs from the deepest folder that holds them all."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a folder for the scored shards.")
    found = [_expand(given, out) for given in inputs]
    sources = [file for _, files in found for file in files]
    if not sources:
        raise UserError("There is nothing to score: the input has no files.")

    root = os.path.commonpath([folder for folder, _ in found])
    identities = {source.place.identity() for source in sources}
    named: dict[PurePath, InputFile] = {}
    for source in sources:
        name = source.location.relative_to(root)
        if format_of(name) not in _FORMATS:
            raise UserError(
                f"{source.origin} is not named as JSON Lines, Parquet, CSV or TSV, which `score` "
                "reads. Leave it out, or use `predict`."
            )
        if (out / name).identity() in identities:
            raise UserError(f"{out / name} is an input, and would be lost. Change {option('out')}.")
        first = named.setdefault(name, source)
        if first.place.identity() != source.place.identity():
            raise UserError(
                f"{first.origin} and {source.origin} would share one output. Score them apart."
            )
    if not out.protocol:
        check_writable(Path(out.path, RECORD, "job.json"))
    return [InputShard(named[name], name, *named[name].stamp()) for name in sorted(named)]


def _expand(given: Place, out: Place) -> tuple[PurePath, list[InputFile]]:
    """The folder that an input starts from, and its files."""
    files, folder, pattern = list_input(given)
    if folder is None:
        if files[0].is_pipe():
            raise UserError(f"`score` reads files, not {files[0].origin}. Use `predict`.")
        return given.location.parent, files
    if out.identity().is_relative_to(folder.identity()):
        steps = out.identity().relative_to(folder.identity()).parts
        if not (pattern and steps) or fnmatchcase(steps[0], pattern[0]):
            raise UserError(f"{out} is inside the input {given}. Name a folder outside it.")
    return folder.location, files
