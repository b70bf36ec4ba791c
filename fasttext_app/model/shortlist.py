"""Scoring a shortlist of very many labels, as an inverted file does in nearest-neighbour search.

The output's rows are clustered. A text scores each cluster's centre, and then the labels of the
`PROBES` best clusters. Any other label has the score of its centre. Cluster 0 holds the commonest
labels, and is always scored. The work grows with the square root of the number of labels.

Every device and the ONNX graph follow this rule, so they give the same probabilities.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.model.lookup import sum_rows
from fasttext_app.native import simd
from fasttext_app.native.arrow import offsets_of
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import aligned_zeros, dot, multiply, softmax
from fasttext_app.native.simd import LANES
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import Ragged, weights_of

PROBES = 32
_CLUSTERS = 3  # The number of clusters is this times sqrt(labels).
_COMMON = 16  # Cluster 0 has at least this times sqrt(labels).
# The share of the labels in cluster 0. With more, a shortlist would save little.
_MAX_COMMON_SHARE = 1 / 3
# The share of training texts whose best label a shortlist may miss. New texts get fewer rare
# labels.
_MAX_MISSED_SHARE = 0.03
_ROUNDS = 3  # The iterations of k-means.
_ROWS_AT_ONCE = 128

Floats = NDArray[np.float32]


def clusters_of(
    weight: Floats, bias: Floats, label_counts: np.ndarray, hidden: Floats, threads: int
) -> NDArray[np.int32] | None:
    """Each label's cluster. `None` if no shortlist that pays has the best labels of these texts.

    Cluster 0 takes in more labels until few enough of those are missed.
    """
    order = np.argsort(-label_counts, kind="stable").astype(np.int32)
    root = math.isqrt(len(bias))
    clusters = np.zeros(len(bias), np.int32)
    rare = order[min(_COMMON * root, len(bias) // 4) :]
    clusters[rare] = 1 + _k_means(weight, rare, _CLUSTERS * root, threads)
    if not are_usable(clusters):
        return None
    best = _best_rows(hidden, weight, bias, threads)
    chosen = Shortlist(weight, bias, clusters).choose(hidden)[1]
    missed = best[(chosen != clusters[best, None]).all(axis=1)]
    places = np.sort(np.argsort(order)[missed])[::-1][int(_MAX_MISSED_SHARE * len(hidden)) :]
    common = places.max(initial=0) + 1
    clusters[order[:common]] = 0
    clusters = np.unique(clusters, return_inverse=True)[1].astype(np.int32)
    return clusters if common <= _MAX_COMMON_SHARE * len(bias) and are_usable(clusters) else None


def _k_means(weight: Floats, rows: NDArray[np.int32], count: int, threads: int) -> np.ndarray:
    """For each of these rows, its cluster by cosine. No cluster is empty."""
    points = weight[rows]
    centres = points[:: max(1, len(rows) // count)]
    for _ in range(_ROUNDS):
        centres = _aligned(centres / np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-30))
        nearest = _best_rows(points, centres, np.zeros(len(centres), np.float32), threads)
        nearest = np.unique(nearest, return_inverse=True)[1]
        centres = sum_rows(points, _members(nearest))
    return nearest


def _best_rows(vectors: Floats, matrix: Floats, bias: Floats, threads: int) -> np.ndarray:
    def best(part: Floats) -> np.ndarray:
        return _product(_aligned(part), matrix, bias).argmax(axis=1)

    parts = np.array_split(vectors, 1 + len(vectors) // _ROWS_AT_ONCE)
    return np.concatenate(list(ordered_map(best, parts, threads)))


def are_usable(clusters: NDArray[np.int32]) -> bool:
    """Whether they count up from 0, with enough of them to choose from."""
    numbers = np.unique(clusters)
    return len(numbers) > PROBES and np.array_equal(numbers, np.arange(len(numbers)))


class _Scored(NamedTuple):
    centres: Floats  # Texts × clusters.
    chosen: NDArray[np.int64]  # Texts × the clusters whose labels are scored.
    labels: Ragged  # Each text's, weighted by their scores.


class Shortlist:
    def __init__(self, weight: Floats, bias: Floats, clusters: NDArray[np.int32]) -> None:
        self._weight = weight
        self._bias = bias
        self.clusters = clusters
        self._members = members = _members(clusters)
        self._lengths = members.lengths()
        self._sizes = self._lengths.astype(np.float32)
        shares = Ragged(members.values, members.offsets, 1 / self._sizes[clusters[members.values]])
        self.centres = _aligned(sum_rows(weight, shares))
        self.centre_bias = sum_rows(bias[:, None], shares)[:, 0]
        self.floor = np.zeros(len(self._sizes), np.float32)  # Added to the centres' scores to rank.
        self.floor[0] = np.inf

    @property
    def usual_length(self) -> int:
        """About how many labels a text scores. A larger cluster is chosen more often."""
        return int(self._sizes[0] + PROBES * np.average(self._sizes[1:], weights=self._sizes[1:]))

    def holds_best(self, k: int, among: np.ndarray | None) -> bool:
        """Whether the best `k` labels are scored ones. No cluster's best is below its centre."""
        return among is None and k <= PROBES

    def scores(self, hidden: Floats) -> Floats:
        """Texts × labels."""
        centres, _, labels = self._scored(hidden)
        scores = centres.take(self.clusters, axis=1)
        _scatter(labels.values, weights_of(labels), labels.offsets, scores.reshape(-1))
        return scores

    def probabilities(self, hidden: Floats) -> Ragged:
        """Each text's scored labels, weighted by their shares of a softmax over all labels."""
        centres, chosen, labels = self._scored(hidden)
        rest = centres + np.log(self._sizes)
        np.put_along_axis(rest, chosen, -np.inf, axis=1)
        scratch = np.empty(labels.lengths().max(initial=0) + len(self._sizes), np.float32)
        _normalize(weights_of(labels), labels.offsets, rest.reshape(-1), scratch)
        return labels

    def choose(self, hidden: Floats) -> tuple[Floats, NDArray[np.int64]]:
        """For each text, the centres' scores and the clusters whose labels it scores."""
        centres = _product(hidden, self.centres, self.centre_bias)
        return centres, np.argpartition(centres + self.floor, -PROBES - 1)[:, -PROBES - 1 :]

    def _scored(self, hidden: Floats) -> _Scored:
        centres, chosen = self.choose(hidden)
        members = self._members
        probes = chosen.reshape(-1)
        starts = offsets_of(self._lengths[probes])
        by_cluster = _members(probes)
        labels = np.empty(starts[-1], np.int32)
        scores = np.empty(starts[-1], np.float32)
        _score_clusters(
            *(self._weight.reshape(-1), self._bias, members.values, members.offsets),
            *(_aligned(hidden).reshape(-1), by_cluster.values, by_cluster.offsets),
            *(starts, labels, scores),
        )
        return _Scored(centres, chosen, Ragged(labels, starts[:: PROBES + 1].copy(), scores))


def _members(clusters: np.ndarray) -> Ragged:
    """For each cluster, the places that name it."""
    places = np.argsort(clusters, kind="stable").astype(np.int32)
    return Ragged(places, offsets_of(np.bincount(clusters)))


def _aligned(matrix: Floats) -> Floats:
    copy = aligned_zeros(*matrix.shape)
    copy[:] = matrix
    return copy


def _product(vectors: Floats, matrix: Floats, bias: Floats) -> Floats:
    """`vectors @ matrix.T + bias`. Unlike NumPy's, a row of it does not depend on the others."""
    result = np.empty((len(vectors), len(bias)), np.float32)
    _multiply(result.reshape(-1), matrix.reshape(-1), vectors.reshape(-1), bias)
    return result


@kernel
def _multiply(
    results: Out[np.float32], matrix: In[np.float32], vectors: In[np.float32], bias: In[np.float32]
) -> None:
    multiply(results, matrix, vectors, bias)


@inline
def _eight_dots(matrix: In[np.float32], rows: In[np.int32], vector: In[np.float32]) -> Any:
    """The products of `vector` with the first eight `rows`, over whole runs of `LANES` cells."""
    width = len(vector)
    a = b = c = d = e = f = g = h = simd.splat(0.0)
    for j in range(0, width - LANES + 1, LANES):
        cells = simd.load(vector, j)
        a = a + cells * simd.load(matrix, rows[0] * width + j)
        b = b + cells * simd.load(matrix, rows[1] * width + j)
        c = c + cells * simd.load(matrix, rows[2] * width + j)
        d = d + cells * simd.load(matrix, rows[3] * width + j)
        e = e + cells * simd.load(matrix, rows[4] * width + j)
        f = f + cells * simd.load(matrix, rows[5] * width + j)
        g = g + cells * simd.load(matrix, rows[6] * width + j)
        h = h + cells * simd.load(matrix, rows[7] * width + j)
    return simd.totals((a, b, c, d, e, f, g, h))


@kernel
def _score_clusters(
    weight: In[np.float32],
    bias: In[np.float32],
    members: In[np.int32],
    member_offsets: In[np.int64],
    hidden: In[np.float32],
    probes: In[np.int32],
    probe_offsets: In[np.int64],
    starts: In[np.int64],
    scored: Out[np.int32],
    scores: Out[np.float32],
) -> None:
    """A probe is one of a text's chosen clusters. Its results go from `starts[probe]` on.

    Probes are grouped by cluster, so that eight rows stay in the cache for all their texts.
    """
    width = len(weight) // len(bias)
    for cluster in range(len(probe_offsets) - 1):
        labels = members[member_offsets[cluster] : member_offsets[cluster + 1]]
        for first in range(0, len(labels), LANES):
            rows = labels[first : first + LANES]
            for probe in probes[probe_offsets[cluster] : probe_offsets[cluster + 1]]:
                text = probe // (PROBES + 1)
                at = starts[probe] + first
                vector = hidden[text * width : (text + 1) * width]
                done = width - width % LANES if len(rows) == LANES else 0
                if done:
                    simd.store(scores, at, _eight_dots(weight, rows, vector))
                for n, row in enumerate(rows):
                    score = bias[row] + scores[at + n] if done else bias[row]
                    if done < width:
                        score += dot(weight, row * width + done, vector[done:], width - done)
                    scored[at + n] = row
                    scores[at + n] = score


@kernel
def _scatter(
    labels: In[np.int32], values: In[np.float32], offsets: In[np.int64], dense: Out[np.float32]
) -> None:
    for text in range(len(offsets) - 1):
        first = text * (len(dense) // (len(offsets) - 1))
        for i in range(offsets[text], offsets[text + 1]):
            dense[first + labels[i]] = values[i]


@kernel
def _normalize(
    scores: Out[np.float32], offsets: In[np.int64], rest: In[np.float32], scratch: Out[np.float32]
) -> None:
    """A softmax of each text's scores, beside its row of `rest`."""
    for text in range(len(offsets) - 1):
        own = scores[offsets[text] : offsets[text + 1]]
        others = len(rest) // (len(offsets) - 1)
        for i in range(len(own)):
            scratch[i] = own[i]
        for i in range(others):
            scratch[np.uint64(len(own) + i)] = rest[np.uint64(text * others + i)]
        softmax(scratch[: len(own) + others])
        for i in range(len(own)):
            own[i] = scratch[i]
