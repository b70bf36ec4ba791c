"""The types of target, and what every task must give."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app.features.labels import LabelIndex
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.choice import TASKS
from fasttext_app.tasks.losses import LOSSES
from fasttext_app.tasks.targets import Labels, Values


def test_a_row_with_no_label_is_an_empty_list():
    cells = pa.array([["b"], [], ["a", "b"]], pa.large_list(pa.large_string()))
    labels = LabelIndex().encode(cells)
    assert labels.to_lists() == [[0], [], [0, 1]] and labels.weights is None
    stats = labels.stats(np.array([1, 1, 3], np.float32))
    assert (stats.label_free, stats.multi_label) == (1, 1)
    assert stats.output_counts.tolist() == [2, 1] and stats.output_weights.tolist() == [4, 3]


def test_the_dense_form_has_no_empty_row_and_can_be_read_back():
    random = np.random.default_rng(0)
    for _ in range(50):
        rows = [np.flatnonzero(random.random(4) < 0.3).tolist() for _ in range(6)]
        labels = Labels(Ragged.from_lists(rows)).renumbered(random.permutation(4))
        dense = labels.dense()
        assert dense.lengths().all() and weights_of(dense).sum() == sum(map(len, rows))
        read = Labels.from_dense(dense)
        assert read.to_lists() == labels.to_lists()
        halves = Labels.concatenate([read.slice(0, 3), read.take(np.arange(3, 6))])
        assert halves.dense().to_lists() == dense.to_lists()


def test_values_are_not_counted_as_labels():
    values = Values(np.array([0, -2, 5], np.float32))
    stats = values.stats(np.ones(3, np.float32))
    assert stats.output_counts.tolist() == [3]
    assert (stats.label_free, stats.multi_label, stats.soft) == (0, 0, False)
    assert stats.mean_and_deviation() == (1, 2.94)
    assert Values.from_dense(values.dense()).numbers.tolist() == [0, -2, 5]


def test_a_regressions_evaluation_has_no_figure_about_labels():
    texts, stars = ["great film", "dull film", "great cast", "dull cast"], [5, 1, 4, 0]
    model = fasttext_app.train(texts, stars, loss="regression", threads=1)
    scores = model.evaluate(texts, stars)
    assert isinstance(scores, fasttext_app.Evaluation) and scores.pearson > 0.9
    assert list(scores.to_dict()) == ["examples", "mae", "rmse", "pearson", "spearman"]
    assert not any(hasattr(scores, name) for name in ("precision_at_k", "macro_f1", "labels", "k"))
    assert pickle.loads(pickle.dumps(scores)) == scores


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_suits_its_default_loss_and_pickles(task):
    loss = LOSSES[task.default_loss]
    assert task.suits(loss, 1) and TASKS[loss.task].targets is task.targets
    assert pickle.loads(pickle.dumps(task)) == task
