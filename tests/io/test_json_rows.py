import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fasttext_app.io.jsonl import parse_object, value_at
from fasttext_app.io.outputs import json_numbers, to_json
from fasttext_app.native import arrow

FIELDS = [("a",), ("é",), ("a", "b"), ("a", "b", "a")]
STRING_PARTS = [*"ab /é😀\x7f", "x" * 61, *(f"\\{letter}" for letter in '"\\/bfnrt')]
STRING_PARTS += [r"\u0000", r"\u00e9", r"\uFFFF", r"\ud83d", r"\uDE00", r"\ud83d\ude00", r"\\ud83d"]
SCALARS = ["0", "-0", "12", "-3.50", "1e2", "1E-07", "2.5e+300", "1e999"]
SCALARS += ["true", "false", "null", "NaN", "Infinity", "-Infinity"]
DEBRIS = [*(bytes([byte]) for byte in b'{}[],:"\\ \t\r\n\v\f\0\x1f-+.0eEuUn\x80\xff'), b""]
DEBRIS += [b"\xef\xbb\xbf", b"\xed\xa0\x80", rb"\Ud800", rb"\u12", b"\xc3"]

spaces = st.sampled_from(["", "", " ", "\t\r "])
strings = st.lists(st.sampled_from(STRING_PARTS), max_size=6).map(lambda x: f'"{"".join(x)}"')
keys = st.sampled_from(['"a"', '"a"', '"b"', r'"\u0061"', '"é"', r'"\u00e9"', '""'])


def objects(values):
    members = st.tuples(spaces, keys, spaces, st.just(":"), spaces, values, spaces).map("".join)
    return st.lists(members, max_size=3).map(lambda x: f"{{{','.join(x) or ' '}}}")


def containers(values):
    return objects(values) | st.lists(values, max_size=3).map(lambda x: f"[{', '.join(x)}]")


values = st.recursive(strings | st.sampled_from(SCALARS), containers, max_leaves=6)
starts = st.sampled_from(["", "", " ", "\ufeff"])
lines = st.tuples(starts, objects(values), spaces).map(lambda parts: "".join(parts).encode())


def assert_read_as_python_reads(data):
    rows, expected, problems = JsonRows(data, 3, first_line=5), [], {}
    numbered = [(n, line) for n, line in enumerate(data.split(b"\n"), 5) if line.strip()]
    for row, (_, line) in enumerate(numbered):
        try:
            expected.append(parse_object(line))
        except ValueError as error:
            problems[row] = str(error)
    assert [(n, rows.line(row)) for row, n in enumerate(rows.lines)] == numbered
    assert rows.problems == problems
    good = ~np.isin(np.arange(len(rows)), list(problems))
    for field in FIELDS:
        found, cells = rows.field(field).only(good), [value_at(row, field, ()) for row in expected]
        assert found.present().tolist() == [cell != () for cell in cells]
        assert found.strings().to_pylist() == [x if isinstance(x, str) else "" for x in cells]
        kept = [parse_object(f'{{"": {x}}}'.encode())[""] for x in found.as_json(()).to_pylist()]
        assert list(map(to_json, kept)) == list(map(to_json, cells))
    firsts = {}
    for place, row in zip(np.flatnonzero(good), expected, strict=True):
        firsts = dict.fromkeys(row, place) | firsts
    assert rows.first_rows(good) == firsts


@settings(max_examples=60)
@given(st.lists(lines | spaces.map(str.encode), max_size=4))
@example([b'{"a": {"b": {"a": "x"}}, "a": {"b": {"a": "y"}}}', b'{"a": {"b": 1}, "a": [{"b": 2}]}'])
def test_valid_rows_match_the_json_module(lines):
    assert_read_as_python_reads(b"".join(line + b"\n" for line in lines))


def test_every_small_change_to_a_row_is_judged_as_the_json_module_judges_it():
    line = (
        r'{"a": {"b": [-10.5e+3, {}, []], "é":null}, "\u00e9": "\ud83d\ude00\n", "": NaN}'.encode()
    )
    changed = [
        line[:at] + debris + line[at + cut :]
        for at in range(len(line) + 1)
        for debris in DEBRIS
        for cut in (0, 1)
    ]
    changed += [line[:at] for at in range(len(line))] + [b"\v", b"[]", b"\xef\xbb\xbf", b"1"]
    is_text = [line.decode(errors="ignore").encode() == line for line in changed]
    for wanted in (True, False):  # In a block that is not UTF-8, the module checks every row.
        block = [line for line, found in zip(changed, is_text, strict=True) if found == wanted]
        assert_read_as_python_reads(b"\n".join(block) + b"\n")


@pytest.mark.parametrize("size", [300, 100_000])
def test_pythons_limits_on_depth_and_digits_hold(size):
    values = "[" * size + "]" * size, "[" * size, "9" * 3 * size, '{"":' * size
    assert_read_as_python_reads("".join(f'{{"x": {x}, "a": "b"}}\n' for x in values).encode())


def test_usual_rows_make_no_python_objects(monkeypatch):
    for name in ("parse_object", "parse_value"):
        monkeypatch.delattr(json_rows, name)
    row = {"id": 7, "a": {"b": 'é\n"😀' * 40, "c": [1.5, None, {"d": True}]}}
    rows = JsonRows(f"{json.dumps(row)}\n{to_json(row)}\r\n".encode(), 2)
    assert rows.field(("a", "b")).strings().to_pylist() == [row["a"]["b"]] * 2
    assert rows.field(("id",)).as_json(None).to_pylist() == ["7", "7"]


@given(st.lists(st.text() | st.text('a"\\/\0\b\x1f\n', min_size=60, max_size=70), max_size=4))
def test_strings_are_spelled_as_the_json_module_spells_them(texts):
    assert quoted(arrow.strings(texts)).to_pylist() == list(map(to_json, texts))


@given(st.lists(st.floats() | st.floats(0, 1e-3) | st.none()))
@example([0.0, -0.0, 1.0, 1e-4, 9.5e-5, 1e-7, 1e10 + 0.5, 1e15, 1e16, 0.25, None])
def test_numbers_are_spelled_as_the_json_module_spells_them(numbers):
    assert json_numbers(pa.array(numbers, pa.float64())).to_pylist() == list(map(to_json, numbers))
