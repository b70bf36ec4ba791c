import csv
import io
import json

from hypothesis import given
from hypothesis import strategies as st

from fasttext_app import Ragged
from fasttext_app.sources.outputs import Formatter

PREDICTIONS = Ragged.from_lists([[1, 0], [], [0]], weights=[[0.75, 0.25], [], [1]])


def text_of(labels, form):
    return bytes(Formatter(labels, form).lines(PREDICTIONS)).decode()


def test_tsv_has_pairs_and_an_empty_row_for_no_labels():
    assert text_of(["a", "b"], "tsv") == "b\t0.75\ta\t0.25\n\na\t1\n"


@given(st.text(min_size=1))
def test_any_label_survives_json_lines(label):
    assert [json.loads(line) for line in text_of([label, "b"], "jsonl").split("\n")[:-1]] == [
        {"labels": ["b", label], "probabilities": [0.75, 0.25]},
        {"labels": [], "probabilities": []},
        {"labels": [label], "probabilities": [1]},
    ]


def test_a_label_stays_one_cell_of_text():
    def first_row(*labels):
        return next(csv.reader(io.StringIO(text_of(labels, "tsv")), delimiter="\t"))[::2]

    assert first_row("=SUM(A1)", "-1") == ["-1", "'=SUM(A1)"]
    assert first_row('a\t"b"', "@x") == ["'@x", 'a\t"b"']
