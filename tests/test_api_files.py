"""What the commands do with files, done from Python."""

import gzip
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import UserError
from fasttext_app.cli import app
from tests.helpers import TEST, TRAIN, examples_of

TEXTS = examples_of(TEST)[0]


def printed(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout_bytes


def test_predictions_go_to_a_path_or_an_open_file(model, model_file, tmp_path):
    model.predict_file(TEST, out=tmp_path / "a.jsonl.gz", k=2)
    stream = io.BytesIO()
    model.predict_file([TEST], out=stream, format="jsonl", k=2)
    expected = printed("predict", model_file, TEST, "--format", "jsonl", "--k", 2)
    assert gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes()) == expected
    assert stream.getvalue() == expected and expected.count(b"\n") == len(TEXTS)


def test_a_tables_columns_are_kept(model, tmp_path):
    frame = pd.DataFrame({"id": range(len(TEXTS)), "body": TEXTS})
    model.predict_file(frame, out=tmp_path / "a.csv", keep="id")
    written = pd.read_csv(tmp_path / "a.csv")
    assert written.id.equals(frame.id)
    assert written.label.tolist() == [each.label for each in model.predict(TEXTS)]


def test_a_text_is_never_taken_for_a_file(model):
    stream = io.BytesIO()
    model.predict_file(text=str(TEST), out=stream)
    assert stream.getvalue().count(b"\n") == 1
    with pytest.raises(UserError, match="late parcel"):
        model.predict_file(["late parcel"], out=stream)
    with pytest.raises(TypeError, match='Open it with "wb"'):
        model.predict_file(TEST, out=io.StringIO())


def test_vectors_go_to_a_file(model, tmp_path):
    model.embed_file(TEST, out=tmp_path / "a.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), model.embed(TEXTS))


def test_a_labels_strongest_words(model):
    words = model.strongest_words("delivery", top=5)
    assert len(words) == 5 and words == sorted(words, key=lambda pair: -pair[1])
    assert model.predict(words[0][0]).label == "delivery"
    with pytest.raises(TypeError, match="label must be"):
        model.strongest_words()


def test_compress_tells_what_it_cost(model_file, tmp_path):
    model, out = fasttext_app.load(model_file), tmp_path / "small"
    small = model.compress("30KB", TEST, out=out)
    change = small.compression
    assert change.bytes_before == model_file.stat().st_size
    assert change.bytes_after == out.stat().st_size
    assert (change.before, change.after) == (model.evaluate(TEST), small.evaluate(TEST))
    lost = change.before.precision_at_k - change.after.precision_at_k
    assert change.loss == pytest.approx(100 * lost) and model.compression is None


@pytest.mark.parametrize(
    "call",
    [
        lambda model, path: model.predict_file(TEST, out=path),
        lambda model, path: model.embed_file(TEST, out=path),
        lambda model, path: model.evaluate(TEST, report=path),
        lambda model, path: model.compress(out=path),
        lambda model, path: model.export(path),
        lambda model, path: fasttext_app.train(TRAIN, valid=0.1, init=model, report=path),
    ],
)
def test_no_output_replaces_the_models_own_file(model_file, tmp_path, call):
    path = shutil.copy(model_file, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="also an input"):
        call(fasttext_app.load(path), path)
    assert path.read_bytes() == model_file.read_bytes()


def test_train_checks_its_output_before_it_reads(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not a fasttext-app model, and would be lost"):
        fasttext_app.train(tmp_path / "missing.csv", out=tmp_path / "notes.txt")


def test_training_continues_from_a_model_as_from_its_file(tmp_path):
    model = fasttext_app.train(TRAIN, threads=1, out=tmp_path / "first")
    before = model.probabilities(TEXTS)
    for name, start in {"a": model, "b": tmp_path / "first"}.items():
        fasttext_app.train(TEST, init=start, threads=1, out=tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    np.testing.assert_array_equal(model.probabilities(TEXTS), before)
