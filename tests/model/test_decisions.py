"""Which labels a text gets, in every way of predicting."""

import json
import math
import pickle
import random
import re
from dataclasses import replace

import numpy as np
import pytest

import fasttext_app
from fasttext_app.api import Model
from fasttext_app.features.encoder import CHARS, KINDS, WORDS
from fasttext_app.model.classifier import Calibration
from fasttext_app.model.head import with_odds
from fasttext_app.native import arrow
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of

TEXTS, LABELS = examples_of(TRAIN)
FOREIGN = ["Где моя посылка?!", "我的包裹在哪里。", "... ?", "ты дурак, " * 300]
TOPICS = ["red", "green", "blue", "black"]


def tagged(count):
    chance = random.Random(0)
    labels = [chance.sample(TOPICS, chance.choice([1, 2, 3])) for _ in range(count)]
    return [" ".join([*own, f"item{n}"]) for n, own in enumerate(labels)], labels


@pytest.fixture(scope="module")
def tagger():
    return fasttext_app.train(*tagged(200))


def labels_of(model, texts, **options):
    """From the bulk path, which the path for one text must agree with."""
    found = [each.labels for each in model.predict(texts, **options)]
    assert found == [model.predict(text, **options).labels for text in texts]
    return found


@pytest.mark.parametrize(
    "options",
    [{}, {"threshold": 0.01}, {"k": 2, "threshold": 0.01}, {"label": "bug"}, {"precision": 0.1}],
)
def test_a_text_in_which_the_model_knows_nothing_gets_no_label(model, options):
    assert labels_of(model, FOREIGN, **options) == [[]] * len(FOREIGN)


def test_unknown_texts_are_still_ranked(model):
    best = [[model.labels[n]] for n in model.probabilities(FOREIGN).argmax(axis=1)]
    assert labels_of(model, FOREIGN, k=1) == best
    scores = model.evaluate(FOREIGN, best)
    assert (scores.precision_at_k, scores.unknown_texts) == (1, len(FOREIGN))


def test_coverage_counts_unknown_texts_as_unanswered(model, tmp_path):
    texts, labels = TEXTS[:36] + FOREIGN, LABELS[:36] + [model.predict(FOREIGN[0], k=1).label] * 4
    scores = model.evaluate(texts, labels, report=tmp_path / "report.html")
    assert scores.precision_coverage[-1].coverage == 0.9
    for point in scores.precision_coverage:
        answers = model.predict(texts, threshold=point.threshold)
        assert np.mean([bool(each.labels) for each in answers]) == point.coverage
    assert re.search(r"none needed\D*90\.0%", (tmp_path / "report.html").read_text())


def test_a_new_korean_word_is_known_by_one_of_its_ngrams():
    chance = random.Random(0)
    syllables = [chr(point) for point in chance.sample(range(0xAC00, 0xD7A4), 300)]
    words = ["".join(chance.sample(syllables, 3)) for _ in range(600)]
    korean = [" ".join([*chance.sample(words, 8), "그리고"]) for _ in TEXTS[:100]]
    model = fasttext_app.train(TEXTS[:100] + korean, ["en"] * 100 + ["ko"] * 100)
    new = ["".join(chance.sample(syllables, 3)) for _ in range(200)]
    assert np.mean([each.label == "ko" for each in model.predict(new)]) > 0.8


@pytest.mark.parametrize(
    "settings",
    [{"char_ngrams": 0}, {"ngram_dim": 8}, {"weighting": "count"}, {"separate_chars": False}],
)
def test_it_abstains_under_other_features(settings):
    model = fasttext_app.train(TRAIN, calibrate=False, **settings)
    assert not any(labels_of(model, FOREIGN))
    assert all(labels_of(model, examples_of(TEST)[0]))


def test_copies_abstain_too(model, model_file):
    copies = fasttext_app.load(model_file), pickle.loads(pickle.dumps(model)), model.compress()
    for copy in copies:
        assert labels_of(copy, [*FOREIGN, "my parcel is late"]) == [[]] * 4 + [["delivery"]]


def test_a_misspelt_or_rare_word_is_known(model):
    assert labels_of(model, ["parcell", "Где parcel"]) == [["delivery"]] * 2
    codes = fasttext_app.train(["k17", "q93", "z55"], ["a", "b", "c"], char_ngrams=0)
    assert labels_of(codes, ["q93", "q93!", "w11"]) == [["b"], ["b"], []]
    chinese = fasttext_app.train(["很好吃", "太慢了", "好快", "难吃"], ["good", "bad"] * 2)
    assert labels_of(chinese, ["好", "慢", "slow"]) == [["good"], ["bad"], []]


def test_stored_models_and_fasttexts_recipe_answer_every_text():
    stored = fasttext_app.load(FIXTURES / "release-0.1.0/models/default.safetensors")
    classic = fasttext_app.train(TRAIN, config="fasttext", buckets=1000, dim=8)
    for model in (stored, pickle.loads(pickle.dumps(stored)), classic):
        assert all(labels_of(model, FOREIGN))


@pytest.mark.parametrize("compressed", [False, True])
def test_the_kernel_matches_the_formula(model, compressed):
    classifier = classifier_of(model.compress() if compressed else model)
    (own,), encoder, tfidf = classifier.familiarity.fields, classifier.encoder, classifier.tfidf
    chance = random.Random(0)
    texts = ["".join(chance.choices("aeqzxdжщ! ", k=chance.randrange(9))) for _ in range(300)]
    ids = encoder.encode(arrow.strings(texts))
    columns = np.split(ids.values, ids.offsets[1:-1])

    def knows(text):
        found = np.concatenate([columns[KINDS * text + kind] for kind in (WORDS, CHARS)])
        found, evidence = np.unique(found), 1
        for identity, row in zip(found, tfidf.rows_of(found), strict=True):
            if row >= 0 and identity not in own.punctuation:
                if identity < len(encoder.vocabulary):
                    return True
                scale = own.word_scale if identity < encoder.first_bucket else own.ngram_scale
                evidence *= 1 + scale * math.exp(-tfidf.idf[row]) / len(found)
        return evidence > min(1 + len(found) ** 2, own.bar)

    expected = list(map(knows, range(len(texts))))
    assert classifier.knows(ids).tolist() == expected
    assert 20 < sum(expected) < 280


def test_score_gives_an_unknown_text_nothing(model_file, tmp_path):
    rows = [json.dumps({"text": text}) for text in (FOREIGN[0], "my parcel is late")]
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    fasttext_app.score(model_file, tmp_path / "a.jsonl", tmp_path / "all")
    scored = map(json.loads, (tmp_path / "all/a.jsonl").read_text().splitlines())
    assert [row["label"] for row in scored] == [None, "delivery"]
    paths = model_file, tmp_path / "a.jsonl", tmp_path / "some"
    assert fasttext_app.score(*paths, label="delivery", keep_above=0.001).kept == 1


def test_multi_label_data_gets_thresholds_with_no_flags(tagger):
    assert sorted(labels_of(tagger, ["red blue green"])[0]) == ["blue", "green", "red"]
    assert len(labels_of(tagger, ["item"])[0]) >= 1
    scores = tagger.evaluate(*tagged(100))
    assert scores.predicted.micro_f1 > 0.95 > scores.micro_f1


def test_a_threshold_gives_every_label_that_passes(tagger, model):
    assert len(labels_of(tagger, ["red blue green"], threshold=0.2)[0]) == 3
    assert len(labels_of(tagger, ["red blue green"], k=2, threshold=0.2)[0]) == 2
    assert tagger.evaluate(["red blue"], [["red", "blue"]], threshold=0.2).recall_at_k == 1
    assert len(labels_of(model, ["my parcel"], threshold=1e-6)[0]) == 1


@pytest.mark.parametrize("odds", [None, (0.7, 30.0)])
@pytest.mark.parametrize("thresholds", [[0.2] * 8, [1.0] * 8, [0.05, 0.9] * 4])
def test_fitted_thresholds_add_to_the_best_label(model, tagger, thresholds, odds):
    head = replace(classifier_of(model).head, odds=odds)
    changes = {
        "calibration": Calibration(0, [], [], thresholds),
        "task": classifier_of(tagger).task,
    }
    several, texts = (
        Model(replace(classifier_of(model), head=head, **changes)),
        examples_of(TEST)[0],
    )
    shares = model.probabilities(texts)
    given = (with_odds(shares, *odds) if odds else shares) >= np.float32(thresholds)
    given[np.arange(len(texts)), shares.argmax(axis=1)] = True
    expected = [{model.labels[n] for n in np.flatnonzero(row)} for row in given]
    assert list(map(set, labels_of(several, texts))) == expected


def test_a_precision_needs_a_fair_probability(model):
    lenient = Calibration(1000, [0.9, 0.01], [0.99, 0.96], [])
    model, texts = Model(replace(classifier_of(model), calibration=lenient)), examples_of(TEST)[0]
    fair = (model.probabilities(texts).max(axis=1) >= 0.5).tolist()
    assert list(map(bool, labels_of(model, texts, precision=0.95))) == fair
    assert any(fair) and not all(fair)


def test_a_stray_row_with_no_label_leaves_the_task(model):
    stray = fasttext_app.train([*TEXTS, "hello there"], [*([name] for name in LABELS), []])
    assert stray.info()["task"] == "single_label"
    assert stray.info()["settings"] == model.info()["settings"]
    assert {len(each) for each in labels_of(stray, examples_of(TEST)[0])} == {1}


def test_data_with_at_most_one_label_a_row_gives_at_most_one():
    some = fasttext_app.train(TEXTS, [[] if name == "bug" else [name] for name in LABELS])
    mixed = [f"{first} {second}" for first, second in zip(TEXTS, TEXTS[::-1], strict=True)]
    assert {len(each) for each in labels_of(some, TEXTS + mixed)} == {0, 1}
    assert max(map(len, labels_of(some, mixed, threshold=0.01))) == 1
    assert {len(each) for each in labels_of(fasttext_app.train(TRAIN, loss="ova"), mixed)} == {1}


@pytest.mark.parametrize("kind", ["hs", "soft"])
def test_thin_evidence_also_shrinks_a_tree_and_soft_targets(kind):
    hard, soft = ["heads", "tails"], [{"heads": 0.99, "tails": 0.01}, {"tails": 1.0}]
    data = TEXTS[:6], (soft if kind == "soft" else hard) * 3
    settings = {"loss": "hs" if kind == "hs" else None, "epochs": 50}
    raw = fasttext_app.train(*data, calibrate=False, **settings).probabilities(TEXTS[:6])
    shrunk = fasttext_app.train(*data, **settings).probabilities(TEXTS[:6])
    assert raw.max(axis=1).min() > 0.9 and shrunk.max() < 0.7
    assert (raw.argmax(axis=1) == shrunk.argmax(axis=1)).all()


@pytest.mark.parametrize("rows", [2, 6, 19, 24])
def test_thin_evidence_gives_modest_probabilities(rows):
    chance = random.Random(rows)
    model = fasttext_app.train(chance.sample(TEXTS, rows), (["heads", "tails"] * rows)[:rows])
    assert model.probabilities(examples_of(TEST)[0]).max(axis=1).mean() < 0.65


def test_the_sampled_loss_sums_to_one_on_single_label_data():
    model = fasttext_app.train(TRAIN, loss="sampled")
    np.testing.assert_allclose(model.probabilities(TEXTS).sum(axis=1), 1, atol=1e-4)
