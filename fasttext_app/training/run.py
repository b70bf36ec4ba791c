"""One training run, from a corpus's ids to a model."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasttext_app.config import Config, Runtime, Training, show
from fasttext_app.engines.choice import choose_runtime, proven, start_engine
from fasttext_app.engines.interface import State
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.weights import Weigher
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import thread_count
from fasttext_app.training import defaults
from fasttext_app.training.finish import finish
from fasttext_app.training.loop import Observer, run_epochs
from fasttext_app.training.start import initial_state, make_examples, make_weigher

log = logging.getLogger(__name__)

_CHUNK_WORK = 2e8  # Multiplications a thread between checks for Ctrl-C: about a tenth of a second.
_STEP_WORK = 16  # What fetching a row or turning a score into a probability costs besides.
_FUSED_CHUNK = 256  # Steps. It is a whole number of graphs, so none is padded.

Start = Callable[[Corpus, Weigher, Training], State]
Judge = Callable[[Classifier, int], float]  # Scores the model after an epoch. Higher is better.


class Trained(NamedTuple):
    model: Classifier  # As it was trained: `finish` makes it fit to store.
    epochs: int  # That it has had.


class Trainer:
    """A corpus, weighed once, to train on any number of times. It uses up the corpus's ids."""

    def __init__(self, corpus: Corpus, config: Config, quiet: bool = False) -> None:
        self._corpus, self._quiet = corpus, quiet
        self._threads = thread_count(config.runtime.threads)
        settings = defaults.for_data(config.training, corpus)
        self._weigher = make_weigher(corpus, config.bags, settings)
        self._examples = make_examples(corpus, self._weigher, settings, self._threads)

    def train(
        self,
        config: Config,
        observe: Observer | None = None,
        start: Start = initial_state,
        judge: Judge | None = None,
        last_epoch: int | None = None,
    ) -> Trained:
        """With a `judge`, stop when its scores have stopped rising, and keep the best epoch."""
        corpus, weigher, examples = self._corpus, self._weigher, self._examples
        settings = defaults.for_data(config.training, corpus)
        state = start(corpus, weigher, settings)
        label_counts = np.bincount(corpus.labels.values, minlength=len(state.bias))
        asked = {"hs": len(state.bias).bit_length(), "ns": settings.negatives + 1}
        outputs = asked.get(str(settings.loss), len(state.bias))  # The output rows of a step.
        epoch_work = sum(
            (len(bags.values) + len(examples) * outputs) * (table.shape[1] + _STEP_WORK)
            for bags, table in zip(examples.bags, state.tables, strict=True)
        )
        assert settings.epochs
        runtime = choose_runtime(config.runtime, settings, epoch_work * settings.epochs)
        settings = defaults.for_engine(settings, runtime.engine, len(examples))
        runtime = proven(runtime, settings, state)
        assert runtime.threads and settings.batch_size
        self._announce(settings, runtime)
        engine = start_engine(runtime, settings, state)

        def model_of(now: State) -> Classifier:
            facts = corpus.encoder, weigher, corpus.label_names, settings
            model = Classifier(*facts, now.tables, now.output, now.bias, label_counts=label_counts)
            return model.rescaled(defaults.score_scale(settings, len(now.bias)), 0.0)

        batches = _CHUNK_WORK * runtime.threads * len(examples) / epoch_work / settings.batch_size
        steps = _FUSED_CHUNK if runtime.engine == "triton" else max(int(batches), runtime.threads)
        best, best_score, last_gain = None, -1.0, 0
        for epoch in run_epochs(engine, examples, settings, steps * settings.batch_size, observe):
            if judge and (score := judge(model_of(state := engine.state()), epoch)) >= best_score:
                last_gain = epoch if score > best_score else last_gain
                own = state if epoch == settings.epochs else copy.deepcopy(state)
                best, best_score = Trained(model_of(own), epoch), score
            if epoch == last_epoch or (judge and epoch - last_gain >= settings.patience):
                break
        return best or Trained(model_of(engine.state()), epoch)

    def finished(self, model: Classifier) -> Classifier:
        """The model to keep. After this the trainer is spent."""
        self._examples = replace(self._examples, bags=())
        return finish(model, self._corpus.frequencies, self._threads)

    def _announce(self, settings: Training, runtime: Runtime) -> None:
        if self._quiet:
            return
        corpus, features = self._corpus, self._corpus.encoder.settings
        log.info(
            f"{len(corpus):,} examples, {len(corpus.label_names):,} labels, "
            f"{len(self._weigher.row_ids):,} table rows. dim {settings.dim}, {settings.loss}"
            f"{' with a margin' * bool(settings.margin)}, {settings.epochs} epochs from lr "
            f"{settings.lr:.3g}, word n-grams {features.word_ngrams}, "
            f"character n-grams {show(features.char_ngrams)}."
        )
        log.info(
            f"Training on {runtime.device} with the {runtime.engine} engine, "
            f"{runtime.threads} thread{'s' * (runtime.threads != 1)}."
        )


def train_classifier(
    corpus: Corpus,
    config: Config,
    observe: Observer | None,
    start: Start = initial_state,
    last_epoch: int | None = None,
) -> Classifier:
    """Uses up the corpus's ids. `start` makes the untrained model."""
    trainer = Trainer(corpus, config)
    return trainer.finished(trainer.train(config, observe, start, last_epoch=last_epoch).model)
