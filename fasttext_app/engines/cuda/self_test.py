"""Self-tests: the kernels run on a tiny problem before they are used.

Each self-test imports its kernels itself, so that a missing Triton is one more way to fail.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fasttext_app.config import Training
from fasttext_app.engines.interface import Engine, Examples, State
from fasttext_app.engines.pytorch import TorchEngine
from fasttext_app.engines.sampling import CandidateSampler
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.losses import loss_named

ROWS = 256  # Few enough that some rows are shared, and enough that some are not.
TOLERANCE = 5e-3  # Relative to an array's largest value. A caller may have allowed TF32.
_LENGTHS = (0, 1, 150, 9, 60, 20)

_passed: set[str] = set()  # What `check_engine` has found to work.

_Lookup = Callable[[Tensor, Ragged], Tensor]


def compare(found: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        difference = np.abs(ours - theirs).max()
        if not difference <= TOLERANCE * np.abs(theirs).max():
            raise ArithmeticError(f"they differ from the reference by {difference:.2g}")


def tiny_bags(random: np.random.Generator) -> Ragged:
    rows = random.integers(0, ROWS, sum(_LENGTHS), np.int32)
    return Ragged(rows, offsets_of(_LENGTHS), random.uniform(0.1, 0.3, len(rows)))


def check_engine(like: State, settings: Training, device: str) -> None:
    """Compare the fused engine with the PyTorch engine, at this model's widths and settings.

    What has passed is not checked again, so a run's folds capture no further graphs for it.
    """
    # Two steps, the second of them short. They take their own rates.
    settings = replace(settings, batch_size=4, epochs=None, lr=None)
    case = repr(([table.shape[1] for table in like.tables], like.output.shape, settings, device))
    if case not in _passed:
        _compare_engines(like, settings, device)
        _passed.add(case)


def _compare_engines(like: State, settings: Training, device: str) -> None:
    from fasttext_app.engines.cuda.engine import FusedEngine

    random = np.random.default_rng(0)
    count = len(_LENGTHS)
    labels = Ragged(random.integers(0, len(like.bias), count, np.int32), np.arange(count + 1))
    bags = tuple(tiny_bags(random) for _ in like.tables)
    examples = Examples(bags, labels, random.uniform(0.5, 2, count).astype(np.float32))
    pairs = np.arange(2 * count, dtype=np.int32) % len(like.bias)
    soft = replace(examples, labels=Ragged(pairs, 2 * labels.offsets, random.random(2 * count)))
    shapes = [
        *((ROWS, table.shape[1]) for table in like.tables),
        like.output.shape,
        like.bias.shape,
    ]
    start = [random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]
    batched = loss_named(settings.loss).batched
    sampler = CandidateSampler(np.ones(len(like.bias), np.int64), 0) if batched else None

    def changes(engine: Callable[[State], Engine]) -> list[np.ndarray]:
        *tables, output, bias = (array.copy() for array in start)
        running = engine(State(tuple(tables), output, bias))
        loss = [float(running.train(own, np.arange(count), 0.5, 0.1)) for own in (examples, soft)]
        end = running.state()
        moves = map(np.subtract, (*end.tables, end.output, end.bias), start)
        # A move that is lost in a weight's rounding is no disagreement.
        return [np.array(loss), *(np.append(move, 1e-4) for move in moves), *end.accumulators]

    compare(
        changes(lambda state: FusedEngine(state, settings, device, 1, 2, sampler)),
        changes(lambda state: TorchEngine(state, settings, "cpu", 1, sampler)),
    )


def check_lookup(device: torch.device, reference: _Lookup) -> None:
    """Compare sums and gradients with those of `reference` on the CPU."""
    from fasttext_app.engines.cuda.lookup import fused_sums

    random = np.random.default_rng(0)
    bags = tiny_bags(random)
    cells = random.standard_normal((ROWS, 5), np.float32)

    def results(sums_of: _Lookup, table: Tensor) -> list[np.ndarray]:
        sums = sums_of(table, bags)
        (gradient,) = torch.autograd.grad(sums.square().sum(), table)
        return [sums.numpy(force=True), gradient.to_dense().numpy(force=True)]

    with torch.inference_mode(False), torch.enable_grad():
        ours, theirs = (
            torch.tensor(cells, device=on, requires_grad=True) for on in (device, "cpu")
        )
        compare(results(fused_sums, ours), results(reference, theirs))
