"""Using a GPU without waiting for it, and running out of its memory. This needs no Triton."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fasttext_app.errors import UserError, option


def smaller_model() -> str:
    return f"Lower {option('dim')} or {option('buckets')}"


def smaller_step() -> str:
    return f"Lower batch_size or {option('dim')}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error means that the device is full.

    The driver and cuBLAS do not raise torch's own kind.
    """
    worded = "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and worded)


@contextmanager
def memory_advice(remedy: Callable[[], str]) -> Iterator[None]:
    """Turn a lack of device memory, or a fault of the device, into an error with a remedy."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise UserError(
                f"The GPU ran out of memory. {remedy()}, or use {option(device='cpu')}."
            ) from error
        if isinstance(error, torch.AcceleratorError) or "[CUDA]" in str(error):  # Triton's mark.
            raise UserError(
                f"The GPU failed ({str(error).splitlines()[0]}). Use {option(engine='torch')} or "
                f"{option(device='cpu')}. With {option('checkpoint')}, training carries on from "
                "the last save."
            ) from error
        raise


def indexed(device: str) -> str:
    """The device with its number, such as "cuda:0".

    Each thread has a current GPU of its own, so "cuda" must be settled on the caller's.
    """
    return f"cuda:{torch.cuda.current_device()}" if device == "cuda" else device


def free_bytes(device: str | torch.device) -> float:
    """What is free on the device, with what torch holds but does not use."""
    if str(device) == "cpu":
        return float("inf")
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


def pinned(array: np.ndarray, device: str | torch.device) -> Tensor:
    """A buffer that the device can copy from later. torch reuses it only once that copy is done."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if str(device) == "cpu":
        return tensor
    with torch.cuda.device(device):  # Or a worker thread would start CUDA on the first GPU.
        return tensor.pin_memory()


def send(array: np.ndarray, device: str | torch.device) -> Tensor:
    """Queue a copy to the device, behind the work that it already has."""
    return pinned(array, device).to(device, non_blocking=True)


class Uploads:
    """Fills two slots in turn on a stream of its own, so that copies overlap with the steps."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream is not None:
            self._last_turn = torch.cuda.current_stream().record_event()

    @contextmanager
    def filling(self, has_spare: bool) -> Iterator[None]:
        """Later steps wait for these copies. With no spare slot, they wait for earlier steps."""
        if self._stream is None or not has_spare:
            yield
            return
        steps = torch.cuda.current_stream()
        self._stream.wait_event(self._last_turn)  # This slot's readers were all queued before it.
        self._last_turn = steps.record_event()
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            steps.wait_stream(self._stream)


def capture(work: Callable[[], None], device: str) -> Callable[[], None]:
    """Run `work` once, and return a function that repeats it as one CUDA graph.

    A graph repeats the same launches on the same addresses, so `work` must take all that varies
    from tensors that outlive the graph, and read nothing back.
    """
    if device == "cpu":
        work()
        return work
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            work()  # Compiling kernels and starting cuBLAS are not allowed during a capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                work()
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


class Readout:
    """A number on its way from the device. `float` waits for it, but not for later work."""

    def __init__(self, value: Tensor) -> None:
        self._value = value.to("cpu", non_blocking=True)
        self._arrival = torch.cuda.current_stream().record_event() if value.is_cuda else None

    @memory_advice(smaller_step)  # A kernel's fault shows only when something waits for it.
    def __float__(self) -> float:
        if self._arrival is not None:
            self._arrival.synchronize()
        return float(self._value)
