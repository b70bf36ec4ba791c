"""Saving a run's state, and resuming it with its own settings, rows and split.

A checkpoint holds all that the defaults chose, so it resumes whatever they have become since. The
blend and the calibration follow the rules of the release that finishes the run. On one thread, with
the same `memory` and no `seconds`, the model is byte for byte that of an unbroken run.

The file is `checkpoint.safetensors`, with `refit.safetensors` beside it for the second run of
`--refit`. Its metadata key `fasttext_app checkpoint` holds JSON with a checksum, as a model's does.

Keys:
    fingerprint: The settings as they were chosen, the sizes and fingerprints of the data, and the
        number of ranks. A run carries on only if it has the same. Its threads, interval and memory
        may change, but under SentencePiece not whether the data is streamed.
    given: The settings that the user set. The others take their values from `fingerprint`.
    lacks: The later ways of training that the run began without, and so carries on without.
    at: The examples `done`, the epoch's summed `loss`, and the `seconds` trained.
    early_stopping, over: `best_epoch`, `best_score` and `last_gain`, and whether training ended.

Arrays:
    now.0, now.1, ...: float32. The tables as they are trained, the output, the bias, and Adagrad's
        sums for each of those.
    best.0, best.1, ...: The same after the best epoch.
    row_ids: As in a model.
    held_out: With a held-out share, the 64-bit hashes of its texts.

Versions 1 and 2 call `fingerprint` `facts` and `early_stopping` `verdicts`, and have no `lacks`.
Version 1 also has no `given`, `row_ids` or `held_out`, and its runs are not calibrated. Its rows
are the commonest ids. Its share is split again in the data's order or, if the data was streamed,
is the rows from `held_out_from` on.
"""

from fasttext_app.training.checkpoint.file import FILE, REFIT_FILE, Checkpoint, file_in, read_record
from fasttext_app.training.checkpoint.record import (
    BLEND,
    CALIBRATION,
    INIT_SCALES,
    KEEPING_LABELS,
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
    "KEEPING_LABELS",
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
