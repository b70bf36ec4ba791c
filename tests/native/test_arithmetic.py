import crc32c as oracle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app.native import simd
from fasttext_app.native.crc import crc32c
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.native.linear import add_rows, add_to_rows, multiply, sigmoid, softmax


@kernel
def head(scores: Out[np.float32], one_vs_all: bool) -> None:
    if one_vs_all:
        sigmoid(scores)
    else:
        softmax(scores)


@kernel
def round_trip(floats: In[np.float32], halves: Out[np.uint16], back: Out[np.float32]) -> None:
    for at in range(0, len(floats), simd.LANES):
        simd.store_halves(halves, at, simd.load(floats, at))
        simd.store(back, at, simd.load_halves(halves, at))


@kernel
def product(
    result: Out[np.float32], matrix: In[np.float32], vector: In[np.float32], bias: In[np.float32]
) -> None:
    multiply(result, matrix, vector, bias)


@kernel
def add_then_sum(
    table: Out[np.float32],
    rows: In[np.int32],
    weights: In[np.float32],
    step: In[np.float32],
    sums: Out[np.float32],
) -> None:
    add_to_rows(table, len(sums), rows, weights, step, 1, True)
    add_rows(sums, 0, table.view(np.uint8), False, len(sums), rows, weights, 0, len(rows))


@pytest.mark.parametrize("width", [1, 2, 3, 8, 21, 125, 192])
def test_adding_to_rows_and_summing_them_match_numpy(width):
    random = np.random.default_rng(0)
    table, weights, step = (
        random.random(shape, np.float32) for shape in ((50, width), 37, width + 1)
    )
    rows, sums = random.permutation(50)[:37].astype(np.int32), np.ones(width, np.float32)
    expected = table.copy()
    expected[rows] += weights[:, None] * step[1:]
    add_then_sum(table.ravel(), rows, weights, step, sums)
    np.testing.assert_allclose(table, expected, rtol=1e-5)
    np.testing.assert_allclose(sums, 1 + weights @ expected[rows], rtol=1e-5)


@given(st.integers(1, 70), st.integers(1, 27) | st.integers(100, 300), st.integers(1, 3))
def test_the_output_layer_matches_numpy(count, width, texts):
    random = np.random.default_rng(0)
    matrix, vectors, bias = (
        random.random(shape, np.float32) for shape in ((count, width), (texts, width), count)
    )
    found = np.empty((texts, count), np.float32)
    product(found.ravel(), matrix.ravel(), vectors.ravel(), bias)
    np.testing.assert_allclose(found, vectors @ matrix.T + bias, rtol=1e-5)


@given(st.lists(st.floats(-200, 200, width=32), min_size=1, max_size=40), st.booleans())
def test_heads_match_numpy(scores, one_vs_all):
    exact, found = np.array(scores), np.array(scores, np.float32)
    powers = np.exp(exact - exact.max())
    expected = 1 / (1 + np.exp(-exact)) if one_vs_all else powers / powers.sum()
    head(found, one_vs_all)
    np.testing.assert_allclose(found, expected, rtol=3e-5, atol=1e-30)


@pytest.mark.parametrize("one_vs_all", [False, True])
def test_heads_let_a_nan_through(one_vs_all):
    scores = np.array([0, 1, np.nan, *range(13)], np.float32)
    head(scores, one_vs_all)
    assert np.isnan(scores[2])


def test_every_finite_half_survives_a_round_trip():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    every = every[np.isfinite(every)]
    halves, back = np.empty(len(every), np.uint16), np.empty(len(every), np.float32)
    round_trip(every.astype(np.float32) * np.float32(0.9999), halves, back)
    np.testing.assert_array_equal(halves.view(np.float16), every)
    np.testing.assert_array_equal(back, every)


def test_the_crc_of_the_standard_check_string():
    assert crc32c(np.frombuffer(b"123456789", np.uint8), 0) == 0xE3069283


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_the_crc_continues_from_earlier_bytes(first, second):
    so_far = crc32c(np.frombuffer(first, np.uint8), 0)
    assert crc32c(np.frombuffer(second, np.uint8), so_far) == oracle.crc32c(first + second)
