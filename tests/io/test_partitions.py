"""pyspark 4 wrote the fixtures with `partitionBy`."""

import pytest

from fasttext_app import UserError
from fasttext_app.io.inputs import read_texts
from fasttext_app.io.options import ReadOptions
from tests.helpers import FIXTURES
from tests.io.rows import examples, texts, written

TABLES = FIXTURES / "partitioned"
LABELLED = [("late", ["Sci/Tech"]), ("où", ["007"]), ("spät", ["a=b c%"])]
BY_LANGUAGE = ["parquet", "csv", "text"]  # These have lang=X/label=Y, and `json` has label=Y.


@pytest.mark.parametrize("label_column", [None, "label"])
@pytest.mark.parametrize("form", [*BY_LANGUAGE, "json"])
def test_a_null_partition_is_no_label(form, label_column):
    with pytest.raises(UserError, match="blank for 1 of 4 texts"):
        examples(TABLES / form, label_column=label_column)
    assert sorted(examples(TABLES / form, label_column=label_column, skip_empty=True)) == LABELLED
    assert sorted(texts(TABLES / form)) == ["late", "où", "spät", "unsure"]


def test_a_small_null_partition_is_skipped(tmp_path, caplog):
    written(tmp_path / "d/label=a/part-00000.csv", "text\n" + "t\n" * 9)
    written(tmp_path / "d/label=__HIVE_DEFAULT_PARTITION__/part-00000.csv", "text\nu\n")
    assert examples(tmp_path / "d") == [("t", ["a"])] * 9
    assert "skipped 1 line with no label" in caplog.text


@pytest.mark.parametrize("form", BY_LANGUAGE)
def test_any_partition_serves_as_a_column(form):
    folder = TABLES / form
    found = sorted(examples(folder, label_column="lang", skip_empty=True))
    assert found == [("late", ["en"]), ("spät", ["de"]), ("unsure", ["en"])]
    assert "spät de" in texts(folder, text_column=["text", "lang"])
    assert "spät de" in texts(folder, model_columns=["text", "lang"])
    batches = filter(len, read_texts([folder], ReadOptions(keep=["lang"])))
    kept = {batch.texts[0].as_py(): batch.kept["lang"].to_pylist() for batch in batches}
    assert kept == {"late": ["en"], "unsure": ["en"], "spät": ["de"], "où": [None]}
    with pytest.raises(UserError, match="folders give the columns 'lang', 'label'"):
        examples(folder, label_column="language")


def test_a_files_own_labels_beat_a_partition_that_is_not_named(tmp_path):
    written(tmp_path / "lang=en/a.csv", "text,category\none,x\n")
    written(tmp_path / "lang=__HIVE_DEFAULT_PARTITION__/a.csv", "text,category\ntwo,y\n")
    assert examples(tmp_path) == [("two", ["y"]), ("one", ["x"])]


def test_fasttext_lines_keep_their_labels_beside_a_partition(tmp_path):
    written(tmp_path / "lang=en/a.txt", "__label__x __label__y one\n")
    assert examples(tmp_path, text_column=["text", "lang"]) == [("one en", ["x", "y"])]
    assert examples(tmp_path, label_column="lang") == [("one", ["en"])]


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/part-00000.csv",
        "label=x/_temporary/0/part-00000.csv",
        "_spark_metadata/0",
        "_committed_8127",
        "_started_8127",
        "_SUCCESS",
        ".part-00000.csv.crc",
    ],
)
def test_what_spark_leaves_beside_the_data_is_passed_over(tmp_path, name):
    written(tmp_path / "part-00000.csv", "text,label\none,x\n")
    written(tmp_path / name, "text,label\nunfinished,x\n")
    assert texts(tmp_path) == ["one"]


def test_a_label_may_start_with_an_underscore(tmp_path):
    written(tmp_path / "_other/a.csv", "text\none\n")
    assert examples(tmp_path) == [("one", ["_other"])]
