import fasttext
import numpy as np
import pytest

from fasttext_app import compat
from fasttext_app.compat.centroids import quantized
from fasttext_app.errors import UserError
from fasttext_app.model.fasttext.codec import dense
from tests.compat.oracle import (
    SMALL,
    TEXTS,
    as_matrix,
    assert_same_probabilities,
    their_probabilities,
)
from tests.helpers import TEST, TRAIN, succeeds

TUNING = {"autotuneValidationFile": TEST, "autotuneDuration": 2, "thread": 1}


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("softmax", {}),
        ("softmax", {"cutoff": 600, "dsub": 4, "qnorm": True, "qout": True}),
        ("ova", {"cutoff": 500, "dsub": 5}),
        ("hs", {"cutoff": 500, "retrain": True, "input": TRAIN}),
    ],
)
def test_fasttext_scores_our_ftz_as_we_do(their_files, tmp_path, loss, options):
    model = compat.load_model(their_files / f"{loss}.bin")
    before, words = model.test(TEST)[1], model.words
    model.quantize(**options)
    model.save_model(tmp_path / "m.ftz")
    oracle = fasttext.load_model(str(tmp_path / "m.ftz"))
    assert oracle.is_quantized() and model.is_quantized()
    assert model.words == oracle.words and (model.words != words) == ("cutoff" in options)
    found = as_matrix(model.predict(TEXTS, k=-1), oracle.labels)
    assert_same_probabilities(found, their_probabilities(oracle, TEXTS), loss)
    assert oracle.test(str(TEST))[1] > before - 0.1
    with pytest.raises(UserError, match="quantised"):
        model.quantize()


def test_centroids_beat_an_even_grid():
    points = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)
    step = np.ptp(points) / 16
    assert np.mean((dense(quantized(points, 2, False, 1)) - points) ** 2) < step**2 / 12 / 2


def test_retraining_recovers_from_a_hard_cut(their_files):
    scores = []
    for retrain in (False, True):
        model = compat.load_model(their_files / "softmax.bin")
        model.quantize(TRAIN, cutoff=30, retrain=retrain, lr=0.5, thread=1)
        scores.append(model.test(TRAIN)[1])
    assert scores[1] > scores[0]
    with pytest.raises(UserError, match="training file"):
        compat.load_model(their_files / "softmax.bin").quantize(cutoff=30, retrain=True)


def test_autotuning_beats_the_defaults_and_keeps_what_is_given():
    plain = compat.train_supervised(TRAIN, dim=12, thread=1)
    tuned = compat.train_supervised(TRAIN, dim=12, **TUNING)
    assert tuned.dim == tuned.get_dimension() == 12 and tuned.lr != plain.lr
    assert tuned.test(TEST)[1] > plain.test(TEST)[1]


@pytest.mark.parametrize("metric", ["f1:__label__privacy", "precisionAtRecall:30"])
def test_autotuning_stops_when_nothing_is_open(metric):
    settings = SMALL | TUNING | {"autotuneDuration": 3600, "autotuneMetric": metric}
    assert compat.train_supervised(TRAIN, **settings).epoch == SMALL["epoch"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"autotuneMetric": "accuracy"}, "metric must be"),
        ({"autotuneMetric": "f1:nothing"}, "no label"),
        ({"autotuneValidationFile": "missing.txt"}, "Cannot read"),
        ({"autotuneModelSize": "1K", "autotuneDuration": 1}, "model size"),
    ],
)
def test_autotuning_mistakes(settings, message):
    with pytest.raises(UserError, match=message):
        compat.train_supervised(TRAIN, **TUNING | settings)


def test_the_commands_write_an_ftz(their_files, tmp_path):
    (tmp_path / "m.bin").write_bytes((their_files / "softmax.bin").read_bytes())
    succeeds("classic", "quantize", "-output", tmp_path / "m", "-cutoff", 300, "-qnorm")
    assert fasttext.load_model(str(tmp_path / "m.ftz")).is_quantized()

    flags = [
        word for name, value in (SMALL | {"thread": 1}).items() for word in (f"-{name}", value)
    ]
    tuning = "-autotune-validation", TEST, "-autotune-duration", 4, "-autotune-modelsize", "28K"
    succeeds("classic", "supervised", "-input", TRAIN, "-output", tmp_path / "t", *flags, *tuning)
    assert 27_900 < (tmp_path / "t.ftz").stat().st_size <= 28_000
    ours, whole = (fasttext.load_model(str(tmp_path / name)) for name in ("t.ftz", "m.bin"))
    assert ours.test(str(TEST))[1] > whole.test(str(TEST))[1] - 0.05
