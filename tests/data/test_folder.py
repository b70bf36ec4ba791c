import json

import pytest
from tfrecord import TFRecordWriter
from tfrecord.reader import tfrecord_loader

import fasttext_app
from fasttext_app import UserError
from tests.helpers import TEST, TRAIN, examples_of

SHARD = "part-00001-of-00003.tfrecord"


def records_of(shard):
    rows = tfrecord_loader(str(shard), None)
    return [{name: values.tolist() for name, values in row.items()} for row in rows]


def rewrite(shard, records):
    writer = TFRecordWriter(str(shard))
    for record in records:
        writer.write({name: (values, "int") for name, values in record.items()})
    writer.close()


def test_the_tfrecord_package_reads_our_shards_and_we_read_its(prepared):
    before, count = fasttext_app.train(prepared), 0
    for shard in prepared.glob("*.tfrecord"):
        records = records_of(shard)
        assert set(records[0]) == {"word_ids", "ngram_ids", "char_ids", "label"}
        count += len(records)
        rewrite(shard, records)
    assert count == len(examples_of(TRAIN)[0])
    assert fasttext_app.train(prepared).predict("my card") == before.predict("my card")


def test_soft_targets_are_a_list_of_floats(tmp_path):
    fasttext_app.prepare(["x", "y"], [{"a": 0.75, "b": 0.25}, "b"], out=tmp_path, shards=1)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 4
    records = records_of(tmp_path / "part-00000-of-00001.tfrecord")
    found = sorted((row["label"], row["label_probability"]) for row in records)
    assert found == [([0], [1]), ([0, 1], [0.25, 0.75])]


def test_shards_are_shuffled(tmp_path):
    fasttext_app.prepare(["x"] * 200, ["a"] * 100 + ["b"] * 100, out=tmp_path, shards=3)
    assert 0.3 < sum(row["label"][0] for row in records_of(tmp_path / SHARD)) / 67 < 0.7


def test_a_folder_trains_like_raw_text(prepared, model):
    texts = examples_of(TEST)[0]
    difference = fasttext_app.train(prepared).probabilities(texts) - model.probabilities(texts)
    assert abs(difference).mean() < 0.01  # The shards' order is the only difference.


def test_like_gives_the_scores_of_raw_text(prepared, model, model_file, tmp_path):
    texts, labels = examples_of(TEST)
    labels[0] = "new\nlabel \\n"
    for like in (prepared, model_file):
        fasttext_app.prepare(texts, labels, out=tmp_path / "test", like=like)
        assert model.evaluate(tmp_path / "test") == model.evaluate(texts, labels)


def test_other_features_are_refused(prepared, model, tmp_path):
    with pytest.raises(UserError, match="made with word_ngrams = 2, not 3"):
        fasttext_app.train(prepared, word_ngrams=3)
    with pytest.raises(UserError, match="made with char_ngrams = 2-5, not 0"):
        fasttext_app.prepare(TEST, out=tmp_path / "test", like=prepared, char_ngrams=0)
    fasttext_app.prepare(TEST, out=tmp_path / "test")
    with pytest.raises(UserError, match="`like`"):
        model.evaluate(tmp_path / "test")


@pytest.mark.parametrize(
    "name", [SHARD, "manifest.json", "vocabulary.txt", "labels.txt", "frequencies.safetensors"]
)
@pytest.mark.parametrize("missing", [False, True])
def test_a_missing_or_cut_file_is_named(prepared, name, missing):
    path = prepared / name
    path.unlink() if missing else path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=name):
        fasttext_app.train(prepared)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda records: records[1:], "has 84 records, not 85"),
        (lambda records: [{**row, "word_ids": [10**7]} for row in records], "beyond the table"),
        (lambda records: [{**row, "label": []} for row in records], "no label"),
        (lambda records: [{**row, "label": [0]} for row in records], "not the ones"),
    ],
)
def test_a_well_formed_shard_with_wrong_content_is_named(prepared, change, message):
    rewrite(prepared / SHARD, change(records_of(prepared / SHARD)))
    with pytest.raises(UserError, match=f"{SHARD}.*{message}"):
        fasttext_app.train(prepared)


def test_a_newer_format_asks_for_an_upgrade(prepared):
    manifest = json.loads((prepared / "manifest.json").read_text())
    (prepared / "manifest.json").write_text(json.dumps({**manifest, "version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        fasttext_app.train(prepared)


def test_only_our_own_folder_is_replaced(prepared):
    with pytest.raises(UserError, match="would be lost"):
        fasttext_app.prepare(TEST, out=prepared, like=prepared)
    fasttext_app.prepare(TRAIN, out=prepared, shards=1)
    assert len(list(prepared.glob("*.tfrecord"))) == 1
    (prepared / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        fasttext_app.prepare(TRAIN, out=prepared)
    assert (prepared / "notes.txt").read_text() == "mine"
