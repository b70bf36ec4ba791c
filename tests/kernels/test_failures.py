"""Triton is absent, fails or disagrees, or the device's memory runs out."""

import logging
import sys

import numpy as np
import pytest
import torch

import fasttext_app
from fasttext_app import UserError
from fasttext_app.api.lookup import _kernels_work
from fasttext_app.config import Runtime
from fasttext_app.engines.choice import self_tested
from fasttext_app.engines.cuda import backend, engine, lookup
from fasttext_app.engines.cuda.engine import FusedOrTorchEngine
from fasttext_app.engines.pytorch import TorchEngine
from fasttext_app.engines.scoring import with_kernels
from fasttext_app.native import arrow
from tests.helpers import TRAIN, classifier_of
from tests.kernels.cases import (
    DEVICE,
    assert_same_training,
    examples_with,
    settings_with,
    state_with,
)


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_without_triton_the_pytorch_engine_trains(monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("fasttext_app.engines.cuda.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "triton", None)
    with caplog.at_level(logging.INFO, "fasttext_app"):
        model = fasttext_app.train(TRAIN, engine="triton", device=DEVICE, batch_size=8)
    assert "ModuleNotFoundError" in caplog.text and "with the torch engine" in caplog.text
    assert model.evaluate(TRAIN).precision_at_k > 0.9


@pytest.mark.parametrize(
    ("name", "fault", "optimizer", "reason"),
    [
        ("capture", raising(RuntimeError("no graphs")), "adagrad", "no graphs"),
        ("sgd_step", lambda *arguments: None, "sgd", "differ from the reference"),
        ("BIAS_LR_SCALE", 0.011, "adagrad", "differ from the reference"),
    ],
)
def test_a_faulty_engine_is_replaced(monkeypatch, caplog, name, fault, optimizer, reason):
    monkeypatch.setattr(engine, name, fault)
    runtime, state = Runtime(DEVICE, "triton", 1), state_with(60, [8])
    assert self_tested(runtime, settings_with(optimizer=optimizer), state).engine == "torch"
    assert reason in caplog.text and "torch engine trains instead" in caplog.text


def test_a_sound_engine_passes_and_leaves_the_model_alone(caplog):
    runtime, state = Runtime(DEVICE, "triton", 1), state_with(60, [17, 8])
    assert self_tested(runtime, settings_with(loss="ova", optimizer="sgd"), state) == runtime
    assert np.array_equal(state.output, state_with(60, [17, 8]).output) and not caplog.text


def test_a_runs_folds_do_not_repeat_its_self_test(monkeypatch):
    runtime, settings = Runtime(DEVICE, "triton", 1), settings_with(optimizer="sgd")
    assert self_tested(runtime, settings, state_with(60, [5])) == runtime
    monkeypatch.setattr(engine, "capture", raising(RuntimeError("captured again")))
    assert (
        self_tested(runtime, settings_with(optimizer="sgd", epochs=3), state_with(40, [5]))
        == runtime
    )
    assert self_tested(runtime, settings, state_with(60, [6])).engine == "torch"


def test_a_faulty_lookup_is_not_used(monkeypatch, caplog):
    works = _kernels_work.__wrapped__
    with torch.inference_mode():
        assert works(torch.device(DEVICE))
    monkeypatch.setattr(lookup, "sgd_step", lambda *arguments: None)
    assert not works(torch.device(DEVICE)) and "lookup uses torch's own" in caplog.text


def test_a_faulty_classifier_is_not_used(monkeypatch, caplog):
    model, sums = classifier_of(fasttext_app.train(TRAIN)), backend.sum_bags
    monkeypatch.setattr(backend, "sum_bags", lambda *arguments: 2 * sums(*arguments))
    assert with_kernels(model, DEVICE) is model and "scored on the CPU" in caplog.text


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), ValueError("no compiler")])
def test_a_classifier_that_fails_later_moves_to_the_cpu(monkeypatch, caplog, model, error):
    plain = classifier_of(model)
    moved, ids = with_kernels(plain, DEVICE), plain.encoder.encode(arrow.strings(["late"]))
    monkeypatch.setattr(backend, "sum_bags", raising(error))
    assert moved.rank(ids, 2, 0).to_lists() == plain.rank(ids, 2, 0).to_lists()
    np.testing.assert_array_equal(moved.probabilities(ids), plain.probabilities(ids))
    assert caplog.text.count("scored on the CPU") == 1 and str(error) in caplog.text
    monkeypatch.setattr(backend, "GpuBackend", raising(error))
    assert with_kernels(plain, DEVICE) is plain


def test_a_width_whose_kernels_fail_is_left_to_pytorch(monkeypatch, caplog):
    monkeypatch.setattr(lookup, "sgd_step", raising(ValueError("no compiler")))
    assert not lookup.suits(torch.zeros(2, 77, device=DEVICE)) and "width of 77" in caplog.text


def guarded_and_reference():
    arguments = settings_with(batch_size=2), DEVICE, 1
    fused = FusedOrTorchEngine(state_with(60, [8]), *arguments, steps_a_graph=1)
    return fused, TorchEngine(state_with(60, [8]), *arguments)


def test_an_engine_that_fails_later_hands_its_tensors_to_pytorch(monkeypatch, caplog):
    engines = guarded_and_reference()
    merged = engines[0].arrays()
    assert_same_training(engines, examples_with([3, 4], 60))
    monkeypatch.setattr(engine, "capture", raising(RuntimeError("no graphs")))
    for _ in range(2):
        assert_same_training(engines, examples_with([30, 4, 9], 60))
    assert caplog.text.count("trains from here on") == 1 and engines[0].moved_rows() == []
    torch.testing.assert_close(merged, [each.detach() for each in engines[1].arrays()])


def test_examples_that_leave_too_little_memory_are_sent_in_blocks(monkeypatch, caplog):
    captures = iter([raising(torch.OutOfMemoryError()), engine.capture])
    monkeypatch.setattr(engine, "capture", lambda *given: next(captures)(*given))
    with caplog.at_level(logging.INFO, "fasttext_app"):
        assert_same_training(guarded_and_reference(), examples_with([3, 4, 5], 60))
    assert "do not fit" in caplog.text and "failed" not in caplog.text


def test_a_fault_in_a_running_graph_is_an_error_with_a_remedy(monkeypatch):
    fault = raising(torch.AcceleratorError("CUDA error: an illegal memory access\nMore advice"))
    monkeypatch.setattr(engine, "capture", lambda *given: fault)
    with pytest.raises(UserError, match=r'illegal memory access\)\. Use engine="torch"'):
        guarded_and_reference()[0].train(examples_with([3], 60), np.arange(1), 0.1, 0.1)


@pytest.mark.parametrize(
    ("kind", "owner", "name", "advice"),
    [
        (engine.FusedEngine, torch, "as_tensor", "Lower `dim` or `buckets`"),
        (engine.FusedEngine, torch, "addmm", "Lower batch_size"),
        (FusedOrTorchEngine, torch.Tensor, "sum", "Lower batch_size"),
        (TorchEngine, torch.nn.Module, "to", "Lower `dim` or `buckets`"),
        (TorchEngine, torch, "cat", "Lower batch_size"),
    ],
)
def test_running_out_of_memory_names_the_setting(monkeypatch, kind, owner, name, advice):
    monkeypatch.setattr(owner, name, raising(torch.OutOfMemoryError()))
    with pytest.raises(UserError, match=advice):
        running = kind(state_with(60, [8]), settings_with(), DEVICE, 1)
        running.train(examples_with([3], 60), np.arange(1), 0.1, 0.1)
