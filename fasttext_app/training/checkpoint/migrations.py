"""Checkpoints of earlier versions, as the newest version would hold them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.splits import HoldOut, Keys, Stratifier, dataset_keys
from fasttext_app.engines.interface import State
from fasttext_app.frozen import frozen
from fasttext_app.model.container import Arrays, Description
from fasttext_app.native.linear import NARROW, aligned_zeros
from fasttext_app.native.simd import LANES
from fasttext_app.ragged import concatenate
from fasttext_app.training.checkpoint.record import (
    BLEND,
    CALIBRATION,
    INIT_SCALES,
    KEEPING_LABELS,
    WEIGHT_VISITS,
    RunFingerprint,
    RunRecord,
    differences,
)

_NEW_KEYS = {
    "the data's fingerprint": "data_fingerprint",
    "the labels' checksum": "labels_checksum",
    "--valid": "valid",
    "its size": "valid_share",
    "its fingerprint": "valid_fingerprint",
    "the checksum of --teacher": "teacher_checksum",
}
_BEFORE_THEY_EXISTED: RunFingerprint = {
    "hide_rare_words": False,
    "char_ngram_bytes": 0,
    "separate_fields": False,
    "strip_invisible": False,
    "relevance": False,
    "teacher_checksum": None,
}
_OF_THE_EXAMPLES = "examples", "data_fingerprint", "labels_checksum", "valid_fingerprint"
_NO_KEYS = np.empty(0, np.uint64)


@frozen
class _LastRows(HoldOut):
    """The split of a streamed run that began in version 1: every row from `first_row` on."""

    first_row: int

    def marks(self, batch: EncodedBatch, start: int) -> NDArray[np.bool_]:
        rows = np.arange(start, start + len(batch))
        return super().marks(batch, start) | (rows >= self.first_row)


def stored_hold_out(description: Description, keys: Keys) -> HoldOut:
    """The split that a checkpoint describes. Raises `ValueError` if it is damaged."""
    if "held_out_from" not in description:
        return HoldOut(keys)
    first_row = description["held_out_from"]
    if type(first_row) is not int or not 0 <= first_row < 2**63:
        raise ValueError("its first_row is not a possible number")
    return _LastRows(keys, first_row)


def inherited_keys(held_out: HoldOut) -> Description:
    """What a new checkpoint must store to carry on a split from version 1."""
    return {"held_out_from": held_out.first_row} if isinstance(held_out, _LastRows) else {}


@frozen
class _Version2(RunRecord):
    def must_restart(self, fingerprint: RunFingerprint) -> bool:
        """A teacher now holds out other rows, and gives a pool slightly other probabilities."""
        if not fingerprint["has_teacher"] or not differences(self.fingerprint, fingerprint):
            return False
        ignored = *_OF_THE_EXAMPLES, "teacher_checksum"
        others = {key: value for key, value in self.fingerprint.items() if key not in ignored}
        return not differences(others, fingerprint)


@frozen
class _Version1(RunRecord):
    """A version 1 record. Its rows and split were not stored, so its rules find them again."""

    row_count: int = 0

    def restore_split(self, dataset: EncodedDataset, share: float | None) -> HoldOut | None:
        had_share = self.fingerprint["valid"] == "share"
        if share and had_share and self.held_out is None and self.has_data(dataset):
            # The examples are not sorted first, so their order breaks ties.
            strata = concatenate([batch.targets.strata() for batch in dataset.batches()])
            stratifier = Stratifier(dataset_keys(dataset), strata, self.fingerprint["seed"])
            return stratifier.between(0, share)
        return super().restore_split(dataset, share)

    def restore_rows(
        self, dataset: EncodedDataset, inherited_ids: NDArray[np.int32]
    ) -> NDArray[np.int32] | None:
        if not self.has_data(dataset):
            return None
        frequencies = dataset.frequencies.copy()
        frequencies[inherited_ids] = len(dataset) + 1
        commonest = np.argsort(-frequencies, kind="stable")[: self.row_count]
        return np.sort(commonest).astype(np.int32)


def migrated(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """The keys of the newest version, but for the number of the one that was read."""
    if description["version"] >= 3:
        return description, arrays
    facts = description["facts"].items()
    fingerprint = _BEFORE_THEY_EXISTED | {_NEW_KEYS.get(key, key): value for key, value in facts}
    # That checksum was of the model's file, which has changed since.
    fingerprint["has_init"] = fingerprint.pop("the checksum of --init", None) is not None
    if fingerprint["loss"] == "regression":  # Its values were summed as if they were labels.
        del fingerprint["labels_checksum"]
    lacks = [BLEND, INIT_SCALES, KEEPING_LABELS, WEIGHT_VISITS]
    if not fingerprint.pop("calibrates by default", False):
        lacks.append(CALIBRATION)
    new = {"given": [], **description, "fingerprint": fingerprint, "lacks": lacks}
    new["early_stopping"] = description["verdicts"]
    kind = str(fingerprint["valid"])
    if kind == "other data":  # Its texts were not left out of training.
        fingerprint["valid"] = "data"
        arrays = arrays | {"held_out": _NO_KEYS}
    elif kind != "none":
        fingerprint["valid"] = "share"
        if "beyond" in kind:  # A streamed run of version 1 held out the last rows.
            arrays = arrays | {"held_out": _NO_KEYS}
            new["held_out_from"] = int(fingerprint["examples"])
    if description["version"] == 1:
        arrays = arrays | {"row_ids": np.empty(0, np.int32)}
    return new, arrays


def with_rules_of(version: int, record: RunRecord, arrays: Arrays) -> RunRecord:
    """The record, with what its version needs to be restored."""
    if version == 1:
        tables = 2 if record.fingerprint["ngram_dim"] else 1
        row_count = sum(len(arrays[f"now.{n}"]) for n in range(tables))
        return _Version1(**vars(record), row_count=row_count)
    return _Version2(**vars(record)) if version == 2 else record


def as_wide_as_saved(fresh: State, arrays: Arrays, dim: int) -> State:
    """For two labels, a run that began in version 1 trains a whole vector of columns."""
    width = min(dim, LANES)
    table, *others = fresh.tables
    if others or table.shape[1] != NARROW or arrays["now.0"].shape[1:] != (width,):
        return fresh
    table, output = (aligned_zeros(len(rows), width) for rows in (table, fresh.output))
    return replace(fresh, tables=(table,), output=output)
