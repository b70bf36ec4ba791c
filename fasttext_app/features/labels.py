"""Label names to numbers."""

from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, row_numbers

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
