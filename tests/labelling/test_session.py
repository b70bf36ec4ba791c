"""The page's server, without a browser."""

import csv
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import fasttext_app
from fasttext_app import UserError
from fasttext_app.io.memory import read_memory
from fasttext_app.labelling.answer_file import AnswerFile
from fasttext_app.labelling.loop import Loop
from fasttext_app.labelling.rows import without_ours
from fasttext_app.labelling.session import Session
from fasttext_app.serving.label.app import create_app
from fasttext_app.storage.permissions import EVERYONE


@pytest.fixture
def start(truth):
    with ExitStack() as stack:

        def started(name="labels.csv", texts=truth, **options):
            file = AnswerFile(Path(name), EVERYONE)
            loop = Loop(read_memory(list(texts)), asked=[*map(without_ours, file.items)], **options)
            return stack.enter_context(Session(loop, file))

        yield started


def answer(session, labels, tab="one"):
    """Answer the tab's question, and give its text."""
    question = session.state(tab)["question"]
    given = labels(question["text"]) if callable(labels) else labels
    session.answer(tab, int(question["id"], 16), given)
    return question["text"]


def saved():
    with Path("labels.csv").open(newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", ["labels.csv", "labels.tsv", "labels.jsonl"])
def test_another_run_carries_on_and_the_file_trains(start, name):
    texts = ["=1+1", "'@x", 'a "b",\r\nc', " late\tparcel ", "crash", "refund"]
    answers = [["a"], ["b", "=c"], [], None, ["[d]"], ["A "]]
    first = start(name, texts)
    asked = [answer(first, labels) for labels in answers[:3]]
    second = start(name, texts)
    asked += [answer(second, labels) for labels in answers[3:]]
    assert sorted(asked) == sorted(texts)

    state = start(name, texts).state("one")
    assert state["question"] is None
    assert (state["answered"], state["none"], state["skipped"]) == (5, 1, 1)
    assert [item.text for item in AnswerFile(Path(name), EVERYONE).items] == asked
    assert sorted(fasttext_app.train(name).labels) == ["=c", "[d]", "a", "b"]


def test_each_tab_has_its_own_question_and_undoes_its_own_answers(start):
    session = start()
    assert session.state("one")["question"] != session.state("two")["question"]
    one, two = answer(session, ["a"], "one"), answer(session, ["b"], "two")
    assert session.undo("one")["question"]["text"] == one
    assert session.undo("one")["last"] is None and saved() == [(two, "b")]
    session.undo("two")
    assert saved() == [] and answer(start(), ["c"]) == saved()[0][0]


def test_a_late_answer_corrects_a_row_and_a_late_skip_does_not(start):
    session = start()
    question = session.state("one")["question"]
    for labels in (["a"], ["b"], None):
        session.answer("one", int(question["id"], 16), labels)
    assert saved() == [(question["text"], "b")]


def test_another_programs_changes_are_kept(start):
    Path("labels.csv").write_text("label;body;note\nold;from before;keep me")
    session, other = start(), start()
    other.state("two")
    texts = [answer(session, ["a"]), answer(session, ["b"]), answer(other, ["c"], "two")]
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(",b,", ",edited,"))
    texts.append(answer(session, ["d"]))
    assert saved() == list(
        zip(["from before", *texts], ["old", "a", "edited", "c", "d"], strict=True)
    )
    assert "keep me" in Path("labels.csv").read_text()


def test_a_failed_write_is_reported_and_leaves_the_file_whole(start, monkeypatch):
    session = start()
    first = answer(session, ["a"])
    question = session.state("one")["question"]

    def fail(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr("os.fsync", fail)
        answer(session, ["b"])
    assert saved() == [(first, "a")] and session.state("one")["question"] == question


def test_no_question_waits_for_training(start, monkeypatch):
    session, is_learning, may_finish = start(), threading.Event(), threading.Event()

    def learn(*_):
        is_learning.set()
        assert may_finish.wait(60)

    monkeypatch.setattr(Loop, "learn", learn)
    answer(session, ["a"])
    assert is_learning.wait(60)
    assert len({answer(session, ["b"]) for _ in range(60)}) == 60  # More than were chosen ahead.
    may_finish.set()


def test_accuracy_is_measured_on_the_random_questions_alone(start, truth, monkeypatch):
    # If the queue ran out before the learner refilled it, more questions would be random.
    monkeypatch.setattr("fasttext_app.labelling.session.ROUND", 60)
    known = list(truth)[:150]
    options = {"labelled": list(read_memory(known, [truth[text] for text in known]))}
    session = start(**options)
    for _ in range(50):
        answer(session, lambda text: [truth[text]])
    with Path("labels.csv").open(newline="") as file:
        random = [row for row in csv.DictReader(file) if row["chosen_by"] == "chance"]
    curve = session.state("one")["curve"]
    right = sum(row["model_guess"] == row["label"] for row in random)
    assert len(random) == curve[-1]["checks"] == 10 and curve[-1]["accuracy"] == right / 10 > 0.3
    assert curve[-1]["low"] < right / 10 <= curve[-1]["high"] + 1e-9
    assert start(**options).state("one")["curve"] == curve


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "id,text\n1,a\n"),
        ("labels.csv", "text,label,probability\na,b,0.5\n"),
        ("labels.parquet", ""),
        ("labels.csv.gz", ""),
    ],
)
def test_a_file_that_cannot_take_answers_is_refused(name, content):
    Path(name).write_text(content)
    with pytest.raises(UserError, match=r"would be lost|cannot be added"):
        AnswerFile(Path(name), EVERYONE)


def test_only_the_page_itself_may_read_or_write(start):
    with ThreadPoolExecutor(1) as pool:
        client = TestClient(create_app(start(), pool))
        question = client.post("/state", json={"tab": "a"}).json()["question"]
        body = {"tab": "a", "id": question["id"], "labels": ["x"]}
        for route in ("/state", "/answer", "/undo"):
            for headers in (
                {"origin": "http://other.example"},
                {"origin": "null"},
                {"sec-fetch-site": "same-site"},
                {"content-type": "text/plain"},
            ):
                assert client.post(route, json=body, headers=headers).status_code == 403
            assert client.get(route).status_code == client.options(route).status_code == 405
        for wrong in ({"labels": [" "]}, {"labels": ["a\x1b"]}, {"id": "0" * 16}, {"labels": "x"}):
            assert client.post("/answer", json=body | wrong).status_code == 422
        assert not Path("labels.csv").exists()
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
        own = {"origin": "http://testserver"}
        assert client.post("/answer", json=body, headers=own).json()["answered"] == 1
