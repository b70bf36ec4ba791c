import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from threading import Event

import numpy as np
import pytest

import fasttext_app
from fasttext_app.io.memory import read_memory
from fasttext_app.serving.schemas import MAX_EXPLAINED_LENGTH, MAX_TEXT_LENGTH, MAX_TEXTS
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of, shared
from tests.test_fields import COLUMNS, rows_of

TEXTS = ["", " \n", "😀 Café\x00", *examples_of(TEST)[0]]
STORED = ["calibrated-v2", "compressed-v3", "imported-ova-v2", "pruned-hs-v2"]


@pytest.fixture(scope="module")
def client(client_for, model):
    return client_for(model)


def assert_same_predictions(client, model, **choice):
    for texts in ([], TEXTS[:1], TEXTS[3:4], TEXTS, TEXTS * 12):
        found = client.post("/predict", json={"texts": texts, **choice}).json()["predictions"]
        expected = model.predict(texts, **choice)
        assert [row["labels"] for row in found] == [row.labels for row in expected]
        for row, wanted in zip(found, expected, strict=True):
            assert row["probabilities"] == pytest.approx(wanted.probabilities, abs=1e-6)


@pytest.mark.parametrize("name", [*STORED, "lid.176.ftz"])
def test_predictions_are_the_models(client_for, name):
    path = FIXTURES / f"{name}.safetensors" if name in STORED else shared(f"models/{name}")
    model = fasttext_app.load(path)
    client = client_for(model)
    for choice in ({}, {"k": 2}, {"k": 10**30}, {"k": -1, "threshold": 0.2}):
        assert_same_predictions(client, model, **choice)


def test_a_request_is_answered_in_batches_of_texts_or_characters(client_for, model, monkeypatch):
    monkeypatch.setattr("fasttext_app.serving.handler._TEXTS_PER_BATCH", 3)
    monkeypatch.setattr("fasttext_app.serving.handler._CHARACTERS_PER_BATCH", 90)
    assert_same_predictions(client_for(model), model, k=2)


def test_fitted_thresholds_and_precision_apply(client_for):
    texts, labels = examples_of(TRAIN)
    data = texts, [[label, "any"] for label in labels]
    model = fasttext_app.train(*data, loss="ova")
    assert len(model.predict(texts[0]).labels) == 2
    for choice in ({}, {"precision": 0.9}):
        assert_same_predictions(client_for(model), model, **choice)


def test_a_precision_needs_a_calibrated_model(client_for):
    client = client_for(fasttext_app.train(TRAIN, calibrate=False))
    answer = client.post("/predict", json={"texts": ["a"], "precision": 0.9})
    assert answer.status_code == 422 and "not calibrated" in answer.json()["detail"]


def test_a_score_that_is_not_finite_is_an_error_that_names_the_model(client_for):
    sound = classifier_of(fasttext_app.train(["warm", "cold"] * 9, ["a", "b"] * 9, char_ngrams=0))
    sound = replace(sound, folded=(), origin="bad.safetensors")
    rows = sound.tfidf.transform(sound.encoder.encode(next(read_memory(["cold"])).texts))[0].values
    table = sound.tables[0].copy()
    table[rows[0]] = np.nan
    client = client_for(fasttext_app.Model(replace(sound, tables=(table,))))
    for route, body in (("predict", {"texts": ["cold"]}), ("explain", {"text": "cold"})):
        answer = client.post(route, json=body)
        assert answer.status_code == 422 and "bad.safetensors is damaged" in answer.text


def test_a_regression_gives_values(client_for, rater):
    client, texts = client_for(rater), ["superb film", " ", "awful film"]
    for sent in (texts[:1], texts[1:2], texts, texts * 100):
        found = client.post("/predict", json={"texts": sent}).json()["predictions"]
        assert found == [{"value": each.value} for each in rater.predict(sent)]
    assert found[0]["value"] > 4 and found[1]["value"] is None and found[2]["value"] < 2
    explained = client.post("/explain", json={"text": texts[0]}).json()
    assert explained["probability"] is None
    assert explained["score"] == pytest.approx(found[0]["value"])
    assert client.get("/info").json() == {"task": "regression", "labels": [], "checksum": None}
    for choice in ({"k": 2}, {"threshold": 0.5}, {"precision": 0.9}):
        answer = client.post("/predict", json={"texts": texts, **choice})
        assert answer.status_code == 422 and "gives a number" in answer.json()["detail"]


def test_a_model_may_give_no_label_but_k_still_ranks(client_for, tagger):
    client = client_for(tagger)

    def labels(texts, **choice):
        found = client.post("/predict", json={"texts": texts, **choice}).json()["predictions"]
        return [sorted(row["labels"]) for row in found]

    assert labels(["hello"]) == [[]]
    assert labels(["hello", "red blue"] * 100) == [[], ["blue", "red"]] * 100
    assert len(labels(["hello"], k=2)[0]) == 2
    assert client.get("/info").json()["task"] == "optional_labels"


@pytest.mark.parametrize("label", [None, "bug"])
def test_explanations_are_the_models(client, model, label):
    asked = {"text": "😀 My parcel is late", "label": label}
    assert client.post("/explain", json=asked).json() == asdict(model.explain(**asked))


def test_a_byte_order_mark_and_a_missing_content_type_do_no_harm(client):
    answer = client.post("/predict", content='{"texts": ["late parcel"]}'.encode("utf-8-sig"))
    assert answer.json()["predictions"][0]["labels"] == ["delivery"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("predict", b"", "Invalid JSON"),
        ("predict", b'{"texts": ["caf\xe9"]}', "UTF-8"),
        ("predict", rb'{"texts": ["\ud800"]}', "Invalid JSON"),
        ("predict", b"[" * 100_000, "Invalid JSON"),
        ("predict", ["a"], "should be an object"),
        ("predict", {}, "texts: Field required"),
        ("predict", {"texts": "a" * 100_000}, "texts: Input should be a valid array"),
        ("predict", {"texts": ["a" * (MAX_TEXT_LENGTH + 1)]}, f"at most {MAX_TEXT_LENGTH}"),
        ("predict", {"texts": ["a", None]}, "texts.1"),
        ("predict", {"texts": [""] * (MAX_TEXTS + 1)}, f"at most {MAX_TEXTS}"),
        ("predict", {"texts": ["a"], "top" * 100_000: 1}, "Extra inputs"),
        ("predict", dict.fromkeys(range(101), 0), "over 100 fields"),
        ("explain", dict.fromkeys(range(300_000), ""), "over 100 fields"),
        ("predict", {"texts": [[]] * 60_000}, "too many values"),
        ("predict", {"texts": ["a"], "k": [0] * 200_000}, "too many values"),
        ("predict", {"texts": ["\\"] * 200_000}, f"at most {MAX_TEXTS}"),
        ("predict", {"texts": ["a"], "k": True}, "k: Input should be a valid integer"),
        ("predict", {"texts": ["a"], "k": 0}, "k must be"),
        ("predict", {"texts": ["a"], "threshold": float("nan")}, "finite"),
        ("predict", {"texts": ["a"] * 200, "threshold": 2}, "threshold must be"),
        ("predict", {"texts": ["a"], "precision": 90}, "precision must be"),
        ("explain", {"text": " "}, "blank"),
        ("explain", {"text": "a", "label": "bugs"}, "The nearest are bug"),
        ("explain", {"text": "a", "label": "b" * 100_000}, "label: String should have at most"),
        ("explain", {"text": "a" * (MAX_EXPLAINED_LENGTH + 1)}, f"at most {MAX_EXPLAINED_LENGTH}"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_body_is_refused_briefly(client, route, body, message):
    answer = client.post(route, content=body if isinstance(body, bytes) else json.dumps(body))
    assert answer.status_code == 422 and message in answer.json()["detail"]
    assert len(answer.content) < 300


def test_punctuation_inside_texts_counts_towards_no_limit(client):
    chance = random.Random(0)
    texts = ["".join(chance.choices('\\"::,,[{', k=chance.randrange(500))) for _ in range(1000)]
    assert len(client.post("/predict", json={"texts": texts}).json()["predictions"]) == 1000


def test_swagger_ui_is_one_version_with_checksums(client):
    tags = re.findall(r"<[^>]*https:[^>]*>", client.get("/docs").text)
    assert len(tags) == 2
    assert all(re.search(r'@\d+\.\d+\.\d+/.*integrity="sha384-', tag, re.DOTALL) for tag in tags)


def test_the_labels_that_are_given_are_limited(client, monkeypatch):
    monkeypatch.setattr("fasttext_app.serving.handler.MAX_LABELS", len(TEXTS))
    asked = {"texts": TEXTS, "k": -1}
    assert "Lower k" in client.post("/predict", json=asked).json()["detail"]
    assert client.post("/predict", json={**asked, "threshold": 0.6}).status_code == 200


def test_a_large_batch_does_not_hold_up_other_requests(client, model, monkeypatch):
    begun, released, predict = Event(), Event(), model.predict

    def held(*arguments, **options):
        begun.set()
        assert released.wait(30)
        return predict(*arguments, **options)

    monkeypatch.setattr(model, "predict", held)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(client.post, "/predict", json={"texts": TEXTS * 10})
        assert begun.wait(30) and client.get("/health").json() == {"status": "ok"}
        released.set()
    assert batch.result().status_code == 200


def test_the_documented_examples_work(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert (
        set(paths) == {"/predict", "/explain", "/info", "/health"}
        and client.get("/docs").is_success
    )
    for route in ("/predict", "/explain"):
        schema = paths[route]["post"]["requestBody"]["content"]["application/json"]["schema"]
        assert client.post(route, json=schema["examples"][0]).status_code == 200


def test_a_model_with_fields_takes_rows_and_strings(client_for):
    model = fasttext_app.train(rows_of(200), **COLUMNS, calibrate=False)
    client = client_for(model)
    rows = rows_of(60, seed=1)
    examples = [rows[0], "urgent parcel", {"Title": "urgent", "body": None}, *rows]
    found = client.post("/predict", json={"texts": examples}).json()["predictions"]
    for row, example in zip(found, examples, strict=True):
        assert row["probabilities"] == pytest.approx(model.predict(example).probabilities, abs=1e-6)
    assert client.post("/explain", json={"text": rows[0]}).json() == asdict(model.explain(rows[0]))
    assert client.get("/info").json()["fields"] == model.info()["fields"]
    for row, message in (
        ({"body": "a"}, "no 'title'"),
        ({"title": "a", "body": "a", "contry": "uk", "price": 1}, "no 'country'"),
        ({"title": "a", "body": ["a"]}, "texts.0.row.body"),
        (rows[0] | {"price": "cheap"}, "not a number"),
        (rows[0] | {"title": "a" * MAX_TEXT_LENGTH}, f"at most {MAX_TEXT_LENGTH}"),
    ):
        answer = client.post("/predict", json={"texts": [row]})
        assert answer.status_code == 422 and message in answer.json()["detail"]
