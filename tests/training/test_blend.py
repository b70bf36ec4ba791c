"""The default for small data: two solvers, weighted by their held-out scores, in one table."""

import numpy as np
import pytest

import fasttext_app
from fasttext_app.config import Config
from fasttext_app.model.tables import as_floats
from fasttext_app.training import finalize
from fasttext_app.training.calibration.fit import HeldOutScores
from fasttext_app.training.calibration.folds import plan_folds
from fasttext_app.training.fit import fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.solvers import blend
from fasttext_app.training.train import train_model
from tests.helpers import dataset_of
from tests.training.test_dual import made_up, problem_of, source_of_kind

UNTRAINED = {"lr": 1e-9, "margin": False, "output_lr_scale": 0}  # SGD then learns nothing.


def fitted_to(kind, valid=None, **settings):
    dataset, _ = problem_of(kind)
    return fit(dataset, TrainingJob(Config.load(**settings), quiet=True), valid), dataset


@pytest.mark.parametrize("kind", ["one label", "many labels", "several labels", "weights"])
@pytest.mark.parametrize("stored_bytes", [10**9, 4000])
def test_one_table_gives_the_weighted_scores_of_both_solvers(kind, stored_bytes, monkeypatch):
    monkeypatch.setattr(finalize, "MAX_STORED_BYTES", stored_bytes)
    fitted, dataset = fitted_to(kind)
    ids = dataset.sample(50).ids
    sgd, dual = fitted.solved
    scale, shift = fitted.model.head.rescaling
    expected = (1 - fitted.dual_share) * sgd.scores(ids) + fitted.dual_share * dual.scores(ids)
    assert 0 < fitted.dual_share < 1
    assert [table.shape for table in fitted.model.tables] == [sgd.tables[0].shape]
    np.testing.assert_allclose((fitted.model.scores(ids) - shift) / scale, expected, atol=0.02)
    through_output = fitted.model.vectors(ids) @ fitted.model.widened().head.weight.T
    np.testing.assert_allclose(
        through_output + fitted.model.head.bias, fitted.model.scores(ids), atol=0.02 * scale
    )


@pytest.mark.parametrize("valid", [None, 0.3])
def test_the_dual_solver_makes_up_for_sgd_that_learned_nothing(valid):
    texts, own = made_up(300, 5)
    model = fasttext_app.train(texts, own.tolist(), valid=valid, refit=bool(valid), **UNTRAINED)
    new_texts, truth = made_up(200, 5, seed=1)
    answers = model.predict(new_texts)
    accuracy = np.mean([a.label == str(label) for a, label in zip(answers, truth, strict=True)])
    assert accuracy > 0.95
    assert np.mean([a.probability for a in answers]) == pytest.approx(accuracy, abs=0.05)


def test_a_table_is_widened_as_numpy_does_it():
    halves = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float16)
    for table in (halves, halves[:, ::2], halves[:0], halves.astype(np.float32)):
        np.testing.assert_array_equal(as_floats(table), table.astype(np.float32), strict=True)


def share_for(sgd_noise, dual_noise, examples, copies=1):
    random = np.random.default_rng(0)
    truth = np.eye(3, dtype=bool)[random.integers(3, size=examples)]
    noisy = (truth + noise * random.normal(size=truth.shape) for noise in (sgd_noise, dual_noise))
    rest = truth.repeat(copies, 0), examples, *np.ones((3, copies * len(truth)))
    parts = [HeldOutScores(s.repeat(copies, 0), *rest) for s in noisy]
    model = fitted_to("one label", calibrate=False)[0].model
    return blend.best_share([parts], model.task, model.training)


def test_the_share_follows_the_evidence():
    assert share_for(2, 0.5, 2000) > 0.85
    assert share_for(0.5, 2, 2000) < 0.15
    assert share_for(0.6, 0.6, 2000) == pytest.approx(0.5, abs=0.1)
    assert share_for(2, 0.5, 4) == pytest.approx(0.5, abs=0.1)
    assert share_for(2, 0.5, 4, copies=100) == share_for(2, 0.5, 4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("one label", {"calibrate": False}),
        ("one label", {"solver": "sgd"}),
        ("one label", {"steps": 100}),
        ("one label", {"dim": 2}),
        ("one label", {"loss": "hs"}),
        ("soft", {}),
        ("values", {"loss": "regression"}),
    ],
)
def test_sgd_trains_alone(kind, settings):
    fitted, _ = fitted_to(kind, **settings)
    assert len(fitted.solved) == 1
    assert fitted.model.training.solver == "sgd"


def test_a_blend_with_no_held_out_rows_is_even():
    fitted, _ = fitted_to("one label", solver="blend", calibrate=False)
    assert fitted.dual_share == 0.5


def test_a_finished_checkpoint_gives_the_same_blend(tmp_path):
    def trained():
        job = TrainingJob(Config.load(), quiet=True).saving_to(tmp_path / "checkpoint.safetensors")
        return train_model(source_of_kind("one label"), None, job)

    first, again = trained(), trained()
    assert again.training.solver == "blend"
    np.testing.assert_array_equal(first.tables[0], again.tables[0])


@pytest.mark.parametrize(
    ("count", "settings", "solver"),
    [
        (600, {}, "dual"),
        (600, {"calibrate": False}, "dual"),
        (600, {"calibrate": False, "epochs": 1}, "sgd"),
        (1500, {"calibrate": False}, "sgd"),
        (1200, {"valid": 0.3, "refit": True}, "dual"),
    ],
)
def test_hundreds_of_rare_labels_get_the_dual_solver_alone(count, settings, solver):
    texts, own = made_up(count, 300)
    labels = [f"l{label}" for label in own]
    model = fasttext_app.train(texts, labels, word_ngrams=1, char_ngrams=0, **settings)
    assert model.info()["settings"]["solver"] == solver


@pytest.mark.parametrize(("repeats", "holds_lone_examples"), [(500, True), (20, False)])
def test_folds_of_a_long_tail_have_labels_that_were_never_seen(repeats, holds_lone_examples):
    labels = [f"l{n}" for n in range(300)] + ["common"] * repeats
    dataset = dataset_of([f"w{n}" for n in range(len(labels))], labels)
    held = next(plan_folds(dataset, TrainingJob(Config.load())).hold_outs(seed=0))
    training, _ = dataset.split(held.marks, threads=1)
    assert (training.stats.label_counts == 0).any() == holds_lone_examples
