"""Example weights as training uses them, so that a weight acts like that many copies.

One long step is not like many short ones: it overshoots, and undoes what the other examples taught.
So a heavy example is visited several times in an epoch, and each visit is a step of usual length.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.data.batch import DatasetStats, EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.errors import UserError, option

MAX_VISIT_WEIGHT = 1.5  # A heavier example is visited more than once.
MAX_MEAN_WEIGHT = 4  # Times the typical weight. It bounds how much longer an epoch becomes.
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
    """In rising order."""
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
    """With statistics that are counted again from its examples."""
    stats = DatasetStats.of_all(dataset.batches(), len(dataset.label_names))
    return replace(dataset, stats=stats)
