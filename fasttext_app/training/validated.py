"""Training with validation: the best epoch, calibration, a report, and training again on all."""

import logging
from dataclasses import dataclass, replace
from itertools import chain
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
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Prepared, Replay, training_corpus
from fasttext_app.training.holdout import hold_out, text_keys
from fasttext_app.training.loop import Observer
from fasttext_app.training.run import Trainer, train_classifier

log = logging.getLogger(__name__)

_HARMLESS_OVERLAP = 0.05  # Short texts repeat by themselves.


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
    if report and isinstance(valid, float) and isinstance(data, Prepared):
        raise UserError("A report on a held-out share needs the raw text, not a prepared folder.")
    own, other = Replay(data, bool(report or refit)), None
    if isinstance(valid, float):
        whole = training_corpus(own.again(), config, threads)
        held = hold_out(whole, valid, config.training.seed)
        corpus, validation = held_apart(whole, held, threads)
        log.info(f"Holding out {held.sum():,} of {len(held):,} examples for validation.")
    else:
        corpus, other = training_corpus(own.again(), config, threads), Replay(valid, own.kept)
        validation = Validation.of(other.again(), corpus, threads)
        whole = replace(corpus, parts=list(corpus.parts))
        _warn_of_overlap(corpus, validation)
    if not refit:
        whole.parts.clear()

    model, epochs = _best_model(corpus, validation, config, observe, threads)
    if report:
        from fasttext_app.evaluation.report import write_report

        write_report(report, model, other.again() if other else own.only(held), threads)
    if not refit:
        return model
    log.info("Training again on all the data. None is left to calibrate on, so that is dropped.")
    if other:
        whole = together(whole, validation, own, other, config)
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
    log.info(f"{early}Keeping epoch {epochs}, and calibrating it.")
    return calibrated(trainer.finished(model), validation.parts), epochs


def metric_of(scores: Evaluation, settings: Training) -> float:
    """Whoever balances the classes cares about the small ones."""
    metric = settings.metric or (
        "macro_f1" if settings.class_weights == "balanced" else "precision"
    )
    return scores.macro_f1 if metric == "macro_f1" else scores.precision_at_k


def together(
    corpus: Corpus, validation: Validation, data: Replay, valid: Replay, config: Config
) -> Corpus:
    """Both sets as one corpus: from the texts if it can, for their words."""
    threads, first, second = thread_count(config.runtime.threads), data.again(), valid.again()
    if isinstance(first, Prepared) or isinstance(second, Prepared) or corpus.weights is not None:
        return extended(corpus, validation.parts, validation.index.names, threads)
    return training_corpus(chain(first, second), config, threads)


def _warn_of_overlap(corpus: Corpus, validation: Validation) -> None:
    shared = np.isin(text_keys([ids for ids, _ in validation.parts]), text_keys(corpus.parts))
    if shared.mean() > _HARMLESS_OVERLAP:
        log.warning(
            f"{shared.mean():.0%} of the validation texts are also trained on, so its scores and "
            "the calibration will flatter the model. `check --test` lists them."
        )
