"""Product quantisation: each slice of a row becomes the index of the nearest of 256 centroids."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.codec import CENTROIDS, Quantized
from fasttext_app.model.tables import row_lengths
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.threads import ordered_map

_MAX_SAMPLES = 2**16
_ITERATIONS = 25

Floats = NDArray[np.float32]


def quantized(matrix: Floats, step: int, scaled: bool, threads: int) -> Quantized:
    """Product-quantise a matrix.

    Slices are `step` wide. If `scaled`, the rows' norms are quantised separately.
    """
    lengths = row_lengths(matrix)[:, None]
    divisors = np.where(lengths > 0, lengths, 1) if scaled else np.float32(1)

    def code(start: int) -> tuple[NDArray[np.uint8], Floats]:
        return _kmeans(matrix[:, start : start + step] / divisors)

    slices = list(ordered_map(code, range(0, matrix.shape[1], step), threads))
    return codec.quantized_matrix(slices, _kmeans(lengths) if scaled else None)


def _kmeans(points: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Each point's code, and the centroids, by k-means on a sample."""
    random = np.random.default_rng(0)
    sample = points[random.permutation(len(points))[:_MAX_SAMPLES]]
    centroids = np.resize(sample, (CENTROIDS, points.shape[1]))
    if len(points) <= CENTROIDS:  # Each point is a centroid.
        return _nearest(points, centroids), centroids
    for _ in range(_ITERATIONS):
        codes = _nearest(sample, centroids)
        sums = np.stack([np.bincount(codes, column, CENTROIDS) for column in sample.T], axis=1)
        counts = np.bincount(codes, minlength=CENTROIDS)
        centroids = (sums / counts.clip(1)[:, None]).astype(np.float32)
        centroids[counts == 0] = random.choice(sample, (counts == 0).sum())
    return _nearest(points, centroids), centroids


def _nearest(points: Floats, centroids: Floats) -> NDArray[np.uint8]:
    codes = np.empty(len(points), np.uint8)
    distances = np.empty(CENTROIDS, np.float32)
    _write_nearest(points.ravel(), centroids.T.flatten(), distances, codes)
    return codes


@kernel
def _write_nearest(
    points: In[np.float32],
    columns: In[np.float32],
    distances: Out[np.float32],
    codes: Out[np.uint8],
) -> None:
    """Argmin as one integer minimum: each distance's lowest byte is replaced by its code.

    That works because non-negative floats sort as their bits do.
    """
    width = len(columns) // CENTROIDS
    bits = distances.view(np.int32)
    for point in range(len(codes)):
        distances[:] = 0
        for j in range(width):
            cell = points[point * width + j]
            column = columns[j * CENTROIDS :]
            for code in range(len(distances)):
                distances[code] += (column[code] - cell) * (column[code] - cell)
        least = np.int32(2**31 - 1)
        for code in range(len(bits)):
            least = min(least, np.int32(bits[code] & -CENTROIDS | code))
        codes[point] = least & (CENTROIDS - 1)
