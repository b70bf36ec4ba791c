"""A teacher's vectors for single words, reduced to their principal components."""

import zlib

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.model.vectors import unit
from fasttext_app.native import arrow
from fasttext_app.teaching.teachers import Floats, Teacher
from fasttext_app.training.callbacks import Observer, teacher_progress

MAX_WORDS = 50_000  # The most words taken from the teacher. Each adds a row to the model.
COMPONENTS = 256


class TeacherVectors:
    """Each word is passed through the teacher as a text of its own, as model2vec does."""

    def __init__(self, teacher: Teacher, observe: Observer | None) -> None:
        self._teacher = teacher
        self._observe = observe
        words = list(dict.fromkeys(word.lower() for word in teacher.words()))[:MAX_WORDS]
        if not words:
            raise UserError("The teacher's vocabulary has no whole word. Name another teacher.")
        self.words = arrow.strings(words)
        vectors = self._outputs(words)
        self._mean = vectors.mean(axis=0)
        centred = vectors - self._mean
        self._basis = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :COMPONENTS]
        self._known = dict(zip(words, self._reduced(vectors), strict=True))
        self.checksum = zlib.crc32(vectors.tobytes())
        self.width = self._basis.shape[1]

    def __call__(self, words: list[str]) -> Floats:
        if new := [word for word in words if word not in self._known]:
            self._known.update(zip(new, self._reduced(self._outputs(new)), strict=True))
        return np.array([self._known[word] for word in words], np.float32)

    def _outputs(self, words: list[str]) -> Floats:
        return unit(self._teacher.outputs(words, teacher_progress(self._observe, len(words))))

    def _reduced(self, vectors: Floats) -> Floats:
        """A word that the teacher does not know has a vector of zeros, and keeps it."""
        return unit((vectors - self._mean) @ self._basis) * vectors.any(axis=1, keepdims=True)
