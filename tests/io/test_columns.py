import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.errors import ArgumentTypeError
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.memory import read_labelled_frame
from fasttext_app.io.options import ReadOptions
from tests.io.rows import examples, pairs_of, texts, written


def labels_of(*cells):
    frame = pd.DataFrame({"text": "t", "label": pd.Series(cells, dtype=object)})
    batches = read_labelled_frame(frame, ReadOptions())
    return [labels for _, labels in pairs_of(batches)]


@given(st.lists(st.text("ab'\",[]\\é\t ", max_size=30).map(lambda name: f"x{name}y"), max_size=5))
def test_a_list_in_any_spelling_is_several_labels(names):
    array = np.array(names, object)
    cells = [json.dumps(names), str(names), str(tuple(names) or []), str(array)]
    cells += [str(list(np.array(names))), json.dumps({"choices": names})]
    assert labels_of("plain", *cells, None) == [["plain"], *[names] * len(cells), []]


@pytest.mark.parametrize("cell", ["[3, 7.0]", " [3 7]", "[np.int64(3), None, np.float64(7.0)]"])
def test_a_list_of_numbers_is_several_labels(cell):
    assert labels_of(cell) == [["3", "7"]]


def test_other_brackets_belong_to_the_label():
    cells = ["[deleted]", "[18-25]", "(0, 10]", "[0, 10)", "(1)", "[007]", "['a'] b", "['a]", "{x}"]
    cells += ["()", "{}", "[" * 10_000, "['" + "\\'" * 100_000, r"['\ud83d']"]
    assert labels_of(*cells) == [[cell] for cell in cells]


@pytest.mark.parametrize("separator", [None, ","])
def test_lists_that_pandas_saved_in_a_csv(tmp_path, separator):
    rows = [("a", ["x"]), ("b", ["x", "it's"]), ("c", [])]
    pd.DataFrame(rows, columns=["text", "labels"]).to_csv(tmp_path / "a.csv")
    assert examples(tmp_path / "a.csv", label_separator=separator) == rows


def test_ranges_can_stay_whole(tmp_path):
    ranges = ["[0, 10]", "[10, 20]"]
    frame = pd.DataFrame({"text": ["red apple", "blue sky"] * 10, "label": ranges * 10})
    frame.to_csv(path := tmp_path / "a.csv")
    with pytest.raises(UserError, match="ends of a range"):
        examples(path)
    assert examples(path, label_separator="|")[0] == ("red apple", ["[0, 10]"])
    assert labels_of(ranges, "['a']") == [ranges, ["a"]]
    model = fasttext_app.train(list(frame.text), list(frame.label))
    assert model.labels == ranges and model.evaluate(path).precision_at_k == 1
    model.save(tmp_path / "model")
    assert fasttext_app.train(path, init=tmp_path / "model").labels == ranges


def test_a_label_joined_to_its_text_is_refused(tmp_path):
    lines = "__label__a red\n__label__b blue\n__label__a,I paid\n"
    with pytest.raises(UserError, match="Start each label with __label__"):
        fasttext_app.train(written(tmp_path / "a.txt", lines))
    with pytest.raises(UserError, match="line 3: the text is joined to its label"):
        examples(written(tmp_path / "a.txt", lines + "__label__a,my fee\n"))


def test_lists_as_spark_prints_them(tmp_path):
    path = written(tmp_path / "a.csv", 'text,label\na,"[x, y z]"\nb,[x]\nc,[]\nd,\n')
    found = examples(path, label_separator=",", skip_empty=True)
    assert found == [("a", ["x", "y z"]), ("b", ["x"]), ("c", [])]
    path = written(tmp_path / "a.csv", 'text,label\na,"x,y"\nb,[deleted]\n')
    assert examples(path, label_separator=",") == [("a", ["x", "y"]), ("b", ["[deleted]"])]


def test_vectors_in_cells_are_not_taken_for_names():
    assert labels_of("[1, 0]", "[0, 1]") == [["0"], ["1"]]


def test_a_batch_names_its_text_columns(tmp_path):
    path = written(tmp_path / "a.csv", "Subject,body,label\na,b,x\n")

    def used(**options):
        return {batch.text_columns for batch in read_examples([path], ReadOptions(**options))}

    assert used() == {("body",)}
    assert used(text_column=["body", 1]) == {("body", "Subject")}
    assert used(no_header=True, text_column=2, label_column=3) == {()}


def test_the_models_columns_are_used_when_the_input_has_them(tmp_path, caplog):
    path = written(tmp_path / "a.csv", "text,Body,subject\na,b,c\n")
    assert texts(path, model_columns=["subject", "body"]) == ["c b"]
    assert texts(path, model_columns=["subject", "body"], text_column="text") == ["a"]
    assert texts(path, model_columns=["review"]) == texts(path, model_columns=["2"]) == ["a"]
    assert not caplog.messages
    with pytest.raises(UserError, match="no 'title', but the model was trained on 'title' and"):
        texts(path, model_columns=["title", "body"])


@pytest.mark.parametrize(
    "value",
    [
        *(b"hello", bytearray(b"a"), memoryview(b"a"), None, 5, Path("a.txt"), len, np.array("a")),
        *(["a", {"text": "a"}], [object()], np.ones((2, 3))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_texts_of_a_wrong_type_are_refused(model, value):
    for method in (model.predict, model.probabilities, model.embed):
        with pytest.raises(ArgumentTypeError, match=r"^texts"):
            method(value)


@pytest.mark.parametrize(
    "labels", [b"xy", 5, {"x", "y"}, {0: "x", 1: "y"}, ["x", object()], pd.DataFrame({"a": [1, 2]})]
)
def test_labels_of_a_wrong_type_are_refused(labels):
    with pytest.raises(ArgumentTypeError, match=r"^labels"):
        fasttext_app.train(["a", "b"], labels)


def test_unusual_types_that_have_one_meaning_are_taken(model):
    assert model.predict([5, None, np.nan]) == model.predict(["5", "", ""])
    assert model.predict(pa.array([5])) == model.predict(np.array([5])) == model.predict(["5"])
    for text in ("late", ["late"]):
        assert model.predict(text, -1, Decimal("0.1")) == model.predict(text, -1, 0.1)
    assert model.evaluate(["late"], ["bug"], threshold=Decimal("0.1")).precision_at_k == (
        model.evaluate(["late"], ["bug"], threshold=0.1).precision_at_k
    )
    assert model.explain(b"late") == model.explain(["late"]) == model.explain("late")
    assert model.predict(["late"], threads=2.0) == model.predict(["late"])
    unset = dict.fromkeys(["progress", "report", "label_separator"], False)
    assert fasttext_app.train(["a", "b"], ["x", "y"], **unset).labels == ["x", "y"]


def test_a_number_or_a_gap_among_texts_is_a_text(model):
    assert model.predict([12, b"late", np.nan]) == model.predict(["12", "late", ""])
    assert model.predict(pd.Series([np.nan])) == model.predict([np.nan]) == model.predict([""])
