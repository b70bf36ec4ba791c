"""All that a run is given besides its data."""

from dataclasses import dataclass, field

from fasttext_app.config import Config
from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.stream import Stream
from fasttext_app.native.memory import room_for_data
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Prepared
from fasttext_app.training.checkpoint import Checkpoint
from fasttext_app.training.curves import Curves
from fasttext_app.training.loop import Observer, Progress
from fasttext_app.training.start import Start
from fasttext_app.training.team import Team


@dataclass(frozen=True)
class Job:
    config: Config
    progress: Observer | None = None
    start: Start = field(default_factory=Start)
    team: Team = field(default_factory=Team)
    checkpoint: Checkpoint | None = None
    curves: Curves | None = None
    quiet: bool = False

    @property
    def threads(self) -> int:
        return thread_count(self.config.runtime.threads)

    @property
    def room(self) -> int:
        """The bytes that data may take."""
        return room_for_data(self.config.runtime.memory)

    def read(self, data: Dataset) -> Corpus | Stream:
        if self.team.size == 1:
            return self.start.read(data, self.config, self.room)
        if not isinstance(data, Prepared):
            raise UserError(
                "Several ranks train on a prepared folder. Run `fasttext-app prepare` first, "
                "without torchrun, and give its folder."
            )
        return self.start.read(data, self.config, 0)  # Each rank loads only its own share, later.

    def observe(self, progress: Progress) -> None:
        if self.curves:
            self.curves.observe(progress)
        if self.progress:
            self.progress(progress)
