"""The output layer's kernels. NumPy is the reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app.model.head import Head
from fasttext_app.tasks.losses import IDENTITY, SIGMOID


@given(st.integers(1, 100), st.integers(1, 40), st.integers(1, 14))
def test_scores_match_numpy_and_do_not_depend_on_the_other_texts(labels, width, texts):
    random = np.random.default_rng(0)
    shapes = (labels, width), labels, (texts, width)
    weight, bias, hidden = (random.standard_normal(shape, np.float32) for shape in shapes)
    head = Head(weight, bias, IDENTITY)
    scores = head.scores(hidden)
    np.testing.assert_allclose(scores, hidden @ weight.T + bias, atol=1e-5)
    np.testing.assert_array_equal(scores, np.concatenate([head.scores(it[None]) for it in hidden]))


@given(st.integers(1, 150), st.integers(1, 5), st.sampled_from([0, 0.9, 0.999]), st.booleans())
def test_the_best_labels_are_those_of_a_stable_sort(labels, k, threshold, stepped):
    hidden = np.random.default_rng(labels).normal(0, 2, (3, labels)).round(1).astype(np.float32)
    weight = np.empty((labels, 0), np.float32)
    head = Head(weight, np.zeros(labels, np.float32), SIGMOID, stepped=stepped)
    order = range(labels)[:: -1 if stepped else 1]  # fastText gives a tie to the last label.
    expected = [
        [it for it in sorted(order, key=lambda it: -row[it])[:k] if row[it] >= threshold]
        for row in head.probabilities(hidden)
    ]
    best = head.top_k(hidden, k, threshold, None)
    assert [it.tolist() for it in np.split(best.values, best.offsets[1:-1])] == expected
