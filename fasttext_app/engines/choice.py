"""Which engine trains a job, and where."""

import ctypes
import os
from dataclasses import replace
from functools import partial

import numpy as np

from fasttext_app.config import Runtime, Training, filled
from fasttext_app.engines.interface import Engine, State
from fasttext_app.engines.sampling import CandidateSampler, Sampler
from fasttext_app.errors import UserError, option, require
from fasttext_app.native.threads import thread_count
from fasttext_app.tasks.losses import loss_named

# Work is counted in multiplications, of which a core does a few billion a second.
MIN_WORK_FOR_THREADS = 2e9  # A smaller job takes one thread, which makes it repeatable.
MIN_WORK_FOR_GPU = 5e10  # Per CPU thread. Importing torch and CUDA takes several seconds.


def check_runtime(runtime: Runtime, training: Training) -> None:
    """Refuse what cannot run here, before any data is read."""
    if training.epochs == 0 and not (runtime.steps or runtime.seconds):
        raise UserError(
            f"With {option(epochs=0)} the data repeats without end. Give {option('steps')} or "
            f"{option('seconds')}."
        )
    if runtime.engine == "numba" and runtime.device == "cuda":
        raise UserError(
            f"The numba engine runs on the CPU. Leave out {option('engine')} or {option('device')}."
        )
    if runtime.engine == "numba" and _needs_minibatches(training):
        raise UserError(
            "The numba engine does SGD one example at a time. Leave out optimizer and batch_size, "
            f"or use {option(engine='torch')}."
        )
    asks_for_torch = runtime.engine in ("torch", "triton") or runtime.device == "cuda"
    if not asks_for_torch and not _needs_minibatches(training):
        return
    if _needs_numba(training):
        raise UserError(
            f"Only the numba engine trains the {training.loss} loss, on the CPU and one example "
            f"at a time. Leave out {option('engine')}, {option('device')}, optimizer and "
            f"batch_size, or use {option(loss='softmax')}."
        )
    require("torch", "This engine")
    if runtime.device == "cuda":
        require_gpu(option(device="cuda"), f"Use {option(device='cpu')}.")
    elif runtime.engine == "triton" and os.environ.get("TRITON_INTERPRET") != "1":
        if runtime.device == "cpu":
            raise UserError(
                f"The triton engine runs on a GPU. Leave out {option('engine')} or "
                f"{option('device')}."
            )
        require_gpu("The triton engine", f"Leave out {option('engine')}.")


def require_gpu(purpose: str, remedy: str) -> None:
    if not require("torch", purpose).cuda.is_available():
        raise UserError(f"{purpose} needs a GPU, and torch finds none. {remedy}")


def choose_runtime(runtime: Runtime, training: Training, work: float) -> Runtime:
    threads = thread_count(runtime.threads)
    if _needs_numba(training):
        runtime = filled(runtime, engine="numba")
    if runtime.device is None:
        one_at_a_time = training.optimizer == "sgd" and not _needs_minibatches(training)
        large = work > MIN_WORK_FOR_GPU * threads and not one_at_a_time
        worthwhile = runtime.engine is not None or large
        on_gpu = runtime.engine != "numba" and worthwhile and gpu_present()
        runtime = replace(runtime, device="cuda" if on_gpu else "cpu")
    on_cpu = "torch" if _needs_minibatches(training) else "numba"
    return filled(
        runtime,
        engine="triton" if runtime.device == "cuda" else on_cpu,
        threads=threads if work > MIN_WORK_FOR_THREADS else 1,
    )


def self_tested(runtime: Runtime, training: Training, state: State) -> Runtime:
    """`runtime`, with the PyTorch engine in place of a fused one that does not work here."""
    if runtime.engine != "triton":
        return runtime
    from fasttext_app.engines.cuda.fallback import passes
    from fasttext_app.engines.cuda.self_test import check_engine

    assert runtime.device
    self_test = partial(check_engine, state, training, runtime.device)
    works = passes(self_test, "The torch engine trains instead, more slowly.")
    return runtime if works else replace(runtime, engine="torch")


def gpu_present() -> bool:
    """Whether torch can use a GPU.

    Look for the driver first, so that a machine without one never imports torch.
    """
    try:
        ctypes.CDLL("libcuda.so.1")
        import torch
    except (OSError, ImportError):
        return False
    return torch.cuda.is_available()


def start_engine(
    runtime: Runtime, training: Training, state: State, label_counts: np.ndarray
) -> Engine:
    assert runtime.device and runtime.threads
    loss = loss_named(training.loss)
    candidates = CandidateSampler(label_counts, training.seed) if loss.batched else None
    if runtime.engine == "numba" and candidates:
        from fasttext_app.engines.minibatch import MinibatchEngine

        return MinibatchEngine(state, training, runtime.threads, candidates)
    if runtime.engine == "numba":
        from fasttext_app.engines.cpu import CpuEngine

        sampler = Sampler(label_counts, training) if loss.sampler else None
        return CpuEngine(state, training, runtime.threads, sampler)
    if runtime.engine == "triton":
        from fasttext_app.engines.cuda.engine import FusedOrTorchEngine

        return FusedOrTorchEngine(
            state, training, runtime.device, runtime.threads, sampler=candidates
        )
    from fasttext_app.engines.pytorch import TorchEngine

    return TorchEngine(state, training, runtime.device, runtime.threads, candidates)


def _needs_numba(training: Training) -> bool:
    return training.loss is not None and "torch" not in loss_named(training.loss).engines


def _needs_minibatches(training: Training) -> bool:
    """Whether it asks for batches that the numba engine cannot take."""
    if training.loss and loss_named(training.loss).batched:
        return False
    return training.optimizer == "adagrad" or (training.batch_size or 1) > 1
