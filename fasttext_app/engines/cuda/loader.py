"""Examples on the device: all of them if they fit, or else a block at a time."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fasttext_app.engines.cuda.device import Uploads, free_bytes, pinned, send
from fasttext_app.engines.cuda.tiles import DeviceBags
from fasttext_app.engines.interface import Examples
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import take, weights_of

log = logging.getLogger(__name__)

RESIDENT_SHARE = 0.5  # The share of free GPU memory for examples. The rest is for the steps.
LARGEST_BUFFER = 2**27  # Bytes. Examples up to this size may be one of many shuffle buffers.
HEADROOM = 1.5  # For later buffers, which have as many examples as the first but other lengths.


class Room(NamedTuple):
    """The size of one slot."""

    examples: int
    values: tuple[int, ...]  # For each table, and for the labels.
    batch_values: tuple[int, ...]  # The most of those in one batch.
    soft: bool

    @classmethod
    def needed(cls, examples: Examples, at_once: int, batch_size: int) -> "Room":
        visits = 1 if examples.visits is None else examples.visits  # A batch may repeat an example.
        columns = (*examples.bags, examples.labels)
        lengths = [np.sort(rows.lengths().repeat(visits)) for rows in columns]
        sizes = (tuple(int(each[-n:].sum()) for each in lengths) for n in (at_once, batch_size))
        return cls(at_once, next(sizes), next(sizes), examples.labels.weights is not None)

    def joined(self, other: "Room") -> "Room":
        return Room(
            max(self.examples, other.examples),
            tuple(map(max, self.values, other.values)),
            tuple(map(max, self.batch_values, other.batch_values)),
            self.soft or other.soft,
        )

    def with_headroom(self) -> "Room":
        sizes = (tuple(math.ceil(HEADROOM * n) for n in each) for each in self[1:3])
        return self._replace(values=next(sizes), batch_values=next(sizes))

    def bytes(self) -> int:
        return 8 * (sum(self.values) + self.soft * self.values[-1] + 3 * self.examples)


class DeviceLoader:
    """Holds examples at fixed addresses, as a graph needs, and hands them out in blocks.

    Shuffle buffers and blocks take turns in two slots, so one fills while the other trains. A blank
    example of no weight follows the last slot. It fills a short block, and has no gradient.
    """

    def __init__(
        self,
        examples: Examples,
        texts: Tensor,
        threads: int,
        earlier: Room | None = None,
        may_reside: bool = True,
    ) -> None:
        """A block has the shape of `texts`, steps × batch. The slots are as large as `earlier`."""
        self._block = texts.numel()
        self._batch_size = texts.shape[1]
        self._device = texts.device
        self._threads = threads
        self._slots = 2
        self._examples: Examples | None = None
        room = Room.needed(examples, len(examples), self._batch_size)
        if room.bytes() > LARGEST_BUFFER:
            self._slots = 1
        else:
            room = room.with_headroom().joined(earlier or room)
        free = RESIDENT_SHARE * free_bytes(self._device)
        self.resident = may_reside and self._slots * room.bytes() <= free
        if not self.resident:
            log.info("The examples do not fit on the GPU, so they are sent as it trains.")
            room = Room.needed(examples, self._block, self._batch_size).with_headroom()
            self._slots = 2
        self.room = room
        self._slot = 0
        self.blank = self._slots * (room.examples + 1)
        # A column for each table, one for any probabilities, then the labels with a weight a text.
        self._sizes = list(room.values)
        if room.soft:
            self._sizes.append(room.values[-1])
        self._columns = [
            [
                texts.new_zeros(self._slots * size + 1, dtype=torch.int32),
                texts.new_zeros(weights + 1, dtype=torch.float32),
                texts.new_zeros(self.blank + 2, dtype=torch.int64),
            ]
            for size, weights in zip(
                self._sizes,
                [*(self._slots * size for size in self._sizes[:-1]), self.blank],
                strict=True,
            )
        ]
        self._uploads = Uploads(self._device)

    def accepts(self, examples: Examples) -> bool:
        """Whether these examples fit in the slots. If so, `blocks` now gives them."""
        if examples is self._examples:
            return True
        at_once = len(examples) if self.resident else self._block
        if self.room.joined(Room.needed(examples, at_once, self._batch_size)) != self.room:
            return False
        if self.resident:
            self._first = self._fill(self._staged(examples))
        self._examples = examples
        return True

    def blocks(self, order: NDArray[np.int64]) -> Iterator[Tensor]:
        """The numbers by which `select` finds each block's examples, until the next block."""
        if self.resident:
            yield from self._padded(order + self._first)
            return
        parts = (order[at : at + self._block] for at in range(0, len(order), self._block))
        for staged in ordered_map(self._gather, parts, self._threads):
            yield from self._padded(np.arange(len(staged[-1][1])) + self._fill(staged))

    def select(self, texts: Tensor) -> list[DeviceBags]:
        """For each column, the bags of `texts`. Their starts and stops have its shape."""
        following = texts + 1
        (*columns, (labels, weights, offsets)) = self._columns
        return [
            DeviceBags(values, scales, offsets[texts], offsets[following])
            for values, scales, offsets in (*columns, (labels, weights[texts], offsets))
        ]

    def _padded(self, numbers: NDArray[np.int64]) -> Tensor:
        numbers = np.pad(numbers, (0, -len(numbers) % self._block), constant_values=self.blank)
        return send(numbers.reshape(-1, self._block), self._device)

    def _gather(self, part: NDArray[np.int64]) -> list[list[Tensor]]:
        whole = self._examples
        assert whole
        bags = tuple(take(rows, part) for rows in whole.bags)
        return self._staged(Examples(bags, take(whole.labels, part), whole.weights[part]))

    def _staged(self, examples: Examples) -> list[list[Tensor]]:
        """Each column's values, weights and offsets. A whole large set is not worth pinning."""
        labels = examples.labels
        device = self._device if self._slots > 1 else "cpu"
        columns = [(rows, weights_of(rows)) for rows in examples.bags]
        if self.room.soft:
            columns.append((labels, weights_of(labels)))
        return [
            [pinned(array, device) for array in (rows.values, weights, rows.offsets)]
            for rows, weights in (*columns, (labels, examples.weights))
        ]

    def _fill(self, staged: list[list[Tensor]]) -> int:
        """Queue the copies into the next slot, and return the number of its first example."""
        self._slot = (self._slot + 1) % self._slots
        first = self._slot * (self.room.examples + 1)
        with self._uploads.filling(has_spare=self._slots > 1):
            for column, sources, size in zip(self._columns, staged, self._sizes, strict=True):
                start = self._slot * size
                places = start, first if column is self._columns[-1] else start, first
                for tensor, source, at in zip(column, sources, places, strict=True):
                    tensor[at : at + len(source)].copy_(source, non_blocking=True)
                column[2][first : first + len(sources[2])] += start
        return first
