import csv
import stat
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import UserError, suggest
from fasttext_app.cli import app
from fasttext_app.io.memory import read_memory
from fasttext_app.labelling.sample import sample_of

TOPICS = {
    "food": "bread soup cheese apple rice bake salt oven",
    "sport": "goal match team score coach league pitch referee",
    "music": "song guitar drum chorus album singer tune piano",
    "money": "loan bank rate debt coin price tax budget",
}


def about(topic, count):
    random = np.random.default_rng(count)
    return [" ".join(random.choice(TOPICS[topic].split(), 5)) for _ in range(count)]


def topics_of(rows):
    firsts = [row["text"].split()[0] for row in rows]
    return [topic for first in firsts for topic in TOPICS if first in TOPICS[topic].split()]


def filled_in(path, truth, count):
    frame = pd.read_csv(path, dtype=str)
    frame.loc[: count - 1, "label"] = frame["text"][:count].map(truth)
    frame.to_csv(path, index=False)


def test_two_rounds_in_a_spreadsheet_train_as_they_are(truth):
    done = CliRunner().invoke(app, ["suggest", "pool.txt", "--count", "30", "--out", "1.csv"])
    assert done.exit_code == 0
    first = pd.read_csv("1.csv")
    assert list(first) == ["text", "model_guess", "label"] and len(first) == 30
    assert first[["model_guess", "label"]].isna().all(axis=None)

    filled_in("1.csv", truth, 22)
    second = suggest("pool.txt", labelled="1.csv", count=30, out="2.csv")
    assert not {row["text"] for row in second} & set(first["text"][:22])
    assert {row["model_guess"] for row in second} <= set(truth.values())
    filled_in("2.csv", truth, 10)
    assert set(fasttext_app.train(["1.csv", "2.csv"]).labels) == set(truth.values())


@pytest.mark.parametrize("form", ["csv", "tsv", "jsonl", "parquet"])
def test_rows_keep_their_columns_in_every_format(form):
    pool = pd.DataFrame({"id": [7, 8], "body": ["=late", "crash"], "label": ["old", "older"]})
    rows = suggest(pool, out=f"next.{form}")
    expected = {"id": 7, "body": "=late", "pool_label": "old", "model_guess": None, "label": None}
    assert expected in rows and len(rows) == 2
    assert suggest(pool, out=f"next.{form}") == rows  # An untouched file may be replaced.


def test_a_text_that_training_would_not_find_gets_a_column():
    Path("pool.csv").write_text("1,late parcel\n2,app crash\n3,double charge\n")
    reading = {"no_header": True, "text_column": 2}
    assert list(suggest("pool.csv", out="next.csv", **reading)[0])[:3] == ["text", "1", "2"]
    filled_in("next.csv", {"late parcel": "a", "app crash": "b", "double charge": "c"}, 2)
    assert len(suggest("pool.csv", labelled="next.csv", **reading)) == 1

    (row,) = suggest(pd.DataFrame({"text": ["long"], "title": ["short"]}), text_column="title")
    assert (row["text"], row["pool_text"]) == ("short", "long")


def test_several_text_columns_stay_apart():
    pool = pd.DataFrame({"title": ["late", "crash", "fee"], "text": ["parcel", "app", "charge"]})
    rows = suggest(pool, text_column=["title", "text"], out="next.csv")
    assert list(rows[0]) == ["title", "text", "model_guess", "label"]
    filled_in("next.csv", {"parcel": "a", "app": "b", "charge": "c"}, 2)
    (left,) = suggest(pool, labelled="next.csv", text_column=["title", "text"])
    assert left["text"] == rows[2]["text"]


@pytest.mark.parametrize("count", [19, 22])
def test_a_round_with_one_answer_of_none_trains(truth, count):
    """That row is a stray among 23, but not in a fold of 18."""
    texts = list(truth)[:: len(truth) // count][:count]
    labels = [[truth[text]] for text in texts]
    model = fasttext_app.train([*texts, "hello"], [*labels, []])
    assert set(model.labels) == {label for (label,) in labels}


def test_the_first_rows_are_varied():
    pool = about("food", 300) + about("sport", 40) + about("music", 30) + about("money", 20)
    assert set(topics_of(suggest(pool, count=10))) == set(TOPICS)


def test_doubtful_texts_are_preferred():
    food, sport = about("food", 200), about("sport", 200)
    mixed = [
        f"{one} {other}" for one, other in zip(about("food", 40), about("sport", 40), strict=True)
    ]
    labelled = (food[:15] + sport[:15], ["food"] * 15 + ["sport"] * 15)
    rows = suggest(food + sport + mixed, labelled=labelled, count=10)
    assert sum(row["text"] in mixed for row in rows) >= 5  # By chance it would be one.


@pytest.mark.parametrize("names", [None, {"food": "", "sport": "", "music": "song, album"}])
def test_a_rare_label_with_no_rows_is_found(names):
    food, sport = about("food", 1500), about("sport", 1500)
    labelled = (food[:60] + sport[:20], ["food"] * 60 + ["sport"] * 20)
    rows = suggest(food + sport + about("music", 6), labelled=labelled, label_names=names, count=10)
    assert "music" in topics_of(rows)


def test_no_copy_is_repeated_and_near_copies_come_last(truth):
    texts = list(truth)[:40]
    form = "Your order number {} has been shipped and will arrive within three working days"
    near = [form.format(1000 + number) for number in range(30)]
    pool = [*texts, *(f"  {text.upper()} " for text in texts), "", " ", *near]
    labelled = ([*texts[:10], near[0]], [truth[text] for text in texts[:11]])
    found = [row["text"] for row in suggest(pool, labelled=labelled, count=500)]
    assert sorted(found[:30]) == sorted(texts[10:]) and sorted(found[30:]) == near[1:]


def test_a_teacher_guesses_from_the_names_alone(truth, teacher):
    rows = suggest("pool.txt", teacher=teacher, label_names=sorted(set(truth.values())), count=20)
    assert sum(row["model_guess"] == truth[row["text"]] for row in rows) >= 16


def test_none_several_labels_and_values_are_learned_from():
    food, sport, music = about("food", 30), about("sport", 30), about("music", 30)
    labels = [["food", "fun"]] * 9 + [["sport"]] * 9 + [[]] * 9
    rows = suggest(food + music, labelled=(food[:9] + sport[:9] + music[:9], labels), count=99)
    assert all((row["model_guess"] == []) == (row["text"] in music) for row in rows)
    values = (food[:9], np.linspace(0, 1, 9))
    assert topics_of(suggest(food + sport, labelled=values, loss="regression", count=1)) == [
        "sport"
    ]


def test_a_sample_is_even_and_takes_bounded_memory():
    def sampled(count):
        parts = (
            [f"part{part} n{row} {'x' * 1000}" for row in range(1000)] for part in range(count)
        )
        tracemalloc.start()
        items, rows = sample_of((batch for part in parts for batch in read_memory(part)), 400, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return items, rows, peak

    *_, small_peak = sampled(3)
    items, rows, peak = sampled(20)
    counts = np.bincount([int(item.text.split()[0][4:]) for item in items])
    assert (len(items), rows) == (400, 20_000) and 5 < counts.min() <= counts.max() < 40
    assert peak < small_peak + 3e6  # The further texts have 17 MB.


def test_no_answer_or_input_is_overwritten(truth):
    suggest("pool.txt", out="next.csv")
    filled_in("next.csv", truth, 1)
    before = Path("next.csv").read_bytes()
    for pool, out in (("pool.txt", "next.csv"), ("next.csv", "next.csv")):
        with pytest.raises(UserError, match="would be lost"):
            suggest(pool, out=out)
    assert Path("next.csv").read_bytes() == before


def test_the_file_is_as_private_as_the_pool(truth):
    Path("pool.txt").chmod(0o600)
    suggest("pool.txt", out="next.csv")
    assert stat.S_IMODE(Path("next.csv").stat().st_mode) == 0o600
    with Path("next.csv").open(newline="") as file:
        assert len(list(csv.DictReader(file))) == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pool": ["a b", "c d"], "count": 0}, "1 or more"),
        ({"pool": ["", " "]}, "no texts"),
        ({"pool": ["a b", "C d"], "labelled": (["a b", "c d"], ["x", "y"])}, "only copies"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        suggest(**arguments)
