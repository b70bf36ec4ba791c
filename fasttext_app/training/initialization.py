"""What a run starts from: its data set, its table's rows and its first weights.

A single table that starts at zero is trained with no more columns than the labels need. Every step
is a mix of output rows, so further columns would stay zero. They are not stored, and `embed` pads
its vectors.
"""

from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Bags, Config, Training
from fasttext_app.data.batch import DatasetStats
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource, encode_like, training_dataset
from fasttext_app.engines.interface import State
from fasttext_app.errors import option
from fasttext_app.features.counted_ids import counted_texts
from fasttext_app.features.tfidf import TfidfTransform, inverse_frequency
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.native.linear import NARROW, aligned_zeros
from fasttext_app.native.memory import check_memory
from fasttext_app.native.threads import thread_count
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.tasks.losses import loss_named
from fasttext_app.tasks.task import Task
from fasttext_app.training import defaults
from fasttext_app.training.calibration.fit import Fit
from fasttext_app.training.example_weights import screened
from fasttext_app.training.finalize import trained_ids
from fasttext_app.training.relevance import RowScales


class Initializer:
    """A start from nothing. `warm_start.py` has the start from another model."""

    label_prefix = LABEL_PREFIX
    min_width = 0  # The columns that must be trained, whatever the number of labels.

    def read(
        self,
        data: DataSource,
        config: Config,
        budget: int,
        public: pa.LargeStringArray | None = None,
    ) -> EncodedDataset:
        """`public` words are spelled in the model, however rare they are."""
        read = partial(training_dataset, config=config, budget=budget, public=public)
        return screened(data, read, task_of_loss(config.training.loss))

    def read_validation(
        self, data: DataSource, dataset: EncodedDataset, config: Config
    ) -> EncodedDataset:
        """Separate validation data, with the features and the labels of `dataset`."""
        threads = thread_count(config.runtime.threads)
        read = partial(
            encode_like, encoder=dataset.encoder, label_names=dataset.label_names, threads=threads
        )
        return screened(data, read, task_of_loss(config.training.loss))

    def settings(self, config: Config, dataset: EncodedDataset) -> Training:
        return defaults.for_data(config, dataset.encoder.settings, dataset.stats)

    def task(self, stats: DatasetStats, settings: Training) -> Task:
        return task_of_loss(settings.loss).for_data(stats.targets, loss_named(settings.loss))

    def widths(self, bags: Bags, settings: Training, label_count: int) -> list[int]:
        """Each table's trained width.

        A step adds a mix of output rows. If one table starts at zero, and the output uses only
        its first columns, the other columns would stay zero. They are left out.
        """
        assert settings.dim
        if settings.init == "zeros" and not bags.ngram_dim:
            rank = max(label_count, self.min_width)
            return [min(settings.dim, defaults.full_rank_dim(rank) if rank > NARROW else NARROW)]
        return bags.widths(settings.dim)

    def inherited_ids(self, dataset: EncodedDataset) -> NDArray[np.int32]:
        """The ids that have a row already."""
        return np.empty(0, np.int32)

    def row_ids(self, dataset: EncodedDataset, bags: Bags, settings: Training) -> NDArray[np.int32]:
        width = max(self.widths(bags, settings, len(dataset.label_names)))
        frequencies = (
            _without_outsize_texts(dataset, width) if settings.prune else dataset.frequencies
        )
        ids = defaults.ids_with_rows(frequencies, width, settings.prune)
        if settings.prune:
            ids = trained_ids(ids, frequencies, dataset.stats, width)
        return np.union1d(ids, inherited) if len(inherited := self.inherited_ids(dataset)) else ids

    def tfidf(self, dataset: EncodedDataset, bags: Bags, row_ids: np.ndarray) -> TfidfTransform:
        idf = np.empty(0, np.float32)
        rare_idf = 1.0
        if bags.weighting == "tfidf":
            idf = inverse_frequency(dataset.frequencies.take(row_ids), len(dataset))
            rare_idf = float(inverse_frequency(np.array(1), len(dataset)))
        return TfidfTransform(bags, row_ids, idf, rare_idf, dataset.encoder)

    def row_scales(
        self, dataset: EncodedDataset, tfidf: TfidfTransform, settings: Training
    ) -> RowScales:
        return RowScales(dataset, tfidf, settings)

    def label_counts(self, stats: DatasetStats) -> NDArray[np.int64]:
        return stats.label_counts

    def frequencies(self, dataset: EncodedDataset) -> NDArray[np.int64]:
        """For each id, the texts that had it in all that the model has learned from."""
        return dataset.frequencies

    def calibration_obstacle(self, dataset: EncodedDataset) -> str | None:
        """Why held-out rows of this data would misjudge the model."""
        return None

    def earlier_calibration(self, settings: Training) -> Fit | None:
        """What to give a model that cannot be calibrated on its own data."""
        return None

    def engine_settings(self, dataset: EncodedDataset, own: Training) -> Training:
        """The settings that the steps are taken with. The model stores its `own`."""
        return own

    def checksum(self) -> int | None:
        return None

    def weights(self, dataset: EncodedDataset, tfidf: TfidfTransform, settings: Training) -> State:
        random = np.random.default_rng([settings.seed, 0])
        counts = dataset.stats.label_counts
        widths = self.widths(tfidf.settings, settings, len(counts))
        heights = np.diff(tfidf.row_bounds).tolist()
        check_memory(
            4 * int(np.dot(heights, widths)),
            "The table",
            f"Lower {option('dim')} or {option('buckets')}.",
        )
        tables = tuple(aligned_zeros(*shape) for shape in zip(heights, widths, strict=True))
        output = aligned_zeros(len(counts), sum(widths))
        bias = np.zeros(len(counts), np.float32)
        if settings.init == "uniform":
            for table in tables:
                random.random(out=table, dtype=np.float32)
                table -= 0.5
                table *= 2 / table.shape[1]
        else:
            output[:] = _orthogonal_rows(random, *output.shape)
        if settings.class_weights == "balanced":
            counts = np.full(len(counts), counts.mean())
        if settings.bias:
            initial_bias = loss_named(settings.loss).initial_bias
            bias[:] = [initial_bias(settings.margin, n, len(dataset)) for n in counts.tolist()]
        return State(tables, output, bias)


def _without_outsize_texts(dataset: EncodedDataset, width: int) -> NDArray[np.int64]:
    """The frequencies, less a very long text's own ids if they alone would make the table large."""
    frequencies = dataset.frequencies
    most = defaults.ONE_TEXT_BYTES // (4 * width)
    if dataset.on_disk or np.count_nonzero(frequencies == 1) <= most:
        return frequencies
    texts = [text for batch in dataset.batches() for text in counted_texts(batch.ids, batch.stride)]
    if not texts:
        return frequencies
    frequencies = frequencies.copy()
    for ids in texts:
        if len(own := ids.values[frequencies[ids.values] == 1]) > most:
            frequencies[own] = 0
    return frequencies if frequencies.any() else dataset.frequencies


def _orthogonal_rows(random: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Rows of unit length, as near to orthogonal as the width allows."""
    basis = random.standard_normal((max(count, width), min(count, width)))
    if count <= max(defaults.MANY_LABELS, 4 * width):  # More rows would gain nothing by it.
        basis = np.linalg.qr(basis)[0]
    rows = basis if count > width else basis.T
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
