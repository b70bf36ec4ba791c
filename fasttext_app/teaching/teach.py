"""Turning labelled rows, a pool and a teacher into the examples that a student learns from."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np

from fasttext_app.config import Config, filled
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, Replay, training_dataset
from fasttext_app.errors import UserError, option, printable, require
from fasttext_app.evaluation.text_table import figure
from fasttext_app.features.labels import LabelIndex
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.memory import read_memory
from fasttext_app.tasks.choice import implied_loss, task_of_loss
from fasttext_app.tasks.classification import MULTI_LABEL, SINGLE_LABEL
from fasttext_app.tasks.losses import loss_named
from fasttext_app.teaching.labellers import HEADS, Labeller, NameMatcher
from fasttext_app.teaching.pool import Pool, copy_keys
from fasttext_app.teaching.teachers import Floats, Teacher
from fasttext_app.teaching.vectors import TeacherVectors
from fasttext_app.training.callbacks import teacher_progress
from fasttext_app.training.job import TrainingJob

log = logging.getLogger(__name__)

MAX_HEAD_EXAMPLES = 20_000  # The teacher's head is fitted on a sample of a larger data set.
MAX_SCORED_EXAMPLES = 10_000  # The teacher is scored on a sample of a larger validation set.

Texts = Iterable[Batch]  # They can be read any number of times.


@frozen
class Distillation:
    """A teacher, with all that it is given besides labelled rows."""

    teacher: Teacher
    pool: Pool | None
    own_labels: list[str]  # A classifier's labels, if they are the data's.
    names: dict[str, str]  # Each label, and the text that stands for it.
    word_vectors: TeacherVectors | None
    pool_samples: int | None = None  # How many of the pool's samples to label. By default, all.

    @property
    def has_pool(self) -> bool:
        return self.pool is not None

    @property
    def may_know_rows(self) -> bool:
        return bool(self.teacher.labels)

    def for_folds(self) -> "Distillation":
        return replace(self, pool_samples=1)

    def teach(
        self, rows: EncodedDataset | Texts | None, valid: Texts | None, job: TrainingJob
    ) -> tuple[Texts, TrainingJob]:
        """The student's examples and job. `valid` is only scored."""
        texts = rows.texts if isinstance(rows, EncodedDataset) else rows
        examples = chain(texts or (), self._named_rows())
        student = replace(job, teaching=None, word_vectors=self.word_vectors)
        shows_score = valid is not None and not job.quiet
        if not (self.pool or shows_score):
            return Replay(examples), student

        labeller = self._labeller(rows, job)
        if valid and shows_score and labeller.task.min_labels:
            sample = _sample(valid, MAX_SCORED_EXAMPLES, job.config.training.seed)
            scores = labeller.teacher_scores(_texts(sample), self._outputs(_texts(sample), job))
            score = figure(_score_of(scores, sample, labeller))
            name = job.score_name(labeller.task.metrics[None].name)
            log.info(f"The teacher's validation {name} is {score}.")
        if not self.pool:
            return Replay(examples), student
        advance = teacher_progress(job.progress, self.pool.size_of(self.pool_samples))
        labelled = self.pool.labelled(self.teacher, labeller, advance, self.pool_samples)
        return Replay(_joined(examples, labelled)), _with_usual_margin(student, labeller)

    def _labeller(self, rows: EncodedDataset | Texts | None, job: TrainingJob) -> Labeller:
        task = task_of_loss(job.config.training.loss)
        if self.own_labels:
            return Labeller(
                self.own_labels, MULTI_LABEL if self.teacher.multi_label else SINGLE_LABEL
            )
        if rows is None and not self.names:
            return Labeller(list(task.targets.output_names), task)
        if rows is None:
            return NameMatcher(list(self.names), self._outputs(list(self.names.values()), job))
        loss = implied_loss(task)
        config = Config.load(seed=job.config.training.seed, threads=1, device="cpu", loss=loss)
        dataset = self._head_rows(rows, config)
        outputs = self._outputs(_texts(dataset.texts or ()), job)
        return HEADS[task.targets](dataset, outputs, config)

    def _head_rows(self, rows: EncodedDataset | Texts, config: Config) -> EncodedDataset:
        """A data set in memory, with its texts. Most often it is the labelled rows as they are."""
        if isinstance(rows, EncodedDataset):
            if len(rows) <= MAX_HEAD_EXAMPLES and not rows.on_disk and not self.names:
                return rows
            rows = rows.texts or ()
        sample = _sample(rows, MAX_HEAD_EXAMPLES, config.training.seed)
        return training_dataset(sample + self._named_rows(), config)

    def _named_rows(self) -> list[Batch]:
        """Each label's name is one more example of it."""
        if not self.names:
            return []
        rows = read_memory(self.names.values(), list(self.names), argument="label_names")
        return list(map(self.pool.with_its_fields, rows) if self.pool else rows)

    def _outputs(self, texts: list[str], job: TrainingJob) -> Floats:
        return self.teacher.outputs(texts, teacher_progress(job.progress, len(texts)))


def with_teacher(
    data: DataSource | None,
    valid: DataSource | float | None,
    job: TrainingJob,
    teacher: Teacher,
    unlabelled: Iterator[Batch] | None,
    names: dict[str, str],
) -> tuple[DataSource, DataSource | float | None, TrainingJob]:
    """The data, the validation data and the job for `fit`.

    Whatever can be refused is refused before the teacher reads a text. If the labelled rows could
    train no model alone, there is nothing to hold out or compare with. The teaching is then done
    here, and the data that is returned is the student's.
    """
    task = task_of_loss(job.config.training.loss)
    task.check_teacher(len(teacher.labels), data is not None, bool(names))
    _check(data, valid, teacher, unlabelled is not None, names)
    rows = kept(data)
    held = None if isinstance(valid, float) else kept(valid)
    valid = held or valid
    excluded = np.concatenate([_keys(rows), _keys(held)])
    pool = Pool(unlabelled, excluded, job.config.training.seed) if unlabelled else None
    own_labels = _own_labels(task.labels(teacher.labels), rows, held)
    if names and not rows:
        spelled = _spelled_as(list(names), held, option("label_names"))
        names = dict(zip(spelled, names.values(), strict=True))
    if rows is None and held is None:
        log.warning(
            "No text here has a known label, so the model's accuracy is unknown. To measure it, "
            f"label a hundred texts and give them as {option('valid')}."
        )

    word_vectors = None if teacher.labels else TeacherVectors(teacher, job.progress)
    distillation = Distillation(teacher, pool, own_labels, names, word_vectors)
    if rows and (isinstance(valid, float) or _classes(rows) > 1):
        return rows, valid, replace(job, teaching=distillation)
    examples, student = distillation.teach(rows, held, job)
    return examples, valid, replace(student, teacher_labelled=pool is not None)


def kept(data: DataSource | None) -> Replay | None:
    """The rows, to be read many times. Those that weigh nothing teach nothing."""
    if isinstance(data, PreparedFolder):
        raise UserError(
            f"{data.path} is a prepared folder, which holds no text for the teacher to read. "
            "Give the raw data."
        )
    if data is None:
        return None
    weighty = (b if b.weights is None else b.select(b.weights > 0) for b in data)
    rows = Replay(filter(len, weighty))
    if not any(map(len, rows)):
        raise UserError(f"Every example has a weight of 0. Check {option('weight_column')}.")
    return rows


def _classes(rows: Texts) -> int:
    """How many classes the rows have. "No label" counts as one."""
    index = LabelIndex()
    parts = (index.targets_of(batch).stats(np.ones(len(batch), np.float32)) for batch in rows)
    return reduce(lambda total, part: total.plus(part), parts).class_count


def _score_of(scores: Floats, sample: list[Batch], labeller: Labeller) -> float:
    index = LabelIndex(labeller.labels)
    true = labeller.task.targets.concatenate([index.targets_of(batch) for batch in sample])
    return labeller.task.score_of(scores, true)


def _check(
    data: DataSource | None,
    valid: DataSource | float | None,
    teacher: Teacher,
    has_pool: bool,
    names: dict[str, str],
) -> None:
    if teacher.labels and names:
        raise UserError(
            f"This teacher is a classifier with its own labels. Leave out {option('label_names')}."
        )
    if teacher.labels and not has_pool:
        raise UserError(
            f"This teacher is a classifier. Give it texts to label, with {option('unlabelled')}."
        )
    if data is None and not (teacher.labels or names):
        raise UserError(
            f"This teacher has no labels. Give labelled rows as {option('data')}, or "
            f"{option('label_names')}."
        )
    if data is None and not has_pool:
        raise UserError(
            f"{option('label_names')} needs texts to label. Give them with {option('unlabelled')}."
        )
    if data is None and isinstance(valid, float):
        raise UserError(
            f"There are no labelled rows to hold a share of. Give {option('valid')} a file."
        )
    if data is not None and (has_pool or valid is not None):
        require("scipy", "A teacher", extra="teacher")


def _own_labels(labels: list[str], rows: Replay | None, held: Replay | None) -> list[str]:
    """A classifier's labels, as the data spells them. None, if the labelled rows have others."""
    known = {name.casefold() for name in labels}
    if known and rows and not {name.casefold() for name in _label_names(rows)} <= known:
        log.info("The teacher's labels are not the data's, so a head maps its scores to those.")
        return []
    return _spelled_as(labels, rows or held, "the teacher") if known else []


def _spelled_as(labels: list[str], data: Replay | None, origin: str) -> list[str]:
    """The labels in the data's letter case. The data must have at least one of them."""
    if data is None:
        return labels
    index = LabelIndex(names := _label_names(data))
    spellings = {name.casefold(): name for name in names}
    spelled = [name if name in names else spellings.get(name.casefold(), name) for name in labels]
    if all(index.find(name) is None for name in spelled):
        shown = printable(", ".join(labels[:10]))
        raise UserError(
            f"{option('valid')} has none of the labels of {origin} ({shown}). Rename its labels."
        )
    return spelled


def _label_names(data: Texts) -> list[str]:
    index = LabelIndex()
    for batch in data:
        index.encode(batch.labels)
    return index.names


def _keys(data: Replay | None) -> np.ndarray:
    return np.concatenate([np.empty(0, np.uint64), *map(copy_keys, data or ())])


def _with_usual_margin(job: TrainingJob, labeller: Labeller) -> TrainingJob:
    """A pool's sharpened targets are not worth reproducing, so a margin serves as for hard ones."""
    settings = job.config.training
    task = labeller.task
    suits = loss_named(settings.loss or task.default_loss).suits_margin(len(labeller.labels))
    settings = filled(settings, margin=suits and settings.init == "zeros")
    return replace(job, config=replace(job.config, training=settings))


def _joined(rows: Iterator[Batch], pool: Iterator[Batch]) -> Iterator[Batch]:
    """Every batch gets probabilities. If the rows have weights, a pool text gets their median."""
    weights = []
    for batch in rows:
        if batch.weights is not None:
            weights.append(batch.weights)
        hard = np.ones(len(batch.labels.flatten()), np.float32)
        yield batch if batch.probabilities is not None else replace(batch, probabilities=hard)
    median = np.median(np.concatenate(weights)) if weights else None
    for batch in pool:
        yield batch if median is None else replace(batch, weights=np.full(len(batch), median))


def _sample(batches: Texts, count: int, seed: int) -> list[Batch]:
    share = count / sum(map(len, batches))
    random = np.random.default_rng(seed)
    chosen = (batch.select(random.random(len(batch)) < share) for batch in batches)
    return list(filter(len, chosen))


def _texts(batches: Texts) -> list[str]:
    return [text for batch in batches for text in batch.texts.to_pylist()]
