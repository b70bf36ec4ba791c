"""A model of many labels, with no flag for its loss, through all that uses a model."""

import json
import pickle
import random

import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.config import Config
from fasttext_app.data.sources import encode_like
from fasttext_app.io.memory import read_memory
from fasttext_app.model import file
from fasttext_app.native import arrow
from fasttext_app.training import defaults
from fasttext_app.training.calibration.fit import held_out_scores
from fasttext_app.training.calibration.scaling import fit_temperature
from tests.helpers import classifier_of, dataset_of

LABELS = 5200
SMALL = {"dim": 32, "word_ngrams": 1, "char_ngrams": 0, "threads": 1}


def examples(count, seed, labels=LABELS):
    """A text has two words for each of its one or two labels. A fifth have another's labels."""
    chance, texts, targets = random.Random(seed), [], []
    for row in range(count):
        own = [(row + 997 * seed) % labels, chance.randrange(labels)][: 1 + row % 3 // 2]
        texts.append(" ".join(f"w{n} group{n % 100}" for n in own) + f" x{chance.randrange(50)}")
        targets.append([f"l{(n + 7 * row * (chance.random() < 0.2)) % labels}" for n in own])
    return texts, targets


TRAIN, TEST = examples(3 * LABELS, 0), examples(1500, 1)
TEXTS = TEST[0][:30]


@pytest.fixture(scope="module")
def model():
    return fasttext_app.train(*TRAIN, **SMALL)


@pytest.fixture(scope="module")
def scores(model):
    return model.evaluate(*TEST)


@pytest.mark.parametrize(
    ("labels", "settings", "loss"),
    [
        ([f"l{n}" for n in range(2000)], {}, "softmax"),
        ([f"l{n}" for n in range(2001)], {}, "sampled"),
        ([[f"l{n}", "all"] for n in range(2001)], {}, "sampled"),
        ([*([f"l{n}"] for n in range(2001)), []], {}, "sampled"),
        ([*([f"l{n}"] for n in range(2001)), *[[]] * 30], {}, "ova"),
        ([f"l{n}" for n in range(2001)], {"margin": True}, "softmax"),
        ([f"l{n}" for n in range(2001)], {"init": "uniform"}, "softmax"),
        ([f"l{n}" for n in range(2001)], {"loss": "hs"}, "hs"),
    ],
)
def test_the_loss_that_is_chosen(labels, settings, loss):
    stats = dataset_of(["text"] * len(labels), labels).stats
    assert defaults.loss_for(Config.load(**settings).training, stats) == loss


def precision_of_the_sure(model):
    answers = zip(model.predict(TEST[0], precision=0.7), TEST[1], strict=True)
    sure = [each.label in own for each, own in answers if each.label]
    assert len(sure) > 300
    return np.mean(sure)


def test_it_learns_and_is_calibrated_by_default(model, scores):
    assert model.info()["settings"]["loss"] == "sampled" and classifier_of(model).head.shortlist
    whole = fasttext_app.train(*TRAIN, loss="softmax", calibrate=False, **SMALL)
    assert scores.precision_at_k > whole.evaluate(*TEST).precision_at_k > 0.5
    assert precision_of_the_sure(model) > scores.precision_at_k + 0.05


def test_predict_probabilities_and_explain_agree(model):
    probabilities = model.probabilities(TEXTS)
    for text, row, found in zip(TEXTS, probabilities, model.predict(TEXTS, k=3), strict=True):
        assert found.labels == [model.labels[n] for n in np.argsort(-row)[:3]]
        assert found.probabilities == pytest.approx(np.sort(row)[:-4:-1], rel=1e-3)
        assert model.predict(text, k=3) == found
    for number in probabilities[0].argmax(), probabilities[0].argmin():  # One is not shortlisted.
        found = model.explain(TEXTS[0], model.labels[number])
        total = found.bias + sum(token.contribution for token in found.tokens)
        assert found.score == pytest.approx(total, abs=1e-3)
        assert found.probability == pytest.approx(probabilities[0, number], rel=1e-3)


def test_score_gives_a_chosen_labels_probability(model, tmp_path):
    shard, label = tmp_path / "in.jsonl", model.predict(TEXTS[0]).label
    shard.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    model.save(tmp_path / "model.safetensors")
    fasttext_app.score(tmp_path / "model.safetensors", shard, tmp_path / "out", label=label)
    rows = map(json.loads, (tmp_path / "out/in.jsonl").read_text().splitlines())
    expected = model.probabilities(TEXTS)[:, model.labels.index(label)]
    assert [row["probability"] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_validation_fits_a_threshold_that_gives_several_labels():
    model = fasttext_app.train(*TRAIN, valid=examples(1500, 2), shortlist=False, **SMALL)
    scores = model.evaluate(*TEST)
    assert scores.fitted_thresholds["f1"] > scores.micro_f1 + 0.02
    assert scores.expected_calibration_error < 0.1 and not classifier_of(model).head.shortlist
    assert precision_of_the_sure(model) > 0.7


def test_labels_that_new_texts_have_and_training_lacks_lower_the_probabilities():
    """Each topic's word has one usual label. Half of its texts have a label of their own."""

    def rows(start):
        numbers = range(start, start + 4400)
        labels = [f"own{n}" if n % 2 else f"topic{n // 2 % 10}" for n in numbers]
        return [f"w{n // 2 % 10} x{n}" for n in numbers], labels

    model = fasttext_app.train(*rows(0), **SMALL)
    scores = model.evaluate(*rows(4400))
    assert scores.precision_at_k == 0.5 and scores.expected_calibration_error < 0.1


def test_it_is_saved_pickled_and_exported(model, tmp_path):
    model.export(tmp_path / "model.safetensors")
    for copy in (
        fasttext_app.load(tmp_path / "model.safetensors"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(copy.probabilities(TEXTS), model.probabilities(TEXTS))
    assert file.pack(classifier_of(model))[0]["version"] == 5
    model.export(tmp_path / "words.vec")
    assert (tmp_path / "words.vec").read_text().split()[1] == "32"


def test_with_fasttexts_features_it_is_exported_as_a_softmax(tmp_path):
    model = fasttext_app.train(*examples(600, 0, 200), config="fasttext", loss="sampled", dim=8)
    model.export(tmp_path / "model.bin")
    copy = fasttext_app.load(tmp_path / "model.bin")
    assert copy.info()["settings"]["loss"] == "softmax"
    np.testing.assert_allclose(copy.probabilities(TEXTS), model.probabilities(TEXTS), atol=2e-5)


def test_it_is_compressed(model, scores, tmp_path):
    model.compress().save(tmp_path / "small.safetensors")
    small = fasttext_app.load(tmp_path / "small.safetensors")
    assert classifier_of(small).head.shortlist and classifier_of(small).code_bits
    assert small.evaluate(*TEST).precision_at_k > scores.precision_at_k - 0.03


def test_a_warm_start_learns_new_labels_and_keeps_the_old(model, scores, tmp_path):
    model.save(start := tmp_path / "model.safetensors")
    texts, labels = (
        [f"new{n % 20} thing" for n in range(200)],
        [[f"n{n % 20}"] for n in range(200)],
    )
    later = fasttext_app.train(texts + TRAIN[0][:800], labels + TRAIN[1][:800], init=start)
    assert later.labels[: len(model.labels)] == model.labels and classifier_of(later).head.shortlist
    assert later.evaluate(texts, labels).precision_at_k == 1
    assert later.evaluate(*TEST).precision_at_k > scores.precision_at_k - 0.05


def test_scores_by_rank_give_the_temperature_of_all_scores(model):
    classifier, texts = classifier_of(model), TEST[0][:200]
    scores = classifier.scores(classifier.encoder.encode(arrow.strings(texts)))
    ranks = np.arange(200) % 4 * 20
    labels = np.argsort(-scores)[np.arange(200), ranks]
    whole = fit_temperature(scores, labels[:, None] == np.arange(len(model.labels)))
    rows = read_memory(texts, [model.labels[label] for label in labels])
    ranked = held_out_scores(classifier, encode_like(rows, classifier.encoder, model.labels, 1))
    assert ranked.truth.argmax(axis=1).tolist() == ranks.tolist()
    assert ranked.spans.sum() == len(model.labels)
    found = fit_temperature(ranked.outputs, ranked.truth, ranked.spans)
    assert found.scale == pytest.approx(whole.scale, rel=0.005)


def test_sgd_is_refused():
    with pytest.raises(UserError, match="adagrad only"):
        Config.load(loss="sampled", optimizer="sgd")
