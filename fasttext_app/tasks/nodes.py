"""The tree that a model's labels make, and the way down it to an answer.

A model scores only its labels. A node's probability is the sum of those of the labels under it.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fasttext_app.ragged import Ragged, compress, concatenate, emptied, weights_of
from fasttext_app.tasks.targets import Labels

Floats = NDArray[np.float32]
Path = tuple[str, ...]


def path_of(label: str, separator: str) -> Path:
    """Its names from the top down. Blank ones are passed over, so `/a / b` is `a`, then `b`."""
    return tuple(filter(None, map(str.strip, label.split(separator)))) or (label,)


def _beginnings(label: str, separator: str) -> list[str]:
    """The label as written, up to the end of each name. The last is the whole label."""
    pieces = label.split(separator)
    ends = [count for count, piece in enumerate(pieces, 1) if piece.strip()]
    return [*(separator.join(pieces[:end]).rstrip() for end in ends[:-1]), label]


class Paths(Labels):
    """Each text's answers, as nodes weighted by their probabilities."""

    def __init__(self, answers: Ragged, steps: Ragged, nodes: "Nodes") -> None:
        """`steps` has the same for each level of a text's first answer, from the top down."""
        super().__init__(answers)
        self.steps = steps
        self.nodes = nodes

    @classmethod
    def joined(cls, parts: Sequence["Paths"]) -> Self:
        return cls(concatenate(parts), concatenate([part.steps for part in parts]), parts[0].nodes)

    def without(self, texts: NDArray[np.bool_]) -> Self:
        """With no answer for the marked texts."""
        return type(self)(emptied(self, texts), emptied(self.steps, texts), self.nodes)

    def labels_only(self) -> Ragged:
        """Without the ancestors that are not labels themselves."""
        return compress(self, self.values < self.nodes.groups.shape[1])


class Nodes:
    """The nodes are numbered: first the model's labels, then their other ancestors.

    Attributes:
        names: Each node's whole path, written as a label.
        paths: The same, as a name for each level.
        groups: Levels × labels. The labels that share a path down to a level have one number there,
            from 0. A label with a shorter path stands alone in the levels below its end.
        chains: Nodes × levels. Each node's ancestors from the top down, itself, and then -1.
    """

    def __init__(self, labels: Sequence[str], separator: str) -> None:
        self.separator = separator
        self.names = list(labels)
        self.paths = [path_of(label, separator) for label in labels]
        self.depth = max(map(len, self.paths))
        self.groups = np.array([self._grouped(level) for level in range(1, self.depth + 1)])
        self.groups[-1] = np.arange(len(labels))
        self._orders = np.argsort(self.groups, axis=1, kind="stable")
        self._starts = [np.append(0, np.bincount(each).cumsum()[:-1]) for each in self.groups]

        numbers = {path: number for number, path in reversed(list(enumerate(self.paths)))}
        members = list(range(len(labels)))  # For each node, one of its labels.
        for member, label in enumerate(labels):
            for length, name in enumerate(_beginnings(label, separator), 1):
                if (path := self.paths[member][:length]) not in numbers:
                    numbers[path] = len(self.names)
                    self.names.append(name)
                    self.paths.append(path)
                    members.append(member)
        self.chains = np.full((len(self.names), self.depth), -1, np.int32)
        for node, path in enumerate(self.paths):
            above = [numbers[path[:length]] for length in range(1, len(path))]
            self.chains[node, : len(path)] = *above, node

        levels = np.array([len(path) - 1 for path in self.paths])
        first_columns = np.cumsum([0, *map(len, self._starts)])
        # Each node's place among the groups of all the levels.
        self.columns = first_columns[levels] + self.groups[levels, members]

    def sums(self, probabilities: np.ndarray) -> list[np.ndarray]:
        """From texts × labels to texts × groups, for each level."""
        upper = zip(self._orders[:-1], self._starts, strict=False)
        sums = [np.add.reduceat(probabilities[:, order], starts, axis=1) for order, starts in upper]
        return [*(each.clip(max=1) for each in sums), probabilities]

    def descend(self, sums: Sequence[np.ndarray]) -> NDArray[np.int64]:
        """Each text's label, reached by taking the likeliest child at each level."""
        is_open = np.ones(sums[-1].shape, np.bool_)
        for groups, level in zip(self.groups, sums, strict=True):
            best = np.where(is_open, level[:, groups], -1).argmax(axis=1)
            is_open = groups == groups[best, None]
        return best

    def rank(
        self, probabilities: Floats, k: int, threshold: float, among: np.ndarray | None
    ) -> Paths:
        """Each text's answer, and then the likeliest other labels that reach the threshold.

        An answer under the threshold falls back to its deepest ancestor that reaches it.

        Args:
            probabilities: Texts × labels.
            k: The most answers, or -1 for all.
            among: The only nodes to give. They are ranked by probability, and none falls back.
        """
        sums = self.sums(probabilities)
        of_nodes = np.concatenate(sums, axis=1)[:, self.columns]
        texts = np.arange(len(of_nodes))
        least = np.float32(threshold)
        if among is None:
            candidates = np.arange(probabilities.shape[1])
            first = self.descend(sums)
        else:
            candidates = among
            first = among[of_nodes[:, among].argmax(axis=1)]

        chains = self.chains[first]
        along = np.take_along_axis(of_nodes, chains, axis=1)
        is_sure = (chains >= 0) & (along >= least)
        if among is not None:
            is_sure &= of_nodes[texts, first, None] >= least
        is_sure = np.logical_and.accumulate(is_sure, axis=1)
        lengths = is_sure.sum(axis=1)
        steps = _kept(chains, along, is_sure)

        nodes = chains[texts, lengths - 1, None]
        if k != 1:
            is_first = (candidates == first[:, None]) | (candidates == nodes)
            merits = np.where(is_first, -1, of_nodes[:, candidates])
            order = np.argsort(-merits, axis=1, kind="stable")[:, : None if k == -1 else k - 1]
            others = np.where(np.take_along_axis(is_first, order, axis=1), -1, candidates[order])
            nodes = np.concatenate([nodes, others], axis=1)
        values = np.take_along_axis(of_nodes, nodes, axis=1)
        is_given = (nodes >= 0) & (values >= least) & (lengths > 0)[:, None]
        return Paths(_kept(nodes, values, is_given), steps, self)

    def counts_by_threshold(
        self, probabilities: Floats, truth: NDArray[np.bool_], thresholds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The texts that `rank` answers at each threshold, and those whose answer is right.

        An ancestor of the true label is right. `truth` is texts × labels.
        """
        steps = self.rank(probabilities, 1, 0.0, None).steps
        texts = np.arange(len(steps)).repeat(steps.lengths())
        true_groups = np.concatenate(self.sums(truth.astype(np.float32)), axis=1)
        is_right = true_groups[texts, self.columns[steps.values]]
        # Each step down changes a text's answer from the one before, or from none.
        is_top = np.zeros(len(texts))
        is_top[steps.offsets[:-1]] = 1
        gains = is_right - np.roll(is_right, 1) * (1 - is_top)
        order = np.argsort(-weights_of(steps))
        taken = np.searchsorted(-weights_of(steps)[order], -thresholds.astype(np.float32), "right")
        answers, right = (np.append(0, each[order].cumsum())[taken] for each in (is_top, gains))
        return answers, right

    def _grouped(self, length: int) -> list[int]:
        numbers: dict[Path, int] = {}
        return [numbers.setdefault(path[:length], len(numbers)) for path in self.paths]


def _kept(nodes: np.ndarray, probabilities: np.ndarray, kept: NDArray[np.bool_]) -> Ragged:
    """The marked cells of each row."""
    offsets = np.append(0, kept.sum(axis=1).cumsum())
    return Ragged(nodes[kept].astype(np.int32), offsets, probabilities[kept])
