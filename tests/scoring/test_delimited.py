import csv
import gzip
import io
import json

import pytest

from fasttext_app import UserError
from tests.helpers import succeeds
from tests.scoring.corpus import TEXTS

LATE, BILL = "my parcel is late", "I was charged twice"


def rows_of(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", "|"), ("a.tsv", "\t")])
def test_a_shard_keeps_its_cells_and_delimiter(score, model, tmp_path, out, name, delimiter):
    rows = [[f"00{n}", text, 'a|b, "c"'] for n, text in enumerate(TEXTS)]
    with gzip.open(tmp_path / f"{name}.gz", "wt", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "text", "id"], *rows])
    assert score(inputs=tmp_path / f"{name}.gz").kept == len(rows)
    header, *found = rows_of(gzip.decompress((out / f"{name}.gz").read_bytes()).decode(), delimiter)
    assert header == ["id", "text", "id", "label", "probability"]
    assert [row[:3] for row in found] == rows and found[-1][3:] == ["", ""]
    for row, best in zip(found[:-1], model.predict(TEXTS[:-1]), strict=True):
        assert (row[3], float(row[4])) == (best.labels[0], pytest.approx(best.probabilities[0]))


def test_chosen_columns_partitions_and_lines(score, tmp_path, out):
    (tmp_path / "t/lang=en").mkdir(parents=True)
    (tmp_path / "t/lang=en/a.csv").write_text(f'id,text\n=1+1,"{BILL}\n{LATE}"\n2,{BILL}\n')
    options = {"label": "delivery", "keep_above": 0.5, "by_line": True}
    assert score(inputs=tmp_path / "t", keep=["lang", "id", "text"], **options).dropped == 1
    header, row = rows_of((out / "lang=en/a.csv").read_text())
    assert header == ["lang", "id", "text", "label", "probability"]
    assert row[:4] == ["en", "'=1+1", LATE, "delivery"]


def test_a_shard_with_no_rows_keeps_its_header(score, tmp_path, out):
    (tmp_path / "a.csv").write_text("id,text\n")
    (tmp_path / "b.csv").touch()
    score(inputs=tmp_path / "*.csv")
    assert (out / "a.csv").read_text() == "id,text,label,probability\n"
    assert not (out / "b.csv").read_text()


def test_faults_name_their_line(score, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"text,Label\n{LATE},x\n")
    with pytest.raises(UserError, match=r"line 1: there is a field 'Label' already.*`prefix`"):
        score(inputs=path)
    path.write_text(f"id,text\n1,{LATE}\n2,{LATE},extra\n")
    with pytest.raises(UserError, match=r"a\.csv, line 3: the row has 3 cells"):
        score(inputs=path)


@pytest.mark.parametrize("block_bytes", [200, 2**20])
@pytest.mark.parametrize(
    "row", ["x,late,extra", 'x,"it is "late" now"', 'x,"never closed', 'x,"it is "late"\nnow"']
)
def test_a_malformed_row_is_set_aside_alone(score, tmp_path, out, monkeypatch, row, block_bytes):
    monkeypatch.setattr("fasttext_app.io.streams.BATCH_BYTES", block_bytes)
    good = "".join(f'{n},"{LATE}\n{BILL}"\n{n},{LATE}\n' for n in range(5))
    (path := tmp_path / "a.csv").write_text(f"id,text\n{good}{row}\n{good}{row}\n")
    assert score(inputs=path, on_error="skip").kept == 20
    assert [cells[0] for cells in rows_of((out / "a.csv").read_text())[1:]] == [*"0011223344" * 2]
    rejected = list(map(json.loads, (out / "_rejected/a.csv.jsonl").read_text().splitlines()))
    assert [each["content"] for each in rejected] == [row, row] and rejected[0]["line"] == 17


def test_the_command_takes_a_dialect(model_file, tmp_path, out):
    (tmp_path / "a.csv").write_bytes(f"café:{LATE}\n".encode("cp1252"))
    flags = "--no-header", "--delimiter", ":", "--encoding", "cp1252", "--text-column", "2"
    succeeds("score", model_file, tmp_path / "a.csv", "--out", out, *flags)
    assert (out / "a.csv").read_text("utf-8").startswith(f"café:{LATE}:delivery:0.")
