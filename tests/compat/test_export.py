import fasttext
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.export.formats import export_model
from fasttext_app.model.fasttext.digits import format_rows
from fasttext_app.model.fasttext.vec import read_vec
from fasttext_app.model.loading import load_classifier
from tests.compat.oracle import TEXTS, assert_same_probabilities, their_probabilities
from tests.helpers import TRAIN, classifier_of

CLASSIC = {"config": "fasttext", "buckets": 5000, "dim": 12}


@pytest.mark.parametrize("name", ["softmax.bin", "ova.ftz", "hs.ftz", "ns.ftz"])
def test_a_fasttext_model_scores_the_same_in_our_format(their_files, tmp_path, name):
    export_model(load_classifier(their_files / name), tmp_path / "m.safetensors")
    models = (
        fasttext_app.load(path, verify=True)
        for path in (tmp_path / "m.safetensors", their_files / name)
    )
    np.testing.assert_array_equal(*(model.probabilities(TEXTS) for model in models))


def test_a_bin_comes_back_from_our_format(their_files, tmp_path):
    export_model(load_classifier(their_files / "hs.bin"), tmp_path / "m.safetensors")
    export_model(load_classifier(tmp_path / "m.safetensors"), tmp_path / "hs.bin")
    oracles = (fasttext.load_model(str(folder / "hs.bin")) for folder in (their_files, tmp_path))
    np.testing.assert_array_equal(*(their_probabilities(oracle, TEXTS) for oracle in oracles))


@pytest.mark.parametrize(
    "settings",
    [{}, {"loss": "ova", "char_ngrams": "1-3"}, {"word_ngrams": 1, "precision": "float16"}],
)
def test_fasttext_scores_a_classic_model_the_same(tmp_path, settings):
    model = fasttext_app.train(TRAIN, **CLASSIC, **settings)
    export_model(classifier_of(model), tmp_path / "m.bin")
    expected = their_probabilities(fasttext.load_model(str(tmp_path / "m.bin")), TEXTS)
    assert_same_probabilities(model.probabilities(TEXTS), expected, settings.get("loss"))


def test_what_fasttext_cannot_run_is_refused_by_name(their_files, tmp_path):
    refusals = {
        "with bias = true. Train with bias = false": fasttext_app.train(
            TRAIN, **CLASSIC, bias=True
        ),
        "tokenizer = unicode, .*weighting = tfidf": fasttext_app.train(TRAIN),
        "pruned": fasttext_app.load(their_files / "hs.ftz"),
        "unsupervised": fasttext_app.load(their_files / "skipgram.bin"),
    }
    for message, model in refusals.items():
        with pytest.raises(UserError, match=message):
            export_model(classifier_of(model), tmp_path / "m.bin")
    with pytest.raises(UserError, match="End it with"):
        export_model(classifier_of(model), tmp_path / "m.ftz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["skipgram.bin", "hs.ftz"])
def test_word_vectors(their_files, tmp_path, name):
    oracle = fasttext.load_model(str(their_files / name))
    export_model(load_classifier(their_files / name), tmp_path / "m.vec")
    words, vectors = read_vec(tmp_path / "m.vec", oracle.get_dimension())
    assert words.to_pylist() == oracle.words
    np.testing.assert_allclose(vectors, [oracle[word] for word in oracle.words], 1e-4, 1e-6)


@given(st.lists(st.floats(width=32), min_size=1, max_size=20), st.sampled_from([5, 6]))
def test_numbers_are_printed_as_by_printf(values, digits):
    ties = [0.5, 1.03125, 2.5e-5, 99999.5, 999999.5, 1234550, 0.0001, 9.99999e-5, 1e-45]
    row = np.array([values + ties], np.float32)
    assert format_rows(row, digits).to_pylist() == [
        "".join(f"{x:.{digits}g} " for x in row[0].tolist())
    ]
