"""Using a GPU without waiting for it, and running out of its memory. This needs no Triton."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fasttext_app.errors import UserError

SMALLER_MODEL = "Lower --dim or --buckets"
SMALLER_STEP = "Lower batch_size or --dim"


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of device memory into an error that says what to change."""
    try:
        yield
    except RuntimeError as error:  # The driver and cuBLAS do not raise torch's own kind.
        worded = "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
        if not worded and not isinstance(error, torch.OutOfMemoryError):
            raise
        raise UserError(f"The GPU ran out of memory. {remedy}, or use --device cpu.") from error


def free_bytes(device: str) -> float:
    """What is free on the device, with what torch holds but does not use."""
    if device == "cpu":
        return float("inf")
    spare = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + spare


def pinned(array: np.ndarray, device: str | torch.device) -> Tensor:
    """A buffer that the device can copy from later. torch reuses it only once that copy is done."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor if str(device) == "cpu" else tensor.pin_memory()


def send(array: np.ndarray, device: str | torch.device) -> Tensor:
    """Queue a copy to the device, behind the work that it already has."""
    return pinned(array, device).to(device, non_blocking=True)


def capture(work: Callable[[], None], device: str) -> Callable[[], None]:
    """Run `work` once, and return a function that repeats it as one CUDA graph.

    A graph repeats the same launches on the same addresses, so `work` must take all that varies
    from tensors that outlive the graph, and read nothing back.
    """
    if device == "cpu":
        work()
        return work
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # Compiling kernels and starting cuBLAS are not allowed during a capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


class Readout:
    """A number on its way from the device. `float` waits for it, but not for later work."""

    def __init__(self, value: Tensor) -> None:
        self._value = value.to("cpu", non_blocking=True)
        self._arrival = torch.cuda.current_stream().record_event() if value.is_cuda else None

    def __float__(self) -> float:
        if self._arrival is not None:
            self._arrival.synchronize()
        return float(self._value)
