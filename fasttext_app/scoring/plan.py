"""A scoring job's options, and where each shard's output goes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fasttext_app.errors import UserError
from fasttext_app.files import check_writable
from fasttext_app.sources.paths import files_under, format_of

RECORD, REJECTED = ".score", "_rejected"  # Folders of the output that are not shards.


@dataclass(frozen=True)
class Options:
    text_column: Sequence[str] = ()
    label: str | None = None
    keep_above: float | None = None
    keep_top: float | None = None  # A fraction.
    keep: Sequence[str] = ()
    prefix: str = ""
    on_error: str = "stop"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.keep_above is not None and self.keep_top is not None:
            raise UserError("Give --keep-above or --keep-top, not both.")
        if self.keep_above is not None and not 0 <= self.keep_above <= 1:
            raise UserError(f"--keep-above must be from 0 to 1, not {self.keep_above}.")
        if self.keep_top is not None and not 0 < self.keep_top <= 1:
            raise UserError("--keep-top must be a share such as 10% or 0.1.")
        if self.on_error not in ("stop", "skip"):
            raise UserError(f"--on-error must be stop or skip, not {self.on_error!r}.")
        if self.seed < 0:
            raise UserError(f"--seed must be 0 or more, not {self.seed}.")

    @property
    def new_fields(self) -> tuple[str, str]:
        return f"{self.prefix}label", f"{self.prefix}probability"


@dataclass(frozen=True)
class Shard:
    source: Path
    name: Path  # Its place under the output folder.
    size: int


def plan_shards(inputs: Sequence[Path], out: Path) -> list[Shard]:
    """The output mirrors the inputs from the deepest folder that holds them all."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a folder for the scored shards.")
    files: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
            raise UserError(f"{out} is inside the input {path}. Name a folder outside it.")
        found = files_under(path) if path.is_dir() else [path]
        files |= {_absolute(file): file for file in found}
    if not files:
        raise UserError("There is nothing to score: the input has no files.")

    root = os.path.commonpath(
        [_absolute(path if path.is_dir() else path.parent) for path in inputs]
    )
    shards = [Shard(file, at.relative_to(root), file.stat().st_size) for at, file in files.items()]
    sources = {file.resolve() for file in files}
    for shard in shards:
        if format_of(shard.source) not in ("jsonl", "parquet"):
            raise UserError(
                f"{shard.source} is not named as JSON Lines or Parquet, which `score` reads. "
                "Leave it out, or use `predict`."
            )
        if (out / shard.name).resolve() in sources:
            raise UserError(f"{out / shard.name} is an input, and would be lost. Change --out.")
    check_writable(out / RECORD / "job.json")
    return sorted(shards, key=lambda shard: shard.name)


def _absolute(path: Path) -> Path:
    """Without following links: a shard is known by the name that it was given."""
    return Path(os.path.normpath(path.absolute()))
