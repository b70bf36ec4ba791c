"""Models that may give no label."""

import json
import random

import numpy as np
import pytest

import fasttext_app
from tests.helpers import succeeds

WORDS = {"rude": ["idiot", "moron", "fool"], "spam": ["casino", "pills", "lottery"]}
CLEAN = ["lovely", "weather", "thanks", "team", "today", "morning", "garden", "coffee", "book"]
TEXTS = ["lovely weather team", "you idiot", "casino fool"]
EXPECTED = [[], ["rude"], ["rude", "spam"]]


def rows(count, seed):
    chance = random.Random(seed)
    labels = [[name for name in WORDS if chance.random() < 0.2] for _ in range(count)]
    words = ([*chance.sample(CLEAN, 3), *(chance.choice(WORDS[n]) for n in own)] for own in labels)
    return [" ".join(each) for each in words], labels


def given_labels(model, **options):
    return [sorted(each.labels) for each in model.predict(TEXTS, **options)]


@pytest.fixture(scope="module")
def moderator():
    return fasttext_app.train(*rows(300, 0))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"calibrate": False},
        {"valid": 0.3},
        {"valid": 0.3, "refit": True},
        {"engine": "torch", "epochs": 30},
        {"class_weights": "balanced"},
    ],
)
def test_a_clean_text_gets_no_label(settings):
    model = fasttext_app.train(*rows(300, 0), **settings)
    assert given_labels(model) == EXPECTED and model.predict(TEXTS[0]).label is None
    assert all(map(len, given_labels(model, k=1)))


def test_one_label_and_none_are_enough():
    texts, labels = rows(300, 0)
    model = fasttext_app.train(texts, [[n for n in own if n == "rude"] for own in labels])
    assert given_labels(model) == [[], ["rude"], ["rude"]]
    with pytest.raises(fasttext_app.UserError, match=r"No text in .* has a label"):
        fasttext_app.train(texts, [[]] * len(texts))


def test_softmax_is_refused_since_it_cannot_learn_none():
    with pytest.raises(fasttext_app.UserError, match='Pass loss="ova"'):
        fasttext_app.train(*rows(300, 0), loss="softmax")


def test_copies_and_continuations_still_give_no_label(moderator, tmp_path):
    moderator.compress("20KB").save(tmp_path / "small")
    assert given_labels(fasttext_app.load(tmp_path / "small")) == EXPECTED
    assert given_labels(moderator.compress("20KB", valid=rows(200, 1))) == EXPECTED
    moderator.save(tmp_path / "whole")
    more = [(text, own) for text, own in zip(*rows(60, 2), strict=True) if own]
    assert fasttext_app.train(*zip(*more, strict=True), init=tmp_path / "whole").info()["task"] == (
        "optional_labels"
    )


def test_a_prepared_folder_trains_and_evaluates_alike(moderator, tmp_path):
    fasttext_app.prepare(*rows(300, 0), out=tmp_path / "train")
    model = fasttext_app.train(tmp_path / "train")
    assert given_labels(model) == EXPECTED
    assert model.info()["settings"] == moderator.info()["settings"]
    assert model.evaluate(tmp_path / "train").predicted == model.evaluate(*rows(300, 0)).predicted


def test_evaluation_leads_with_what_predict_gives(moderator, tmp_path):
    labels = [[], ["rude"], ["rude"], []]
    scores = moderator.evaluate([*TEXTS, "pills"], labels, report=tmp_path / "page.html")
    assert scores.examples == 4 and scores.precision_at_k <= 0.5
    assert list(scores.headline().items())[:3] == [
        ("micro F1", pytest.approx(2 / 3)),
        ("macro F1", 0.5),
        ("label-free flagged", 0.5),
    ]
    assert scores.fitted_thresholds["f1"] == scores.predicted.micro_f1
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "label-free flagged" in page and page.count("but it has no label") == 1


def test_score_and_predict_write_no_label(moderator, tmp_path):
    moderator.save(model := tmp_path / "model")
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in TEXTS))
    assert succeeds("predict", model, tmp_path / "a.jsonl").stdout.startswith("\nrude\t")

    def scored(out, **options):
        fasttext_app.score(model, tmp_path / "a.jsonl", tmp_path / out, **options)
        return [json.loads(line) for line in (tmp_path / out / "a.jsonl").read_text().splitlines()]

    assert [row["label"] for row in scored("all")][:2] == [None, "rude"]
    named = [row["probability"] for row in scored("named", label="spam")]
    spam = moderator.probabilities(TEXTS)[:, moderator.labels.index("spam")]
    np.testing.assert_allclose(named, spam, rtol=1e-5)


def test_tune_keeps_the_thresholds():
    assert given_labels(fasttext_app.tune(*rows(300, 0), seconds=2)) == EXPECTED


def test_a_model_continues_on_its_false_alarms_alone(moderator, tmp_path):
    moderator.save(tmp_path / "old")
    alarms = ["april fool day", "casino royale review"]
    assert all(each.labels for each in moderator.predict(alarms))
    model = fasttext_app.train(alarms, [[], []], init=tmp_path / "old")
    assert not any(each.labels for each in model.predict(alarms))
    assert model.labels == moderator.labels and given_labels(model) == EXPECTED


@pytest.mark.parametrize(("own", "problem"), [([], "no label"), (["rude"], "a label")])
def test_many_rows_of_one_side_are_refused(own, problem, tmp_path):
    texts, labels = rows(600, 0)
    rude = [[name for name in each if name == "rude"] for each in labels]
    fasttext_app.train(texts, rude).save(tmp_path / "old")
    side = [text for text, each in zip(texts, rude, strict=True) if each == own]
    with pytest.raises(fasttext_app.UserError, match=f"have {problem}, so .* together"):
        fasttext_app.train(side, [own] * len(side), init=tmp_path / "old")
    model = fasttext_app.train(side[:9], [own] * 9, init=tmp_path / "old", margin=False)
    assert given_labels(model) == [[], ["rude"], ["rude"]]


@pytest.mark.parametrize(
    ("count", "label_free", "task"),
    [(40, 1, "single_label"), (90, 2, "single_label"), (10, 1, "optional_label")],
)
def test_a_stray_row_leaves_the_task_of_small_data_too(count, label_free, task):
    labels = [[] if at < label_free else [[*WORDS][at % 2]] for at in range(count)]
    assert fasttext_app.train(rows(count, 0)[0], labels).info()["task"] == task


@pytest.mark.parametrize("refit", [False, True])
def test_a_share_of_corrections_leaves_the_calibration(moderator, refit, tmp_path):
    moderator.save(tmp_path / "old")
    chance = random.Random(0)
    alarms = [f"casino {''.join(chance.sample('bdghjqvwxyz', 7))}" for _ in range(80)]
    model = fasttext_app.train(alarms, [[]] * 80, init=tmp_path / "old", valid=0.3, refit=refit)
    assert model.info()["calibrated"]
    assert model.predict("you idiot", precision=0.5).labels == ["rude"]
