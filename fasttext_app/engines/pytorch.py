"""The model in plain PyTorch: the reference for every kernel, and an engine for any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fasttext_app.config import Training
from fasttext_app.engines.cuda.device import memory_advice, smaller_model, smaller_step
from fasttext_app.engines.interface import (
    BIAS_LR_SCALE,
    Examples,
    State,
    adagrad_sums,
    objective_of,
)
from fasttext_app.engines.sampling import CandidateSampler
from fasttext_app.ragged import row_numbers, take, weights_of
from fasttext_app.tasks.losses import (
    BINARY_CROSS_ENTROPY,
    MODIFIED_HUBER,
    SQUARED_ERROR,
    loss_named,
)

_EVERY = slice(None)


class BagClassifier(nn.Module):
    def __init__(self, state: State) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag.from_pretrained(
                torch.as_tensor(table),
                freeze=False,
                mode="sum",
                sparse=True,
                include_last_offset=True,
            )
            for table in state.tables
        )
        self.output = nn.Parameter(torch.as_tensor(state.output))
        self.bias = nn.Parameter(torch.as_tensor(state.bias))

    def forward(
        self, bags: list[tuple[Tensor, Tensor, Tensor]], labels: Tensor | slice = _EVERY
    ) -> Tensor:
        """Rows, offsets and weights for each table → scores, (batch, labels)."""
        sums = [table(*bag) for table, bag in zip(self.tables, bags, strict=True)]
        return nn.functional.linear(torch.cat(sums, dim=1), self.output[labels], self.bias[labels])


class TorchEngine:
    """Minibatches with sparse gradients, under SGD or row-wise Adagrad.

    Adagrad divides a row's step by √(1 + the sum of its squared gradient lengths). A rare row
    therefore moves as under SGD, at the same rate, and a row that a whole batch shares moves by
    at most the rate.
    """

    @memory_advice(smaller_model)
    def __init__(
        self,
        state: State,
        settings: Training,
        device: str,
        threads: int,
        sampler: CandidateSampler | None = None,
    ) -> None:
        self._settings = settings
        self._device = device
        self._threads = threads
        self._sampler = sampler
        self._model = BagClassifier(state).to(device)
        self._tables = list(self._model.tables.parameters())
        self._accumulators = [self._tensor(sums) for sums in adagrad_sums(state, settings)]

    @memory_advice(smaller_step)
    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> float:
        batch_size = self._settings.batch_size or 1
        total = torch.zeros((), device=self._device)
        callers_threads = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            for start in range(0, len(order), batch_size):
                rate = first_rate + (last_rate - first_rate) * start / len(order)
                with torch.enable_grad():
                    loss = self._loss(examples, order[start : start + batch_size], rate)
                    loss.backward()
                self._step(rate)
                total += loss.detach()
        finally:
            torch.set_num_threads(callers_threads)
        return total.item()

    @memory_advice(smaller_step)
    def state(self) -> State:
        def arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
            return tuple(tensor.detach().cpu().numpy() for tensor in tensors)

        output, bias = arrays(self._model.output, self._model.bias)
        return State(arrays(*self._tables), output, bias, arrays(*self._accumulators))

    def arrays(self) -> list[Tensor]:
        return [*self._tables, self._model.output, self._model.bias, *self._accumulators]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array).to(self._device)

    def _loss(self, examples: Examples, batch: NDArray[np.int64], rate: float) -> Tensor:
        bags = [take(bag, batch) for bag in examples.bags]
        columns = [(bag.values.astype(np.int64), bag.offsets, weights_of(bag)) for bag in bags]
        inputs = [tuple(map(self._tensor, column)) for column in columns]
        labels = take(examples.labels, batch)
        cells = self._tensor(row_numbers(labels)), self._tensor(labels.values)
        if self._sampler:
            candidates, corrections = map(self._tensor, self._sampler.draw(labels.values, rate))
            cells = cells[0], torch.searchsorted(candidates, cells[1])
            corrections = corrections.repeat(len(batch), 1)
            corrections[cells] = 0
            scores = self._model(inputs, candidates) + corrections
        else:
            scores = self._model(inputs)
        targets = torch.zeros_like(scores)
        targets[cells] = self._tensor(weights_of(labels))
        objective = objective_of(self._settings)
        if objective == MODIFIED_HUBER and labels.weights is None:
            losses = _huber(scores * (1 - 2 * targets)).sum(dim=1)
        elif objective == MODIFIED_HUBER:
            losses = (targets * _huber(-scores) + (1 - targets) * _huber(scores)).sum(dim=1)
        elif objective == SQUARED_ERROR:
            losses = (scores - targets).square().sum(dim=1) / 2
        elif objective == BINARY_CROSS_ENTROPY:
            binary_loss = nn.functional.binary_cross_entropy_with_logits
            losses = binary_loss(scores, targets, reduction="none").sum(dim=1)
        else:
            sums = targets.sum(dim=1, keepdim=True)
            targets /= sums.where(sums > 0, 1)
            losses = nn.functional.cross_entropy(scores, targets, reduction="none")
        return losses @ self._tensor(examples.weights[batch])

    @torch.no_grad()
    def _step(self, rate: float) -> None:
        model = self._model
        settings = self._settings
        assert model.output.grad is not None and model.bias.grad is not None
        gain = loss_named(settings.loss).table_gain
        sparse = [table.grad.coalesce() for table in self._tables]  # type: ignore[union-attr]
        labels = torch.arange(len(model.bias), device=self._device)
        updates = [
            *(
                (t, g.indices()[0], gain * g.values())
                for t, g in zip(self._tables, sparse, strict=True)
            ),
            (model.output, labels, model.output.grad * (settings.output_lr_scale or 0)),
            (model.bias[:, None], labels, model.bias.grad[:, None] * BIAS_LR_SCALE * settings.bias),
        ]
        for number, (matrix, rows, gradient) in enumerate(updates):
            if self._accumulators:
                squares = self._accumulators[number]
                squares.index_add_(0, rows, gradient.square().sum(dim=1))
                gradient = gradient * (1 + squares[rows, None]).rsqrt()
            matrix.index_add_(0, rows, gradient, alpha=-rate)
        model.zero_grad()


def _huber(scores: Tensor) -> Tensor:
    """The modified Huber loss where the answer is no."""
    excess = scores / 4 + 0.5
    errors = excess.clamp(0, 1)
    return 2 * errors * (2 * excess - errors)
