import numpy as np
import pyarrow.parquet as pq
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.io.vector_file import write_vectors
from fasttext_app.model.vectors import text_vectors
from fasttext_app.native import arrow
from tests.helpers import TEST, TRAIN, classifier_of, examples_of


def test_the_output_layer_turns_vectors_into_the_probabilities():
    model, texts = fasttext_app.train(TRAIN, dim=9, ngram_dim=3), examples_of(TEST)[0]
    own = classifier_of(model)
    powers = np.exp(text_vectors(own, arrow.strings(texts)) @ own.head.weight.T + own.head.bias)
    expected = powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.probabilities(texts), expected, atol=1e-5)


@pytest.mark.parametrize("rows", [0, 1234])
def test_vectors_are_written_a_part_at_a_time(tmp_path, rows):
    vectors = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    for name in ("v.npy", "v.parquet"):
        write_vectors(np.split(vectors, [0, 5, 1000]), 3, tmp_path / name)
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), vectors, strict=True)
    assert pq.read_table(tmp_path / "v.parquet")["embedding"].to_pylist() == vectors.tolist()
    with pytest.raises(UserError, match="End it with"):
        write_vectors([vectors], 3, tmp_path / "v.csv")
