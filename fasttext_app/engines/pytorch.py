"""The model in plain PyTorch: the reference for every kernel, and an engine for any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fasttext_app.config import Training
from fasttext_app.engines.interface import Examples, State
from fasttext_app.ragged import row_numbers, take, weights_of

ADAGRAD_FLOOR = 1e-6  # Added to each accumulator, so that a vanishing gradient takes a small step.


class BagClassifier(nn.Module):
    def __init__(self, state: State) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag.from_pretrained(
                torch.from_numpy(table),
                freeze=False,
                mode="sum",
                sparse=True,
                include_last_offset=True,
            )
            for table in state.tables
        )
        self.output = nn.Parameter(torch.from_numpy(state.output))
        self.bias = nn.Parameter(torch.from_numpy(state.bias))

    def forward(self, bags: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
        """Rows, offsets and weights for each table → scores, (batch, labels)."""
        sums = [table(*own) for table, own in zip(self.tables, bags, strict=True)]
        return nn.functional.linear(torch.cat(sums, dim=1), self.output, self.bias)


class TorchEngine:
    """Minibatches with sparse gradients, under SGD or row-wise Adagrad."""

    def __init__(self, state: State, settings: Training, device: str, threads: int) -> None:
        self._settings, self._device, self._threads = settings, device, threads
        self._model = BagClassifier(state).to(device)
        self._tables = list(self._model.tables.parameters())
        self._accumulators = []
        if settings.optimizer == "adagrad":
            fresh = (np.zeros(len(rows), np.float32) for rows in (*state.tables, state.output))
            self._accumulators = [self._tensor(sums) for sums in state.accumulators or fresh]

    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> float:
        batch_size = self._settings.batch_size or 1
        total = torch.zeros((), device=self._device)
        callers_threads = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            for start in range(0, len(order), batch_size):
                with torch.enable_grad():
                    loss = self._loss(examples, order[start : start + batch_size])
                    loss.backward()
                self._step(first_rate + (last_rate - first_rate) * start / len(order))
                total += loss.detach()
        finally:
            torch.set_num_threads(callers_threads)
        return total.item()

    def state(self) -> State:
        def arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
            return tuple(tensor.detach().cpu().numpy() for tensor in tensors)

        output, bias = arrays(self._model.output, self._model.bias)
        return State(arrays(*self._tables), output, bias, arrays(*self._accumulators))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _loss(self, examples: Examples, batch: NDArray[np.int64]) -> Tensor:
        bags = [take(own, batch) for own in examples.bags]
        columns = [(own.values.astype(np.int64), own.offsets, weights_of(own)) for own in bags]
        scores = self._model([tuple(map(self._tensor, column)) for column in columns])
        labels, targets = take(examples.labels, batch), torch.zeros_like(scores)
        targets[self._tensor(row_numbers(labels)), self._tensor(labels.values)] = 1
        if self._settings.loss == "ova":
            binary_loss = nn.functional.binary_cross_entropy_with_logits
            losses = binary_loss(scores, targets, reduction="none").sum(dim=1)
        else:
            targets /= targets.sum(dim=1, keepdim=True)
            losses = nn.functional.cross_entropy(scores, targets, reduction="none")
        return losses @ self._tensor(examples.weights[batch])

    @torch.no_grad()
    def _step(self, rate: float) -> None:
        model, accumulators = self._model, self._accumulators
        for number, table in enumerate(self._tables):
            assert table.grad is not None
            gradient = table.grad.coalesce()
            rows, change = gradient.indices()[0], gradient.values()
            if accumulators:
                accumulators[number].index_add_(0, rows, change.square().mean(dim=1))
                change = change * (accumulators[number][rows, None] + ADAGRAD_FLOOR).rsqrt()
            table.index_add_(0, rows, change, alpha=-rate)

        # A label's bias is the last column of its output row, and shares its accumulator.
        assert model.output.grad is not None and model.bias.grad is not None
        change = torch.cat([model.output.grad, model.bias.grad[:, None] * self._settings.bias], 1)
        if accumulators:
            accumulators[-1] += change.square().mean(dim=1)
            change *= (accumulators[-1][:, None] + ADAGRAD_FLOOR).rsqrt()
        change *= rate * self._settings.output_lr_scale
        model.output -= change[:, :-1]
        model.bias -= change[:, -1]
        model.zero_grad()
