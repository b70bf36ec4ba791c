"""Delta tables, as `deltalake` writes them."""

import json
import shutil
import struct
import sys
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fasttext_app
from fasttext_app import UserError
from tests.helpers import ROOT
from tests.io.rows import examples, texts

deltalake = pytest.importorskip("deltalake")

KEPT = [("one", ["x"]), ("three", ["a b/c"]), ("two", ["y"])]
SETTINGS = {
    "plain": {},
    "column mapping": {"delta.columnMapping.mode": "name"},
    "deletion vectors": {"delta.enableDeletionVectors": "true"},
}


def table_at(path, settings=None):
    """It holds `KEPT`, after an append and a deletion."""
    rows = pa.table({"text": ["one", "gone", "two", "three"], "label": ["x", "x", "y", "a b/c"]})
    deltalake.write_deltalake(path, rows[:2], partition_by=["label"], configuration=settings)
    deltalake.write_deltalake(path, rows[2:], mode="append")
    deltalake.DeltaTable(path).delete("text = 'gone'")
    return path


@pytest.mark.parametrize("kind", SETTINGS)
def test_only_the_current_rows_are_read_and_scored(tmp_path, model_file, kind):
    table = table_at(tmp_path / "in" / "table", SETTINGS[kind])
    (table / "label=x").mkdir(exist_ok=True)
    pq.write_table(pa.table({"text": ["never committed"]}), table / "label=x" / "stray.parquet")
    assert sorted(examples(table)) == sorted(examples(table.parent)) == KEPT
    assert examples(table) == examples(table)

    assert fasttext_app.score(model_file, table, tmp_path / "out", prefix="new_").kept == 3
    scored = pq.read_table(tmp_path / "out").to_pylist()
    assert sorted((row["text"], [row["label"]]) for row in scored) == KEPT


def test_a_row_that_a_deletion_vector_hides_is_not_read(tmp_path):
    """`deltalake` writes no vectors, so the last commit is made here. It hides the second row."""
    rows = pa.table({"text": ["one", "gone", "two"]})
    deltalake.write_deltalake(tmp_path, rows, configuration=SETTINGS["deletion vectors"])
    (commit,) = (tmp_path / "_delta_log").glob("*.json")
    (file,) = (
        row["add"] for row in map(json.loads, commit.read_text().splitlines()) if "add" in row
    )
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    stored = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (tmp_path / f"deletion_vector_{uuid.UUID(int=0)}.bin").write_bytes(stored)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "cardinality": 1}
    vector["sizeInBytes"] = len(bitmap)
    actions = (
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": vector}},
    )
    commit.with_stem(f"{1:020}").write_text("\n".join(map(json.dumps, actions)))
    assert texts(tmp_path) == ["one", "two"]


def test_a_table_whose_first_commits_are_gone(tmp_path):
    table = table_at(tmp_path)
    deltalake.DeltaTable(table).create_checkpoint()
    for commit in sorted((table / "_delta_log").glob("*.json"))[:-1]:
        commit.unlink()
    assert sorted(examples(table)) == KEPT


def test_a_part_of_a_table(tmp_path):
    table = table_at(tmp_path / "plain")
    assert texts(table / "label=x") == texts(table / "*=x" / "*.parquet") == ["one"]
    mapped = table_at(tmp_path / "mapped", SETTINGS["column mapping"])
    with pytest.raises(UserError, match="can only be read whole"):
        texts(mapped / "*" / "*.parquet")


def test_a_stored_table():
    table = ROOT / "tests/fixtures/partitioned/delta"
    assert examples(table) == [("kept", ["a b"]), ("also kept", ["c"])]


def test_a_table_that_cannot_be_followed_is_refused(tmp_path, monkeypatch):
    table = table_at(tmp_path / "table")
    with pytest.raises(UserError, match=r"holds a Delta table\. Unzip it"):
        texts(shutil.make_archive(table, "zip", table))
    shutil.rmtree(table / "label=y")
    with pytest.raises(UserError, match="lacks its file label=y"):
        texts(table)
    max((table / "_delta_log").glob("*.json")).write_text("{")
    with pytest.raises(UserError, match="Cannot read the Delta table"):
        texts(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UserError, match=r"needs deltalake.*pip install"):
        texts(table)
