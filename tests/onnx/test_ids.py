"""The graph's ids must be exactly the encoder's."""

import functools
import random
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fasttext_app.export.onnx.graph import Graph
from fasttext_app.export.onnx.ids import text_ids
from fasttext_app.export.onnx.tokens import Tokenizer
from fasttext_app.features.counted_ids import listed
from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import tokenize
from fasttext_app.native import arrow
from tests.helpers import encoder_for
from tests.onnx.runtime import session_of

WORDS = ["</s>", "ab", "é", "猫", "'", "a"]
RAW = {"normalize": False, "lowercase": False}
SETTINGS = {
    "default": {"strip_invisible": True, "char_ngrams": "2-5", "buckets": 10**8},
    "released": {"strip_invisible": False, "char_ngrams": "1-3", "word_ngrams": 4},
    "stripping alone": {**RAW, "strip_invisible": True, "char_ngrams": "1", "oov_buckets": 0},
    "fastText": {**RAW, "tokenizer": "fasttext", "char_ngrams": "1-6", "oov_buckets": 0},
    "cleaned fastText": {"tokenizer": "fasttext", "strip_invisible": True, "word_ngrams": 1},
}
INVISIBLE = "\u00ad\u034f\u061c\u180b\u200b\u200c\u200d\ufe0f\ufeff\U000e0067"
PIECES = [
    *"abAÉé_<> \t\0\n\u00a0\u0085.’“猫のไ😀İȺ\U00010400\U0001f3f4مᠠ\u0301\u0323",
    *INVISIBLE,
    *("</s>", "__label__", "__LABEL__", "ab", "w" * 40),
]
CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]


@functools.cache
def graph_for(name):
    encoder, graph = encoder_for(WORDS, **SETTINGS[name]), Graph()
    text = graph.input("text", np.uint8, ["bytes"])
    for column, ids in enumerate(text_ids(Tokenizer(graph, encoder.settings), encoder, text)):
        graph.output(f"ids{column}", ids or graph.constant(np.zeros(0, int)), np.int64, [None])
    return encoder, session_of(graph.to_bytes())


def ids_of(name, data):
    return graph_for(name)[1].run(None, {"text": np.frombuffer(data, np.uint8)})


def assert_same_ids(name, text):
    encoder = graph_for(name)[0]
    if encoder.settings.normalize:  # The frozen tables know more characters than Python may.
        nfkc = replace(encoder.settings, lowercase=False, strip_invisible=False)
        parts = [normalize(arrow.strings([part]), nfkc)[0].as_py() for part in text.split("’")]
        text = "’".join(parts).replace('"', "”")
    expected = listed(encoder.encode(arrow.strings([text]))).to_lists()
    for found, wanted in zip(ids_of(name, text.encode()), expected, strict=True):
        np.testing.assert_array_equal(np.sort(found), np.sort(wanted))


@pytest.mark.parametrize("name", SETTINGS)
@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_any_text_gets_the_encoders_ids(name, text):
    assert_same_ids(name, text)


@pytest.mark.parametrize("name", SETTINGS)
def test_every_pair_of_pieces_gets_them(name):
    pieces = [piece for piece in PIECES if piece != "</s>"]
    assert_same_ids(name, " ".join(first + second for first in pieces for second in pieces))


def test_every_character_is_cleaned_and_split_alike():
    """Of the planes that are empty, private or all Han, a sample is enough."""
    chosen = [c for c in CHARACTERS if c < "\U00020000" or ord(c) % 97 == 0 or ord(c) >> 9 == 0x700]
    encoder, graph = graph_for("default")[0], Graph()
    text = graph.input("text", np.uint8, ["bytes"])
    tokens = Tokenizer(graph, encoder.settings).tokenize(text)
    for name in ("data", "starts", "stops"):
        graph.output(name, getattr(tokens, name), np.int64, [None])
    nfkc = replace(encoder.settings, lowercase=False, strip_invisible=False)
    texts = normalize(arrow.strings(["".join(f"a{c}\u200d" for c in chosen)]), nfkc)
    session = session_of(graph.to_bytes())
    data, starts, stops = session.run(None, {"text": arrow.to_bytes(texts)[0]})
    expected = tokenize(normalize(texts, encoder.settings), "unicode")
    np.testing.assert_array_equal(data[: len(expected.data)], expected.data)
    np.testing.assert_array_equal([starts, stops], [expected.starts, expected.stops])


def test_what_an_invisible_character_kept_apart_is_composed():
    forms = (unicodedata.normalize("NFD", c) for c in CHARACTERS[:0x20000])
    forms = [form for form in forms if len(form) > 1]
    forms = [form for n, form in enumerate(forms) if not "\u1100" <= form < "\u1113" or n % 37 == 0]
    cut = (f"{form[:at]}\u00ad{form[at:]}" for form in forms for at in range(1, len(form)))
    assert_same_ids("default", " ".join(cut))

    chance = random.Random(0)
    pieces = [
        *"aeoωếᾆ각가\u1100\u1161\u11a7\u11a8\u09c7\u09be\u0dd9\u0dcf\u0dca <\u00ad\u00ad\u00ad"
    ]
    pieces += "\u0300\u0301\u0302\u0313\u031b\u0323\u0328\u0338\u0342\u0345\u05b8\u034f"
    pieces += "\U00016d63\U00016d67\U0001611e"  # Each of the last two composes with itself.
    assert_same_ids("default", "\u00ad\u0301" + "".join(chance.choices(pieces, k=4000)))


def test_tokens_of_very_unequal_lengths_are_hashed_whole():
    words = ["x" * size for size in (5000, 1, 700, 90, 2, 30)] + ["ab"] * 400
    assert_same_ids("fastText", " ".join(words))
    assert_same_ids("default", " ".join(words))


@given(st.binary(max_size=30), st.integers(0, 5))
def test_bytes_that_are_not_utf8_give_ids_in_range_whatever_the_padding(data, zeros):
    for name in ("default", "fastText"):
        found = np.concatenate(ids_of(name, data))
        assert ((found >= 0) & (found < graph_for(name)[0].id_count)).all()
        assert found.tolist() == np.concatenate(ids_of(name, data + bytes(zeros))).tolist()
