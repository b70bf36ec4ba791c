"""`lookup`: weighted sums of a table's rows, for NumPy arrays and torch tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fasttext_app.config import COMBINERS
from fasttext_app.errors import UserError
from fasttext_app.model.lookup import combined_weights, weighted_sums
from fasttext_app.ragged import Ragged


def lookup(table: Any, bags: Ragged | Sequence[Ragged], combiner: str = "sum") -> Any:
    """Combine each bag's table rows into one vector, of the table's own kind.

    `sum` is Σ w·row, `mean` divides that by Σ w and `sqrtn` by √Σ w². An empty bag or a zero
    divisor gives zeros. Nested bags give a `Ragged` of vectors with the outer offsets. A list of
    bags is a list of columns, which share the table or have a list of their own; their vectors
    are joined side by side. A torch table's gradient is sparse.
    """
    if combiner not in COMBINERS:
        raise UserError(f"The combiner must be one of {', '.join(COMBINERS)}, not {combiner!r}.")
    if not isinstance(bags, Ragged):
        return _lookup_columns(table, bags, combiner)
    if bags.nested:
        return Ragged(lookup(table, bags.values, combiner), bags.offsets)
    if getattr(table, "ndim", None) != 2:
        raise UserError("The table must be a NumPy array or a torch tensor with two dimensions.")
    flat = Ragged(_checked_ids(bags, len(table)), bags.offsets, combined_weights(bags, combiner))
    return weighted_sums(table, flat) if isinstance(table, np.ndarray) else _torch_sums(table, flat)


def _checked_ids(bags: Ragged, row_count: int) -> np.ndarray:
    ids = np.asarray(bags.values)
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise UserError(f"Ids must be a flat array of int32 or int64, not of {ids.dtype}.")
    outside = ids[(ids < 0) | (ids >= row_count)]
    if outside.size:
        raise UserError(f"Id {outside[0]} is out of range for a table of {row_count} rows.")
    return np.ascontiguousarray(ids, np.int32 if row_count <= 2**31 else np.int64)


def _torch_sums(table: Any, bags: Ragged) -> Any:
    if not table.is_floating_point():
        table = table.float()
    if table.is_cuda and _kernels_work(table.device):
        from fasttext_app.engines.cuda.lookup import fused_sums, suits

        if suits(table):
            return fused_sums(table, bags)
    return _stock_sums(table, bags)


@functools.cache
def _kernels_work(device: Any) -> bool:
    from fasttext_app.engines.cuda.fallback import passes
    from fasttext_app.engines.cuda.self_test import check_lookup

    return passes(lambda: check_lookup(device, _stock_sums), "lookup uses torch's own instead.")


def _stock_sums(table: Any, bags: Ragged) -> Any:
    import torch

    return torch.nn.functional.embedding_bag(
        torch.tensor(bags.values, dtype=torch.int64, device=table.device),
        table,
        torch.tensor(bags.offsets, device=table.device),
        mode="sum",
        sparse=True,
        per_sample_weights=torch.tensor(bags.weights, dtype=table.dtype, device=table.device),
        include_last_offset=True,
    )


def _lookup_columns(table: Any, columns: Sequence[Ragged], combiner: str) -> Any:
    tables = table if isinstance(table, list | tuple) else [table] * len(columns)
    if not columns or not all(isinstance(column, Ragged) for column in columns):
        raise UserError("Bags must be a Ragged or a list of them: see Ragged.from_lists.")
    if len(tables) != len(columns):
        raise UserError(f"{len(tables)} tables for {len(columns)} columns. Give one, or one each.")
    sizes = [len(column) for column in columns]
    if len(set(sizes)) > 1:
        raise UserError(f"The columns have unequal batch sizes: {sizes}. Give each the same rows.")
    if any(column.nested for column in columns):
        offsets = columns[0].offsets
        if not all(each.nested and np.array_equal(each.offsets, offsets) for each in columns):
            raise UserError("Nested columns must have the same outer offsets.")
        return Ragged(lookup(tables, [column.values for column in columns], combiner), offsets)
    parts = [lookup(own, column, combiner) for own, column in zip(tables, columns, strict=True)]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, axis=1)
    import torch

    return torch.cat(parts, dim=1)
