"""Scoring answers that may be withheld, or fall back to an ancestor, and each level of a tree."""

from collections.abc import Sequence

import numpy as np

from fasttext_app.evaluation.metrics import (
    AnswerScores,
    LabelCounts,
    LevelScores,
    TreeScores,
    is_correct,
    share,
)
from fasttext_app.ragged import Ragged, compress, row_numbers
from fasttext_app.tasks.nodes import Nodes, Path, Paths, path_of


class LevelCounts:
    """Counts each text's first answer. A label that the model lacks may have ancestors it has."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._numbers: dict[Path, int] = {}
        self._of_nodes = np.array([self._number(path) for path in nodes.paths])
        self._of_labels = np.empty((0, nodes.depth), np.int64)  # -1 below the end of a path.
        self._levels = [LabelCounts() for _ in range(nodes.depth)]
        self._texts = 0
        self._answered = 0
        self._right = 0

    def add(self, answers: Paths, true: Ragged, names: Sequence[str]) -> None:
        """`names` are those of the true labels. The list may grow between calls."""
        if new := [self._chain(name) for name in names[len(self._of_labels) :]]:
            self._of_labels = np.concatenate([self._of_labels, new])
        steps = Ragged(self._of_nodes[answers.steps.values], answers.steps.offsets)
        texts = row_numbers(steps)
        levels = np.arange(len(texts)) - steps.offsets[texts]
        is_last = levels == steps.lengths()[texts] - 1
        for level, counts in enumerate(self._levels):
            wanted = self._of_labels[true.values, level]
            truth = compress(Ragged(wanted, true.offsets), wanted >= 0)
            counts.add(compress(steps, levels == level), truth)
            self._right += int(
                is_correct(compress(steps, is_last & (levels == level)), truth).sum()
            )
        self._texts += len(steps)
        self._answered += int(is_last.sum())

    def scores(self) -> TreeScores:
        names = list(map(repr, self._numbers))
        levels = []
        for counts in self._levels:
            flat = counts.evaluation(names, len(names), 1, 0.0)
            examples = sum(score.support for score in flat.labels.values())
            figures = flat.precision_at_k, flat.recall_at_k, flat.macro_f1
            levels.append(LevelScores(*figures, examples))
        answered = share(self._answered, self._texts)
        return TreeScores(levels, answered, share(self._right, self._answered))

    def _chain(self, label: str) -> list[int]:
        path = path_of(label, self._nodes.separator)
        lengths = range(1, self._nodes.depth + 1)
        return [self._number(path[:length]) if length <= len(path) else -1 for length in lengths]

    def _number(self, path: Path) -> int:
        return self._numbers.setdefault(path, len(self._numbers))


class AnswerCounts:
    """Counts what a rule that may give no label answers."""

    def __init__(self, nodes: Nodes | None, aim: float | None) -> None:
        self._aim = aim
        self._levels = LevelCounts(nodes) if nodes else None
        self._totals = np.zeros(6, np.int64)

    def add(self, answers: Ragged, true: Ragged, names: Sequence[str]) -> None:
        if self._levels and isinstance(answers, Paths):
            self._levels.add(answers, true, names)
        answered = answers.lengths() > 0
        strays = true.lengths() == 0
        correct = is_correct(answers, true)
        of_texts = len(true), answered.sum(), strays.sum(), (answered & strays).sum()
        self._totals += [*of_texts, len(correct), correct.sum()]

    def scores(self) -> AnswerScores:
        texts, answered, strays, labelled, answers, correct = self._totals.tolist()
        precision = self._levels.scores().precision if self._levels else share(correct, answers)
        return AnswerScores(share(answered, texts), precision, strays, labelled, self._aim)
