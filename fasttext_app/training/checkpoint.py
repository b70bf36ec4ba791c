"""Saving a run's state, and resuming it with its own settings, rows and split.

A checkpoint holds all that the defaults chose, so it resumes whatever they have become since. See
`docs/formats.md`.
"""

import json
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config, show
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.splits import HoldOut, hold_out_in_order
from fasttext_app.engines.interface import State
from fasttext_app.errors import UserError
from fasttext_app.model import container
from fasttext_app.native.linear import NARROW, aligned_zeros
from fasttext_app.native.simd import LANES
from fasttext_app.storage.drafts import clear_drafts
from fasttext_app.storage.files import check_writable, replacing
from fasttext_app.training.callbacks import EarlyStopping

VERSION = 2
FILE, REFIT_FILE = "checkpoint.safetensors", "refit.safetensors"
A_SHARE, DATA_FINGERPRINT = "a share", "the data's fingerprint"
CALIBRATES = "calibrates by default"
_KEY = "fasttext_app checkpoint"
_ARRAYS = r"(now|best)\.\d|row_ids|held_out"
_BEFORE_THEY_EXISTED = {
    "strip_invisible": False,
    "relevance": False,
    "the checksum of --teacher": None,
    CALIBRATES: False,
}
_MIN_SECONDS = 10
_TRAINING_TO_SAVING = 20  # By default, saving takes a twentieth of the time at most.
_REMEDY = "Name another folder with --checkpoint, or delete this one, to start again."

RunFingerprint = dict[str, Any]  # What identifies a run: its data and its settings.
Record = TypeVar("Record")


@dataclass
class Position:
    done: int = 0  # Examples, over all epochs.
    loss: float = 0.0  # The sum over this epoch so far.
    seconds: float = 0.0


@dataclass
class TrainerState:
    weights: State
    at: Position = field(default_factory=Position)
    early_stopping: EarlyStopping = field(default_factory=EarlyStopping)
    best: State | None = None
    over: bool = False


@dataclass(frozen=True)
class RunRecord:
    """What a run was given and what it chose. Version 1 stored only the fingerprint."""

    fingerprint: RunFingerprint
    given: list[str]  # The settings that the user set.
    row_count: int
    row_ids: NDArray[np.int32] | None
    held_out: HoldOut | None

    def restore_settings(self, config: Config, skipped: Iterable[str] = ()) -> Config:
        """With the stored value of every setting that was left to the defaults, then and now."""
        values, runtime = config.values(), config.runtime
        given = {name for name in config.given if values[name] is not None}
        given.update(self.given, skipped)
        if runtime.engine or runtime.device:  # The optimizer follows from these.
            given.add("optimizer")
        stored = {name: value for name, value in self.fingerprint.items() if name not in given}
        groups = {}
        for name in ("features", "bags", "training"):
            group = getattr(config, name)
            groups[name] = replace(
                group, **{key: stored[key] for key in stored.keys() & vars(group)}
            )
        return replace(config, **groups)

    def has_data(self, dataset: EncodedDataset) -> bool:
        return self.fingerprint.get(DATA_FINGERPRINT) == dataset.fingerprint

    def restore_split(self, dataset: EncodedDataset, share: float, seed: int) -> HoldOut | None:
        """`None` for a run on other data or with another kind of validation."""
        if not self.has_data(dataset) or self.fingerprint.get("--valid") != A_SHARE:
            return None
        return self.held_out or hold_out_in_order(dataset, share, seed)


class Checkpoint:
    def __init__(self, path: Path, interval: float | None, saved: RunRecord | None) -> None:
        self.path, self._interval, self.saved, self._next_save = path, interval, saved, 0.0

    def wait(self, seconds_saving: float = 0.0) -> None:
        usual = max(_MIN_SECONDS, _TRAINING_TO_SAVING * seconds_saving)
        self._next_save = time.monotonic() + (usual if self._interval is None else self._interval)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, run: RunRecord, state: TrainerState) -> None:
        started = time.monotonic()
        description = {
            "version": VERSION,
            "facts": run.fingerprint,
            "given": run.given,
            "at": asdict(state.at),
            "verdicts": asdict(state.early_stopping),
            "over": state.over,
        }
        assert run.row_ids is not None
        arrays = (
            _named("now", state.weights) | _named("best", state.best) | {"row_ids": run.row_ids}
        )
        if run.held_out:
            arrays["held_out"] = run.held_out.keys.view(np.int64)
            description["held_out_from"] = run.held_out.first_row
        with replacing(self.path) as draft:
            container.write(draft, _KEY, description, arrays)
        self.wait(time.monotonic() - started)

    def check_same(self, fingerprint: RunFingerprint) -> None:
        if self.saved and (found := differences(self.saved.fingerprint, fingerprint)):
            raise UserError(f"{self.path} is from another run: it has {found}. {_REMEDY}")

    def load(self, fresh: State, total: float) -> TrainerState:
        """The saved state must have the shape of `fresh`, and is copied into it."""
        with _reading(self.path):
            description, arrays = container.mapped(self.path, _KEY, VERSION)
            at, over = _numbers(Position, description["at"]), bool(description["over"])
            if not 0 < at.done < total + over:
                raise ValueError("its place is outside the run")
            fresh = _as_wide_as_saved(fresh, arrays, description["facts"]["dim"])
            best = _filled(fresh.copy(), "best", arrays) if "best.0" in arrays else None
            early_stopping = _numbers(EarlyStopping, description["verdicts"])
            return TrainerState(_filled(fresh, "now", arrays), at, early_stopping, best, over)


def file_in(folder: Path) -> Path:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder for the checkpoints.")
    check_writable(folder / FILE)
    return folder / FILE


def read_record(path: Path) -> RunRecord | None:
    """Verify a checkpoint, if there is one, and read all but its state."""
    clear_drafts(path)
    if not path.exists():
        return None
    with _reading(path):
        description, arrays = container.mapped(path, _KEY, VERSION)
        container.check_names(arrays, _ARRAYS)
        fingerprint, held_out = _BEFORE_THEY_EXISTED | description["facts"], None
        if "held_out" in arrays:
            keys = np.sort(arrays["held_out"].view(np.uint64).ravel())
            held_out = _numbers(HoldOut, {"first_row": description["held_out_from"]}, keys)
        if (kind := str(fingerprint["--valid"])).startswith(f"{A_SHARE} of data"):  # Version 1.
            fingerprint["--valid"] = A_SHARE
            if "beyond" in kind:
                held_out = HoldOut(np.empty(0, np.uint64), int(fingerprint["examples"]))
        tables = 2 if fingerprint["ngram_dim"] else 1
        row_count = sum(len(arrays[f"now.{n}"]) for n in range(tables))
        row_ids = arrays["row_ids"].astype(np.int32).ravel() if "row_ids" in arrays else None
        given = list(description.get("given", []))
        return RunRecord(fingerprint, given, row_count, row_ids, held_out)


def differences(theirs: RunFingerprint, ours: RunFingerprint) -> str:
    """In words. A key that only we have was added after theirs was stored, and is ignored."""

    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return show(tuple(value))
        return "none" if value is None else json.dumps(value).strip('"')

    return "; ".join(
        f"{name} = {shown(value)}, not {shown(ours.get(name))}"
        for name, value in theirs.items()
        if shown(value) != shown(ours.get(name))
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except container.Newer:
        raise
    except container.DAMAGE as error:
        raise UserError(f"{path} is damaged: {error}. {_REMEDY}") from error


def _numbers(kind: type[Record], values: dict[str, Any], *others: Any) -> Record:
    """Each stored value must be a finite number of its field's type."""
    for name, value in dict(values).items():
        is_count = kind.__annotations__[name] is int
        if not (type(value) is int and 0 <= value < 2**63 if is_count else math.isfinite(value)):
            raise ValueError(f"its {name} is not a possible number")
    return kind(*others, **values)


def _named(name: str, state: State | None) -> container.Arrays:
    return {f"{name}.{n}": array for n, array in enumerate(state.arrays() if state else ())}


def _as_wide_as_saved(fresh: State, arrays: container.Arrays, dim: int) -> State:
    """For two labels, the first release trained a whole vector of columns."""
    width, (table, *others) = min(dim, LANES), fresh.tables
    if others or table.shape[1] != NARROW or arrays["now.0"].shape[1:] != (width,):
        return fresh
    table, output = (aligned_zeros(len(rows), width) for rows in (table, fresh.output))
    return replace(fresh, tables=(table,), output=output)


def _filled(state: State, name: str, arrays: container.Arrays) -> State:
    for key, array in _named(name, state).items():
        if arrays[key].shape != array.shape:
            raise ValueError(f"its {key} array has the wrong shape")
        np.copyto(array, arrays[key], casting="no")
    return state
