import logging

import numpy as np
import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.training.validation import Validation
from tests.helpers import TEST, TRAIN, classifier_of, examples_of, succeeds, unpacked

TEXTS, LABELS = examples_of(TRAIN)


def noisy(count, seed):
    """Four labels, each of whose words speaks for it only some of the time."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 4, count)
    hints = np.where(
        random.random((count, 3)) < 0.5, labels[:, None], random.integers(0, 4, (count, 3))
    )
    words = hints * 50 + random.integers(0, 50, hints.shape)
    return [" ".join(f"w{word}" for word in row) for row in words], labels


def test_training_stops_early_and_keeps_the_best_epoch(monkeypatch):
    seen = []

    def score(self, model, epoch, job):
        seen.append(model.probabilities(model.encoder.encode(pa.array(TEXTS, "large_string"))))
        return [0.1, 0.5, 0.3, 0.4, 0.9][epoch - 1]

    monkeypatch.setattr(Validation, "score_epoch", score)
    settings = {"epochs": 20, "patience": 2, "calibrate": False, "precision": "float32"}
    model = fasttext_app.train(TRAIN, valid=TEST, **settings)
    assert len(seen) == 4 and not np.allclose(seen[1], seen[3], atol=1e-3)
    np.testing.assert_allclose(model.probabilities(TEXTS), seen[1], atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"margin": True, "lr": 0.1, "dim": 16}, {"loss": "ova"}])
def test_calibrated_confidence_matches_accuracy_and_survives_saving(settings, tmp_path):
    fasttext_app.train(*noisy(600, 0), valid=noisy(4000, 1), **settings).save(tmp_path / "m")
    model, (texts, labels) = fasttext_app.load(tmp_path / "m"), noisy(4000, 2)
    accuracy = model.evaluate(texts, labels).precision_at_k
    assert model.probabilities(texts).max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)

    answers = zip(model.predict(texts, precision=0.8), labels, strict=True)
    right = [answer.labels == [str(label)] for answer, label in answers if answer.labels]
    assert accuracy < 0.77 < np.mean(right) and len(right) > 200
    with pytest.raises(UserError, match="never reaches a precision of 1"):
        fasttext_app.train(*noisy(50, 0), valid=noisy(500, 1), **settings).predict("w", precision=1)


def test_an_uncalibrated_model_does_not_promise_precision():
    with pytest.raises(UserError, match="not calibrated"):
        fasttext_app.train(TRAIN, calibrate=False).predict("card", precision=0.9)


def test_multi_label_data_gets_thresholds():
    texts = [f"{a} {b} n{n}" for n in range(40) for a in ("red", "green") for b in ("car", "pear")]
    model = fasttext_app.train(texts, [text.split()[:2] for text in texts], valid=0.25)
    assert sorted(model.predict("green car").labels) == ["car", "green"]
    assert len(model.predict("green car", k=3).labels) == 3


@pytest.mark.parametrize("valid", [0.2, ([f"a zebra {n}" for n in range(9)], ["animal"] * 9)])
def test_refit_trains_on_everything_and_stays_calibrated(valid, caplog):
    with caplog.at_level(logging.INFO):
        model = fasttext_app.train(TRAIN, valid=valid, refit=True)
    assert f"{256 if valid == 0.2 else 265} examples," in caplog.text.split("Training again")[1]
    assert model.info()["calibrated"]
    assert ("animal" in model.labels) == (valid != 0.2)
    assert ("zebra" in classifier_of(model).encoder.vocabulary.words.to_pylist()) == (valid != 0.2)


def test_tiny_validation_data_leaves_calibration_to_folds(caplog):
    texts, labels = examples_of(TEST)
    with caplog.at_level(logging.INFO):
        assert fasttext_app.train(TRAIN, valid=(texts[:5], labels[:5])).info()["calibrated"]
    assert "Calibrated on 256 held-out examples" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"memory": "1MB"}])
def test_validation_texts_are_left_out_of_training(settings, caplog):
    texts, labels = noisy(900, 0)
    texts = [f"{text} own{n} own{n}x" for n, text in enumerate(texts)]
    with caplog.at_level(logging.INFO):
        model = fasttext_app.train(texts, labels, valid=(texts[:300], labels[:300]), **settings)
    assert "Leaving out 300 examples" in caplog.text and "600 examples, 4 labels" in caplog.text
    unseen = model.evaluate(texts[:300], labels[:300]).precision_at_k
    assert unseen < model.evaluate(texts[300:], labels[300:]).precision_at_k - 0.15


@pytest.mark.parametrize("settings", [{}, {"memory": "1MB"}])
def test_a_label_whose_texts_are_all_in_the_validation_data_is_still_learned(settings, caplog):
    texts, labels = examples_of(TRAIN)
    held_texts, held_labels = examples_of(TEST)
    rare = ["a zebra ate my hat", "the zebra escaped", "who feeds that zebra"]
    valid = [*held_texts, texts[0], *rare], [*held_labels, labels[0], *["zoo"] * 3]
    with caplog.at_level(logging.INFO):
        model = fasttext_app.train(
            [*texts, *rare], [*labels, *["zoo"] * 3], valid=valid, **settings
        )
    assert model.predict("zebra").label == "zoo"
    assert "Leaving out 1 examples" in caplog.text
    assert model.info()["card"]["held_out"]["examples"] == len(held_texts) + 1


def test_validation_data_that_is_the_training_data_is_refused():
    with pytest.raises(UserError, match="has the texts of 256 of the 256 examples"):
        fasttext_app.train(TRAIN, valid=TRAIN)


def test_calibration_counts_examples_and_not_their_labels():
    valid = [f"{text} again" for text in TEXTS[:10]], [["bug", "billing", "delivery"]] * 10
    assert not fasttext_app.train(TEXTS[:15], LABELS[:15], valid=valid).info()["calibrated"]


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_weights_decide_a_disputed_text(engine):
    table = pa.table(
        {"text": ["same"] * 100, "label": [*"a" * 80, *"b" * 20], "w": [1] * 80 + [12] * 20}
    )

    def chance_of_b(**settings):
        how = {"engine": engine, "epochs": 40, "lr": 0.1, "margin": False, "calibrate": False}
        return fasttext_app.train(table, **how, **settings).probabilities("same")[1]

    assert chance_of_b() == pytest.approx(0.2, abs=0.07)
    assert chance_of_b(class_weights="balanced") == pytest.approx(0.5, abs=0.07)
    assert chance_of_b(weight_column="w") == pytest.approx(0.75, abs=0.07)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid": 1.5}, "share between 0 and 1"),
        ({"refit": True}, "need `valid`"),
        ({"weight_column": "text"}, "line 1: the weight 'x' is not a number"),
        ({"valid": 0.1}, "leaves none to validate on"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        fasttext_app.train(pa.table({"text": ["x", "y"], "label": ["a", "b"]}), **options)


def test_the_commands_hold_out_report_and_abstain(tmp_path):
    train = unpacked("banking77/train.txt", tmp_path)
    flags = "--valid", "10%", "--report", "r.html", "--out", "m"
    assert "Keeping epoch" in succeeds("train", train, *flags, cwd=tmp_path).stderr
    assert "card_arrival" in (tmp_path / "r.html").read_text("utf-8")
    rows = succeeds("predict", "m", TEST, "--precision", 0.97, cwd=tmp_path).stdout.splitlines()
    assert len(rows) == 64 and 0 < rows.count("") < 64


@pytest.mark.parametrize("loss", ["softmax", "ova", "hs"])
@pytest.mark.parametrize(("lr", "steps"), [(1e10, 6), (1e19, 2), (1e25, 2)])
def test_scores_that_overflow_in_validation_are_reported_as_divergence(loss, lr, steps):
    settings = {"loss": loss, "lr": lr, "steps": steps, "output_lr_scale": 1.0, "threads": 1}
    with pytest.raises(UserError, match="diverged"):
        fasttext_app.train(TRAIN, valid=0.2, **settings)
