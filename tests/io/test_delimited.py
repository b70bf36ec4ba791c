import csv
import io
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, assume, given, reject, settings
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.io import delimited, streams
from fasttext_app.io.options import ReadOptions
from tests.io.rows import examples, texts, written

ROWS = [("hello, there", ["007"]), ("second", ["NA"]), ("third", ["Sci/Tech news"])]
CLEAN = 'text,label\n"hello, there",007\nsecond,NA\nthird,Sci/Tech news\n'


@pytest.fixture
def read(tmp_path):
    return lambda content, name="in.csv", **how: examples(written(tmp_path / name, content), **how)


def saved(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def read_back(content, usual=",", block=2**20, **how):
    """Every row's cells."""
    with mock.patch.object(streams, "BATCH_BYTES", block):
        table = delimited.read_csv(io.BytesIO(content.encode()), "in", ReadOptions(**how), usual)
        chunks = table.read(list(range(len(table.names))))
        return [list(row) for chunk in chunks for row in zip(*chunk.columns, strict=True)]


def tables(alphabet):
    cell = st.text(alphabet, max_size=6)
    return st.integers(2, 3).flatmap(
        lambda width: st.lists(st.lists(cell, min_size=width, max_size=width), min_size=1)
    )


def header(rows):
    return ["text", "label", "note"][: len(rows[0])]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    rows=tables("a,;|\"'\\\n\t é"),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    block=st.sampled_from([9, 1000]),
)
def test_what_the_csv_module_writes_is_read_back(caplog, rows, delimiter, quoting, ending, block):
    content = saved(
        [header(rows), *rows], delimiter=delimiter, quoting=quoting, lineterminator=ending
    )
    has_quoted_tab = delimiter == "\t" and any("\t" in cell for row in rows for cell in row)
    assert read_back(content, block=block, quote='"' if has_quoted_tab else None) == rows
    assert not caplog.text


@given(lines=st.lists(st.text('a,\t"\\ ', max_size=6)), delimiter=st.sampled_from(",\t"))
def test_whatever_is_valid_has_the_cells_that_csv_gives(lines, delimiter):
    content = "\n".join([f"text{delimiter}label", *lines, ""])
    try:
        rows = list(
            filter(None, csv.reader(io.StringIO(content), delimiter=delimiter, strict=True))
        )
    except csv.Error:
        reject()
    assume(all(len(row) <= 2 for row in rows) and '\\"' not in content)
    quote = '"' if delimiter == "\t" and any("\t" in "".join(row) for row in rows) else None
    assert read_back(content, quote=quote) == [[*row, ""][:2] for row in rows[1:]]


@given(
    rows=tables("a,:\"'\\\n é"),
    dialect=st.sampled_from(
        [
            {"quotechar": "'"},
            {"escapechar": "\\", "doublequote": False},
            {"escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_ALL},
            {"escapechar": "\\", "quoting": csv.QUOTE_NONE},
        ]
    ),
    delimiter=st.sampled_from(",: "),
)
def test_other_dialects_are_read_back(rows, dialect, delimiter):
    quote = "none" if dialect.get("quoting") == csv.QUOTE_NONE else dialect.get("quotechar")
    content = saved([header(rows), *rows], delimiter=delimiter, **dialect)
    how = {"delimiter": delimiter, "quote": quote, "escape": dialect.get("escapechar")}
    assert read_back(content, **how) == rows


@given(rows=tables('a" ,'), block=st.sampled_from([40, 1000]))
def test_an_invalid_tsv_gives_every_line_as_it_stands(rows, block):
    rows = [*rows[:20], ['"a" b', '"a" b', "c"][: len(rows[0])]]
    content = "".join("\t".join(row) + "\n" for row in [header(rows), *rows])
    assert read_back(content, block=block) == read_back(content, quote="none") == rows


def test_a_tsv_that_proves_invalid_only_after_the_lookahead(caplog):
    caplog.set_level("INFO")
    middle, end = "plain\tx\n" * 100, '"a" b\ty\n'
    rows = read_back(f'text\tlabel\n"both"\tx\n{middle}{end}', block=16)
    assert rows == [["both", "x"], *[["plain", "x"]] * 100, ['"a" b', "y"]]
    assert "taking quotes as text" in caplog.text
    joined = f'text\tlabel\n"open\nclose"\tx\n{middle}{end}'
    assert len(read_back(joined, block=16, quote="none")) == 103
    with pytest.raises(UserError, match=r'line 104: a stray quote.*quote="none"'):
        read_back(joined, block=16)


@pytest.mark.parametrize("block", [16, 1000])
@pytest.mark.parametrize("short", [[], ["short"]])
def test_quotes_that_pair_up_hide_no_rows(caplog, block, short):
    lines = ['"open\tx', *["plain\ty"] * 5, *short, 'close"\tx']
    content = "\n".join(["text\tlabel", *lines, ""])
    assert read_back(content, block=block) == [[*line.split("\t"), ""][:2] for line in lines]
    assert """pass quote='"'""" in caplog.text
    assert len(read_back(content, quote='"')) == 1


@pytest.mark.parametrize("short", ['"so short', 'short 5"'])
def test_a_tsv_with_ordinary_quotes_may_have_a_short_row(short):
    rows = read_back(f'id\ttext\tlabel\n1\t"so\tx\n2\t{short}\n3\t"so\ty\n')
    assert rows == [["1", '"so', "x"], ["2", short, ""], ["3", '"so', "y"]]


def test_a_pipe_is_answered_without_looking_ahead():
    def blocks():
        yield streams.Block(b'text\tlabel\n"a ""b"""\tx\n', 1, 2, awaited=True)
        raise AssertionError("It waited for more input.")

    with mock.patch.object(delimited, "read_blocks", return_value=blocks()):
        table = delimited.read_tsv(None, "in", ReadOptions())
    assert next(table.read([0])).columns == [['a "b"']]


@pytest.mark.parametrize(
    "content",
    [
        'text\tlabel\n"Hi,\nlate"\ta\n"cut sh\tb\n',
        'label\ttext\nb\t"a" b\na\t"Hi,\nlate"\n',
        '"text"\t"label"\n"a" b"\t"x"\n',
    ],
)
def test_a_quoted_tsv_with_a_damaged_row_is_refused(read, content):
    with pytest.raises(UserError, match=r'a stray quote.*quote="none"'):
        read(content, "in.tsv")


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize("text", ['say "hi" now', '5"', '5"{} wide', '5"\nwide', '"', '"a"{}"b"'])
def test_backslashes_before_quotes_need_their_flag(text, column, delimiter):
    rows = [["a", "b", "c"], ["x", "", ""], ["x", "y", "z"]]
    rows[1][column] = text = text.format(delimiter)
    escaped = '"' + text.replace('"', '\\"') + '"'
    content = "".join(delimiter.join(escaped if c == text else c for c in r) + "\n" for r in rows)
    with pytest.raises(UserError, match=r'line 2: .*escape="\\\\"'):
        read_back(content, delimiter)
    assert read_back(content, delimiter, escape="\\") == rows[1:]


def test_a_file_that_spark_wrote():
    path = Path(__file__).with_name("spark_backslash.csv")
    with pytest.raises(UserError, match=r'escape="\\\\"'):
        texts(path)
    expected = ['a "b" c', '5", wide', r"C:\dir", "ends\\", "a, C:\\dir\\", r"\"", "two\nlines"]
    assert texts(path, escape="\\") == expected


def test_flags_as_they_are_typed(read):
    for tab in ("tab", r"\t", "\t"):
        assert read("text\tlabel\na, b\tx\n", delimiter=tab) == [("a, b", ["x"])]
    assert read('text,label\n"a ""b""",x\n', escape='"') == [('a "b"', ["x"])]
    assert read('text,label\n"a,x\n', quote="none") == [('"a', ["x"])]
    content = "x;'a, b; c'\ny;'it''s, d'\n"
    assert read_back(content, delimiter=";", quote="'", no_header=True) == [
        ["x", "a, b; c"],
        ["y", "it's, d"],
    ]


@pytest.mark.parametrize(
    "how",
    [
        {"delimiter": "::"},
        {"delimiter": '"'},
        {"quote": ""},
        {"escape": "\n"},
        {"delimiter": "/", "escape": "/"},
    ],
)
def test_an_impossible_dialect_is_refused(how):
    with pytest.raises(UserError, match=f"`{next(iter(how))}` must"):
        ReadOptions(**how)


def test_columns_with_no_name_may_be_in_use():
    assert read_back("kind,sms,,\na,b,,\nc,d,e,\n") == [["a", "b", ""], ["c", "d", "e"]]
    assert read_back("kind,sms,,\na,b,,\nc,d,e,\n", block=11) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("delimiter", ",\t")
def test_with_no_header_the_first_cell_may_hold_anything(delimiter):
    for rows in ([["a\nb", "x"], ["c", "y"]], [["a; b, c", "x"], ["d; e, f", "y"]]):
        content = saved(rows, delimiter=delimiter)
        assert read_back(content, delimiter, no_header=True) == rows


@pytest.mark.parametrize("line", ["__label__a hi, text", '"__label__a b, c"', "hi __label__a"])
def test_fasttext_lines_under_a_tables_name(tmp_path, line):
    for reader in (examples, texts):
        with pytest.raises(UserError, match='input_format="fasttext"'):
            reader(written(tmp_path / "in.csv", f"\n{line}\n__label__b more\n"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("text,label", " Text , LABEL").rstrip(),
        CLEAN.replace("text,label", "sentence,Category"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        "\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
        "Reviews,\n" + CLEAN + "\ufefftext,label\n",
        "Export of March, all teams\n\n" + CLEAN,
        "sep=;\ntext;label\nhello, there;007\nsecond;NA\nthird;Sci/Tech\u00a0news\n",
        'label, text\n007, "hello, there"\nNA ,second\nlabel, text\nSci/Tech news,third\n',
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == ROWS


def test_a_tsv_may_use_quotes_as_ordinary_characters(read):
    lines = [
        '"open',
        "plain",
        'close"',
        '"both"',
        '"a" b',
        '5" nail',
        '"never closed',
        "last",
        '"',
        'x"',
    ]
    expected = [(line, ["x"]) for line in lines]
    assert read("text\tlabel\n" + "".join(f"{line}\tx\n" for line in lines), "in.tsv") == expected
    assert read("label\ttext\n" + "".join(f"x\t{line}\n" for line in lines), "in.tsv") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\nok,a\n"open,b\nmore,a\n', "line 3: a stray quote opens"),
        ('text,label\n"open,b\nmore,a\n"quoted",a\n', "line 2: a stray quote opens"),
        ('text,label\n"two\nlines",a\none, two,b\n', "line 4: the row has 3 cells where 2"),
        ("x,y\n1,2\n", "columns are 1 'x', 2 'y'. Pass text_column=.*no_header=True"),
        ("text,y\n1,2\n", "Pass label_column="),
        ("text,class,topic\n1,2,3\n", "could have its label in 'class' or 'topic'"),
        ("text,text,label\n1,2,3\n", "could have its text in"),
        ("text,label\n", "in.csv is empty"),
        (b"text,label\ncaf\xe9,a\n", "line 2: byte 0xE9 is not UTF-8.*`encoding`"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "noted"),
    [
        ('text,label\nok,a\n"open,b\nmore,a\n5",a\n', False),
        ('label\ttext\nok\ta\nb\t"open\n\ta\t5"\n', True),
        ('id,text,label\n1,ok,a\n2,"Late.\nThanks,\nSam",b\n', False),
        ('id\ttext\tlabel\n1\tok\ta\n2\t"Hi,\nlate"\tb\n', False),
    ],
)
def test_only_in_a_tsv_do_valid_quotes_that_could_be_stray_get_a_notice(caplog, content, noted):
    caplog.set_level("INFO")
    assert len(read_back(content)) == 2
    assert [record.levelname for record in caplog.records] == ["INFO"] * noted
    assert ("line 3: quotes make" in caplog.text) == ('quote="none"' in caplog.text) == noted


@pytest.mark.parametrize("delimiter", ",;")
def test_a_header_is_found_by_the_models_columns(delimiter):
    content = "Export of March\nid,Subject line,sms\n1,late,message\n".replace(",", delimiter)
    rows = read_back(content, model_columns=["subject_line", "sms"])
    assert rows == [["1", "late", "message"]]


def test_a_models_columns_do_not_hide_the_usual_header():
    for columns in (["sms"], ["1"]):
        assert read_back("Export\nid,text\n1,late\n", model_columns=columns) == [["1", "late"]]


def test_quoted_files_with_byte_order_marks_may_be_joined():
    assert read_back('\ufeff"text","label"\n"a","x"\n' * 2) == [["a", "x"]] * 2


def test_a_row_of_data_is_not_taken_for_the_header(read):
    content = "title,type,area\nhello,bug,ui\nhow to,question,language\n"
    assert len(read(content, text_column=1, label_column=2)) == 2


def test_with_no_header_a_comma_in_prose_is_no_separator(read, tmp_path):
    assert read("a, b;x\nc, d;y\n", no_header=True, text_column=1, label_column=2)[0] == (
        "a, b",
        ["x"],
    )
    assert texts(written(tmp_path / "a.tsv", "a, b\nc\n"), no_header=True) == ["a, b", "c"]


def test_columns_by_position_and_several_labels(read):
    how = {"no_header": True, "text_column": [3, "2"], "label_column": 1, "label_separator": "|"}
    assert read("a| b,one,two\nc,three,four\n", **how) == [
        ("two one", ["a", "b"]),
        ("four three", ["c"]),
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(read, encoding):
    assert read("text,label\ncafé,€\n".encode(encoding), encoding=encoding) == [("café", ["€"])]


def test_prediction_gives_every_row_its_row(tmp_path):
    assert texts(written(tmp_path / "a.csv", "id,text\n1,a\n2,\n,\n3,b\n")) == ["a", "", "", "b"]
    assert texts(written(tmp_path / "b.csv", "text\na, b\n\nc\n")) == ["a, b", "", "c"]
