import json
from itertools import product

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fasttext_app.io.json_rows import split_lines, typed_columns, value_at, value_span
from fasttext_app.io.jsonl import parse_object
from fasttext_app.io.outputs import json_numbers, json_strings, to_json
from fasttext_app.io.streams import Block
from fasttext_app.native import arrow

FIELDS = [("a",), ("é",), ("a", "b"), ("a", "b", "a")]
TYPES = [pa.large_string(), pa.int64(), pa.bool_(), pa.list_(pa.large_string())]
STRING_PARTS = [*"ab /é😀\x7f", "x" * 61, *(f"\\{letter}" for letter in '"\\/bfnrt')]
STRING_PARTS += [r"\u0000", r"\u00e9", r"\uFFFF", r"\ud83d", r"\uDE00", r"\ud83d\ude00", r"\\ud83d"]
SCALARS = ["0", "-0", "12", "-3.50", "1e2", "1E-07", "2.5e+300", "1e999"]
SCALARS += ["true", "false", "null", "NaN", "Infinity", "-Infinity"]
DEBRIS = [*(bytes([byte]) for byte in b'{}[],:"\\ \t\r\n\v\f\0\x1f-+.0eEuU\x80\xff'), b""]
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


def lines_of(data, first_line=1):
    return split_lines(Block(data, first_line, data.count(b"\n"), awaited=False))


def assert_read_as_python_reads(data, kinds=TYPES):
    """Either the block is declined, or it gives what the `json` module does."""
    block = lines_of(data, first_line=5)
    numbered = {n: line for n, line in enumerate(data.split(b"\n"), 5) if line.strip()}
    assert block.numbers.tolist() == list(numbered)
    assert block.strings().view(pa.large_binary()).to_pylist() == [
        *map(bytes.rstrip, numbered.values())
    ]
    for field, kind in product(FIELDS, kinds):
        if columns := typed_columns(block, {field: kind}):
            cells = [value_at(parse_object(line), field, None) for line in numbered.values()]
            assert repr(columns[field].to_pylist()) == repr(cells)


@settings(max_examples=60)
@given(st.lists(lines | spaces.map(str.encode), max_size=4))
@example([b'{"a": {"b": {"a": "x"}}, "a": {"b": {"a": "y"}}}', b'{"a": {"b": 1}, "a": [{"b": 2}]}'])
@example([b'{"x":', b'{"a": "b"}}{"a": "c"}'])
@example([b'{"a": "b"} {"a": "c"}', b"null"])
def test_valid_rows_match_the_json_module(lines):
    assert_read_as_python_reads(b"".join(line + b"\n" for line in lines))


def test_every_small_change_to_a_row_is_judged_as_the_json_module_judges_it():
    line = (
        r'{"x": [[-10.5e+3, {"\t": null}, []], "é\n", true], "\u00e9": "\ud83d\ude00\n"}'.encode()
    )
    for at in range(len(line) + 1):
        assert_read_as_python_reads(line[:at] + b"\n")
        for debris in DEBRIS:
            for cut in (0, 1):
                assert_read_as_python_reads(
                    line[:at] + debris + line[at + cut :] + b"\n", TYPES[:1]
                )


def test_deep_rows_do_not_crash():
    for value in ("[" * 100_000 + "]" * 100_000, "[" * 100_000, '{"":' * 100_000):
        block = lines_of(f'{{"x": {value}, "a": "b"}}\n'.encode())
        columns = typed_columns(block, {("a",): pa.large_string()})
        assert columns is None or columns["a",].to_pylist() == ["b"]


def test_only_a_rows_own_key_is_barred():
    def is_read(member):
        block = lines_of(f'{{"a": "x"}}\n{{"a": "y", {member}}}\n'.encode())
        return bool(typed_columns(block, {("a",): pa.large_string()}, ["label", "é_label"]))

    for key in ("label", "LaBel", r"\u004cabel", "É_label", r"\u00e9_label"):
        assert not is_read(f'"{key}": null')
    assert is_read('"labels": 1, "labe": "label", "b": {"label": 1}, "c": [{"label": 1}]')


def test_usual_rows_are_not_declined():
    row = {"id": 7, "a": {"b": 'é\n"😀' * 40, "c": [1.5, None, {"d": True}]}}
    block = lines_of(f"{json.dumps(row)}\n\n{to_json(row)}\r\n".encode())
    columns = typed_columns(block, {("a", "b"): pa.large_string(), ("id",): pa.int64()})
    assert [column.to_pylist() for column in columns.values()] == [[row["a"]["b"]] * 2, [7, 7]]


@settings(max_examples=60)
@given(st.lists(st.tuples(strings, st.lists(strings, max_size=3), values), min_size=1, max_size=3))
def test_valid_rows_of_the_right_types_are_not_declined(rows):
    lines = [f'{{"x":{x}, "\\u00e9":{a},"b":[ {" , ".join(b)} ]}}'.encode() for a, b, x in rows]
    lines.append(b'{"b": null}')
    types = {("é",): pa.large_string(), ("b",): pa.list_(pa.large_string())}
    columns = typed_columns(lines_of(b"\n".join([*lines, b""])), types)
    for field, column in columns.items():
        assert column.to_pylist() == [value_at(parse_object(line), field, None) for line in lines]


@settings(max_examples=60)
@given(lines)
def test_a_values_span_spells_that_value(line):
    row = json.loads(line.decode("utf-8-sig"))
    for field in FIELDS:
        expected = row
        for key in field:
            expected = expected.get(key, ()) if isinstance(expected, dict) else ()
        span = value_span(line.decode(), field)
        assert repr(json.loads(line.decode()[span]) if span else ()) == repr(expected)


@given(st.lists(st.text() | st.text('a"\\/\0\b\x1f\n', min_size=60, max_size=70), max_size=4))
def test_strings_are_spelled_as_the_json_module_spells_them(texts):
    assert json_strings(arrow.strings(texts)).to_pylist() == list(map(to_json, texts))


@given(st.lists(st.floats() | st.floats(0, 1e-3) | st.none()))
@example([0.0, -0.0, 1.0, 1e-4, 9.5e-5, 1e-7, 1e10 + 0.5, 1e15, 1e16, 0.25, None])
def test_numbers_are_spelled_as_the_json_module_spells_them(numbers):
    assert json_numbers(pa.array(numbers, pa.float64())).to_pylist() == list(map(to_json, numbers))
