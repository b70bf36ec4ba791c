"""Label names to numbers."""

import difflib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError, option, printable
from fasttext_app.io.batch import Batch
from fasttext_app.io.spellings import match_key, normalized
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.targets import Labels, Targets, distinct

MAX_LABELS = 100_000


class LabelIndex:
    """Numbers labels in the order in which it meets them, after the ones that it starts with.

    A label keeps its first spelling, and other spellings get the same number. If the starting
    names hold two spellings of one label, as an older model's may, each keeps its own number.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self._by_name = {name: number for number, name in enumerate(self.names)}
        self._by_key = {match_key(name): at for name, at in reversed(self._by_name.items())}

    def find(self, name: str) -> int | None:
        """The number of a label in any spelling, or `None` if it is new."""
        number = self._by_name.get(name)
        return self._by_key.get(match_key(name)) if number is None else number

    def number(self, names: Iterable[str]) -> np.ndarray:
        """Each name's number. New labels are added."""
        numbers = []
        for name in names:
            if (number := self.find(name)) is None:
                number = self._by_key[match_key(name)] = len(self.names)
                self.names.append(normalized("NFC", name))
            self._by_name[name] = number
            numbers.append(number)
        if len(self.names) > MAX_LABELS:
            raise UserError(
                f"The input has over {MAX_LABELS:,} different labels, which is the limit. Check "
                "that the labels are categories, not texts or ids. If a cell holds several, pass "
                f"{option('label_separator')}. To learn a number, pass "
                f"{option(loss='regression')}."
            )
        return np.array(numbers, np.int32)

    def targets_of(self, batch: Batch) -> Targets:
        """What the task's parser made of the batch, or else its labels by number."""
        if batch.parsed is None:
            return self.encode(batch.labels, batch.probabilities)
        self.number(batch.parsed.output_names)
        return batch.parsed

    def encode(self, labels: pa.LargeListArray, probabilities: np.ndarray | None = None) -> Labels:
        """Each row's labels, once each, with any probabilities as their weights."""
        coded = pc.dictionary_encode(pc.list_flatten(labels))
        numbers = self.number(coded.dictionary.to_pylist())[arrow.to_numpy(coded.indices)]
        offsets = arrow.to_numpy(labels.offsets)
        return Labels(distinct(Ragged(numbers, offsets - offsets[0], probabilities)))


def find_label(names: Sequence[str], wanted: str, prefix: str) -> int:
    """The position of the label that a user asks for, in any of its spellings.

    Args:
        names: The model's labels.
        wanted: The label, with or without `prefix`. An unknown one raises `UserError`.
        prefix: What stood before each label in the model's training lines.

    Example:
        >>> find_label(["0", "1"], "__label__1.0", "__label__")
        1
    """
    index = LabelIndex(names)
    wanted = str(wanted)
    for name in (wanted, wanted.removeprefix(prefix)):
        if (number := index.find(name)) is not None:
            return number
    nearest = printable(", ".join(difflib.get_close_matches(wanted, names, cutoff=0)))
    raise UserError(f"The model has no label {wanted!r}. The nearest are {nearest}.")
