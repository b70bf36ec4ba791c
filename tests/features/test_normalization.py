import hashlib
import random
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app.config import Features
from fasttext_app.errors import UserError
from fasttext_app.features.cleaning import clean, cleaners_named
from fasttext_app.features.normalization import normalize, normalize_one, original_spans
from fasttext_app.native import arrow
from tests.helpers import TRAIN, shared
from tools import unicode_tables

STRIPPED = Features(strip_invisible=True)
# Every version of Python that is supported agrees on these characters.
PARTS = [
    *"Ae<ÉÅ’ﬁ½ﷺİȺ각가ｶﾞ猫😀\u00ad\u200d\u0301\u0323\u0338\u0344\u1100\u1161\u11a8",
    "Plain text, Z",
]
TEXTS = st.lists(st.sampled_from(PARTS)).map("".join)


def normalized(text, settings):
    return normalize(arrow.strings([text]), settings)[0].as_py()


def every_character_and_random_sequences():
    ranges = [(0x41, 0x7B), (0xC0, 0x500), (0x300, 0x370), (0x900, 0x1200), (0x1E00, 0x2200)]
    ranges += [(0x3040, 0x3400), (0xAC00, 0xAC40), (0xFB00, 0x10000), (0x11300, 0x11400)]
    draw = random.Random(0).random  # Only this method is the same in every version of Python.
    chosen = (ranges[int(draw() * len(ranges))] for _ in range(300_000))
    mixed = "".join(chr(start + int(draw() * (stop - start))) for start, stop in chosen)
    return arrow.strings([*unicode_tables.CHARACTERS, mixed])


def test_texts_are_normalised_as_the_first_release_did():
    texts, digests = every_character_and_random_sequences(), []
    for settings in Features(), Features(lowercase=False), Features(normalize=False):
        data, offsets = arrow.to_bytes(normalize(texts, settings))
        digests.append(hashlib.sha256(data.tobytes() + offsets.tobytes()).hexdigest()[:16])
    assert digests == ["13bfecf7a4e9f0c7", "c3cc184f650b6132", "a80540301147d570"]


@given(st.lists(TEXTS, max_size=4), st.booleans(), st.booleans(), st.booleans())
def test_batches_and_single_texts_match_pythons_own_rules(texts, nfkc, lowercase, strip):
    settings = Features(normalize=nfkc, lowercase=lowercase, strip_invisible=strip)
    expected = texts = [text.replace("\u200d", "") for text in texts]
    if strip:
        expected = [text.replace("\u00ad", "") for text in expected]
    if nfkc:
        expected = [unicodedata.normalize("NFKC", text).replace("’", "'") for text in expected]
    if lowercase:
        expected = [text.replace("İ", "i").lower() for text in expected]
    assert normalize(arrow.strings(["é", *texts])[1:], settings).to_pylist() == expected
    assert [normalize_one(text, settings) for text in texts] == expected


def test_a_long_run_of_marks_is_put_in_order():
    count = 200_000  # Sorting them by insertion would take minutes.
    expected = "q" + "\u0323" * count + "\u0301" * count
    assert normalized("q" + "\u0301\u0323" * count, Features()) == expected


@given(st.lists(st.binary(max_size=12), max_size=4))
def test_bytes_that_are_not_utf8_stay_within_their_own_text(texts):
    result = normalize(arrow.raw_strings([*texts, b"NEXT"]), STRIPPED)
    assert result[len(texts)].as_py() == "next"


@pytest.mark.parametrize(
    "invisible", "\u00ad\u034f\u200b\u200c\u200d\u200e\u202e\u2060\ufe0f\ufeff"
)
@pytest.mark.parametrize("word", ["card", "карта", "κάρτα", "카드", "银行卡", "cafe\u0301"])
def test_invisible_characters_are_ignored(invisible, word):
    text = invisible.join(["", *word, ""])
    assert normalized(text, STRIPPED) == normalize_one(text, STRIPPED) == normalized(word, STRIPPED)
    assert normalized(text, Features(strip_invisible=False)).count(invisible) == len(word) + 1


@pytest.mark.parametrize(
    "text",
    [
        "می\u200cخواهم",  # Persian
        "र्\u200dया",  # Marathi
        "ශ්\u200dරී",  # Sinhala
        "ภาษา\u200bไทย",  # Thai
        "ᠬᠠᠷ\u180eᠠ",  # Mongolian
        "👩\u200d🔬",
        "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
    ],
)
def test_invisible_characters_that_a_script_needs_are_kept(text):
    assert normalized(text, STRIPPED) == text
    assert normalized(f"{text} a\u200c\u200bb", STRIPPED) == f"{text} ab"


def test_a_new_model_ignores_invisible_characters(model, model_file):
    plain = "my parcel never arrived"
    texts = [plain.replace("r", f"r{invisible}") for invisible in ("", "\u00ad", "\u200b")]
    for each in model, fasttext_app.load(model_file):
        assert each.predict(texts, k=-1) == each.predict([plain] * 3, k=-1)
        assert [each.predict(text) for text in texts] == [each.predict(plain)] * 3
    literal = fasttext_app.train(TRAIN, strip_invisible=False)
    assert literal.predict(texts[1]) != literal.predict(plain)


def test_spans_lead_back_to_the_text_as_written():
    text = "CAFE\u0301 ½ pay\u00adment"
    data = normalized(text, STRIPPED).encode()
    words = [word.encode() for word in ("café", "1", "2", "payment")]
    spans = [(data.index(word), data.index(word) + len(word)) for word in words]
    found = original_spans(text, STRIPPED, [*spans, (len(data) + 1, len(data) + 5)])
    assert [text[a:b] for a, b in found] == ["CAFE\u0301", "½", "½", "pay\u00adment", ""]


@given(TEXTS, st.booleans())
def test_the_original_spans_of_all_bytes_normalise_to_the_whole(text, strip):
    settings = Features(strip_invisible=strip)
    text = text.replace("😀\u200d", "😀")  # A joiner that is kept depends on its neighbour.
    whole = normalized(text, settings)
    spans = original_spans(text, settings, list(pairwise(range(len(whole.encode()) + 1))))
    assert "".join(normalized(text[a:b], settings) for a, b in np.unique(spans, axis=0)) == whole


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("voir https://example.com/a/b-c?d=e&f=%20#g, merci", "voir  , merci"),
        ("HTTP://EXAMPLE.COM:8080/A.", " ."),
        ("siehe www.müller.de/Straße!", "siehe  !"),
        ("see (https://en.wikipedia.org/wiki/Set_(mathematics)) too", "see   too"),
        ("t.co/aB3 example.com a.b@example.co.uk", "     "),
        ("请看https://example.com/a这个", "请看 这个"),
        ("End.Next e.g. 3.5/5 and/or @name www", "End.Next e.g. 3.5/5 and/or @name www"),
    ],
)
def test_links_become_spaces(text, expected):
    assert clean(arrow.strings([text]), ["links"]).to_pylist() == [expected]


def test_cleaning_does_only_the_named_steps():
    texts = arrow.strings(["ÉTÉ ﬁ www.a.fr"])
    assert clean(texts, []).equals(texts)
    assert clean(texts, ["lowercase"]).to_pylist() == ["été ﬁ www.a.fr"]
    assert clean(texts, ["lowercase", "links"]).to_pylist() == ["été ﬁ  "]
    with pytest.raises(UserError, match=r"lowercase, links, .* not 'urls'"):
        cleaners_named(["urls"])


def test_cleaning_helps_fasttexts_language_model():
    languages = fasttext_app.load(shared("models/lid.176.ftz"))
    link = "https://www.example.com/the/latest/news-and-events?show=everything"
    texts = arrow.strings(["DER ZUG FÄHRT HEUTE NICHT", f"Bonne soirée {link}"])

    def labels(steps):
        return [each.labels[0] for each in languages.predict(clean(texts, steps).to_pylist())]

    assert labels(["lowercase", "links"]) == ["de", "fr"] != labels([])
