"""A scoring job's options, its shards, and where each one's output goes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from fasttext_app.errors import UserError, option
from fasttext_app.frozen import frozen
from fasttext_app.io.fields import Field
from fasttext_app.io.formats import format_of
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.files import check_writable
from fasttext_app.storage.input_file import InputFile
from fasttext_app.storage.listing import list_input
from fasttext_app.storage.places import Place

# Folders of the output that are not shards.
RECORD = ".score"
REJECTED = "_rejected"
DROPPED_BY = "dropped_by"  # The field of a dropped row that names the step.
_FORMATS = ("jsonl", "parquet", "csv", "tsv")


class StepColumns(NamedTuple):
    """What one step asks of a shard."""

    text_column: Sequence[str]
    model_columns: Sequence[str]  # The text columns that its model was trained on.
    by: str | None  # Unless that is a step's label.
    by_line: bool
    model_fields: Sequence[Field] = ()
    category_column: Sequence[str] = ()
    number_column: Sequence[str] = ()


@frozen
class ScoreOptions:
    """How the shards are read and written."""

    keep: Sequence[str] = ()
    on_error: str = "stop"
    seed: int = 0
    dialect: Mapping[str, Any] = field(default_factory=dict)  # The reading options of a CSV.
    dropped: Place | None = None  # The folder for the dropped rows.
    # These are filled in once the models and the job's record are open.
    steps: Sequence[StepColumns] = ()
    score_fields: Sequence[str] = ()
    clash_in_any_case: bool = True  # Spark ignores the letter case of column names.

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            raise UserError(f"{option('on_error')} must be stop or skip, not {self.on_error!r}.")
        if self.seed < 0:
            raise UserError(f"{option('seed')} must be 0 or more, not {self.seed}.")
        self.reading()  # It checks the dialect.

    def reading(self, step: StepColumns | None = None) -> ReadOptions:
        """By default that of the first step, whose text shows which row is a CSV's header."""
        step = step or next(iter(self.steps), StepColumns((), (), None, False))
        return ReadOptions(
            text_column=step.text_column,
            category_column=step.category_column,
            number_column=step.number_column,
            keep=[*self.keep, step.by] if step.by else self.keep,
            model_columns=step.model_columns,
            model_fields=step.model_fields,
            **self.dialect,
        )

    @property
    def new_fields(self) -> list[str]:
        return [*self.score_fields, DROPPED_BY] if self.dropped else [*self.score_fields]

    def clash(self, names: Iterable[str], kind: str) -> str | None:
        """What to tell the user if one of these names is that of a new field."""
        fold = str.lower if self.clash_in_any_case else str
        for name in names:
            if self.dropped and fold(name) == DROPPED_BY:
                return (
                    f"there is a {kind} {name!r} already. Leave out {option('dropped')}, or name "
                    f"the other fields with {option('keep')}."
                )
            if fold(name) in map(fold, self.new_fields):
                note = "" if name in self.new_fields else ", and Spark ignores letter case"
                return (
                    f"there is a {kind} {name!r} already{note}. Pass {option('prefix')}, such as "
                    f"{option(prefix='model_')}, to rename the new fields."
                )
        return None


@frozen
class InputShard:
    source: InputFile
    name: PurePath  # Its place under the output folder.
    size: int
    version: int  # It changes when the file does.


def check_part(index: int, count: int) -> None:
    if count < 1:
        raise UserError(f"{option('part')} needs 1 or more parts, not {count}.")
    if not 0 <= index < count:
        raise UserError(
            f"There is no part {index}/{count}: I counts from 0 to {count - 1}. "
            f"If the array counts from 1, subtract 1, or part 0/{count} will never be run."
        )


def plan_shards(inputs: Sequence[Place], out: Place, dropped: Place | None) -> list[InputShard]:
    """The output mirrors the inputs from the deepest folder that holds them all."""
    outputs = {"out": out, "dropped": dropped} if dropped else {"out": out}
    for folder in outputs.values():
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. Name a folder for the scored shards.")
    if dropped:
        _check_apart(out, dropped)
    found = [_expand(given, outputs.values()) for given in inputs]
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
        for key, folder in outputs.items():
            if (folder / name).identity() in identities:
                raise UserError(
                    f"{folder / name} is an input, and would be lost. Change {option(key)}."
                )
        first = named.setdefault(name, source)
        if first.place.identity() != source.place.identity():
            raise UserError(
                f"{first.origin} and {source.origin} would share one output. Score them apart."
            )
    for folder in outputs.values():
        if not folder.protocol:
            check_writable(Path(folder.path, RECORD, "job.json"))
    return [InputShard(named[name], name, *named[name].stamp()) for name in sorted(named)]


def _check_apart(out: Place, dropped: Place) -> None:
    """Whatever reads a folder of shards reads its subfolders too."""
    kept = out.identity()
    others = dropped.identity()
    if kept.is_relative_to(others) or others.is_relative_to(kept):
        raise UserError(
            f"The rows in {out} and in {dropped} would be read as one corpus. Give "
            f"{option('dropped')} a folder beside {option('out')}."
        )


def _expand(given: Place, outputs: Iterable[Place]) -> tuple[PurePath, list[InputFile]]:
    """The folder that an input starts from, and its files."""
    files, folder, pattern = list_input(given)
    if folder is None:
        if files[0].is_pipe():
            raise UserError(f"`score` reads files, not {files[0].origin}. Use `predict`.")
        return given.location.parent, files
    for out in outputs:
        if not out.identity().is_relative_to(folder.identity()):
            continue
        steps = out.identity().relative_to(folder.identity()).parts
        if not (pattern and steps) or fnmatchcase(steps[0], pattern[0]):
            raise UserError(f"{out} is inside the input {given}. Name a folder outside it.")
    return folder.location, files
