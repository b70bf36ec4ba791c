"""A classifier whose tables are on a GPU. Ids and their weights are still made on the CPU."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, fields

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fasttext_app.engines.cuda.device import memory_advice
from fasttext_app.engines.cuda.sums import sum_bags
from fasttext_app.engines.cuda.tiles import sent_bags
from fasttext_app.features.encoder import COLUMNS
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, concatenate, row_range

FLOATS_AT_ONCE = 2**24  # Bounds each thread's hidden vectors and probabilities.
_LAUNCHING = threading.Lock()  # Triton compiles on a first call, and not safely from two threads.


@dataclass(frozen=True, kw_only=True)
class DeviceClassifier(Classifier):
    """Threads may share it: while the device scores one's ids, the others make theirs."""

    tensors: tuple[Tensor, ...] = field(repr=False)  # The tables in use, the output and the bias.

    @classmethod
    @memory_advice("Train with a lower --dim or --buckets")
    def of(cls, model: Classifier, device: str) -> "DeviceClassifier":
        arrays = (*(model.folded or model.tables), model.output, model.bias)
        tensors = tuple(torch.tensor(array, device=device) for array in arrays)
        same = {each.name: getattr(model, each.name) for each in fields(Classifier)}
        return cls(**same, tensors=tensors)

    @memory_advice("Lower --threads")
    def probabilities(self, ids: Ragged) -> NDArray[np.float32]:
        return np.concatenate([part.cpu().numpy() for part in self._on_device(ids)])

    @memory_advice("Lower --threads")
    def rank(self, ids: Ragged, k: int, threshold: float) -> Ragged:
        k = len(self.labels) if k == -1 else k
        return concatenate([_best(part, k, threshold) for part in self._on_device(ids)])

    def _on_device(self, ids: Ragged) -> Iterator[Tensor]:
        """Probabilities, some texts at a time."""
        *tables, output, bias = self.tensors
        step = COLUMNS * max(1, FLOATS_AT_ONCE // max(output.shape))
        for start in range(0, max(1, len(ids)), step):
            weighed = self.weigher.weigh(row_range(ids, start, start + step))
            bags = [sent_bags(own, bias.device) for own in weighed]
            with _LAUNCHING:
                hidden = sum_bags(tables, bags)
            if self.folded:
                scores = hidden.unflatten(1, (len(tables), len(bias))).sum(dim=1) + bias
            else:
                scores = torch.addmm(bias, hidden, output.T)
            yield scores.sigmoid() if self.training.loss == "ova" else scores.softmax(dim=1)


def _best(probabilities: Tensor, k: int, threshold: float) -> Ragged:
    """Only these leave the device. Of equally likely labels the first wins, as on the CPU."""
    if k == 1:
        ranked = tuple(probabilities.max(dim=1, keepdim=True))
    else:
        ranked = tuple(probabilities.sort(dim=1, descending=True, stable=True))
    values, labels = (each[:, :k].cpu().numpy() for each in ranked)
    kept = values >= np.float32(threshold)
    return Ragged(labels[kept].astype(np.int32), offsets_of(kept.sum(axis=1)), values[kept])
