"""label-studio-converter wrote the files in `fixtures/label-studio`."""

import json

import pandas as pd
import pytest

from fasttext_app import UserError
from tests.helpers import ROOT
from tests.io.rows import examples, texts, written


@pytest.mark.parametrize("name", ["full.json", "min.json", "table.csv", "table.tsv"])
def test_label_studio_exports_need_no_flags(name, caplog):
    path = ROOT / "tests/fixtures/label-studio" / name
    assert examples(path) == [
        ("I was charged twice", ["billing"]),
        ('my "parcel" is late,\nagain', ["delivery"]),
        ("late, and the fee is wrong", ["billing", "delivery"]),
    ]
    assert texts(path) == [text for text, _ in examples(path)]
    assert not caplog.messages


def test_a_flat_export_with_no_usual_name_needs_one_flag(tmp_path):
    path = written(tmp_path / "a.csv", "annotation_id,annotator,lead_time,a,b\n1,1,2.5,x,y\n")
    with pytest.raises(UserError, match="could have its text in 'a' or 'b'"):
        examples(path)
    assert examples(path, text_column="b") == examples(path, label_column="a") == [("y", ["x"])]


def annotation(*choices, question="team", **fields):
    return {"result": [{"from_name": question, "value": {"choices": choices}}], **fields}


def tasks(folder, *annotations):
    data = {"text": "t", "label": "imported", "source": "mail"}
    rows = [{"data": data, "annotations": each} for each in annotations]
    return written(folder / "a.json", json.dumps(rows))


SPAN = {"from_name": "team", "value": {"start": 0, "end": 1, "choices": ["b"]}}


@pytest.mark.parametrize(
    ("annotations", "labels"),
    [
        ([annotation("a"), annotation("b", was_cancelled=True)], ["a"]),
        ([annotation("a", ground_truth=True), annotation("b"), annotation("b")], ["a"]),
        ([annotation("a", "c"), annotation("c", "a"), annotation("b")], ["a", "c"]),
        ([annotation("b"), annotation("a")], ["a"]),
        ([annotation("a"), {"result": [SPAN, {"type": "relation"}]}], ["a"]),
        ([{"result": [{"value": {"taxonomy": [["a", "b"], ["c"]]}}]}], ["a/b", "c"]),
    ],
)
def test_a_task_is_one_row_with_the_best_annotation(tmp_path, annotations, labels):
    assert examples(tasks(tmp_path, annotations)) == [("t", labels)]


def test_a_tasks_only_field_is_its_text(tmp_path):
    task = {"data": {"$undefined$": "t"}, "completions": [annotation("a")]}
    assert examples(written(tmp_path / "1.json", json.dumps(task, indent=2))) == [("t", ["a"])]


def test_a_task_without_an_annotation_has_no_label(tmp_path):
    path = tasks(tmp_path, [], [annotation("a")])
    assert examples(path, skip_empty=True) == [("t", ["a"])] and texts(path) == ["t", "t"]
    with pytest.raises(UserError, match="no column that is plainly the label"):
        examples(tasks(tmp_path, []))


def test_of_several_questions_one_must_be_chosen(tmp_path):
    path = tasks(tmp_path, [annotation("a"), annotation("yes", question="urgent")])
    with pytest.raises(UserError, match=r"label in 'annotations\.urgent' or 'annotations\.team'"):
        examples(path)
    assert examples(path, label_column="annotations.urgent") == [("t", ["yes"])]


@pytest.mark.parametrize("columns", [["id", "text", "label", "Comments"], ["id", "data", "label"]])
def test_doccano_exports_need_no_flags(tmp_path, columns):
    expected = [("a", ["C#"]), ("b", ["C#", "Java", "big data"])]
    rows = [[1, text, labels, "a remark"][: len(columns)] for text, labels in expected]
    frame = pd.DataFrame(rows, columns=columns)  # doccano writes them with pandas too.
    frame.to_json(tmp_path / "all.json", orient="records")
    frame.to_json(tmp_path / "all.jsonl", orient="records", lines=True)
    frame.assign(label=frame.label.map("#".join)).to_csv(tmp_path / "all.csv", index=False)
    assert examples(tmp_path) == expected * 3


def test_only_doccanos_csv_is_split(tmp_path, caplog):
    row = '{"id": 1, "data": "a", "label": "C#.NET"}'
    path = written(tmp_path / "a.csv", "id,data,label\n1,a,C#.NET\n")
    whole = [("a", ["C#.NET"])]
    assert examples(written(tmp_path / "a.jsonl", row)) == whole
    assert examples(path, label_separator="|") == examples(path, model_labels={"C#.NET"}) == whole
    assert examples(path) == [("a", ["C", ".NET"])] and not caplog.messages


def test_a_flat_exports_data_is_not_its_label(tmp_path):
    row = {"text": "t", "lang": "fr", "id": 1, "choice": "x"}
    frame = pd.DataFrame([row | {"annotator": 1, "annotation_id": 1, "lead_time": 1}])
    frame.to_json(tmp_path / "a.json", orient="records")
    assert examples(tmp_path / "a.json") == [("t", ["x"])]
    frame.sort_index(axis=1).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(UserError, match="label in 'choice' or 'lang'"):
        examples(tmp_path / "a.csv")


def test_spans_are_not_labels(tmp_path):
    with pytest.raises(UserError, match=r"line 1: \[0, 3, 'ORG'\] marks a span"):
        examples(written(tmp_path / "a.jsonl", '{"text": "IBM", "label": [[0, 3, "ORG"]]}'))


def answered(folder, answers, **fields):
    rows = [{"text": text, "answer": answer, **fields} for text, answer in answers.items()]
    return written(folder / "a.jsonl", "\n".join(map(json.dumps, rows)))


ANSWERS = {"a": "accept", "b": "reject", "c": "ignore"}


def test_a_rejected_row_is_an_example_of_none_if_there_is_one_label(tmp_path, caplog):
    path = answered(tmp_path, ANSWERS, label="x")
    assert examples(path) == examples(path, label_column="label") == [("a", ["x"]), ("b", [])]
    assert not caplog.messages
    assert texts(path) == ["a", "b", "c"]
    assert examples(path, label_column="answer")[:2] == [("a", ["accept"]), ("b", ["reject"])]


def test_a_rejected_row_is_left_out_if_another_label_could_apply(tmp_path):
    paths = [answered(tmp_path / name, ANSWERS, label=name) for name in "xy"]
    for options in ({}, {"label_column": "label"}, {"empty_means_none": True}):
        assert examples(*paths, **options) == [("a", ["x"]), ("a", ["y"])]
    assert examples(paths[0], model_labels=frozenset("xy")) == [("a", ["x"])]


def test_a_csv_with_answers_is_not_prodigys(tmp_path):
    path = written(tmp_path / "a.csv", "text,label,answer\na,x,accept\nb,y,reject\n")
    assert examples(path) == [("a", ["x"]), ("b", ["y"])]


def test_prodigy_choices_are_the_labels(tmp_path):
    options = [{"id": name, "text": name} for name in "xyz"]
    path = answered(tmp_path, ANSWERS, label="a title", options=options, accept=["x", "z"])
    assert examples(path) == [("a", ["x", "z"])]


def test_other_answers_reject_nothing(tmp_path):
    assert len(examples(answered(tmp_path, {"a": "Paris", "b": "ignore"}, label="x"))) == 2
