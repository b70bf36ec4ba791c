"""`train`, `tune`, `prepare` and `check`. Each imports what it needs late."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from fasttext_app.api.arguments import (
    Data,
    input_paths,
    optional_model,
    optional_path,
    path_of,
    source_of,
    texts_of,
    validation_of,
)
from fasttext_app.api.keywords import CheckKeywords, PrepareKeywords, TrainKeywords, TuneKeywords
from fasttext_app.api.model import Model
from fasttext_app.api.teaching import LabelNames, taught, teaching_paths
from fasttext_app.config import Config
from fasttext_app.errors import UserError, checked, option, require
from fasttext_app.io.options import ReadOptions
from fasttext_app.model.loading import load_classifier
from fasttext_app.storage.downloads import shown
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import REPORT, TUNED_SETTINGS, check_outputs, readers_of
from fasttext_app.tasks.choice import default_task, implied_loss, task_of_loss
from fasttext_app.tasks.classification import SINGLE_LABEL
from fasttext_app.tasks.task import Task

if TYPE_CHECKING:
    from fasttext_app.data.sources import DataSource
    from fasttext_app.training.callbacks import Observer
    from fasttext_app.training.job import TrainingJob
    from fasttext_app.tuning.check import DataCheck


def train(
    data: Data = None,
    labels: Iterable[Any] | None = None,
    *,
    valid: Data | float | None = None,
    teacher: PathLike | None = None,
    unlabelled: Data | None = None,
    label_names: LabelNames | None = None,
    refit: bool = False,
    report: PathLike | None = None,
    init: PathLike | None = None,
    verify: bool = True,
    checkpoint: PathLike | None = None,
    log_dir: PathLike | None = None,
    distributed: bool = False,
    config: PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Unpack[TrainKeywords],
) -> Model:
    """Train a classifier, or with `loss="regression"` a model that gives a number.

    Args:
        data: Paths, a prepared folder, a table, or texts.
        labels: With texts, each one's label, list of labels or number. `[]` means no label.
        valid: Other data, or a share to hold out. It picks the best epoch and fits thresholds.
        teacher: A model to learn from: a name on the Hugging Face hub, a folder, or word vectors.
        unlabelled: Paths, a table or texts for the teacher to label.
        label_names: A file, a list, or a dictionary of labels and their descriptions. With these,
            or with a teacher that classifies, `data` may be left out. See `docs/teachers.md`.
        refit: After validation, train again on all the data.
        report: Write an HTML page here about the validation data.
        init: The path or URL of a model to start from.
        verify: Check the whole of that model for damage first.
        checkpoint: A folder to save the run in. The same call carries on from it.
        log_dir: A folder for TensorBoard's curves.
        distributed: Every rank of a `torchrun` job makes this call.
        config: A TOML file of settings, or the name of a recipe.
        progress: Is called several times a second.
        settings: See `docs/settings.md` and `docs/data.md`. They override `config`.

    Example:
        >>> model = train("tickets.csv", valid=0.1, label_column="queue")
    """
    from fasttext_app.training.job import TrainingJob
    from fasttext_app.training.train import train_model

    keywords: dict[str, Any] = dict(settings)
    if init in ("zeros", "uniform"):  # The setting of that name.
        keywords["init"], init = init, None
    start, page = optional_model("init", init), optional_path("report", report)
    inputs = input_paths(data, labels, keywords, valid, start) + teaching_paths(
        teacher, unlabelled, label_names
    )
    check_outputs([page], [*inputs, config, teacher])
    REPORT.check(page)
    earlier = load_classifier(start, verify) if start else None
    known = (earlier.text_columns, earlier.labels, earlier.task) if earlier else ()
    reading, chosen = _options(keywords, config, *known or ((), (), _task_of_folder(data, labels)))
    source = None if data is None and teacher else source_of(data, labels, reading)
    validation = _validation(valid, reading)
    if validation is None and (refit or report):
        raise UserError(
            f"{option('report')} and {option('refit')} need {option('valid')}: a file, or a share "
            "such as 0.1."
        )
    observer = checked("progress", progress or None, Callable | None, "a function")
    readers = readers_of(inputs)
    job = TrainingJob(chosen, observer, readers=readers)
    if earlier:
        from fasttext_app.training.warm_start import WarmStart

        warm_start = WarmStart(earlier, earlier.origin)
        job = replace(job, config=warm_start.configured(chosen), initializer=warm_start)
    if distributed and teacher:
        raise UserError(
            f"A teacher works in one process. Leave out {option('teacher')}, or torchrun."
        )
    folders = optional_path("checkpoint", checkpoint), optional_path("log_dir", log_dir)
    with _started(job, *folders, distributed) as job:
        source, validation, job = taught(
            source, validation, job, teacher, unlabelled, label_names, reading
        )
        model = train_model(source, validation, job, page, refit)
    return Model(replace(model, readers=readers))


def tune(
    data: Data = None,
    labels: Iterable[Any] | None = None,
    *,
    seconds: float = 60,
    config_out: PathLike | None = None,
    teacher: PathLike | None = None,
    unlabelled: Data | None = None,
    label_names: LabelNames | None = None,
    valid: Data | float | None = None,
    config: PathLike | None = None,
    progress: "Observer | None" = None,
    **settings: Unpack[TuneKeywords],
) -> Model:
    """Search for settings, then train with the best on all the data.

    Args:
        seconds: The time for the search and the final training together, after a teacher's work.
        config_out: Write the winning settings to this TOML file.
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
    winner = optional_path("config_out", config_out)
    inputs = input_paths(data, labels, settings, valid) + teaching_paths(
        teacher, unlabelled, label_names
    )
    check_outputs([winner], [*inputs, config, teacher])
    TUNED_SETTINGS.check(winner)
    reading, chosen = _options(settings, config, task=_task_of_folder(data, labels))
    source = None if data is None and teacher else source_of(data, labels, reading)
    validation = _validation(valid, reading)
    check_runtime(chosen.runtime, chosen.training)
    readers = readers_of(inputs)
    job = TrainingJob(chosen, progress or None, readers=readers)
    source, validation, job = taught(
        source, validation, job, teacher, unlabelled, label_names, reading
    )
    model = tune_classifier(source, validation, job, seconds, winner)
    return Model(replace(model, readers=readers))


def prepare(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    out: PathLike,
    like: PathLike | None = None,
    init: PathLike | None = None,
    shards: int | None = None,
    config: PathLike | None = None,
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
    from fasttext_app.data.prepared import is_prepared, read_manifest
    from fasttext_app.data.sources import check_features

    folder = path_of("out", out)
    like, init = optional_model("like", like), optional_model("init", init)
    checked("shards", shards, Integral | None, "a whole number")
    if like and init:
        raise UserError(f"Give {option('like')} or {option('init')}, not both.")
    if like and Path(like).resolve() == folder.resolve():
        raise UserError(f"{out} is also the folder to be like, and would be lost. Name another.")
    encoder, names, columns = None, [], tuple[str, ...]()
    task: Task = SINGLE_LABEL
    if like and is_prepared(Path(like)):
        other = read_manifest(Path(like))
        encoder, names, columns = other.encoder, other.label_names, other.text_columns
        task = default_task(other.targets)
    elif origin := like or init:
        model = load_classifier(origin)
        encoder, names, columns = model.encoder, model.labels, model.text_columns
        task = model.task
    reading, chosen = _options(settings, config, columns, names, task)
    if reading.task.targets is not task.targets:  # The other's labels are of no use.
        names = []
    if reading.weight_column is not None:
        raise UserError("A prepared folder holds no example weights. Train on the raw data.")
    if encoder:
        check_features(chosen, encoder, shown(like or init or ""))
    source = source_of(data, labels, reading)
    readers = readers_of(input_paths(data, labels, settings, like, init))
    prepare_folder(source, folder, encoder, names if like else None, shards, chosen, readers)


def check(
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    test: Data | None = None,
    top: int = 10,
    config: PathLike | None = None,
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

    reading, chosen = _options(settings, config)
    reading = replace(reading, warn_only=True)  # Finding faults is this job's purpose.
    reading.task.require_labels(
        "check looks for wrong labels, and a regression has none. Leave out loss."
    )
    if isinstance(source := source_of(data, labels, reading), PreparedFolder):
        raise UserError(
            f"{source.path} is a prepared folder, which has no texts. Give the raw data."
        )
    others = None if test is None else texts_of(test, reading, "test")
    return check_data(source, others, chosen, checked("top", top, Integral, "a whole number"))


def _options(
    keywords: Mapping[str, Any],
    config: PathLike | None,
    columns: Sequence[str] = (),
    labels: Sequence[str] = (),
    task: Task = SINGLE_LABEL,
) -> tuple[ReadOptions, Config]:
    """The last three describe an earlier model or folder. Its task is the default."""
    reading = ReadOptions.take_from(settings := dict(keywords))
    chosen = Config.load(config, **settings)
    if chosen.training.loss is None and implied_loss(task):
        chosen = chosen.changed(loss=implied_loss(task))
    reading = replace(reading, model_columns=columns, model_labels=frozenset(labels))
    return replace(reading, task=task_of_loss(chosen.training.loss)), chosen


def _task_of_folder(data: Data, labels: Any) -> Task:
    from fasttext_app.data.prepared import folder_task

    folders = filter(os.path.isdir, input_paths(data, labels, {})[:1])
    return next(map(folder_task, folders), SINGLE_LABEL)


def _validation(valid: Any, reading: ReadOptions) -> "DataSource | float | None":
    if not isinstance(valid, Real):
        return None if valid is None else validation_of(valid, reading)
    if not 0 < (share := float(valid)) < 1:
        raise UserError(f"valid must be a path or a share between 0 and 1, not {share:g}.")
    return share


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
            job = replace(
                job,
                tensorboard=stack.enter_context(closing(TensorBoardLogger(log_dir, job.readers))),
            )
        yield job
