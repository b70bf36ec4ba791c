"""All that a run is given besides its data."""

from collections.abc import Iterable
from dataclasses import field, replace
from pathlib import Path
from typing import Protocol

from fasttext_app.config import Config
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource
from fasttext_app.engines.choice import check_runtime
from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.native.memory import room_for_data
from fasttext_app.native.threads import thread_count
from fasttext_app.storage.permissions import EVERYONE, Readers
from fasttext_app.training.calibration.rejection import NO_AIMS, Aims
from fasttext_app.training.callbacks import Observer, Progress, TensorBoardLogger
from fasttext_app.training.checkpoint import Checkpoint, RunRecord, read_record
from fasttext_app.training.distributed import ProcessGroup
from fasttext_app.training.initialization import Initializer
from fasttext_app.training.word_vectors import WordVectors, with_words


class Teaching(Protocol):
    """A teacher and what it is given. `teaching/teach.py` has the one kind."""

    @property
    def has_pool(self) -> bool:
        """Whether some of the student's examples have the teacher's labels."""
        ...

    @property
    def may_know_rows(self) -> bool:
        """Whether the teacher is a classifier, which may have been trained on the data's rows."""
        ...

    def teach(
        self, rows: EncodedDataset, valid: Iterable[Batch] | None, job: "TrainingJob"
    ) -> "tuple[Iterable[Batch], TrainingJob]":
        """The student's examples and job. `rows` has its texts, and `valid` is only scored."""
        ...

    def for_folds(self) -> "Teaching":
        """The same with less work, for models that are only measured."""
        ...


@frozen
class TrainingJob:
    config: Config
    progress: Observer | None = None
    initializer: Initializer = field(default_factory=Initializer)
    group: ProcessGroup = field(default_factory=ProcessGroup)
    checkpoint: Checkpoint | None = None
    tensorboard: TensorBoardLogger | None = None
    teaching: Teaching | None = None
    teacher_name: str | None = None  # A student's job has this too.
    word_vectors: WordVectors | None = None
    teacher_labelled: bool = False  # The data has only a teacher's labels, so folds prove nothing.
    readers: Readers = EVERYONE  # Who may read what the run writes.
    last_epoch: int | None = None  # End there, with the learning rates of the whole schedule.
    dual_share: float | None = None  # Blend the solvers so, whatever held-out examples say.
    aims: Aims = NO_AIMS  # For the rule that rejects texts.
    quiet: bool = False
    # The data is part of a set in which rows with no label are strays, whatever their share here.
    none_is_stray: bool = False
    validates_on_model_labels: bool = False  # The held-out rows have a language model's labels.

    @property
    def threads(self) -> int:
        return thread_count(self.config.runtime.threads)

    @property
    def budget(self) -> int:
        """The bytes that data may take."""
        return room_for_data(self.config.runtime.memory)

    @property
    def has_pool(self) -> bool:
        """Whether the model learns from texts that a teacher labelled."""
        return self.teacher_labelled or bool(self.teaching and self.teaching.has_pool)

    @property
    def saved(self) -> RunRecord | None:
        """The run that this one resumes."""
        return self.checkpoint.saved if self.checkpoint else None

    @property
    def settings(self) -> Config:
        """`config`, with what a resumed run's defaults chose."""
        return self.saved.restore_settings(self.config) if self.saved else self.config

    def score_name(self, metric: str) -> str:
        """What a message calls a score on the held-out rows."""
        return (
            f"agreement with the language model ({metric})"
            if self.validates_on_model_labels
            else metric
        )

    def lacks(self, step: str) -> bool:
        """Whether it resumes a run that began before training had this step."""
        return bool(self.saved and step in self.saved.lacks)

    def saving_to(self, path: Path) -> "TrainingJob":
        runtime = self.config.runtime
        saved = self.group.broadcast(lambda: read_record(path))
        job = replace(
            self, checkpoint=Checkpoint(path, runtime.checkpoint_seconds, saved, self.readers)
        )
        if saved and not (runtime.engine or runtime.device):  # It may need torch.
            check_runtime(runtime, job.settings.training)
        return job

    def in_background(self) -> "TrainingJob":
        """For a model besides the run's own: on this process alone, with no output."""
        return replace(
            self, progress=None, group=ProcessGroup(), checkpoint=None, tensorboard=None, quiet=True
        )

    def uncalibrated(self) -> "TrainingJob":
        runtime = replace(self.config.runtime, calibrate=False)
        return replace(self, config=replace(self.config, runtime=runtime))

    def solved_by(self, solver: str) -> "TrainingJob":
        training = replace(self.config.training, solver=solver)
        return replace(self, config=replace(self.config, training=training))

    def read(self, data: DataSource) -> EncodedDataset:
        if self.teaching:  # A checkpoint holds the student's features, not these rows'.
            return self.initializer.read(data, self.config, self.budget // 3)
        if self.word_vectors:  # Their components take about twice the room of a short text's ids.
            words = self.word_vectors.words
            dataset = self.initializer.read(data, self.settings, self.budget // 3, words)
            return with_words(dataset, self.word_vectors)
        if self.group.size == 1:
            return self.initializer.read(data, self.settings, self.budget)
        if not isinstance(data, PreparedFolder):
            raise UserError(
                "Several ranks train on a prepared folder. Run `fasttext-app prepare` first, "
                "without torchrun, and give its folder."
            )
        return self.initializer.read(data, self.settings, 0)  # A rank loads only its share, later.

    def observe(self, progress: Progress) -> None:
        if self.tensorboard:
            self.tensorboard.observe(progress)
        if self.progress:
            self.progress(progress)
