import numpy as np
import pytest

from fasttext_app import Ragged
from fasttext_app.config import Training
from fasttext_app.engines.cpu import CpuEngine
from fasttext_app.engines.interface import Examples, State
from fasttext_app.engines.pytorch import TorchEngine
from fasttext_app.engines.sampling import Sampler
from fasttext_app.model.tree import paths_of
from tests.engines.problems import assert_same_state, random_examples, random_state, softened


@pytest.mark.parametrize(("loss", "margin"), [("softmax", False), ("ova", False), ("ova", True)])
@pytest.mark.parametrize(
    ("widths", "labels", "bias"),
    [([1], 2, True), ([8], 8, False), ([27], 19, True), ([64], 3, True), ([12, 5], 9, True)],
)
@pytest.mark.parametrize("small", [2**19, 0])  # An output that learns quickly is never grouped.
@pytest.mark.parametrize("soft", [False, True])
def test_the_kernel_follows_pytorch_at_batch_one(
    loss, margin, widths, labels, bias, small, soft, monkeypatch
):
    monkeypatch.setattr("fasttext_app.engines.cpu._SMALL_OUTPUT_BYTES", small)
    settings = Training(
        loss=loss, margin=margin, bias=bias, output_lr_scale=0.3, optimizer="sgd", batch_size=1
    )
    examples, order = random_examples(40, len(widths), labels), np.arange(40)[::-1].copy()
    examples = softened(examples) if soft else examples
    ours = CpuEngine(random_state(widths, labels), settings, 1, negligible=0.0)
    reference = TorchEngine(random_state(widths, labels), settings, "cpu", 1)
    losses = [engine.train(examples, order, 0.2, 0.05) for engine in (ours, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_same_state(ours.state(), reference.state())


@pytest.mark.parametrize("widths", [[27], [12, 5]])
def test_a_large_output_scores_eight_examples_before_any_of_their_steps(widths, monkeypatch):
    monkeypatch.setattr("fasttext_app.engines.cpu._SMALL_OUTPUT_BYTES", 0)
    settings = Training(loss="softmax", bias=False, output_lr_scale=0.05)
    examples, order = random_examples(43, len(widths), 19), np.arange(43)[::-1].copy()
    engine = CpuEngine(random_state(widths, 19), settings, 1, negligible=0.0)
    engine.train(examples, order, 0.2, 0.2)

    state, all_labels = random_state(widths, 19), examples.labels.to_lists()
    for group in np.split(order, range(8, 43, 8)):
        before = state.copy()
        for example in group:
            spans = [(bags, slice(*bags.offsets[example : example + 2])) for bags in examples.bags]
            terms = [(bags.weights[span], bags.values[span]) for bags, span in spans]
            hidden = np.hstack([w @ t[i] for (w, i), t in zip(terms, before.tables, strict=True)])
            powers, labels = np.exp(before.output @ hidden + before.bias), all_labels[example]
            errors = powers / powers.sum() - np.bincount(labels, minlength=19) / len(labels)
            changes = -0.2 * examples.weights[example] * errors
            steps = np.split(changes @ state.output, widths[:-1])
            state.output[:] += 0.05 * np.outer(changes, hidden)
            for (weights, ids), table, step in zip(terms, state.tables, steps, strict=True):
                np.add.at(table, ids, np.outer(weights, step))
    assert_same_state(engine.state(), state)


def test_threads_with_copies_of_the_output_take_three_quarters_of_one_threads_step():
    settings = Training(loss="softmax", output_lr_scale=0.05)
    examples, start, changes = random_examples(50, 1, 4), random_state([8], 4), []
    for threads in (1, 2):
        engine = CpuEngine(start.copy(), settings, threads)
        engine.train(examples, np.arange(50), 0.001, 0.001)
        changes.append(
            np.append(engine.state().output - start.output, engine.state().bias - start.bias)
        )
    assert np.linalg.norm(changes[1] - 0.75 * changes[0]) < 0.05 * np.linalg.norm(changes[0])


@pytest.mark.parametrize("loss", ["hs", "ns"])
def test_a_sampled_loss_follows_a_plain_reference(loss):
    settings = Training(loss=loss, negatives=9, bias=False, output_lr_scale=0.5)
    examples, order = random_examples(40, 1, 7), np.arange(40)[::-1].copy()
    sampler = Sampler(np.bincount(examples.labels.values, minlength=7), settings)
    engine = CpuEngine(random_state([11], 7), settings, 1, sampler, negligible=0.0)
    found_loss = engine.train(examples, order, 0.2, 0.2)

    state, (bags,), total = random_state([11], 7), examples.bags, 0
    asked, yes = sampler.draw(examples.labels, order, 0.2)
    for example, rows, places in zip(order, asked.to_lists(), yes.to_lists(), strict=True):
        span = slice(*bags.offsets[example : example + 2])
        hidden = bags.weights[span] @ state.tables[0][bags.values[span]]
        errors = 1 / (1 + np.exp(-state.output[rows] @ hidden - state.bias[rows]))
        errors[places] -= 1
        total -= examples.weights[example] * np.log(1 - abs(errors)).sum()
        step = np.zeros(11)
        for row, change in zip(rows, -0.2 * examples.weights[example] * errors, strict=True):
            step += change * state.output[row]
            state.output[row] += 0.5 * change * hidden
        state.tables[0][bags.values[span]] += np.outer(bags.weights[span], step)
    assert found_loss == pytest.approx(total, rel=1e-4)
    assert_same_state(engine.state(), state)


def drawn(counts, loss, order):
    labels = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    own = Ragged(labels, np.arange(len(labels) + 1))
    return Sampler(np.array(counts), Training(loss=loss)).draw(own, np.array(order), 0.1)


def test_negatives_are_other_labels_by_the_root_of_their_counts():
    asked, yes = drawn([16, 9, 4, 1], "ns", [20] * 4000)
    rows = asked.values.reshape(4000, 6)
    assert (rows[:, 0] == 1).all() and yes.to_lists() == [[0]] * 4000
    shares = np.bincount(rows[:, 1:].ravel()) / 20_000
    assert shares[1] == 0 and shares == pytest.approx([4 / 7, 0, 2 / 7, 1 / 7], abs=0.015)


def test_a_label_is_drawn_by_its_probability_and_a_row_of_zeros_takes_no_step():
    labels = Ragged.from_lists([[0, 1, 2, 3], [1, 2], [3]], [[0.1, 0, 0.3, 0], [0, 0], [0.01]])
    sampler = Sampler(np.ones(4, np.int64), Training(loss="ns"))
    asked = sampler.draw(labels, np.tile([0, 1, 2], 4000), 0.1)[0].to_lists()
    shares = np.bincount([rows[0] for rows in asked[::3]]) / 4000
    assert shares[1] == 0 and shares == pytest.approx([0.25, 0, 0.75], abs=0.02)
    assert asked[1::3] == [[]] * 4000 and {rows[0] for rows in asked[2::3]} == {3}


def test_the_tree_asks_about_a_labels_ancestors():
    paths = paths_of(np.array([5, 2, 1]))
    assert paths.to_lists() == [[1], [0, 1], [0, 1]] and paths.weights.tolist() == [1, 1, 0, 0, 0]
    asked, yes = drawn([5, 2, 1], "hs", [7, 0, 5])
    assert (asked.to_lists(), yes.to_lists()) == ([[0, 1], [1], [0, 1]], [[], [0], [0]])


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_take_every_example_once(threads):
    count, settings = 1001, Training(loss="softmax", bias=False, output_lr_scale=0)
    rows = np.arange(count, dtype=np.int32)
    bags, labels = (Ragged(own, np.arange(count + 1)) for own in (rows, np.zeros_like(rows)))
    state = State((np.zeros((count, 2), "f4"),), np.eye(2, dtype="f4"), np.zeros(2, "f4"))
    examples = Examples((bags,), labels, np.ones(count, np.float32))
    loss = CpuEngine(state, settings, threads).train(examples, np.arange(count)[::-1].copy(), 1, 1)
    assert state.tables[0].tolist() == [[0.5, -0.5]] * count
    assert loss == pytest.approx(count * np.log(2))
