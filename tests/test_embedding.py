import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import Ragged, UserError, lookup

COUNTING = np.arange(10, dtype=np.float32)[:, None]
kinds = pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])


@kinds
@pytest.mark.parametrize(("first", "expected"), [(1, [29.5, 28.5]), (3, [33.5, 28.5])])
def test_weighted_sums(kind, first, expected):
    bags = Ragged.from_lists([[2, 5, 8], [3, 4]], weights=[[first, 1.5, 2.5], [3.5, 4.5]])
    sums = lookup(kind(COUNTING), bags, combiner="sum")
    assert type(sums) is type(kind(COUNTING))
    assert sums[:, 0].tolist() == expected


@kinds
@given(
    bags=st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(-2, 4)), max_size=30)),
    width=st.sampled_from([1, 2, 7, 8, 9, 16, 37]),
    combiner=st.sampled_from(["sum", "mean", "sqrtn"]),
    id_type=st.sampled_from([np.int32, np.int64]),
    cell_type=st.sampled_from([np.float16, np.float32, np.float64]),
)
def test_lookup_matches_the_definition(kind, bags, width, combiner, id_type, cell_type):
    cell_type = np.float32 if kind is torch.as_tensor else cell_type
    table = np.random.default_rng(0).normal(size=(10, width)).astype(cell_type)
    expected = np.zeros((len(bags), width))
    for row, bag in zip(expected, bags, strict=True):
        weights = np.array([weight for _, weight in bag])
        divisor = {"sum": 1, "mean": weights.sum(), "sqrtn": np.linalg.norm(weights)}[combiner]
        row += sum(w * table[i].astype(float) for i, w in bag) / divisor if divisor else 0
    pairs = np.array([pair for bag in bags for pair in bag], id_type).reshape(-1, 2)
    ragged = Ragged(pairs[:, 0], np.cumsum([0, *map(len, bags)]), pairs[:, 1])
    np.testing.assert_allclose(lookup(kind(table), ragged, combiner), expected, atol=1e-4)


def test_the_gradient_is_sparse_and_has_the_tables_shape():
    table = torch.ones(10, 3, requires_grad=True)
    lookup(table, Ragged.from_lists([[2, 5], [2]], weights=[[1, 2], [3]])).sum().backward()
    assert table.grad.is_sparse and table.grad.shape == table.shape
    assert table.grad.to_dense()[:, 0].tolist() == [0, 0, 4, 0, 0, 2, 0, 0, 0, 0]


@kinds
def test_nested_bags_combine_within_each_token(kind):
    bags = Ragged.from_lists([[[1, 3], [5]], [], [[], [2, 4, 6]]])
    result = lookup(kind(COUNTING), bags, "mean")
    assert result.to_lists() == [[[2], [5]], [], [[0], [4]]]
    assert result.offsets.tolist() == bags.offsets.tolist()


@kinds
def test_columns_are_joined_side_by_side(kind):
    columns = [Ragged.from_lists([[1], [2]]), Ragged.from_lists([[3, 4], []])]
    assert lookup([kind(COUNTING), kind(-COUNTING)], columns).tolist() == [[1, -7], [2, 0]]


@kinds
@pytest.mark.parametrize(
    ("bags", "message"),
    [
        (Ragged.from_lists([[10]]), "Id 10 is out of range"),
        (Ragged.from_lists([[-1]]), "Id -1 is out of range"),
        (Ragged.from_lists([[2**32]]), "out of range"),
        ([Ragged.from_lists([[1]]), Ragged.from_lists([[1], [2]])], "unequal batch sizes"),
    ],
)
def test_bad_bags_are_refused(kind, bags, message):
    with pytest.raises(UserError, match=message):
        lookup(kind(COUNTING), bags)
