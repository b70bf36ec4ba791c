"""What `fit` asks of a solver: the weights for a problem."""

from typing import NamedTuple, Protocol

from fasttext_app.config import Runtime
from fasttext_app.model.classifier import Classifier
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.problem import Problem
from fasttext_app.training.validation import Validation


class Solution(NamedTuple):
    model: Classifier  # From `Problem.model`. It is not yet pruned or calibrated.
    runtime: Runtime  # With the engine, the device and the threads that were chosen.
    epochs: int  # That the model has had.


class Solver(Protocol):
    def __call__(
        self, problem: Problem, job: TrainingJob, validation: Validation | None
    ) -> Solution:
        """Find weights that fit the problem's examples.

        A solver that takes steps may use `validation` to choose when to stop.
        """
        ...
