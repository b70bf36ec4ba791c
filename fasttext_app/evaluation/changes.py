"""Which texts an older model and a new one answer differently, for each label."""

from collections import Counter, defaultdict
from typing import NamedTuple, cast

import numpy as np

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.evaluation.label_errors import LONGEST_EXAMPLE, MAX_LISTED
from fasttext_app.evaluation.metrics import (
    BaseEvaluation,
    BrokenText,
    Comparison,
    Evaluation,
    LabelChange,
)
from fasttext_app.features.labels import LabelIndex
from fasttext_app.io.batch import Batch
from fasttext_app.ragged import Ragged, row_numbers

MAX_OF_A_LABEL = 50  # The broken texts that are kept, the earliest first.
MAX_TEXTS = 10_000  # Beyond this many in all, only a label's first is kept.


class Judged(NamedTuple):
    """A batch's answers and its true labels, numbered by `names`. That list may grow."""

    given: Ragged
    true: Ragged
    names: list[str]


class ChangeCounts:
    """A model errs on a label if it misses it, or gives it wrongly."""

    def __init__(self) -> None:
        self._index = LabelIndex()
        self._numbers = [np.empty(0, np.int32), np.empty(0, np.int32)]  # Of each model's names.
        self._fixed: Counter[int] = Counter()
        self._broken: Counter[int] = Counter()
        self._texts: defaultdict[int, list[BrokenText]] = defaultdict(list)
        self._kept = 0

    def add(self, batch: Batch | EncodedBatch, new: Judged, old: Judged) -> None:
        errors = self._errors(0, new)
        earlier = self._errors(1, old)
        self._fixed.update((np.setdiff1d(earlier, errors) % 2**32).tolist())
        rows, labels = np.divmod(np.setdiff1d(errors, earlier), 2**32)
        self._broken.update(labels.tolist())
        if not isinstance(batch, Batch):
            return
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
            texts = self._texts[label]
            if len(texts) < (MAX_OF_A_LABEL if self._kept < MAX_TEXTS else 1):
                texts.append(_broken_text(batch, row, new, old))
                self._kept += 1

    def comparison(
        self, old: BaseEvaluation, new: BaseEvaluation, fixed: int, broken: int
    ) -> Comparison:
        """`fixed` and `broken` count texts, each by its best answer."""
        before, after = old.leading_labels(), new.leading_labels()
        shared = [name for name in after if name in before]  # The rest have an F1 of 0.
        changes = []
        for name, number in zip(shared, self._index.number(shared).tolist(), strict=True):
            scores = before[name].f1, after[name].f1
            counts = after[name].support, self._fixed[number], self._broken[number]
            changes.append(LabelChange(name, *scores, *counts, self._texts[number]))
        changes.sort(key=lambda change: -abs(change.new - change.old))
        better = [change for change in changes if change.new > change.old]
        worse = [change for change in changes if change.new < change.old]
        return Comparison(cast(Evaluation, old), fixed, broken, better, worse)

    def _errors(self, model: int, judged: Judged) -> np.ndarray:
        """Each has its row in the upper half, and its label in the lower."""
        added = self._index.number(judged.names[len(self._numbers[model]) :])
        numbers = self._numbers[model] = np.append(self._numbers[model], added)
        given, true = (row_numbers(each) << 32 | numbers[each.values] for each in judged[:2])
        return np.setxor1d(given, true)


def _broken_text(batch: Batch, row: int, new: Judged, old: Judged) -> BrokenText:
    def listed(labels: Ragged, names: list[str]) -> list[str]:
        numbers = labels.values[labels.offsets[row] : labels.offsets[row + 1]]
        return [names[number] for number in numbers[:MAX_LISTED]]

    text = batch.texts[row].as_py()
    return BrokenText(
        text[:LONGEST_EXAMPLE] + ("…" if len(text) > LONGEST_EXAMPLE else ""),
        listed(new.true, new.names),
        listed(old.given, old.names),
        listed(new.given, new.names),
        *batch.place_of(row),
    )
