"""Regression and calibrated sigmoids on the device."""

from dataclasses import replace

import numpy as np
import pytest

import fasttext_app
from fasttext_app.api import Model
from fasttext_app.engines.cuda.backend import GpuBackend
from fasttext_app.engines.scoring import with_kernels
from tests.engines.values import with_values
from tests.helpers import TRAIN, classifier_of, examples_of
from tests.kernels.cases import (
    DEVICE,
    assert_same_training,
    both_engines,
    examples_with,
    optimizers,
    settings_with,
)

TEXTS = examples_of(TRAIN)[0][:40]


def on_device(classifier):
    moved = with_kernels(classifier, DEVICE)
    assert isinstance(moved.backend.gpu, GpuBackend)
    return Model(moved)


@optimizers
@pytest.mark.parametrize("widths", [[1], [17, 8]], ids=str)
def test_a_regressions_steps_match_the_pytorch_engine(optimizer, widths):
    engines = both_engines(settings_with(optimizer=optimizer, loss="regression"), 60, widths, 1)
    examples = examples_with([0, 1, 7, 20, 3, 9, 12], 60, len(widths))
    assert_same_training(engines, with_values(examples))


def test_values_of_either_sign_match_the_cpus():
    lengths = [len(text) - 45 for text in TEXTS]
    plain = fasttext_app.train(TEXTS, lengths, loss="regression", char_ngrams=0)
    found, expected = (
        [each.value for each in model.predict(TEXTS[:8])]
        for model in (on_device(classifier_of(plain)), plain)
    )
    assert min(expected) < 0 < max(expected) and found == pytest.approx(expected, abs=1e-3)


def test_a_bent_sigmoid_matches_the_cpus():
    straight = classifier_of(fasttext_app.train(TRAIN, loss="ova", char_ngrams=0, calibrate=False))
    bent = replace(straight, head=replace(straight.head, bend=(-1.0, 0.5)))
    found, expected, other = (
        model.probabilities(TEXTS[:5]) for model in (on_device(bent), Model(bent), Model(straight))
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert abs(expected - other).max() > 1e-3
