"""A weight is about as good as that many copies."""

import numpy as np
import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app.api.inputs import source_of
from fasttext_app.config import Config
from fasttext_app.io.options import ReadOptions
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.problem import Problem
from tests.helpers import TEST, TRAIN, examples_of

TEXTS, LABELS = examples_of(TRAIN)


def table(weights, labels=LABELS):
    return pa.table({"text": TEXTS, "label": labels, "w": weights})


def trained(weights, labels=LABELS, **settings):
    return fasttext_app.train(table(weights, labels), weight_column="w", threads=1, **settings)


def heavy(count, weight):
    weights = np.ones(len(TEXTS))
    weights[:: len(TEXTS) // count] = weight
    return weights


@pytest.mark.parametrize(
    "settings", [{}, {"margin": False}, {"memory": "1MB"}, {"loss": "sampled"}, {"engine": "torch"}]
)
def test_heavy_rows_leave_the_others_learned(settings):
    plain = fasttext_app.train(TRAIN, calibrate=False, **settings).evaluate(TEST).precision_at_k
    for weights in (heavy(1, 1e9), heavy(4, 1000)):
        model = trained(weights, calibrate=False, **settings)
        assert model.evaluate(TEST).precision_at_k > plain - 0.05
        assert model.evaluate(TRAIN).precision_at_k > 0.97


def test_a_heavy_row_leaves_the_calibration_as_it_was():
    plain, weighted = (trained(heavy(1, weight)).evaluate(TEST) for weight in (1, 10_000))
    assert weighted.expected_calibration_error < plain.expected_calibration_error + 0.04


@pytest.mark.parametrize("factor", [2.0**-90, 2.0**90])
def test_only_the_ratios_matter(factor):
    weights = np.random.default_rng(0).lognormal(0, 2, len(TEXTS))
    models = (trained(each, calibrate=False) for each in (weights, weights * factor))
    np.testing.assert_allclose(*(model.probabilities(TEXTS) for model in models), atol=1e-5)


def test_a_regression_fits_its_heavy_row_and_the_others():
    values = [float(sorted(set(LABELS)).index(label)) for label in LABELS]
    model = trained(heavy(1, 10_000), values, loss="regression")
    assert model.predict(TEXTS[0]).value == pytest.approx(values[0], abs=0.05)
    assert model.evaluate(TEXTS, values).pearson > 0.95


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_an_epoch_gives_each_row_its_weight_and_can_be_resumed(memory):
    weights = heavy(8, 30)
    job = TrainingJob(Config.load(memory=memory))
    dataset = job.read(source_of(table(weights), None, ReadOptions(weight_column="w")))
    loader = Problem(dataset, job).loader

    def steps(seen):
        buffers = loader.buffers(1, seen, [0])
        return np.concatenate([examples.weights[order] for examples, order in buffers])

    assert len(steps(0)) == len(loader) > len(TEXTS)
    assert steps(0).sum() == pytest.approx(weights.sum()) and steps(0).max() <= 1.5
    assert np.array_equal(steps(300), steps(0)[300:])
