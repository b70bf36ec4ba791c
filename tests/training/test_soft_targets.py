"""Probabilities on their way from a `Batch` to a model."""

from dataclasses import replace

import numpy as np
import pytest

import fasttext_app
from fasttext_app import Ragged
from fasttext_app.config import Config
from fasttext_app.data import sources
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.sources import UNLIMITED, Replay, training_dataset
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.io.batch import sized
from fasttext_app.io.memory import read_memory
from fasttext_app.tasks.targets import Labels, multi_label_rows, true_labels
from fasttext_app.training.loader import Collator
from fasttext_app.tuning.check import check_data
from tests.helpers import classifier_of

CONFIG = Config.load(threads=1, char_ngrams=0)


def batch_of(texts, rows, weights=None):
    (batch,) = read_memory(texts, rows)
    return replace(batch, weights=weights)


def rows_of(batch):
    values = iter(batch.probabilities.tolist())
    return [{name: next(values) for name in names} for names in batch.labels.to_pylist()]


def dataset_of(*batches, budget=UNLIMITED):
    return training_dataset(iter(batches), CONFIG, budget)


def test_probabilities_stay_with_their_rows_in_a_batch(monkeypatch):
    monkeypatch.setattr("fasttext_app.io.batch.BATCH_BYTES", 4)
    monkeypatch.setattr(sources, "_REPLAY_BYTES", 0)
    rows = [{"a": 0.25, "b": 0.75}, {}, {"c": 1}, {"b": 0.5, "a": 0}, {"a": 0.125}]
    with monkeypatch.context() as whole:
        whole.setattr("fasttext_app.io.batch.BATCH_BYTES", 100)
        batch = batch_of(["xx"] * 5, rows)
    parts = list(sized(batch))
    assert [rows_of(part) for part in Replay(iter(parts))] == [
        rows[:2],
        rows[2:4],
        rows[4:],
    ]
    assert rows_of(parts[1].select(np.array([False, True]))) == [rows[3]]
    assert [rows_of(part) for part in sized(parts[1])] == [rows[2:4]]


@pytest.mark.parametrize("budget", [UNLIMITED, 2000])
def test_hard_soft_and_weighted_rows_mix_in_memory_and_on_disk(budget):
    rows = [{"b": n / 64, "a": 1 - n / 64} for n in range(40)]
    soft = batch_of([f"w{n}" for n in range(40)], rows, np.arange(40, dtype=np.float32))
    dataset = dataset_of(soft, *read_memory(["h"] * 30, ["c"] * 30), budget=budget)
    assert dataset.on_disk == (budget == 2000) and dataset.label_names == ["c", "a", "b"]
    whole = EncodedBatch.concatenate(list(dataset.batches()))
    targets = whole.targets
    probabilities = [row.tolist() for row in np.split(targets.weights, targets.offsets[1:-1])]
    found = zip(targets.to_lists(), whole.weights().tolist(), probabilities, strict=True)
    expected = [([0], 1, [1])] * 30 + [([1, 2], n, [1 - n / 64, n / 64]) for n in range(40)]
    assert sorted(found) == expected
    assert dataset.stats.targets.totals.tolist() == [30, 27.8125, 12.1875]
    assert (
        dataset.stats.label_counts.tolist() == [30, 28, 12]
        and dataset.stats.targets.multi_label == 0
    )
    assert dataset.stats.targets.weights[2] == sum(n * n / 64 for n in range(40))
    unweighted = replace(soft, weights=None), *read_memory(["h"] * 30, ["c"] * 30)
    assert dataset_of(*unweighted, budget=budget).fingerprint == dataset_of(*unweighted).fingerprint


def test_only_probabilities_other_than_one_change_a_fingerprint():
    def fingerprint(a, b):
        return dataset_of(batch_of(["x", "y"], [{"a": a, "b": b}, {"a": 1}])).fingerprint

    assert fingerprint(1, 1) == dataset_of(*read_memory(["x", "y"], [["a", "b"], "a"])).fingerprint
    assert len({fingerprint(*each) for each in [(1, 1), (1, 0.5), (0.5, 1), (0.5, 0.25)]}) == 4


def test_renumbering_moves_probabilities_and_adds_those_of_one_label():
    targets = Ragged.from_lists([[0, 1, 2], [0, 2]], [[0.5, 0.25, 0.125], [1, 1]])
    moved = (
        EncodedBatch(Ragged([], [0] * 7), Labels(targets)).renumbered(np.array([1, 0, 1])).targets
    )
    assert (moved.to_lists(), moved.weights.tolist()) == ([[0, 1], [1]], [0.25, 0.625, 1])


def test_true_labels_are_the_likeliest_and_any_over_a_half():
    probabilities = [[0.3, 0.4, 0.3], [0.6, 0.5, 0.9], [0, 0, 0], [0.1, 0, 0.2], [0.5, 0.55, 0]]
    targets = Ragged.from_lists([[0, 1, 2]] * 5, probabilities)
    assert true_labels(targets).to_lists() == [[1], [0, 2], [], [], [1]]
    assert true_labels(targets, at_least_one=True).to_lists()[2:4] == [[0], [2]]
    assert multi_label_rows(targets) == 2


def test_balanced_class_weights_follow_the_probabilities():
    rows = [{"a": 1}, {"a": 1}, {"a": 0.25, "b": 0.75}, {"a": 0, "b": 0}]
    dataset = dataset_of(batch_of(list("wxyz"), rows))
    settings = replace(CONFIG.training, loss="softmax", class_weights="balanced")
    tfidf = type("Unchanged", (), {"transform": staticmethod(lambda ids: (ids,)), "stride": 3})
    weights = Collator(tfidf, dataset.stats, settings)(next(dataset.batches())).weights
    assert weights == pytest.approx([2 / 3, 2 / 3, 0.25 * 2 / 3 + 0.75 * 2, 1])


def test_check_sees_only_true_labels():
    rows = [{"a": 0.9, "b": 0.1}, {"a": 0.2, "b": 0.8}] * 20 + [{"a": 0.3, "b": 0.7}]
    batch = batch_of([f"{'xy'[n % 2]} w{n}" for n in range(40)] + ["x w0"], rows)
    found = check_data([batch], None, CONFIG, 5)
    assert [[row.labels for row in copies] for copies in found.conflicts] == [[["a"], ["b"]]]
    assert [(row.line, row.suggested) for row in found.suspects] == [(41, "a")]


TEXTS = ["red apple", "blue whale", "green leaf"]
TARGETS = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0, 0, 1]]
ROWS = [*(dict(zip("abc", row, strict=True)) for row in TARGETS[:2]), "c"]


def assert_learned(model):
    found = model.probabilities(TEXTS)[:, [model.labels.index(name) for name in "abc"]]
    np.testing.assert_allclose(found, TARGETS, atol=0.08)


@pytest.mark.parametrize(
    "settings",
    [{}, {"loss": "ova", "margin": False}, {"loss": "hs"}, {"engine": "torch"}],
    ids=str,
)
def test_a_model_learns_the_probabilities(settings):
    assert_learned(fasttext_app.train(TEXTS * 1000, ROWS * 1000, lr=0.1, threads=1, **settings))


def test_they_are_learned_when_streamed_prepared_or_added_to_a_model(tmp_path):
    texts, rows, settings = TEXTS * 3000, ROWS * 3000, {"lr": 0.1, "threads": 1, "epochs": 1}
    assert_learned(fasttext_app.train(texts, rows, memory="1MB", **settings))
    fasttext_app.prepare(texts, rows, out=tmp_path / "prepared", shards=2)
    assert_learned(fasttext_app.train(tmp_path / "prepared", memory="1MB", **settings))
    fasttext_app.train(["x", "y", "y"], ["a", "b", "b"], margin=False).save(tmp_path / "first")
    assert_learned(fasttext_app.train(texts, rows, init=tmp_path / "first", **settings))


def test_a_held_out_share_of_multi_label_objects_calibrates_a_model():
    rows = [{"a": n % 2 * 0.9, "b": n % 3 == 0} for n in range(600)]
    model = fasttext_app.train([f"x{n % 2} y{n % 3} w{n}" for n in range(600)], rows, valid=0.3)
    found = [sorted(each.labels) for each in model.predict(["x1 y0", "x1 y1", "x0 y0"])]
    assert found == [["a", "b"], ["a"], ["b"]]
    assert model.probabilities(["x0 y1"]).max() < 0.1  # The rows of zeros taught it that.


def test_evaluation_sees_only_true_labels():
    model = classifier_of(fasttext_app.train(["x", "y"] * 10, ["a", "b"] * 10))
    batch = batch_of(list("xyx"), [{"a": 0.6, "b": 0.4}, {"a": 0.6, "b": 0.4}, {"a": 0, "b": 0}])
    scores = evaluate(model, iter([batch]), 1).evaluation
    assert (scores.precision_at_k, scores.recall_at_k) == (1 / 3, 1 / 2)
