import json
from contextlib import nullcontext
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.memory import read_labelled_frame, read_memory
from fasttext_app.io.options import ReadOptions

ROWS = [{"billing": 0.75, "it's late": 0.25}, {"it's late": 1.0}, {"é": 0.5, "billing": 0.0}]
FRAME = pd.DataFrame({"text": ["x", "y", "z"], "label": ROWS})
MAPS = pa.table({"text": ["x", "y", "z"], "label": pa.array(ROWS, pa.map_(pa.string(), "f4"))})


def rows_of(batches):
    rows = []
    for batch in filter(len, batches):
        values = iter(batch.probabilities.tolist())
        rows += [{name: next(values) for name in names} for names in batch.labels.to_pylist()]
        assert next(values, None) is None
    return rows


def in_memory(labels):
    frame = pd.DataFrame({"text": "x", "label": pd.Series(labels, dtype=object)})
    return rows_of(read_labelled_frame(frame, ReadOptions()))


WRITERS = {
    "lines.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "array.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "spacy.jsonl": lambda path: FRAME.set_axis(["text", "cats"], axis=1).to_json(
        path, orient="records", lines=True
    ),
    "python.csv": lambda path: FRAME.to_csv(path, index=False),
    "python.tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "json.csv": lambda path: FRAME.assign(label=[*map(json.dumps, ROWS)]).to_csv(path),
    "strings.parquet": lambda path: FRAME.assign(label=[*map(json.dumps, ROWS)]).to_parquet(path),
    "struct.parquet": FRAME.to_parquet,
    "map.parquet": lambda path: pq.write_table(MAPS, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_objects_in_a_file(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert rows_of(read_examples([tmp_path / name])) == ROWS


@pytest.mark.parametrize("frame", [FRAME, pa.table(FRAME), MAPS, MAPS.to_pandas()])
def test_objects_in_a_data_frame(frame):
    assert rows_of(read_labelled_frame(frame, ReadOptions())) == ROWS


def test_objects_in_a_file_of_labels(tmp_path, monkeypatch):
    monkeypatch.setattr("fasttext_app.io.batch.BATCH_BYTES", 1)
    FRAME[["text"]].to_csv(tmp_path / "texts.csv", index=False)
    (tmp_path / "labels.txt").write_text("\n".join(map(json.dumps, ROWS)))
    reading = ReadOptions(labels_file=tmp_path / "labels.txt")
    assert rows_of(read_examples([tmp_path / "texts.csv"], reading)) == ROWS


def test_a_string_stays_whole_where_it_would_not_be_a_list_either():
    assert rows_of(read_memory(["x", "y"], ['{"a": 1}', {"b": 0.5}])) == [
        {'{"a": 1}': 1},
        {"b": 0.5},
    ]
    frame = pd.DataFrame({"text": ["x"], "label": ['{"a": 1}']})
    for reading in (ReadOptions(label_separator="|"), ReadOptions(model_labels={'{"a": 1}'})):
        assert list(read_labelled_frame(frame, reading))[-1].labels.to_pylist() == [['{"a": 1}']]


def test_objects_mix_with_other_cells():
    cells = [
        ({"a": True, "b": np.False_, "c": None}, {"a": 1, "b": 0}),
        ("a", {"a": 1}),
        (None, {}),
        ({}, {}),
        (["a", "b"], {"a": 1, "b": 1}),
        ('{"choices": ["a", "b"]}', {"a": 1, "b": 1}),
        ({"choices": ["c"]}, {"c": 1}),
        ({0: Decimal("0.5"), "": 0.125, "__label__b": np.float32(0.25)}, {"0": 0.5, "b": 0.25}),
        ("{np.str_('a'): np.float32(0.5), 1: False}", {"a": 0.5, "1": 0}),
    ]
    assert in_memory([cell for cell, _ in cells]) == [row for _, row in cells]
    assert next(read_memory(["x"], [{"choices": ["c"]}])).probabilities is None
    assert not np.signbit(next(read_memory(["x"], [{"a": -0.0}])).probabilities).any()


@given(
    st.lists(
        st.dictionaries(st.text("aé'\":,}", min_size=1), st.floats(0, 1, width=32), min_size=1),
        min_size=1,
    )
)
def test_any_spelling_gives_the_object(rows):
    assert (
        in_memory(rows)
        == in_memory([*map(json.dumps, rows)])
        == in_memory([*map(str, rows)])
        == rows
    )


@pytest.mark.parametrize("value", ["1.5", "-0.1", "90", "NaN", "Infinity", '"0.9"', "[1]", "{}"])
def test_a_wrong_value_gets_its_line_and_a_remedy(value, tmp_path):
    path = tmp_path / "soft.jsonl"
    path.write_text(f'{{"text": "x", "label": "a"}}\n{{"text": "x", "label": {{"b": {value}}}}}\n')
    with pytest.raises(UserError, match=r"soft.jsonl, line 2: the probability of 'b'.*from 0 to 1"):
        list(read_examples([path]))


@pytest.mark.parametrize(
    "cell", ["{'a': nan}", "{a: 0.5}", '{"a": 0.5', '{"a":' * 5000, {"a": np.nan}], ids=range(5)
)
def test_a_broken_object_is_not_taken_for_a_label(cell):
    with pytest.raises(UserError, match=r"line 2: .*from 0 to 1"):
        in_memory(pd.Series([{"a": 0.5}, cell]))


@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("__label__a 0.9 __label__b 0.1 some text\n", True),
        ("__label__a:0.9 __label__b:.1 some text\n", True),
        ("__label__a 0.5 mg a day\n__label__b twice a day\n", False),
    ],
)
def test_weights_in_lines_are_refused(line, refused, tmp_path):
    (tmp_path / "train.txt").write_text(line * 5)
    with pytest.raises(UserError, match=r'"label": \{"billing"') if refused else nullcontext():
        list(read_examples([tmp_path / "train.txt"]))
