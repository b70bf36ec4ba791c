"""Which engine trains a job, and where."""

import ctypes
from dataclasses import replace

from fasttext_app.config import Runtime, Training, filled
from fasttext_app.engines.interface import Engine, State
from fasttext_app.errors import UserError, require
from fasttext_app.native.threads import thread_count

# Work is counted in multiplications, of which a core does a few billion a second.
THREADS_REPAY = 2e9  # A smaller job takes one thread, which makes it repeatable.
GPU_REPAYS = 5e10  # Per CPU thread. Importing torch and starting CUDA take several seconds.


def check_runtime(runtime: Runtime, training: Training) -> None:
    """Refuse what cannot run here, before any data is read."""
    if runtime.engine == "numba" and runtime.device == "cuda":
        raise UserError("The numba engine runs on the CPU. Leave out --engine or --device.")
    if runtime.engine == "numba" and _needs_minibatches(training):
        raise UserError(
            "The numba engine does SGD one example at a time. Leave out optimizer and "
            "batch_size, or use --engine torch."
        )
    if runtime.engine == "torch" or runtime.device == "cuda" or _needs_minibatches(training):
        torch = require("torch", "This engine")
        if runtime.device == "cuda" and not torch.cuda.is_available():
            raise UserError("--device cuda needs a GPU, and torch finds none. Use --device cpu.")


def choose_runtime(runtime: Runtime, training: Training, work: float) -> Runtime:
    threads = thread_count(runtime.threads)
    if runtime.device is None:
        worthwhile = runtime.engine == "torch" or work > GPU_REPAYS * threads
        on_gpu = runtime.engine != "numba" and worthwhile and gpu_present()
        runtime = replace(runtime, device="cuda" if on_gpu else "cpu")
    torch_needed = runtime.device == "cuda" or _needs_minibatches(training)
    return filled(
        runtime,
        engine="torch" if torch_needed else "numba",
        threads=threads if work > THREADS_REPAY else 1,
    )


def gpu_present() -> bool:
    """Look for the driver first, so that a machine without one never imports torch."""
    try:
        ctypes.CDLL("libcuda.so.1")
        import torch
    except (OSError, ImportError):
        return False
    return torch.cuda.is_available()


def start_engine(runtime: Runtime, training: Training, state: State) -> Engine:
    assert runtime.device and runtime.threads
    if runtime.engine == "numba":
        from fasttext_app.engines.cpu import CpuEngine

        return CpuEngine(state, training, runtime.threads)
    from fasttext_app.engines.pytorch import TorchEngine

    return TorchEngine(state, training, runtime.device, runtime.threads)


def _needs_minibatches(training: Training) -> bool:
    return training.optimizer == "adagrad" or (training.batch_size or 1) > 1
