import bz2
import gzip
import json
import logging
import lzma

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tfrecord import TFRecordWriter

import fasttext_app
from fasttext_app import UserError
from tests.helpers import TEST, TRAIN, examples_of, shared
from tests.io.rows import examples, texts, written

FRAME = pd.DataFrame(dict(zip(("text", "label"), examples_of(TRAIN), strict=True)))
QUESTIONS = examples_of(TEST)[0]
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def write_tfrecord(path, rows):
    writer = TFRecordWriter(str(path))
    for row in rows:
        writer.write(row)
    writer.close()
    return path


WRITERS = {
    "CSV": lambda path: FRAME.to_csv(path),
    "tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "parquet": FRAME.to_parquet,
    "xlsx": FRAME.to_excel,
    "tfrecord": lambda path: write_tfrecord(
        path,
        [{"text": (a.encode(), "byte"), "label": (b.encode(), "byte")} for a, b in FRAME.values],
    ),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_gives_the_same_model(model, tmp_path, extension, caplog):
    WRITERS[extension](path := tmp_path / f"train.{extension}")
    with caplog.at_level(logging.INFO):
        assert fasttext_app.train(path).predict(QUESTIONS, 3) == model.predict(QUESTIONS, 3)
    assert "text from 'text', labels from 'label'" in caplog.text
    with pytest.raises(UserError, match=f"train.{extension}"):
        examples(written(path, b"\xff" + path.read_bytes()[:-9]))


class HuggingFaceLike:
    """The part of `datasets.Dataset` that is used."""

    column_names, features = ("text", "label"), None

    def with_format(self, form):
        assert form == "arrow"
        return self

    def iter(self, batch_size):
        return (pa.table(FRAME[start : start + 100]) for start in range(0, len(FRAME), 100))


@pytest.mark.parametrize(
    "data",
    [
        (FRAME.assign(mixed=[1, "a"] * 128, label=FRAME.label.astype("category")),),
        (pl.from_pandas(FRAME),),
        (pl.from_pandas(FRAME).cast({"label": pl.Categorical}),),
        (pa.table(FRAME),),
        (HuggingFaceLike(),),
        (FRAME.text, FRAME.label),
        (pl.Series(FRAME.text), pa.array(FRAME.label)),
        (FRAME.text.to_numpy(), iter(FRAME.label)),
    ],
)
def test_python_tables_and_columns_give_the_same_model(model, data):
    assert fasttext_app.train(*data).predict(QUESTIONS, 3) == model.predict(QUESTIONS, 3)


def test_python_prediction_takes_tables_and_missing_texts(model):
    frame = pd.DataFrame({"id": [1, 2], "ask": [None, "late parcel"]})
    expected = model.predict(["", "late parcel"])
    assert model.predict(frame, text_column="ask") == model.predict(frame.ask) == expected


@pytest.mark.parametrize("packing", PACKERS)
def test_compressed_files_in_several_parts_or_cut_short(tmp_path, packing):
    content = PACKERS[packing](TRAIN.read_bytes())
    assert examples(written(tmp_path / f"a.txt.{packing}", content * 2)) == examples(TRAIN) * 2
    with pytest.raises(UserError, match=f"b.txt.{packing}: it is cut short"):
        examples(written(tmp_path / f"b.txt.{packing}", content[:-20]))


def test_json_fields_may_be_nested_and_vary(tmp_path, caplog):
    caplog.set_level("INFO")
    labels = ["2020-01-01", ["a", 7], 7.0, True, None]
    rows = [{"meta": {"text": "t"}, "tags": label} for label in labels] + [{"tags": "x"}]
    path = written(tmp_path / "a.jsonl", "\n\n".join(map(json.dumps, rows)))
    found = [labels for _, labels in examples(path, text_column="meta.text", skip_empty=True)]
    assert found == [["2020-01-01"], ["a", "7"], ["7"], ["True"]]
    assert "1 line with no label, starting at line 9" in caplog.text
    assert texts(path, text_column="meta.text") == ["t"] * 5 + [""]
    with pytest.raises(UserError, match="line 1: a cell holds a dict"):
        texts(path, text_column="meta")


@pytest.mark.parametrize("line", ['{"text": "cut', "[1]", '{"text": "\\ud83"}'])
def test_a_bad_json_line_is_named(tmp_path, line):
    with pytest.raises(UserError, match=r"a\.jsonl, line 2: "):
        texts(written(tmp_path / "a.jsonl", '{"text": "ok"}\n' + line))


def test_parquet_lists_structs_and_class_names(tmp_path):
    options = {"text_column": "meta.text", "skip_empty": True}
    table = pa.table({"meta": [{"text": "a"}, {"text": "b"}, None], "labels": [[1, 0], None, [0]]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert examples(tmp_path / "a.parquet", **options) == [("a", ["1", "0"])]
    kind = {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    names = {"huggingface": json.dumps({"info": {"features": {"labels": kind}}})}
    pq.write_table(table.replace_schema_metadata(names), tmp_path / "a.parquet")
    assert examples(tmp_path / "a.parquet", **options) == [("a", ["yes", "no"])]


def test_a_workbooks_sheets_title_and_numbers(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in ([], [None, "A title"], [None, "Text", "Label"], [None, "a", 1], [None, "b"]):
        book.active.append(row)
    for row in (["text", "label"], [12, "007"]):
        (book["More"] if "More" in book else book.create_sheet("More")).append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert examples(path, skip_empty=True) == [("a", ["1"]), ("12", ["007"])]
    with pytest.raises(UserError, match=r"sheet 'Sheet'.*line 5"):
        examples(path)
    assert examples(path, sheet="more") == examples(path, sheet=2) == [("12", ["007"])]
    with pytest.raises(UserError, match="one of 'Sheet', 'More'"):
        examples(path, sheet="absent")


def test_tfrecords_of_tokens_with_ready_made_ngrams(tmp_path):
    row = {"text": ([b"a", b"b"], "byte"), "ngrams": ([b"ab"], "byte"), "label": (3, "int")}
    path = write_tfrecord(tmp_path / "a.tfrecord", [row])
    packed = written(tmp_path / "b.tfrecords-00000-of-00001", gzip.compress(path.read_bytes()))
    assert examples(path, packed) == [("a b ab", ["3"])] * 2


def test_tfrecords_that_tensorflow_wrote():
    pages = examples(shared("tfrecords/tfx_next_page.tfrecord.gz"), text_column="cur_page")
    assert pages[0] == ("page2", ["page3"])
    assert texts(shared("tfrecords/tfx_taxi.tfrecord.gz"), text_column="payment_type")
    with pytest.raises(UserError, match="Pass text_column="):
        texts(shared("tfrecords/ydf_toy.tfrecord-00000-of-00002"))
    with pytest.raises(UserError, match="SequenceExamples"):
        texts(shared("tfrecords/tfx_sequence_example.tfrecord.gz"))


def test_a_folder_of_files_in_any_formats(tmp_path):
    written(tmp_path / "a.csv", "text,label\none,x\n")
    written(tmp_path / "deep/b.txt", "__label__y two\n")
    for name in ("README.md", ".hidden", "empty.jsonl"):
        written(tmp_path / name, "" if "empty" in name else "not data")
    assert examples(tmp_path) == [("one", ["x"]), ("two", ["y"])]


def test_a_folder_per_label(tmp_path):
    for name, content in {"bad/1.txt": "a\nb", "bad/2.txt": "c", "good/1.txt": "d"}.items():
        written(tmp_path / "documents" / name, content)
    expected = [("a\nb\n", ["bad"]), ("c\n", ["bad"]), ("d\n", ["good"])]
    assert examples(tmp_path / "documents") == expected
    assert len(examples(tmp_path / "documents", input_format="fasttext")) == 4

    written(tmp_path / "rows/bad/all.txt", "a\nb\n")
    written(tmp_path / "rows/good/all.jsonl", '{"text": "c"}\n')
    assert examples(tmp_path / "rows") == [("a", ["bad"]), ("b", ["bad"]), ("c", ["good"])]


def test_partitions_are_labels_and_splits_are_not(tmp_path):
    pd.DataFrame({"text": ["a"], "label": ["Sci/Tech"]}).to_parquet(
        tmp_path / "p", partition_cols=["label"]
    )
    assert examples(tmp_path / "p") == [("a", ["Sci/Tech"])]
    written(tmp_path / "s/train/good/1.txt", "a")
    with pytest.raises(UserError, match="no labelled text"):
        examples(tmp_path / "s")


@pytest.mark.parametrize("columns", [["lang", "label"], ["year", "label"], ["label", "lang"]])
def test_a_label_partition_wins_at_any_depth(tmp_path, columns):
    frame = pd.DataFrame({"text": ["a", "b"], "label": ["ham", "spam"], "lang": "en", "year": 2024})
    frame[["text", *columns]].to_parquet(tmp_path / "p", partition_cols=columns)
    assert examples(tmp_path / "p") == [("a", ["ham"]), ("b", ["spam"])]


def test_a_label_for_every_row_under_a_path(tmp_path):
    lines, table = written(tmp_path / "a.txt", "a\nb"), written(tmp_path / "d/x=1.csv", "text\nc")
    found = examples(f"Sci/Tech={lines}", f"low={table.parent}")
    assert found == [("a", ["Sci/Tech"]), ("b", ["Sci/Tech"]), ("c", ["low"])]
    assert texts(table) == ["c"]


def test_labels_from_a_second_file(tmp_path):
    lines = written(tmp_path / "texts.txt", "a\n\nb\n\n")
    labels = written(tmp_path / "labels.txt", "x,y\r\nz\r\n007\r\n")
    found = examples(lines, labels_file=labels, label_separator=",")
    assert found == [("a", ["x", "y"]), ("b", ["007"])]
    for content in ("x\ny\n", "label\nx\ny\nz\n", "1\n2\n3\n4\n5\n"):
        with pytest.raises(UserError, match="There are 3 texts, but"):
            examples(lines, labels_file=written(labels, content))


def test_space_around_a_label_is_dropped():
    assert fasttext_app.train(["some text"] * 20, ["a", " a", "b ", "b"] * 5).labels == ["a", "b"]


def test_a_dialect_makes_a_table_of_a_file_with_any_name(tmp_path):
    path = written(tmp_path / "a.txt", "text:label\none, two:x\n")
    assert examples(path, delimiter=":") == [("one, two", ["x"])]


@pytest.mark.parametrize(
    "how",
    [
        {"delimiter": 1},
        {"escape": b"\\"},
        {"text_column": b"text"},
        {"text_column": ["a", 1.5]},
        {"label_column": ["a", 1.5]},
        {"labels_file": ["a", "b"]},
        {"no_header": "false"},
    ],
)
def test_a_reading_option_of_a_wrong_type_is_named(how):
    with pytest.raises(TypeError, match=f"^{next(iter(how))} must be"):
        fasttext_app.train(TRAIN, **how)
