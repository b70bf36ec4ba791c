"""Scoring on a GPU, which moves to the CPU at its first failure. This needs no Triton."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor

from fasttext_app.engines.cuda.self_test import passes
from fasttext_app.model.backend import Backend, CpuBackend, Tables, Weighting
from fasttext_app.model.head import Floats, Head
from fasttext_app.ragged import Ragged

INSTEAD = "The model is scored on the CPU instead."

Result = TypeVar("Result")


class GpuOrCpuBackend:
    def __init__(self, tfidf: Weighting, tables: Tables, head: Head, device: str) -> None:
        self._tfidf, self._tables, self._head = tfidf, tables, head
        self.gpu: Backend | None = None

        def start() -> None:
            from fasttext_app.engines.cuda.backend import GpuBackend

            self.gpu = GpuBackend(tfidf, tables, head, device)

        passes(start, INSTEAD)

    def scores(self, ids: Ragged) -> Floats:
        return self._run(lambda backend: backend.scores(ids))

    def probabilities(self, ids: Ragged) -> Floats:
        return self._run(lambda backend: backend.probabilities(ids))

    def top_k(
        self, ids: Ragged, k: int, threshold: float, among: np.ndarray | None, keeps_best: bool
    ) -> Ragged:
        return self._run(lambda backend: backend.top_k(ids, k, threshold, among, keeps_best))

    @cached_property
    def _cpu(self) -> Backend:
        tables = (each.cpu().numpy() if isinstance(each, Tensor) else each for each in self._tables)
        return CpuBackend(self._tfidf, tuple(tables), self._head)

    def _run(self, score: Callable[[Backend], Result]) -> Result:
        gpu = self.gpu  # Another thread may give it up.
        if gpu is not None:
            results: list[Result] = []
            if passes(lambda: results.append(score(gpu)), INSTEAD):
                return results[0]
            self.gpu = None
        return score(self._cpu)
