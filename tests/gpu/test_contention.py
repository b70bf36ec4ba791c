"""What only a GPU can show: races between programs, replayed graphs and copies in flight."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import fasttext_app
from fasttext_app.api.lookup import _kernels_work, lookup
from fasttext_app.engines.cuda import loader
from fasttext_app.engines.cuda.engine import FusedEngine
from fasttext_app.engines.scoring import with_kernels
from fasttext_app.native import arrow
from tests.engines.problems import assert_same_state
from tests.helpers import TEST, TRAIN, classifier_of, examples_of
from tests.kernels.cases import (
    DEVICE,
    assert_same_training,
    bags_of,
    both_engines,
    examples_with,
    optimizers,
    settings_with,
    state_with,
)

BATCH, STEPS_PER_GRAPH = (
    (2048, 8) if DEVICE == "cuda" else (2, 1)
)  # The interpreter only rehearses.


def lengths(batches):
    return np.random.default_rng(0).integers(0, 40, int(batches * BATCH))


@optimizers
@pytest.mark.parametrize(("rows", "widths"), [(1, [8]), (30, [512]), (50_000, [100, 2])], ids=str)
def test_no_update_is_lost_when_a_whole_batch_shares_rows(optimizer, rows, widths):
    settings = settings_with(optimizer=optimizer, batch_size=BATCH)
    engines = both_engines(settings, rows, widths, steps_a_graph=STEPS_PER_GRAPH)
    examples = examples_with(lengths(2.5), rows, len(widths))
    rate = 0.02 / BATCH if optimizer == "sgd" else 0.02  # Stable, so rounding does not grow.
    assert_same_training(engines, examples, (rate, rate / 2), tolerance=2e-4)


@pytest.mark.parametrize("width", [2, 100, 512])
def test_a_shared_rows_gradient_is_exact(width):
    """Sums of ones have no rounding, so a single lost addition shows."""
    bags = bags_of(lengths(4), 3)
    bags.weights = None
    table = torch.ones(3, width, device=DEVICE, requires_grad=True)
    sums = lookup(table, bags)
    sums.sum().backward()
    np.testing.assert_array_equal(sums.detach().cpu().T, [bags.lengths()] * width)
    uses = np.bincount(bags.values, minlength=3)
    np.testing.assert_array_equal(table.grad.to_dense().cpu().T, [uses] * width)
    assert _kernels_work(table.device)


@pytest.mark.parametrize("streamed", [False, True])
def test_many_graphs_in_flight_follow_the_reference(monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(loader, "free_bytes", lambda device: 0)
    settings = settings_with(batch_size=max(2, BATCH // 16))
    engines = both_engines(settings, 5000, [8], steps_a_graph=STEPS_PER_GRAPH)
    examples = examples_with(lengths(3.3), 5000)
    for epoch in range(2):
        assert_same_training(engines, examples, (0.1, 0.05), tolerance=2e-4, seed=epoch)


def test_a_buffer_never_overwrites_one_that_is_still_training():
    """Nothing is read back between buffers, so the uploads run as far ahead as they can."""
    batch = max(2, BATCH // 16)
    engines = both_engines(
        settings_with(batch_size=batch), 5000, [8], steps_a_graph=STEPS_PER_GRAPH
    )
    buffers = [examples_with(np.roll(lengths(2), n), 5000 - n) for n in range(5)]
    for engine in engines:
        for examples in buffers:
            engine.train(examples, np.arange(len(examples)), 0.05, 0.05)
    assert_same_state(*(engine.state() for engine in engines), 2e-4)


@optimizers
def test_the_lanes_of_one_long_text_lose_nothing(optimizer):
    settings = settings_with(optimizer=optimizer, batch_size=2 * BATCH)
    engines = both_engines(settings, 50_000, [100], steps_a_graph=STEPS_PER_GRAPH)
    examples = examples_with([*lengths(2)[1:], 50 * BATCH], 50_000)
    assert_same_training(engines, examples, (0.01 / BATCH, 0.0), tolerance=2e-4)


def test_worker_threads_score_on_the_last_gpu(caplog):
    """With one GPU this shows only that threads work."""
    plain = classifier_of(fasttext_app.train(TRAIN, char_ngrams=0))
    ids = plain.encoder.encode(arrow.strings(examples_of(TEST)[0][:BATCH]))
    with torch.cuda.device(torch.cuda.device_count() - 1):
        moved = with_kernels(plain, DEVICE)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(moved.probabilities, [ids] * 2):
            np.testing.assert_allclose(found, plain.probabilities(ids), atol=1e-5)
    assert moved.backend.gpu and not caplog.text


def test_training_never_waits_for_the_device():
    engine = FusedEngine(state_with(60, [8]), settings_with(), DEVICE, 1, STEPS_PER_GRAPH)
    examples, order = examples_with(lengths(1), 60), np.arange(BATCH)
    first, examples = engine.train(examples, order, 0.0, 0.0), replace(examples)  # A new buffer.
    complain = torch.cuda.set_sync_debug_mode if DEVICE == "cuda" else lambda mode: None
    complain("error")
    try:
        second = engine.train(examples, order, 0.0, 0.0)
    finally:
        complain("default")
    assert float(second) == pytest.approx(float(first)) and float(first) > 0


def test_a_saved_model_scores_the_same_on_both_devices(tmp_path):
    texts, labels = (column[: 4 * BATCH] for column in examples_of(TRAIN))
    options = {"engine": "triton", "device": DEVICE, "batch_size": 2, "epochs": 1, "char_ngrams": 0}
    fasttext_app.train(texts, labels, **options).save(tmp_path / "model")
    plain = classifier_of(fasttext_app.load(tmp_path / "model"))
    moved = with_kernels(plain, DEVICE)
    ids = plain.encoder.encode(arrow.strings(examples_of(TEST)[0][:BATCH]))
    assert moved is not plain
    np.testing.assert_allclose(moved.probabilities(ids), plain.probabilities(ids), atol=1e-5)
