"""The Huffman tree of hierarchical softmax, built as fastText builds it.

With `count` labels, nodes below `count` are the labels. Node `count + i` is an inner node, whose
branch output row `i` chooses. The last node is the root.
"""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.ragged import Ragged


def children_of(label_counts: NDArray[np.int64]) -> NDArray[np.int32]:
    """For each inner node in turn, its child for a target of 0, then its child for 1."""
    sizes = label_counts.tolist()
    children = []
    leaf = len(sizes) - 1
    inner = len(sizes)
    for _ in range(len(label_counts) - 1):
        for _ in range(2):
            if leaf >= 0 and (inner == len(sizes) or sizes[leaf] < sizes[inner]):
                children.append(leaf)
                leaf -= 1
            else:
                children.append(inner)
                inner += 1
        sizes.append(sizes[children[-2]] + sizes[children[-1]])
    return np.array(children, np.int32)


def with_rarer_labels(label_counts: NDArray[np.int64], added: int) -> NDArray[np.int64]:
    """Counts whose tree is the same, but for `added` labels that branch off the last one.

    Their inner nodes come before the others.
    """
    if not added:
        return label_counts
    counts = np.append(label_counts.clip(1) * 2 * added, np.ones(added, np.int64))
    counts[len(label_counts) - 1] -= added
    return counts


def paths_of(label_counts: NDArray[np.int64]) -> Ragged:
    """For each label, the output rows from it up to the root, weighted by their targets, 0 or 1."""
    count = len(label_counts)
    children = children_of(label_counts).tolist()
    places: list[list[int]] = [[] for _ in range(2 * count - 1)]
    for place in reversed(range(len(children))):
        places[children[place]] = [place, *places[count + place // 2]]
    paths = Ragged.from_lists(places[:count])
    return Ragged((paths.values // 2).astype(np.int32), paths.offsets, paths.values % 2)
