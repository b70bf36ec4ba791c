"""`train`, `tune`, `prepare` and `check`. Each imports what it needs late."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from fasttext_app.api.arguments import is_path, optional_path, path_of
from fasttext_app.api.cards import (
    log_held_out,
    model_in,
    settings_of,
    with_agreement,
    with_label_origin,
)
from fasttext_app.api.inputs import Data, input_paths, source_of, texts_of, validation_or_share
from fasttext_app.api.keywords import CheckKeywords, PrepareKeywords, TrainKeywords, TuneKeywords
from fasttext_app.api.llm import LlmArguments
from fasttext_app.api.model import Model, model_of
from fasttext_app.api.teaching import LabelNames, TeacherArguments
from fasttext_app.config import Config
from fasttext_app.errors import UserError, checked, option, require
from fasttext_app.features.encoder import Encoder
from fasttext_app.frozen import frozen
from fasttext_app.io.options import ReadOptions
from fasttext_app.model.classifier import Classifier
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import MODEL, REPORT, TUNED_SETTINGS, check_outputs, readers_of
from fasttext_app.storage.permissions import EVERYONE, Readers
from fasttext_app.tasks.choice import implied_loss, task_of_loss
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.task import Task
from fasttext_app.tasks.tree import with_tree

if TYPE_CHECKING:
    from fasttext_app.training.callbacks import Observer
    from fasttext_app.training.job import TrainingJob
    from fasttext_app.tuning.check import DataCheck

log = logging.getLogger(__name__)


def train(
    data: Data = None,
    labels: Iterable[Any] | None = None,
    *,
    out: PathLike | None = None,
    valid: Data | float | None = None,
    teacher: PathLike | None = None,
    unlabelled: Data | None = None,
    label_names: LabelNames | None = None,
    llm: str | None = None,
    llm_model: str | None = None,
    llm_rows: int | None = None,
    llm_key_env: str | None = None,
    llm_out: PathLike | None = None,
    instructions: PathLike | None = None,
    reject: float | str | None = None,
    precision: float | Literal["float16", "float32"] | None = None,
    refit: bool = False,
    report: PathLike | None = None,
    init: Model | PathLike | None = None,
    verify: bool = True,
    checkpoint: PathLike | None = None,
    log_dir: PathLike | None = None,
    distributed: bool = False,
    config: Model | PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Unpack[TrainKeywords],
) -> Model:
    """Train a classifier, or with `loss="regression"` a model that gives a number.

    Args:
        data: Paths, a prepared folder, a table, or texts.
        labels: With texts, each one's label, list of labels or number. `[]` means no label.
        out: Also save the model here. The place is checked before any work is done.
        valid: Other data, or a share to hold out. It picks the best epoch and fits thresholds.
        teacher: A model to learn from: a name on the Hugging Face hub, a folder, or word vectors.
        unlabelled: Paths, a table or texts for the teacher to label.
        label_names: A file, a list, or a dictionary of labels and their descriptions. With these,
            or with a teacher that classifies, `data` may be left out. See `docs/guides/tickets.md`.
        llm: The address of an OpenAI-compatible chat server, to label some of `unlabelled`.
            See `docs/labelling.md`.
        llm_model: That server's name for the model.
        llm_rows: The most texts to ask it about. By default 1,000.
        llm_key_env: The name of the environment variable that holds its key.
        llm_out: Save its answers in this file, to review.
        instructions: A file with a rubric for it.
        reject: Give no label to about this share of texts, such as 0.05 or "5%": those least like
            the training data. Rows of `valid` that have no label fit such a rule too.
        precision: Store this as `predict`'s default precision. "float16" or "float32" is instead
            the setting of that name.
        refit: After validation, train again on all the data.
        report: Write an HTML page here about the validation data.
        init: A model to start from, or its path or URL.
        verify: Check the whole of that model for damage first.
        checkpoint: A folder to save the run in. The same call carries on from it.
        log_dir: A folder for TensorBoard's curves.
        distributed: Every rank of a `torchrun` job makes this call.
        config: A TOML file of settings, the name of a recipe, or a model whose settings to use.
        progress: Is called several times a second.
        settings: See `docs/settings.md` and `docs/data.md`. They override `config`.

    Example:
        >>> model = train("tickets.csv", valid=0.1, label_column="queue")
    """
    from fasttext_app.training.calibration.rejection import Aims
    from fasttext_app.training.job import TrainingJob
    from fasttext_app.training.train import train_model

    keywords: dict[str, Any] = dict(settings)
    if init in ("zeros", "uniform"):  # The setting of that name.
        keywords["init"] = init
        init = None
    if precision in ("float16", "float32"):  # Likewise.
        keywords["precision"] = precision
        precision = None
    start = model_of("init", init, verify=verify)
    teaching = TeacherArguments(teacher, unlabelled, label_names)
    llm_out = optional_path("llm_out", llm_out)
    instructions = optional_path("instructions", instructions)
    asking = LlmArguments(llm, llm_model, llm_rows, llm_key_env, llm_out, instructions)
    inputs = input_paths(data, labels, keywords, valid) + teaching.paths()
    out = optional_path("out", out)
    report = optional_path("report", report)
    checkpoint = optional_path("checkpoint", checkpoint)
    log_dir = optional_path("log_dir", log_dir)

    check_outputs([out, report, llm_out], [*inputs, config, teacher, instructions])
    if start:
        start._check_output(report)  # A model may be trained further in place, as `out`.
    MODEL.check(out)
    REPORT.check(report)
    _check_apart(out, checkpoint, log_dir)
    if valid is None and (refit or report):
        raise UserError(
            f"{option('report')} and {option('refit')} need {option('valid')}: a file, or a share "
            "such as 0.1."
        )
    if distributed and (teacher or llm):
        named = option("teacher") if teacher else option("llm")
        raise UserError(f"A teacher works in one process. Leave out {named}, or torchrun.")
    asking.check(teaching, reports_on_share=bool(report) and isinstance(valid, Real))

    earlier = _Precedent.of_model(start._classifier) if start else _Precedent.of_data(data, labels)
    template = model_in(config)
    reading, chosen = earlier.options(keywords, template or config)
    aims = Aims.of(reject, precision, start._classifier.calibration if start else None)
    if template and reading.task.calibrates and chosen.runtime.calibrate is not False:
        aims = aims.like(template._classifier.rejection)
    if aims.are_given:
        chosen = _calibrating(chosen, reading.task)
    reading = replace(reading, has_other_data=not isinstance(valid, Real | None))
    others = {option("init"): start, option("teacher"): teacher, option("llm"): llm}
    for name, given in (others | {"torchrun": distributed}).items():
        if reading.task.has_levels and given:
            raise UserError(f"A tree of labels cannot be trained with {name}. Leave that out.")
    source = None if data is None and (teacher or llm) else source_of(data, labels, reading)
    validation = validation_or_share(valid, reading)
    readers = readers_of(inputs) & earlier.readers
    job = TrainingJob(chosen, _observer(progress), readers=readers, aims=aims)
    if start:
        from fasttext_app.training.warm_start import WarmStart

        warm_start = WarmStart(start._classifier, earlier.origin)
        job = replace(job, config=warm_start.configured(chosen), initializer=warm_start)
    with _started(job, checkpoint, log_dir, distributed) as job:
        source, validation, job = asking.applied(source, validation, job, reading, teaching)
        classifier = train_model(source, validation, job, report, refit, reading.task)
        is_main_process = job.group.is_main_process
    classifier = with_agreement(classifier, job, reading, valid)
    aims.check_met(classifier)
    classifier = with_label_origin(classifier, reading, start._classifier if start else None)
    model = Model(replace(classifier, readers=readers))
    log_held_out(model)
    if out and is_main_process:
        model.save(out)
        log.info(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
    return model


def tune(
    data: Data = None,
    labels: Iterable[Any] | None = None,
    *,
    out: PathLike | None = None,
    seconds: float = 60,
    config_out: PathLike | None = None,
    teacher: PathLike | None = None,
    unlabelled: Data | None = None,
    label_names: LabelNames | None = None,
    valid: Data | float | None = None,
    config: Model | PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Unpack[TuneKeywords],
) -> Model:
    """Search for settings, then train with the best on all the data.

    Args:
        seconds: The time for the search and the final training together, after a teacher's work.
        config_out: Write the winning settings to this TOML file. By default `out` as `.toml`.
        valid: Other data, or a share to hold out. By default, folds.
        settings: These stay fixed. The other arguments are those of `train`.

    Example:
        >>> model = tune("tickets.csv", seconds=300, config_out="best.toml")
    """
    from fasttext_app.engines.choice import check_runtime
    from fasttext_app.training.job import TrainingJob
    from fasttext_app.tuning.tune import tune_classifier

    require("optuna", "Tuning", extra="tune")
    if not 0 < checked("seconds", seconds, Real, "a number") < math.inf:
        raise UserError(f"seconds must be above 0, not {seconds!r}.")
    teaching = TeacherArguments(teacher, unlabelled, label_names)
    inputs = input_paths(data, labels, settings, valid) + teaching.paths()
    out = optional_path("out", out)
    config_out = optional_path("config_out", config_out)
    if out and out.name and not config_out:
        config_out = out.with_suffix(".toml")

    check_outputs([out, config_out], [*inputs, config, teacher])
    MODEL.check(out)
    TUNED_SETTINGS.check(config_out)

    reading, chosen = _Precedent.of_data(data, labels).options(settings, config)
    if reading.task.has_levels:
        raise UserError(
            "tune does not learn a tree of labels. Tune on its lowest level alone, and give the "
            f"settings to train with {option('config')}."
        )
    source = None if data is None and teacher else source_of(data, labels, reading)
    validation = validation_or_share(valid, reading)
    check_runtime(chosen.runtime, chosen.training)
    readers = readers_of(inputs)
    job = TrainingJob(chosen, _observer(progress), readers=readers)
    source, validation, job = teaching.applied(source, validation, job, reading)
    classifier = tune_classifier(source, validation, job, seconds, config_out)
    classifier = with_agreement(classifier, job, reading, valid)
    classifier = with_label_origin(classifier, reading)
    model = Model(replace(classifier, readers=readers))
    log_held_out(model)
    if out:
        model.save(out)
        log.info(f"Wrote {out} and {config_out}.")
    return model


def prepare(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    out: PathLike,
    like: Model | PathLike | None = None,
    init: Model | PathLike | None = None,
    shards: int | None = None,
    config: Model | PathLike | None = None,
    **settings: Unpack[PrepareKeywords],
) -> None:
    """Write labelled text as shuffled TFRecord shards of ids.

    Args:
        out: The folder to write.
        like: A prepared folder or a model whose features to reuse, as a test split must.
        init: A model to train on from. Its settings are reused, but the words are the data's own.
        shards: How many to write. The other arguments are those of `train`.

    Example:
        >>> prepare("train.csv", out="train/")
        >>> prepare("test.csv", out="test/", like="train/")
    """
    from fasttext_app.data.prepare import prepare_folder
    from fasttext_app.data.prepared import is_prepared
    from fasttext_app.data.sources import check_features

    folder = path_of("out", out)
    checked("shards", shards, Integral | None, "a whole number")
    if like and init:
        raise UserError(f"Give {option('like')} or {option('init')}, not both.")
    other = path_of("like", like) if is_path(like) else None
    if other and other.resolve() == folder.resolve():
        raise UserError(f"{out} is also the folder to be like, and would be lost. Name another.")

    if other and is_prepared(other):
        earlier = _Precedent.of_folder(other)
    elif model := model_of("like", like) or model_of("init", init):
        earlier = _Precedent.of_model(model._classifier)
    else:
        earlier = _Precedent()
    reading, chosen = earlier.options(settings, config)
    if reading.weight_column is not None:
        raise UserError("A prepared folder holds no example weights. Train on the raw data.")
    if earlier.encoder:
        check_features(chosen, earlier.encoder, earlier.origin)
    names = None
    if like:  # Its labels are of no use for another kind of target.
        names = list(earlier.labels) if reading.task.targets is earlier.task.targets else []
    source = source_of(data, labels, reading)
    readers = readers_of(input_paths(data, labels, settings)) & earlier.readers
    prepare_folder(source, folder, earlier.encoder, names, shards, chosen, reading, readers)


def check(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    test: Data | None = None,
    top: int = 10,
    config: Model | PathLike | None = None,
    **settings: Unpack[CheckKeywords],
) -> "DataCheck":
    """Find a data set's balance, duplicates, conflicts and likely wrong labels.

    Args:
        test: Paths, a table or texts to look for in the data.
        top: How many of each finding to list. The other arguments are those of `train`.

    Example:
        >>> for row in check("tickets.csv").suspects:
        ...     print(row.line, row.labels, row.suggested)
    """
    from fasttext_app.data.prepared import PreparedFolder
    from fasttext_app.tuning.check import check_data

    checked("top", top, Integral, "a whole number")
    reading, chosen = _Precedent().options(settings, config)
    reading = replace(reading, warn_only=True)  # Finding faults is this job's purpose.
    reading.task.require_labels(
        "check looks for wrong labels, and a regression has none. Leave out loss."
    )
    source = source_of(data, labels, reading)
    if isinstance(source, PreparedFolder):
        raise UserError(
            f"{source.path} is a prepared folder, which has no texts. Give the raw data."
        )
    others = None if test is None else texts_of(test, reading, "test")
    return check_data(source, others, chosen, top)


@frozen
class _Precedent:
    """What an earlier model or prepared folder settles about a job. By default, nothing."""

    origin: str = ""
    encoder: Encoder | None = None
    labels: Sequence[str] = ()
    text_columns: Sequence[str] = ()
    task: Task = SINGLE_LABEL
    readers: Readers = EVERYONE
    label_columns: Sequence[str] = ()

    @classmethod
    def of_model(cls, model: Classifier) -> "_Precedent":
        parts = model.encoder, model.labels, model.text_columns
        label_columns = model.card.label_columns if model.card else ()
        return cls(model.origin, *parts, model.task, model.readers, label_columns)

    @classmethod
    def of_folder(cls, path: Path) -> "_Precedent":
        from fasttext_app.data.prepared import read_manifest

        folder = read_manifest(path)
        parts = folder.encoder, folder.label_names, folder.text_columns
        label_columns = folder.label_origins[0].names if folder.label_origins else ()
        return cls(str(path), *parts, folder.task, readers_of([path]), label_columns)

    @classmethod
    def of_data(cls, data: Data, labels: Any) -> "_Precedent":
        """A folder that was prepared for a regression or a tree needs no option to say so.

        Raw validation data is then read by the folder's columns.
        """
        from fasttext_app.data.prepared import is_prepared

        paths = input_paths(data, labels, {})
        is_folder = bool(paths) and os.path.isdir(paths[0])  # noqa: PTH112
        return cls.of_folder(Path(paths[0])) if is_folder and is_prepared(Path(paths[0])) else cls()

    def options(
        self, keywords: Mapping[str, Any], config: Model | PathLike | None
    ) -> tuple[ReadOptions, Config]:
        """A call's keywords, as how to read and how to train."""
        settings = dict(keywords)
        reading = ReadOptions.take_from(settings)
        if model := model_in(config):
            chosen = Config.load(**settings_of(model, settings))
        else:
            chosen = Config.load(cast(PathLike | None, config), **settings)
        if chosen.training.loss is None and implied_loss(self.task):
            chosen = chosen.changed(loss=implied_loss(self.task))
        task = task_of_loss(chosen.training.loss)
        if self.task.has_levels and task.targets is self.task.targets:
            task = self.task
        is_open = not (self.encoder or reading.text_column)  # Nothing has settled the columns.
        reading = replace(
            reading,
            model_columns=self.text_columns,
            model_fields=self.encoder.fields if self.encoder else None,
            finds_title=is_open and chosen.features.separates_fields,
            model_labels=frozenset(self.labels),
            model_label_columns=self.label_columns,
            task=with_tree(task, reading.tree_separator, reading.parent_column),
        )
        return reading, chosen


def _calibrating(config: Config, task: Task) -> Config:
    """For a run that must fit a rule for rejecting texts."""
    flags = f"{option('reject')} and {option('precision')}"
    task.require_labels(f"A regression gives every text a value. Leave out {flags}.")
    if config.runtime.calibrate is False:
        raise UserError(f"{flags} need calibration. Leave out {option(calibrate=False)}.")
    return config.changed(calibrate=True)


def _observer(progress: Any) -> "Observer | None":
    return checked("progress", progress or None, Callable | None, "a function")


def _check_apart(out: Path | None, *folders: Path | None) -> None:
    """Refuse a model that would be written over a run's folder or its checkpoint."""
    from fasttext_app.training.checkpoint import FILE

    for folder in filter(None, folders):
        if out and out.resolve() in (folder.resolve(), (folder / FILE).resolve()):
            raise UserError(
                f"{out} is also where {folder} keeps its files. Name another {option('out')}."
            )


@contextmanager
def _started(
    job: "TrainingJob", checkpoint: Path | None, log_dir: Path | None, distributed: bool
) -> "Iterator[TrainingJob]":
    """The job with its process group, its checkpoint and its TensorBoard log."""
    from fasttext_app.engines.choice import check_runtime
    from fasttext_app.training.callbacks import TensorBoardLogger
    from fasttext_app.training.checkpoint import file_in
    from fasttext_app.training.distributed import joined

    check_runtime(job.config.runtime, job.config.training)
    if not checkpoint and job.config.runtime.checkpoint_seconds is not None:
        raise UserError(
            f"{option('checkpoint_seconds')} needs {option('checkpoint')}, the folder to save in."
        )
    with ExitStack() as stack:
        if distributed:
            group, config = stack.enter_context(joined(job.config))
            job = replace(job, config=config, group=group)
        if checkpoint:
            job = job.saving_to(file_in(checkpoint))
        if log_dir and job.group.is_main_process:
            logger = stack.enter_context(closing(TensorBoardLogger(log_dir, job.readers)))
            job = replace(job, tensorboard=logger)
        yield job
