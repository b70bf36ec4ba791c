"""Labels that look misread are refused, each advised keyword works, and ordinary labels pass."""

import ast
import csv
import re
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.io.examples import labelled
from fasttext_app.io.memory import read_memory
from fasttext_app.tasks.regression import REGRESSION
from tests.helpers import shared
from tests.io.rows import examples, written

TEXTS = ["red apple", "blue sky"] * 10
LISTS = [["a"], ["b"], ["c"], ["a", "b"], ["b", "c"], ["a", "b", "c"]]
LONG_MARKS = [", ", "; ", " | ", " / ", " & ", "||", "::"]


def table(folder, labels, name="a.csv"):
    with (folder / name).open("w", newline="", encoding="utf-8") as file:
        rows = [(f"text {at}", label) for at, label in enumerate(labels)]
        csv.writer(file).writerows([("text", "label"), *rows])
    return folder / name


def labels_of(path, **options):
    return [labels for _, labels in examples(path, **options)]


def refusal(path, **options):
    with pytest.raises(UserError) as caught:
        examples(path, **options)
    return str(caught.value)


def advised(message, keyword):
    """The value that the message gives the keyword, as Python would read it."""
    return ast.literal_eval(re.search(rf'{keyword}=("[^"]+")', message)[1])


@pytest.mark.parametrize("mark", [*",;|#/+&:@~^\\ \n\t\uff0c\u3001\u060c", *LONG_MARKS])
def test_joined_labels_are_refused_with_the_separator_that_splits_them(tmp_path, mark):
    path = table(tmp_path, map(mark.join, LISTS))
    message = refusal(path)
    assert f"{mark.join('ab')!r} for 'text 3'" in message and "a.csv, line " in message
    assert labels_of(path, label_separator=advised(message, "label_separator")) == LISTS
    assert labels_of(path, labels_as_written=True)[3] == [mark.join("ab")]


@pytest.mark.parametrize("form", ["[{}]", "{{{}}}", "({})"])
def test_bare_lists_are_refused_with_the_separator_that_splits_them(tmp_path, form):
    path = table(tmp_path, [form.format(",".join(each)) for each in LISTS])
    assert labels_of(path, label_separator=advised(refusal(path), "label_separator")) == LISTS


@pytest.mark.parametrize("cells", [["1,0,0", "0,1,1"], ["1 0 0", "0 1 1"], ["1;0;0", "0;1;1"]])
def test_joined_vectors_are_refused_with_the_separator_that_reads_them(tmp_path, cells):
    path = table(tmp_path, cells)
    separator = advised(refusal(path), "label_separator")
    assert labels_of(path, label_separator=separator) == [["0"], ["1", "2"]]


@pytest.mark.parametrize("separator", [None, ","])
def test_tuples_of_0_and_1_are_vectors(tmp_path, separator):
    path = table(tmp_path, ["(1, 0, 0)", "(0, 1, 1)"])
    assert labels_of(path, label_separator=separator) == [["0"], ["1", "2"]]


def test_joined_labels_in_lines_folders_and_a_file_of_labels(tmp_path):
    lines = written(tmp_path / "a.txt", "__label__a t\n__label__b t\n__label__a|b t\n")
    assert "Start each label with __label__" in refusal(lines)
    texts = written(tmp_path / "texts.txt", "t\nt\nt\n")
    labels = written(tmp_path / "labels.txt", "a\nb\na|b\n")
    for name in ("a", "b", "a+b"):
        written(tmp_path / "d" / name / "1.csv", "text\nt\n")
    for path, options in ((texts, {"labels_file": labels}), (tmp_path / "d", {})):
        separator = advised(refusal(path, **options), "label_separator")
        found = labels_of(path, label_separator=separator, **options)
        assert sorted(found) == [["a"], ["a", "b"], ["b"]]


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (["spam", "Spam", "ham"], "'spam' and 'Spam' differ only"),
        (["spam", "spam.", "\uff53pam"], "'spam' and 'spam.' and '\uff53pam'"),
        (["card_arrival", "card arrival"], "differ only"),
        (["spam", "spam\u200b"], "differ only"),
        (["spam", "'spam'"], "differ only"),
        ([*"abcdefgh", "a; h"], 'label_separator=";"'),
        (["a|b", "b|c"], 'label_separator="|"'),
        (["a", "a,b"], 'label_separator=","'),
        (["a", "a, urgent", "b", "b, urgent"], 'label_separator=","'),
        (["0", "1.0", "0.25", "0.5", "-0.75", "0.125", "1.5e-05"], 'loss="regression"'),
        ([f"0,{digit}" for digit in range(10)], 'loss="regression"'),
        ([f"id{number}" for number in range(200)], "200 for 200 rows"),
        (["a:0.9", "a:0.75", "b:1.0"], "end in weights"),
        (["a (0.9)", "b (0.8)"], "end in weights"),
        (["250", "250.0", "250.01"], "'250' and '250.0' look like codes"),
        ([*"abcdefgh", "a h"], 'label_separator=" "'),
        ([*map(" ".join, combinations("abcde", 2))], 'label_separator=" "'),
        (["0", "0.2", "0.4", "1"], 'loss="regression"'),
        (["5%", "12%", "40%", "41%", "99%"], "remove the % signs"),
        (["3,5", "2,5", "3,25", "2,25"], "decimal comma"),
        (["a|0.9", "b|0.8"], "end in weights"),
        (["a (90%)", "b (85%)"], "end in weights"),
        (["pos", "neg", "unsup"], 'skip_label="unsup"'),
        (["-1", "-1"], "Every label is -1"),
    ],
)
def test_labels_that_look_misread_are_refused_unless_as_written(tmp_path, labels, problem):
    path = table(tmp_path, labels)
    message = refusal(path)
    assert problem in message and re.search(r"a\.csv, line \d+: .* for 'text \d+'", message)
    assert labels_of(path, labels_as_written=True) == [[label] for label in labels]
    assert len(examples(path, model_labels=frozenset(labels))) == len(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["C#", "F#", "C", "C++", "#news", "issue #4", ".NET", "NET"],
        ["nuts", "seeds", "nuts, nut products and seeds", "Arts, music"],
        ["card arrival", "card linking", "lost card", "card"],
        ["very good", "good", "bad", "very bad", "not spam", "spam"],
        ["Paris, France", "Lyon, France", "Rome, Italy"],
        ["books", "books|art", "books|law", "music|pop"],
        ["Women|Shoes", "Men|Shoes", "Women|Bags", "Men|Bags"],
        ["Engineer, Software", "Engineer, Civil", "Manager, Software", "Manager, Sales"],
        ["Science", "Fiction", "Science Fiction", "History", "Poetry"],
        ["C", "C++", "C/C++", "Java", "Python"],
        ["01.11", "01.12", "10.71", "47.11", "62.01"],
        ["1.1", "1.2", "1.10", "2.1", "2.2"],
        ["Sci/Tech", "Sports", "FOOD#PRICES", "FOOD#QUALITY", "DRINKS#PRICES"],
        ["(0, 10)", "(10, 20)", "(20, 30)"],
        ["(0, 10]", "(10, 20]", "1-2", "12"],
        ["1", "2", "3", "4", "5", "1.0"],
        ["-1", "0", "0.5", "1"],
        ["NA", "IN", "None", "N/A", "007"],
        ["none", "racism", "sexism"],
        ["None", "Low", "High"],
        ["TRUE", "True", "false", "caf\u00e9", "cafe\u0301"],
        [f"product {number // 2}" for number in range(4000)],
    ],
    ids=lambda labels: labels[0],
)
def test_ordinary_labels_pass(tmp_path, caplog, labels):
    assert labels_of(table(tmp_path, labels)) == [[label] for label in labels]
    assert not caplog.messages


@pytest.mark.parametrize("column", ["hazard", "hazard-category", "product", "product-category"])
def test_the_labels_of_food_recalls_pass(column):
    assert len(examples(shared("food/train.csv.xz"), label_column=column)) == 997


@given(st.lists(st.text("ab0.,;| #()[]'\n-", min_size=1, max_size=6), min_size=1, max_size=8))
def test_any_labels_are_read_or_refused(labels):
    try:
        rows = sum(map(len, labelled(read_memory(["t"] * len(labels), labels))))
    except UserError as error:
        assert re.search(r"\w=True|`\w+`", str(error))
    else:
        assert rows == sum(bool(label.strip()) for label in labels)


@pytest.mark.parametrize(
    ("missing", "others"),
    [("NaN", "ab"), ("null", "ab"), ("#N/A", "ab"), ("NA", "01"), ("None", "ab")],
)
def test_a_missing_value_is_refused_with_the_keywords_that_settle_it(tmp_path, missing, others):
    path = table(tmp_path, [*others, missing])
    message, rest = refusal(path), [[name] for name in others]
    assert labels_of(path, skip_label=advised(message, "skip_label")) == rest
    assert labels_of(path, none_label=advised(message, "none_label")) == [*rest, []]


def test_ranges_are_refused_with_the_flag_that_keeps_them_whole(tmp_path):
    path = table(tmp_path, ["[0, 10]", "[10, 20]"])
    separator = advised(refusal(path), "label_separator")
    assert labels_of(path, label_separator=separator) == [["[0, 10]"], ["[10, 20]"]]
    assert labels_of(table(tmp_path, ["[3, 7]", "[5, 7]"])) == [["3", "7"], ["5", "7"]]


def test_fractions_train_as_a_regression(tmp_path):
    path = table(tmp_path, [number / 8 for number in range(20)])
    assert 'loss="regression"' in refusal(path)
    assert len(examples(path, task=REGRESSION)) == 20


@pytest.mark.parametrize("line", ["__label__a 0.9 __label__b 0.1 late", "late __label__a 1.0"])
def test_weights_in_lines_are_refused(tmp_path, line):
    path = written(tmp_path / "a.txt", f"{line}\n" * 4)
    assert "seem to be weights" in refusal(path)
    assert len(examples(path, labels_as_written=True)) == 4


def test_a_label_that_goes_on_to_a_tab_is_refused_and_a_title_is_not(tmp_path):
    lines = "__label__order billing\tpaid twice\n__label__account\tlocked out\n" * 2
    assert "line 1: 'order' for 'billing\\tpaid twice'" in refusal(written(tmp_path / "a", lines))
    path = written(tmp_path / "a", "label\ttext\n" + lines)
    assert labels_of(path, input_format="tsv")[:2] == [["order billing"], ["account"]]
    titled = "".join(f"__label__a title {number}\tbody\n" for number in range(9))
    assert len(examples(written(tmp_path / "a", titled))) == 9


@pytest.mark.parametrize("options", [{}, {"skip_empty": True}, {"empty_means_none": True}])
def test_a_quoted_text_over_several_lines_is_refused(tmp_path, options):
    lines = "__label__b one line\n" * 50 + '__label__a "Hello,\nI paid twice"\n'
    assert "line 51" in refusal(written(tmp_path / "a.txt", lines), **options)


def test_a_list_may_repeat_a_label(tmp_path):
    assert labels_of(table(tmp_path, ["['a', 'a']", "['b']"])) == [["a", "a"], ["b"]]


def test_another_prefix_is_named(tmp_path):
    path = written(tmp_path / "a.txt", "__labelA__billing __labelB__low paid twice\n")
    assert "start with __labelA__" in refusal(path)


def test_columns_of_names_are_one_list_of_labels(tmp_path):
    both = {"label_column": ["one", "two"]}
    path = written(tmp_path / "a.csv", "text,one,two\nt,a,NONE\nt,a,b\nt,,b\nt,NONE,NONE\n")
    none = advised(refusal(path, **both), "none_label")
    assert labels_of(path, none_label=none, **both) == [["a"], ["a", "b"], ["b"], []]
    votes = written(tmp_path / "a.csv", "text,one,two\nt,good,good\nt,good,bad\n")
    assert "only one with `label_column`" in refusal(votes, **both)
    stars = written(tmp_path / "a.csv", "text,one,two\nt,5,3\n")
    assert "must be 0 or 1" in refusal(stars, **both)


def test_every_way_of_reading_labels_is_checked(tmp_path):
    good, bad = ["a", "b"] * 10, ["a", "b"] * 9 + ["A", "b"]
    model = fasttext_app.train(TEXTS, good, calibrate=False)
    calls = [
        lambda **flags: fasttext_app.train(TEXTS, bad, calibrate=False, **flags),
        lambda **flags: fasttext_app.train(
            TEXTS, good, valid=(["red", "sky"], ["A", "b"]), **flags
        ),
        lambda **flags: fasttext_app.prepare(TEXTS, bad, out=tmp_path / "out", **flags),
        lambda **flags: model.evaluate(["red apple", "sky"], ["A", "b"], **flags),
    ]
    for call in calls:
        with pytest.raises(UserError, match="'a' and 'A' differ only in case"):
            call()
        call(labels_as_written=True)


def test_validation_labels_that_training_had_are_not_doubted():
    labels = [f"product {number}" for number in range(60)]
    valid = [f"another {label}" for label in labels], labels
    model = fasttext_app.train(labels * 2, labels * 2, valid=valid, epochs=1, calibrate=False)
    assert len(model.labels) == 60


def test_check_reports_a_doubt_and_goes_on(caplog):
    fasttext_app.check([*TEXTS, "a", "b", "c", "d"], ["a", "A"] * 10 + [None] * 4)
    assert "differ only in case" in caplog.text and "blank for 4 of 24" in caplog.text
