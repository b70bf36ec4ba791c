"""The one evaluation: metrics and error analysis, for a model and any older one, in one pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource
from fasttext_app.errors import UserError
from fasttext_app.evaluation.analysis import (
    LONGEST_MISTAKE,
    MAX_MISTAKES,
    Analysis,
    LabelAnalysis,
    Mistake,
    ValueAnalysis,
    ValueMistake,
    row_with_fields,
)
from fasttext_app.evaluation.changes import ChangeCounts, Judged
from fasttext_app.evaluation.details import DetailCounts
from fasttext_app.evaluation.levels import AnswerCounts, LevelCounts
from fasttext_app.evaluation.metrics import (
    ConfusionMatrix,
    LabelCounts,
    PredictedScores,
    Reliability,
    ValueEvaluation,
    is_correct,
    share,
)
from fasttext_app.features.labels import LabelIndex
from fasttext_app.io.batch import Batch
from fasttext_app.io.field_columns import from_kept
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.model.predictor import Predictor
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, emptied, weights_of
from fasttext_app.tasks.classification import task_of_data
from fasttext_app.tasks.nodes import Paths
from fasttext_app.tasks.regression import Regression
from fasttext_app.tasks.targets import Labels, Values, multi_label_rows, true_labels


def evaluate(
    model: Classifier,
    data: DataSource | EncodedDataset,
    threads: int,
    k: int | None = None,
    threshold: float | None = None,
    against: Classifier | None = None,
    for_report: bool = False,
    precision: float | None = None,
) -> Analysis:
    """An `EncodedDataset` must have the features of the models.

    `k`, `threshold` and `precision` are `Predictor`'s. With none, P@1 measures the ranking, as
    `k=1` does.
    """
    models = [each for each in (model, against) if each]
    sources: list[Any] = [data]
    if isinstance(data, PreparedFolder):  # Each model may give the folder's words other ids.
        sources = [data.like(each.encoder).open(threads) for each in models]
    is_encoded = isinstance(sources[0], EncodedDataset)
    names = sources[0].label_names if is_encoded else []
    if against:
        _check_comparable(model, against)
    evaluators = [evaluator_for(model, k, threshold, precision, names, for_report)]
    if against:
        evaluators.append(evaluator_for(against, k, threshold, precision, names))

    def predict(batches: tuple[Any, ...]) -> list[tuple[Any, Any]]:
        if against and not is_encoded:  # The older model may read other columns.
            batches = batches[0], from_kept(batches[0], against.columns)
        own = zip(evaluators, batches, strict=True)
        return [(batch, evaluator.predict(batch)) for evaluator, batch in own]

    fixed = broken = 0
    changes = ChangeCounts()
    origins: dict[str, None] = {}
    streams = [source.batches() if is_encoded else source for source in sources]
    for predicted in ordered_map(predict, zip(*streams, strict=True), threads):
        merits = [each.add(*pair) for each, pair in zip(evaluators, predicted, strict=True)]
        fixed += int((merits[0] > merits[-1]).sum())
        broken += int((merits[0] < merits[-1]).sum())
        batch = predicted[0][0]
        if not is_encoded:
            origins[batch.origin] = None
        if against and isinstance(evaluators[0], LabelEvaluator):
            judged = [each.judged(*pair) for each, pair in zip(evaluators, predicted, strict=True)]
            changes.add(batch, *judged)

    analysis = replace(evaluators[0].analysis(), origins=list(origins))
    if against is None:
        return analysis
    new = analysis.evaluation
    old = evaluators[1].analysis().evaluation
    compared = replace(new, against=changes.comparison(old, new, fixed, broken))
    return replace(analysis, evaluation=compared)


def _check_comparable(first: Classifier, second: Classifier) -> None:
    if first.task.targets is not second.task.targets:
        raise UserError("One model gives labels and the other a number. Compare two of a kind.")
    for tree, other in ((first, second), (second, first)):
        if tree.task.has_levels and not any(tree.task.separator in it for it in other.labels):
            raise UserError(
                f"One model's labels are paths with {tree.task.separator!r} between their levels, "
                "and the other's are not, so they would never match. Evaluate each model alone."
            )


def evaluator_for(
    model: Classifier,
    k: int | None,
    threshold: float | None,
    precision: float | None,
    encoded_labels: Sequence[str] = (),
    for_report: bool = False,
) -> Any:
    if k is None and threshold is None:
        k = 1
    kind = {Labels: LabelEvaluator, Values: ValueEvaluator}[model.task.targets]
    predictor = Predictor(model, k, threshold, precision)
    return kind(predictor, list(encoded_labels), for_report, precision)


class _Predictions(NamedTuple):
    at_k: Ragged
    best: Ragged
    by_default: Ragged  # What `predict` gives with no arguments.
    ranked: Ragged  # For a report, as many labels as the model may give.
    known: NDArray[np.bool_]  # Whether the model knows anything in each text.
    accepted: NDArray[np.bool_]  # And whether its stored rule also lets the text through.
    sureness: NDArray[np.float32] | None  # For a report, if the stored rule ranks by it.
    paths: Paths | None  # For a tree, `at_k` with the answers that fall back to an ancestor.
    answers: Ragged  # What `predict` gives with these arguments, ancestors included.


def _best(ranked: Ragged) -> Ragged:
    """Each text's first label. Scores of NaN rank no label: that is label 0, at probability 0."""
    starts = np.where(ranked.lengths() > 0, ranked.offsets[:-1], -1)
    labels = np.pad(ranked.values, (0, 1))
    probabilities = np.pad(weights_of(ranked), (0, 1))
    return Ragged(labels[starts], np.arange(len(ranked) + 1), probabilities[starts])


class LabelEvaluator:
    """One model's counts. Any thread may `predict`, but only one may `add`."""

    def __init__(
        self,
        predictor: Predictor,
        encoded_labels: list[str],
        for_report: bool,
        precision: float | None = None,
    ) -> None:
        self._model = predictor.model
        self._predictor = predictor
        self._default = Predictor(self._model)
        self._index = LabelIndex(self._model.labels)
        self._numbers = self._index.number(encoded_labels)
        self._at_k = LabelCounts()
        self._by_default = LabelCounts()
        self._reliability = Reliability()
        self._confusions = ConfusionMatrix()
        self._mistakes: list[Mistake] = []
        self._multi_label = 0
        self._label_free = 0
        self._flagged = 0
        self._flagged_at_k = 0
        self._unknown = 0
        self._details = DetailCounts() if for_report else None
        self._levels = self._model.nodes and LevelCounts(self._model.nodes)
        self._is_default = predictor.k == 1 and not predictor.threshold
        self._answers = None
        if precision or self._model.rejection:
            self._answers = AnswerCounts(self._model.nodes, precision)

    def predict(self, batch: Batch | EncodedBatch) -> _Predictions:
        ids = self._model.encoder.encode_batch(batch) if isinstance(batch, Batch) else batch.ids
        at_k = self._predictor.rank(ids)
        paths = at_k if isinstance(at_k, Paths) else None
        if paths is None:
            best = _best(at_k if at_k.lengths().all() else self._model.rank(ids, 1, 0.0))
        else:
            at_k = paths.labels_only()
            best = _best(
                Predictor(self._model, k=1).rank(ids) if self._predictor.threshold else paths
            )
        known = self._model.knows(ids)
        accepted = self._model.accepts(ids) if self._model.rejection else known
        by_default = emptied(best, ~known)
        if self._model.thresholds is not None or self._model.rejection:
            by_default = self._default.rank(ids)
        answers = at_k if paths is None else paths
        if self._is_default:
            answers = by_default
        if isinstance(by_default, Paths):
            by_default = by_default.labels_only()
        sureness = None
        if self._details and self._model.rejection and self._model.rejection.ranks:
            sureness = self._model.sureness(ids, best)
        most = self._model.task.max_labels if self._details else 1
        ranked = self._model.rank(ids, most, 0.0) if most > 1 else best
        return _Predictions(
            at_k, best, by_default, ranked, known, accepted, sureness, paths, answers
        )

    def add(self, batch: Batch | EncodedBatch, predictions: _Predictions) -> NDArray[np.bool_]:
        """Count the predictions, and say for each text whether the best answer is right."""
        targets = self._targets(batch)
        true = true_labels(targets)
        at_k, best, by_default, ranked, known, accepted, sureness, paths, answers = predictions
        if self._answers:
            self._answers.add(answers, true, self._index.names)
        if self._levels and paths is not None:
            self._levels.add(paths, true, self._index.names)
        self._unknown += int((~known).sum())
        correct = is_correct(best, true)
        self._multi_label += multi_label_rows(targets)
        self._at_k.add(at_k, true)
        self._by_default.add(by_default, true)
        label_free = true.lengths() == 0
        flagged = by_default.lengths() > 0
        self._label_free += int(label_free.sum())
        self._flagged += int((label_free & flagged).sum())
        self._flagged_at_k += int((label_free & (at_k.lengths() > 0)).sum())
        self._reliability.add(weights_of(best), correct, accepted)
        self._confusions.add(best.values, true, correct)
        if self._details:
            self._details.errors.add(batch, self._leading(predictions), true)
            self._details.add(best, ranked, by_default, true, accepted, sureness)
        if isinstance(batch, Batch):
            self._keep_mistakes(batch, best, true, correct | (label_free & ~flagged))
        return np.where(label_free, ~flagged, correct & flagged)

    def judged(self, batch: Batch | EncodedBatch, predictions: _Predictions) -> Judged:
        true = true_labels(self._targets(batch))
        return Judged(self._leading(predictions), true, self._index.names)

    def analysis(self) -> LabelAnalysis:
        names = self._index.names
        known = len(self._model.labels)
        cells = self._confusions.cells(names)
        fitted = None
        predicted = None
        scores = self._by_default.evaluation(names, known, self._default.k, 0.0)
        figures = scores.precision_at_k, scores.recall_at_k, scores.micro_f1, scores.macro_f1
        task = task_of_data(scores.examples, self._multi_label, self._label_free, known)
        if self._model.thresholds is not None:
            fitted = dict(zip(("precision", "recall", "f1", "macro_f1"), figures, strict=True))
        if fitted or task.has_thresholds or self._model.rejection:
            flagged = share(self._flagged, self._label_free)
            predicted = PredictedScores(*figures, self._label_free, flagged, scores.labels)
        evaluation = replace(
            self._at_k.evaluation(names, known, self._predictor.k, self._predictor.threshold),
            expected_calibration_error=self._reliability.expected_calibration_error(),
            precision_coverage=tuple(self._reliability.precision_coverage()),
            confusions=tuple(cell for cell in cells if cell.true != cell.predicted),
            fitted_thresholds=fitted,
            predicted=predicted,
            flagged=self._flagged_at_k / self._label_free if self._label_free else None,
            unknown_texts=self._unknown or None,
            answers=self._answers.scores() if self._answers else None,
            tree=self._levels.scores() if self._levels else None,
        )
        correct = {cell.true: cell.count for cell in cells if cell.true == cell.predicted}
        bins = self._reliability.bins()
        details = self._details.details(names, task.max_labels > 1) if self._details else None
        return LabelAnalysis(evaluation, task, bins, correct, self._mistakes, details=details)

    def _targets(self, batch: Batch | EncodedBatch) -> Labels:
        if isinstance(batch, Batch):
            return self._index.encode(batch.labels, batch.probabilities)
        return batch.labels.renumbered(self._numbers)

    def _leading(self, predictions: _Predictions) -> Ragged:
        """With no `k` or threshold, what `predict` gives."""
        return predictions.by_default if self._is_default else predictions.at_k

    def _keep_mistakes(
        self, batch: Batch, best: Ragged, true: Ragged, correct: NDArray[np.bool_]
    ) -> None:
        names = self._index.names
        probabilities = weights_of(best)
        mistakes = self._mistakes
        floor = mistakes[-1].probability if len(mistakes) == MAX_MISTAKES else -1
        rows = np.flatnonzero(~correct & (probabilities > floor))
        for row in rows[np.argsort(-probabilities[rows], kind="stable")[:MAX_MISTAKES]].tolist():
            text = batch.texts[row].as_py()[:LONGEST_MISTAKE]
            labels = [names[n] for n in true.values[true.offsets[row] : true.offsets[row + 1]]]
            given = names[best.values[row]], float(probabilities[row])
            place = batch.place_of(row)
            mistakes.append(Mistake(text, labels, *given, *place, row_with_fields(batch, row)))
        mistakes.sort(key=lambda mistake: -mistake.probability)
        del mistakes[MAX_MISTAKES:]


class ValueEvaluator:
    """Any thread may `predict`, but only one may `add`. Ranks need every pair: 8 bytes a row."""

    def __init__(self, predictor: Predictor, *_: object) -> None:
        self._model = predictor.model
        self._task = cast(Regression, self._model.task)
        self._predictor = predictor
        self._pairs: list[Floats] = []
        self._mistakes: list[ValueMistake] = []

    def predict(self, batch: Batch | EncodedBatch) -> Floats:
        ids = self._model.encoder.encode_batch(batch) if isinstance(batch, Batch) else batch.ids
        return self._predictor.rank(ids).numbers

    def add(self, batch: Batch | EncodedBatch, predicted: Floats) -> Floats:
        """Count the predictions, and give each one's error, negated."""
        true = cast(Values, batch.parsed if isinstance(batch, Batch) else batch.targets).numbers
        self._pairs.append(np.column_stack([true, predicted]))
        errors = abs(predicted - true)
        if isinstance(batch, Batch):
            for row in np.argsort(-errors, kind="stable")[:MAX_MISTAKES].tolist():
                text = batch.texts[row].as_py()[:LONGEST_MISTAKE]
                values = float(true[row]), float(predicted[row])
                place = batch.place_of(row)
                self._mistakes.append(
                    ValueMistake(text, *values, *place, row_with_fields(batch, row))
                )
            self._mistakes.sort(key=lambda mistake: -abs(mistake.predicted - mistake.true))
            del self._mistakes[MAX_MISTAKES:]
        return -errors

    def analysis(self) -> ValueAnalysis:
        pairs = np.concatenate(self._pairs)
        evaluation = ValueEvaluation(len(pairs), self._task.figures(*pairs.T))
        return ValueAnalysis(evaluation, pairs, self._mistakes)
