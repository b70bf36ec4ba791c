"""Writing a checkpoint when one is due, and reading it with every number checked."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fasttext_app.engines.interface import State
from fasttext_app.errors import UserError, option
from fasttext_app.model import container
from fasttext_app.storage.drafts import clear_drafts
from fasttext_app.storage.files import check_writable, replacing
from fasttext_app.storage.permissions import Readers
from fasttext_app.training.callbacks import EarlyStopping
from fasttext_app.training.checkpoint.migrations import (
    as_wide_as_saved,
    inherited_keys,
    migrated,
    stored_hold_out,
    with_rules_of,
)
from fasttext_app.training.checkpoint.record import (
    Position,
    RunFingerprint,
    RunRecord,
    TrainerState,
    differences,
)

VERSION = 3
FILE = "checkpoint.safetensors"
REFIT_FILE = "refit.safetensors"
_KEY = "fasttext_app checkpoint"
_ARRAYS = r"(now|best)\.\d|row_ids|held_out"
_MIN_SECONDS = 10
_TRAIN_TO_SAVE_RATIO = 20  # By default, saving takes a twentieth of the time at most.

Record = TypeVar("Record")


class Checkpoint:
    """A run's file. `saved` is what it held when the run began."""

    def __init__(
        self, path: Path, interval: float | None, saved: RunRecord | None, readers: Readers
    ) -> None:
        self.path = path
        self._readers = readers
        self.saved = saved
        self._interval = interval
        self._next_save = 0.0

    def wait(self, seconds_saving: float = 0.0) -> None:
        usual = max(_MIN_SECONDS, _TRAIN_TO_SAVE_RATIO * seconds_saving)
        self._next_save = time.monotonic() + (usual if self._interval is None else self._interval)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, run: RunRecord, state: TrainerState) -> None:
        started = time.monotonic()
        description = {
            "version": VERSION,
            "fingerprint": run.fingerprint,
            "given": run.given,
            "lacks": sorted(run.lacks),
            "at": asdict(state.at),
            "early_stopping": asdict(state.early_stopping),
            "over": state.over,
        }
        arrays = _named("now", state.weights) | _named("best", state.best)
        arrays["row_ids"] = run.row_ids
        if run.held_out:
            arrays["held_out"] = run.held_out.keys.view(np.int64)
            description |= inherited_keys(run.held_out)
        with replacing(self.path, readers=self._readers) as draft:
            container.write(draft, _KEY, description, arrays)
        self.wait(time.monotonic() - started)

    def set_aside(self) -> Path:
        """Rename the saved file, so that a run that starts again does not overwrite it."""
        return self.path.rename(self.path.with_name(f"earlier-{self.path.name}"))

    def check_same(self, fingerprint: RunFingerprint) -> None:
        if self.saved and (found := differences(self.saved.fingerprint, fingerprint)):
            raise UserError(f"{self.path} is from another run: it has {found}. {_remedy()}")

    def load(self, fresh: State, total: float) -> TrainerState:
        """Read the saved state. It must have the shape of `fresh`, and is copied into it."""
        with _reading(self.path) as (description, arrays):
            at = _numbers(Position, description["at"])
            over = bool(description["over"])
            if not 0 < at.done < total + over:
                raise ValueError("its place is outside the run")
            fresh = as_wide_as_saved(fresh, arrays, description["fingerprint"]["dim"])
            best = _filled(fresh.copy(), "best", arrays) if "best.0" in arrays else None
            early_stopping = _numbers(EarlyStopping, description["early_stopping"])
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
    with _reading(path) as (description, arrays):
        held_out = None
        if "held_out" in arrays:
            keys = np.sort(arrays["held_out"].view(np.uint64).ravel())
            held_out = stored_hold_out(description, keys)
        record = RunRecord(
            fingerprint=dict(description["fingerprint"]),
            given=list(map(str, description["given"])),
            row_ids=arrays["row_ids"].astype(np.int32).ravel(),
            held_out=held_out,
            lacks=frozenset(map(str, description["lacks"])),
        )
        return with_rules_of(description["version"], record, arrays)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[container.Description, container.Arrays]]:
    try:
        description, arrays = container.mapped(path, _KEY, VERSION)
        container.check_names(arrays, _ARRAYS)
        yield migrated(description, arrays)
    except container.Newer:
        raise
    except container.DAMAGE as error:
        raise UserError(f"{path} is damaged: {error}. {_remedy()}") from error


def _remedy() -> str:
    return f"Name another folder with {option('checkpoint')}, or delete this one, to start again."


def _numbers(kind: type[Record], values: dict[str, Any]) -> Record:
    """Make a record from stored numbers.

    Each stored value must be a finite number of its field's type.
    """
    for name, value in dict(values).items():
        if kind.__annotations__[name] is int:
            is_possible = type(value) is int and 0 <= value < 2**63
        else:
            is_possible = math.isfinite(value)
        if not is_possible:
            raise ValueError(f"its {name} is not a possible number")
    return kind(**values)


def _named(name: str, state: State | None) -> container.Arrays:
    return {f"{name}.{n}": array for n, array in enumerate(state.arrays() if state else ())}


def _filled(state: State, name: str, arrays: container.Arrays) -> State:
    for key, array in _named(name, state).items():
        if arrays[key].shape != array.shape:
            raise ValueError(f"its {key} array has the wrong shape")
        np.copyto(array, arrays[key], casting="no")
    return state
