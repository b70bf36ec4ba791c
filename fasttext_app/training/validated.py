"""Training with validation: the best epoch, calibration, a report, and training again on all."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config, Training
from fasttext_app.errors import UserError
from fasttext_app.evaluation.calibrate import calibrated
from fasttext_app.evaluation.evaluate import encoded, evaluate_ids, report_unseen
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.features.corpus import Corpus, Part, extended, split
from fasttext_app.features.labels import LabelIndex
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Prepared, training_corpus
from fasttext_app.sources.batch import Batch
from fasttext_app.training.holdout import hold_out
from fasttext_app.training.loop import Observer
from fasttext_app.training.run import Trainer, train_classifier

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    parts: list[Part]
    index: LabelIndex  # The training labels, then any others.

    @classmethod
    def of(cls, data: Dataset, corpus: Corpus, threads: int) -> "Validation":
        index = LabelIndex(corpus.label_names)
        return cls(list(encoded(data, corpus.encoder, index, threads)), index)

    def evaluate(self, model: Classifier, threads: int) -> Evaluation:
        return evaluate_ids(model, self.parts, self.index, 1, 0.0, threads)


def held_apart(corpus: Corpus, held: NDArray[np.bool_], threads: int) -> tuple[Corpus, Validation]:
    rest, parts = split(corpus, held, threads)
    return rest, Validation(parts, LabelIndex(corpus.label_names))


def train_validated(
    data: Dataset,
    valid: Dataset | float,
    config: Config,
    observe: Observer | None,
    report: Path | None,
    refit: bool,
) -> Classifier:
    """`valid` is other data, or the share of `data` to hold out."""
    threads = thread_count(config.runtime.threads)
    shown = data if isinstance(valid, float) else valid  # Where a report's texts come from.
    if report and shown is data and isinstance(data, Prepared):
        raise UserError("A report on a held-out share needs the raw text, not a prepared folder.")
    batches = list(shown) if report and not isinstance(shown, Prepared) else []

    if isinstance(valid, float):
        whole = training_corpus(iter(batches) if batches else data, config, threads)
        held = hold_out(whole, valid, config.training.seed)
        corpus, validation = held_apart(whole, held, threads)
        batches = list(_chosen(batches, held))
        log.info(f"Holding out {held.sum():,} of {len(held):,} examples for validation.")
    else:
        corpus = training_corpus(data, config, threads)
        validation = Validation.of(iter(batches) if batches else valid, corpus, threads)
        whole = replace(corpus, parts=list(corpus.parts))
    if not refit:
        whole.parts.clear()

    model, epochs = _best_model(corpus, validation, config, observe, threads)
    if report:
        from fasttext_app.evaluation.report import write_report

        write_report(report, model, iter(batches) if batches else shown, threads)
    if not refit:
        return model
    log.info("Training again on all the data. None is left to calibrate on, so that is dropped.")
    if not isinstance(valid, float):
        whole = extended(whole, validation.parts, validation.index.names, threads)
    del model
    return train_classifier(whole, config, observe, last_epoch=epochs)


def _best_model(
    corpus: Corpus, validation: Validation, config: Config, observe: Observer | None, threads: int
) -> tuple[Classifier, int]:
    judged: list[Evaluation] = []

    def judge(model: Classifier, epoch: int) -> float:
        scores = validation.evaluate(model, threads)
        if not judged:
            report_unseen(scores)
        judged.append(scores)
        log.info(
            f"Epoch {epoch}: validation P@1 {scores.precision_at_k:.4f}, "
            f"macro F1 {scores.macro_f1:.4f}."
        )
        return metric_of(scores, config.training)

    trainer = Trainer(corpus, config)
    model, epochs = trainer.train(config, observe, judge=judge)
    early = f"Stopped early, after epoch {len(judged)}. " * (len(judged) != model.training.epochs)
    log.info(f"{early}Keeping epoch {epochs}, and calibrating its probabilities.")
    return calibrated(trainer.finished(model), validation.parts), epochs


def metric_of(scores: Evaluation, settings: Training) -> float:
    """Whoever balances the classes cares about the small ones."""
    metric = settings.metric or (
        "macro_f1" if settings.class_weights == "balanced" else "precision"
    )
    return scores.macro_f1 if metric == "macro_f1" else scores.precision_at_k


def _chosen(batches: list[Batch], rows: NDArray[np.bool_]) -> Iterator[Batch]:
    ends = offsets_of([len(batch) for batch in batches])
    for batch, start, stop in zip(batches, ends, ends[1:], strict=False):
        if rows[start:stop].any():
            yield batch.select(rows[start:stop])
