"""The output layer's product, with its weights in the order in which a processor multiplies best.

A panel has 16 labels' weights, column after column. It stays in the cache while every text is
multiplied by it. A score adds its terms in one order, so it does not depend on the other texts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline
from fasttext_app.native.linear import aligned_zeros
from fasttext_app.native.simd import LANES

_LABELS = 2 * LANES  # In a panel.
_TEXTS = 6  # Their sums for one panel fill the registers.
_PANELS = 4  # Multiplied together for a lone text, to keep the processor busy.


def panels_of(weight: NDArray[np.float32], bias: NDArray[np.float32]) -> NDArray[np.float32]:
    """The flat panels of a matrix of labels × width. The bias is each one's first column."""
    count, width = weight.shape
    panels = aligned_zeros(-(-count // _LABELS), (1 + width) * _LABELS)
    cells = panels.reshape(len(panels), 1 + width, _LABELS)
    for lane in range(_LABELS):
        own = cells[: len(bias[lane::_LABELS]), :, lane]
        own[:, 0] = bias[lane::_LABELS]
        own[:, 1:] = weight[lane::_LABELS]
    return panels.reshape(-1)


@inline
def _column(panels: In[np.float32], at: int) -> Any:
    return simd.load(panels, at), simd.load(panels, at + LANES)


@inline
def _added(sums: Any, column: Any, vectors: In[np.float32], at: int) -> Any:
    """`sums + column * vectors[at]`"""
    cell = simd.splat(simd.read_float(vectors, at))
    return sums[0] + cell * column[0], sums[1] + cell * column[1]


@inline
def _store(scores: Out[np.float32], at: int, labels: int, sums: Any) -> None:
    """Write a panel's scores. `labels` is how many are left, which may not fill a panel."""
    if labels >= _LABELS:
        simd.store(scores, at, sums[0])
        simd.store(scores, at + LANES, sums[1])
        return
    for lane in range(labels):
        scores[np.uint64(at + lane)] = simd.lane(sums[0] if lane < LANES else sums[1], lane % LANES)


@inline
def _six_texts(panel: In[np.float32], vectors: In[np.float32], width: int) -> Any:
    a = b = c = d = e = f = _column(panel, 0)
    for j in range(width):
        column = _column(panel, (1 + j) * _LABELS)
        a = _added(a, column, vectors, j)
        b = _added(b, column, vectors, j + width)
        c = _added(c, column, vectors, j + 2 * width)
        d = _added(d, column, vectors, j + 3 * width)
        e = _added(e, column, vectors, j + 4 * width)
        f = _added(f, column, vectors, j + 5 * width)
    return a, b, c, d, e, f


@inline
def _four_panels(panels: In[np.float32], vector: In[np.float32], width: int) -> Any:
    """One text's sums for four panels. If fewer are left, the last is repeated."""
    size = (1 + width) * _LABELS
    last = len(panels) - size
    second, third, fourth = min(size, last), min(2 * size, last), min(3 * size, last)
    a, b = _column(panels, 0), _column(panels, second)
    c, d = _column(panels, third), _column(panels, fourth)
    for j in range(width):
        at = (1 + j) * _LABELS
        a = _added(a, _column(panels, at), vector, j)
        b = _added(b, _column(panels, second + at), vector, j)
        c = _added(c, _column(panels, third + at), vector, j)
        d = _added(d, _column(panels, fourth + at), vector, j)
    return a, b, c, d


@inline
def multiply_panels(
    scores: Out[np.float32], panels: In[np.float32], vectors: In[np.float32], count: int
) -> None:
    """`scores[:] = vectors @ weight.T + bias`, for `count` labels. See `panels_of`."""
    width = len(panels) // (count + -count % _LABELS) - 1
    texts = len(scores) // count
    grouped = texts - texts % _TEXTS
    for label in range(0, count, _LABELS):
        panel = panels[label * (1 + width) :]
        for text in range(0, grouped, _TEXTS):
            six = _six_texts(panel, vectors[text * width :], width)
            for n in range(_TEXTS):
                _store(scores, (text + n) * count + label, count - label, six[n])
    for label in range(0, count, _PANELS * _LABELS):
        for text in range(grouped, texts):
            four = _four_panels(panels[label * (1 + width) :], vectors[text * width :], width)
            for n in range(_PANELS):
                first = label + n * _LABELS
                _store(scores, text * count + first, count - first, four[n])
