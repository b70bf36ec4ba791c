"""Saving a run's state, and resuming it with its own settings, rows and split.

A checkpoint holds all that the defaults chose, so it resumes whatever they have become since. See
`docs/formats.md`.
"""

from fasttext_app.training.checkpoint.file import FILE, REFIT_FILE, Checkpoint, file_in, read_record
from fasttext_app.training.checkpoint.record import (
    BLEND,
    CALIBRATION,
    INIT_SCALES,
    WEIGHT_VISITS,
    Position,
    RunFingerprint,
    RunRecord,
    TrainerState,
    differences,
)

__all__ = [
    "BLEND",
    "CALIBRATION",
    "FILE",
    "INIT_SCALES",
    "REFIT_FILE",
    "WEIGHT_VISITS",
    "Checkpoint",
    "Position",
    "RunFingerprint",
    "RunRecord",
    "TrainerState",
    "differences",
    "file_in",
    "read_record",
]
