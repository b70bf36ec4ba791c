"""Files of texts to label: what is written is read back, however it was filled in."""

import csv
import json
import logging

import numpy as np
import pytest

from fasttext_app import UserError
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.questions import cell_of, write_rows

NAMES = ["text", "model_guess", "label"]


def written(path, texts, answers, **others):
    rows = [
        {"text": text, "label": cell_of(answer), **others}
        for text, answer in zip(texts, answers, strict=True)
    ]
    with path.open("wb") as file:
        write_rows(rows, [*NAMES, *others], path.suffix[1:], file)
    return path


def read(*paths):
    batches = list(read_examples(paths))
    texts = [text for batch in batches for text in batch.texts.to_pylist()]
    return texts, [tuple(own) for batch in batches for own in batch.labels.to_pylist()]


@pytest.mark.parametrize("form", ["csv", "tsv", "jsonl", "parquet"])
def test_texts_and_labels_come_back_exactly(tmp_path, form):
    random = np.random.default_rng(0)
    pieces = [*"'=+-@\t\r\n\",; \\5é\u2028\x00", "\r\n", "__label__a", "text", "label"]
    texts = ["".join(random.choice(pieces, random.integers(5))) + "x" for _ in range(400)]
    texts += ["-5", "'-5", " padded ", "NaN"]
    choices = [("a",), (), ("a", "b, c"), ("[x]",), ("=d",), ("'=e",), ("None",), ("[]",)]
    answers = [choices[number % len(choices)] for number in range(len(texts))]
    path = written(tmp_path / f"labels.{form}", texts, answers, chosen_by="model")
    assert read(path) == (texts, answers)


def test_no_cell_is_a_formula_and_none_is_an_empty_list(tmp_path):
    path = written(tmp_path / "next.csv", ["=1+1", "@me"], [("-a",), ()])
    with path.open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "", "'-a"], ["'@me", "", "[]"]]


def test_unanswered_rows_are_skipped_without_a_warning(tmp_path, caplog):
    begun = written(tmp_path / "1.csv", list("abcde"), [("x",), None, None, ("y",), None])
    untouched = written(tmp_path / "2.csv", ["f"], [None])
    with caplog.at_level(logging.WARNING):
        assert read(begun, untouched) == (["a", "d"], [("x",), ("y",)])
    assert not caplog.records
    with pytest.raises(UserError, match="Fill in its column"):
        read(untouched)


def test_a_varied_first_round_may_give_each_row_a_label_of_its_own(tmp_path):
    names = [f"topic{chr(97 + number // 26)}{chr(97 + number % 26)}" for number in range(60)]
    assert len(read(written(tmp_path / "next.csv", names, [(name,) for name in names]))[0]) == 60


def test_labels_typed_by_hand_are_still_checked(tmp_path):
    path = written(tmp_path / "next.csv", list("abc"), [("Billing",), ("billing",), ("late",)])
    with pytest.raises(UserError, match="differ only in case"):
        read(path)


@pytest.mark.parametrize("question", ["choice", "label"])
@pytest.mark.parametrize("form", ["json", "json-min", "csv"])
def test_label_studios_exports_of_it_are_read(tmp_path, form, question):
    answers = {"a": "x", "b": None, "c": None, "d": "y"}
    rows = []
    for number, (text, answer) in enumerate(answers.items()):
        data = {"text": text, "model_guess": "wrong", "label": ""}
        if form == "json":
            result = [{"from_name": question, "value": {"choices": [answer]}}]
            rows.append(
                {"id": number, "data": data, "annotations": [{"result": result}] * bool(answer)}
            )
        else:
            given = {question: answer} if answer else {}
            rows.append(
                data | {"id": number} | given | {"annotator": 1, "annotation_id": 1, "lead_time": 1}
            )
    path = tmp_path / f"export.{form.removesuffix('-min')}"
    with path.open("w", newline="") as file:
        if form == "csv":
            writer = csv.DictWriter(file, sorted(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        else:
            json.dump(rows, file)
    assert read(path) == (["a", "d"], [("x",), ("y",)])
