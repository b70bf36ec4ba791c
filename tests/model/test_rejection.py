"""A stored rule for "none of these": how it is fitted, and that it holds everywhere."""

import json
import logging
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.report.thresholds import by_calibration
from fasttext_app.io.memory import read_memory
from fasttext_app.model.rejection import known_weight_shares
from fasttext_app.native import arrow
from tests.helpers import classifier_of, succeeds
from tests.onnx.runtime import outputs_of, session_of


def rows(count, seed, names="ab"):
    """Texts with their label's words, words of any label, and sometimes a new word."""
    chance = random.Random(seed)
    labels = chance.choices(names, k=count)

    def text(label):
        cues = [*label * chance.randrange(7), *chance.choices(names, k=2)]
        words = [f"{cue * 4}{chance.randrange(9)}" for cue in cues]
        return " ".join(["the", *words, *(gibberish(chance) for _ in range(chance.random() < 0.3))])

    return list(map(text, labels)), labels


def gibberish(chance):
    return "".join(chance.choices("klmnopqrstuvwxyz", k=chance.randrange(3, 9)))


def strays(count, seed):
    """Each has telling words, so its probability is high."""
    chance = random.Random(seed)
    words = [" ".join(gibberish(chance) for _ in range(6)) for _ in range(count)]
    return [f"aaaa{n % 9} aaaa1 aaaa4 aaaa7 {own}" for n, own in enumerate(words)]


def traffic(seed):
    texts, labels = rows(300, seed)
    return texts + strays(300, seed), [[label] for label in labels] + [[]] * 300


def rejected(model, texts, **rule):
    return np.mean([not each.labels for each in model.predict(texts, **rule)])


TEXTS = rows(60, 5)[0] + strays(20, 5) + ["", "...", "aaaa1 " * 3000]


@pytest.fixture(scope="module")
def wary():
    return fasttext_app.train(*rows(800, 0), reject="10%")


@pytest.fixture(scope="module")
def fitted():
    return fasttext_app.train(*rows(800, 0), valid=traffic(1), precision=0.96)


@pytest.mark.parametrize("settings", [{}, {"combiner": "mean", "ngram_dim": 4}])
def test_the_known_share_is_the_mean_of_the_bags_shares(settings):
    model = classifier_of(fasttext_app.train(*rows(100, 0), calibrate=False, **settings))
    tfidf, ids = model.tfidf, model.encoder.encode(arrow.strings(TEXTS[:-1]))
    idf = dict(zip(tfidf.row_ids.tolist(), tfidf.idf.tolist(), strict=True))
    wanted = []
    for start in range(0, len(ids), tfidf.stride):
        shares = []
        for bag in tfidf.bags:
            first, last = ids.offsets[[start + bag.runs.start, start + bag.runs.stop]]
            counts = Counter(ids.values[first:last].tolist()).items()
            squares = {at: ((1 + np.log(n)) * idf.get(at, tfidf.rare_idf)) ** 2 for at, n in counts}
            if squares:
                shares.append(
                    sum(squares[at] for at in squares if at in idf) / sum(squares.values())
                )
        wanted.append(np.mean(shares or 0))
    np.testing.assert_allclose(known_weight_shares(tfidf, ids), wanted, atol=1e-5)


def test_it_rejects_about_its_share_and_strays_that_have_a_high_probability(wary):
    assert 0.06 < rejected(wary, rows(1000, 1)[0]) < 0.14
    assert rejected(wary, strays(100, 0)) > 0.95
    assert np.median([each.probability for each in wary.predict(strays(100, 0), k=1)]) > 0.7
    assert wary.info()["rejection"]["share"] == 0.1


def test_strays_in_validation_fit_the_rule_and_the_precision(fitted):
    texts, labels = traffic(2)
    plain = fasttext_app.train(*rows(800, 0))
    assert plain.evaluate(texts, labels, precision=0.9).answers.precision < 0.85
    given = fitted.predict(texts)
    right = [each.labels == own for each, own in zip(given, labels, strict=True) if each.labels]
    answers = fitted.evaluate(texts, labels).answers
    assert answers == fitted.evaluate(texts, labels, precision=0.96).answers
    assert answers.precision == np.mean(right) > 0.94
    assert answers.answered == len(right) / 600 > 0.15
    assert answers.strays == 300
    assert answers.strays_labelled == sum(bool(each.labels) for each in given[300:])
    assert given == fitted.predict(texts, precision=0.96)
    assert rejected(fitted, texts, precision=0.8) <= rejected(fitted, texts)
    assert fitted.info()["card"]["held_out"]["examples"] == 300


@pytest.mark.parametrize("name", ["wary", "fitted"])
def test_the_rule_holds_everywhere(name, request, tmp_path):
    request.getfixturevalue(name).save(path := tmp_path / "m.safetensors")
    model = fasttext_app.load(path)
    wanted = [each.label for each in request.getfixturevalue(name).predict(TEXTS)]
    assert 20 < wanted.count(None) < 60
    assert [model.predict(text).label for text in TEXTS] == wanted
    assert model.predict_table(TEXTS)["label"].to_pylist() == wanted
    assert not any(each.labels for each in model.predict(TEXTS[60:80], label="b", threshold=0))

    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in TEXTS))
    fasttext_app.score(path, tmp_path / "in.jsonl", out=tmp_path / "out")
    scored = (tmp_path / "out/in.jsonl").read_text().splitlines()
    assert [json.loads(line)["label"] for line in scored] == wanted

    model.export(tmp_path / "m.onnx")
    known = outputs_of(session_of(tmp_path / "m.onnx"), TEXTS, 1)
    assert known.tolist() == [label is not None for label in wanted]


def test_a_compressed_model_keeps_its_stored_precision():
    small = fasttext_app.train(*rows(800, 0), precision=0.97).compress("12KB")
    answers = small.evaluate(*rows(1000, 1)).answers
    assert answers.precision > 0.95 and 0.2 < answers.answered < 0.95


def test_a_compressed_model_rejects_about_as_many(wary):
    with pytest.raises(UserError, match="To fit its rule again"):
        wary.compress("12KB")
    small = wary.compress("12KB", rows(400, 3))
    assert 0.05 < rejected(small, rows(1000, 1)[0]) < 0.15
    assert rejected(small, strays(100, 0)) > 0.9


def test_a_rule_that_strays_fitted_is_compressed_with_strays(fitted):
    with pytest.raises(UserError, match="Add strays"):
        fitted.compress(valid=rows(100, 3))
    answers = fitted.compress(valid=traffic(3)).evaluate(*traffic(4)).answers
    assert answers.precision > 0.92 and answers.answered > 0.25


def test_the_report_has_what_each_precision_gives(fitted):
    model, (texts, labels) = classifier_of(fitted), traffic(2)
    assert model.rejection.ranks
    details = evaluate(model, read_memory(texts, labels), 1, for_report=True).details
    for aim in (0.8, 0.98):
        answers = fitted.evaluate(texts, labels, precision=aim).answers
        shares = answers.answered, answers.precision, answers.strays_labelled / 300
        assert by_calibration(model, details, [aim]).rows[0][2:5] == [f"{n:.1%}" for n in shares]


def test_the_rule_outlives_refitting_and_further_training(wary):
    refitted = fasttext_app.train(*rows(300, 0), valid=traffic(1), refit=True)
    assert refitted.info()["task"] == "single_label" and refitted.info()["card"]["examples"] > 500
    continued = fasttext_app.train(*rows(400, 7), init=wary, calibrate=True)
    for model in (refitted, continued):
        assert rejected(model, strays(100, 9)) > 0.9 and rejected(model, rows(300, 9)[0]) < 0.15


def test_a_tree_rejects_too(tmp_path):
    texts, labels = rows(500, 0, "abcd")
    table = pa.table({"text": texts, "label": [f"{name < 'c'}/{name}" for name in labels]})
    model = fasttext_app.train(table, tree_separator="/", reject=0.1, precision=0.85)
    assert rejected(model, strays(100, 0)) > 0.9
    model.export(tmp_path / "m.onnx")
    known = outputs_of(session_of(tmp_path / "m.onnx"), TEXTS, 1)
    assert known.tolist() == [bool(each.labels) for each in model.predict(TEXTS)]
    assert model.evaluate(table).answers == model.evaluate(table, precision=0.85).answers


def test_a_model_like_fasttexts_keeps_its_rule_and_is_no_bin(tmp_path):
    model = fasttext_app.train(*rows(400, 0), config="fasttext", reject=0.2, valid=rows(400, 2))
    assert 0.12 < rejected(model, rows(500, 1)[0]) < 0.28
    with pytest.raises(UserError, match="rule for rejecting"):
        model.export(tmp_path / "m.bin")


def test_a_none_label_may_be_in_the_validation_data_alone(tmp_path, caplog):
    texts, labels = traffic(1)
    valid = texts, [own or ["other"] for own in labels]
    with caplog.at_level(logging.WARNING):
        model = fasttext_app.train(*rows(200, 0), valid=valid, none_label="other")
    assert model.info()["rejection"]["strays"] == 300 and not caplog.records


def test_the_command_takes_a_percentage(tmp_path):
    data, path = tmp_path / "t.txt", tmp_path / "m.safetensors"
    data.write_text("".join(f"__label__{b} {a}\n" for a, b in zip(*rows(200, 0), strict=True)))
    succeeds("train", data, "--reject", "5%", "--precision", "0.8", "--out", path)
    rule = fasttext_app.load(path).info()["rejection"]
    assert (rule["share"], rule["precision"]) == (0.05, 0.8)


def test_the_setting_of_the_same_name_still_works():
    details = fasttext_app.train(*rows(50, 0), precision="float32").info()
    assert details["settings"]["precision"] == "float32" and details["rejection"] is None


@pytest.mark.parametrize(
    ("count", "arguments", "message"),
    [
        (50, {"reject": 5}, "a share such as 5%"),
        (50, {"reject": "few"}, "a share such as 5%"),
        (50, {"precision": 90}, "a fraction such as"),
        (50, {"reject": 0.1, "calibrate": False}, "need calibration"),
        (50, {"reject": 0.1, "loss": "regression"}, "gives every text a value"),
        (10, {"reject": 0.1}, "20 or more held-out"),
        (30, {"precision": 1}, "never reaches a precision"),
    ],
)
def test_a_rule_that_cannot_be_fitted_is_refused(count, arguments, message):
    with pytest.raises(UserError, match=message):
        fasttext_app.train(*rows(count, 0), **arguments)


def test_a_damaged_rule_is_refused(wary):
    with pytest.raises(ValueError, match="inconsistent"):
        replace(classifier_of(wary).rejection, least_sureness=float("nan"))


@pytest.mark.parametrize("step", [{"label": "b"}, {"keep_above": 0.5, "any_label": True}])
def test_a_step_that_asks_for_scores_sets_a_stored_precision_aside(fitted, step, tmp_path):
    fitted.save(tmp_path / "m")
    texts = traffic(2)[0]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    fasttext_app.score(tmp_path / "m", tmp_path / "in.jsonl", tmp_path / "out", **step)
    scored = map(json.loads, (tmp_path / "out/in.jsonl").read_text().splitlines())
    accepted = fitted.predict(texts, threshold=0)
    wanted = [text for text, each in zip(texts, accepted, strict=True) if each.labels]
    assert [row["text"] for row in scored if row["label"]] == wanted


def test_a_models_settings_include_the_aims_of_its_rule(wary, fitted):
    texts, labels = rows(800, 0)
    again = fasttext_app.train(texts, labels, config=wary)
    assert rejected(again, TEXTS) == pytest.approx(rejected(wary, TEXTS), abs=0.03)
    assert rejected(fasttext_app.train(texts, labels, config=wary, reject=0), TEXTS[:80]) == 0
    again = fasttext_app.train(texts, labels, config=fitted, valid=traffic(1))
    assert again.predict_table(TEXTS)["label"] == fitted.predict_table(TEXTS)["label"]
