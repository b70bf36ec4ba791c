"""The validation splits that trials are scored on, and the features that they share."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from fasttext_app.config import Config, Features
from fasttext_app.errors import UserError
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.stream import Stream
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Replay
from fasttext_app.records.ids import training_corpus
from fasttext_app.training.holdout import FOLDS, folds, hold_out
from fasttext_app.training.job import Job
from fasttext_app.training.run import Trainer
from fasttext_app.training.validated import Validation, held_apart, together

ENOUGH_EXAMPLES = 10_000  # Folds are added until they have validated on this many.
_CACHED_IDS = 2e8  # Features are kept between trials up to this many ids.


class Splits:
    """A corpus's folds under one choice of features. Each is weighed when it is first needed."""

    def __init__(self, corpus: Corpus, valid: Dataset | float | None, config: Config) -> None:
        self.corpus, self._config = corpus, config
        self._threads = thread_count(config.runtime.threads)
        self._ready: list[tuple[Trainer, Validation]] = []
        self.given, self._held = None, []
        if isinstance(valid, float):
            self._held = [hold_out(corpus, valid, config.training.seed)]
        elif valid is not None:
            self.given = Validation.of(valid, corpus, self._threads)
        else:
            count = math.ceil(FOLDS * ENOUGH_EXAMPLES / len(corpus))
            self._held = list(folds(corpus, config.training.seed, count))
            if not self._held:
                raise UserError("No label has enough different texts to hold one out. Add data.")

    @property
    def size(self) -> int:
        return sum(len(ids.values) for ids in self.corpus.parts) * (1 + max(1, len(self._held)))

    def __iter__(self) -> Iterator[tuple[Trainer, Validation]]:
        for number in range(max(1, len(self._held))):
            if number == len(self._ready):
                if self.given:
                    rest, validation = replace(self.corpus, parts=[*self.corpus.parts]), self.given
                else:
                    rest, validation = held_apart(self.corpus, self._held[number], self._threads)
                self._ready.append((Trainer(rest, Job(self._config)), validation))
            yield self._ready[number]


class SplitCache:
    """Holds the texts, and makes the splits for each choice of features only once."""

    def __init__(self, data: Dataset, valid: Dataset | float | None) -> None:
        self._data = Replay(data)
        self._valid = valid if valid is None or isinstance(valid, float) else Replay(valid)
        self._splits: dict[Features, Splits] = {}
        self.slowest = 0.0  # The seconds that making features has taken.

    def __contains__(self, config: Config) -> bool:
        return config.features in self._splits

    def __getitem__(self, config: Config) -> Splits:
        if config in self:
            return self._splits[config.features]
        while sum(own.size for own in self._splits.values()) > _CACHED_IDS:
            del self._splits[next(iter(self._splits))]
        started = time.monotonic()
        valid = self._valid.again() if isinstance(self._valid, Replay) else self._valid
        corpus = training_corpus(self._data.again(), config)
        splits = self._splits[corpus.encoder.settings] = Splits(corpus, valid, config)
        self.slowest = max(self.slowest, time.monotonic() - started)
        return splits

    def everything(self, config: Config) -> Corpus | Stream:
        """The training and the validation data together."""
        splits = self[config]
        if splits.given and isinstance(self._valid, Replay):
            return together(splits.corpus, splits.given, self._data, self._valid, Job(config))
        return splits.corpus
