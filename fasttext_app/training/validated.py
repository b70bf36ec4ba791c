"""Training with validation: the best epoch, calibration, a report, and training again on all."""

import logging
import math
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.errors import UserError
from fasttext_app.evaluation.calibrate import calibrated
from fasttext_app.evaluation.evaluate import encoded, evaluate_ids, report_unseen
from fasttext_app.evaluation.metrics import Evaluation
from fasttext_app.features.corpus import Corpus, extended, split
from fasttext_app.features.labels import LabelIndex
from fasttext_app.features.parts import Part, fingerprint_of
from fasttext_app.features.stream import Stream
from fasttext_app.model.classifier import Classifier
from fasttext_app.records.dataset import Dataset, Prepared, Replay
from fasttext_app.training.holdout import hold_out, text_keys
from fasttext_app.training.job import Job
from fasttext_app.training.run import Judge, Trainer, train_classifier

log = logging.getLogger(__name__)

REFIT_CHECKPOINT = "refit.safetensors"
_HARMLESS_OVERLAP = 0.05  # Short texts repeat by themselves.
_HELD_BYTES = 2**27  # The most that a share of streamed data may be, in `Census.memory`'s terms.


@dataclass(frozen=True)
class Validation:
    parts: list[Part]
    index: LabelIndex  # The training labels, then any others.

    @classmethod
    def of(cls, data: Dataset, ids: Corpus | Stream, threads: int) -> "Validation":
        index = LabelIndex(ids.label_names)
        return cls(list(encoded(data, ids.encoder, index, threads)), index)

    def evaluate(self, model: Classifier, threads: int) -> Evaluation:
        return evaluate_ids(model, self.parts, self.index, 1, 0.0, threads)

    def __len__(self) -> int:
        return sum(len(labels) for _, labels in self.parts)


def held_apart(corpus: Corpus, held: NDArray[np.bool_], threads: int) -> tuple[Corpus, Validation]:
    rest, parts = split(corpus, held, threads)
    return rest, Validation(parts, LabelIndex(corpus.label_names))


def train_validated(
    data: Dataset, valid: Dataset | float, job: Job, report: Path | None, refit: bool
) -> Classifier:
    """`valid` is other data, or the share of `data` to hold out."""
    if report and isinstance(valid, float) and isinstance(data, Prepared):
        raise UserError("A report on a held-out share needs the raw text, not a prepared folder.")
    own = Replay(data, bool(report) if isinstance(valid, float) else refit)
    whole = job.read(own.again())
    if isinstance(valid, float):
        ids, validation, held = _held_out(whole, valid, job, bool(report))
        log.info(f"Holding out {len(validation):,} of {len(whole):,} examples for validation.")
        kind = f"a share of data {'within' if isinstance(whole, Corpus) else 'beyond'} --memory"
    else:
        kind = "other data"
        other = Replay(valid, bool(report or refit))
        ids, validation = whole, Validation.of(other.again(), whole, job.threads)
        if isinstance(whole, Corpus):
            _warn_of_overlap(whole, validation)
            ids = replace(whole, parts=list(whole.parts))
        elif refit and (isinstance(data, Prepared) or isinstance(valid, Prepared)):
            raise UserError(
                "--refit cannot join a prepared folder to other data while streaming. Prepare "
                "both as one folder, and give --valid a share such as 0.01."
            )
    if not refit and isinstance(whole, Corpus):
        whole.parts.clear()

    model, epochs = _best_model(ids, validation, kind, job)
    if report and job.team.leads:
        from fasttext_app.evaluation.report import write_report

        texts = own.only(held) if isinstance(valid, float) else other.again()
        write_report(report, model, texts, job.threads)
    if not refit:
        return model
    log.info("Training again on all the data. None is left to calibrate on, so that is dropped.")
    del model, ids
    if not isinstance(valid, float):
        whole = together(whole, validation, own, other, job)
    saver = job.checkpoint
    saver = saver and replace(saver, path=saver.path.with_name(REFIT_CHECKPOINT))
    return train_classifier(whole, replace(job, checkpoint=saver, curves=None), epochs)


def _held_out(
    whole: Corpus | Stream, share: float, job: Job, needs_rows: bool
) -> tuple[Corpus | Stream, Validation, NDArray[np.bool_]]:
    """The rest, the share, and, if the data is in memory, which rows that is."""
    if isinstance(whole, Corpus):
        held = hold_out(whole, share, job.config.training.seed)
        return *held_apart(whole, held, job.threads), held
    if needs_rows:
        raise UserError(
            "A report on a held-out share needs the data in memory. Raise --memory, or give "
            "--valid a file."
        )
    count = math.ceil(len(whole) * min(share, _HELD_BYTES / whole.census.memory()))
    rest, parts = whole.split(min(count, len(whole) - 1), job.threads)
    return rest, Validation(parts, LabelIndex(whole.label_names)), np.empty(0, np.bool_)


def _best_model(
    ids: Corpus | Stream, validation: Validation, kind: str, job: Job
) -> tuple[Classifier, int]:
    def judge(model: Classifier, epoch: int) -> float:
        scores = validation.evaluate(model, job.threads)
        if epoch == 1:
            report_unseen(scores)
        precision, macro_f1 = scores.precision_at_k, scores.macro_f1
        log.info(f"Epoch {epoch}: validation P@1 {precision:.4f}, macro F1 {macro_f1:.4f}.")
        if job.curves:
            job.curves.add({"valid/precision": precision, "valid/macro_f1": macro_f1})
        return metric_of(scores, job.config.training)

    facts = {"--valid": kind, "its fingerprint": fingerprint_of(validation.parts)}
    trainer = Trainer(ids, job)
    model, epochs, stopped_after = trainer.train(job, Judge(judge, facts))
    early = f"Stopped early, after epoch {stopped_after}. " if stopped_after else ""
    log.info(f"{early}Keeping epoch {epochs}, and calibrating it.")
    return calibrated(trainer.finished(model), validation.parts), epochs


def metric_of(scores: Evaluation, settings: Training) -> float:
    """Whoever balances the classes cares about the small ones."""
    metric = settings.metric or (
        "macro_f1" if settings.class_weights == "balanced" else "precision"
    )
    return scores.macro_f1 if metric == "macro_f1" else scores.precision_at_k


def together(
    ids: Corpus | Stream, validation: Validation, data: Replay, valid: Replay, job: Job
) -> Corpus | Stream:
    """Both sets as one: from the texts if it can, for their words."""
    first, second = data.again(), valid.again()
    if isinstance(first, Prepared) or isinstance(second, Prepared):
        assert isinstance(ids, Corpus)
        return extended(ids, validation.parts, validation.index.names, job.threads)
    usual = ids.census.weight / len(ids)  # The validation data has no weights of its own.
    if usual != 1:
        second = (replace(b, weights=np.full(len(b), usual, np.float32)) for b in second)
    return job.read(chain(first, second))


def _warn_of_overlap(corpus: Corpus, validation: Validation) -> None:
    shared = np.isin(text_keys([ids for ids, _ in validation.parts]), text_keys(corpus.parts))
    if shared.mean() > _HARMLESS_OVERLAP:
        log.warning(
            f"{shared.mean():.0%} of the validation texts are also trained on, so its scores and "
            "the calibration will flatter the model. `check --test` lists them."
        )
