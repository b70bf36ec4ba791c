"""Rows with no label, columns and vectors of 0 and 1, and numbers."""

import json
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.io.examples import labelled
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.memory import read_labelled_frame, read_memory
from fasttext_app.io.options import ReadOptions
from fasttext_app.tasks.regression import REGRESSION
from tests.helpers import run

BOTH = {"label_column": ["a", "b"]}
SKIPPING = ReadOptions(skip_empty=True)


def labels_of(batches):
    return [row for batch in batches for row in batch.labels.to_pylist()]


def read(tmp_path, name, content, **options):
    (path := tmp_path / name).write_text(content, "utf-8")
    return list(read_examples([path], ReadOptions(**options)))


def values(tmp_path, name, content, **options):
    batches = read(tmp_path, name, content, task=REGRESSION, **options)
    return np.concatenate([batch.parsed.numbers for batch in batches]).tolist()


def jsonl(*labels):
    return "".join(json.dumps({"text": "t", "label": each}) + "\n" for each in labels)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl(["a"], [], None, "")),
        ("a.csv", "text,label\nt,['a']\nt,[]\nt,\nt, \n"),
        ("a.tsv", "text\tlabel\nt\ta\nt\t[ ]\nt\t\nt\t\n"),
    ],
)
def test_an_empty_list_is_none_and_a_blank_needs_the_flag(tmp_path, name, content):
    with pytest.raises(UserError, match=r"(?s)blank for 2 of 4 texts.*empty_means_none=True"):
        read(tmp_path, name, content)
    assert labels_of(read(tmp_path, name, content, skip_empty=True)) == [["a"], []]
    assert labels_of(read(tmp_path, name, content, empty_means_none=True)) == [["a"], [], [], []]


def test_none_in_parquet_lists_lines_and_a_file_of_labels(tmp_path):
    pq.write_table(pa.table({"text": [*"ttt"], "label": [["a"], None, []]}), tmp_path / "a.parquet")
    assert labels_of(read_examples([tmp_path / "a.parquet"], SKIPPING)) == [["a"], []]
    assert labels_of(labelled(read_memory([*"ttt"], [["a"], None, []]), SKIPPING)) == [["a"], []]
    lines = "__label__a t\nplain\n\n"
    assert labels_of(read(tmp_path, "a.txt", lines, empty_means_none=True)) == [["a"], []]
    (tmp_path / "labels").write_text("a\n\n[]\n")
    paired = read(tmp_path, "b.txt", "t\nu\nv\n", labels_file=tmp_path / "labels", skip_empty=True)
    assert labels_of(paired) == [["a"], []] and paired[0].lines.tolist() == [1, 3]


def test_a_task_that_nobody_annotated_is_not_none(tmp_path):
    done = [{"result": [{"from_name": "q", "value": {"choices": ["a"]}}]}]
    tasks = [{"data": {"text": "t"}, "annotations": each} for each in (done, [])]
    assert labels_of(read(tmp_path, "studio.json", json.dumps(tasks), skip_empty=True)) == [["a"]]


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "false"), (" Yes", "NO"), ("x", "")]
)
def test_a_column_for_each_label(tmp_path, yes, no):
    content = f"text,a,b\nt,{yes},{no}\nt,{yes},{yes}\nt,0,{no}\nt,,\n"
    batches = read(tmp_path, "a.csv", content, skip_empty=True, **BOTH)
    assert labels_of(batches) == [["a"], ["a", "b"], []] and batches[0].probabilities is None


def test_columns_may_hold_probabilities_but_nothing_else(tmp_path):
    batch = read(tmp_path, "a.csv", "text,a,b\nt,0.25,0\nt,1,0.5\n", **BOTH)[0]
    assert batch.probabilities.tolist() == [0.25, 1, 0.5]
    with pytest.raises(UserError, match=r"line 3: the column 'b' holds '-1'"):
        read(tmp_path, "a.csv", "text,a,b\nt,1,0\nt,0,-1\n", **BOTH)


def test_a_models_labels_find_their_columns(tmp_path):
    batches = read(tmp_path, "a.csv", "text,b,a\nt,0,1\n", model_labels=frozenset("ab"))
    assert labels_of(batches) == [["a"]]


def test_the_error_shows_the_command_for_such_columns(tmp_path):
    (tmp_path / "a.csv").write_text("id,text,toxic,hate speech\n1,t,0,1\n2,u,1,0\n")
    result = run("train", "a.csv", "--out", "m", cwd=tmp_path)
    flags = "--label-column toxic --label-column 'hate speech'"
    assert result.returncode and f"fasttext-app train a.csv --out m {flags}" in result.stderr


@given(st.integers(2, 6).flatmap(lambda n: st.lists(st.tuples(*[st.booleans()] * n), min_size=1)))
def test_vectors_and_columns_give_the_same_labels(rows):
    matrix, texts = np.array(rows), ["t"] * len(rows)
    expected = [[str(at) for at in np.flatnonzero(row)] for row in matrix]
    for labels in (matrix, matrix.astype(int).tolist(), matrix.astype(float)):
        assert labels_of(labelled(read_memory(texts, labels))) == expected
    columns = {str(at): column for at, column in enumerate(matrix.T)}
    frame, reading = pa.table({"text": texts, **columns}), ReadOptions(label_column=[*columns])
    assert labels_of(labelled(read_labelled_frame(frame, reading))) == expected


@pytest.mark.parametrize("cells", ['"[1, 0]" "[0, 0]"', "[1._0.] [0._0.]", '"[True,False]" [0_0]'])
def test_vectors_that_a_cell_spells(tmp_path, caplog, cells):
    rows = cells.replace(", ", ",").split()
    content = "text,label\n" + "".join(f"t,{cell.replace('_', ' ')}\n" for cell in rows)
    assert labels_of(read(tmp_path, "a.csv", content)) == [["0"], []]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_first_rows_say_whether_lists_are_vectors(tmp_path):
    for first, last in (([[0, 1], [1, 0]], ["1"]), ([[1], [0, 2]], ["0", "1"])):
        (tmp_path / "a.jsonl").write_text(jsonl(*first))
        (tmp_path / "b.jsonl").write_text(jsonl([0, 1]))
        assert labels_of(read_examples([tmp_path]))[-1] == last
    with pytest.raises(UserError, match="line 21: the other labels are vectors of 3"):
        read(tmp_path, "a.jsonl", jsonl(*[[0, 1, 0]] * 20, [0, 1]))


@given(st.lists(st.floats(-(2.0**59), 2.0**59, width=32), min_size=1))
def test_values_are_read_exactly(numbers):
    reading = ReadOptions(task=REGRESSION)
    for labels in (numbers, np.float32(numbers), pa.array(numbers), list(map(repr, numbers))):
        batches = labelled(read_memory(["t"] * len(numbers), labels, reading), reading)
        assert np.concatenate([batch.parsed.numbers for batch in batches]).tolist() == numbers


def test_values_as_spreadsheets_write_them(tmp_path):
    assert values(tmp_path, "a.csv", "text;label\nt;3,5\nt;1,125\nt;−2\n") == [3.5, 1.125, -2]
    assert values(tmp_path, "a.tsv", "text\tlabel\nt\t1,250\nt\t1,000.5\n") == [1250, 1000.5]
    assert values(tmp_path, "a.txt", "__label__+1e3 t\n__label__.5 t\n") == [1000, 0.5]
    with pytest.raises(UserError, match="line 2: '1,250' could have a decimal comma"):
        values(tmp_path, "a.tsv", "text\tlabel\nt\t1,250\n")


@pytest.mark.parametrize("cell", ["good", "inf", float("nan"), float("inf"), [1, 2], 1e30, True])
def test_a_value_that_is_no_finite_number_is_an_error_with_its_line(tmp_path, cell):
    with pytest.raises(UserError, match=r"a.jsonl, line 2: "):
        values(tmp_path, "a.jsonl", jsonl(1, cell))
