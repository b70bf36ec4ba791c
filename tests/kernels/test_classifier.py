import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

import fasttext_app
from fasttext_app.api import Model
from fasttext_app.engines.cuda import backend as module
from fasttext_app.engines.scoring import with_kernels
from fasttext_app.native import arrow
from fasttext_app.tasks.losses import SIGMOID
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of
from tests.kernels.cases import DEVICE

TEXTS, LABELS = (column[:5] for column in examples_of(TEST))


@pytest.fixture(autouse=True)
def no_fallback(caplog):
    yield
    assert not any("kernels failed" in each.message for each in caplog.get_records("call"))


def pair(**settings):
    """One model, on the device and on the CPU."""
    plain = fasttext_app.train(TRAIN, char_ngrams=0, **settings)
    moved = with_kernels(classifier_of(plain), DEVICE)
    assert isinstance(moved.backend.gpu, module.GpuBackend)
    return Model(moved), plain


@pytest.mark.parametrize(
    "settings",
    [{}, {"loss": "ova", "precision": "float32"}, {"dim": 16, "ngram_dim": 19}, {"ngram_dim": 3}],
    ids=str,
)
def test_probabilities_match_the_cpus(monkeypatch, settings):
    monkeypatch.setattr(module, "FLOATS_AT_ONCE", 40)
    ours, theirs = (model.probabilities([*TEXTS, ""]) for model in pair(**settings))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(("k", "threshold"), [(1, 0), (1, 0.5), (3, 0.05), (-1, 0), (99, 0)])
def test_predictions_and_scores_match_the_cpus(k, threshold):
    moved, plain = pair()
    predictions = (model.predict([" ", *TEXTS], k, threshold) for model in (moved, plain))
    for ours, theirs in zip(*predictions, strict=True):
        assert ours.labels == theirs.labels
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-5)
    options = {"k": k, "threshold": threshold}
    assert moved.evaluate(TEXTS, LABELS, **options) == plain.evaluate(TEXTS, LABELS, **options)


def test_a_shortlist_gives_the_cpus_answers():
    plain = fasttext_app.load(FIXTURES / "shortlist-v4/model.safetensors")
    moved, texts = with_kernels(classifier_of(plain), DEVICE), ["w3 group3", "w250 group50 x1"]
    assert isinstance(moved.backend.gpu, module.GpuBackend)
    ours, theirs = (model.probabilities(texts) for model in (Model(moved), plain))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert Model(moved).predict(texts, 3)[1].labels == plain.predict(texts, 3)[1].labels


@pytest.mark.parametrize("k", [1, 3])
def test_the_first_of_equal_labels_wins(k):
    model = classifier_of(fasttext_app.train(TRAIN, bias=False))
    ids = model.encoder.encode(arrow.strings([""]))
    assert with_kernels(model, DEVICE).rank(ids, k, 0).values.tolist() == list(range(k))


@pytest.mark.parametrize("k", [2, 5, 40, 99])
def test_the_top_k_is_the_start_of_a_stable_sort(k):
    probabilities = np.random.default_rng(0).choice(np.float32([0, 1e-42, 0.25, 0.5, 1]), (6, 40))
    best = module._best(torch.tensor(probabilities, device=DEVICE), k, 0, False)
    assert best.to_lists() == np.argsort(-probabilities, kind="stable")[:, :k].tolist()
    assert best.weights.tolist() == (-np.sort(-probabilities))[:, :k].ravel().tolist()


def test_each_thread_launches_on_the_models_device(monkeypatch):
    moved, current, launches = pair()[0], threading.local(), []
    device_of, sum_bags = torch.cuda.device_of, module.sum_bags

    @contextmanager
    def guard(tensor):
        with device_of(tensor):
            current.device = tensor.device
            yield
            del current.device

    def launch(tables, lanes):
        launches.append(getattr(current, "device", None) == tables[0].device)
        return sum_bags(tables, lanes)

    monkeypatch.setattr(torch.cuda, "device_of", guard)
    monkeypatch.setattr(module, "sum_bags", launch)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(moved.probabilities, ["late"]).result()
        pool.submit(moved.predict, ["late"], 2).result()
    assert launches == [True, True]


def test_a_score_that_is_not_finite_is_an_error():
    plain = replace(classifier_of(fasttext_app.train(TRAIN)), folded=(), origin="m.bin")
    damaged = replace(with_kernels(plain, DEVICE), tables=(plain.tables[0] * np.nan,))
    with pytest.raises(fasttext_app.UserError, match=r"m\.bin is damaged"):
        Model(damaged).predict(TEXTS, 2)


def test_threads_share_it_and_it_takes_no_texts():
    moved, plain = pair()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(moved.probabilities, TEXTS))
    np.testing.assert_allclose(found, plain.probabilities(TEXTS), atol=1e-5)
    assert moved.probabilities([]).shape == (0, len(plain.labels)) and moved.predict([]) == []


def test_a_model_that_it_cannot_hold_stays_on_the_cpu(caplog):
    plain = classifier_of(fasttext_app.train(TRAIN))
    ova, hs = (replace(plain.training, loss=loss) for loss in ("ova", "hs"))
    stepped = replace(plain.head, trained_activation=SIGMOID, stepped=True)
    for reason, model in {
        "compressed tables": replace(plain, tables=(plain.tables[0].astype(np.int8),)),
        "the hs loss": replace(plain, training=hs),
        "fastText's stepped sigmoid": replace(plain, training=ova, head=stepped),
    }.items():
        assert with_kernels(model, DEVICE) is model
        assert f"cannot score a model with {reason}" in caplog.text


def test_fitted_thresholds_and_unknown_texts_are_as_on_the_cpu():
    texts, labels = examples_of(TRAIN)
    several = [[label, "any"] if n % 2 else [label] for n, label in enumerate(labels)]
    plain = fasttext_app.train(texts, several, char_ngrams=0)
    moved = Model(with_kernels(classifier_of(plain), DEVICE))
    tested = ["Где моя посылка?", "the", *TEXTS]
    ours, theirs = ([each.labels for each in model.predict(tested)] for model in (moved, plain))
    assert ours == theirs and not ours[0] and all(ours[1:])
