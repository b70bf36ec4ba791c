import pytest

from fasttext_app import UserError
from fasttext_app.config import Runtime, Training
from fasttext_app.engines import choice


@pytest.mark.parametrize(
    ("gpu", "work", "asked", "expected"),
    [
        (True, 1e6, {}, ("cpu", "numba", 1)),
        (True, 1e15, {"threads": 4}, ("cuda", "torch", 4)),
        (False, 1e15, {"threads": 4}, ("cpu", "numba", 4)),
        (True, 1e15, {"threads": 4, "engine": "numba"}, ("cpu", "numba", 4)),
        (True, 1e6, {"device": "cuda"}, ("cuda", "torch", 1)),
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
