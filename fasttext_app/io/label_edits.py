"""Changes to labels that hold for every kind of input: splitting, skipping, and meaning none."""

import difflib
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch, RowLabels, no_labels
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.spellings import match_key
from fasttext_app.io.table import without
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.characters import LABEL_PREFIX

log = logging.getLogger(__name__)

_MISSPELT_SIMILARITY = 0.75  # One wrong letter in four.


class LabelEditor:
    """Applies `--label-separator`, `--skip-label` and `--none-label` to each batch."""

    def __init__(self, reading: ReadOptions) -> None:
        self._reading = reading
        self._skipped = {_key(str(name)): str(name) for name in reading.skip_label}
        self._none = {_key(str(name)): str(name) for name in reading.none_label}
        self._met: set[str] = set()

    def edit(self, batch: Batch) -> tuple[Batch, NDArray[np.bool_]]:
        """The same rows without those labels, and which of the rows to leave out."""
        if self._reading.label_separator:
            batch = _split(batch, self._reading.label_separator)
        skipped = np.zeros(len(batch), np.bool_)
        if not self._skipped and not self._none:
            return batch, skipped

        coded = batch.labels.flatten().dictionary_encode()
        keys = list(map(self._key_of, coded.dictionary.to_pylist()))
        codes = arrow.to_numpy(coded.indices)
        self._met.update(key for key in keys if key in self._skipped or key in self._none)
        is_skipped = np.array([key in self._skipped for key in keys], np.bool_)[codes]
        is_none = np.array([key in self._none for key in keys], np.bool_)[codes]
        rows = np.arange(len(batch)).repeat(batch.label_counts())
        removed = is_skipped | is_none
        probabilities = batch.probabilities
        if probabilities is not None:  # An unlikely label goes, but its row stays.
            is_skipped &= probabilities >= 0.5
            probabilities = probabilities[~removed]
        skipped[rows[is_skipped]] = True
        says_none = np.zeros(len(batch), np.bool_)
        says_none[rows[is_none]] = True
        if batch.says_none is not None:
            says_none |= batch.says_none
        labels = RowLabels(without(batch.labels, removed), probabilities, says_none)
        return batch.with_labels(labels), skipped

    def check_unused_names(self, labels: list[str]) -> None:
        """Refuse a name that no row has if it looks like a misspelling of one of the `labels`."""
        for keyword, names in (("skip_label", self._skipped), ("none_label", self._none)):
            for key in sorted(names.keys() - self._met):
                unused = f"No row has the label {names[key]!r}, which {option(keyword)} names."
                meant = _misspelt(key, labels)
                if meant and not self._reading.labels_as_written:
                    raise UserError(
                        f"{unused} If you mean {meant!r}, pass {option(**{keyword: meant})}. If "
                        f"not, pass {option(labels_as_written=True)}."
                    )
                if keyword == "skip_label" or not self._reading.has_other_data:
                    log.warning(unused)

    def _key_of(self, label: str) -> str:
        """In a tree, a label is also skipped for the name of any of its levels."""
        names = self._reading.task.levels(label)
        return next((key for key in map(_key, names) if key in self._skipped), _key(label))


def _misspelt(name: str, labels: list[str]) -> str | None:
    """The label that `name` nearly spells. One with other digits, such as `tier2`, is another."""
    digits = re.findall(r"\d+", name)
    alike = {label.casefold(): label for label in labels if re.findall(r"\d+", label) == digits}
    nearest = difflib.get_close_matches(name.casefold(), alike, 1, _MISSPELT_SIMILARITY)
    return alike[nearest[0]] if nearest else None


def _key(name: str) -> str:
    """The string by which a label is matched.

    Python, Arrow and JSON spell a NaN in different ways, and the user cannot see which.
    """
    name = name.strip().removeprefix(LABEL_PREFIX)
    return "nan" if name == "NaN" else match_key(name)


def _split(batch: Batch, separator: str) -> Batch:
    """Cells are split as they are read. This splits the names of folders, and fastText's labels."""
    names = batch.labels.flatten()
    if batch.probabilities is not None or not pc.match_substring(names, separator).true_count:
        return batch
    pieces = pc.split_pattern(names, separator)
    offsets = arrow.to_numpy(pieces.offsets)[arrow.offsets_of(batch.label_counts())]
    trimmed = pc.utf8_trim_whitespace(pieces.flatten()).cast(pa.large_string())
    lists = arrow.lists(trimmed, offsets.astype(np.int64))
    return replace(batch, labels=without(lists, np.diff(arrow.to_bytes(trimmed)[1]) == 0))


def with_rejections_settled(batches: Iterable[Batch], reading: ReadOptions) -> Iterator[Batch]:
    """Decide what a row means whose label an annotator rejected, as in Prodigy's exports.

    If there is only one label, such a row is an example of none, and comes last. With more, it
    does not say whether another label applies, so it is left out.
    """
    names = set(reading.model_labels) | (reading.labels_read or set())
    held: list[Batch] = []
    count = 0
    for batch in batches:
        if len(names) < 2:
            names.update(pc.unique(pc.list_flatten(batch.labels)).to_pylist())
        if batch.rejected is not None and batch.rejected.any():
            count += int(batch.rejected.sum())
            if len(names) < 2:
                held.append(batch.select(batch.rejected & (batch.label_counts() > 0)))
            batch = batch.select(~batch.rejected)
        yield batch
    if count and (len(names) > 1 or not reading.task.targets.can_be_empty):
        log.info(f"Left out {count:,} rejected rows, which do not say what their label is.")
        return
    for batch in filter(len, held):
        says_none = np.ones(len(batch), np.bool_)
        yield batch.with_labels(RowLabels(no_labels(len(batch)), None, says_none))
