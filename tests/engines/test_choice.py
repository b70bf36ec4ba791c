from dataclasses import replace

import pytest
import torch

from fasttext_app import UserError
from fasttext_app.config import Runtime, Training
from fasttext_app.engines import choice
from fasttext_app.tasks.losses import LOSSES
from fasttext_app.training.defaults import for_engine


@pytest.mark.parametrize(
    ("gpu", "work", "asked", "expected"),
    [
        (True, 1e6, {}, ("cpu", "numba", 1)),
        (True, 1e15, {"threads": 4}, ("cuda", "triton", 4)),
        (True, 1e6, {"engine": "torch"}, ("cuda", "torch", 1)),
        (True, 1e6, {"engine": "triton"}, ("cuda", "triton", 1)),
        (False, 1e15, {"threads": 4}, ("cpu", "numba", 4)),
        (True, 1e15, {"threads": 4, "engine": "numba"}, ("cpu", "numba", 4)),
        (True, 1e6, {"device": "cuda"}, ("cuda", "triton", 1)),
        (False, 1e6, {"engine": "torch", "threads": 2}, ("cpu", "torch", 2)),
    ],
)
def test_a_gpu_and_threads_must_repay_their_start(monkeypatch, gpu, work, asked, expected):
    monkeypatch.setattr(choice, "gpu_present", lambda: gpu)
    assert choice.choose_runtime(Runtime(**asked), Training(), work) == Runtime(*expected)


def test_the_numba_engine_refuses_what_it_cannot_do():
    with pytest.raises(UserError, match="runs on the CPU"):
        choice.check_runtime(Runtime("cuda", "numba"), Training())
    with pytest.raises(UserError, match="one example at a time"):
        choice.check_runtime(Runtime(engine="numba"), Training(optimizer="adagrad"))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"device": "cuda"}, 'device="cuda" needs a GPU'),
        ({"engine": "triton"}, "triton engine needs a GPU"),
        ({"engine": "triton", "device": "cpu"}, "triton engine runs on a GPU"),
    ],
)
def test_what_needs_a_gpu_says_so(monkeypatch, asked, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(UserError, match=message):
        choice.check_runtime(Runtime(**asked), Training())


def test_a_loss_that_torch_lacks_stays_with_numba(monkeypatch):
    monkeypatch.setattr(choice, "gpu_present", lambda: True)
    monkeypatch.setitem(LOSSES, "ova", replace(LOSSES["ova"], engines=("numba",)))
    training = Training(loss="ova")
    choice.check_runtime(Runtime(), training)
    assert choice.choose_runtime(Runtime(threads=2), training, 1e15) == Runtime("cpu", "numba", 2)
    for runtime in (Runtime("cuda"), Runtime(engine="torch"), Runtime(engine="triton")):
        with pytest.raises(UserError, match="Only the numba engine trains the ova loss"):
            choice.check_runtime(runtime, training)
    with pytest.raises(UserError, match="Only the numba engine"):
        choice.check_runtime(Runtime(), Training(loss="ova", batch_size=8))


@pytest.mark.parametrize(
    ("examples", "expected"), [(10, 256), (102_399, 256), (102_400, 512), (10**9, 4096)]
)
def test_the_batch_size_follows_the_data(examples, expected):
    assert for_engine(Training(), "triton", examples).batch_size == expected
    assert for_engine(Training(loss="softmax"), "numba", examples).batch_size == 1
