"""From texts' vectors to their probabilities, as operators: `model/head.py`."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.export.onnx.graph import Value
from fasttext_app.model.head import NUDGE, ODDS_CEILING, Head
from fasttext_app.model.shortlist import PROBES, Shortlist
from fasttext_app.tasks.losses import IDENTITY, SIGMOID, SOFTMAX, STEPPED_SIGMOID, TREE
from fasttext_app.tasks.nodes import Nodes


def probabilities(head: Head, hidden: Value) -> Value:
    """The labels' probabilities, with the shape (texts, labels)."""
    graph = hidden.graph
    scores = hidden @ graph.weights(head.weight.T) if head.weight.size else hidden
    scores += graph.weights(head.bias)
    if head.shortlist:
        scores = _shortlisted(head.shortlist, hidden, scores)
    if head.activation == IDENTITY:
        return scores
    if head.activation == SOFTMAX:
        shares = scores.op("Softmax")
        return _with_odds(shares, *head.odds) if head.odds else shares
    if head.activation == SIGMOID:
        knee, slope = map(float, head.bend)
        return _sigmoid(scores + (scores - knee).op("Min", 0.0) * slope if slope else scores)
    if head.activation == STEPPED_SIGMOID:
        steps = _sigmoid(((scores + 8.0) * 32.0).op("Floor") / 32.0 - 8.0)
        return (scores.op("Abs") > 8.0).where((scores > 0.0).cast(np.float32), steps)
    if head.activation == TREE:
        return _descended(_sigmoid(scores), head.children)
    raise UserError("The model cannot be an ONNX file: its kind of output has no graph.")


def paths(nodes: Nodes, of_labels: Value) -> tuple[Value, Value]:
    """`Nodes.descend`, as texts × levels: the nodes and their probabilities, or -1 and 0."""
    graph = of_labels.graph
    levels = [_of_groups(of_labels, groups) for groups in nodes.groups[:-1]] + [of_labels]
    is_open = of_labels > -1.0
    for groups, level in zip(map(graph.weights, nodes.groups), levels, strict=True):
        best = is_open.where(level, -1.0).op("ArgMax", axis=1)
        is_open = groups[best].op("Equal", groups)
    path = graph.weights(nodes.chains)[best.reshape(-1)].cast(np.int64)
    along = graph.concat(*(level.op("GatherElements", best, axis=1) for level in levels), axis=1)
    return path, (path < 0).where(0.0, along)


def _of_groups(of_labels: Value, groups: np.ndarray) -> Value:
    """For each text and label, the sum of the probabilities in the label's group."""
    weights = of_labels.graph.weights
    sizes = np.bincount(groups)
    ordered = of_labels.op("Gather", weights(np.argsort(groups, kind="stable")), axis=1)
    totals = ordered.op("Pad", [0, 1, 0, 0]).cast(np.float64).op("CumSum", 1)
    ends = sizes.cumsum()[groups]
    after, before = (
        totals.op("Gather", weights(at), axis=1) for at in (ends, ends - sizes[groups])
    )
    return (after - before).cast(np.float32).op("Min", 1.0)


def _shortlisted(shortlist: Shortlist, hidden: Value, scores: Value) -> Value:
    """As in the model, a label outside a text's best clusters has the score of its centre."""
    graph = hidden.graph
    centres = hidden @ graph.weights(shortlist.centres.T) + graph.weights(shortlist.centre_bias)
    ranks = centres + graph.weights(shortlist.floor)
    clusters = graph.weights(shortlist.clusters)
    least = graph.ops("TopK", 2, ranks, [PROBES + 1])[0].op("Gather", [PROBES], axis=1)
    left_out = (ranks < least).op("Gather", clusters, axis=1)
    return left_out.where(centres.op("Gather", clusters, axis=1), scores)


def _with_odds(shares: Value, power: float, factor: float) -> Value:
    odds = (shares / shares.graph.op("Sub", ODDS_CEILING, shares)).op("Pow", float(power))
    odds *= float(factor)
    return odds / (odds + 1.0)


def _sigmoid(scores: Value) -> Value:
    """An exact sigmoid. onnxruntime's is approximate, and cannot rank very unlikely labels."""
    return (scores.op("Neg").op("Exp") + 1.0).op("Reciprocal")


def _descended(branches: Value, children: NDArray[np.int32]) -> Value:
    """Hierarchical softmax. Each round doubles how much of its path a node's product covers."""
    graph = branches.graph
    count = len(children) // 2 + 1
    root = 2 * count - 2
    rows = np.arange(len(children)) // 2
    parents = np.full(root + 1, root)
    columns = np.full(root + 1, 2 * count)
    parents[children] = count + rows
    columns[children] = rows + count * (np.arange(root) % 2)
    both = graph.concat(graph.op("Sub", 1.0, branches), branches, axis=1) + NUDGE
    reach = both.op("Pad", [0, 0, 0, 1], 1.0).op("Gather", columns, axis=1)
    ancestors = graph.constant(parents)
    while True:
        reach *= reach.op("Gather", ancestors, axis=1)
        if ((parents := parents[parents]) == root).all():
            return reach.op("Slice", [0], [count], [1])
        ancestors = ancestors[ancestors]
