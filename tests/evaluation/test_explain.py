import json
import os
import pty
import subprocess

import numpy as np
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import fasttext_app
from fasttext_app.cli.understand import explain as explain_command
from fasttext_app.errors import UserError
from fasttext_app.evaluation.explain import (
    _by_token,
    explain,
    locate,
    strongest_words,
)
from fasttext_app.model.loading import load_classifier
from fasttext_app.native import arrow
from tests.compat.oracle import ODD_TEXTS, fit
from tests.helpers import APP, FIXTURES, TRAIN, classifier_of, encoder_for

WRITTEN = "My PARCEL Cafe\u0301 ＬＡＴＥ ½ İzmir \u1112\u1161\u11ab ｶﾞ包裹 ﬁne late late 😀"
TEXTS = [WRITTEN, "__label__x", "\x01", *ODD_TEXTS[2:]]
KINDS = {
    "folded": {"dim": 32, "init": "uniform"},
    "unfolded": {"dim": 8, "char_ngrams": (1, 3), "buckets": 50, "word_ngrams": 3},
    "two tables": {"config": "two-tables"},
    "two narrow tables": {"config": "two-tables", "dim": 6, "ngram_dim": 4},
    "fasttext": {"config": "fasttext", "buckets": 1000},
    "sentencepiece": {"tokenizer": "sentencepiece", "vocab_size": 500},
}
COMMAND = "import typer; from fasttext_app.cli.understand import explain; typer.run(explain)"


def trained(kind):
    return classifier_of(fasttext_app.train(TRAIN, **KINDS[kind]))


def assert_adds_up(model, text):
    scores = model.scores(model.encoder.encode(arrow.strings([text])))[0]
    for label in (None, model.labels[-1]):
        found = explain(model, text, label)
        expected = scores[model.labels.index(found.label)] if label else scores.max()
        total = found.bias + sum(token.contribution for token in found.tokens)
        assert [total, found.score] == pytest.approx([expected] * 2, abs=1e-4, rel=1e-5)
        assert "".join(part for part, _ in found.stretches()) == text


@pytest.mark.parametrize("kind", KINDS)
def test_contributions_add_up_to_the_score(kind):
    model = trained(kind)
    for text in TEXTS:
        assert_adds_up(model, text)


def test_they_add_up_for_fasttexts_files(tmp_path):
    theirs = fit(TRAIN)
    theirs.save_model(str(tmp_path / "m.bin"))
    theirs.quantize(cutoff=400, qnorm=True)
    theirs.save_model(str(tmp_path / "m.ftz"))
    for model in map(load_classifier, tmp_path.iterdir()):
        for text in TEXTS:
            assert_adds_up(model, text)
        assert [token.text for token in explain(model, "Late!").tokens] == ["Late!", "</s>"]


@given(st.text(min_size=1).filter(str.strip))
def test_they_add_up_for_any_text(model, text):
    assert_adds_up(classifier_of(model), text)


def test_words_are_shown_as_written(model):
    words = [token.text for token in explain(classifier_of(model), WRITTEN).tokens]
    assert words == WRITTEN.replace("包", " 包 ").split()


def test_pieces_are_shown_as_written():
    tokens = explain(trained("sentencepiece"), f"__label__my  {WRITTEN}").tokens
    words = [token.text for token in tokens]
    assert "".join(words) == WRITTEN.replace(" ", "") and {"包", "裹", "😀"} < set(words)


def owners_of(encoder, tokens):
    """For each of a text's ids, in the encoder's order, the tokens that it is made of."""
    settings, count = encoder.settings, len(tokens.keys)
    known = encoder.vocabulary.index.find(tokens.keys) >= 0
    yield from ([token] for token in range(count) if known[token] or settings.oov_buckets)
    for first in range(count):
        for last in range(first + 1, min(first + settings.word_ngrams, count)):
            yield list(range(first, last + 1))
    shortest, longest = settings.char_ngrams
    spellings = tokens.strings(np.arange(count)).to_pylist()
    count -= spellings[-1:] == ["</s>"]
    for run in filter(len, np.split(np.arange(count), np.flatnonzero(~tokens.joined)[1:])):
        owners = [run[0], *(token for token in run for _ in spellings[token]), run[-1]]
        for start in range(len(owners) - 1 if longest else 0):
            for stop in range(max(2, start + shortest), min(start + longest, len(owners)) + 1):
                yield owners[start:stop]


def test_an_ngram_is_split_among_its_words():
    encoder = encoder_for(["a"], oov_buckets=0, char_ngrams=(3, 3))
    tokens, _ = locate(encoder, "a 包裹")
    assert list(owners_of(encoder, tokens)) == [
        [0],
        [0, 1],
        [1, 2],
        [0, 0, 0],
        [1, 1, 2],
        [1, 2, 2],
    ]


@given(
    st.sampled_from(TEXTS) | st.text("ab 包裹!é", max_size=12),
    st.sampled_from([0, (1, 1), (1, 4), (2, 5), (4, 6)]),
    st.sampled_from(["unicode", "fasttext"]),
    st.integers(1, 4),
    st.integers(0, 1),
)
def test_each_id_is_shared_among_its_tokens(text, lengths, tokenizer, ngrams, oov):
    settings = {"char_ngrams": lengths, "word_ngrams": ngrams, "oov_buckets": oov}
    encoder = encoder_for(["a", "late"], tokenizer=tokenizer, **settings)
    tokens, _ = locate(encoder, text)
    ids, expected = encoder.encode_tokens(tokens), np.zeros(len(tokens.keys))
    values = np.random.default_rng(0).random(len(ids.values), np.float32)
    for owners, value in zip(owners_of(encoder, tokens), values, strict=True):
        np.add.at(expected, owners, value / len(owners))
    np.testing.assert_allclose(_by_token(encoder, tokens, ids, values), expected, rtol=1e-5)


def test_a_long_text_adds_up_and_a_longer_one_is_refused(model):
    assert_adds_up(classifier_of(model), "parcels arriving unbelievably late " * 9000)
    with pytest.raises(UserError, match="limit of 1 MB"):
        model.explain("\ufdfa" * 40_000)


def test_the_telling_word_gets_the_credit():
    texts = [f"the {word} is here {n}" for n in range(20) for word in ("cat", "car")]
    model = classifier_of(fasttext_app.train(texts, ["animal", "vehicle"] * 20))
    tokens = explain(model, "the CAT is here").tokens
    assert max(tokens, key=lambda token: token.contribution).text == "CAT"
    assert explain(model, "the cat", "vehicle").tokens[1].contribution < 0
    assert strongest_words(model, "__label__vehicle", 1)[0][0] == "car"


def test_refusals(model):
    with pytest.raises(UserError, match="hs loss"):
        explain(load_classifier(FIXTURES / "pruned-hs-v2.safetensors"), "late")
    with pytest.raises(UserError, match="nearest are delivery"):
        explain(classifier_of(model), "late", "delivry")
    with pytest.raises(UserError, match="blank"):
        explain(classifier_of(model), " ")


def test_only_a_terminal_gets_colour_and_none_gets_the_texts_controls(model_file):
    app = typer.Typer()
    app.command()(explain_command)
    arguments = [str(model_file), "--text", "late parcel \x1b[2J\x9b"]
    piped = CliRunner().invoke(app, arguments).stdout
    assert piped.startswith("late parcel \\x1b[2J\\x9b\n") and "\x1b" not in piped
    found = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert found["label"] == "delivery" and found["tokens"][1]["text"] == "parcel"

    screen, terminal = pty.openpty()
    command = [APP[0], "-c", COMMAND, *arguments]
    subprocess.run(command, stdout=terminal, check=True, env={**os.environ, "NO_COLOR": ""})
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as stream:
        shown = stream.read(4096).decode()
    assert "mparcel\x1b[0m" in shown and "\x1b[2J" not in shown
