"""Label names to numbers."""

import logging
import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, row_numbers

log = logging.getLogger(__name__)

MAX_LABELS = 100_000


class LabelIndex:
    """Numbers labels in the order in which it meets them, after the ones that it starts with."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self._numbers = {normalize("NFC", name): number for number, name in enumerate(self.names)}

    def number(self, names: Iterable[str]) -> np.ndarray:
        numbers = []
        for name in (normalize("NFC", name) for name in names):
            numbers.append(self._numbers.setdefault(name, len(self.names)))
            if numbers[-1] == len(self.names):
                self.names.append(name)
        if len(self._numbers) > MAX_LABELS:
            raise UserError(
                f"The input has over {MAX_LABELS:,} different labels, which is the limit. "
                "Check that the labels are categories, not texts or ids."
            )
        return np.array(numbers, np.int32)

    def encode(self, labels: pa.LargeListArray) -> Ragged:
        """Each row's labels, once each."""
        coded = labels.flatten().dictionary_encode()
        numbers = self.number(coded.dictionary.to_pylist())[arrow.to_numpy(coded.indices)]
        offsets = arrow.to_numpy(labels.offsets)
        return distinct(Ragged(numbers, offsets - offsets[0]))


def distinct(labels: Ragged) -> Ragged:
    """Each row in rising order and without repeats."""
    if labels.lengths().max(initial=0) <= 1:
        return labels
    pairs = np.sort(row_numbers(labels) << 32 | labels.values)
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    offsets = arrow.offsets_of(np.bincount(pairs >> 32, minlength=len(labels)))
    return Ragged(pairs.astype(np.int32), offsets)


def warn_of_odd_labels(names: list[str], examples: int, uses: int) -> None:
    """Point out what usually means a wrong column, or labels typed by hand."""
    if len(names) >= 10 and len(names) > 0.8 * uses:
        log.warning(
            f"Nearly all labels are different: {len(names):,} for {examples:,} examples. "
            "Check that they come from the right column."
        )
    joined = [name for name in names if re.search("[,;|]", name)]
    if len(joined) > len(names) / 4:
        log.warning(
            f"Many labels have a separator inside, such as {joined[0]!r}. For several labels in a "
            "cell, pass --label-separator. In fastText lines, put a space after each label."
        )
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault("".join(name.casefold().split()), []).append(name)
    if alike := [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
        log.warning(
            f"Labels that differ only in case or spacing are kept apart: {'; '.join(alike[:5])}"
            + ("; …" if len(alike) > 5 else ".")
        )
