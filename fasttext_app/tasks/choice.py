"""The list of tasks, and how a run's task follows from its loss and its data."""

from fasttext_app.tasks.classification import (
    MULTI_LABEL,
    OPTIONAL_LABEL,
    OPTIONAL_LABELS,
    SINGLE_LABEL,
)
from fasttext_app.tasks.losses import LOSSES, loss_named
from fasttext_app.tasks.regression import REGRESSION
from fasttext_app.tasks.targets import Targets
from fasttext_app.tasks.task import Task
from fasttext_app.tasks.tree import TREE

_ALL = SINGLE_LABEL, MULTI_LABEL, OPTIONAL_LABEL, OPTIONAL_LABELS, REGRESSION, TREE
TASKS: dict[str, Task] = {task.name: task for task in _ALL}


def task_of_loss(loss: str | None) -> Task:
    """The task before the data is read. `for_data` then gives the variant that the data needs."""
    return TASKS[LOSSES[loss].task] if loss else SINGLE_LABEL


def implied_task(loss: str | None, has_thresholds: bool) -> Task:
    """The task of a model whose file does not name one."""
    return MULTI_LABEL if has_thresholds or loss_named(loss).multi_label else task_of_loss(loss)


def implied_loss(task: Task) -> str | None:
    """The loss that gives a new model this task, or `None` if the data would."""
    return None if task_of_loss(task.default_loss) == SINGLE_LABEL else task.default_loss


def default_task(targets: type[Targets]) -> Task:
    """For data that has this type of target."""
    return next(task for task in _ALL if task.targets is targets)
