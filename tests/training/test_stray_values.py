"""A few values far from a regression's others are ignored, and many are refused."""

import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError

WORDS = ["awful", "poor", "fair", "good", "superb"]


def graded(count, seed):
    random = np.random.default_rng(seed)
    grades = random.integers(0, 5, count)
    fillers = random.integers(0, 40, (count, 3))
    texts = [f"{WORDS[g]} w{a} w{b} w{c}" for g, (a, b, c) in zip(grades, fillers, strict=True)]
    return texts, grades.astype(float)


def written(path, texts, values):
    path.write_text("".join(["text,label\n", *map("{},{}\n".format, texts, values)]))
    return path


def trained(*data, **settings):
    return fasttext_app.train(*data, loss="regression", threads=1, **settings)


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("strays", [[999], [-999], [1e17], [9999] * 4, [99, 999], [-9999, 9999]])
def test_a_handful_change_nothing(strays, memory):
    texts, values = graded(400, 0)
    clean = trained(texts, values).evaluate(*graded(200, 1))
    values[: len(strays)] = strays
    found = trained(texts, values, memory=memory).evaluate(*graded(200, 1))
    assert found.pearson > clean.pearson - 0.005 and found.rmse < clean.rmse + 0.03


@pytest.mark.parametrize(("code", "noise"), [(9999, 0), (-99, 0), (-5, 0.1), (-1, 0), (9, 0)])
def test_a_repeated_code_is_refused_with_its_line(code, noise, tmp_path):
    texts, values = graded(400, 0)
    values += np.random.default_rng(0).normal(0, noise, 400)
    values[7::20] = code
    coded = written(tmp_path / "coded.csv", texts, values)
    message = f"coded.csv, line 9: the value {code} lies apart .* 20 rows"
    with pytest.raises(UserError, match=message):
        trained(coded)
    with pytest.raises(UserError, match=message):
        trained(*graded(100, 1), valid=coded)


def test_one_in_the_validation_data_does_not_choose_the_epoch(tmp_path):
    texts, values = graded(100, 1)
    clean = trained(*graded(300, 0), valid=written(tmp_path / "clean.csv", texts, values))
    values[np.argmax(values)] = 999
    model = trained(*graded(300, 0), valid=written(tmp_path / "stray.csv", texts, values))
    assert model.predict(texts) == clean.predict(texts)


def test_one_does_not_move_a_warm_start_to_its_scale(tmp_path):
    trained(*graded(300, 0)).save(tmp_path / "old")
    texts, values = graded(100, 1)
    values[0] = 999
    assert trained(texts, values, init=tmp_path / "old").evaluate(*graded(200, 2)).rmse < 0.3


@pytest.mark.parametrize(
    ("prices", "spread"),
    [
        ([1, 10, 100, 1000, 10_000], 0),
        ([1, 10, 100, 1000, 10_000], 0.2),
        ([0, 0, 0, 0, 500], 0),
        ([1, 2, 3, 4, 5000], 0.2),
        ([-1, 0, 0, 0, 1], 0),
    ],
)
def test_skewed_values_are_all_learned(prices, spread):
    texts, grades = graded(600, 0)
    values = np.take(prices, grades.astype(int)) * np.random.default_rng(0).lognormal(
        0, spread, 600
    )
    found = trained(texts, values).predict("superb w1 w2 w3").value
    assert found == pytest.approx(prices[-1], rel=0.25)


def test_values_that_are_said_to_be_right_are_all_learned():
    texts, grades = graded(600, 0)
    votes = grades * 2 - 1  # The lowest is -1, which is also a code for a missing value.
    with pytest.raises(UserError, match="labels_as_written=True"):
        trained(texts, votes)
    model = trained(texts, votes, labels_as_written=True)
    assert model.evaluate(texts, votes).rmse < 0.3
