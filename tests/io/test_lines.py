import io
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import UserError
from fasttext_app.io import streams
from fasttext_app.io.batch import MAX_TEXT_BYTES
from fasttext_app.io.examples import labelled
from fasttext_app.io.lines import read_lines

words = st.sampled_from(
    ["a", "é猫", "long" * 9, "x__label__y", "__label_", "__label__p", "__label__q/é"]
)


def batches_of(content, with_labels=True):
    return read_lines(streams.read_blocks(io.BytesIO(content), "in.txt"), "in.txt", with_labels)


def rows_of(batches):
    return [
        (line, labels, text.split())
        for batch in batches
        for line, labels, text in zip(
            batch.lines.tolist(), batch.labels.to_pylist(), batch.texts.to_pylist(), strict=True
        )
    ]


@given(
    lines=st.lists(st.lists(words, max_size=4), max_size=6),
    space=st.sampled_from([" ", "\t", "  ", "\u00a0", "\u3000"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    mark=st.sampled_from(["", "\ufeff"]),
    last_ends=st.booleans(),
    block=st.sampled_from([1, 7, 1000]),
)
def test_any_way_of_saving_gives_the_same_rows(lines, space, ending, mark, last_ends, block):
    lines = [*lines, ["end"]]
    content = mark + ending.join(space.join(line) for line in lines) + ending * last_ends
    expected = [
        (
            number,
            [word[9:] for word in line if word.startswith("__label__")],
            [word for word in line if not word.startswith("__label__")],
        )
        for number, line in enumerate(lines, 1)
    ]
    with mock.patch.object(streams, "BATCH_BYTES", block):
        assert rows_of(batches_of(content.encode())) == expected


def test_carriage_returns_with_one_last_line_feed():
    assert rows_of(batches_of(b"a\rb\rc\r\n")) == [(1, [], ["a"]), (2, [], ["b"]), (3, [], ["c"])]


def test_mixed_line_ends_do_not_join_examples():
    content = b"__label__a x\n__label__b y\r__label__c z\n"
    assert rows_of(batches_of(content)) == [(1, ["a"], ["x"]), (2, ["b"], ["y"]), (3, ["c"], ["z"])]


def test_a_stray_carriage_return_does_not_add_a_row():
    assert rows_of(batches_of(b"a\rb\nc\rd")) == [(1, [], ["a", "b"]), (2, [], ["c", "d"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"__label__a ok\n" * 50_000 + b"caf\xe9\n", "in.txt, line 50001: byte 0xE9 is not UTF-8"),
        ("__label__a ok".encode("utf-16"), "line 1: byte 0xFF is not UTF-8"),
        (b"__label__a ok\n__label__ b text", "line 2: __label__ has no name"),
        (b"__label__a,__label__b text", "line 1: two labels are run together"),
        (b"__label__a ok\n" + b"x" * (MAX_TEXT_BYTES + 1), "line 2: the text is over the limit"),
        (b"", "in.txt is empty"),
        (b"\n \n", "in.txt is empty"),
        (b"just text\n", "in.txt has no labelled text"),
        (b"__label__a,text\n", "in.txt has labels but no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(content, message):
    with pytest.raises(UserError, match=message):
        list(labelled(batches_of(content)))


def test_skipped_lines_are_counted(caplog):
    content = b"a title\n__label__a text\n\n__label__b \nmore\n" + b"__label__a text\n" * 20
    rows = rows_of(labelled(batches_of(content)))
    assert rows == [(line, ["a"], ["text"]) for line in (2, *range(6, 26))]
    assert "skipped 2 lines with no label, starting at line 1" in caplog.text
    assert "skipped 1 line with no text, starting at line 4" in caplog.text
    assert "skipped 1 line with no label and no text, starting at line 3" in caplog.text


@pytest.mark.parametrize(
    ("second", "message", "spoils_text"),
    [
        ('"__label__a late, again"', "a quote is joined", True),
        ('"__label__a __label__b late, again"', "a quote is joined", True),
        ('"__label__a"\t"late"', "a quote is joined", True),
        ("'__label__a late'", "a quote is joined", True),
        ('"late, again __label__a"', "a quote is joined", False),
        ("__label__a,so late\n__label__a,too late", "the text is joined", True),
        ("__label__a, __label__b late", "a label ends in punctuation", False),
        ("__label__a; late", "a label ends in punctuation", False),
        ("late __label__a,,", "a label ends in punctuation", False),
        ("late;__label__a", "the label is joined", False),
        ("\x1b[31m__label__a late\x1b[0m", "the label is joined", False),
    ],
)
def test_what_a_csv_writer_leaves_is_shown(second, message, spoils_text):
    content, line = f"__label__a fine\n{second}\n".encode(), second.split("\n")[0]
    for with_labels in {True, not spoils_text}:
        with pytest.raises(UserError, match=f"line 2: {message}.*{re.escape(repr(line))}"):
            list(batches_of(content, with_labels))
    if not spoils_text:
        assert len(rows_of(batches_of(content, with_labels=False))) == 2


@pytest.mark.parametrize("delimiter", ",;\uff0c")
@pytest.mark.parametrize("with_labels", [True, False])
def test_a_delimiter_after_every_label_is_refused(delimiter, with_labels):
    content = "__label__a,I paid\n__label__b,my box\n__label__a,why so\n".replace(",", delimiter)
    with pytest.raises(UserError, match="line 1: the text is joined"):
        list(batches_of(content.encode(), with_labels))


@pytest.mark.parametrize(
    "names",
    [
        ["Paris,France", "Lyon,France"],
        ["1,000", "1,500", "small", "large"],
        ["Food", "Food,_hot", "Food,_cold"],
        ["books|art", "books|law"],
        [",", ";", '12"', "c++"],
    ],
)
def test_punctuation_may_be_part_of_a_label(names):
    content = "".join(f'__label__{name} , says "__label__x"\n' for name in names)
    assert [labels for _, labels, _ in rows_of(batches_of(content.encode()))] == [
        [n] for n in names
    ]
