from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fasttext_app
from fasttext_app import Prediction, UserError
from tests.helpers import TEST, TRAIN, examples_of

TEXTS = examples_of(TEST)[0]


def test_a_string_gives_one_prediction_and_a_list_a_list(model):
    one = model.predict("where is my parcel?", k=2)
    assert one.labels[0] == "delivery" and one.probabilities[0] > one.probabilities[1]
    assert model.predict(["", "where is my parcel?", " \n"], k=2) == [
        Prediction([], []),
        one,
        Prediction([], []),
    ]
    assert model.predict("__label__bug where is my parcel?", k=2) == one
    assert model.predict([]) == []


def test_probabilities_are_texts_by_labels(model):
    assert model.probabilities([]).shape == (0, 8)
    assert model.probabilities(TEXTS).shape == (len(TEXTS), len(model.labels))
    np.testing.assert_allclose(model.probabilities(TEXTS).sum(axis=1), 1, rtol=1e-5)


def test_lists_train_the_same_model_as_their_file(model):
    assert fasttext_app.train(*examples_of(TRAIN)).predict(TEXTS) == model.predict(TEXTS)


def test_explaining_compressing_and_embedding(model):
    small = model.compress("30KB")
    explanation = small.explain("late parcel")
    assert explanation.label == "delivery"
    shares = sum(token.contribution for token in explanation.tokens)
    assert shares + explanation.bias == pytest.approx(explanation.score, abs=1e-4)
    assert model.embed(["a", "b"]).shape == (2, 8)


def test_threads_can_share_a_model(model):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model.predict, TEXTS * 20)) == model.predict(TEXTS) * 20
    assert model.predict(TEXTS * 600, threads=3) == model.predict(TEXTS) * 600


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(["a", {}]), "line 2: a cell holds a dict"),
        (lambda model: model.predict("\ud800"), "not valid UTF-8"),
        (lambda model: model.predict("a", k=0), "k must be"),
        (lambda model: model.predict("a", threshold=50), "threshold must be"),
        (lambda model: model.evaluate(["a", "b"], ["x"]), "2 texts but 1 labels"),
        (lambda _: fasttext_app.train(["a", "b"], ["x", "x"]), "one label 'x'"),
        (lambda _: fasttext_app.train(["a", "b"], np.eye(3)), "2 texts but 3 labels"),
        (lambda _: fasttext_app.train(["long text " * 99] * 2), "a list of labels"),
        (lambda model: model.predict({"text": ["a"], "id": [1, 2]}), "differ in length"),
        (lambda _: fasttext_app.train([], []), "empty"),
        (lambda _: fasttext_app.train(TRAIN, epoch=3), "Did you mean 'epochs'"),
    ],
)
def test_mistakes_are_explained(model, call, message):
    with pytest.raises(UserError, match=message):
        call(model)


def test_an_output_is_checked_before_the_work(tmp_path):
    data = tmp_path / "train.txt"
    data.write_bytes(TRAIN.read_bytes())
    with pytest.raises(UserError, match="is also an input"):
        fasttext_app.train([data], valid=0.1, report=data)
    with pytest.raises(UserError, match="is also an input"):
        fasttext_app.tune(str(data), config_out=data)


def test_texts_in_memory_are_not_taken_for_inputs(tmp_path):
    (texts, labels), report = examples_of(TRAIN), tmp_path / "r.html"
    report.touch()
    fasttext_app.train([*texts, str(report)], [*labels, "bug"], valid=0.1, report=report)
    assert report.stat().st_size
