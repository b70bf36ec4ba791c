"""The scores of each group of rows, for `by`."""

from collections.abc import Iterable, Iterator
from typing import Any

from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.evaluate import evaluator_for
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.io.batch import Batch
from fasttext_app.io.table import joined_text
from fasttext_app.model.classifier import Classifier
from fasttext_app.native import arrow

MAX_GROUPS = 1000


class GroupEvaluator:
    """Groups rows by the first column that their batches have kept."""

    def __init__(
        self, model: Classifier, k: int | None, threshold: float | None, precision: float | None
    ) -> None:
        self._arguments = model, k, threshold, precision
        self._evaluators: dict[str, Any] = {}

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches, each counted as it passes."""
        for batch in batches:
            self._add(batch)
            yield batch

    def evaluations(self) -> dict[str, Evaluation]:
        """The largest group first. A blank cell is the group ""."""
        found = {name: each.analysis().evaluation for name, each in self._evaluators.items()}
        return dict(sorted(found.items(), key=lambda pair: (-pair[1].examples, pair[0])))

    def _add(self, batch: Batch) -> None:
        cells = joined_text([next(iter(batch.kept.values()))], batch.origin, batch.lines)
        coded = cells.dictionary_encode()
        names = coded.dictionary.to_pylist()
        if len({*self._evaluators, *names}) > MAX_GROUPS:
            raise UserError(
                f"{batch.origin}: the column {next(iter(batch.kept))!r} has over {MAX_GROUPS:,} "
                f"values. Give {option('by')} a column of categories."
            )
        numbers = arrow.to_numpy(coded.indices)
        for number, name in enumerate(names):
            if name not in self._evaluators:
                self._evaluators[name] = evaluator_for(*self._arguments)
            evaluator = self._evaluators[name]
            rows = batch.select(numbers == number)
            evaluator.add(rows, evaluator.predict(rows))
