"""Continuing on a few rows teaches them, and leaves the rest of the model as it was."""

from types import SimpleNamespace

import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError
from tests.helpers import TEST, TRAIN, examples_of, unpacked


def rows_of(data, chosen):
    return tuple(np.array(column, object)[chosen].tolist() for column in data)


def right(model, data):
    return np.array(model.labels)[model.probabilities(data[0]).argmax(axis=1)] == data[1]


def saved(model, folder):
    model.save(folder / "old")
    return folder / "old"


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """A model that has never seen the label `card_arrival`, with new rows and test rows."""
    folder = tmp_path_factory.mktemp("bank")
    data = examples_of(unpacked("banking77/train.txt", folder))
    is_added = np.array(data[1]) == "card_arrival"
    known = rows_of(data, ~is_added)
    earlier, new, test = (rows_of(known, slice(*s)) for s in [(4000,), (4000, 6000), (6000, None)])
    model = fasttext_app.train(*earlier, threads=1)
    return SimpleNamespace(
        model=model,
        path=saved(model, folder),
        earlier=earlier,
        mistakes=rows_of(new, ~right(model, new)),
        added=rows_of(data, is_added),
        test=test,
        accuracy=right(model, test).mean(),
    )


def test_corrections_alone_are_learned_and_the_rest_stays(bank):
    corrections = rows_of(bank.mistakes, slice(80))
    model = fasttext_app.train(*corrections, init=bank.path)
    assert right(model, corrections).mean() > 0.95
    assert right(model, bank.test).mean() > bank.accuracy - 0.005
    assert model.info()["calibrated"]
    assert model.evaluate(*bank.test).expected_calibration_error < 0.03


def test_a_label_is_added_from_its_own_rows_alone(bank):
    model = fasttext_app.train(*rows_of(bank.added, slice(100)), init=bank.path)
    assert right(model, rows_of(bank.added, slice(100, None))).mean() > 0.75
    assert right(model, bank.test).mean() > bank.accuracy - 0.015


def test_too_many_mistakes_are_refused_and_train_with_the_earlier_data(bank):
    with pytest.raises(UserError, match=r"100% of the rows .* the earlier data and these rows"):
        fasttext_app.train(*bank.mistakes, init=bank.path)
    both = (old + new for old, new in zip(bank.earlier, bank.mistakes, strict=True))
    model = fasttext_app.train(*both, init=bank.path)
    assert right(model, bank.mistakes).mean() > 0.95
    assert right(model, bank.test).mean() > bank.accuracy - 0.005


def test_negative_sampling_cannot_take_over_many_labels(bank):
    with pytest.raises(UserError, match="With 76 labels, ns would undo"):
        fasttext_app.train(*bank.earlier, init=bank.path, loss="ns")


@pytest.mark.parametrize(
    "settings", [{"word_ngrams": 1, "char_ngrams": 0}, {"config": "fasttext", "epochs": 60}]
)
def test_a_model_with_nowhere_to_keep_corrections_refuses_them(settings, tmp_path):
    old, data = fasttext_app.train(TRAIN, **settings), examples_of(TEST)
    with pytest.raises(UserError, match="n-grams and TF-IDF"):
        fasttext_app.train(*rows_of(data, ~right(old, data)), init=saved(old, tmp_path))


def test_false_alarms_are_corrected_without_silencing_the_model(tmp_path):
    texts, labels = examples_of(unpacked("zh_waimai/train.txt", tmp_path))
    truth = np.array(labels) == labels[0]
    flags = [["flag"] if each else [] for each in truth[:4000]]
    old = fasttext_app.train(texts[:4000], flags, threads=1)

    def flagged(model, rows):
        return np.array([bool(each.labels) for each in model.predict([texts[n] for n in rows])])

    new, test = np.arange(4000, 6500), np.arange(6500, len(texts))
    alarms = new[flagged(old, new) & ~truth[new]][:80]
    missed = new[~flagged(old, new) & truth[new]][0]
    corrections = [texts[n] for n in (*alarms, missed)], [*[[]] * len(alarms), ["flag"]]
    model = fasttext_app.train(*corrections, init=saved(old, tmp_path))
    assert flagged(model, alarms).mean() < 0.15
    before, after = ((flagged(each, test) == truth[test]).mean() for each in (old, model))
    assert after > before - 0.005


def test_a_regression_is_not_rescaled_to_its_worst_errors(tmp_path):
    random = np.random.default_rng(0)
    words = random.integers(0, 30, (1200, 4))
    texts = [" ".join([*(f"w{n}" for n in own), f"only{i}"]) for i, own in enumerate(words)]
    data = texts, words.mean(axis=1) + random.normal(0, 4, len(words))
    old = fasttext_app.train(*rows_of(data, slice(600)), loss="regression")
    new = rows_of(data, slice(600, None))
    errors = np.array(new[1]) - [each.value for each in old.predict(new[0])]
    worst, others = rows_of(new, np.argsort(-errors)[:20]), rows_of(new, np.argsort(-errors)[20:])
    model = fasttext_app.train(*worst, init=saved(old, tmp_path))
    assert model.evaluate(*worst).rmse < 0.6 * old.evaluate(*worst).rmse
    assert model.evaluate(*others).rmse < 1.05 * old.evaluate(*others).rmse
