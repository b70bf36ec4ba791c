"""Label-free rows and values, in a warm start and in the other commands."""

import json

import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.sklearn import FastTextClassifier
from tests.training import test_label_free as moderation
from tests.training import test_regression as ratings
from tests.training.test_cross_fitting import noisy


def saved(model, folder):
    model.save(folder / "model")
    return folder / "model"


@pytest.mark.parametrize(("scale", "shift"), [(20, 500), (0.01, 0), (-3, 0), (1, 3)])
def test_a_regression_carries_on_at_the_datas_scale(scale, shift, tmp_path, caplog):
    caplog.set_level("INFO")
    start = saved(ratings.trained(*ratings.rows(300, 0)), tmp_path)
    model = fasttext_app.train(*ratings.rows(20, 1, scale, shift), init=start, epochs=1)
    assert model.evaluate(*ratings.rows(100, 2, scale, shift)).rmse < 0.2 * abs(scale)
    assert ("on their scale" in caplog.text) == (scale != 1)


def test_a_warm_start_is_calibrated_only_on_rows_that_the_model_has_not_seen(tmp_path, caplog):
    caplog.set_level("INFO")
    earlier = noisy(400, 0)
    start = saved(fasttext_app.train(*earlier), tmp_path)

    def is_fitted_again(data, **settings):
        caplog.clear()
        assert fasttext_app.train(*data, init=start, **settings).info()["calibrated"]
        return "Calibrated on" in caplog.text

    assert is_fitted_again(noisy(400, 1))
    assert not is_fitted_again(earlier)
    assert "seems to have been trained on these rows" in caplog.text
    assert is_fitted_again(earlier, calibrate=True)


def test_rows_with_no_label_are_not_a_models_mistakes(tmp_path, caplog):
    caplog.set_level("INFO")
    start = saved(fasttext_app.train(*moderation.rows(300, 0)), tmp_path)
    fasttext_app.train(*moderation.rows(300, 1), init=start)
    assert "'s mistakes" not in caplog.text


def test_a_regression_cannot_be_a_bin(tmp_path):
    with pytest.raises(UserError, match="cannot run a regression"):
        ratings.trained(*ratings.rows(50, 0)).export(tmp_path / "model.bin")


def test_the_estimator_uses_the_fitted_threshold():
    texts, labels = noisy(1500, 0, labels=8)
    matrix = np.array([[own == [name] for name in ("l0", "l1")] for own in labels], int)
    matrix[::2] = 0  # No label is then more likely than not.
    estimator = FastTextClassifier().fit(texts, matrix)
    others = noisy(300, 1, labels=8)[0]
    given = [[str(n) for n in np.flatnonzero(row)] for row in estimator.predict(others)]
    assert given == [sorted(each.labels) for each in estimator.model_.predict(others)]
    assert (estimator.predict(others) != (estimator.predict_proba(others) >= 0.5)).any()


def test_a_threshold_for_score_replaces_the_models(tmp_path):
    model = saved(fasttext_app.train(*moderation.rows(300, 0)), tmp_path)
    (tmp_path / "a.jsonl").write_text('{"text": "lovely weather team"}\n')
    fasttext_app.score(model, tmp_path / "a.jsonl", tmp_path / "out", keep_above=0, any_label=True)
    assert 0 <= json.loads((tmp_path / "out/a.jsonl").read_text())["probability"] < 0.5


def test_one_label_is_read_from_its_own_column_and_an_empty_column_is_named(tmp_path, caplog):
    caplog.set_level("INFO")
    pairs = zip(*moderation.rows(300, 0), strict=True)
    lines = [f"{text},{int('rude' in own)},0\n" for text, own in pairs]
    (path := tmp_path / "a.csv").write_text("".join(["text,rude,threat\n", *lines]))
    model = fasttext_app.train(path, label_column=["rude", "threat"])
    assert model.labels == ["rude"] and "no row has a 1 for 'threat'" in caplog.text
    assert model.evaluate(path).predicted.micro_f1 == 1


def test_compressing_needs_rows_with_no_label_to_calibrate_on():
    texts, labels = moderation.rows(300, 0)
    flagged = [text for text, own in zip(texts, labels, strict=True) if own]
    with pytest.raises(UserError, match="empty_means_none=True"):
        fasttext_app.train(texts, labels).compress(valid=(flagged, list(filter(None, labels))))


def test_check_doubts_a_missing_label_and_a_needless_one():
    texts, labels = moderation.rows(600, 0)
    found = fasttext_app.check([*texts, "moron today", "garden book"], [*labels, [], ["spam"]])
    doubts = {(each.text, each.suggested) for each in found.suspects[:2]}
    assert doubts == {("moron today", "rude"), ("garden book", "(none)")}


def values_in(tmp_path, *cells):
    (path := tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"a\t{c}\n" for c in cells))
    return path


def test_points_separate_thousands_beside_a_decimal_comma(tmp_path):
    path = values_in(tmp_path, "1.450", "800", "12.500", "950,50")
    model = ratings.trained(["a", "b"], [0, 1])
    mean = model.evaluate(path).mae + model.predict("a").value
    assert mean == pytest.approx((1450 + 800 + 12500 + 950.5) / 4)


@pytest.mark.parametrize("cells", [("0.5", "950,50"), ("1.450", *["1"] * 300_000, "950,50")])
def test_a_decimal_point_beside_a_decimal_comma_is_refused(tmp_path, cells):
    with pytest.raises(UserError, match=r"line 2: .* as the others are written"):
        ratings.trained(values_in(tmp_path, *cells))
