"""`lookup` for a table on a GPU, with autograd."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fasttext_app.engines.cuda.fallback import passes
from fasttext_app.engines.cuda.sums import sgd_step, sum_bags
from fasttext_app.engines.cuda.tiles import MAX_WIDTH, Lanes, sent_lanes
from fasttext_app.ragged import Ragged


def suits(table: Tensor) -> bool:
    plain = table.dtype in (torch.float16, torch.bfloat16, torch.float32) and table.is_contiguous()
    fits = plain and 0 < table.shape[1] <= MAX_WIDTH
    return fits and _compiles(table.shape[1], table.dtype, table.device)


@functools.cache
def _compiles(width: int, dtype: torch.dtype, device: torch.device) -> bool:
    """Each width and type has kernels of its own, which the self-test has not run."""

    def forward_and_backward() -> None:
        with torch.inference_mode(False), torch.enable_grad():
            table = torch.zeros((1, width), dtype=dtype, device=device, requires_grad=True)
            bags = Ragged(np.zeros(1, np.int32), [0, 1])
            torch.autograd.grad(fused_sums(table, bags).sum(), table)

    return passes(forward_and_backward, f"lookup uses torch's own for a width of {width}.")


def fused_sums(table: Tensor, bags: Ragged) -> Tensor:
    """Each bag's weighted sum of its rows, with autograd.

    The ids must be inside the table. Its gradient is sparse, with each row once.
    """
    return _Sums.apply(table, sent_lanes(bags, table))


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, bags: Lanes) -> Tensor:
        context.bags = bags
        context.shape = table.shape
        with torch.cuda.device_of(table):
            sums = sum_bags([table], [bags])
        return sums.to(table.dtype, copy=True)  # Autograd would not let a view be changed in place.

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None]:
        """The rows' gradient is where SGD takes them from zero, at a rate of -1."""
        rows, places = torch.unique(context.bags.rows, return_inverse=True)
        values = gradients.new_zeros((len(rows), context.shape[1]), dtype=torch.float32)
        bags = context.bags._replace(rows=places)
        with torch.cuda.device_of(gradients):
            sgd_step(values, bags, gradients.float().contiguous(), values.new_full((1,), -1))
        gradient = torch.sparse_coo_tensor(
            rows[None].long(), values.to(gradients.dtype), context.shape, check_invariants=False
        )
        return gradient, None
