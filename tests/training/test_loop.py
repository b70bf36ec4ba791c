import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import Ragged, UserError
from fasttext_app.engines.interface import Examples
from fasttext_app.training.checkpoint import Position, TrainerState
from fasttext_app.training.distributed import Merger, ProcessGroup
from fasttext_app.training.loader import InMemoryLoader, buffers_between
from fasttext_app.training.solvers.sgd_loop import Schedule, TrainingLoop
from tests.helpers import TEST, TRAIN, succeeds


class Queueing:
    def __init__(self):
        self.events, self.orders, self.rates = [], [], []

    def train(self, examples, order, first_rate, last_rate):
        self.events.append("train")
        self.orders += order.tolist()
        self.rates += [first_rate, last_rate]
        return self

    def __float__(self):
        self.events.append("read")
        return 1.0


def loader_of(count):
    labels = Ragged(np.zeros(count, np.int32), np.arange(count + 1))
    return InMemoryLoader(Examples((), labels, np.ones(count, np.float32)))


def run(schedule, at):
    engine = Queueing()
    buffers = buffers_between(loader_of(schedule.epoch), at.done, schedule.total, [3])
    loop = TrainingLoop(engine, buffers, schedule, lambda progress: None)
    while at.done < schedule.total:
        loop.train_round(at)
    return engine


def test_a_loss_is_read_only_after_the_next_chunk_has_begun():
    engine = run(Schedule(25, 50, math.inf, 1.0, 10, 25), Position())
    assert engine.events == ["train", "train", "read", "train", "read", "read"] * 2


def test_a_merge_that_is_not_due_still_ends_each_epoch_and_the_run():
    state, merged = TrainerState(None), []
    group, engine = ProcessGroup(), Queueing()
    group.merger = lambda *_: Merger(
        lambda: state.at.done == 4, lambda: merged.append(state.at.done)
    )
    engine.state = lambda: None
    buffers = buffers_between(loader_of(10), 0, 25, [3])
    loop = TrainingLoop(engine, buffers, Schedule(10, 25, math.inf, 1.0, 2, 2), lambda _: None)
    loop.run(state, group, None, None, 1, None)
    assert merged == [4, 10, 20, 25]


def test_other_ranks_copy_no_weights_to_validate_and_end_with_the_best():
    state, group, engine = TrainerState(None), ProcessGroup(), Queueing()
    group.rank, group.broadcast = 1, lambda make: "rank 0's best"
    engine.state = lambda: engine.events.append("copy")
    buffers = buffers_between(loader_of(10), 0, 30, [3])
    loop = TrainingLoop(engine, buffers, Schedule(10, 30, math.inf, 1.0, 10, 10), lambda _: None)
    loop.run(state, group, None, lambda epoch: -abs(epoch - 2), 5, None)
    assert engine.events.index("copy") == len(engine.events) - 1
    assert (state.early_stopping.best_epoch, state.best) == (2, "rank 0's best")


def test_a_gpu_that_was_not_asked_for_is_given_up_if_the_model_does_not_fit(monkeypatch, caplog):
    monkeypatch.setattr("fasttext_app.engines.choice.MIN_WORK_FOR_GPU", 0)
    monkeypatch.setattr("fasttext_app.engines.choice.gpu_present", lambda: True)
    monkeypatch.setattr("fasttext_app.engines.cuda.device.free_bytes", lambda device: 1000)
    assert fasttext_app.train(TRAIN).evaluate(TRAIN).precision_at_k > 0.9
    assert "so the CPU trains it" in caplog.text


@given(*[st.integers(1, 40)] * 4, st.integers(0, 39))
def test_a_run_is_its_epochs_orders_from_wherever_it_starts(epoch, total, chunk, pause, start):
    start %= total
    engine = run(Schedule(epoch, total, math.inf, 2.0, chunk, pause), Position(start))
    orders = [np.random.default_rng([3, n + 1]).permutation(epoch) for n in range(total)]
    assert engine.orders == np.concatenate(orders)[start:total].tolist()
    assert engine.rates == sorted(engine.rates, reverse=True) and engine.rates[-1] == 0
    assert engine.rates[0] == pytest.approx(2 - 2 * start / total)


@pytest.mark.parametrize(
    ("settings", "done"),
    [
        ({"steps": 300}, 300),
        ({"steps": 10**6, "epochs": 2}, 512),
        ({"steps": 3000, "epochs": 0}, 3000),
        ({"steps": 5, "engine": "torch", "batch_size": 16}, 80),
    ],
)
def test_steps_bound_a_run_and_its_rate(settings, done):
    reports = []
    fasttext_app.train(TRAIN, progress=reports.append, **settings)
    assert (reports[-1].done, reports[-1].total, reports[-1].rate) == (done, done, 0)


def test_the_data_repeats_until_the_seconds_are_up(monkeypatch):
    reports = []  # A hundredth of a second passes for each epoch.
    monkeypatch.setattr(
        "fasttext_app.training.solvers.sgd_loop.monotonic", lambda: 1 + len(reports) / 100
    )
    settings = {"epochs": 0, "seconds": 0.195, "calibrate": False}  # Folds report nothing.
    model = fasttext_app.train(TRAIN, progress=reports.append, **settings)
    assert reports[-1].epoch == 21 and 0 < reports[-1].rate < 0.05
    assert model.evaluate(TRAIN).precision_at_k > 0.95


def test_endless_data_needs_a_bound():
    with pytest.raises(UserError, match="Give `steps` or `seconds`"):
        fasttext_app.train(TRAIN, epochs=0)


def test_tensorboard_reads_the_curves(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    succeeds(
        "train", TRAIN, "--valid", TEST, "--out", tmp_path / "m", "--log-dir", tmp_path / "log"
    )
    events = EventAccumulator(str(tmp_path / "log")).Reload()
    assert {"valid/precision", "valid/macro_f1", "train/lr"} < set(events.Tags()["scalars"])
    losses = events.Scalars("train/loss")
    assert [point.step for point in losses[:3]] == [256, 512, 768]
    assert losses[-1].value < losses[0].value
