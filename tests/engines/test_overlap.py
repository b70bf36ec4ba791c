import numpy as np

from fasttext_app.config import Training
from fasttext_app.training.loop import run_epochs


def test_a_loss_is_read_only_after_the_next_chunk_has_begun():
    events, orders = [], []

    class Queueing:
        def train(self, examples, order, first_rate, last_rate):
            events.append("train")
            orders.append(order)
            return self

        def __float__(self):
            events.append("read")
            return 1.0

    for epoch in run_epochs(Queueing(), range(25), Training(epochs=2, lr=1, seed=3), 10, None):
        assert events == ["train", "train", "read", "train", "read", "read"] * epoch
        expected = np.random.default_rng([3, epoch]).permutation(25)
        assert np.concatenate(orders[-3:]).tolist() == expected.tolist()
    assert epoch == 2
