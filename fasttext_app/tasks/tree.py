"""Trees of labels: a text has one label, which is a path such as `billing > refunds`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from fasttext_app.errors import UserError, option
from fasttext_app.frozen import frozen
from fasttext_app.ragged import weights_of
from fasttext_app.tasks.classification import SINGLE_LABEL, Classification
from fasttext_app.tasks.losses import SOFTMAX, Loss
from fasttext_app.tasks.nodes import Nodes, Path, Paths, path_of
from fasttext_app.tasks.task import Prediction, Task

SEPARATOR = " > "  # Joins the cells of a row's columns, unless the user names another.


@dataclass(frozen=True, eq=False)
class PathPrediction(Prediction):
    """A tree's answer. `path` has the first label's names, from the top level down."""

    path: list[str] | None = None
    path_probabilities: list[float] | None = None


@frozen
class Tree(Classification):
    """The model's labels are whole paths. `nodes.py` decides, and `training/tree.py` learns."""

    separator: str = SEPARATOR
    parent_columns: tuple[str, ...] = ()

    name = "tree"
    prediction = PathPrediction
    fields = (*Classification.fields, "path", "path_probabilities")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.separator, self.parent_columns)

    def stored(self) -> dict[str, Any]:
        return {"tree": {"separator": self.separator, "parent_columns": [*self.parent_columns]}}

    def restored(self, description: Mapping[str, Any]) -> Self:
        separator = description["tree"]["separator"]
        columns = description["tree"]["parent_columns"]
        if not (separator and all(isinstance(each, str) for each in [separator, *columns])):
            raise ValueError("its tree is not described")
        return replace(self, separator=separator, parent_columns=tuple(columns))

    def levels(self, label: str) -> Path:
        return path_of(label, self.separator)

    def suits(self, loss: Loss, output_count: int) -> bool:
        return loss.activation == SOFTMAX and output_count > 0

    def check_trainable(self, stats: Any, labels: Sequence[str], loss: Loss) -> None:
        """Refuse data or a loss that gives a text anything but one path."""
        if self.for_data(stats) != SINGLE_LABEL:
            raise UserError(
                f"A tree gives each text one path, but {stats.multi_label + stats.label_free:,} "
                "examples have several labels, or none. Remove those rows, or leave out "
                f"{option('tree_separator')} to learn each path as a plain label."
            )
        if not self.suits(loss, len(labels)):
            raise UserError(
                f"A tree needs a softmax, and not the {loss.name} loss. Leave out {option('loss')}."
            )
        if self.nodes(labels).depth == 1:
            raise UserError(
                f"No label, such as {labels[0]!r}, is a path with {self.separator!r} between its "
                f"levels. Check {option('tree_separator')}, or leave it out."
            )

    def nodes(self, outputs: Sequence[str]) -> Nodes:
        return Nodes(outputs, self.separator)

    def predictions(self, answers: Paths, names: Sequence[str]) -> list[Prediction]:  # type: ignore[override]
        nodes = answers.nodes
        steps = answers.steps
        levels = [nodes.paths[node][-1] for node in steps.values.tolist()]
        probabilities = weights_of(steps).tolist()
        bounds = steps.offsets.tolist()
        pairs = zip(super().predictions(answers, nodes.names), bounds, bounds[1:], strict=False)
        return [
            PathPrediction(flat.labels, flat.probabilities, levels[a:b], probabilities[a:b])
            for flat, a, b in pairs
        ]


TREE = Tree()


def with_tree(task: Task, separator: str | None, parent_columns: Sequence[str | int]) -> Task:
    """The tree that these options ask for, or else `task`. A tree fills in what they leave open."""
    if not (separator or parent_columns):
        return task
    task.require_labels(
        f"A regression has no tree of labels. Leave out {option('parent_column')} and "
        f"{option('tree_separator')}."
    )
    names = tuple(map(str, parent_columns)) or task.parent_columns
    are_positions = any(map(str.isdecimal, names))  # They mean nothing in another file.
    return Tree(separator or task.separator or SEPARATOR, () if are_positions else names)
