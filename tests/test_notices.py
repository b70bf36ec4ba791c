"""What would otherwise be a wrong result in silence."""

import csv
import logging
import pickle

import numpy as np
import pyarrow.csv
import pytest

import fasttext_app
from fasttext_app import UserError
from tests.helpers import TEST, TRAIN, examples_of, succeeds

TEXTS, LABELS = examples_of(TRAIN)


def test_a_model_remembers_its_text_columns(tmp_path):
    path, stored = tmp_path / "tickets.csv", tmp_path / "model"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(text, "Regards", label) for text, label in zip(TEXTS, LABELS, strict=True)]
        csv.writer(file).writerows([("subject", "body", "label"), *rows])
    fasttext_app.train(path, text_column=["subject", "body"]).save(stored)
    model = fasttext_app.load(stored)
    assert model.evaluate(path).precision_at_k == 1
    assert model.evaluate(path, text_column="body").precision_at_k < 0.2
    assert [each.label for each in model.predict(pyarrow.csv.read_csv(path))] == LABELS
    lines = succeeds("predict", stored, path).stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == LABELS
    assert fasttext_app.train(path, init=stored).info()["text_columns"] == ["subject", "body"]


def test_predict_chooses_among_the_named_labels(model, model_file):
    among = model.labels[1], model.labels[4]
    found = model.predict(TEXTS, label=among)
    probabilities = model.probabilities(TEXTS)[:, [1, 4]]
    assert [each.label for each in found] == [among[n] for n in probabilities.argmax(axis=1)]
    assert [each.probability for each in found] == probabilities.max(axis=1).tolist()
    flags = "--label", among[0], "--label", among[1], "--text", TEXTS[0]
    assert succeeds("predict", model_file, *flags).stdout.startswith(f"{found[0].label}\t")
    assert (model.predict(" ").label, model.predict(" ").probability) == (None, None)


def test_one_label_a_text_on_multi_label_data_draws_a_notice(model, tmp_path, caplog):
    several = [[label, "urgent"] for label in LABELS]
    fasttext_app.train(TEXTS, several, loss="softmax").save(tmp_path / "m")
    with caplog.at_level(logging.INFO):
        model.evaluate(TEXTS, LABELS, threshold=0.5)
        model.evaluate(TEXTS, several, k=-1, threshold=0.5)
        assert "k=-1" not in caplog.text
        model.evaluate(TEXTS, several)
        assert "k=-1" in caplog.text
    given = succeeds("predict", tmp_path / "m", "--text", TEXTS[0], "--threshold", 0.001)
    assert {LABELS[0], "urgent"} <= set(given.stdout.split()) and not given.stderr


def test_cleaning_reaches_every_way_of_predicting(prepared, tmp_path):
    fasttext_app.train(TRAIN, lowercase=False, char_ngrams=0).save(tmp_path / "m")
    plain = fasttext_app.load(tmp_path / "m")
    model = fasttext_app.load(tmp_path / "m", clean=["lowercase", "links"])
    raw, clean = "PARCEL https://example.com/invoice LATE", "parcel late"
    assert plain.predict(raw) != plain.predict(clean)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.predict(raw) == each.predict([raw])[0] == plain.predict([clean])[0]
    np.testing.assert_array_equal(model.embed(raw), plain.embed(clean))
    assert model.explain(raw).score == plain.explain(clean).score
    assert model.evaluate([raw], ["delivery"]).precision_at_k == 1
    assert model.predict("https://example.com").labels == []
    flags = "--clean", "lowercase", "--clean", "links", "--text", raw
    assert succeeds("predict", tmp_path / "m", *flags).stdout.startswith("delivery\t")
    with pytest.raises(UserError, match="Give the raw text"):
        model.evaluate(prepared)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("texts", lambda model: model.predict(b"hello")),
        ("k", lambda model: model.predict("hello", k="2")),
        ("threshold", lambda model: model.predict("hello", threshold="high")),
        ("precision", lambda model: model.predict("hello", precision="high")),
        ("threads", lambda model: model.embed(["hello"], threads="2")),
        ("text", lambda model: model.explain({"hello"})),
        ("data", lambda model: model.evaluate(None)),
        ("against", lambda model: model.evaluate(TEST, against=5)),
        ("path", lambda model: model.save(None)),
        ("path", lambda _: fasttext_app.load(5)),
        ("data", lambda _: fasttext_app.train(b"train.txt")),
        ("valid", lambda _: fasttext_app.train(TRAIN, valid=object())),
        ("out", lambda _: fasttext_app.prepare(TRAIN, out=None)),
        ("top", lambda _: fasttext_app.check(TRAIN, top="3")),
    ],
)
def test_a_wrong_type_is_named(model, argument, call):
    with pytest.raises(TypeError, match=f"^{argument} must be"):
        call(model)
