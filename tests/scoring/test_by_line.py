import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import ScoreCounts, UserError
from fasttext_app.io.memory import read_memory
from fasttext_app.scoring.rows import Lines
from tests.helpers import succeeds
from tests.scoring.corpus import NAMES, read, write

LATE, LOST, BILL = "my parcel is late", 'the "parcel" never arrived é', "I was charged twice"
TEXTS = [f"{LATE}\n\n{LOST}\n{BILL}", BILL, f"{BILL}\r\n{LOST}\r\n", f"\n{LATE}\n", "", None]
LEFT = {0: f"{LATE}\n\n{LOST}", 2: LOST, 3: TEXTS[3]}
ROWS = [{"id": n, "page": {"text": text, "n": n}} for n, text in enumerate(TEXTS)]
OPTIONS = {"label": "delivery", "keep_above": 0.5, "by_line": True, "text_column": "page.text"}


def plain_passing(text):
    kept, passing = [], True
    for line in text.split("\n"):
        passing = "x" not in line if line.strip() else passing
        kept += [line] if passing else []
    left = "\n".join(kept)
    return None if left == text else left.strip("\r\n"), bool(left.strip())


@given(st.lists(st.text("ax \r\n\u3000", max_size=9), min_size=1, max_size=4))
def test_the_lines_that_stay_match_a_plain_reference(texts):
    lines = Lines(next(read_memory(texts)))
    judged = [line for batch in lines.batches(3) for line in batch.texts.to_pylist()]
    passed = np.array(["x" not in line for line in judged], bool)
    left, kept = lines.passing(passed)
    assert list(zip(left.to_pylist(), kept, strict=True)) == list(map(plain_passing, texts))


@pytest.mark.parametrize("keep", [(), ("id", "page")])
def test_each_format_keeps_the_lines_that_pass(score, corpus, out, model, keep):
    for name in NAMES:
        write(corpus / name, ROWS)
    assert score(**OPTIONS, keep=keep) == ScoreCounts(kept=4 * 3, dropped=4 * 3)
    values = model.probabilities(list(LEFT.values()))[:, model.labels.index("delivery")]
    expected = [
        {"id": n, "page": {"text": text, "n": n}, "label": "delivery", "probability": value}
        for (n, text), value in zip(LEFT.items(), map(pytest.approx, values), strict=True)
    ]
    assert all(read(out / name) == expected for name in NAMES)


def test_only_a_changed_text_loses_its_spelling(score, corpus, out):
    lines = [f'{{ "text":"{LATE}\\u0021{more}" ,"n":1.50 }}' for more in ("", f"\\n{BILL}")]
    (corpus / "a.jsonl").write_text("\n".join(lines))
    score(inputs=corpus / "a.jsonl", **OPTIONS | {"text_column": ()})
    found = [line.partition(', "label"')[0] for line in (out / "a.jsonl").read_text().splitlines()]
    assert found == [lines[0][:-1], f'{{ "text":"{LATE}!" ,"n":1.50 ']


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.binary(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_a_parquet_column_keeps_its_type(score, tmp_path, out, kind):
    page = pa.struct([("text", kind), pa.field("n", pa.int64(), nullable=False)])
    pages = pa.array([*(row["page"] for row in ROWS), None], page)
    pq.write_table(pa.table({"page": pages}), tmp_path / "a.parquet")
    score(inputs=tmp_path / "a.parquet", **OPTIONS)
    found = pq.read_table(out / "a.parquet")["page"].combine_chunks()
    assert found.type == page
    assert found.field("text").cast(pa.string()).to_pylist() == list(LEFT.values())


def test_the_command_keeps_a_share_of_the_lines(model_file, tmp_path, out):
    write(tmp_path / "a.jsonl", [{"text": f"{BILL}\n{LATE}\n\n{BILL}\n{BILL}"}] * 5)
    flags = "--label", "delivery", "--keep-top", "25%", "--by-line"
    result = succeeds("score", model_file, tmp_path / "a.jsonl", "--out", out, *flags)
    assert result.stdout == "kept 5, dropped 0\n"
    assert [row["text"] for row in read(out / "a.jsonl")] == [LATE] * 5


@pytest.mark.parametrize("by_line", [False, True])
def test_a_job_cannot_mix_modes(score, by_line):
    score(label="bug", keep_above=0.5, by_line=by_line)
    with pytest.raises(UserError, match="another `by_line`"):
        score(label="bug", keep_above=0.5, by_line=not by_line)


def test_what_cannot_be_filtered_is_refused(score, tmp_path, out):
    with pytest.raises(UserError, match=r"Give `keep_above`, .* or `keep_top`"):
        score(by_line=True)
    with pytest.raises(UserError, match=r"'text' and 'meta\.url'\. Name one"):
        score(**OPTIONS | {"text_column": ["text", "meta.url"]})
    for name in ("a.jsonl", "a.parquet"):
        write(tmp_path / name, [{"page": {"text": [LATE, BILL]}}])
        with pytest.raises(UserError, match=rf"{name}.* by_line=True cannot rewrite it"):
            score(inputs=tmp_path / name, **OPTIONS)
    write(tmp_path / "a.jsonl", [{"page": {"text": [LATE, BILL]}}, {"page": {"text": LATE}}])
    assert score(inputs=tmp_path / "a.jsonl", **OPTIONS, on_error="skip").rejected == 1
    assert json.loads((out / "_rejected/a.jsonl.jsonl").read_text())["line"] == 1
