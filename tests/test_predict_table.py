"""Predictions as plain columns, and models and evaluations in a notebook."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fasttext_app
from tests.helpers import TEST, TRAIN, examples_of

TEXTS, LABELS = examples_of(TRAIN)
NEW = [*examples_of(TEST)[0], "", "ωψχ"]
NUMBERS = [sorted(set(LABELS)).index(label) for label in LABELS]


def test_pandas_gets_its_index_and_columns_that_compare(model, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": LABELS}, index=np.arange(len(TEXTS))[::-1] // 2)
    for data in (frame, frame.text):
        predicted = model.predict_table(data)
        assert predicted.index.equals(frame.index)
        assert list(predicted) == ["label", "probability"]
        assert (predicted.label == frame.label).mean() == model.evaluate(frame).precision_at_k
    predicted.to_parquet(tmp_path / "a.parquet")
    assert pd.read_parquet(tmp_path / "a.parquet").label.tolist() == predicted.label.tolist()


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (pl.DataFrame({"text": NEW}), pl.DataFrame),
        (pl.Series(NEW), pl.DataFrame),
        (pa.table({"text": NEW}), pa.Table),
        (pa.array(NEW), pa.Table),
        (NEW, pa.Table),
    ],
)
def test_the_callers_kind_of_table_has_what_predict_gives(model, data, kind):
    predicted = model.predict_table(data)
    assert isinstance(predicted, kind)
    rows = [{"label": it.label, "probability": it.probability} for it in model.predict(NEW)]
    assert pa.table(predicted).to_pylist() == rows and rows[-1]["label"] is None


def test_a_hugging_face_dataset_gets_one(model, monkeypatch):
    class Column(list):
        __module__ = "datasets.arrow_dataset"

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(Dataset=lambda table: [table]))
    assert model.predict_table(Column(NEW)) == [model.predict_table(NEW)]


@pytest.mark.parametrize(
    "rule", [{"k": 1}, {"threshold": 0.7}, {"precision": 0.8}, {"label": ["bug", "billing"]}]
)
def test_the_rule_is_that_of_predict(model, rule):
    expected = [each.label for each in model.predict(NEW, **rule)]
    assert model.predict_table(NEW, **rule)["label"].to_pylist() == expected


def test_several_labels_are_lists(model, tmp_path):
    model.predict_table(pd.Series(NEW), k=2).to_parquet(tmp_path / "a.parquet")
    found = pd.read_parquet(tmp_path / "a.parquet")
    assert list(map(list, found.labels)) == [each.labels for each in model.predict(NEW, k=2)]
    assert list(found.probabilities[0]) == model.predict(NEW, k=2)[0].probabilities


@pytest.mark.parametrize(
    "labels",
    [NUMBERS, list(map(str, NUMBERS)), [f"0{n}" for n in NUMBERS], [n > 3 for n in NUMBERS]],
)
def test_labels_come_back_in_the_type_that_they_had(labels, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": labels})
    fasttext_app.train(frame, calibrate=False, out=tmp_path / "m")
    for model in (fasttext_app.load(tmp_path / "m"), fasttext_app.train(TEXTS, labels)):
        predicted = model.predict_table(frame)
        assert predicted.label.dtype == frame.label.dtype
        assert (predicted.label == frame.label).mean() > 0.95


def test_integers_from_a_csv_stay_integers_beside_a_gap(tmp_path):
    pd.DataFrame({"text": TEXTS, "label": NUMBERS}).to_csv(tmp_path / "a.csv", index=False)
    predicted = fasttext_app.train(tmp_path / "a.csv").predict_table(pd.Series([TEXTS[0], ""]))
    assert predicted.label.tolist() == [NUMBERS[0], pd.NA] and predicted.label.dtype == "Int64"


def test_a_regression_gives_a_value():
    model = fasttext_app.train(TEXTS, NUMBERS, loss="regression")
    expected = [each.value for each in model.predict(NEW)]
    assert model.predict_table(NEW).to_pydict() == {"value": pytest.approx(expected)}


def test_no_rows_still_give_the_columns(model):
    assert list(model.predict_table(pd.DataFrame({"text": []}))) == ["label", "probability"]
    with pytest.raises(TypeError, match="data must be a table"):
        model.predict_table(TEST)


def test_comparing_a_prediction_with_a_label_is_an_error(model):
    frame = pd.DataFrame({"text": TEXTS, "label": LABELS})
    stored = frame.assign(p=model.predict(frame.text))
    one = stored.p[0]
    for compare in (
        lambda: stored.p == stored.label,
        lambda: stored.label == stored.p,
        lambda: model.predict(TEXTS) == LABELS,
        lambda: one != "bug",
        lambda: one == 1,
    ):
        with pytest.raises(TypeError, match="predict_table"):
            compare()
    assert one == model.predict(TEXTS)[0] != model.predict(TEXTS)[1] and one != None  # noqa: E711
    assert "Prediction" in repr(stored)


def test_a_notebook_shows_tables_in_which_labels_stay_text():
    labels = [f"<b>{label}" for label in LABELS]
    model = fasttext_app.train(TEXTS, labels, labels_as_written=True)
    shown = model._repr_html_(), model.evaluate(TEXTS, labels)._repr_html_()
    assert all("<table>" in it and "&lt;b&gt;bug" in it and "<b>" not in it for it in shown)
    assert "held-out accuracy" in shown[0] and "P@1" in shown[1]
