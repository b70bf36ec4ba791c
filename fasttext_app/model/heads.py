"""From a text's vector to each label's probability, by whichever loss trained the model."""

import numpy as np

from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.native.linear import multiply, sigmoid, softmax

SOFTMAX, SIGMOID, STEPS, TREE = range(4)
NUDGE = 1e-5  # fastText adds this to a probability before taking its logarithm.

_STEPS = (1 / (1 + np.exp(-np.linspace(-8, 8, 513)))).astype(np.float32)


def head_of(loss: str | None, stepped: bool) -> int:
    if loss in ("ova", "ns"):
        return STEPS if stepped else SIGMOID
    return TREE if loss == "hs" else SOFTMAX


@inline
def _stepped_sigmoid(scores: Out[np.float32]) -> None:
    """fastText's table: 32 steps to a unit from -8 to 8, and exactly 0 or 1 beyond."""
    for i, score in enumerate(scores):
        if abs(score) <= 8:
            scores[i] = _STEPS[int((score + np.float32(8)) * 32)]
        elif abs(score) > 8:  # A NaN stays one.
            scores[i] = score > 0


@inline
def _descend(scores: Out[np.float32], children: In[np.int32], reach: Out[np.float32]) -> None:
    """Turn the probability of yes at each question into that of reaching each label."""
    count, nudge = len(scores), np.float32(NUDGE)
    reach[2 * count - 2] = 1
    for row in range(count - 2, -1, -1):
        no = np.float32(1) - scores[row]
        reach[children[2 * row]] = reach[count + row] * (max(no, np.float32(0)) + nudge)
        reach[children[2 * row + 1]] = reach[count + row] * (scores[row] + nudge)
    for label in range(count):
        scores[label] = reach[label]


@kernel
def classify(
    hidden: In[np.float32],
    output: In[np.float32],
    bias: In[np.float32],
    head: int,
    probabilities: Out[np.float32],
) -> None:
    """With no `output`, the hidden vectors are scores already.

    `STEPS` and `TREE` need `complete` next, which is apart so that other models never compile it.
    """
    count = len(bias)
    if len(output):
        multiply(probabilities, output, hidden, bias)
    for text in range(len(probabilities) // count):
        scores = probabilities[text * count : (text + 1) * count]
        for label in range(0 if len(output) else count):
            scores[label] = hidden[text * count + label] + bias[label]
        if head == SOFTMAX:
            softmax(scores)
        elif head != STEPS:
            sigmoid(scores)


@kernel
def complete(
    head: int, children: In[np.int32], reach: Out[np.float32], probabilities: Out[np.float32]
) -> None:
    """`reach` is scratch, with two cells a label."""
    count = len(reach) // 2
    if head == STEPS:
        _stepped_sigmoid(probabilities)
    elif head == TREE:
        for start in range(0, len(probabilities), count):
            _descend(probabilities[start : start + count], children, reach)
