"""Example weights as training uses them, so that a weight acts like that many copies.

One long step is not like many short ones: it overshoots, and undoes what the other examples taught.
So a heavy example is visited several times in an epoch, and each visit is a step of usual length.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import DatasetStats, EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource
from fasttext_app.errors import UserError, option
from fasttext_app.io.batch import Batch
from fasttext_app.tasks.task import Task

MAX_VISIT_WEIGHT = 1.5  # A heavier example is visited more than once.
MAX_MEAN_WEIGHT = 4  # As a multiple of the typical weight. It bounds the length of an epoch.
_BISECTIONS = 20


def typical_weight(dataset: EncodedDataset) -> float:
    """The weight that counts as one copy: the median of those above 0."""
    return _median(_positive_weights(dataset)) if dataset.stats.weighted else 1.0


def in_copies(dataset: EncodedDataset) -> EncodedDataset:
    """The data set with each weight as a multiple of the typical one.

    If so many copies would take too long, the weights above 1 are raised to a power below 1.
    """
    if not dataset.stats.weighted:
        return dataset
    weights = _positive_weights(dataset)
    typical = _median(weights)
    power = _affordable_power(weights / np.float64(typical))

    def copies(given: NDArray[np.float32]) -> np.ndarray:
        ratios = given / np.float64(typical)
        return np.minimum(ratios, ratios**power)

    return _reweighted(dataset, copies)


def averaging_one(dataset: EncodedDataset) -> EncodedDataset:
    """The weights of a run that began before heavy examples had several visits."""
    if not dataset.stats.weighted:
        return dataset
    mean = np.float64(dataset.stats.weight / len(dataset))
    return _reweighted(dataset, lambda given: given / mean)


def visits_for(weights: NDArray[np.float32]) -> NDArray[np.int64]:
    """How often an epoch visits each example, given its weight in copies."""
    return np.ceil(weights / MAX_VISIT_WEIGHT).clip(1).astype(np.int64)


def _positive_weights(dataset: EncodedDataset) -> NDArray[np.float32]:
    """The examples' weights that are above 0, in rising order."""
    weights = np.concatenate([batch.weights() for batch in dataset.batches()])
    if not weights.any():
        raise UserError(f"Every example has a weight of 0. Check {option('weight_column')}.")
    return np.sort(weights[weights > 0])


def _median(rising: NDArray[np.float32]) -> float:
    return float(rising[len(rising) // 2])


def _affordable_power(ratios: NDArray[np.float64]) -> float:
    """The largest power, up to 1, that keeps the mean weight within `MAX_MEAN_WEIGHT`."""
    heavy = ratios[ratios > 1]
    allowed = MAX_MEAN_WEIGHT * len(ratios) - ratios[ratios <= 1].sum()
    if heavy.sum() <= allowed:
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        power = (low + high) / 2
        low, high = (power, high) if (heavy**power).sum() <= allowed else (low, power)
    return low


def _reweighted(
    dataset: EncodedDataset, change: Callable[[NDArray[np.float32]], np.ndarray]
) -> EncodedDataset:
    def changed(batch: EncodedBatch) -> EncodedBatch:
        return replace(batch, sample_weight=change(batch.weights()).astype(np.float32))

    return recounted(dataset.map(changed))


def recounted(dataset: EncodedDataset) -> EncodedDataset:
    """The data set, with its statistics counted again from its examples."""
    stats = DatasetStats.of_all(dataset.batches(), len(dataset.label_names))
    return replace(dataset, stats=stats)


def screened(
    data: DataSource, read: Callable[[DataSource], EncodedDataset], task: Task
) -> EncodedDataset:
    """The data set that `read` makes. An example with a stray target gets a weight of 0."""
    screen = task.screen()
    if screen is None:
        return read(data)

    as_written = False  # Whether the user vouches for the targets.

    def noted(batch: Batch) -> Batch:
        nonlocal as_written
        as_written |= batch.as_written
        screen.note(batch.parsed, batch.weights, batch.origin, batch.lines)
        return batch

    def corrected(batch: EncodedBatch) -> EncodedBatch:
        targets, is_believed = screen.corrected(batch.targets)
        return replace(batch, targets=targets, sample_weight=batch.weights() * is_believed)

    origin = "the data"
    if isinstance(data, PreparedFolder):
        origin = str(data.path)
    elif isinstance(data, Iterator):
        data = map(noted, data)
    else:  # `read` keeps data that can be read again, so it must get the data itself.
        for batch in data:
            noted(batch)
    dataset = read(data)
    if as_written:
        return dataset
    counted = [batch.targets.select(batch.weights() > 0) for batch in dataset.batches()]
    if counted and screen.fit(task.targets.concatenate(counted), origin):
        return recounted(dataset.map(corrected))
    return dataset
