"""The batch of texts that every source yields."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.native import arrow

log = logging.getLogger(__name__)

BATCH_BYTES = 2**19  # Small enough for a batch's ids to stay in the cache.
MAX_TEXT_BYTES = 2**24


@dataclass(frozen=True)
class Batch:
    texts: pa.LargeStringArray
    labels: pa.LargeListArray  # Each row's label names, without `__label__`.
    origin: str  # What to call the input in a message.
    lines: NDArray[np.int64]  # Each row's number in its input, from 1.
    awaited: bool = False  # No more input is ready, so someone may be waiting for the answer.

    def __len__(self) -> int:
        return len(self.texts)

    def blank(self) -> NDArray[np.bool_]:
        empty = np.diff(arrow.to_bytes(self.texts)[1]) == 0
        return empty | arrow.to_numpy(pc.utf8_is_space(self.texts))

    def select(self, rows: NDArray[np.bool_]) -> "Batch":
        mask = arrow.from_numpy(rows)
        texts, labels = self.texts.filter(mask), self.labels.filter(mask)
        return replace(self, texts=texts, labels=labels, lines=self.lines[rows])


def too_long(origin: str, line: int) -> UserError:
    return UserError(
        f"{origin}, line {line}: the text is over the limit of {MAX_TEXT_BYTES >> 20} MB. "
        "Put each example on a line of its own, or shorten it."
    )


def labelled(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Keep the rows that have both a label and a text, and report the others.

    Every input must have such a row. One with no rows at all is known by its one empty batch.
    """
    kept: Counter[str] = Counter()
    skipped: Counter[tuple[str, str]] = Counter()
    first_skipped: dict[tuple[str, str], int] = {}
    for batch in batches:
        blank, bare = batch.blank(), np.diff(arrow.to_numpy(batch.labels.offsets)) == 0
        faults = {"no label": bare & ~blank, "no text": blank & ~bare, "nothing": bare & blank}
        for fault, rows in faults.items():
            if rows.any():
                skipped[batch.origin, fault] += int(rows.sum())
                first_skipped.setdefault((batch.origin, fault), int(batch.lines[rows][0]))
        usable = ~(blank | bare)
        kept[batch.origin] += int(usable.sum())
        if usable.any():
            yield batch if usable.all() else batch.select(usable)

    for origin in (origin for origin, count in kept.items() if not count):
        if skipped[origin, "no label"]:
            raise UserError(
                f"{origin} has no labelled text. Start each line with its label, like this: "
                "__label__billing I was charged twice"
            )
        if skipped[origin, "no text"]:
            raise UserError(f"{origin} has labels but no text. Put a space after each label.")
        raise UserError(f"{origin} is empty. Give an input with labelled examples.")
    for (origin, fault), count in skipped.items():
        log.warning(
            f"{origin}: skipped {count:,} line{'s' * (count > 1)} with {fault}, "
            f"starting at line {first_skipped[origin, fault]}."
        )
