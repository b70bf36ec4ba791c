"""A model's tables and head on a GPU. Ids and their weights are still made on the CPU."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from fasttext_app.engines.cuda.sums import sum_bags
from fasttext_app.engines.cuda.tiles import sent_lanes
from fasttext_app.model.backend import NotFinite, Tables, Weighting, slices
from fasttext_app.model.head import Floats, Head, with_odds
from fasttext_app.model.shortlist import PROBES
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, concatenate
from fasttext_app.tasks.losses import SIGMOID, SOFTMAX

FLOATS_AT_ONCE = 2**24  # Bounds each thread's hidden vectors and probabilities.
_LAUNCHING = threading.Lock()  # Triton compiles on a first call, and not safely from two threads.


class GpuBackend:
    """Scores texts on a GPU.

    Threads may share it: while the device scores one's ids, the others make theirs.
    """

    def __init__(self, tfidf: Weighting, tables: Tables, head: Head, device: str) -> None:
        self._tfidf = tfidf
        self._activation = head.activation
        self._bend = head.bend
        *self._tables, self._weight, self._bias = (
            array if isinstance(array, Tensor) else torch.tensor(array, device=device)
            for array in (*tables, head.weight, head.bias)
        )
        self._odds = head.odds
        self._shortlist: list[Tensor] = []
        if own := head.shortlist:
            arrays = own.centres, own.centre_bias, own.floor, own.clusters.astype(np.int64)
            self._shortlist = [torch.tensor(array, device=device) for array in arrays]

    def scores(self, ids: Ragged) -> Floats:
        with self._on_device():
            return np.concatenate([part.cpu().numpy() for part in self._scores(ids)])

    def probabilities(self, ids: Ragged) -> Floats:
        with self._on_device():
            return np.concatenate([part.cpu().numpy() for part in self._probabilities(ids)])

    def top_k(
        self, ids: Ragged, k: int, threshold: float, among: np.ndarray | None, keeps_best: bool
    ) -> Ragged:
        with self._on_device():
            parts = self._probabilities(ids)
            if among is None:
                return concatenate([_best(part, k, threshold, keeps_best) for part in parts])
            chosen = (part[:, among.tolist()] for part in parts)
            best = concatenate([_best(part, k, threshold, keeps_best) for part in chosen])
        return Ragged(among[best.values], best.offsets, best.weights)

    def _on_device(self) -> AbstractContextManager:
        """Triton launches on the thread's current GPU, which for a new thread is the first."""
        return torch.cuda.device_of(self._bias)

    def _probabilities(self, ids: Ragged) -> Iterator[Tensor]:
        for scores in self._scores(ids):
            if self._activation == SOFTMAX:
                scores = scores.softmax(dim=1)
                scores = with_odds(scores, *self._odds) if self._odds else scores
            elif self._activation == SIGMOID:
                knee, slope = self._bend
                scores = (scores + slope * (scores - knee).clamp(max=0)).sigmoid()
            yield scores

    def _scores(self, ids: Ragged) -> Iterator[Tensor]:
        tables = self._tables
        weight = self._weight
        bias = self._bias
        for part in slices(ids, self._tfidf.stride, FLOATS_AT_ONCE // max(weight.shape)):
            bags = list(map(sent_lanes, self._tfidf.transform(part), tables))
            with _LAUNCHING:
                hidden = sum_bags(tables, bags)
            if weight.numel():
                scores = torch.addmm(bias, hidden, weight.T)
            else:  # The tables are folded.
                scores = hidden.unflatten(1, (len(tables), len(bias))).sum(dim=1) + bias
            if not scores.isfinite().all():
                raise NotFinite("The model gives a score that is not finite.")
            yield _shortlisted(scores, hidden, *self._shortlist) if self._shortlist else scores


def _shortlisted(
    scores: Tensor, hidden: Tensor, centres: Tensor, bias: Tensor, floor: Tensor, clusters: Tensor
) -> Tensor:
    """The CPU's scores. One product for all labels suits a GPU, so nothing is skipped."""
    rough = torch.addmm(bias, hidden, centres.T)
    best = (rough + floor).topk(PROBES + 1, dim=1).indices
    chosen = torch.zeros_like(rough, dtype=torch.bool).scatter_(1, best, True)
    return torch.where(chosen[:, clusters], scores, rough[:, clusters])


def _best(probabilities: Tensor, k: int, threshold: float, keeps_best: bool) -> Ragged:
    """Each text's top `k` labels, chosen on the device.

    Of equally likely labels the first wins, as on the CPU.
    """
    count = probabilities.shape[1]
    if k == 1:
        ranked = tuple(probabilities.max(dim=1, keepdim=True))
    else:  # `topk` breaks ties in any order. A probability's bits rise with it, so it gets keys.
        places = torch.arange(count, device=probabilities.device)
        keys = (probabilities.view(torch.int32).long() << 32) - places
        best = keys.topk(min(k, count), dim=1).indices
        ranked = probabilities.gather(1, best), best
    values, labels = (each.cpu().numpy() for each in ranked)
    kept = values >= np.float32(threshold)
    kept[:, 0] |= keeps_best
    return Ragged(labels[kept].astype(np.int32), offsets_of(kept.sum(axis=1)), values[kept])
