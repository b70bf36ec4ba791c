"""Calibration with no flags."""

import numpy as np
import pytest

import fasttext_app
from fasttext_app.config import Config
from fasttext_app.native import threads
from fasttext_app.training.calibration import folds
from fasttext_app.training.calibration.scaling import fit_platt
from fasttext_app.training.job import TrainingJob
from tests.helpers import TRAIN, classifier_of, dataset_of, examples_of


def noisy(count, seed, labels=4, each=1):
    """A text has a word for each of its labels, which is a lie 30% of the time, and rare words."""
    random = np.random.default_rng(seed)
    true = random.integers(0, labels, (count, each))
    said = np.where(random.random(true.shape) < 0.3, random.integers(0, labels, true.shape), true)
    rare = random.integers(0, 10**6, (count, 3))
    texts = [
        " ".join([*(f"w{n}" for n in a), *map(str, b)]) for a, b in zip(said, rare, strict=True)
    ]
    return texts, [[f"l{n}" for n in own] for own in true]


def error(model, **kind):
    return model.evaluate(*noisy(3000, 1, **kind)).expected_calibration_error


@pytest.mark.parametrize("kind", [{}, {"labels": 12, "each": 2}])
@pytest.mark.parametrize(("small_work", "count"), [(1e12, 2000), (0, 8000)])  # Folds, and a sample.
def test_probabilities_mean_what_they_say_and_the_ranking_stays(
    kind, small_work, count, monkeypatch
):
    monkeypatch.setattr(folds, "SMALL_WORK", small_work)
    data, texts = noisy(count, 0, **kind), noisy(200, 2, **kind)[0]
    assert error(fasttext_app.train(*data), **kind) < 0.05
    model, plain = (fasttext_app.train(*data, solver="sgd", calibrate=c) for c in (None, False))
    assert error(model, **kind) < min(0.05, error(plain, **kind))
    assert [p.label for p in model.predict(texts)] == [p.label for p in plain.predict(texts)]
    assert (model.info()["calibrated"], plain.info()["calibrated"]) == (True, False)


@pytest.mark.parametrize(
    ("job", "options"),
    [("train", {"valid": 0.3, "refit": True}), ("tune", {"seconds": 2}), ("train", {"loss": "hs"})],
)
def test_other_ways_of_training_can_aim_at_a_precision(job, options):
    model = getattr(fasttext_app, job)(*noisy(1500, 0, 12, 2), **options)
    texts, labels = noisy(2000, 1, 12, 2)
    pairs = zip(model.predict(texts, precision=0.6), labels, strict=True)
    assert np.mean([found.label in own for found, own in pairs if found.label]) > 0.6
    assert {1, 2} <= {len(found.labels) for found in model.predict(texts)}  # It has thresholds.


def test_folds_beside_the_run_give_the_same_probabilities(monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda: 2)
    counts, data, found = [], noisy(500, 0), []

    def counted(function, items, count):
        counts.append(count)
        return threads.map_meanwhile(function, items, count)

    monkeypatch.setattr(folds, "map_meanwhile", counted)
    for memory in ("1GB", "4GB"):
        found.append(fasttext_app.train(*data, memory=memory).probabilities(data[0]))
    assert counts == [0, 1] and np.array_equal(*found)


def test_fasttexts_recipe_keeps_its_scores():
    texts = examples_of(TRAIN)[0][:9]
    found = [
        fasttext_app.train(TRAIN, config="fasttext", calibrate=each).probabilities(texts)
        for each in (None, False, True)
    ]
    assert np.array_equal(found[0], found[1]) and not np.allclose(found[0], found[2])


def test_a_warm_start_undoes_the_calibration(tmp_path):
    data, found = noisy(1000, 0, 12, 2), []
    for calibrate in (True, False):
        fasttext_app.train(*data, solver="sgd", calibrate=calibrate).save(tmp_path / "first")
        model = fasttext_app.train(*noisy(300, 3, 12, 2), init=tmp_path / "first", calibrate=False)
        found.append(model.probabilities(data[0][:50]))
    np.testing.assert_allclose(*found, atol=2e-3)


@pytest.mark.parametrize("examples", [20, 1000, 30_000])
@pytest.mark.parametrize("runs", [0.01, 0.3, 0.9, 2, 100])
def test_a_plan_stays_within_its_work(examples, runs, monkeypatch):
    monkeypatch.setattr(folds, "WORK_SHARE", runs)
    monkeypatch.setattr(folds, "SMALL_WORK", 0)
    monkeypatch.setattr(folds, "MAX_TRAINED", 10_000)
    dataset = dataset_of([f"w{n}" for n in range(examples)], [*"ab"] * (examples // 2), buckets=9)
    plan = folds.plan_folds(dataset, TrainingJob(Config.load()))
    assert plan.count >= 1 and len(plan.sample) <= examples and 0 < plan.held_share < 1
    assert plan.count * plan.trained_share <= runs + 1.001 / examples
    assert plan.trained_share * examples <= 10_000
    trained = len(plan.sample) * (1 - plan.held_share)
    assert trained == pytest.approx(plan.trained_share * examples, rel=0.05, abs=2)


def test_a_bend_is_found_and_every_way_of_predicting_applies_it(tmp_path):
    random = np.random.default_rng(0)
    scores = random.normal(-3, 2, (4000, 20)).astype(np.float32)
    logits = 0.5 * scores + 2 * np.minimum(scores, 0)
    scaling = fit_platt(scores, random.random(scores.shape) < 1 / (1 + np.exp(-logits)))
    assert scaling == pytest.approx((0.5, 0, 0, 4), abs=0.9) and scaling.slope > 2

    fasttext_app.train(*noisy(2000, 0, 30, 2)).save(tmp_path / "model")
    model, text = fasttext_app.load(tmp_path / "model"), "w1 w2 77"
    knee, slope = classifier_of(model).head.bend
    scores = np.array([model.explain(text, label).score for label in model.labels])
    expected = 1 / (1 + np.exp(-(scores + slope * np.minimum(scores - knee, 0))))
    assert slope > 0
    np.testing.assert_allclose(model.probabilities(text), expected, atol=1e-5)
    np.testing.assert_allclose(
        model.predict(text, k=-1).probabilities, -np.sort(-expected), atol=1e-5
    )


@pytest.mark.parametrize("valid", [None, 0.5])
def test_a_text_that_recurs_very_often_is_never_held_out(valid):
    def with_notices(count, seed):
        texts, labels = noisy(count, seed)
        notices = ["joined", "left", "away", "back"] * (count // 4)
        return texts + notices, labels + [[f"l{n % 4}"] for n in range(len(notices))]

    model = fasttext_app.train(*with_notices(1000, 0), valid=valid)
    on_new_texts = model.evaluate(*noisy(3000, 1)).precision_at_k
    assert model.info()["card"]["held_out"]["value"] == pytest.approx(on_new_texts, abs=0.06)
    assert error(model) < 0.06
    assert [each.label for each in model.predict(["joined", "back"])] == ["l0", "l3"]
