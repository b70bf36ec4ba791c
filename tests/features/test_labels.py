from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.features.labels import LabelIndex, find_label
from tests.io.rows import written

TEXTS = ["red apple", "blue sky"] * 10


def csv_of(path, labels):
    rows = [f"{text},{label}\n" for text, label in zip(TEXTS, labels * 10, strict=True)]
    return written(path, "text,label\n" + "".join(rows))


@pytest.mark.parametrize(
    "spellings",
    [
        "1.0 1 1.00 1.000000000000000000 1.000000000000000000e+00",
        "0 0.0 -0.0 0E-18 0.000000000000000000e+00",
        "-3 -3.0",
        "100000 1e+05",
        "12345678901234567890123 12345678901234567890123.0",
        "TRUE True true",
        "0.1 0.10000000149011612 0.100000001490116 0.1000000015 0.100000001 0.100000000000000000",
        "1e-05 0.00001 9.999999747378752e-06",
        "caf\u00e9 cafe\u0301",
    ],
)
def test_spellings_of_a_label_get_one_number_and_its_first_name(spellings):
    index, names = LabelIndex(), spellings.split()
    assert set(index.number(names)) == {0} and index.names == names[:1]


def test_codes_stay_apart():
    names = "007 7 07.0 1.1 1.10 1 +1 1E0 True 10 1_0 \u0661 0.1 0.10000001 0.100000002 Yes yes"
    names = [*names.split(), "16777217", "16777216", "1e+999", "2e+999", "nan", "NaN"]
    index = LabelIndex()
    assert index.number(names).tolist() == list(range(len(names))) and index.names == names


@given(st.floats(-1e6, 1e6, width=32))
def test_a_float32_matches_its_shortest_spelling(value):
    assert LabelIndex([str(np.float32(value))]).find(repr(value)) == 0


def test_an_older_model_keeps_two_spellings_apart():
    assert LabelIndex(["1.0", "1"]).number(["1", "1.0", "1.00"]).tolist() == [1, 0, 0]


def test_finding_the_label_that_a_user_names():
    names = ["007", "1.0", "True", "__label__x", "x"]
    wanted = ["007", "1", "__label__1.0", "TRUE", "__label__x", 1]
    assert [find_label(names, name, "__label__") for name in wanted] == [0, 1, 1, 2, 3, 1]
    with pytest.raises(UserError, match=r"no label '7'\. The nearest are 007"):
        find_label(names, "7", "__label__")


def test_spellings_match_in_training_validation_and_evaluation(tmp_path):
    floats = csv_of(tmp_path / "floats.csv", ["1.0", "0.0"])
    lines = written(tmp_path / "a.txt", "__label__1 red apple\n__label__0 blue sky\n" * 10)
    decimals = tmp_path / "a.parquet"
    others = ["one red apple fell", "the blue sky above"] * 10
    pq.write_table(pa.table({"text": others, "label": [Decimal("1.00"), 0] * 10}), decimals)
    model = fasttext_app.train([floats, lines], valid=decimals)
    assert sorted(model.labels) == ["0.0", "1.0"]
    assert [model.evaluate(path).precision_at_k for path in (floats, lines, decimals)] == [1, 1, 1]
    model.save(tmp_path / "model")
    assert fasttext_app.train(lines, init=tmp_path / "model").labels == model.labels


def test_float32_and_boolean_labels_match_their_text(tmp_path):
    model = fasttext_app.train(TEXTS, np.float32([0.1, 0.7] * 10), labels_as_written=True)
    assert model.evaluate(csv_of(tmp_path / "a.csv", ["0.1", "0.7"])).precision_at_k == 1
    model = fasttext_app.train(csv_of(tmp_path / "a.csv", ["TRUE", "FALSE"]))
    assert model.evaluate(TEXTS, [True, False] * 10).precision_at_k == 1
