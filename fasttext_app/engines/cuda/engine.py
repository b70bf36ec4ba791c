"""The fused engine: the PyTorch engine's steps, as a few kernels that a CUDA graph replays."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import SupportsFloat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fasttext_app.config import Training
from fasttext_app.engines.cuda.adagrad import Adagrad
from fasttext_app.engines.cuda.device import (
    Readout,
    capture,
    is_out_of_memory,
    memory_advice,
    send,
    smaller_model,
    smaller_step,
)
from fasttext_app.engines.cuda.fallback import passes
from fasttext_app.engines.cuda.head import correct_scores, dense_step, score_errors
from fasttext_app.engines.cuda.loader import DeviceLoader
from fasttext_app.engines.cuda.sums import sgd_step, sum_bags
from fasttext_app.engines.cuda.tiles import DeviceBags, Lanes, in_lanes
from fasttext_app.engines.interface import (
    BIAS_LR_SCALE,
    Examples,
    State,
    adagrad_sums,
    objective_of,
)
from fasttext_app.engines.pytorch import TorchEngine
from fasttext_app.engines.sampling import CandidateSampler
from fasttext_app.native.threads import ordered_map
from fasttext_app.ragged import take
from fasttext_app.tasks.losses import loss_named

STEPS_PER_GRAPH = 8  # Enough that launching a graph takes far less time than running it.
# Added to the score of an unused candidate slot, to give it no probability.
_UNUSED_CORRECTION = -1e30
_CANDIDATE_HEADROOM = 1.15  # A graph has this many slots for each candidate of a large batch.
_SLOT_MULTIPLE = 16  # Matrix products are quickest at such sizes.

Draw = tuple[NDArray[np.int32], NDArray[np.float32]]  # A batch's candidates and their corrections.

_INSTEAD = "The torch engine trains from here on, more slowly."


class FusedEngine:
    """Trains with Triton kernels, replayed as a CUDA graph.

    `train` queues its steps and returns. Only reading the loss or the state waits for them.
    """

    @memory_advice(smaller_model)
    def __init__(
        self,
        state: State,
        settings: Training,
        device: str,
        threads: int,
        steps_a_graph: int = STEPS_PER_GRAPH,
        sampler: CandidateSampler | None = None,
    ) -> None:
        self._settings = settings
        self._device = device
        self._threads = threads
        self._sampler = sampler
        self._slots = 0  # For the candidates of one step.
        tensor = partial(torch.as_tensor, device=device)
        self._tables = [tensor(table) for table in state.tables]
        self._output = tensor(state.output)
        self._bias = tensor(state.bias)
        self._squares = [tensor(sums) for sums in adagrad_sums(state, settings)]
        stepped_by_adagrad = state.tables if self._squares else ()
        self._moved = [tensor(np.zeros(len(table), np.uint8)) for table in stepped_by_adagrad]
        self.unload()

        # What the graph reads and writes besides: each step's texts and rate, and the losses.
        self._batch_size = settings.batch_size or 1
        self._texts = tensor(np.zeros((steps_a_graph, self._batch_size), np.int64))
        self._rates = tensor(np.zeros(steps_a_graph, np.float32))
        self._losses = tensor(np.zeros(self._batch_size, np.float32))

    @memory_advice(smaller_step)
    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> SupportsFloat:
        self.load(examples)
        assert self._loader
        starts = np.arange(0, len(order), self._batch_size)
        exact_rates = first_rate + (last_rate - first_rate) * starts / len(order)
        rates = np.pad(exact_rates.astype(np.float32), (0, -len(starts) % len(self._rates)))
        rates = rates.reshape(-1, len(self._rates))
        steps = zip(np.split(order, starts[1:]), exact_rates.tolist(), strict=True)
        graphs = (list(islice(steps, len(self._rates))) for _ in rates)
        # Other threads draw ahead, so that this one only launches.
        draws = ordered_map(partial(self._draw, examples), graphs, max(2, self._threads))
        self._losses.zero_()
        blocks = self._loader.blocks(order)
        for texts, block_rates in zip(blocks, send(rates, self._device), strict=True):
            if self._sampler:
                self._send_candidates(next(draws))
            self._texts.view(-1).copy_(texts)
            self._rates.copy_(block_rates)
            self._replay()
        return Readout(self._losses.sum())

    @memory_advice(smaller_step)
    def state(self) -> State:
        def arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
            return tuple(tensor.cpu().numpy() for tensor in tensors)

        output, bias = arrays(self._output, self._bias)
        return State(arrays(*self._tables), output, bias, arrays(*self._squares))

    def live_state(self) -> State:
        """With the tables as tensors that later steps change. Only the small head is copied."""
        output, bias = (tensor.cpu().numpy() for tensor in (self._output, self._bias))
        return State(tuple(self._tables), output, bias)  # type: ignore[arg-type]

    def arrays(self) -> list[Tensor]:
        return [*self._tables, self._output, self._bias, *self._squares]

    def moved_rows(self) -> list[Tensor]:
        """Under Adagrad, a byte for each row of each table, which a step sets to 1."""
        return self._moved

    def load(self, examples: Examples) -> None:
        """Send new examples. The graph is captured for the first, and for any that outgrow it."""
        if self._loader and self._loader.accepts(examples):
            return
        earlier = self._loader.room if self._loader else None
        if self._sampler and not self._slots:
            self._slots = self._slots_for(self._trial_draws(examples))
        for may_reside in (True, False):
            self.unload()  # Its memory makes room for the new one.
            try:
                self._capture(
                    DeviceLoader(examples, self._texts, self._threads, earlier, may_reside)
                )
                break
            except RuntimeError as error:
                if not (may_reside and is_out_of_memory(error)):
                    raise
        assert self._loader
        self._loader.accepts(examples)

    def unload(self) -> None:
        self._loader: DeviceLoader | None = None
        self._table_steps: list[Callable[[Lanes, Tensor, Tensor], None]] = []
        self._replay: Callable[[], None] = lambda: None

    def _capture(self, loader: DeviceLoader) -> None:
        tables = self._tables
        most_ids = loader.room.batch_values
        self._table_steps = [
            Adagrad(table, self._squares[n], self._moved[n], most_ids[n])
            if self._squares
            else partial(sgd_step, table)
            for n, table in enumerate(tables)
        ]

        if self._sampler:
            shape = len(self._rates), self._slots
            self._candidates = self._bias.new_full(shape, -1, dtype=torch.int64)
            self._corrections = self._bias.new_full(shape, _UNUSED_CORRECTION)

        def take_steps() -> None:
            *columns, labels = loader.select(self._texts)
            probabilities = columns.pop().weights if loader.room.soft else None
            lanes = list(map(in_lanes, columns, (table.shape[1] for table in tables), most_ids))
            for n in range(len(self._rates)):
                own_labels = DeviceBags(labels.rows, *(each[n] for each in labels[1:]))
                self._step([each.of_batch(n) for each in lanes], own_labels, probabilities, n)

        self._texts.fill_(loader.blank)  # Capturing runs the steps, and they must change nothing.
        self._loader = loader
        self._replay = capture(take_steps, self._device)

    def _draw(
        self, examples: Examples, steps: Iterable[tuple[NDArray[np.int64], float]]
    ) -> list[Draw]:
        """For each of one graph's batches."""
        sampler = self._sampler
        assert sampler
        return [sampler.draw(take(examples.labels, batch).values, rate) for batch, rate in steps]

    def _trial_draws(self, examples: Examples) -> list[Draw]:
        """For a graph of random batches, to show how many candidates are usual."""
        batches = np.random.default_rng(0).integers(len(examples), size=self._texts.shape)
        return self._draw(examples, ((batch, 1.0) for batch in batches))

    def _slots_for(self, draws: list[Draw]) -> int:
        wanted = _CANDIDATE_HEADROOM * max(len(drawn) for drawn, _ in draws)
        return min(_SLOT_MULTIPLE * math.ceil(wanted / _SLOT_MULTIPLE), len(self._bias))

    def _send_candidates(self, draws: list[Draw]) -> None:
        """If a batch has more candidates than there are slots, the graph is captured again."""
        assert self._loader
        if any(len(drawn) > self._slots for drawn, _ in draws):
            self._slots = self._slots_for(draws)
            self._capture(self._loader)
        candidates = np.full(self._candidates.shape, -1, np.int64)
        corrections = np.full(candidates.shape, _UNUSED_CORRECTION, np.float32)
        for number, (drawn, own) in enumerate(draws):
            candidates[number, : len(drawn)] = drawn
            corrections[number, : len(drawn)] = own
        self._candidates.copy_(send(candidates, self._device))
        self._corrections.copy_(send(corrections, self._device))

    def _step(
        self, bags: list[Lanes], labels: DeviceBags, probabilities: Tensor | None, number: int
    ) -> None:
        settings = self._settings
        rate = self._rates[number]
        output = self._output
        bias = self._bias
        rows = self._candidates[number] if self._sampler else None
        if rows is not None:
            output = output[rows]
            bias = bias[rows]
        hidden = sum_bags(self._tables, bags)  # (batch, dim)
        scores = torch.addmm(bias, hidden, output.T)  # (batch, labels)
        if rows is not None:
            correct_scores(scores, labels, rows, self._corrections[number])
        objective = objective_of(settings)
        errors = score_errors(scores, labels, probabilities, objective, self._losses, rows)
        gradients = errors @ output
        if (gain := loss_named(settings.loss).table_gain) != 1:
            gradients *= gain
        gradients = gradients.split([table.shape[1] for table in self._tables], dim=1)
        for step, table_bags, gradient in zip(self._table_steps, bags, gradients, strict=True):
            step(table_bags, gradient, rate)

        output_squares, bias_squares = self._squares[-2:] or (None, None)
        if scale := settings.output_lr_scale:
            dense_step(self._output, output_squares, errors.T @ hidden, scale, rate, rows)
        if settings.bias:
            totals = errors.sum(dim=0)
            dense_step(self._bias[:, None], bias_squares, totals, BIAS_LR_SCALE, rate, rows)


class FusedOrTorchEngine(FusedEngine):
    """Allocating, compiling and capturing all come before any step, so the model is still whole."""

    _plain: TorchEngine | None = None

    def train(
        self, examples: Examples, order: NDArray[np.int64], first_rate: float, last_rate: float
    ) -> SupportsFloat:
        if not self._plain and not passes(partial(self.load, examples), _INSTEAD):
            self.unload()
            # It works on the same tensors, since a merge of ranks holds them.
            tensors = tuple(self._tables), self._output, self._bias, tuple(self._squares)
            state = State(*tensors)  # type: ignore[arg-type]
            self._plain = TorchEngine(
                state, self._settings, self._device, self._threads, self._sampler
            )
        train = self._plain.train if self._plain else super().train
        return train(examples, order, first_rate, last_rate)

    def moved_rows(self) -> list[Tensor]:
        return [] if self._plain else super().moved_rows()
