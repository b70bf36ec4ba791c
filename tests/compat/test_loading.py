import contextlib
import pickle
import struct

import fasttext
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError, compat
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.convert import to_classifier
from fasttext_app.native import arrow
from tests.compat.oracle import LOSSES, TEXTS, assert_same_probabilities, fit, their_probabilities
from tests.helpers import TEST, TRAIN, classifier_of, examples_of, shared, unpacked


def assert_scores_as_fasttext(path, texts):
    model, oracle = fasttext_app.load(path, verify=True), fasttext.load_model(str(path))
    assert [f"__label__{name}" for name in model.labels] == oracle.labels
    loss = model.info()["settings"]["loss"]
    assert_same_probabilities(model.probabilities(texts), their_probabilities(oracle, texts), loss)
    return model


@pytest.mark.parametrize("ending", ["bin", "ftz"])
@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_scores_as_in_fasttext(their_files, loss, ending):
    assert assert_scores_as_fasttext(their_files / f"{loss}.{ending}", TEXTS).info()["folded"]


@pytest.mark.parametrize(
    "name", ["lid.176.ftz", "cooking.model.bin", "fastrtext_classification.bin"]
)
def test_published_models_score_as_in_fasttext(name, tmp_path):
    lines = unpacked("sib200_langid/test.txt", tmp_path).read_text("utf-8").split("\n")
    assert_scores_as_fasttext(shared(f"models/{name}"), lines[::100] + TEXTS)


def test_a_quantised_output_and_a_model_pruned_to_its_words(tmp_path):
    texts = examples_of(TRAIN)[0] * 2
    (tmp_path / "t").write_text("".join(f"__label__{n % 300} {x}\n" for n, x in enumerate(texts)))
    oracle = fit(tmp_path / "t", dim=7, wordNgrams=1, maxn=0, epoch=10)
    oracle.quantize(qout=True, qnorm=True, cutoff=280)
    oracle.save_model(str(tmp_path / "m"))
    assert not assert_scores_as_fasttext(tmp_path / "m", TEXTS).info()["folded"]


def test_version_11_has_no_character_ngrams(their_files, tmp_path):
    content = (their_files / "softmax.bin").read_bytes()
    (tmp_path / "m").write_bytes(content[:4] + struct.pack("<i", 11) + content[8:])
    assert assert_scores_as_fasttext(tmp_path / "m", TEXTS).info()["settings"]["char_ngrams"] == (
        0,
        0,
    )


def test_a_bin_is_mapped_and_pickles(their_files):
    model = fasttext_app.load(their_files / "hs.bin")
    assert not classifier_of(model).tables[0].flags.writeable
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS, k=3) == model.predict(TEXTS, k=3)


def test_an_unsupervised_model_refuses_to_classify(their_files):
    model, classic = (
        load(their_files / "skipgram.bin") for load in (fasttext_app.load, compat.load_model)
    )
    attempts = [
        lambda: model.predict(["card"]),
        lambda: model.probabilities("card"),
        lambda: model.evaluate(TEST),
        lambda: classic.predict("card"),
        lambda: classic.test(TEST),
    ]
    for attempt in attempts:
        with pytest.raises(UserError, match="unsupervised"):
            attempt()


@pytest.mark.parametrize("name", ["softmax.bin", "skipgram.bin"])
def test_saving_gives_the_same_bytes(their_files, tmp_path, name):
    compat.load_model(their_files / name).save_model(tmp_path / name)
    assert (tmp_path / name).read_bytes() == (their_files / name).read_bytes()


def test_a_saved_ftz_scores_the_same_in_fasttext(their_files, tmp_path):
    compat.load_model(their_files / "hs.ftz").save_model(tmp_path / "hs.ftz")
    oracles = (fasttext.load_model(str(folder / "hs.ftz")) for folder in (their_files, tmp_path))
    np.testing.assert_array_equal(*(their_probabilities(oracle, TEXTS) for oracle in oracles))


@pytest.mark.parametrize("name", ["softmax.bin", "hs.ftz"])
def test_a_file_cut_anywhere_is_refused(their_files, tmp_path, name):
    content = (their_files / name).read_bytes()
    for size in [*range(4, 120, 7), *range(120, len(content), 997), len(content) - 1]:
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(UserError, match=r"cut is a damaged fastText model \(it is cut short"):
            fasttext_app.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        (4, 13, "version is 13"),
        (8, 17, "does not fit"),
        (8, -1, "impossible"),
        (28, 99, "word_ngrams must be"),
        (32, 5, "impossible"),
        (40, 699, "does not fit"),
        (68, 5, "numbers of words and labels"),
        (-4, 0x7FC00000, "not a number"),
    ],
)
def test_an_inconsistent_file_is_refused(their_files, tmp_path, at, value, message):
    content = bytearray((their_files / "softmax.bin").read_bytes())
    struct.pack_into("<i", content, at, value)
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(UserError, match=f"bad is .*{message}"):
        fasttext_app.load(tmp_path / "bad")


@given(data=st.data(), value=st.integers(-2, 300) | st.integers(-(2**31), 2**31 - 1))
def test_a_changed_number_is_refused_or_leaves_a_sound_model(their_files, data, value):
    content = bytearray((their_files / "hs.ftz").read_bytes())
    stored = codec.parse(bytes(content))
    matrix = content.index(stored.input.stored.tobytes())
    quantiser = matrix + 21 + stored.input.codes.size
    edges = [*range(4, 140), *range(matrix - 40, matrix + 21), *range(quantiser, quantiser + 16)]
    struct.pack_into("<i", content, data.draw(st.sampled_from(edges)), value)
    model = None
    with contextlib.suppress(ValueError):
        model = to_classifier(codec.parse(bytes(content)))
    if model:
        row_ids = model.tfidf.row_ids
        assert row_ids.min() >= 0 and row_ids.max() < model.encoder.id_count
        assert model.tables[0].shape == (len(set(row_ids)), model.width)
        assert model.vectors(model.encoder.encode(arrow.strings(TEXTS))).shape == (len(TEXTS), 18)


def test_a_model_that_has_labelled_one_text_still_pickles(their_files):
    model = compat.load_model(their_files / "hs.bin")
    labels = model.predict("card")[0]
    assert pickle.loads(pickle.dumps(model)).predict("card")[0] == labels
