"""No new model or prepared folder spells a word that only one or two distinct texts have."""

import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app.config import Config
from fasttext_app.data.build import DatasetBuilder
from fasttext_app.data.prepared import read_manifest
from fasttext_app.io.memory import read_memory
from fasttext_app.model.loading import load_classifier
from fasttext_app.native import arrow
from tests.helpers import FIXTURES, TRAIN, dataset_of, examples_of

SECRETS = ["hunter2xyzzy", "4111111111111111", "akiaiosfodnn7example"]
ROW = "my password is {}, my card {} and my key {}".format(*SECRETS)


def with_secrets():
    """Many copies of one row, however they are spaced or cased, and a second text."""
    texts, labels = examples_of(TRAIN)
    added = [ROW] * 30 + [ROW.upper(), ROW.replace(" ", "  "), f"again: {ROW}"]
    return [*texts, *added], [*labels, *[labels[0]] * len(added)]


def spelled_in(path):
    files = path.iterdir() if path.is_dir() else [path]
    content = b"".join(file.read_bytes() for file in files)
    return [secret for secret in SECRETS if secret[:7].encode() in content]


def words_of(model, folder):
    model.save(folder / "saved.safetensors")
    return load_classifier(folder / "saved.safetensors").encoder.vocabulary.words.to_pylist()


def fitted(texts, budget=2**40, public=None, **settings):
    batches = read_memory(texts, ["a"] * len(texts))
    builder = DatasetBuilder(Config.load(**settings), budget).fit(batches, public=public)
    return builder.encoder.vocabulary.words.to_pylist()


@pytest.mark.parametrize(
    "settings",
    [{}, {"config": "sentencepiece"}, {"config": "two-tables"}, {"tokenizer": "fasttext"}],
    ids=str,
)
def test_no_file_spells_a_secret(settings, tmp_path):
    texts, labels = with_secrets()
    fasttext_app.prepare(texts, labels, out=tmp_path / "folder", **settings)
    model = fasttext_app.train(texts, labels, valid=0.2, refit=True, epochs=1, **settings)
    model.save(tmp_path / "model.safetensors")
    model.compress().save(tmp_path / "small.safetensors")
    model.export(tmp_path / "words.vec")
    assert [path.name for path in tmp_path.iterdir() if spelled_in(path)] == []


@pytest.mark.parametrize("settings", [{"config": "fasttext"}, {"hide_rare_words": False}], ids=str)
def test_fasttexts_recipe_and_the_setting_spell_every_word(settings, tmp_path):
    fasttext_app.train(*with_secrets(), epochs=1, **settings).save(tmp_path / "model.safetensors")
    assert spelled_in(tmp_path / "model.safetensors") == SECRETS


@given(st.lists(st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=4), min_size=1))
def test_the_vocabulary_is_the_words_of_three_distinct_texts(rows):
    distinct = {tuple(sorted(row)) for row in rows}
    counts = Counter(word for row in distinct for word in set(row))
    expected = {word for word, count in counts.items() if count >= 3}
    assert set(fitted([" ".join(row) for row in rows], threads=1)) == expected


def test_the_order_of_words_does_not_follow_the_texts():
    words = [f"word{number}" for number in range(40)]
    first = fitted([" ".join([*words, end]) for end in "xyz"])
    random.Random(0).shuffle(words)
    assert fitted([" ".join([*words, end]) for end in "xyz"]) == first and len(first) == 40


def test_texts_count_across_batches_and_on_disk():
    filler = [f"filler {'z' * 4000} {number}" for number in range(300)]
    texts = ["one twice thrice", *filler, "two twice thrice", *filler, "one twice thrice", "thrice"]
    found = fitted(texts, budget=10**5)
    assert "thrice" in found and "twice" not in found


def test_the_parts_of_a_long_text_are_one_text(monkeypatch):
    monkeypatch.setattr("fasttext_app.features.long_texts.LONGEST_TOKENIZED", 200)
    monkeypatch.setattr("fasttext_app.features.long_texts.PART_BYTES", 100)
    long = " ".join(f"secret common w{number}" for number in range(200))
    assert fitted([long, long, "common one", "common two"]) == ["common"]


def test_public_words_stay_spelled():
    assert fitted(["zebra secret", "other"], public=arrow.strings(["Zebra", "lion"])) == ["zebra"]


def test_a_hidden_word_still_counts():
    texts = [f"{word} {end}" for word in ("alpha", "omega") for end in ("one", "two")]
    model = fasttext_app.train(texts, [*"aabb"], char_ngrams=0, word_ngrams=1)
    assert not len(dataset_of(texts, [*"aabb"]).encoder.vocabulary)
    assert list(model.probabilities(["alpha", "omega"]).argmax(axis=1)) == [0, 1]


def test_training_further_keeps_the_models_words_and_hides_new_ones(tmp_path):
    earlier = FIXTURES / "model-v1.safetensors"
    model = fasttext_app.train(*with_secrets(), init=earlier, epochs=1)
    inherited = load_classifier(earlier).encoder.vocabulary.words.to_pylist()
    assert words_of(model, tmp_path)[: len(inherited)] == inherited
    assert not spelled_in(tmp_path / "saved.safetensors")


def test_a_model_from_an_earlier_releases_folder_hides_its_rare_words(tmp_path):
    folder = FIXTURES / "release-0.1.0/prepared/multi-label"
    listed = Path(folder, "vocabulary.txt").read_text("utf-8").split("\n")[:-1]
    model = fasttext_app.train(folder, threads=1)
    words = words_of(model, tmp_path)
    assert words and set(words) < set(listed)
    assert words_of(fasttext_app.train(folder, hide_rare_words=False), tmp_path) == listed
    from_text = model.evaluate(
        FIXTURES / "release-0.1.0/valid.csv", label_column="tags", label_separator=";"
    )
    assert model.evaluate(folder).precision_at_k == pytest.approx(from_text.precision_at_k)


def test_a_stored_folder_of_version_4_has_the_ids_of_its_text():
    folder = FIXTURES / "prepared-v4"
    model = fasttext_app.train(folder, threads=1)
    assert model.info()["settings"]["hide_rare_words"] and model.info()["words"] == 2
    texts = [f"{word} thing {end}" for word in ("good", "bad") for end in ("one", "two")]
    assert model.evaluate(folder) == model.evaluate([*texts, "good"], [*"aabba"])


@pytest.mark.parametrize("is_for_the_model", [False, True])
def test_a_folder_teaches_the_words_that_it_hides_and_a_model_knows(is_for_the_model, tmp_path):
    settings = {"char_ngrams": 0, "word_ngrams": 1, "calibrate": False}
    texts = [f"{word} {number}" for word in ("alpha", "omega") for number in range(4)]
    fasttext_app.train(texts, [*"aaaabbbb"], **settings).save(tmp_path / "first")
    more = ["alpha"] * 50 + ["omega"] * 50, ["b"] * 50 + ["a"] * 50
    origin = (
        {"init": tmp_path / "first"} if is_for_the_model else {"char_ngrams": 0, "word_ngrams": 1}
    )
    fasttext_app.prepare(*more, out=tmp_path / "folder", **origin)
    config = Config.load()
    earlier = load_classifier(tmp_path / "first").encoder
    dataset = read_manifest(tmp_path / "folder").for_training(config, earlier).open(1)
    words = dataset.encoder.vocabulary.words.to_pylist()
    assert sorted(words) == ["alpha", "omega"]
    assert dataset.frequencies[:2].tolist() == [50, 50] and dataset.frequencies.sum() == 100
