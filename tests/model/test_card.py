"""What a model records of its training, and what `evaluate` and `config` do with that."""

import json
import logging
import tomllib

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import UserError
from fasttext_app.cli import app
from fasttext_app.model import file
from tests.helpers import FIXTURES, ROOT, TEST, TRAIN, classifier_of, examples_of

TEXTS, LABELS = examples_of(TRAIN)
NEW, NEW_LABELS = examples_of(TEST)
FOREIGN = [f"wo ist mein paket nummer {word} geblieben" for word in "abcdefghijklmnopqrstuvwxyz"]


def held_out(model):
    return model.info()["card"]["held_out"]


def printed(*words, **options):
    words = list(map(str, words))
    return CliRunner().invoke(app, words, catch_exceptions=False, **options).stdout


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert fasttext_app.__version__ == project["version"]


def test_the_score_on_validation_data_is_that_of_evaluate(caplog):
    with caplog.at_level(logging.INFO):
        model = fasttext_app.train(TRAIN, valid=TEST)
    found, scores = held_out(model), model.evaluate(TEST)
    right = scores.precision_at_k
    assert found["value"] == pytest.approx(right, abs=1e-4)
    assert found["margin"] == pytest.approx(1.96 * (right * (1 - right) / 64) ** 0.5, abs=1e-4)
    assert (found["examples"], found["baseline"], found["trained_share"]) == (64, 1 / 8, 1)
    weakest = [pytest.approx(score.f1, abs=1e-4) for _, score in scores.weakest()[:3]]
    assert [each["f1"] for each in found["weakest"]] == weakest
    assert [scores.labels[each["label"]].f1 for each in found["weakest"]] == weakest
    assert f"Held-out accuracy: {right:.4f} ± " in caplog.text and "Baseline: 0.125" in caplog.text


@pytest.mark.parametrize("others", [["urgent"], []])
def test_with_thresholds_the_score_is_that_of_what_predict_gives(others):
    def changed(labels):
        return [[it, *others] if it != "bug" else others for it in labels]

    model = fasttext_app.train(TEXTS, changed(LABELS), valid=(NEW, changed(NEW_LABELS)))
    expected = model.evaluate(NEW, changed(NEW_LABELS)).predicted.micro_f1
    assert held_out(model)["metric"] == "micro F1"
    assert held_out(model)["value"] == pytest.approx(expected, abs=1e-4)


def test_folds_give_no_credit_for_learning_by_heart():
    shuffled = np.random.default_rng(0).permutation(LABELS)
    model = fasttext_app.train(TEXTS, shuffled)
    found = held_out(model)
    assert model.evaluate(TEXTS, shuffled).precision_at_k > 0.9
    assert found["value"] < found["baseline"] + 2 * found["margin"]
    assert (found["examples"], found["trained_share"]) == (256, 0.8)


def test_a_regression_records_its_validation_error():
    values, truth = list(map(len, TEXTS)), list(map(len, NEW))
    model = fasttext_app.train(TEXTS, values, valid=(NEW, truth), loss="regression")
    assert held_out(model)["value"] == pytest.approx(model.evaluate(NEW, truth).rmse, rel=1e-3)
    assert held_out(model)["baseline"] == pytest.approx(np.std(truth), rel=0.01)


def test_a_regression_is_scored_on_folds_and_learns_the_same():
    noise = np.random.default_rng(0).normal(size=len(TEXTS))
    model = fasttext_app.train(TEXTS, noise, loss="regression", threads=1)
    found = held_out(model)
    assert (found["metric"], found["examples"], found["trained_share"]) == ("RMSE", 256, 0.8)
    assert model.evaluate(TEXTS, noise).rmse < found["baseline"] < found["value"] + found["margin"]
    plain = fasttext_app.train(TEXTS, noise, loss="regression", threads=1, calibrate=False)
    assert held_out(plain) is None and plain.predict(NEW) == model.predict(NEW)
    assert held_out(fasttext_app.train(TEXTS, noise, init=model)) is None  # It has seen the rows.


def test_a_refitted_regression_keeps_its_score():
    data = TEXTS, list(map(len, TEXTS))
    first, refitted = (
        fasttext_app.train(*data, loss="regression", valid=0.2, refit=it) for it in (False, True)
    )
    assert held_out(first) and held_out(refitted) == held_out(first)


def test_a_refitted_model_keeps_the_score_and_counts_all_its_rows():
    first, refitted = (fasttext_app.train(TRAIN, valid=TEST, refit=it) for it in (False, True))
    assert held_out(refitted) == held_out(first)
    assert [it.info()["card"]["examples"] for it in (first, refitted)] == [256, 320]


def test_a_compressed_model_claims_no_score_but_its_own(model):
    assert held_out(model.compress()) is None
    small = model.compress("6KB", TEST, max_loss=100)
    assert held_out(small)["value"] == pytest.approx(small.evaluate(TEST).precision_at_k, abs=1e-4)


def test_the_card_holds_no_path_and_repeats(tmp_path):
    stored = []
    for name in ("secret-one", "secret-two"):
        (folder := tmp_path / name).mkdir()
        (folder / "words.vec").write_text("2 2\nparcel 1 0\ninvoice 0 1\n")
        pd.DataFrame({"text": TEXTS, "topic": LABELS}).to_csv(folder / f"{name}.csv", index=False)
        teacher, out = folder / "words.vec", folder / "model"
        model = fasttext_app.train(folder / f"{name}.csv", teacher=teacher, threads=1, out=out)
        stored.append(out.read_bytes())
        assert model.info()["card"] == fasttext_app.load(out).info()["card"]
    assert stored[0] == stored[1] and b"secret" not in stored[0]
    pupil = fasttext_app.train(teacher=teacher, unlabelled=TEXTS, label_names=["parcel", "invoice"])
    assert pupil.info()["card"]["teacher"] == "words.vec"


def test_the_fingerprint_follows_the_examples_and_not_their_order():
    def fingerprint(texts, labels):
        return fasttext_app.train(texts, labels, calibrate=False).info()["card"]["fingerprint"]

    assert fingerprint(TEXTS, LABELS) == fingerprint(TEXTS[::-1], LABELS[::-1])
    assert fingerprint(TEXTS, LABELS) != fingerprint(TEXTS, [*LABELS[1:], LABELS[0]])


@pytest.mark.parametrize(
    "damage",
    [
        {"weakest": [[8, 0.5, 9]]},
        {"value": "high"},
        {"metric": 3},
        {"profile": {"texts": 0, "sureness": [1, 0], "known_words": [1, 0], "answers": []}},
        {"profile": {"texts": 9, "sureness": [1, 0], "known_words": [1, 0], "answers": [1]}},
    ],
)
def test_a_damaged_card_is_refused(model, damage):
    description, arrays = file.pack(classifier_of(model))
    description["card"]["held_out"] = {"metric": "", "value": 1, "margin": 0, "examples": 9}
    file.unpack(description, arrays)
    description["card"]["held_out"] |= damage
    with pytest.raises((ValueError, TypeError)):
        file.unpack(description, arrays)


def test_evaluate_finds_the_label_column_of_training(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": "other", "Queue": LABELS})
    model = fasttext_app.train(frame, label_column="queue", out=tmp_path / "m")
    assert model.evaluate(frame).precision_at_k > 0.95
    assert model.evaluate(frame, label_column="label").precision_at_k == 0
    assert model.evaluate(TEST).examples == 64
    frame[["text", "Queue"]].to_parquet(tmp_path / "parts", partition_cols=["Queue"])
    assert model.evaluate(tmp_path / "parts") == model.evaluate(frame)
    assert fasttext_app.train(TEST, init=model).info()["card"]["label_columns"] == ["Queue"]
    shown = " ".join(printed("info", tmp_path / "m").split())
    assert "label column Queue" in shown and "trained on 256 examples" in shown


def test_a_prepared_folder_and_further_training_keep_the_label_column(tmp_path):
    codes = pd.Series(LABELS).astype("category").cat.codes.astype(str)
    frame = pd.DataFrame({"text": TEXTS, "label": ["a", "b"] * 128, "queue": codes})
    fasttext_app.prepare(frame, label_column="queue", out=tmp_path / "train")
    model = fasttext_app.train(tmp_path / "train")
    assert model.info()["card"]["label_columns"] == ["queue"]
    assert (model.predict_table(frame).label == frame.queue).mean() > 0.95
    assert set(fasttext_app.train(frame, init=model).labels) == set(codes)
    for like in (model, tmp_path / "train"):
        fasttext_app.prepare(frame, like=like, out=tmp_path / "test")
        assert model.evaluate(tmp_path / "test").precision_at_k > 0.95


def test_a_models_settings_train_the_same_model(tmp_path):
    first = fasttext_app.train(TRAIN, epochs=3, word_ngrams=3, threads=1, out=tmp_path / "a")
    printed("train", TRAIN, "--config", tmp_path / "a", "--threads", 1, "--out", tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    many = [f"{label}{at % 3}" for at, label in enumerate(LABELS)]
    settings = fasttext_app.train(TEXTS, many, config=first, loss="hs").info()["settings"]
    assert (settings["epochs"], settings["word_ngrams"], settings["dim"]) == (3, 3, 24)
    with pytest.raises(UserError, match="compressed"):
        fasttext_app.train(TRAIN, config=first.compress())


def test_an_old_models_settings_do_not_spell_rare_words():
    old = FIXTURES / "model-v1.safetensors"
    assert fasttext_app.load(old).info()["card"] is None
    model = fasttext_app.train([*TEXTS, "hunter2"], [*LABELS, "account"], config=old)
    assert "hunter2" not in classifier_of(model).encoder.vocabulary.words.to_pylist()


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_each_group_has_the_scores_of_its_own_rows(model, model_file, tmp_path, ending):
    frame = pd.DataFrame({"text": NEW, "label": NEW_LABELS, "shop": ["a", "b", "b", ""] * 16})
    frame.loc[0, "text"] = ""  # A row that is left out must not shift the groups.
    path = tmp_path / f"a.{ending}"
    if ending == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    scores = model.evaluate(path, by="shop")
    assert scores == model.evaluate(path) and list(scores.groups) == ["b", "", "a"]
    assert scores.groups == {name: model.evaluate(rows) for name, rows in frame.groupby("shop")}
    assert scores.groups == model.evaluate(frame, by=3).groups
    stored = json.loads(printed("evaluate", model_file, path, "--by", "shop", "--json"))
    assert stored["groups"]["b"]["examples"] == 32
    assert "(blank)" in printed("evaluate", model_file, path, "--by", "shop")
    with pytest.raises(UserError, match=r"no column 'country'.*`by`"):
        model.evaluate(path, by="country")


@pytest.fixture(scope="module")
def trained():
    return fasttext_app.train(TRAIN)


def test_texts_like_those_of_training_show_no_drift(trained):
    for texts in (NEW, pd.Series(NEW), pd.DataFrame({"id": range(64), "text": NEW})):
        found = trained.evaluate(texts)
        assert found.examples == 64 and not found.drifted
    sureness = np.mean([each.probability for each in trained.predict(NEW, k=1)])
    assert found.sureness.now == pytest.approx(sureness, abs=1e-4)
    assert not trained.evaluate(FOREIGN[:5]).drifted
    with pytest.raises(AttributeError, match="had no labels"):
        found.precision_at_k  # noqa: B018


def test_drift_reads_each_field_as_training_did():
    def table(texts):
        return pd.DataFrame({"title": texts, "body": [it[::-1] for it in texts]})

    model = fasttext_app.train(table(TEXTS).assign(label=LABELS), text_column=["title", "body"])
    found = model.evaluate(table(NEW))
    sureness = model.predict_table(table(NEW), k=1).probability.mean()
    assert not found.drifted and found.sureness.now == pytest.approx(sureness, abs=1e-4)


def test_another_language_or_another_mix_has_drifted(trained):
    foreign = trained.evaluate(FOREIGN)
    assert foreign.drifted and foreign.known_words.drifted and foreign.sureness.drifted
    bugs = trained.evaluate([text for text, it in zip(TEXTS, LABELS, strict=True) if it == "bug"])
    assert bugs.mix.drifted and bugs.mix.labels[0].label == "bug"
    assert not bugs.known_words.drifted and not bugs.sureness.drifted


def test_the_command_says_that_texts_have_drifted(trained, tmp_path):
    trained.save(tmp_path / "m")
    (tmp_path / "a.txt").write_text("\n".join(FOREIGN))
    assert "have drifted" in printed("evaluate", tmp_path / "m", tmp_path / "a.txt")
    assert json.loads(printed("evaluate", tmp_path / "m", tmp_path / "a.txt", "--json"))["drifted"]


def test_labels_that_come_late_or_are_misread_are_not_taken_for_none(trained, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(FOREIGN))
    (tmp_path / "b.txt").write_text(TEST.read_text().replace("__label__", "__class__"))
    with pytest.raises(UserError, match="this text has a label"):
        trained.evaluate([tmp_path / "a.txt", TEST])
    with pytest.raises(UserError, match="seem to start with __class__"):
        trained.evaluate(tmp_path / "b.txt")
    with pytest.raises(UserError, match="no labelled text"):
        trained.evaluate(tmp_path / "a.txt", report=tmp_path / "a.html")
