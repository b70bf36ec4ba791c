import logging
import time
import tomllib

import numpy as np
import pytest

import fasttext_app
from fasttext_app.training.finalize import diverged
from fasttext_app.tuning.search import Outcome, clear_winner, search
from tests.helpers import TEST, TRAIN, classifier_of, python, run, succeeds


def test_a_search_outlives_divergence_and_keeps_its_best_on_ctrl_c():
    tried = []

    def attempt(settings, watch):
        tried.append(settings)
        if len(tried) == 2:
            raise diverged(9)
        if len(tried) == 5:
            raise KeyboardInterrupt
        return Outcome(settings, len(tried), 0)

    def suggest(trial):
        return {"x": trial.suggest_int("x", 0, 99)}

    outcomes = search([{"x": 7}], suggest, attempt, time.monotonic() + 600, 0)
    assert [outcome.score for outcome in outcomes] == [1, 3, 4] and tried[0] == {"x": 7}


@pytest.mark.parametrize(("trials", "winner"), [(2, "best"), (50, "first")])
def test_the_more_trials_there_were_the_wider_a_win_must_be(trials, winner):
    first, best = Outcome({"name": "first"}, 0.80, 0), Outcome({"name": "best"}, 0.82, 0)
    outcomes = [first, *[Outcome({"name": "other"}, 0.79, 0)] * (trials - 2), best]
    assert clear_winner(outcomes, noise=0.01).settings["name"] == winner


def test_if_no_trial_wins_the_model_is_that_of_train(model, monkeypatch):
    monkeypatch.setattr("fasttext_app.tasks.task.Metric.noise", lambda *_: 1.0)
    tuned = fasttext_app.tune(TRAIN, seconds=2)
    assert tuned.info()["settings"]["solver"] == "blend"
    assert tuned.predict("card", 3) == model.predict("card", 3)


def test_with_no_time_the_defaults_train(model, caplog):
    tuned = fasttext_app.tune(TRAIN, seconds=1e-6)
    assert "No trial finished" in caplog.text and tuned.predict("card", 3) == model.predict(
        "card", 3
    )


@pytest.mark.parametrize("valid", [[], ["--valid", 0.3]])
def test_the_winning_settings_train_the_same_model(tmp_path, valid, model):
    flags = "--seconds", 6, "--metric", "macro_f1", "--word-ngrams", 1, *valid
    succeeds("tune", TRAIN, "--out", "tuned.safetensors", *flags, cwd=tmp_path)
    assert tomllib.loads((tmp_path / "tuned.toml").read_text())["word_ngrams"] == 1
    again = fasttext_app.train(TRAIN, config=tmp_path / "tuned.toml")
    tuned = fasttext_app.load(tmp_path / "tuned.safetensors")
    # With --valid they are calibrated on other rows, which only rescales the output.
    np.testing.assert_array_equal(classifier_of(again).tables[0], classifier_of(tuned).tables[0])
    assert again.info()["settings"] == tuned.info()["settings"] and tuned.info()["calibrated"]
    assert valid or again.predict("card", 3) == tuned.predict("card", 3)


def test_a_users_own_toml_is_not_replaced(tmp_path):
    (tmp_path / "m.toml").write_text("dim = 4")
    assert "--config-out" in run("tune", TRAIN, "--out", tmp_path / "m.safetensors").stderr
    assert (tmp_path / "m.toml").read_text() == "dim = 4"


def test_a_validation_file_is_trained_on_in_the_end():
    tuned = fasttext_app.tune(TRAIN, valid=TEST, seconds=2, epochs=10, lr=1)
    assert tuned.evaluate(TEST).precision_at_k > 0.95


def test_with_every_setting_fixed_there_is_one_trial(caplog):
    fixed = {"word_ngrams": 1, "char_ngrams": 0, "margin": False, "output_lr_scale": 0.01}
    with caplog.at_level(logging.INFO):
        fasttext_app.tune(TRAIN, seconds=20, epochs=2, lr=1, **fixed)
    assert "1 trial." in caplog.text


def test_a_missing_extra_is_named():
    code = """
import sys, fasttext_app
sys.modules.update(optuna=None, sklearn=None)
for call in (lambda: fasttext_app.tune("x"), lambda: __import__("fasttext_app.sklearn")):
    try:
        call()
    except fasttext_app.UserError as error:
        print(error)
"""
    assert ".[tune]" in (output := python(code).stdout) and ".[sklearn]" in output
