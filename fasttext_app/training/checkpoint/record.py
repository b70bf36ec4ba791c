"""What a checkpoint says of a run: what identifies it, what it chose, and how far it has got.

A run's place is one number, the examples done. The order follows from that and the seed, so
resuming needs nothing of an engine but its arrays.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config, show
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.splits import HoldOut
from fasttext_app.engines.interface import State
from fasttext_app.errors import option
from fasttext_app.frozen import frozen
from fasttext_app.training.callbacks import EarlyStopping

RunFingerprint = dict[str, Any]  # What identifies a run: its data and its settings, by name.

# What a run may lack.
BLEND = "blend"  # With the dual solver, by default.
CALIBRATION = "calibration"  # By default, on folds.
INIT_SCALES = "init_scales"  # Short steps for what the model of `--init` knows well.
KEEPING_LABELS = "keeping_labels"  # A label's only texts leave the validation data.
WEIGHT_VISITS = "weight_visits"  # Several visits to a heavy example.

_IN_MESSAGES = {
    "data_fingerprint": "the data's fingerprint",
    "labels_checksum": "the labels' checksum",
    "valid": "{valid}",
    "valid_share": "the share of {valid}",
    "valid_fingerprint": "the fingerprint of {valid}",
    "teacher_checksum": "the checksum of {teacher}",
    "has_init": "{init}",
    "init_checksum": "the checksum of {init}",
}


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


@frozen
class RunRecord:
    """What a run was given and what it chose."""

    fingerprint: RunFingerprint
    given: list[str]  # The settings that the user set.
    row_ids: NDArray[np.int32]
    held_out: HoldOut | None  # The examples that validation took out of the data.
    # The steps that training gained after this run began, which it carries on without.
    lacks: frozenset[str] = frozenset()

    def restore_settings(self, config: Config, skipped: Iterable[str] = ()) -> Config:
        """With the stored value of every setting that was left to the defaults, then and now."""
        values = config.values()
        given = {name for name in config.given if values[name] is not None}
        given.update(self.given, skipped)
        if config.runtime.engine or config.runtime.device:  # The optimizer follows from these.
            given.add("optimizer")
        stored = {name: value for name, value in self.fingerprint.items() if name not in given}
        groups: dict[str, Any] = {}
        for name in ("features", "bags", "training"):
            group = getattr(config, name)
            own = {key: stored[key] for key in stored.keys() & vars(group)}
            groups[name] = replace(group, **own)
        return replace(config, **groups)

    def has_data(self, dataset: EncodedDataset) -> bool:
        return self.fingerprint.get("data_fingerprint") == dataset.fingerprint

    def restore_split(self, dataset: EncodedDataset, share: float | None) -> HoldOut | None:
        """The examples that the stored run held out.

        `None` for a run on other data or with another kind of validation.

        With no `share`, the validation data is separate.
        """
        kind = "share" if share else "data"
        is_same = self.has_data(dataset) and self.fingerprint.get("valid") == kind
        return self.held_out if is_same else None

    def restore_rows(
        self, dataset: EncodedDataset, inherited_ids: NDArray[np.int32]
    ) -> NDArray[np.int32] | None:
        """The ids that have a table row. `None` if they cannot be those of this data."""
        if not self.has_data(dataset):
            return None
        gaps = np.diff(self.row_ids, prepend=-1, append=dataset.encoder.id_count)
        is_possible = (gaps > 0).all() and np.isin(inherited_ids, self.row_ids).all()
        return self.row_ids if is_possible else None

    def must_restart(self, fingerprint: RunFingerprint) -> bool:
        """Whether this is the stored run, but on examples that cannot be made again."""
        return False


def differences(theirs: RunFingerprint, ours: RunFingerprint) -> str:
    """Describe how two runs differ.

    A key that only `ours` has was added after `theirs` was stored, and is ignored.
    """

    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return show(tuple(value))
        return "none" if value is None else json.dumps(value).strip('"')

    options = {name: option(name) for name in ("valid", "teacher", "init")}
    titles = {key: title.format(**options) for key, title in _IN_MESSAGES.items()}
    return "; ".join(
        f"{titles.get(name, name)} = {shown(value)}, not {shown(ours.get(name))}"
        for name, value in theirs.items()
        if shown(value) != shown(ours.get(name))
    )
