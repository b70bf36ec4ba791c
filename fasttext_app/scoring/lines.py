"""The lines of texts, for `--by-line`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fasttext_app.io.batch import Batch, no_labels
from fasttext_app.native import arrow


class Lines:
    """The lines to judge are those that are not blank."""

    def __init__(self, texts: Batch) -> None:
        lists = pc.split_pattern(texts.texts, "\n")  # Even an empty text has a line.
        self._texts = texts
        self._lines = lists.flatten()
        self._offsets = arrow.to_numpy(lists.offsets)
        self._judged = ~replace(texts, texts=self._lines).blank()

    def batches(self, size: int) -> Iterator[Batch]:
        """Those to judge, from `size` lines at a time. Each has the number of its text's row."""
        for start in range(0, max(len(self._lines), 1), size):
            judged = self._judged[start : start + size]
            lines = self._lines[start : start + size].filter(arrow.from_numpy(judged))
            rows = np.searchsorted(self._offsets, start + np.flatnonzero(judged), "right") - 1
            yield Batch(lines, no_labels(len(lines)), self._texts.origin, self._texts.lines[rows])

    def passing(self, passed: NDArray[np.bool_]) -> tuple[pa.Array, NDArray[np.bool_]]:
        """Each text without the lines that failed, and whether it has a line that passed.

        Blank lines go with the line before them. A text that loses a line also loses any line
        breaks at its ends. One that loses none is null.
        """
        firsts = self._offsets[:-1]
        failed = np.zeros_like(self._judged)
        failed[self._judged] = ~passed
        leads = self._judged.copy()
        leads[firsts] = True
        kept = ~failed[leads][leads.cumsum(dtype=np.int32) - 1]
        lines = self._lines.filter(arrow.from_numpy(kept))
        lists = arrow.lists(lines, arrow.offsets_of(kept)[self._offsets])
        texts = pc.ascii_trim(pc.binary_join(lists, arrow.string("\n")), "\r\n")
        changed, left = (np.logical_or.reduceat(x, firsts) for x in (failed, kept & self._judged))
        return arrow.only_where(texts, arrow.from_numpy(changed)), left
