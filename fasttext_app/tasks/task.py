"""`Task`, which the rest of the package calls wherever tasks differ, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import ArgumentTypeError, UserError
from fasttext_app.frozen import frozen
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.losses import Loss
from fasttext_app.tasks.targets import Targets

if TYPE_CHECKING:
    from fasttext_app.tasks.nodes import Nodes

Floats = NDArray[np.float32]


class Cells(Protocol):
    """The targets of a `Batch`, as they were written."""

    @property
    def labels(self) -> pa.LargeListArray: ...
    @property
    def probabilities(self) -> Floats | None: ...
    @property
    def origin(self) -> str: ...
    @property
    def lines(self) -> NDArray[np.int64]: ...


Parser = Callable[[Cells], Targets]


@dataclass(frozen=True, eq=False)
class Prediction:
    """One text's labels and their probabilities, likeliest first. There may be none.

    Comparing one with a label raises a `TypeError`, since that would always be false.
    """

    labels: list[str]
    probabilities: list[float]

    @property
    def value(self) -> float | None:
        """A regression's number. It is `None` for a classifier, and for a blank text."""
        return None

    @property
    def path(self) -> list[str] | None:
        """For a tree, the first label's names from the top level down. Otherwise `None`."""
        return None

    @property
    def path_probabilities(self) -> list[float] | None:
        """The probability of each level of `path`."""
        return None

    @property
    def label(self) -> str | None:
        """The best label, or `None` if the text got none."""
        return self.labels[0] if self.labels else None

    @property
    def probability(self) -> float | None:
        """The best label's probability, or `None` if the text got no label."""
        return self.probabilities[0] if self.probabilities else None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | Number | np.generic | list | tuple | set):
            raise ArgumentTypeError(
                f"A Prediction cannot be compared with {other!r:.60}. Compare its label, labels or "
                "value, or get plain columns from model.predict_table."
            )
        return vars(self) == vars(other) if isinstance(other, Prediction) else NotImplemented


@frozen
class Metric:
    """An attribute of an `Evaluation`. Early stopping and tuning optimise one."""

    name: str  # As people see it.
    attribute: str
    greater_is_better: bool = True  # Then it is a share. Otherwise it is an error.
    meaning: str = ""  # For the report.

    def score(self, evaluation: Any) -> float:
        """Higher is better, as with scikit-learn's scorers."""
        value = attrgetter(self.attribute)(evaluation)
        return value if self.greater_is_better else -value

    def standard_error(self, score: float, examples: int) -> float:
        """That of a share of the examples, or of the root mean square of normal errors."""
        variance = score * (1 - score) if self.greater_is_better else score**2 / 2
        return (variance / examples) ** 0.5

    def noise(self, score: float, examples: int) -> float:
        """About the standard error of the difference between two models on the same examples."""
        deviation = (score * (1 - score)) ** 0.5 if self.greater_is_better else abs(score) / 2
        return 0.5 * deviation / max(examples, 1) ** 0.5


@dataclass(slots=True)
class Rule:
    """Which of a model's outputs a text is given: the `k` highest that reach `threshold`."""

    k: int
    threshold: float
    abstains: bool = False  # Whether a text that the model does not accept gets no answer.
    keeps_best: bool = False  # Whether the highest output is given whatever its value.
    own_thresholds: Floats | None = None  # Each output's, if they are not all `threshold`.
    least_sureness: float = 0.0  # A higher cut than that of the model's stored rule.
    among: NDArray[np.int32] | None = None  # The only outputs to choose from, in rising order.


class Screen(Protocol):
    """Finds the targets that training should not believe. It sees every example first."""

    def note(self, targets: Any, weights: Floats | None, origin: str, lines: np.ndarray) -> None:
        """Remember where a batch of raw text has targets that a message may name."""

    def fit(self, targets: Any, origin: str) -> bool:
        """Whether any of the data's targets are stray. It may refuse the data."""

    def corrected(self, targets: Any) -> tuple[Targets, NDArray[np.bool_]]:
        """The targets to validate by, and the rows to learn from."""


class Question(Protocol):
    """What a language model is asked about each text."""

    request: str
    schema: dict[str, Any]  # The JSON schema of an answer.

    def written(self, answer: Any) -> Any:
        """An answer as the language model should give it."""

    def read(self, given: Any) -> Any:
        """The answer in a JSON value, or `None` if it is not a valid one."""

    def batch_fields(self, answers: Sequence[Any]) -> dict[str, Any]:
        """The fields of a `Batch` that has these answers."""


class Task(ABC):
    """One instance stands for each task, or for each tree. `choice.py` lists them."""

    name: ClassVar[str]  # In model files.
    default_loss: ClassVar[str]
    targets: ClassVar[type[Targets]]
    gives: ClassVar[str]  # What a model that has no labels gives, for messages.
    # By the `metric` setting. The default is under `None`.
    metrics: ClassVar[Mapping[str | None, Metric]]
    # How many answers `predict` gives a text by default.
    min_labels: ClassVar[int] = 1
    max_labels: ClassVar[int] = 1
    abstains: ClassVar[bool]  # Whether a text in which the model knows nothing gets no answer.
    calibrates: ClassVar[bool]  # Whether held-out examples are used to fit the outputs.
    # Output.
    columns: ClassVar[Mapping[str, pa.DataType]]  # Of a text's best answer. The last is its score.
    score_range: ClassVar[tuple[float, float]]
    prediction: ClassVar[type[Prediction]]
    fields: ClassVar[tuple[str, ...]]  # Of `prediction`, in JSON.
    tensor_name: ClassVar[str]  # Of an ONNX graph's output.
    # Labels that are paths.
    separator: str = ""  # What stands between their levels.
    parent_columns: tuple[str, ...] = ()  # Of the training data. Test data may have them too.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def stored(self) -> dict[str, Any]:
        """The keys that a model's file or a prepared folder needs for it, besides its name."""
        return {}

    def restored(self, description: Mapping[str, Any]) -> Self:
        """From a description that has those keys. Raises `ValueError` or its kin."""
        return self

    # Reading.

    @property
    def has_levels(self) -> bool:
        """Whether a label is a path, with a name for each level."""
        return bool(self.separator)

    def levels(self, label: str) -> tuple[str, ...]:
        """A label's names from the top down. A plain label has none."""
        return ()

    def cells(self, column: Any) -> Any:
        """A table's column of targets, a list or an Arrow array, ready to be read as strings."""
        return column

    def parser(self) -> Parser | None:
        """A new one for each pass over the data. Without one, the cells are names of labels."""
        return None

    def screen(self) -> Screen | None:
        """A new one for each data set. Without one, every target is believed."""
        return None

    # Training.

    def metric(self, settings: Any) -> Metric:
        """A user who balances the classes cares about the small ones."""
        default = "macro_f1" if settings.class_weights == "balanced" else None
        return self.metrics[settings.metric or default]

    @abstractmethod
    def for_data(self, stats: Any, loss: Loss | None = None) -> "Task":
        """This task, or the variant of it that a data set needs and the loss can learn."""

    def check_trainable(self, stats: Any, labels: Sequence[str], loss: Loss) -> None:
        """Refuse data or a loss that this task cannot learn, and that has no variant to suit it."""
        return

    def fit_thresholds(
        self, probabilities: np.ndarray, truth: NDArray[np.bool_], for_each_label: bool = False
    ) -> list[float]:
        """A threshold for each column, from held-out texts × labels. They may all be the same."""
        return []

    def continuing(self, earlier: "Task", loss: Loss) -> "Task":
        """The task of a model that starts from one with the `earlier` task."""
        return self

    @abstractmethod
    def suits(self, loss: Loss, output_count: int) -> bool:
        """Whether a stored model can have this task."""

    # Teaching.

    @abstractmethod
    def check_teacher(self, output_count: int, has_rows: bool, has_label_names: bool) -> None:
        """Refuse a teacher that cannot teach this. One that gives embeddings has no outputs."""

    @abstractmethod
    def activated(self, scores: Floats) -> Floats:
        """A teacher's outputs, from its scores. Both are texts × outputs."""

    @abstractmethod
    def soft_targets(self, outputs: Floats) -> Targets:
        """What a student learns from a teacher's outputs."""

    @abstractmethod
    def score_of(self, scores: Floats, true: Any) -> float:
        """The default metric of a teacher's scores."""

    @abstractmethod
    def check_question(self, has_names: bool, has_rubric: bool, has_rows: bool) -> None:
        """Refuse to ask a language model that would not know what to answer."""

    @abstractmethod
    def question(self, names: Mapping[str, str], known: Sequence[Any]) -> Question:
        """From each named label's description, and the answers of the labelled rows."""

    # Deciding.

    @property
    def has_thresholds(self) -> bool:
        """Whether a text's labels are those that pass thresholds, and not just the best one."""
        return self.min_labels != self.max_labels

    @abstractmethod
    def rule(
        self,
        model: Any,
        k: int | None,
        threshold: float | None,
        precision: float | None,
        labels: Sequence[str],
    ) -> Rule:
        """The rule for a `Classifier` and the arguments of `Predictor`. It refuses bad ones."""

    def nodes(self, outputs: Sequence[str]) -> "Nodes | None":
        """The tree that a model's outputs make, if they are paths. It then decides."""
        return None

    @abstractmethod
    def answers(self, given: Ragged) -> Targets:
        """From the outputs that the rule gave each text, weighted by their values."""

    # Output.

    @abstractmethod
    def labels(self, outputs: Sequence[str]) -> list[str]:
        """The labels that a user sees, from the names of a model's outputs."""

    def require_labels(self, problem: str) -> None:
        """Raise `UserError(problem)` unless the task gives labels with probabilities."""
        raise UserError(problem)

    @abstractmethod
    def probability(self, output: float) -> float | None:
        """The probability that an output stands for, if any."""

    @abstractmethod
    def one_prediction(self, names: list[str], outputs: list[float]) -> Prediction:
        """From the outputs that the rule gave one text."""

    @abstractmethod
    def predictions(self, answers: Any, names: Sequence[str]) -> list[Prediction]:
        """One for each of `answers`. `names` are those of the model's outputs."""

    @abstractmethod
    def best_columns(
        self, names: pa.Array, best: NDArray[np.int32], scores: np.ndarray
    ) -> list[pa.Array]:
        """The `columns`, from each text's highest output. Rows with no answer hold anything."""

    @abstractmethod
    def tensor_shape(self, output_count: int) -> list[int]:
        """Of one text's part of an ONNX graph's output."""
