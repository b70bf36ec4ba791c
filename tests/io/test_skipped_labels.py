"""`--skip-label`, `--none-label`, and rows whose label is blank."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.io.examples import labelled
from fasttext_app.io.memory import read_memory
from fasttext_app.io.options import ReadOptions
from fasttext_app.tasks.regression import REGRESSION
from tests.io.rows import examples, pairs_of, written


def folders(folder):
    for name, text in (("a", "t"), ("x", "u")):
        written(folder / "d" / name / "1.txt", text)
    return [folder / "d"], {}


def paths(folder):
    return [f"a={written(folder / 't.txt', 't')}", f"x={written(folder / 'u.txt', 'u')}"], {}


def file_of_labels(folder):
    return [written(folder / "t.txt", "t\nu\n")], {"labels_file": written(folder / "l", "a\nx\n")}


def file(name, content, **options):
    return lambda folder: ([written(folder / name, content)], options)


@pytest.mark.parametrize(
    "make",
    [
        file("a.csv", "text,label\nt,a\nu,x\n"),
        file("a.csv", "text,a,x\nt,1,0\nu,0,1\n", label_column=["a", "x"]),
        file("a.jsonl", '{"text": "t", "label": ["a"]}\n{"text": "u", "label": ["x"]}\n'),
        file("a.txt", "__label__a t\n__label__x u\n"),
        folders,
        paths,
        file_of_labels,
    ],
)
def test_both_flags_work_wherever_labels_are_read(tmp_path, caplog, make):
    inputs, options = make(tmp_path)
    assert examples(*inputs, skip_label="x", **options) == [("t", ["a"])]
    assert examples(*inputs, none_label="x", **options) == [("t", ["a"]), ("u", [])]
    assert not caplog.messages


def read(labels, **options):
    reading = ReadOptions(**options)
    texts = ["t", "u", "v"][: len(labels)]
    return list(labelled(read_memory(texts, labels, reading), reading))


def test_a_skipped_label_takes_its_row_and_a_none_label_only_itself():
    labels = [["a", "x"], ["b"]]
    assert pairs_of(read(labels, skip_label="__label__x")) == [("u", ["b"])]
    assert pairs_of(read(labels, none_label=["x"])) == [("t", ["a"]), ("u", ["b"])]


def test_an_unlikely_skipped_label_leaves_its_row():
    (batch,) = read([{"a": 0.75, "x": 0.25}, {"a": 0.25, "x": 0.75}], skip_label="x")
    assert pairs_of([batch]) == [("t", ["a"])] and batch.probabilities.tolist() == [0.75]


@pytest.mark.parametrize(("sentinel", "name"), [(-1.0, -1), (999, "999.0"), (np.nan, "NaN")])
def test_a_regression_skips_a_sentinel(sentinel, name):
    for labels in ([0.5, sentinel, 2.0], pa.array([0.5, sentinel, 2.0])):
        (batch,) = read(labels, task=REGRESSION, skip_label=name)
        assert batch.parsed.numbers.tolist() == [0.5, 2]


def test_mistakes_in_the_flags_are_named(caplog):
    with pytest.raises(UserError, match="No example is left"):
        read(["a"], skip_label="a")
    with pytest.raises(UserError, match="`skip_label` in place of `none_label`"):
        ReadOptions(task=REGRESSION, none_label="0")
    with pytest.raises(UserError, match="not both"):
        ReadOptions(skip_empty=True, empty_means_none=True)
    read(["a", "b"], skip_label="c")
    assert "No row has the label 'c'" in caplog.text


@pytest.mark.parametrize(
    ("name", "start", "row", "blank"),
    [("a.csv", "text,label\n", "t,a\n", "u,\n"), ("a.txt", "", "__label__a t\n", "u\n")],
)
def test_over_a_tenth_of_blank_labels_needs_a_flag(tmp_path, caplog, name, start, row, blank):
    assert len(examples(written(tmp_path / name, start + row * 9 + blank))) == 9
    assert "skipped 1 line with no label" in caplog.text
    path = written(tmp_path / name, start + row * 8 + blank * 2)
    with pytest.raises(
        UserError, match=r"(?s)2 of 10 .*'u'.*empty_means_none=True.*skip_empty=True"
    ):
        examples(path)
    assert len(examples(path, skip_empty=True)) == 8
    assert examples(path, empty_means_none=True)[8:] == [("u", [])] * 2


def test_an_unlabelled_file_needs_the_flag(tmp_path):
    inputs = written(tmp_path / "a.txt", "__label__a t\n" * 20), written(tmp_path / "b.txt", "u\n")
    with pytest.raises(UserError, match=r"b\.txt has no labelled text.*skip_empty=True"):
        examples(*inputs)
    assert len(examples(*inputs, skip_empty=True)) == 20
    with pytest.raises(UserError, match="has no labelled text"):
        examples(inputs[1], skip_empty=True)


def test_a_model_that_may_give_no_label_drops_no_blank_unasked():
    texts = ["you fool", "nice day"] * 10
    model = fasttext_app.train(texts, [["abuse"], []] * 10, calibrate=False)
    labels = [["abuse"], []] * 9 + [["abuse"], None]
    with pytest.raises(UserError, match="blank for 1 of 20"):
        model.evaluate(texts, labels)
    assert model.evaluate(texts, labels, skip_empty=True).examples == 19
    assert model.evaluate(texts, labels, empty_means_none=True).examples == 20


def test_a_hugging_face_test_split_is_said_to_be_unlabelled(tmp_path):
    features = {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"text": ["t"], "label": [-1]}, metadata=metadata), tmp_path / "a.pq")
    with pytest.raises(UserError, match="every label is -1, which means unlabelled"):
        examples(tmp_path / "a.pq")


def test_doccanos_empty_list_is_a_blank(tmp_path):
    rows = [{"id": 1, "text": "t", "label": label, "Comments": []} for label in (["a"], [])]
    path = written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(UserError, match="blank for 1 of 2"):
        examples(path)
    assert examples(path, skip_empty=True) == [("t", ["a"])]
    assert examples(path, empty_means_none=True) == [("t", ["a"]), ("t", [])]


@pytest.mark.parametrize("keyword", ["skip_label", "none_label"])
@pytest.mark.parametrize("name", ["unkown", "Unknown"])
def test_a_misspelt_name_is_refused(keyword, name):
    labels = ["unknown", "tier1", "billing"]
    with pytest.raises(UserError, match=f'If you mean .unknown., pass {keyword}="unknown"'):
        read(labels, **{keyword: name})
    assert len(read(labels, labels_as_written=True, **{keyword: name})[0]) == 3
    assert len(read(labels, **{keyword: "tier2"})[0]) == 3
