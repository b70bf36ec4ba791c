import numpy as np
import pytest

from fasttext_app.config import Training
from fasttext_app.engines.cpu import CpuEngine
from fasttext_app.engines.pytorch import TorchEngine
from tests.engines.problems import assert_same_state, random_examples, random_state


@pytest.mark.parametrize("loss", ["softmax", "ova"])
@pytest.mark.parametrize(
    ("widths", "labels", "bias"),
    [([1], 2, True), ([8], 8, False), ([27], 19, True), ([64], 3, True), ([12, 5], 9, True)],
)
def test_the_kernel_follows_pytorch_at_batch_one(loss, widths, labels, bias):
    settings = Training(loss=loss, bias=bias, output_lr_scale=0.3, optimizer="sgd", batch_size=1)
    examples, order = random_examples(40, len(widths), labels), np.arange(40)[::-1].copy()
    ours = CpuEngine(random_state(widths, labels), settings, 1, negligible=0.0)
    reference = TorchEngine(random_state(widths, labels), settings, "cpu", 1)
    losses = [engine.train(examples, order, 0.2, 0.05) for engine in (ours, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_same_state(ours.state(), reference.state())


def test_threads_visit_every_example_once():
    settings, examples = Training(loss="softmax"), random_examples(50, 1, 4)
    engines = [CpuEngine(random_state([8], 4), settings, threads) for threads in (1, 3)]
    one, many = (engine.train(examples, np.arange(50), 0.0, 0.0) for engine in engines)
    assert many == pytest.approx(one, rel=1e-5)
