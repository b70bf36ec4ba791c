"""The same examples, however a file arranges them. Any flags that a refusal advises must work."""

import io
import json
import re
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fasttext_app import UserError
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.options import ReadOptions
from tests.io.rows import examples, texts, written

LABELS = ["billing", "question", "delivery"]
PAIRS = [(f"a note on {label} number {n}", label) for label in LABELS for n in range(4)]
PLAIN = [(text, [label]) for text, label in PAIRS]
TEXTS = [text for text, _ in PAIRS]
ROWS = [{"text": text, "label": label} for text, label in PAIRS]
FRAME = pd.DataFrame(ROWS)
GROUPS = {label: [text for text, own in PAIRS if own == label] for label in LABELS}
CSV = FRAME.to_csv(index=False)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def as_advised(path, **options):
    """The examples, after a refusal and then the flags that it and any later ones name."""
    with pytest.raises(UserError):
        examples(path, **options)
    for _ in range(3):
        try:
            return examples(path, **options)
        except UserError as error:
            named = re.search(r'(\w+)="([^"]+)"', str(error))
            options |= getattr(error, "options", None) or {named[1]: named[2]}
    raise AssertionError(f"The advice led nowhere: {options}")


def intents(label, key, item=str):
    return [
        {label: name, key: list(map(item, group)), "responses": ["thank you"]}
        for name, group in GROUPS.items()
    ]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        {"description": "a set", "lang": "en", "authors": [{"name": "Ann"}], "data": ROWS},
        {"nlu": {"common_examples": ROWS, "synonyms": [{"value": "a"}]}},
        GROUPS,
        {label: [{"text": text} for text in group] for label, group in GROUPS.items()},
        intents("intent", "utterances"),
        {"intents": intents("tag", "patterns")},
        {"intents": intents("intent", "text")},
        {"intents": intents("intent", "examples", lambda text: {"text": text})},
        intents("name", "utterances"),
        {label: {"samples": group} for label, group in GROUPS.items()},
        [{"category": label, "items": group} for label, group in GROUPS.items()],
        [{"intention": label, "phrases": group} for label, group in GROUPS.items()],
        [{"page": 1, "data": ROWS[:5]}, {"page": 2, "data": ROWS[5:]}],
        [["text", "label"], *PAIRS],
        FRAME.to_dict("list"),
        {"name": "demo", "texts": TEXTS, "labels": list(FRAME.label)},
        {"version": 1, **GROUPS},
        *(json.loads(FRAME.to_json(orient=it)) for it in ("columns", "index", "split", "table")),
    ],
)
def test_json_documents_need_no_flags(tmp_path, document, indent):
    path = written(tmp_path / "a.json", json.dumps(document, indent=indent))
    assert examples(path) == PLAIN
    assert texts(path) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(PAIRS),
        json.dumps({"train": PAIRS}),
        json.dumps({"val": PAIRS[:2], "train": PAIRS, "test": PAIRS[:3]}),
        json.dumps({"train": ROWS, "test": ROWS[:3]}),
        json.dumps({"rows": [{"id": 1, "row": row} for row in ROWS], "features": [{"a": "b"}]}),
        json.dumps({"train": GROUPS, "test": {"a": ["b c"], "d": ["e f"]}}),
        "".join(json.dumps(pair) + "\n" for pair in PAIRS),
        json.dumps([{"sms": text, "kind": label} for text, label in PAIRS]),
        json.dumps({"sms": TEXTS, "kind": list(FRAME.label)}),
        json.dumps([{"text": text, "subjects": [{"uri": label}]} for text, label in PAIRS]),
        json.dumps([{"parts": [{"text": text}], "label": label} for text, label in PAIRS]),
        json.dumps({"train": PAIRS, "test": PAIRS}),
        json.dumps({"train": ROWS, "test": ROWS}),
    ],
    ids=lambda content: content[:30],
)
def test_the_flags_that_are_advised_for_json_work(tmp_path, content):
    assert as_advised(written(tmp_path / "a.json", content)) == PLAIN


def test_a_path_may_start_at_the_top_of_the_document(tmp_path):
    path = written(tmp_path / "a.json", json.dumps({"data": ROWS}))
    assert examples(path, text_column="data.text", label_column="data.label") == PLAIN


def test_texts_and_labels_in_one_list_stay_in_pairs(tmp_path):
    path = written(tmp_path / "a.json", json.dumps([{"turns": ROWS[:5]}, {"turns": ROWS[5:]}]))
    assert examples(path, text_column="turns.text", label_column="turns.label") == PLAIN


def test_a_table_with_a_list_of_texts_for_each_label_is_not_joined(tmp_path):
    frame = pd.DataFrame(intents("intent", "utterances"))
    path = written(tmp_path / "a.parquet", frame.to_parquet())
    with pytest.raises(UserError, match=r"line 1: each label has one row.*explode"):
        examples(path)
    assert len(examples(path, labels_as_written=True)) == len(LABELS)
    assert examples(written(path, frame.explode("utterances").to_parquet())) == PLAIN


def test_labels_may_have_the_names_of_columns(tmp_path):
    groups = {"question": TEXTS[:6], "topic": TEXTS[6:]}
    found = examples(written(tmp_path / "a.json", json.dumps(groups)))
    assert found == [(text, [label]) for label, group in groups.items() for text in group]


def test_a_list_of_chinese_texts_is_not_taken_for_tokens(tmp_path):
    rows = [{"intent": label, "text": ["我的包裹还没有到", "请帮我退款"]} for label in "ab"]
    assert len(examples(written(tmp_path / "a.json", json.dumps(rows)))) == 4


@pytest.mark.parametrize("label", ["a", 7, ["a", "b"]])
def test_later_blocks_of_json_lines_are_read_as_the_first(tmp_path, monkeypatch, label):
    rows = [{"meta": {"text": text}, "label": label, "id": 1.5} for text in TEXTS * 3]
    rows[20]["label"] = None
    rows[30]["label"] = 8.0
    lines = [json.dumps(row) for row in rows]
    path = written(tmp_path / "a.jsonl", "\n\n".join(lines))
    whole = examples(path, text_column="meta.text")
    monkeypatch.setattr("fasttext_app.io.streams.BATCH_BYTES", 300)
    assert examples(path, text_column="meta.text") == whole and len(whole) == 35
    lines[12] = lines[12].replace("1.5", "nul")
    with pytest.raises(UserError, match="line 13: the line is not valid JSON"):
        examples(written(path, "\n".join(lines)), text_column="meta.text")


def test_a_document_on_one_line_may_be_longer_than_a_text(tmp_path):
    rows = [{"text": "a" * 2**20}] * 18
    assert len(texts(written(tmp_path / "a.json", json.dumps({"data": rows})))) == 18


@pytest.mark.parametrize(
    "row",
    [
        {"text": "a b", "label": "x", "entities": [{"text": "a", "label": "NAME"}]},
        {"content": "a b", "category": "x", "replies": [{"text": "nice"}]},
        {"content": "a b", "category": "x", "entities": [{"text": "a", "label": "NAME"}]},
        {"description": "a b", "category": "x", "links": [{"id": 1}]},
        {"text": ["a", "b"], "label": "x"},
    ],
)
def test_a_file_may_be_one_row(tmp_path, row):
    assert examples(written(tmp_path / "a.json", json.dumps(row))) == [("a b", ["x"])]


def test_a_text_in_sentences_stays_one_text(tmp_path):
    rows = [{"sentences": [text, "Thank you."], "label": label} for text, label in PAIRS]
    path = written(tmp_path / "a.json", json.dumps(rows))
    assert texts(path) == [f"{text} Thank you." for text in TEXTS]
    rows = [{"name": text, "sentences": [text, "Thank you."]} for text in TEXTS]
    assert len(texts(written(path, json.dumps(rows)))) == len(TEXTS)


def test_an_array_of_strings_is_texts(tmp_path):
    assert texts(written(tmp_path / "a.json", json.dumps(TEXTS))) == TEXTS
    assert texts(written(tmp_path / "a.json", json.dumps({"texts": TEXTS}))) == TEXTS


def test_a_path_goes_through_lists(tmp_path):
    subjects = [[{"uri": "a"}, {"uri": "b"}], [], [{"uri": None}, {"uri": "c"}]]
    table = pa.table({"text": ["x", "y", "z"], "subjects": subjects})
    pq.write_table(table, tmp_path / "a.parquet")
    written(tmp_path / "a.json", json.dumps(table.to_pylist()))
    for path in tmp_path.iterdir():
        found = examples(path, label_column="subjects.uri")
        assert found == [("x", ["a", "b"]), ("y", []), ("z", ["c"])]
        with pytest.raises(UserError, match=r'label_column="subjects\.uri"'):
            examples(path, label_column="subjects")


def test_label_studios_file_for_each_annotation(tmp_path):
    for number, (text, label) in enumerate(PAIRS, 10):
        result = [{"from_name": "topic", "value": {"choices": [label]}}]
        annotation = {"result": result, "task": {"id": number, "data": {"text": text}}}
        written(tmp_path / f"{number}.json", json.dumps(annotation))
    assert examples(tmp_path) == PLAIN


def test_a_later_header_may_rearrange_the_columns(tmp_path):
    swapped = FRAME[["label", "text"]].rename(columns=str.title).to_csv(index=False)
    assert examples(written(tmp_path / "a.csv", CSV + swapped + CSV)) == PLAIN * 3
    with pytest.raises(UserError, match=r"line 14: .* is another header"):
        examples(written(tmp_path / "a.csv", CSV + "label,text,id\nx,y,1\n"))


@pytest.mark.parametrize("options", [{}, {"text_column": 1, "label_column": 2}])
@pytest.mark.parametrize("start", [0, 4])
def test_a_first_row_of_data_is_not_lost(tmp_path, options, start):
    path = written(tmp_path / "a.tsv", FRAME[start:].to_csv(sep="\t", index=False, header=False))
    assert as_advised(path, **options) == PLAIN[start:]


@pytest.mark.parametrize("header", ["What did you think of it?,Kind", "0,1"])
def test_positions_work_under_a_real_header(tmp_path, header):
    path = written(tmp_path / "a.csv", CSV.replace("text,label", header))
    assert examples(path, text_column=1, label_column=2) == PLAIN


def test_the_row_names_of_r(tmp_path):
    content = FRAME.to_csv(sep="\t", index_label=False)
    assert examples(written(tmp_path / "a.tsv", content)) == PLAIN
    with pytest.raises(UserError, match="3 cells where 2"):
        examples(written(tmp_path / "a.csv", "text,label\nHi, there,x\nSo, what,y\n"))


def test_columns_of_shares_are_all_offered(tmp_path):
    path = written(tmp_path / "a.csv", "id,text,a,b,c\n7,x,0.5,0,0.5\n8,y,0.2,1,0\n")
    with pytest.raises(UserError, match=r'label_column=\["a", "b", "c"\] '):
        examples(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pyarrow.feather.write_feather(FRAME, path),
        pl.from_pandas(FRAME).write_ipc,
        pl.from_pandas(FRAME).write_ipc_stream,
    ],
)
def test_arrow_files_and_streams(tmp_path, write):
    write(path := tmp_path / "a.arrow")
    assert examples(path) == PLAIN
    with pytest.raises(UserError, match="cut short or damaged"):
        examples(written(path, path.read_bytes()[:-99]))


def workbook(path, header=True, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, header=header)
    return path


def test_sheets_with_the_same_header_are_all_read(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx",
        notes=pd.DataFrame({"who": ["Ann"], "when": ["May"]}),
        May=FRAME[:4],
        June=FRAME[4:8][["label", "text"]],
        July=FRAME[8:].assign(checked="yes"),
        August=FRAME[:0],
    )
    assert examples(path) == PLAIN
    assert examples(path, sheet="june") == PLAIN[4:8]


def test_a_key_to_the_labels_is_not_taken_for_the_data(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx",
        key=pd.DataFrame({"label": LABELS, "description": "what it means"}),
        May=FRAME[:4].assign(by="Ann"),
        June=FRAME[4:].assign(checked="yes"),
    )
    assert examples(path) == PLAIN


def test_sheets_of_training_and_test_data_are_not_mixed(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Train=FRAME, Test=FRAME[:2])
    with pytest.raises(UserError, match=r"'Train', 'Test'.*`sheet`"):
        examples(path)
    assert examples(path, sheet="Train") == PLAIN


def test_sheets_with_no_header_are_not_passed_over(tmp_path):
    path = workbook(tmp_path / "a.xlsx", header=False, May=FRAME[:4], June=FRAME[4:])
    with pytest.raises(UserError, match="'May' has no header, but as many columns as 'June'"):
        examples(path, no_header=True, text_column=1, label_column=2)


@pytest.mark.parametrize("name", ["-", "rows.dat", "rows.txt"])
@pytest.mark.parametrize(
    ("content", "form"),
    [
        (LINES, "jsonl"),
        (json.dumps(ROWS * 9, indent=1), "jsonl"),
        (json.dumps({"data": ROWS}), "jsonl"),
        (CSV, "csv"),
        ("\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n"), "csv"),
        (CSV.replace(",", ", "), "csv"),
        (CSV.replace("text,label", "sms,Ticket type"), "csv"),
        ("Export of March\n" + CSV, "csv"),
        (FRAME.text.to_csv(index=False), "csv"),
        (FRAME.to_csv(sep="\t"), "tsv"),
        (FRAME.to_parquet(), "parquet"),
        (FRAME.text.rename("Text").to_csv(index=False), "csv"),
        (FRAME.text.rename("sms").to_csv(index_label="Unnamed: 0"), "csv"),
        ("id, text\n" + "".join(f"{at}, {text}\n" for at, text in enumerate(TEXTS)), "csv"),
    ],
    ids=range(14),
)
def test_a_table_is_not_taken_for_lines(tmp_path, monkeypatch, name, content, form):
    path = written(tmp_path / name, content)
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(path.read_bytes())))
    )
    with pytest.raises(UserError, match=f'Pass input_format="{form}"'):
        texts(name if name == "-" else path)
    column = "sms" if "sms" in str(content) else "text"
    assert texts(path, input_format=form, text_column=column)[:12] == TEXTS


def test_json_lines_with_a_damaged_row_are_not_taken_for_lines(tmp_path):
    with pytest.raises(UserError, match='Pass input_format="jsonl"'):
        texts(written(tmp_path / "a.txt", '{"text": "cut\n' + LINES))


@pytest.mark.parametrize(
    "lines",
    [
        ["[urgent] my card is lost", "[help]"],
        ["[1]", "[2]"],
        ['{"error": 500} is all that I see', "help"],
        ['{"error": 500}', "what does that mean?"],
        ["question, is it late?", "hello, is it here?", "thanks, bye", "well, no"],
        ["hi,there", "where is it", "a,b,c", "thanks"],
        ["message", "is it late?"],
        ["Paris,France", "New York,USA", "Rome,Italy", "Oslo,Norway"],
        ["text"],
        ["1\tmy card", "2\tit is late", "3\tit is lost", "4\thelp me"],
    ],
)
def test_lines_that_only_look_like_a_table_pass(tmp_path, lines):
    assert texts(written(tmp_path / "a.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nlu.yml", "nlu:\n- intent: a\n"),
        ("a.data", b"SQLite format 3\0\xae"),
        ("a.json", '{"id": "a", "responses": []}'),
    ],
)
def test_a_format_that_is_not_read_gets_the_list_of_those_that_are(tmp_path, name, content):
    with pytest.raises(UserError, match=r"formats that are read are .*CSV"):
        texts(written(tmp_path / name, content))


def test_ngrams_are_read_beside_a_named_text_column(tmp_path):
    path = written(tmp_path / "a.jsonl", '{"text": "a b", "ngrams": ["ab"], "label": "x"}')
    batches = read_examples([path], ReadOptions(text_column="text"))
    assert {batch.text_columns for batch in batches} == {("text", "ngrams")}
    assert (
        texts(path, text_column="text") == texts(path, text_column=["text", "ngrams"]) == ["a b ab"]
    )
    assert texts(path, text_column="text", model_columns=["text"]) == ["a b"]


@pytest.mark.parametrize("header", ["title,body", "title,content"])
def test_a_renamed_text_column_of_the_model_is_refused(tmp_path, header):
    path = written(tmp_path / "a.csv", f"{header}\na,b\n")
    with pytest.raises(UserError, match="no 'subject', but the model was trained on"):
        texts(path, model_columns=["subject", "body"])
    assert texts(path, model_columns=["subject", "body"], text_column=header.split(",")) == ["a b"]


@pytest.mark.parametrize("options", [{}, {"text_column": "text"}, {"model_columns": ["text"]}])
def test_a_text_field_that_most_rows_lack_is_refused(tmp_path, options):
    path = written(tmp_path / "a.jsonl", '{"text": "a"}\n{"body": "b"}\n{"body": "c"}\n')
    with pytest.raises(UserError, match="no 'text' in 2 of its 3 rows, from line 2"):
        texts(path, **options)
    assert [text.strip() for text in texts(path, text_column=["text", "body"])] == ["a", "b", "c"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_a_text_that_is_mostly_null_beside_another_is_refused(tmp_path, name):
    def saved(frame):
        content = {
            "a.jsonl": frame.to_json(orient="records", lines=True),
            "a.csv": frame.to_csv(index=False),
            "a.parquet": frame.to_parquet(),
        }
        return written(tmp_path / name, content[name])

    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["a", None, None], "body": [None, "b", "c"]})
    with pytest.raises(UserError, match="no 'text' in 2 of its 3 rows"):
        texts(saved(frame))
    assert [text.strip() for text in texts(saved(frame), text_column=["text", "body"])] == [*"abc"]
    assert texts(saved(frame), text_column="text") == ["a", "", ""]
    assert texts(saved(frame[["id", "text"]])) == ["a", "", ""]
