"""Saving where a run stands, and carrying on from there. See `docs/formats.md`."""

import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from fasttext_app.engines.interface import State
from fasttext_app.errors import UserError
from fasttext_app.files import check_writable, clear_drafts, replacing
from fasttext_app.model import container
from fasttext_app.training.standing import Facts, Position, Standing, Verdicts, differences

VERSION = 1
FILE = "checkpoint.safetensors"
_KEY = "fasttext_app checkpoint"
_LEAST_SECONDS = 10
_TRAINING_TO_SAVING = 20  # Left to itself, saving takes a twentieth of the time at most.


@dataclass
class Checkpoint:
    path: Path
    interval: float | None  # Seconds.
    facts: Facts = field(default_factory=dict)
    _due: float = 0.0

    @classmethod
    def inside(cls, folder: Path, interval: float | None) -> "Checkpoint":
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. Name a folder for the checkpoints.")
        check_writable(folder / FILE)
        return cls(folder / FILE, interval)

    def wait(self, seconds_saving: float = 0.0) -> None:
        usual = max(_LEAST_SECONDS, _TRAINING_TO_SAVING * seconds_saving)
        self._due = time.monotonic() + (usual if self.interval is None else self.interval)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, standing: Standing) -> None:
        started = time.monotonic()
        description = {
            "version": VERSION,
            "facts": self.facts,
            "at": asdict(standing.at),
            "verdicts": asdict(standing.verdicts),
            "over": standing.over,
        }
        arrays = _named("now", standing.state) | _named("best", standing.best)
        with replacing(self.path) as draft:
            container.write(draft, _KEY, description, arrays)
            with draft.open("rb+") as file:
                os.fsync(file)  # Or a power cut could leave the new name on unwritten content.
        self.wait(time.monotonic() - started)

    def load(self, fresh: State, total: float) -> Standing | None:
        """What was saved, if anything. It must have the shape of `fresh`, and is put into that."""
        clear_drafts(self.path)
        if not self.path.exists():
            return None
        remedy = "Name another folder with --checkpoint, or delete this one, to start again."
        try:
            description, arrays = container.mapped(self.path, _KEY)
            if description["version"] > VERSION:
                raise UserError(f"{self.path} is from a newer fasttext-app. Upgrade to read it.")
            container.verify(description, arrays)
            if found := differences(description["facts"], self.facts):
                raise UserError(f"{self.path} is from another run: it has {found}. {remedy}")
            at, over = Position(**description["at"]), bool(description["over"])
            if not isinstance(at.done, int) or not 0 < at.done < total + over:
                raise ValueError("its place is outside the run")
            best = _filled(fresh.copy(), "best", arrays) if "best.0" in arrays else None
            verdicts = Verdicts(**description["verdicts"])
            return Standing(_filled(fresh, "now", arrays), at, verdicts, best, over)
        except UserError:
            raise
        except container.DAMAGE as error:
            raise UserError(f"{self.path} is damaged: {error}. {remedy}") from error


def _named(name: str, state: State | None) -> container.Arrays:
    return {f"{name}.{n}": array for n, array in enumerate(state.arrays() if state else ())}


def _filled(state: State, name: str, arrays: container.Arrays) -> State:
    for key, array in _named(name, state).items():
        if arrays[key].shape != array.shape:
            raise ValueError(f"its {key} array has the wrong shape")
        np.copyto(array, arrays[key], casting="no")
    return state
