"""The dual solver, against the minimum that plain gradient descent finds."""

import numpy as np
import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app.api.inputs import source_of
from fasttext_app.config import Config
from fasttext_app.errors import UserError
from fasttext_app.io.options import ReadOptions
from fasttext_app.ragged import row_numbers, weights_of
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.training import defaults
from fasttext_app.training.fit import fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.problem import Problem
from fasttext_app.training.solvers import dual


def made_up(count, labels, seed=0):
    """Texts, and for each the label that most of its words belong to."""
    random = np.random.default_rng(seed)
    own = np.arange(count) % labels
    sources = np.where(random.random((count, 6)) < 0.6, own[:, None], labels)
    words = 4 * sources + random.integers(4, size=sources.shape)
    return [" ".join(f"w{word}" for word in text) for text in words], own


def table_of(kind):
    texts, own = made_up(140, 70 if kind == "many labels" else 3)
    table = {"text": texts, "label": [f"l{label}" for label in own]}
    if kind == "several labels":
        table["label"] = [[f"l{label}", f"m{n % 2}"][: n % 3] for n, label in enumerate(own)]
    elif kind == "soft":
        table["label"] = [{f"l{label}": 0.75, f"l{(label + 1) % 3}": 0.25} for label in own]
    elif kind == "weights":
        table["weight"] = [float(n % 4) for n in range(len(own))]
    elif kind == "values":
        table["label"] = [100.0 + 7 * label + n % 3 for n, label in enumerate(own)]
    return table


def minimum(problem):
    """The training examples' scores at the minimum of the objective, by accelerated descent."""
    examples, idf = problem.loader.examples, problem.tfidf.idf.astype(float)
    (bags,), labels = examples.bags, examples.labels
    inputs = np.zeros((len(bags), len(idf)))
    np.add.at(inputs, (row_numbers(bags), bags.values), weights_of(bags) / idf[bags.values] ** 0.5)
    inputs /= np.sqrt(np.square(inputs).sum(axis=1).mean())
    inputs = np.column_stack([inputs, np.full(len(inputs), dual.BIAS_STEP**0.5)])
    targets = np.zeros((len(bags), len(problem.dataset.label_names)))
    targets[row_numbers(labels), labels.values] = weights_of(labels)
    is_hard = np.zeros(targets.shape, bool)
    start = np.zeros(targets.shape[1])
    if problem.task.calibrates:
        is_hard = targets % 1 == 0
        targets = 4 * targets - 2
        start = 4 * problem.label_counts / len(bags) - 2
    copies = (examples.weights * (1 if examples.visits is None else examples.visits))[:, None]
    curvature = np.linalg.norm(inputs * copies**0.5, 2) ** 2 + dual.PENALTY
    momentum = 1 - 2 / (1 + (curvature / dual.PENALTY) ** 0.5)
    weights = ahead = np.zeros((inputs.shape[1], targets.shape[1]))
    for _ in range(300):
        errors = start + inputs @ ahead - targets
        errors[is_hard & (errors * targets > 0)] = 0
        following = ahead - (inputs.T @ (copies * errors) + dual.PENALTY * ahead) / curvature
        weights, ahead = following, following + momentum * (following - weights)
    return start + inputs @ weights


def source_of_kind(kind):
    table = table_of(kind)
    if kind == "weights":
        return source_of(pa.table(table), None, ReadOptions(weight_column="weight"))
    task = task_of_loss("regression" if kind == "values" else None)
    return source_of(table["text"], table["label"], ReadOptions(task=task))


def problem_of(kind, **settings):
    loss = "regression" if kind == "values" else None
    config = Config.load(solver="dual", loss=loss, precision="float32", calibrate=False, **settings)
    job = TrainingJob(config, quiet=True)
    return job.read(source_of_kind(kind)), job


@pytest.mark.parametrize(
    ("kind", "buckets"),
    [
        *((kind, 200) for kind in ("one label", "many labels", "several labels", "soft")),
        ("weights", 200),
        ("values", 200),
        ("one label", 2),  # Words' and characters' n-grams then share rows.
    ],
)
def test_it_converges_to_the_minimum(kind, buckets, monkeypatch):
    monkeypatch.setattr(dual, "TOLERANCE", 1e-4)
    dataset, job = problem_of(kind, buckets=buckets)
    model = fit(dataset, job).model
    scores = np.concatenate([model.scores(batch.ids) for batch in dataset.batches()])
    scale, shift = defaults.scale_and_shift(model.training, dataset.stats)
    np.testing.assert_allclose((scores - shift) / scale, minimum(Problem(dataset, job)), atol=0.01)


def test_the_threads_do_not_change_the_model():
    one, two = (fit(*problem_of("many labels", threads=count)).model for count in (1, 2))
    np.testing.assert_array_equal(one.tables[0], two.tables[0])
    np.testing.assert_array_equal(one.head.bias, two.head.bias)


def test_its_model_is_calibrated_saved_and_trained_further(tmp_path):
    texts, own = made_up(300, 3)
    new_texts, truth = made_up(200, 3, seed=1)
    path = tmp_path / "model.safetensors"
    fasttext_app.train(texts, own.tolist(), solver="dual").save(path)
    further = fasttext_app.train(texts[:30], own[:30].tolist(), init=path)
    for model in (fasttext_app.load(path), further):
        answers = model.predict(new_texts)
        accuracy = np.mean([a.label == str(label) for a, label in zip(answers, truth, strict=True)])
        assert accuracy > 0.95
        assert np.mean([a.probability for a in answers]) == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize(
    "settings", [{"loss": "hs"}, {"dim": 2}, {"init": "uniform"}, {"ngram_dim": 4}, {"steps": 9}]
)
def test_it_refuses_what_it_cannot_train(settings):
    with pytest.raises(UserError, match=r'The dual solver .*\. Pass solver="sgd"'):
        fasttext_app.train(pa.table(table_of("one label")), solver="dual", **settings)
