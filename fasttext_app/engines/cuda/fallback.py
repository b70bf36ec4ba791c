"""Carrying on without the GPU's kernels when they fail. This module needs no Triton."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor

from fasttext_app.errors import UserError
from fasttext_app.model.backend import Backend, CpuBackend, Tables, Weighting
from fasttext_app.model.head import Floats, Head
from fasttext_app.ragged import Ragged

log = logging.getLogger(__name__)

INSTEAD = "The model is scored on the CPU instead."

Result = TypeVar("Result")


def passes(self_test: Callable[[], None], otherwise: str) -> bool:
    """Run `self_test`, or other work that can be done without the kernels.

    If it fails in any way, say why and what happens instead.
    """
    try:
        self_test()
    except UserError:
        raise
    except Exception as error:  # Triton, its compiler and the driver each have their own kinds.
        lines = str(error).strip().splitlines() or [""]
        reason = lines[0 if isinstance(error, RuntimeError) else -1]  # The compiler's comes last.
        log.warning(f"The GPU kernels failed here ({type(error).__name__}: {reason}). {otherwise}")
        return False
    return True


class GpuOrCpuBackend:
    """Scores on a GPU, and moves to the CPU at its first failure."""

    def __init__(self, tfidf: Weighting, tables: Tables, head: Head, device: str) -> None:
        self._tfidf = tfidf
        self._tables = tables
        self._head = head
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
