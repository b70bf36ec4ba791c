import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fasttext_app
from fasttext_app.engines.cuda import adagrad, engine, loader
from fasttext_app.engines.cuda.engine import FusedEngine
from fasttext_app.engines.pytorch import TorchEngine
from fasttext_app.ragged import Ragged
from fasttext_app.training import validation
from tests.engines.problems import sampler_for, softened
from tests.helpers import TRAIN, examples_of
from tests.kernels.cases import (
    DEVICE,
    assert_same_training,
    both_engines,
    examples_with,
    optimizers,
    settings_with,
    state_with,
)

LENGTHS = [0, 1, 7, 20, 3, 9, 12]


@optimizers
@pytest.mark.parametrize(
    ("widths", "labels", "settings"),
    [
        ([2], 2, {"output_lr_scale": 0}),
        ([8], 300, {"bias": False}),
        ([17], 300, {"loss": "ova"}),
        ([100], 5, {"batch_size": 5}),
        ([512], 5, {"loss": "ova"}),
        ([9], 6, {"margin": True}),
        ([17, 8], 9, {}),
    ],
    ids=str,
)
def test_steps_match_the_pytorch_engine(optimizer, widths, labels, settings):
    engines = both_engines(settings_with(optimizer=optimizer, **settings), 60, widths, labels)
    assert_same_training(engines, examples_with(LENGTHS, 60, len(widths), labels))


@pytest.mark.parametrize("settings", [{}, {"loss": "ova"}, {"margin": True}], ids=str)
@pytest.mark.parametrize("free", [2**30, 0], ids=["resident", "streamed"])
def test_soft_targets_match_the_pytorch_engine(monkeypatch, settings, free):
    monkeypatch.setattr(loader, "free_bytes", lambda device: free)
    engines = both_engines(settings_with(batch_size=2, **settings), 60, [8], 300)
    assert_same_training(engines, softened(examples_with(LENGTHS, 60, 1, 300)))


@pytest.mark.parametrize(
    ("widths", "labels", "drawn", "soft", "free"),
    [([8], 2000, 300, False, 2**30), ([17, 8], 90, 9, True, 0), ([100], 5, 64, False, 2**30)],
    ids=str,
)
def test_a_sampled_softmax_matches_the_pytorch_engine(
    monkeypatch, widths, labels, drawn, soft, free
):
    """The second graph has a short batch, and one with no text and no candidate."""
    monkeypatch.setattr(loader, "free_bytes", lambda device: free)
    settings, sampler = settings_with(loss="sampled", batch_size=3), sampler_for(labels, drawn)
    examples = examples_with(LENGTHS, 60, len(widths), labels)
    engines = both_engines(settings, 60, widths, labels, sampler=sampler)
    assert_same_training(engines, softened(examples) if soft else examples)


@optimizers
@pytest.mark.parametrize("lengths", [[1, 10_000, 0], [0, 0, 0]], ids=str)
def test_bags_of_any_length_share_a_batch(optimizer, lengths):
    settings = settings_with(optimizer=optimizer, batch_size=3)
    engines = both_engines(settings, 9000, [8], steps_a_graph=1)
    assert_same_training(engines, examples_with(lengths, 9000))


def test_more_shared_rows_than_programs(monkeypatch):
    monkeypatch.setattr(adagrad, "BUSY_PROGRAMS", 2)
    engines = both_engines(settings_with(batch_size=2), 90, [100], steps_a_graph=1)
    assert_same_training(engines, examples_with([150, 150], 90))


@pytest.mark.parametrize("lengths", [[*LENGTHS, 30, 2, 9, 9], [0] * 5], ids=["mixed", "empty"])
def test_examples_that_do_not_fit_are_streamed(monkeypatch, caplog, lengths):
    monkeypatch.setattr(loader, "free_bytes", lambda device: 0)
    engines = both_engines(settings_with(batch_size=2), 60, [17, 8])
    with caplog.at_level(logging.INFO, "fasttext_app"):
        assert_same_training(engines, examples_with(lengths, 60, 2))
    assert "do not fit" in caplog.text


@pytest.mark.parametrize("free", [2**30, 0], ids=["resident", "streamed"])
def test_the_graph_is_captured_again_only_for_examples_that_outgrow_it(monkeypatch, free):
    captures, capture = [], engine.capture
    monkeypatch.setattr(engine, "capture", lambda *given: captures.append(1) or capture(*given))
    monkeypatch.setattr(loader, "free_bytes", lambda device: free)
    engines = both_engines(settings_with(batch_size=2), 60, [8], steps_a_graph=1)
    for lengths in ([4, 6, 2], [7, 0, 7], [1, 2], [5, 5, 5]):
        assert_same_training(engines, examples_with(lengths, 60))
    assert len(captures) == 1
    assert_same_training(engines, softened(examples_with([30, 2, 2], 60)))
    assert_same_training(engines, examples_with([3, 9], 60))  # Hard targets fit where soft ones do.
    assert len(captures) == 2


def test_a_buffer_is_filled_beside_the_one_in_use_and_a_large_set_has_no_spare(monkeypatch):
    texts = torch.zeros((1, 2), dtype=torch.int64, device=DEVICE)
    first, second = examples_with([3, 5], 60), examples_with([5, 4], 40)
    for slots in (2, 1):
        own = loader.DeviceLoader(second, texts, 1)
        assert own.accepts(first)
        [numbers] = own.blocks(np.arange(2))
        assert own.accepts(second)
        bags = own.select(numbers)[0]
        found = bags.rows[bags.starts[0] : bags.stops[1]].tolist()
        assert found == (first if slots == 2 else second).bags[0].values.tolist()
        monkeypatch.setattr(loader, "LARGEST_BUFFER", 0)


def test_an_engine_carries_on_with_other_examples_and_from_another_engine():
    settings, shape = settings_with(), (60, [8])
    first, reference = both_engines(settings, *shape)
    assert_same_training([first, reference], examples_with([2, 1], 60))
    assert_same_training([first, reference], examples_with(LENGTHS, 60))
    swapped = [
        FusedEngine(reference.state(), settings, DEVICE, 1, 2),
        TorchEngine(first.state(), settings, "cpu", 1),
    ]
    assert_same_training(swapped, examples_with(LENGTHS, 60))


def test_a_short_run_follows_the_references_loss():
    engines, examples = both_engines(settings_with(), 60, [8]), examples_with([4, 9] * 4, 60)
    losses = [
        assert_same_training(engines, examples, (1 - epoch / 5, 0.8 - epoch / 5), 1e-4, epoch)
        for epoch in range(5)
    ]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_training_from_text_gives_the_pytorch_engines_model(caplog, loss):
    texts, labels = (column[:16] for column in examples_of(TRAIN))
    settings = {"batch_size": 2, "epochs": 2, "char_ngrams": 0, "device": DEVICE, "loss": loss}
    with caplog.at_level(logging.INFO, "fasttext_app"):
        ours = fasttext_app.train(texts, labels, engine="triton", **settings)
    assert "with the triton engine" in caplog.text and "failed" not in caplog.text
    theirs = fasttext_app.train(texts, labels, engine="torch", **settings)
    np.testing.assert_allclose(ours.probabilities(texts), theirs.probabilities(texts), atol=1e-3)


@pytest.mark.parametrize("failing", [False, True])
def test_validation_scores_the_tables_where_they_are(monkeypatch, caplog, failing):
    data = tuple(column[:8] for column in examples_of(TRAIN))
    valid = tuple(column[8:16] for column in examples_of(TRAIN))
    settings = {"batch_size": 4, "epochs": 2, "char_ngrams": 0, "device": DEVICE, "relevance": True}
    seen, copies, state, evaluate = [], [], FusedEngine.state, validation.evaluate

    def watched(model, dataset, *others):
        ids = next(dataset.batches()).ids
        seen.append((model.scores(ids), getattr(model.backend, "gpu", None), len(copies)))
        return evaluate(model, dataset, *others)

    monkeypatch.setattr(validation, "evaluate", watched)
    monkeypatch.setattr(FusedEngine, "state", lambda self: copies.append(1) or state(self))
    monkeypatch.setattr("fasttext_app.engines.cuda.self_test.check_engine", lambda *_: None)
    if failing:
        monkeypatch.setattr("fasttext_app.engines.cuda.backend.sum_bags", None)
    for name in ("triton", "torch"):
        fasttext_app.train(*data, valid=valid, engine=name, calibrate=False, **settings)
    scores, on_gpu, copied = zip(*seen, strict=True)
    fused, reference = np.split(np.array(scores), 2)  # Each epoch's, then the finished model's.
    np.testing.assert_allclose(fused, reference, atol=1e-3)
    assert all(on_gpu[:2]) != failing and ("on the CPU instead" in caplog.text) == failing
    assert copied[0] == 0


def test_a_weight_that_is_not_finite_shows_in_the_loss():
    state = state_with(60, [8])
    state.tables[0][0] = np.nan
    fused = FusedEngine(state, settings_with(), DEVICE, 1, 1)
    assert np.isnan(float(fused.train(examples_with([3], 60), np.arange(1), 0.1, 0.1)))


@pytest.mark.parametrize(
    ("optimizer", "sampler"), [("sgd", None), ("adagrad", None), ("adagrad", sampler_for(5, 2))]
)
def test_captured_steps_exchange_nothing_with_the_host(monkeypatch, optimizer, sampler):
    called = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            called.add(function.overloadpacket.__name__)
            assert torch.Tag.data_dependent_output not in function.tags
            if function is torch.ops.aten.index.Tensor:  # Only a mask would make it wait.
                assert all(index.dtype == torch.int64 for index in arguments[1])
            else:
                assert torch.Tag.dynamic_output_shape not in function.tags
            return function(*arguments, **options or {})

    def watched(work, device):
        with Watch():
            work()
        return work

    monkeypatch.setattr(engine, "capture", watched)
    engines = both_engines(
        settings_with(optimizer=optimizer, batch_size=2), 60, [8], sampler=sampler
    )
    assert_same_training(engines, examples_with([3, 5], 60))
    assert "addmm" in called and not called & {"lift_fresh", "_to_copy"}


def test_a_step_scores_little_more_than_its_candidates_and_makes_room_for_more(monkeypatch):
    columns, correct = [], engine.correct_scores

    def noted(scores, *others):
        columns.append(scores.shape[1])
        correct(scores, *others)

    monkeypatch.setattr(engine, "correct_scores", noted)
    settings, sampler = settings_with(loss="sampled"), sampler_for(200, 4)
    engines = both_engines(settings, 60, [8], 200, steps_a_graph=1, sampler=sampler)
    examples = examples_with([2, 3, 1, 2], 60)
    for distinct, slots in ((5, 16), (20, 32)):  # Each text has five labels.
        labels = Ragged(np.arange(20, dtype=np.int32) % distinct, np.arange(0, 21, 5))
        assert_same_training(engines, replace(examples, labels=labels))
        assert columns[-1] == slots
