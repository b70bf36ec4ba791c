import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import Ragged, UserError
from fasttext_app.ragged import concatenate, row_range, take

rows = st.lists(st.lists(st.integers(0, 99), max_size=5), max_size=6)


def test_lengths_count_trailing_empty_rows_and_round_up():
    assert Ragged.from_lists([[1, 2], [3]]).lengths().tolist() == [2, 1]
    assert Ragged.from_lists([[1, 2], [3]]).lengths(per=2).tolist() == [1, 1]
    assert Ragged.from_lists([[1, 2, 3], [], []]).lengths(per=2).tolist() == [2, 0, 0]


@given(st.lists(rows, min_size=1, max_size=4))
def test_stack_adds_a_dimension(parts):
    stacked = Ragged.stack([Ragged.from_lists(part) for part in parts])
    longest = max((len(row) for part in parts for row in part), default=0)
    assert stacked.to_lists() == parts
    assert stacked.dense_shape == (len(parts), max(map(len, parts)), longest)


def test_stack_gives_unweighted_parts_a_weight_of_one():
    parts = [Ragged.from_lists([[1]], weights=[[3]]), Ragged.from_lists([[2], [4]])]
    assert Ragged.stack(parts).values.weights.tolist() == [3, 1, 1]


@given(rows, rows, st.data())
def test_joining_and_choosing_rows_match_lists(first, second, data):
    both = first + second + [[7]]
    bags = concatenate([Ragged.from_lists(part, weights=part) for part in (first, second, [[7]])])
    chosen = data.draw(st.lists(st.integers(0, len(both) - 1)))
    taken = take(bags, np.array(chosen, np.int64))
    assert taken.to_lists() == [both[row] for row in chosen]
    assert taken.weights.tolist() == taken.values.tolist()
    assert row_range(bags, len(first), len(both)).to_lists() == both[len(first) :]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Ragged.from_lists([[1, 2], [3]], weights=[[1], [2, 3]]), "weights do not match"),
        (lambda: Ragged([1, 2], [0, 2], [1.0]), "weights do not match"),
        (lambda: Ragged([1, 2], [0, 3]), "offsets must rise"),
        (lambda: Ragged([1, 2], [0, 2, 1, 2]), "offsets must rise"),
        (lambda: Ragged.from_lists([[1.5]]), "integers"),
    ],
)
def test_inconsistent_parts_are_refused(build, message):
    with pytest.raises(UserError, match=message):
        build()
