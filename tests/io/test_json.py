import gzip
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.io import jsonl
from fasttext_app.io.batch import MAX_TEXT_BYTES
from fasttext_app.io.inputs import read_texts
from fasttext_app.io.options import ReadOptions
from tests.io.rows import examples, texts, written

ROWS = [{"text": 'a "b" ], {', "label": "x"}, {"text": "é\n😀", "label": ["y", "z"]}]
PAIRS = [('a "b" ], {', ["x"]), ("é\n😀", ["y", "z"])]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS),
        "\ufeff\n" + json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        pd.DataFrame(ROWS).to_json(orient="records"),
        "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),  # As jq prints them.
        "[]\n" + "".join(json.dumps([row]) + "\n" for row in ROWS),
    ],
)
def test_an_array_or_indented_objects_are_rows(tmp_path, content, caplog):
    assert examples(written(tmp_path / "a.json", content)) == PAIRS
    assert examples(written(tmp_path / "a.json.gz", gzip.compress(content.encode()))) == PAIRS
    wide = written(tmp_path / "b.json", content.encode("utf-16"))
    assert examples(wide, encoding="utf-16") == PAIRS
    assert not caplog.messages


class Trickle(io.BufferedReader):
    def read(self, size):
        return super().read(self.step)


@given(
    values=st.lists(st.text(max_size=9) | st.floats(allow_nan=False) | st.booleans(), max_size=4),
    indent=st.sampled_from([None, 1]),
    escaped=st.booleans(),
    step=st.integers(1, 40),
)
def test_an_array_may_arrive_in_any_parts(values, indent, escaped, step):
    content = json.dumps([{"v": v} for v in values], indent=indent, ensure_ascii=escaped)
    stream = Trickle(io.BytesIO(content.encode()))
    stream.step = step
    table = jsonl.read_json(stream, "a", ReadOptions())
    chunks = table.read([0]) if values else []
    assert [value for chunk in chunks for value in chunk.columns[0]] == values


def test_an_array_on_one_line_may_be_longer_than_a_text(tmp_path):
    rows = [{"text": "a" * 2**20}] * 18
    batches = read_texts([written(tmp_path / "a.json", json.dumps(rows))])
    assert [line for batch in batches for line in batch.lines] == list(range(1, 19))
    with pytest.raises(UserError, match="line 2: the text is over the limit"):
        texts(written(tmp_path / "a.json", '[{"text": "a"}, {"text": "' + "a" * 3 * MAX_TEXT_BYTES))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"text": "a"},\n{"text":\n b}]', "line 4: this is not valid JSON"),
        ('[\n{"text": "a"},\n{"text": "cut', "line 3: this is not valid JSON"),
        ('[\n{"text": "a"},\n', "line 3: the array is not closed"),
        ('[{"text": "a"}, "b"]', "line 2: .* is not an object"),
        ('[[{"text": "a"}, {"text": "b"}]]', "line 1: .* is not an object"),
        ('[{"text": ' + "[" * 100_000, "line 1: this is not valid JSON"),
        (b'[\n{"text": "\xe9"}]', "line 2: byte 0xE9 is not UTF-8"),
    ],
    ids=range(7),
)
def test_a_bad_array_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"a\.json, {message}"):
        texts(written(tmp_path / "a.json", content))


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_of_columns_is_not_taken_for_one_row(tmp_path, indent):
    content = json.dumps({"text": ["a", "b"], "label": ["x", "y"]}, indent=indent) + "\n"
    assert examples(written(tmp_path / "a.json", content)) == [("a", ["x"]), ("b", ["y"])]
    assert examples(written(tmp_path / "a.json", content * 2)) == [("a b", ["x", "y"])] * 2


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "한", "a"])).map("".join))
def test_a_lone_surrogate_becomes_the_replacement_character(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert jsonl.parse_object(json.dumps({"text": text}).encode()) == {"text": expected}


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_half_an_emoji_does_not_stop_a_file(tmp_path, form):
    row = r'{"text": "\uD83D\uDE00 cut \uD83D", "label": "\udc00"}'
    assert examples(written(tmp_path / "a.json", form.format(row))) == [("😀 cut �", ["�"])]
