import logging

import pytest

import fasttext_app
from fasttext_app import UserError
from tests.helpers import TEST, TRAIN, examples_of

TEXTS = examples_of(TEST)[0]


@pytest.fixture(scope="module")
def pieces_model():
    return fasttext_app.train(TRAIN, tokenizer="sentencepiece", vocab_size=600)


def test_a_small_text_lowers_the_vocabulary(caplog):
    with caplog.at_level(logging.INFO):
        fasttext_app.train(TRAIN, tokenizer="sentencepiece")
    assert "Lowered vocab_size to" in caplog.text


def test_spacing_and_labels_change_no_piece(pieces_model):
    assert pieces_model.predict("__label__x Late\r\n\tparcel") == pieces_model.predict(
        "late parcel"
    )


def test_a_prepared_folders_tokenizer_can_be_reused(pieces_model, tmp_path):
    fasttext_app.prepare(TRAIN, out=tmp_path / "train", tokenizer="sentencepiece", vocab_size=600)
    fasttext_app.prepare(TEST, out=tmp_path / "test", like=tmp_path / "train")
    assert pieces_model.evaluate(tmp_path / "test") == pieces_model.evaluate(TEST)
    again = fasttext_app.train(TRAIN, tokenizer_model=tmp_path / "train/tokenizer.model")
    assert again.predict(TEXTS) == pieces_model.predict(TEXTS)


def test_what_cannot_work_is_refused():
    with pytest.raises(UserError, match="not a SentencePiece model"):
        fasttext_app.train(TRAIN, tokenizer_model=TRAIN)
    han = ["".join(map(chr, range(start, start + 200))) for start in (0x4E00, 0x5E00)]
    with pytest.raises(UserError, match="Raise `vocab_size` to 660"):
        fasttext_app.train(han, ["a", "b"], tokenizer="sentencepiece", vocab_size=300)
