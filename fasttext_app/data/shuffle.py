"""An external shuffle, for more texts than memory holds.

A run of texts is shuffled in memory, and written in small blocks. Reading takes the same share of
every run's blocks at a time, and shuffles those again.

Texts are shuffled before they become ids. They must wait for the vocabulary anyway, and their ids
are many times as large.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fasttext_app.io.batch import BATCH_BYTES
from fasttext_app.native import arrow
from fasttext_app.storage.spool import Spool
from fasttext_app.tasks.targets import Targets

RUN_BYTES = 2**25
_BLOCKS_PER_RUN = 128  # Up to this many runs, every stretch of the output draws on all of them.
_ROW_BYTES = 32  # What a text takes besides its characters.


class Texts(NamedTuple):
    strings: pa.LargeStringArray
    targets: Targets
    weights: np.ndarray | None = None  # How much each text counts in training.
    others: tuple[pa.LargeStringArray, ...] = ()  # The cells of further fields.

    def sizes(self) -> np.ndarray:
        dense = self.targets.dense()
        soft = 0 if dense.weights is None else 8 * dense.lengths()
        sizes = np.diff(arrow.to_bytes(self.strings)[1]) + _ROW_BYTES + soft
        for cells in self.others:
            sizes += np.diff(arrow.to_bytes(cells)[1]) + _ROW_BYTES
        return sizes

    def take(self, rows: np.ndarray) -> "Texts":
        weights = None if self.weights is None else self.weights[rows]
        strings, *others = (it.take(arrow.from_numpy(rows)) for it in (self.strings, *self.others))
        return Texts(strings, self.targets.take(rows), weights, tuple(others))


class Shuffler:
    """Holds texts in memory up to `budget` bytes, and beyond that on disk, in `folder`."""

    def __init__(self, budget: int, seed: int, folder: Path | None = None) -> None:
        self._budget = budget
        self._run_bytes = min(budget, RUN_BYTES)
        self._folder = folder
        self._random = np.random.default_rng([seed, 2**33])  # A stream of its own.
        self._held: deque[Texts] = deque()
        self._held_bytes = 0
        self._spool: Spool[Texts] | None = None
        self._places: list[float] = []  # How far through its run each block is, from 0 to 1.

    @property
    def spilled(self) -> bool:
        return self._spool is not None

    def add(self, texts: Texts) -> None:
        self._held.append(texts)
        self._held_bytes += int(texts.sizes().sum())
        while self._held_bytes > (self._run_bytes if self.spilled else self._budget):
            self._spill()

    def sample(self) -> list[pa.LargeStringArray]:
        """All the texts if they are in memory, or else a run's worth from all over."""
        if self._spool is None:
            return [texts.strings for texts in self._held]
        return [
            self._spool[number].strings for number in np.argsort(self._places)[:_BLOCKS_PER_RUN]
        ]

    def in_order(self) -> Iterator[Texts]:
        """Yield the texts once, in the order they were added unless they have spilled to disk."""
        if self.spilled:
            yield from (batch() for batch in self.shuffled())
        while self._held:
            yield self._held.popleft()

    def shuffled(self) -> Iterator[Callable[[], Texts]]:
        """Yield the texts once, shuffled. Each item is a function that gathers one batch."""
        while self._held and (self.spilled or self._held_bytes > self._run_bytes):
            self._spill()
        if self._spool is None:
            yield from self._mixed(self._next_run(), BATCH_BYTES)
            return
        order = np.argsort(self._places)
        for start in range(0, len(order), _BLOCKS_PER_RUN):
            blocks = (self._spool[number] for number in order[start : start + _BLOCKS_PER_RUN])
            yield from self._mixed(_joined(list(blocks)), BATCH_BYTES)
        self._spool = None

    def _spill(self) -> None:
        if self._spool is None:
            self._spool = Spool(self._folder)
        blocks = list(self._mixed(self._next_run(), max(1, self._run_bytes // _BLOCKS_PER_RUN)))
        for number, block in enumerate(blocks):
            self._spool.append(block())
            self._places.append((number + self._random.random()) / len(blocks))

    def _next_run(self) -> Texts:
        run = []
        left = max(0, self._held_bytes - self._run_bytes)
        while self._held_bytes > left:
            run.append(self._held.popleft())
            self._held_bytes -= int(run[-1].sizes().sum())
        return _joined(run)

    def _mixed(self, texts: Texts, size: int) -> Iterator[Callable[[], Texts]]:
        order = self._random.permutation(len(texts.targets))
        cuts = np.flatnonzero(np.diff(texts.sizes()[order].cumsum() // size)) + 1
        return (partial(texts.take, rows) for rows in np.split(order, cuts))


def _joined(parts: Sequence[Texts]) -> Texts:
    strings, targets, weights, others = zip(*parts, strict=True)
    cells = tuple(map(pa.concat_arrays, zip(*others, strict=True)))
    joined = Texts(pa.concat_arrays(strings), targets[0].concatenate(targets), others=cells)
    if all(own is None for own in weights):
        return joined
    filled = [
        np.ones(len(p.targets), np.float32) if p.weights is None else p.weights for p in parts
    ]
    return joined._replace(weights=np.concatenate(filled))
