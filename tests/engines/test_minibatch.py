from dataclasses import replace

import numpy as np
import pytest

from fasttext_app import Ragged
from fasttext_app.config import Training
from fasttext_app.engines.interface import Examples, State
from fasttext_app.engines.minibatch import MinibatchEngine, thinned
from fasttext_app.engines.pytorch import TorchEngine
from fasttext_app.tasks.losses import LOSSES
from tests.engines.problems import (
    assert_same_state,
    random_examples,
    random_state,
    sampler_for,
    softened,
)


def settings_with(**settings):
    usual = {"loss": "sampled", "optimizer": "adagrad", "output_lr_scale": 0.3, "batch_size": 16}
    return Training(**usual | settings)


@pytest.mark.parametrize(
    ("widths", "labels", "drawn", "bias"),
    [([1], 2, 1, True), ([27], 300, 20, True), ([64], 19, 64, False), ([12, 5], 90, 9, True)],
)
@pytest.mark.parametrize("soft", [False, True])
def test_the_kernels_follow_pytorch(widths, labels, drawn, bias, soft):
    settings, sampler = settings_with(bias=bias), sampler_for(labels, drawn)
    examples, order = random_examples(40, len(widths), labels), np.arange(40)[::-1].copy()
    examples = softened(examples) if soft else examples
    ours = MinibatchEngine(random_state(widths, labels), settings, 1, sampler, thin=False)
    reference = TorchEngine(random_state(widths, labels), settings, "cpu", 1, sampler)
    losses = [engine.train(examples, order, 0.2, 0.05) for engine in (ours, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_same_state(ours.state(), reference.state())


def test_when_every_label_is_drawn_it_is_the_plain_softmax(monkeypatch):
    monkeypatch.setitem(LOSSES, "sampled", replace(LOSSES["sampled"], table_gain=1))
    examples, order = random_examples(40, 1, 7), np.arange(40)
    sampled = TorchEngine(random_state([8], 7), settings_with(), "cpu", 1, sampler_for(7, 99))
    plain = TorchEngine(random_state([8], 7), settings_with(loss="softmax"), "cpu", 1)
    for engine in (sampled, plain):
        engine.train(examples, order, 0.2, 0.05)
    assert_same_state(sampled.state(), plain.state())


def test_corrected_candidates_stand_for_every_label():
    sampler, random, totals = sampler_for(50, 10), np.random.default_rng(0), np.zeros(50)
    counts = 1 + 1000 // np.arange(1, 51)
    for step in range(3000):
        labels = random.choice(50, 8, p=counts / counts.sum()).astype(np.int32)
        candidates, corrections = sampler.draw(labels, 1 - step / 3000)
        assert set(labels) <= set(candidates) and len(candidates) <= 18
        totals[candidates] += np.exp(corrections)
    np.testing.assert_allclose(totals / 3000, 1, atol=0.15)


def test_thinning_keeps_large_weights_and_the_mean_of_small_ones():
    weights = np.append([0.9, -0.5, 0], np.random.default_rng(0).normal(0, 0.03, 300))
    bags = Ragged.from_lists([range(303), [], [4], [5, 6]], [weights, [], [0], [0.6, 0.8]])
    bags.values = bags.values.astype(np.int32)
    kept = thinned(bags, np.zeros(2000, np.int64))
    assert kept.lengths().max() < 100 and all(rows[:2] == [0, 1] for rows in kept.to_lists())
    np.testing.assert_allclose(np.bincount(kept.values, kept.weights) / 2000, weights, atol=0.004)
    short = thinned(bags, np.array([3, 1, 2]))
    assert short.to_lists() == [[5, 6], [], []] and short.weights == pytest.approx([0.6, 0.8])


def test_thinned_errors_move_the_table_as_the_whole_ones_do():
    bags = Ragged(np.zeros(400, np.int32), np.arange(401))
    examples = Examples((bags,), bags, np.ones(400, np.float32))
    settings, moves = settings_with(batch_size=400), []
    for thin in (False, True):
        state = random_state([8], 1000)
        state.output[1:] += 0.2  # Together, the many small errors are half of the gradient.
        before = state.tables[0][0].copy()
        engine = MinibatchEngine(state, settings, 1, sampler_for(1000, 900), thin)
        engine.train(examples, np.arange(400), 1, 1)
        moves.append(state.tables[0][0] - before)
    np.testing.assert_allclose(*moves, atol=0.01)


def test_a_weight_that_is_not_finite_shows_in_the_loss():
    state = random_state([8], 300)
    state.tables[0][0] = np.nan
    engine = MinibatchEngine(state, settings_with(), 1, sampler_for(300, 20))
    assert np.isnan(engine.train(random_examples(40, 1, 300), np.arange(40), 0.1, 0.1))


def test_threads_take_every_example_once():
    count, settings = 1001, settings_with(bias=False, output_lr_scale=0)
    rows = np.arange(count, dtype=np.int32)
    bags, labels = (Ragged(own, np.arange(count + 1)) for own in (rows, np.zeros_like(rows)))
    state = State((np.zeros((count, 2), "f4"),), np.eye(2, dtype="f4"), np.zeros(2, "f4"))
    engine = MinibatchEngine(state, settings, 3, sampler_for(2, 9))
    loss = engine.train(Examples((bags,), labels, np.ones(count, "f4")), np.arange(count), 1, 1)
    np.testing.assert_allclose(state.tables[0], [[2 / 3, -2 / 3]] * count, rtol=1e-5)
    assert loss == pytest.approx(count * np.log(2))
