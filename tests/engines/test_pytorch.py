import numpy as np

from fasttext_app.config import Training
from fasttext_app.engines.pytorch import TorchEngine
from tests.engines.problems import assert_same_state, random_examples, random_state

EXAMPLES, ORDER = random_examples(32, 1, 5), np.arange(32)


def engine_for(optimizer, batch_size, state=None):
    settings = Training(loss="ova", output_lr_scale=0.1, optimizer=optimizer, batch_size=batch_size)
    return TorchEngine(state or random_state([6], 5), settings, "cpu", 1)


def test_adagrad_divides_each_rows_sgd_step():
    start, engines = random_state([6], 5), [engine_for(name, 32) for name in ("sgd", "adagrad")]
    for engine in engines:
        engine.train(EXAMPLES, ORDER, 1.0, 1.0)
    sgd, adagrad = (start.tables[0] - engine.state().tables[0] for engine in engines)
    expected = sgd / np.sqrt(1 + np.square(sgd).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(adagrad, expected, atol=1e-5)


def test_a_new_engine_carries_on_from_an_exported_state():
    unbroken, first = engine_for("adagrad", 8), engine_for("adagrad", 8)
    unbroken.train(EXAMPLES, ORDER, 1.0, 0.0)
    first.train(EXAMPLES, ORDER[:16], 1.0, 0.5)
    second = engine_for("adagrad", 8, first.state())
    second.train(EXAMPLES, ORDER[16:], 0.5, 0.0)
    assert_same_state(second.state(), unbroken.state())
