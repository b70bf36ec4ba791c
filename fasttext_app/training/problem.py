"""A data set as a solver takes it, and the way from the solver's weights to a model."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Training
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.engines.interface import State
from fasttext_app.engines.scoring import in_training
from fasttext_app.errors import UserError, option
from fasttext_app.model.backend import NotFinite, pooled
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Head
from fasttext_app.native.memory import release_memory
from fasttext_app.tasks.losses import loss_named
from fasttext_app.training import defaults
from fasttext_app.training.checkpoint import INIT_SCALES, WEIGHT_VISITS
from fasttext_app.training.example_weights import averaging_one, in_copies
from fasttext_app.training.finalize import finalize
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.loader import Collator, DataLoader, make_loader
from fasttext_app.training.relevance import RowScales
from fasttext_app.training.word_vectors import VectorFeatures, ids_with_vectors

_SHORTLIST_SAMPLE = 1000  # The texts that a shortlist is tried on.


class Problem:
    """The settings, the table's rows and the weighted examples of one run."""

    def __init__(self, dataset: EncodedDataset, job: TrainingJob) -> None:
        release_memory(dataset.stats.ids)
        revisits = not job.lacks(WEIGHT_VISITS)
        dataset = in_copies(dataset) if revisits else averaging_one(dataset)
        # The examples are kept apart, for the loader to free as it weights them. If nothing else
        # holds the data set, its ids and the weighted ids are then never both whole in memory.
        self._segments = list(dataset.segments)
        self.dataset = replace(dataset, segments=(), texts=None)  # For its encoder and statistics.
        self._job = job
        self.settings = job.initializer.settings(job.settings, dataset)
        self.task = job.initializer.task(dataset.stats, self.settings)
        needed = self.task.for_data(dataset.stats.targets)
        needs_none = not (needed.min_labels or job.none_is_stray)
        if needs_none and not loss_named(self.settings.loss).multi_label:
            raise UserError(
                f"The {self.settings.loss} loss gives every text a label, so it cannot learn from "
                f"the {dataset.stats.targets.label_free:,} examples that have none. Pass "
                f"{option(loss='ova')}, or remove those rows."
            )
        self.label_counts = job.initializer.label_counts(dataset.stats)
        row_ids = _row_ids(dataset, self.settings, job)
        self.tfidf = job.initializer.tfidf(dataset, job.settings.bags, row_ids)
        self._vectors = None
        if job.word_vectors:
            self._vectors = VectorFeatures(dataset, self.tfidf, job.word_vectors)
        row_scales = RowScales if job.lacks(INIT_SCALES) else job.initializer.row_scales
        self._scales = row_scales(dataset, self.tfidf, self.settings)
        self.collate = Collator(
            self.tfidf, dataset.stats, self.settings, self._scales, self._vectors, revisits
        )
        self._shortlist_sample = None
        has_many_labels = defaults.suits_shortlist(self.settings, len(dataset.label_names))
        if has_many_labels and job.config.runtime.shortlist:
            self._shortlist_sample = dataset.sample(_SHORTLIST_SAMPLE).ids

    @cached_property
    def loader(self) -> DataLoader:
        """This rank's weighted examples. A solver leaves them as they are."""
        job = self._job
        repeats = self.settings.epochs != 1
        return make_loader(
            self.dataset, self._segments, self.collate, job.group, job.budget, job.threads, repeats
        )

    def first_weights(self, settings: Training) -> State:
        """New starting weights. They depend on the scales that `loader` fits, so get that first."""
        release_memory(self.dataset.stats.ids)
        weights = self._job.initializer.weights(self.dataset, self.tfidf, settings)
        self._scales.divide(weights)
        return self._vectors.extended(weights) if self._vectors else weights

    def engine_settings(self, settings: Training) -> Training:
        if self._job.lacks(INIT_SCALES):
            return settings
        return self._job.initializer.engine_settings(self.dataset, settings)

    def model(self, weights: State, settings: Training, in_place: bool = False) -> Classifier:
        """The model that these weights make. With `in_place` they cannot be trained further."""
        weights = self._scales.multiplied(weights, in_place=in_place)
        if self._vectors:
            weights = self._vectors.folded(weights)
        model = self._classifier(weights, settings)
        if self._shortlist_sample is not None:
            with suppress(NotFinite):  # Validating or storing the model reports that.
                hidden = np.hstack(pooled(self.tfidf, model.tables, self._shortlist_sample))
                model = replace(model, head=model.head.with_shortlist(hidden, self._job.threads))
        return model

    def model_on_device(self, weights: State, settings: Training, device: str) -> Classifier:
        """A model that scores with a GPU engine's own tensors, without copying them."""
        return in_training(self._classifier(weights, settings), self.collate, device)

    def free_examples(self) -> None:
        """No solver can run afterwards."""
        del self.loader

    def finalized(self, model: Classifier, like: Classifier | None) -> Classifier:
        """A solver's model as it would be stored. It keeps the same rows as `like`."""
        release_memory(self.dataset.stats.ids)
        initializer = self._job.initializer
        frequencies = initializer.frequencies(self.dataset)
        if self._vectors:  # A word that only the teacher knows counts as a rare one.
            frequencies = frequencies.clip(1)
        inherited = len(initializer.inherited_ids(self.dataset))
        return finalize(model, frequencies, self.dataset.stats, inherited, self._job.threads, like)

    def _classifier(self, weights: State, settings: Training) -> Classifier:
        activation = loss_named(settings.loss).activation
        model = Classifier(
            encoder=self.dataset.encoder,
            tfidf=self.tfidf,
            labels=self.dataset.label_names,
            training=settings,
            tables=weights.tables,
            head=Head(weights.output, weights.bias, activation, self.label_counts),
            task=self.task,
            label_prefix=self._job.initializer.label_prefix,
            text_columns=self.dataset.text_columns,
        )
        return model.rescaled(*defaults.scale_and_shift(settings, self.dataset.stats))


def _row_ids(dataset: EncodedDataset, settings: Training, job: TrainingJob) -> NDArray[np.int32]:
    """The ids that get a table row. A checkpoint of another run is refused later."""
    if job.saved:
        restored = job.saved.restore_rows(dataset, job.initializer.inherited_ids(dataset))
        if restored is not None:
            return restored
    ids = job.initializer.row_ids(dataset, job.settings.bags, settings)
    if job.word_vectors:
        return np.union1d(ids, ids_with_vectors(dataset, job.word_vectors))
    return ids
