"""What `keep_top` and `at_most` come to for a corpus: a threshold or a cap for each group.

A row's fate then depends only on its score, its shard's name and its line. So the shards can be
scored in any order, on any machine.

`at_most` keeps the rows with the least random keys, so the count is exact. A quota for each shard
would leave groups short.
"""

import hashlib
import os
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.scoring.rows import Groups, Rows

NO_CAP = 2**63 - 1  # No key is greater.
_MAX_TIE_EXCESS = 1.1  # Ties are all kept, unless that gives more than this many times the share.


class Cutoff(NamedTuple):
    """Which scores are kept: those over the threshold, and a share of those equal to it."""

    threshold: float
    tie_share: float = 1.0


class Limits(NamedTuple):
    """One step's, by group. Each is `None` until it is found, or if the step has no use for it."""

    cutoffs: Mapping[str, Cutoff] | None = None
    caps: Mapping[str, int] | None = None  # The greatest key to keep. A small group has none.


def cutoff_for(values: np.ndarray, share: float) -> Cutoff:
    """The cutoff that keeps this share of the scores."""
    wanted = max(1, round(len(values) * share))
    values = values[np.isfinite(values)]  # A text with no answer counts, but is never kept.
    if not len(values):
        return Cutoff(0.0)
    wanted = min(wanted, len(values))
    threshold = float(np.sort(values)[-wanted])
    above = int((values > threshold).sum())
    tied = int((values == threshold).sum())
    if above + tied <= _MAX_TIE_EXCESS * wanted + 1:
        return Cutoff(threshold)
    return Cutoff(threshold, (wanted - above) / tied)


def in_top(
    cutoffs: Mapping[str, Cutoff], groups: Groups, values: np.ndarray, draws: np.ndarray
) -> NDArray[np.bool_]:
    thresholds, tie_shares = groups.look_up(cutoffs, Cutoff(np.inf)).T
    return (values > thresholds) | ((values == thresholds) & (draws < tie_shares))


def tie_draws(rows: Rows, step: int) -> np.ndarray:
    """For each row, a number from 0 to 1. They are spread evenly over the lines.

    The stride is the golden ratio for the first step, and the next metallic ratio for each other.
    """
    stride = (((step + 1) ** 2 + 4) ** 0.5 - (step + 1)) / 2
    return (rows.lines + zlib.crc32(os.fsencode(rows.shard.as_posix()))) * stride % 1


def random_keys(rows: Rows, seed: str) -> NDArray[np.int64]:
    """For each row, a number up to `NO_CAP`: SplitMix64, seeded by the shard, at the row's line."""
    start = hashlib.blake2b(os.fsencode(f"{seed} {rows.shard.as_posix()}"), digest_size=8).digest()
    keys = rows.lines.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys += np.uint64(int.from_bytes(start, "little"))
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((keys ^ keys >> np.uint64(31)) >> np.uint64(1)).astype(np.int64)
