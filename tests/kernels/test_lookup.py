import numpy as np
import pytest
import torch

from fasttext_app import Ragged, lookup
from fasttext_app.engines.cuda.adagrad import Adagrad
from fasttext_app.engines.cuda.lookup import fused_sums, suits
from fasttext_app.engines.cuda.sums import sgd_step, sum_bags
from fasttext_app.engines.cuda.tiles import MAX_WIDTH, DeviceBags, in_lanes, sent_lanes, tiling
from tests.kernels.cases import DEVICE, bags_of, optimizers, state_with


def assert_same_lookup(bags, width, dtype=torch.float32, tolerance=2e-5):
    cells = torch.tensor(state_with(50, [width]).tables[0]).to(dtype)
    ours, theirs = cells.to(DEVICE, copy=True).requires_grad_(), cells.double().requires_grad_()
    sums, expected = fused_sums(ours, bags), lookup(theirs, bags)
    gradients = torch.randn(sums.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    sums.backward(gradients.to(DEVICE))
    expected.backward(gradients.double())
    assert sums.dtype == dtype and ours.grad.is_sparse
    for found, wanted in ((sums, expected), (ours.grad.to_dense(), theirs.grad.to_dense())):
        torch.testing.assert_close(found.cpu().double(), wanted, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 17, 64, 100, 256, 511, 512])
def test_sums_and_gradients_match_pytorch(width):
    assert_same_lookup(bags_of([0, 1, 7, 0, 33], 50), width)


@pytest.mark.parametrize("lengths", [[], [0, 0], [1, 10_000, 0, 128, 129]], ids=str)
def test_bags_of_any_length(lengths):
    assert_same_lookup(bags_of(np.array(lengths, int), 50), 8, tolerance=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 1e-2)])
def test_tables_of_16_bits(dtype, tolerance):
    assert_same_lookup(bags_of([3, 0, 40], 50), 8, dtype, tolerance)


@pytest.mark.parametrize("width", [8, 100, 4096])
def test_lanes_hold_each_id_of_each_batch_once(width):
    random = np.random.default_rng(width)
    for count in (1, 2, 7, 300, 5000):
        lengths = random.geometric(1 / random.integers(1, 60), (3, count)) - 1
        starts = random.integers(0, 2**40, lengths.shape)
        bags = DeviceBags(None, None, *map(torch.tensor, (starts, starts + lengths)))
        for most_ids in (
            0,
            int(lengths.sum(axis=1).max()),
        ):  # It only sets how finely they are cut.
            lanes = in_lanes(bags, width, most_ids)
            for batch in range(3):
                first, last, owners = (each.numpy() for each in lanes.of_batch(batch)[2:5])
                sizes = (last - first).clip(0)
                np.testing.assert_array_equal(np.bincount(owners, sizes, count), lengths[batch])
                before = (
                    np.cumsum(sizes) - sizes - (np.cumsum(lengths[batch]) - lengths[batch])[owners]
                )
                assert (first == starts[batch][owners] + before)[sizes > 0].all()


@pytest.mark.parametrize("count", [256, 4096])
def test_one_long_text_is_shared_out_in_a_batch_of_any_size(count):
    bags = bags_of([30] * (count - 1) + [200_000], 50)
    lanes = sent_lanes(bags, torch.zeros(50, 100, device=DEVICE))
    assert (lanes.stops - lanes.starts).max() <= len(bags.values) / 2048 + tiling(100)["ROWS"]


def test_a_gradient_that_is_one_number_broadcast():
    table = torch.ones(10, 3, device=DEVICE, requires_grad=True)
    fused_sums(table, Ragged.from_lists([[2, 5], [2]], weights=[[1, 2], [3]])).sum().backward()
    assert table.grad.to_dense()[:, 2].tolist() == [0, 0, 4, 0, 0, 2, 0, 0, 0, 0]


def test_adagrad_leaves_its_counts_and_its_pool_at_zero():
    table, squares = torch.zeros(50, 8, device=DEVICE), torch.zeros(50, device=DEVICE)
    moved = torch.zeros(50, dtype=torch.uint8, device=DEVICE)
    step, bags = Adagrad(table, squares, moved, 40), bags_of([20, 20], 50)
    step(sent_lanes(bags, table), table.new_ones(2, 8), table.new_ones(1))
    assert step._pooled_count.item() == (np.bincount(bags.values) > 1).sum()
    assert not step._uses.any() and not step._pool.any()
    assert moved.nonzero().ravel().tolist() == np.unique(bags.values).tolist()


def test_other_tables_are_left_to_pytorch():
    table = torch.zeros(4, 6, device=DEVICE)
    assert suits(table)
    assert not any(map(suits, (table.T, table.double(), torch.zeros(1, MAX_WIDTH + 1))))


@optimizers
def test_a_table_of_more_than_2_to_the_31_cells(optimizer, tmp_path):
    shape = (2**22 + 8, 512)
    if DEVICE == "cpu":  # A sparse file takes neither memory nor disk.
        table = torch.from_numpy(np.memmap(tmp_path / "table", np.float32, "w+", shape=shape))
    else:
        table = torch.zeros(shape, device=DEVICE)
    alone, shared = len(table) - 1, len(table) - 2
    rows = np.array([alone, shared, shared], np.int32)
    bags = sent_lanes(Ragged(rows, [0, 2, 3], [1, 2, 3]), table)
    gradients, rate = torch.ones(2, 512, device=DEVICE), torch.ones(1, device=DEVICE)
    moves = np.array([-5.0, -1.0])
    if optimizer == "sgd":
        sgd_step(table, bags, gradients, rate)
    else:
        squares = table.new_zeros(len(table))
        Adagrad(table, squares, squares.byte(), 3)(bags, gradients, rate)
        moves /= np.sqrt(1 + 512 * moves**2)
    np.testing.assert_allclose(table[shared:].cpu().T, [moves] * 512, rtol=1e-5)
    sums = [2 * moves[0] + moves[1], 3 * moves[0]]
    np.testing.assert_allclose(sum_bags([table], [bags]).cpu().T, [sums] * 512, rtol=1e-5)
