"""Parquet that other tools wrote, and will read again. Spark wrote the files in fixtures/spark."""

import json
import shutil
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fasttext_app import UserError
from fasttext_app.io.batch import BATCH_BYTES
from fasttext_app.io.inputs import read_texts
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.outputs import Formatter
from fasttext_app.ragged import Ragged
from tests.helpers import FIXTURES
from tests.scoring.corpus import contents, read, write

(TIMESTAMPS,) = (FIXTURES / "spark/timestamps").glob("*.parquet")
(OUT_OF_RANGE,) = (FIXTURES / "spark/out_of_range").glob("*.parquet")
SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
TIMES = [
    datetime(9999, 12, 31, 23, 59, 59, 999999, UTC),
    datetime(1, 1, 1, tzinfo=UTC),
    datetime(1969, 7, 20, 20, 17, 40, 123456, UTC),
    None,
]


def footer(path, key):
    return json.loads(pq.read_metadata(path).metadata.get(key, "null"))


def predictions_keeping(columns, source, path):
    (batch,) = [each for each in read_texts([source], ReadOptions(keep=columns)) if len(each)]
    formatter = Formatter(["a"], path.suffix[1:], 1)
    best = Ragged.from_lists([[0]] * len(batch), weights=[[1]] * len(batch))
    with path.open("wb") as stream:
        formatter.write([(formatter.format(best, batch.kept), columns)], stream)
    return path


@pytest.mark.parametrize("keep_above", [None, 1])
def test_sparks_schema_gains_the_new_columns(score, out, keep_above):
    score(inputs=[TIMESTAMPS], prefix="q_", keep_above=keep_above, any_label=True)
    *old, label, probability = footer(out / TIMESTAMPS.name, SPARK_SCHEMA)["fields"]
    assert old == footer(TIMESTAMPS, SPARK_SCHEMA)["fields"]
    assert label == {"name": "q_label", "type": "string", "nullable": True, "metadata": {}}
    assert probability == {**label, "name": "q_probability", "type": "double"}


def test_the_schemas_of_pandas_and_hugging_face_gain_them_too(score, tmp_path, out):
    frame = pd.DataFrame({"text": ["late"], "n": pd.array([None], "Int8")}, index=["first"])
    frame.to_parquet(tmp_path / "pandas.parquet")
    features = {"text": {"dtype": "string", "_type": "Value"}}
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"text": ["late"]}, metadata=described), tmp_path / "hub.parquet")
    score(inputs=[tmp_path / "*.parquet"])

    found = pd.read_parquet(out / "pandas.parquet")
    assert found[["text", "n"]].equals(frame) and list(found)[2:] == ["label", "probability"]
    assert footer(out / "hub.parquet", b"huggingface")["info"]["features"] == {
        **features,
        "label": {"dtype": "string", "_type": "Value"},
        "probability": {"dtype": "float64", "_type": "Value"},
    }


@pytest.mark.parametrize("stale", ["{", "[]", '{"fields": [{"name": "gone"}]}'])
def test_a_schema_that_cannot_be_updated_is_dropped(score, tmp_path, out, stale):
    metadata = {SPARK_SCHEMA: stale, "parquet.avro.schema": "{}", "owner": '"sales"'}
    pq.write_table(pa.table({"text": ["late"]}, metadata=metadata), tmp_path / "a.parquet")
    score(inputs=[tmp_path / "a.parquet"])
    assert pq.read_schema(out / "a.parquet").metadata == {b"owner": b'"sales"'}


@pytest.mark.parametrize("how", ["score", "score --keep", "predict --keep"])
def test_int96_becomes_microseconds_in_utc_at_any_depth(score, out, tmp_path, how):
    columns = ["at", "edit", "visits", "events", "wall_clock"]
    if how == "predict --keep":
        path = predictions_keeping(columns, TIMESTAMPS, tmp_path / "kept.parquet")
    else:
        score(inputs=[TIMESTAMPS], keep=columns if "--keep" in how else ())
        path = out / TIMESTAMPS.name
    assert pq.read_schema(path).field("at").type == pa.timestamp("us", "UTC")
    assert pq.read_table(path, columns=columns).to_pylist() == [
        {
            "at": at,
            "edit": {"at": at, "by": "ann"},
            "visits": [at, None],
            "events": [("first", [{"at": at}])],
            "wall_clock": datetime(2024, 5, 6, 7, 8, 9),
        }
        for at in TIMES
    ]


def test_predict_writes_any_year_as_text(tmp_path):
    rows = read(predictions_keeping(["at"], TIMESTAMPS, tmp_path / "a.jsonl"))
    assert [row["at"] and datetime.fromisoformat(row["at"]) for row in rows] == TIMES
    rows = read(predictions_keeping(["at", "edits"], OUT_OF_RANGE, tmp_path / "b.jsonl"))
    assert [row["at"][:16] for row in rows] == ["10000-01-01 07:0", "0000-12-31 15:00"]
    assert all(row["edits"] == [{"at": row["at"]}] for row in rows)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_name_in_another_letter_case_clashes(score, tmp_path, out, name):
    write(tmp_path / name, [{"text": "late", "Label": "mine"}])
    with pytest.raises(UserError, match=r"field 'Label' already, and Spark ignores.*`prefix`"):
        score(inputs=tmp_path / name, on_error="skip")
    score(inputs=tmp_path / name, prefix="q_")
    assert list(read(out / name)[0]) == ["text", "Label", "q_label", "q_probability"]


@pytest.mark.parametrize("padding", [0, BATCH_BYTES])
@pytest.mark.parametrize(("name", "value"), [("PROBABILITY", 1), ("label", None), ("LaBel", "x")])
def test_a_clash_in_a_later_row_is_found(score, tmp_path, padding, name, value):
    rows = [{"text": "a"}, {"text": "b", "padding": "x" * padding}, {"text": "c", name: value}]
    write(tmp_path / "a.jsonl", rows)
    with pytest.raises(UserError, match=f"line 3: there is a field '{name}'"):
        score(inputs=tmp_path / "a.jsonl")


@pytest.mark.parametrize("column", ["label", "Probability"])
def test_a_partition_clashes_if_the_output_has_it(score, corpus, out, column):
    write(corpus / f"{column}=x/a.parquet", [{"text": "late"}])
    with pytest.raises(UserError, match=f"partition '{column}' already.*`prefix`"):
        score()
    assert not out.exists()
    assert score(inputs=corpus / f"{column}=x").kept == 1


def test_a_partition_serves_as_a_field(score, tmp_path, out):
    table = shutil.copytree(FIXTURES / "spark/by_language", tmp_path / "table")
    score(inputs=table, keep=["text", "lang"])
    rows = [row for name in sorted(contents(out)) for row in read(out / name)]
    assert [(row["text"], row["lang"]) for row in rows] == [
        ("a crash", None),
        ("my parcel is late", "en"),
    ]
    assert len(pd.read_parquet(out, filters=[("lang", "=", "en")])) == 1

    write(tmp_path / "json/topic=late%20parcel/a.jsonl", [{"id": 1}])
    score(inputs=tmp_path / "json", out=tmp_path / "scored", text_column="topic", keep="topic")
    (row,) = read(tmp_path / "scored/topic=late%20parcel/a.jsonl")
    assert (row["topic"], row["label"]) == ("late parcel", "delivery")


@pytest.mark.parametrize("given", ["", "day=1", "*/*.parquet"])
def test_markers_are_not_scored(score, tmp_path, out, given):
    table = tmp_path / "table"
    for name in ("day=1/new", "_temporary/0/a", "day=1/_temporary/a"):
        write(table / f"{name}.parquet", [{"text": name}])
    for name in ("_SUCCESS", "day=1/_committed_1", "day=1/_started_1"):
        (table / name).touch()
    score(inputs=table / given)
    assert [row["text"] for name in contents(out) for row in read(out / name)] == ["day=1/new"]
