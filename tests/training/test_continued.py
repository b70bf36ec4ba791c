import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.compat import train_supervised
from fasttext_app.model.tree import children_of, paths_of, with_rarer_labels
from tests.helpers import FIXTURES, TEST, TRAIN, examples_of, succeeds, unpacked

TEXTS, LABELS = examples_of(TRAIN)
NEW_TEXTS = [f"zebra {word} okapi" for word in ("grazes", "runs", "sleeps", "drinks")] * 8
NEW_LABELS = ["animals"] * len(NEW_TEXTS)


@pytest.mark.parametrize(
    "name",
    [
        "model-v1.safetensors",
        "two-tables-v1.safetensors",
        "calibrated-v2.safetensors",
        "compressed-v3.safetensors",
        "imported-ova-v2.safetensors",
        "pruned-hs-v2.safetensors",
    ],
)
def test_training_starts_from_the_models_scores(name):
    old = fasttext_app.load(FIXTURES / name)
    new = fasttext_app.train(NEW_TEXTS, [old.labels[0]] * 32, init=FIXTURES / name, lr=1e-9)
    texts = ["my parcel is late", "green car", "the card was charged"]
    assert new.labels == old.labels
    np.testing.assert_allclose(new.probabilities(texts), old.probabilities(texts), atol=0.02)


@pytest.mark.parametrize("form", ["raw", "streamed", "folder", "streamed folder"])
def test_new_words_and_labels_are_learned_beside_the_old(form, model, model_file, tmp_path):
    data = [*TEXTS[::4], *NEW_TEXTS], [*LABELS[::4], *NEW_LABELS]
    if "folder" in form:
        fasttext_app.prepare(*data, out=tmp_path / "new")
        data = [tmp_path / "new"]
    grown = fasttext_app.train(*data, init=model_file, memory="1MB" if "streamed" in form else None)
    assert grown.labels == [*model.labels, "animals"] and grown.info()["settings"]["dim"] == 16
    assert grown.predict("okapi").labels == ["animals"]
    assert grown.evaluate(TRAIN).precision_at_k > 0.97


@pytest.mark.parametrize("loss", ["softmax", "hs"])
def test_a_fasttext_model_grows_and_is_still_one(loss, tmp_path):
    old = train_supervised(str(TRAIN), epoch=60, lr=1.0, loss=loss, dim=16, thread=1, verbose=0)
    old.save_model(str(tmp_path / "old.bin"))
    lines = [*TRAIN.read_text().splitlines()[::2], *(f"__label__animals {t}" for t in NEW_TEXTS)]
    (tmp_path / "new.txt").write_text("\n".join(lines))
    succeeds("train", tmp_path / "new.txt", "--init", tmp_path / "old.bin", "--out", tmp_path / "m")
    fasttext_app.load(tmp_path / "m").export(tmp_path / "new.bin")
    grown = fasttext_app.load(tmp_path / "new.bin")
    assert grown.predict("zebra runs okapi").labels == ["animals"]
    assert grown.evaluate(TRAIN).precision_at_k > 0.9


@given(st.lists(st.integers(1, 9), min_size=2, max_size=12), st.integers(1, 6))
def test_added_labels_leave_the_tree_as_it_was(counts, added):
    counts = np.array(sorted(counts, reverse=True))
    grown = with_rarer_labels(counts, added)
    assert len(children_of(grown)) == 2 * (len(counts) + added - 1)
    old, new = paths_of(counts), paths_of(grown)
    for label in range(len(counts)):
        was, now = (slice(*paths.offsets[label : label + 2]) for paths in (old, new))
        kept = new.values[now] >= added
        assert (new.values[now][kept] - added).tolist() == old.values[was].tolist()
        assert new.weights[now][kept].tolist() == old.weights[was].tolist()


def test_the_second_half_of_real_data_adds_to_the_first(tmp_path):
    train, test = (unpacked(f"banking77/{split}.txt", tmp_path) for split in ("train", "test"))
    texts, labels = examples_of(train)
    first = fasttext_app.train(texts[::2], labels[::2])
    first.save(tmp_path / "first")
    both = fasttext_app.train(texts[1::2], labels[1::2], init=tmp_path / "first")
    assert both.evaluate(test).precision_at_k > first.evaluate(test).precision_at_k + 0.01


def test_a_softmax_over_many_labels_keeps_what_it_knew_under_ova(tmp_path):
    train, test = (unpacked(f"cooking/{split}.txt", tmp_path) for split in ("train", "test"))
    lines = train.read_text(encoding="utf-8").splitlines(keepends=True)
    for name, part in {"old.txt": lines[:3000], "new.txt": lines[3000:4000]}.items():
        (tmp_path / name).write_text("".join(part), encoding="utf-8")
    old = fasttext_app.train(tmp_path / "old.txt", loss="softmax")
    old.save(tmp_path / "old")
    new = fasttext_app.train(tmp_path / "new.txt", init=tmp_path / "old", loss="ova", epochs=2)
    assert new.evaluate(test).precision_at_k > old.evaluate(test).precision_at_k - 0.02


def test_a_new_label_alone_can_be_validated_and_refitted(model_file):
    grown = fasttext_app.train(NEW_TEXTS, NEW_LABELS, init=model_file, valid=TEST, refit=True)
    assert grown.predict("okapi").labels == ["animals"]
    assert grown.evaluate(TRAIN).precision_at_k > 0.97


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"word_ngrams": 3}, "made with word_ngrams = 2, not 3"),
        ({"weighting": "count"}, "made with weighting = tfidf, not count"),
        ({"dim": 4}, "has dim 8, which cannot shrink"),
        ({"loss": "hs"}, "cannot become hs"),
    ],
)
def test_settings_that_the_model_fixes_are_refused(model_file, settings, message):
    with pytest.raises(UserError, match=message):
        fasttext_app.train(TRAIN, init=model_file, **settings)


def test_a_folder_with_other_features_is_refused(model_file, tmp_path):
    fasttext_app.prepare(TRAIN, out=tmp_path, buckets=100)
    with pytest.raises(UserError, match="prepared with other features"):
        fasttext_app.train(tmp_path, init=model_file)


def test_a_folder_is_prepared_for_a_models_own_tokenizer(tmp_path):
    old, folder = tmp_path / "old", tmp_path / "folder"
    fasttext_app.train(TRAIN, tokenizer="sentencepiece", vocab_size=500, buckets=999).save(old)
    fasttext_app.prepare([*TEXTS, *NEW_TEXTS], [*LABELS, *NEW_LABELS], out=folder, init=old)
    assert fasttext_app.train(folder, init=old).predict("zebra okapi").labels == ["animals"]


def test_a_models_word_keeps_learning_when_it_is_rare_in_the_new_text(tmp_path):
    settings = {"max_words": 2, "word_ngrams": 1, "char_ngrams": 0}
    fasttext_app.train(["x", "y"], ["a", "b"], **settings).save(tmp_path / "old")
    texts, labels = ["p p p p", "q q q q", "x"] * 9, ["a", "b", "b"] * 9
    assert fasttext_app.train(texts, labels, init=tmp_path / "old").predict("x").labels == ["b"]


def test_a_checkpoint_outlasts_a_change_of_memory(model_file, tmp_path, caplog):
    settings = {"init": model_file, "checkpoint": tmp_path}
    fasttext_app.train(TRAIN, **settings)
    with caplog.at_level("INFO", "fasttext_app"):
        fasttext_app.train(TRAIN, memory="1MB", **settings)
    assert "Streaming" in caplog.text and "Carrying on" in caplog.text
